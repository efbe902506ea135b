"""One pretraining, from its first weights or last checkpoint to its model folder and held-out scores.

`fit` hands the parts to Lightning, which then takes each step in this order:

1. `Batches.rows` (formats/batches.py) picks the step's units, from the seed and the step alone. A unit is a
   place where a row can be made, such as a sentence boundary. The input format (formats/rows.py) makes a
   row of each, as spans of the corpus.
2. `Batches.examples` reads their tokens and draws their masks (formats/examples.py).
3. `MicroBatches` (training/data.py) lets the objective choose its targets, and deals the rows out to devices
   and micro-batches. The objective's view (formats/views.py) gives the input ids and the attention mask, and
   `pack` (model/packed.py) makes tensors of them.
4. `Objective.training_step` (objectives/base.py) runs the encoder (model/encoder.py), and adds up the token
   and pair losses. Lightning takes the gradient, over all micro-batches.
5. `Clipped.step` (model/optimizer.py) clips it and moves the weights, at the schedule's rate.
6. `Progress` (training/progress.py) adds to the curves and writes checkpoints.
"""

import logging
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from study.config.micro_batches import micro_batch_tokens, out_of_memory_advice
from study.config.schema import Config
from study.corpus.store import Corpus
from study.files.atomic import locked
from study.formats.batches import Batches, branch_step
from study.model.first import sizes
from study.model.starting import fills_masks
from study.objectives.base import Objective
from study.records import StepResult, find_run
from study.starts import hub_snapshot, require_weights
from study.training.building import build_objective, earlier_training, save_model
from study.training.checkpoints import (
    CHECKPOINTS,
    SNAPSHOTS,
    latest_checkpoint,
    reading_of,
    save_checkpoint,
    start_over_if_changed,
    start_over_if_past,
    step_at,
)
from study.training.checks import check_objective, check_saved
from study.training.data import PretrainingData
from study.training.devices import chosen_gpu
from study.training.evaluation import NO_TOKEN_HEAD, cloze_loss, losses_by_source, validate
from study.training.progress import OnPoint, Progress
from study.training.ranks import joined
from study.training.trainer import compile_blocks, make_trainer, pick_device, pick_precision, tune_process

log = logging.getLogger(__name__)


def pretrain(
    config: Config,
    corpus: Corpus,
    folder: Path,
    on_point: OnPoint = lambda point: None,
    shares: Collection[str] = (),
    trunk: Path | None = None,
) -> StepResult:
    """Train, score and save one run in `folder`, leaving a snapshot of the weights at each of `shares`.

    A branch goes on from the checkpoint in `trunk`. One process evaluates, so each example counts once
    however many devices trained.
    """
    require_weights(config.model.init)
    start_over_if_changed(reading_of(config), folder)
    start_over_if_past(shares, config, folder)
    if trunk and not latest_checkpoint(folder / CHECKPOINTS):
        _branch_off(config, corpus, folder, on_point, trunk)
    objective, progress = fit(config, corpus, folder, on_point, shares)
    validation = validate(objective, corpus)
    details = _details(objective, corpus, progress) | {"validation": validation}
    measures = {}
    if objective.predicts_tokens:
        measures["token_loss"] = cloze_loss(objective, corpus, "test", config.train.cloze_rows)
        measures |= losses_by_source(measures["token_loss"], corpus)
    else:
        details["absent"] = {"token_loss": NO_TOKEN_HEAD}
    save_model(objective, corpus, folder)
    if config.train.tokens:
        check_saved(objective, Batches(config, corpus), folder)
        details["reloaded"] = True
    return StepResult(measures, details, progress.curves, read=progress.reading.so_far())


def _branch_off(config: Config, corpus: Corpus, folder: Path, on_point: OnPoint, trunk: Path) -> None:
    """Make the trunk's last checkpoint this run's first. Whichever arm comes first trains the trunk."""
    control, checkpoints, reading = config.trunk or config, trunk / CHECKPOINTS, reading_of(config)
    with locked(trunk):
        start_over_if_changed(reading_of(control), trunk)
        state = latest_checkpoint(checkpoints)
        for point in state["curves"] if state else ():
            on_point(point)
        if not state or state["step"] < branch_step(control):
            log.info("Training the %d steps that this seed's arms share, in %s.", branch_step(control), trunk)
            fit(control, corpus, folder, on_point, trunk=checkpoints)
            state = latest_checkpoint(checkpoints)
        assert state
        for earlier in sorted(checkpoints.glob("step-*.ckpt"))[:-1]:
            earlier.unlink()
    reading.resume(state["read"])
    save_checkpoint(folder / CHECKPOINTS, state | {"read": reading.so_far()})


def fit(
    config: Config,
    corpus: Corpus,
    folder: Path,
    on_point: OnPoint | None,
    shares: Collection[str] = (),
    *,
    trunk: Path | None = None,
) -> tuple[Objective, Progress]:
    """Take the steps that the run still lacks. Every rank runs this, and only rank 0 has `on_point`.

    With a `trunk`, it ends at the branch.
    """
    tune_process(config.runtime.threads)
    objective = build_objective(config, corpus)

    def save_snapshots(step: int) -> None:
        for share in shares:  # two sweeps' shares may fall on one step
            if step_at(config, share) == step:
                save_model(objective, corpus, folder / SNAPSHOTS / share)

    progress = Progress(objective, corpus, folder / CHECKPOINTS, on_point, save_snapshots, trunk)
    steps = range(progress.step, branch_step(config) if trunk else progress.steps)
    if steps and on_point:
        _warn_of_a_large_micro_batch(config)
        if progress.step in (0, branch_step(config)):
            check_objective(config, corpus)
    if steps:
        data = PretrainingData(objective, Batches(config, corpus), steps)
        with joined(config, progress.step, partial(fit, config, corpus, folder, None, trunk=trunk)) as ddp:
            compile_blocks(objective.network.encoder, config)  # only now has each rank chosen its GPU
            trainer = make_trainer(
                config,
                callbacks=[progress],
                max_epochs=1,
                limit_val_batches=0,
                accumulate_grad_batches=config.runtime.accumulate,
                **ddp,
            )
            with progress.stopping_at_a_checkpoint():
                trainer.fit(objective, data)
    return objective.to(pick_device(config)).eval(), progress


def _warn_of_a_large_micro_batch(config: Config) -> None:
    tokens, limit = micro_batch_tokens(config), config.runtime.tokens_per_pass
    if limit and tokens > limit:
        advice = out_of_memory_advice(config)
        log.warning("A pass holds %s tokens, above runtime.tokens_per_pass. %s", f"{tokens:,}", advice)


def _details(objective: Objective, corpus: Corpus, progress: Progress) -> dict[str, Any]:
    """What the run's record says beside its scores: its counts, its cost and its device."""
    config, totals, encoder = objective.config, progress.totals, objective.network.encoder
    rows, tokens, init = max(totals["rows"], 1), totals["tokens"], config.model.init
    name = Path(find_run(init) or init).name if find_run(init) or Path(init).is_dir() else init
    commit = {"commit": snapshot.name} if name == init and init and (snapshot := hub_snapshot(init)) else {}
    return {
        "corpus": corpus.name,
        **({"generated": True} if corpus.generated else {}),
        "steps": progress.step,
        **{count: totals[count] for count in ("tokens", "predicted_tokens", "rows", "cut_sentences")},
        "flops": objective.flops(sizes(objective.network, config.input.max_length), totals),
        **({"width": encoder.shape.hidden_size} if init or config.model.config else {}),
        "parameters": sum(weight.numel() for weight in encoder.parameters()),
        "tokens_per_row": tokens / rows,
        "padding_share": totals["padding"] / max(totals["slots"], 1),
        "cross_document_share": totals["cross_document_rows"] / rows,
        "false_pair_share": totals["false_pairs"] / rows if totals["false_pairs"] else None,
        "tokens_per_second": tokens / progress.seconds if tokens else None,
        "device": pick_device(config).type,
        **({"card": gpu.card} if (gpu := chosen_gpu(config.runtime.accelerator)) else {}),
        "precision": pick_precision(config),
        "init": {"name": name, "trained_on": earlier_training(init), **commit} if init else None,
        **({"started_from": progress.started_from, "fills_masks": fills_masks(config)} if init else {}),
    }
