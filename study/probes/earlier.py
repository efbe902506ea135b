"""The steps that `probe.at` asks for: at each share of a run, the cloze loss and each of its probes."""

from dataclasses import replace
from typing import Any

from analysis.moments import step_name_at
from study import registry
from study.config.schema import PAIR_PROBE, Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import step_count
from study.probes.base import Probe, make_probe
from study.training.snapshots import step_at

CLOZE = "token_loss"  # in the place of a probe's name


def earlier_names(config: Config) -> dict[str, tuple[str, str]]:
    """By the name of each step, what it takes and at which share."""
    if not (config.probe.at and config.train.tokens):
        return {}
    _check_shares(config)
    token = registry.get(registry.TOKEN, config.objective.token)
    probes = [CLOZE] * token.declared.predicts_tokens + [PAIR_PROBE] * bool(config.probe.boundaries)
    if not (probes := [*probes, *config.probe.also]):
        raise StudyError(
            f"probe.at has nothing to take: objective.token={token.name} has no cloze loss, and "
            "probe.boundaries is 0."
        )
    return {step_name_at(probe, share): (probe, share) for share in config.probe.at for probe in probes}


def earlier_probes(config: Config, corpus: Corpus) -> dict[str, dict[str, Any]]:
    """By the name of each step, all that its scores depend on."""
    cloze = {"corpus.digest": corpus.digest}  # the rest is in the run's own identity
    return {
        name: (cloze if probe == CLOZE else plain_probe(probe, config, corpus).defined_by())
        | {"probe.at": share}
        for name, (probe, share) in earlier_names(config).items()
    }


def plain_probe(name: str, config: Config, corpus: Corpus) -> Probe:
    """Without interventions, which would otherwise need a run pretrained again each time one is added."""
    return make_probe(name, replace(config, probe=replace(config.probe, interventions=())), corpus)


def _check_shares(config: Config) -> None:
    steps = step_count(config)
    taken = {0: "its start", steps: "its end"}
    for share in config.probe.at:
        if (step := step_at(config, share)) in taken:
            raise StudyError(
                f"probe.at: in a run of {steps:,} steps, {share} falls on the same step as {taken[step]}. "
                "Choose shares further apart, or raise train.tokens."
            )
        taken[step] = share
