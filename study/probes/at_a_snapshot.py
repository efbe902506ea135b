"""Scores the weights that a run left at a share of its steps, just as it would had the run ended there."""

from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

from analysis.moments import measure_name_at, undated
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.model.loading import LoadedModel, load_run
from study.model.network import OWN_WEIGHTS, load_network
from study.objectives.base import Objective
from study.probes.earlier import CLOZE, plain_probe
from study.records import Step, StepResult
from study.training.evaluation import calibrate_pair_objective, cloze_loss
from study.training.pretrain import build_objective, save_model
from study.training.snapshots import share_of, step_at, weights_for
from study.training.trainer import pick_device


def score_snapshot(config: Config, step: Step) -> StepResult:
    corpus, share, probe = prepare(config.corpus), share_of(step), undated(step.name)
    objective = _objective(config, corpus, weights_for(step))
    if probe == CLOZE:
        result = StepResult({CLOZE: cloze_loss(objective, corpus, "test", config.train.cloze_rows)})
    else:
        model = _calibrated(objective, corpus, weights_for(step) / "calibrated")
        model = replace(model, name=step.path.parent.name, trained_on=f"{share} of: {model.trained_on}")
        result = plain_probe(probe, config, corpus).run(model)
    measures = {measure_name_at(name, share): measure for name, measure in result.measures.items()}
    return replace(result, measures=measures, details=result.details | {"steps": step_at(config, share)})


def _objective(config: Config, corpus: Corpus, folder: Path) -> Objective:
    objective = build_objective(config, corpus)
    objective.network.load_state_dict(load_network(folder / "model")[0].state_dict())
    if (own := folder / "model" / OWN_WEIGHTS).exists():
        objective.load_state_dict(load_file(own), strict=False)
    return objective.to(pick_device(config)).eval()


def _calibrated(objective: Objective, corpus: Corpus, scratch: Path) -> LoadedModel:
    """Through a folder, so that a probe meets the very kind of model that it does at the end of a run."""
    if objective.pair is not None:
        calibrate_pair_objective(objective, Batches(objective.config, corpus))
    save_model(objective, corpus, scratch)
    return load_run(scratch)
