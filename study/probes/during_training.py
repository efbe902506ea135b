"""`probe.at`: the held-out MLM loss and each probe, on the weights that a run left at a share of its steps.

A snapshot is scored just as it would be had the run ended there.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.measures import measure_name_at, step_name_at, undated
from study import registry
from study.config.schema import PAIR_PROBE, Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches, step_count
from study.probes.base import Probe, make_probe
from study.records import Step, StepResult
from study.training.checkpoints import share_of, step_at, weights_for

if TYPE_CHECKING:
    from study.objectives.base import Objective

CLOZE = "token_loss"  # the held-out MLM loss, in the place of a probe's name


def snapshot_stages(config: Config) -> dict[str, tuple[str, str]]:
    """By the name of each stage, the probe that it takes and at which share."""
    if not (config.probe.at and config.train.tokens):
        return {}
    _check_shares(config)
    token = registry.get(registry.TOKEN, config.objective.token)
    applies = {CLOZE: token.declared.predicts_tokens, PAIR_PROBE: config.probe.boundaries}
    if not (probes := [*filter(applies.get, applies), *config.probe.also]):
        raise StudyError(
            f"probe.at has nothing to take: objective.token={token.name} has no cloze loss, and "
            "probe.boundaries is 0."
        )
    return {step_name_at(probe, share): (probe, share) for share in config.probe.at for probe in probes}


def snapshot_settings(config: Config, corpus: Corpus) -> dict[str, dict[str, Any]]:
    """By the name of each stage, all that its scores depend on."""
    cloze = {"corpus.digest": corpus.digest}  # the rest is in the run's own identity
    return {
        name: (cloze if probe == CLOZE else _probe(probe, config, corpus).defined_by()) | {"probe.at": share}
        for name, (probe, share) in snapshot_stages(config).items()
    }


def score_snapshot(config: Config, step: Step) -> StepResult:
    """Carry out one of the `snapshot_stages`."""
    from study.model.loading import load_run
    from study.training.evaluation import calibrate_pair_objective, cloze_loss
    from study.training.pretrain import save_model

    corpus, share, probe = prepare(config.corpus), share_of(step), undated(step.name)
    objective = _load_objective(config, corpus, weights_for(step))
    if probe == CLOZE:
        result = StepResult({CLOZE: cloze_loss(objective, corpus, "test", config.train.cloze_rows)})
    else:
        if objective.pair is not None:
            calibrate_pair_objective(objective, Batches(config, corpus))
        # Through a folder, so that a probe meets the very kind of model that it does at the end of a run.
        save_model(objective, corpus, scratch := weights_for(step) / "calibrated")
        model = load_run(scratch)
        model = replace(model, name=step.path.parent.name, trained_on=f"{share} of: {model.trained_on}")
        result = _probe(probe, config, corpus).run(model)
    measures = {measure_name_at(name, share): measure for name, measure in result.measures.items()}
    return replace(result, measures=measures, details=result.details | {"steps": step_at(config, share)})


def _load_objective(config: Config, corpus: Corpus, folder: Path) -> "Objective":
    from safetensors.torch import load_file

    from study.model.network import OWN_WEIGHTS, load_network
    from study.training.pretrain import build_objective
    from study.training.trainer import pick_device

    objective = build_objective(config, corpus)
    objective.network.load_state_dict(load_network(folder / "model")[0].state_dict())
    if (own := folder / "model" / OWN_WEIGHTS).exists():
        objective.load_state_dict(load_file(own), strict=False)
    return objective.to(pick_device(config)).eval()


def _probe(name: str, config: Config, corpus: Corpus) -> Probe:
    """Make a probe without interventions, since adding one would otherwise need the run pretrained again."""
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
