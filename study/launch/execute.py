"""Carries out a job: whichever of its pretraining, probes and tasks have no finished record."""

import logging
import shutil
import time
from collections.abc import Callable

from study.corpus.prepare import prepare
from study.files.atomic import locked
from study.model.loading import load_run
from study.probes.probe import probe
from study.probes.shortcuts import shortcuts
from study.records import Step, StepResult, has_weights, read_record
from study.runs import Job, PlannedRun, save_config
from study.tasks.finetune import finetune
from study.tracking.wandb.live import open_view
from study.training.pretrain import pretrain
from study.training.progress import Diverged, OnPoint
from study.training.trainer import tune_process

log = logging.getLogger(__name__)


def execute(job: Job, *, wait: bool = True, on_tokens: Callable[[float], None] = lambda tokens: None) -> None:
    """Raises whatever stopped a step, after recording the step as failed."""
    with locked(job.folder, wait=wait):
        missing = job.missing()
        if not missing:
            return
        tune_process(job.config.runtime.threads)
        save_config(job.runs[0])
        with open_view(job) as view:

            def on_point(point: dict[str, float]) -> None:
                view.log_point(point)
                on_tokens(point["tokens"])

            for run, step in missing:
                _carry_out(run, step, on_point, on_tokens)


def _carry_out(run: PlannedRun, step: Step, on_point: OnPoint, on_tokens: Callable[[float], None]) -> None:
    try:
        if step.kind == "shortcuts":  # every run on a corpus shares them
            with locked(step.path.parent):
                if not step.is_done():
                    _record(step, lambda: shortcuts(prepare(run.config.corpus), run.config))
        elif step.kind == "pretrain":
            _record(step, lambda: pretrain(run.config, prepare(run.config.corpus), run.folder, on_point))
            shutil.rmtree(run.folder / "checkpoints", ignore_errors=True)
        else:
            # Its curve is in W&B already, so only the launcher hears of it.
            _restore_weights(run, lambda point: on_tokens(point["tokens"]))
            _record(step, lambda: _evaluate(run, step))
    except OSError:
        raise  # the machine's fault, as with a full disk, and no fact about the run
    except Exception as error:
        step.record_failure(f"{type(error).__name__}: {error}")
        if isinstance(error, Diverged):  # resuming from them would only diverge again
            shutil.rmtree(run.folder / "checkpoints", ignore_errors=True)
        raise


def _record(step: Step, work: Callable[[], StepResult]) -> None:
    log.info("Starting %s.", step.name)
    start = time.monotonic()
    result = work()
    step.record(result, time.monotonic() - start)


def _evaluate(run: PlannedRun, step: Step) -> StepResult:
    model = load_run(run.folder)
    if step.kind == "probe":
        return probe(model, prepare(run.config.corpus), run.config)
    return finetune(model, run.config, step.name)


def _restore_weights(run: PlannedRun, on_point: OnPoint) -> None:
    """A record counts without its weights, until a new probe or task needs them."""
    if has_weights(run.folder):
        return
    log.info("%s has no weights, so it is pretrained again. Its record is kept.", run.folder)
    again = (
        pretrain(run.config, prepare(run.config.corpus), run.folder, on_point).measures["token_loss"].value
    )
    recorded = read_record(run.pretrain.path)["measures"]["token_loss"]["value"]
    if abs(again - recorded) > 1e-3:
        log.warning("The new weights give a token loss of %.4f, where the record has %.4f.", again, recorded)
    shutil.rmtree(run.folder / "checkpoints", ignore_errors=True)
