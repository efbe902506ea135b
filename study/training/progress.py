"""The callback that follows a pretraining: its counts, its curves, its checkpoints and its stop signals.

It waits for a GPU only at a curve's point and at a checkpoint. In between, the host queues steps ahead.
"""

import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as lightning
import torch

from study.corpus.store import Corpus
from study.formats.batches import branch_step, step_count
from study.model.network import own_weights
from study.model.optimizer import Clipped, schedule
from study.model.packed import MicroBatch
from study.objectives.base import Objective
from study.starts import lineage
from study.training.checkpoints import (
    Heartbeat,
    latest_checkpoint,
    reading_of,
    save_checkpoint,
    write_heartbeat,
)
from study.training.evaluation import cloze_loss
from study.training.means import RunningMeans
from study.training.ranks import sum_on_devices, sum_on_hosts
from study.training.trainer import check_loss

SECONDS_BETWEEN_HEARTBEATS = 2.0
CURVE_POINTS = 50
POINTS_BETWEEN_VALIDATIONS = 10
VALIDATION_ROWS = 500
GRADIENT_NORM = "gradient_norm"  # the curve of the norm before clipping

OnPoint = Callable[[dict[str, float]], None]


def is_validated(step: int, steps: int) -> bool:
    """Whether the curve's point at this step is one of every tenth, or the last."""
    return step == steps or min(step, step * CURVE_POINTS // steps) % POINTS_BETWEEN_VALIDATIONS == 0


class Progress(lightning.Callback):
    """Records curves and checkpoints. Making one resumes the objective from the last in `folder`, if any.

    With a `trunk`, the checkpoints lie there instead, and the last is at the branch.
    """

    def __init__(
        self,
        objective: Objective,
        corpus: Corpus,
        folder: Path,
        on_point: OnPoint | None,
        after_step: Callable[[int], None] = lambda step: None,
        trunk: Path | None = None,
    ) -> None:
        self.objective, self.corpus, self.folder, self.on_point = objective, corpus, folder, on_point
        self._after_step = after_step
        self.config, self.steps = objective.config, step_count(objective.config)
        self._checkpoints = trunk or folder
        self._branch = branch_step(self.config) if trunk else None
        self.step, self.seconds = 0, 0.0
        self.curves: list[dict[str, float]] = []
        self.totals = Counter[str]()
        self._means = RunningMeans({}, {})
        self._outputs: list[dict[str, Any]] = []  # of this step's micro-batches
        self._optimizer_state: dict[str, Any] | None = None
        self._stop_signal = 0
        self.reading = reading_of(self.config)  # now, while the starting weights are those that it loaded
        self.started_from = lineage(self.config.model.init) if self.config.model.init else []
        if saved := latest_checkpoint(self._checkpoints):
            self._restore(saved)

    @contextmanager
    def stopping_at_a_checkpoint(self) -> Iterator[None]:
        """Within this, Ctrl-C and SIGTERM let the step finish, save it, and exit with the signal's status."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = [signal.signal(number, self._ask_to_stop) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)
        if self._stop_signal:
            raise SystemExit(128 + self._stop_signal)

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self._optimizer_state:
            trainer.optimizers[0].load_state_dict(self._optimizer_state)
            self._optimizer_state = None
        self._means.sums = {name: total.to(module.device) for name, total in self._means.sums.items()}
        self._clock = self._saved_at = time.monotonic()
        self._beat(trainer, {})

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: MicroBatch, index: int
    ) -> None:
        self._outputs.append({key: outputs[key] for key in ("names", "sums")})
        slots = batch.packed.token_count + batch.packed.padding
        self.totals.update(slots=slots, padding=batch.packed.padding, queries=len(batch.packed.ids) - slots)
        if (index + 1) % self.config.runtime.accumulate == 0:
            self.step = batch.step + 1
            self.totals.update(batch.totals)
            self._add_to_means(trainer, batch.totals)
            self._end_step(trainer)

    def _add_to_means(self, trainer: lightning.Trainer, totals: dict[str, int]) -> None:
        names = [name for each in self._outputs for name, _ in each["names"]]
        sums = sum_on_devices(torch.cat([each["sums"] for each in self._outputs]))
        for name, total in zip(names, sums, strict=True):
            self._means.add(name, total)
        self._means.counts.update({name: totals[per] for name, per in self._outputs[-1]["names"]})
        self._outputs.clear()
        if isinstance(optimizer := trainer.optimizers[0], Clipped):  # a plugin may bring its own
            self._means.add(GRADIENT_NORM, optimizer.gradient_norm)
            self._means.counts[GRADIENT_NORM] += 1

    def _end_step(self, trainer: lightning.Trainer) -> None:
        """After an optimizer step: a curve's point, a checkpoint, a heartbeat and a stop, if they are due."""
        is_point = self.step * CURVE_POINTS // self.steps > (self.step - 1) * CURVE_POINTS // self.steps
        means = self._means.wait() if is_point else self._means.peek(trainer.strategy.root_device)
        losses = {name: mean for name, mean in means.items() if name != GRADIENT_NORM}
        now = time.monotonic()
        self.seconds += now - self._clock
        # Ranks may read a loss at different steps, and all must stop at the same.
        (diverged,) = sum_on_hosts(not math.isfinite(sum(losses.values())))
        check_loss(math.nan if diverged else 0, f"by step {self.step} of {self.steps}")
        if is_point:
            self._add_point(trainer, means)
        self._after_step(self.step)  # before this step's checkpoint, so that resuming cannot skip it
        due = now - self._saved_at >= self.config.runtime.checkpoint_seconds
        # A signal to any rank stops them all at the same step.
        (stopping,) = sum_on_hosts(self._stop_signal)
        if trainer.is_global_zero and (due or stopping or self.step == self._branch):
            self._save(trainer)
        if stopping or self.step == self.steps or now - self._beat_at >= SECONDS_BETWEEN_HEARTBEATS:
            self._beat(trainer, {} if is_point else losses)
        if stopping:
            raise SystemExit(128 + (self._stop_signal or signal.SIGTERM))
        self._clock = time.monotonic()

    def _ask_to_stop(self, number: int, frame: object) -> None:
        self._stop_signal = number

    def _beat(self, trainer: lightning.Trainer, means: dict[str, float]) -> None:
        self._beat_at = time.monotonic()
        if trainer.is_global_zero:
            losses = {name: round(mean, 4) for name, mean in means.items()}
            write_heartbeat(self.folder, Heartbeat(self.step, self.steps, self.seconds, losses, self.curves))

    def _add_point(self, trainer: lightning.Trainer, means: dict[str, float]) -> None:
        """Add a point to the curve: the means since the last, and the latest of what is logged."""
        rate = self.config.train.learning_rate * schedule(self.step - 1, self.steps, self.config.train)
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        point = {
            **{
                name: round(mean, 2 if name.endswith("_accuracy") else 4)
                for name, mean in (logged | means).items()
                if math.isfinite(mean)
            },
            "step": self.step,
            "tokens": self.totals["tokens"],
            "learning_rate": float(f"{rate:.4g}"),
        }
        self._means = RunningMeans({}, {})
        self.curves.append(point)
        if self.on_point is None:
            return
        if self.objective.predicts_tokens and is_validated(self.step, self.steps):
            point["validation_token_loss"] = self._validation_loss()
        self.on_point(point)

    def _validation_loss(self) -> float:
        rows = min(VALIDATION_ROWS, self.config.train.cloze_rows)
        progress = 1.0 if self.step == self.steps else (self.step - 1) / self.steps
        loss = cloze_loss(self.objective.eval(), self.corpus, "validation", rows, progress).value
        self.objective.train()
        return round(loss, 4)

    def _save(self, trainer: lightning.Trainer) -> None:
        state = {
            "step": self.step,
            "seconds": self.seconds,
            "curves": self.curves,
            "totals": dict(self.totals),
            "counts": dict(self._means.counts),
            "sums": self._means.sums,
            "read": self.reading.so_far(),
            "network": self.objective.network.state_dict(),
            "objective": own_weights(self.objective, self.objective.network),
            "optimizer": trainer.optimizers[0].state_dict(),
        }
        save_checkpoint(self._checkpoints, state)
        self._saved_at = time.monotonic()

    def _restore(self, saved: dict[str, Any]) -> None:
        self.step, self.seconds, self.curves = saved["step"], saved["seconds"], saved["curves"]
        self.totals, self._means = Counter(saved["totals"]), RunningMeans(saved["sums"], saved["counts"])
        self.objective.network.load_state_dict(saved["network"])
        self.objective.load_state_dict(saved["objective"], strict=False)
        self.objective.resumed_from_step = self.step
        self._optimizer_state = saved["optimizer"]
