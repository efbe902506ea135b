"""The callback that follows a pretraining: its counts, its curves, its checkpoints and its stop signals."""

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
from study.formats.batches import step_count
from study.objectives.base import Objective
from study.training.checkpoints import latest_checkpoint, save_checkpoint
from study.training.data import Batch
from study.training.evaluation import cloze_loss

CURVE_POINTS = 50
POINTS_BETWEEN_VALIDATIONS = 10
VALIDATION_ROWS = 500

OnPoint = Callable[[dict[str, float]], None]


class Diverged(Exception):
    """The loss is no longer a number."""


class Progress(lightning.Callback):
    def __init__(self, objective: Objective, corpus: Corpus, folder: Path, on_point: OnPoint) -> None:
        self.objective, self.corpus, self.folder, self.on_point = objective, corpus, folder, on_point
        self.config, self.steps = objective.config, step_count(objective.config)
        self._resumed = saved = latest_checkpoint(folder) or {}
        if saved:
            objective.network.load_state_dict(saved["network"])
        self.step: int = saved.get("step", 0)
        self.seconds: float = saved.get("seconds", 0.0)
        self.curves: list[dict[str, float]] = saved.get("curves", [])
        self.totals = Counter[str](saved.get("totals"))
        self._window = Counter[str](saved.get("window"))  # the counts since the last point
        self._sums = saved.get("sums", torch.zeros(3))
        self._stop_signal = 0

    @contextmanager
    def stopping_at_a_checkpoint(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM let the step finish, save it, and then exit with the signal's status."""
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
        if self._resumed:
            self.objective.optimizer.load_state_dict(self._resumed["optimizer"])
            self._resumed = {}
        self._sums = self._sums.to(module.device)
        self._clock = self._saved_at = time.monotonic()

    def on_train_batch_end(
        self,
        trainer: lightning.Trainer,
        module: lightning.LightningModule,
        outputs: Any,
        batch: Batch,
        index: int,
    ) -> None:
        self._sums = self._sums + trainer.strategy.reduce(outputs["sums"], reduce_op="sum")
        slots = sum(rows * keys for rows, _, keys in batch.packed.sizes)
        self.totals.update(
            slots=slots, padding=slots - batch.packed.token_count, queries=len(batch.packed.ids) - slots
        )
        if (index + 1) % self.config.runtime.accumulate:
            return
        self.step = batch.step + 1
        self.totals.update(batch.totals)
        self._window.update(batch.totals)
        now = time.monotonic()
        self.seconds += now - self._clock
        if self.step * CURVE_POINTS // self.steps > batch.step * CURVE_POINTS // self.steps:
            self._add_point(trainer.is_global_zero)
        due = now - self._saved_at >= self.config.runtime.checkpoint_seconds
        if trainer.is_global_zero and (due or self._stop_signal):
            self._save()
        if self._stop_signal:
            raise SystemExit(128 + self._stop_signal)
        self._clock = time.monotonic()

    def _ask_to_stop(self, number: int, frame: object) -> None:
        self._stop_signal = number

    def _add_point(self, reporting: bool) -> None:
        token_loss, pair_loss, correct = self._sums.tolist()
        if not math.isfinite(token_loss + pair_loss):
            raise Diverged(f"the loss became NaN or infinite by step {self.step} of {self.steps}")
        point = {
            "step": self.step,
            "tokens": self.totals["tokens"],
            "token_loss": round(token_loss / max(self._window["predicted_tokens"], 1), 4),
            "learning_rate": float(f"{self.objective.optimizer.param_groups[0]['lr']:.4g}"),
        }
        if self.objective.network.pair_head is not None:
            rows = self._window["rows"]
            point |= {
                "pair_loss": round(pair_loss / rows, 4),
                "pair_accuracy": round(100 * correct / rows, 2),
            }
        self._sums, self._window = torch.zeros_like(self._sums), Counter()
        self.curves.append(point)
        if not reporting:
            return
        if len(self.curves) % POINTS_BETWEEN_VALIDATIONS == 0 or self.step == self.steps:
            point["validation_token_loss"] = self._validation_loss()
        self.on_point(point)

    def _validation_loss(self) -> float:
        self.objective.eval()
        rows = min(VALIDATION_ROWS, self.config.train.cloze_rows)
        loss = cloze_loss(self.objective, self.corpus, "validation", rows).value
        self.objective.train()
        if not math.isfinite(loss):
            raise Diverged(f"the validation loss became NaN or infinite by step {self.step} of {self.steps}")
        return round(loss, 4)

    def _save(self) -> None:
        state = {
            "step": self.step,
            "seconds": self.seconds,
            "curves": self.curves,
            "totals": dict(self.totals),
            "window": dict(self._window),
            "sums": self._sums,
            "network": self.objective.network.state_dict(),
            "optimizer": self.objective.optimizer.state_dict(),
        }
        save_checkpoint(self.folder, state)
        self._saved_at = time.monotonic()
