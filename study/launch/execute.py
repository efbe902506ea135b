"""Carries out a job: whichever of its pretraining, probes and tasks have no finished record."""

import dataclasses
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from analysis.records import Record, read_json, read_record
from study.config.micro_batches import out_of_memory_advice
from study.config.schema import PAIR_PROBE
from study.corpus.prepare import prepare
from study.errors import NewerFormat, StudyError
from study.files.atomic import locked, write_json
from study.launch.failures import cause_of
from study.launch.state import AGAIN
from study.model.loading import load_run
from study.model.network import DESCRIPTION
from study.probes.base import make_probe
from study.probes.during_training import score_snapshot
from study.probes.shortcuts import shortcuts
from study.records import Step, StepResult, has_weights
from study.runs import Job, PlannedRun, plan_run, save_config
from study.tasks.finetune import finetune
from study.tracking.wandb.sync import open_view
from study.training.checkpoints import CHECKPOINTS, SNAPSHOTS, discard_snapshots, share_of, weights_for
from study.training.devices import first_sentence
from study.training.pretrain import pretrain
from study.training.progress import OnPoint
from study.training.trainer import Diverged, tune_process

LOSS_TOLERANCE = 0.01  # nats, between a record and the same run pretrained again

log = logging.getLogger(__name__)


def execute(job: Job, *, wait: bool = True, on_tokens: Callable[[float], None] = lambda tokens: None) -> None:
    """Do what a job lacks, under its folder's lock. Whatever stops a step is recorded, and then raised."""
    with locked(job.folder, wait=wait):
        missing = job.missing()
        if not missing:
            return
        tune_process(job.config.runtime.threads)
        _check_names(job)
        save_config(job.runs[0])
        with open_view(job) as view:

            def on_point(point: dict[str, float]) -> None:
                view.log_point(point)
                on_tokens(point["tokens"])

            shares = {share for _, step in missing if (share := share_of(step))}
            for run, step in missing:
                _carry_out(run, step, shares, on_point, on_tokens)
            discard_snapshots(job.folder, shares)


def _check_names(job: Job) -> None:
    """Refuse to record work under a name that no longer says what it would read."""
    for run in {id(run): run for run, _ in job.missing()}.values():
        now = plan_run(run.config, prepare(run.config.corpus))
        if {step.path for step in run.steps() if not step.is_done()} - {step.path for step in now.steps()}:
            raise StudyError(
                "the code changed while this job waited, or its data or its starting weights did. Launch the "
                "sweep again."
            )


def _carry_out(
    run: PlannedRun, step: Step, shares: set[str], on_point: OnPoint, on_tokens: Callable[[float], None]
) -> None:
    """Make one missing record. `shares` are the points of the run at which probes want its weights."""
    log.info("Starting %s.", step.name)
    try:
        if step.kind == "shortcuts":  # every run on a corpus shares them
            with locked(step.path.parent):
                step.carry_out(lambda: shortcuts(prepare(run.config.corpus), run.config))
        elif step.kind == "pretrain":
            corpus = prepare(run.config.corpus)
            step.carry_out(lambda: pretrain(run.config, corpus, run.folder, on_point, shares, run.trunk))
            shutil.rmtree(run.folder / CHECKPOINTS, ignore_errors=True)
        else:
            # Its curve is in W&B already, so only the launcher hears of it.
            _restore_weights(run, weights_for(step), shares, lambda point: on_tokens(point["tokens"]))
            step.carry_out(lambda: _evaluate(run, step))
    except torch.OutOfMemoryError as error:
        advice = out_of_memory_advice(run.config, finetuning=step.kind == "task")
        step.record_failure(reason := f"{step.name}: {first_sentence(error)}. {advice}")
        raise StudyError(f"{reason} If runs share the GPU, use fewer --workers.") from error
    except Exception as error:
        step.record_failure(cause_of(error))
        if isinstance(error, Diverged):  # resuming from them would only diverge again
            shutil.rmtree(run.folder / CHECKPOINTS, ignore_errors=True)
        raise


def _evaluate(run: PlannedRun, step: Step) -> StepResult:
    """Run a probe or a task. Its result says so if the weights were pretrained again."""
    if share_of(step):
        result = score_snapshot(run.config, step)
    elif step.kind == "probe":
        name = PAIR_PROBE if step is run.probe else step.name
        model = load_run(run.folder)
        result = make_probe(name, run.config, prepare(run.config.corpus)).run(model)
    else:
        result = finetune(load_run(run.folder), run.config, step.name)
    if again := read_json(weights_for(step) / "model" / DESCRIPTION).get("pretrained_again"):
        return dataclasses.replace(result, details=result.details | {"pretrained_again": again})
    return result


def _restore_weights(run: PlannedRun, wanted: Path, shares: set[str], on_point: OnPoint) -> None:
    """Pretrain a finished run again if a new probe or task needs weights that it has lost."""
    try:
        if has_weights(wanted) and load_run(wanted):
            return
    except NewerFormat:
        raise
    except StudyError as error:
        log.warning("%s", error)
    log.info("%s has no weights, so it is pretrained again. Its record is kept.", wanted)
    recorded = read_record(run.pretrain.path)
    # Beside the run, so that weights which are not yet checked never pass for its own.
    scratch = run.folder / AGAIN
    result = pretrain(run.config, prepare(run.config.corpus), scratch, on_point, shares, run.trunk)
    losses = {"loss": _final_loss(result), "recorded_loss": _final_loss(recorded)}
    if abs(losses["loss"] - losses["recorded_loss"]) > LOSS_TOLERANCE:
        shutil.rmtree(scratch)
        raise StudyError(
            f"{run.folder} was pretrained again for its lost weights, and reached a loss of "
            f"{losses['loss']:.4f} where its record has {losses['recorded_loss']:.4f}. Scores from those "
            "weights would not be this run's. Use the machine and libraries that its record names, or "
            "remove the folder to redo it whole."
        )
    places = [Path(SNAPSHOTS, share) for share in shares]
    if wanted == run.folder or not has_weights(run.folder):  # weights that it still has are the better ones
        places.append(Path())
    for place in places:
        description = scratch / place / "model" / DESCRIPTION
        write_json(description, read_json(description) | {"pretrained_again": losses}, indent=2)
        shutil.rmtree(run.folder / place / "model", ignore_errors=True)
        (run.folder / place).mkdir(parents=True, exist_ok=True)
        description.parent.rename(run.folder / place / "model")
    shutil.rmtree(scratch)


def _final_loss(pretraining: Record | StepResult) -> float:
    """The cloze loss, or for an objective without one, the sum of its validation losses."""
    if cloze := pretraining.measures.get("token_loss"):
        return round(cloze.value, 4)
    validation = pretraining.details.get("validation", {})
    return round(sum(value for name, value in validation.items() if name.endswith("_loss")), 4)
