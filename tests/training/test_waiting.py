"""The host waits for a GPU wherever it reads a value or meets a barrier. Both can be counted on a CPU."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor, distributed

from study.formats.batches import Batches
from study.training import progress
from study.training.building import build_objective
from study.training.checkpoints import latest_checkpoint, read_heartbeat
from study.training.data import MicroBatches
from study.training.means import RunningMeans
from study.training.pretrain import fit


@pytest.mark.parametrize("devices", [1, 2])
def test_between_points_the_host_never_waits_and_still_stops_at_once(
    devices, tiny_config, tiny_corpus, monkeypatch
):
    waits, by_step, end_step = [], [], progress.Progress._end_step

    def count(owner, name):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **more: waits.append(name) or plain(*given, **more))

    def stop_at_step_twelve(self, trainer):
        by_step.append(waits.copy())
        waits.clear()
        if self.step == 12:
            os.kill(os.getpid(), signal.SIGTERM)
        end_step(self, trainer)

    for name in ("item", "__float__", "__int__", "__bool__"):
        count(Tensor, name)
    count(distributed, "barrier")
    count(RunningMeans, "wait")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_HEARTBEATS", 0)
    monkeypatch.setattr(progress.Progress, "_end_step", stop_at_step_twelve)
    runtime = {"runtime.devices": devices, "runtime.accumulate": 2, "runtime.checkpoint_seconds": 9999}
    config = tiny_config(runtime | {"train.tokens": "600M", "train.pair_groups": 4})
    with pytest.raises(SystemExit, match="143"):
        fit(config, tiny_corpus, Path("run"), None)
    assert by_step[1:] == [[]] * 11
    assert latest_checkpoint(Path("run/checkpoints"))["step"] == 12
    assert read_heartbeat(Path("run/checkpoints")).losses["token_loss"] > 1


def test_means_are_read_only_once_their_copy_has_arrived(monkeypatch):
    event, cpu = SimpleNamespace(record=lambda: None, query=lambda: False), torch.device("cpu")
    monkeypatch.setattr(torch.cpu, "Event", lambda: event)
    means = RunningMeans({"loss": torch.tensor(6.0)}, {"loss": 2})
    assert means.peek(cpu) == {}
    means.add("loss", torch.tensor(2.0))
    means.counts["loss"] += 2
    event.query = lambda: True
    assert [means.peek(cpu), means.peek(cpu)] == [{"loss": 3}, {"loss": 2}]


def test_no_copy_of_a_micro_batch_blocks(tiny_config, tiny_corpus, monkeypatch):
    objective, copies = build_objective(tiny_config({"objective.token": "rtd"}), tiny_corpus), []
    batch = MicroBatches(objective, Batches(objective.config, tiny_corpus))[0]
    monkeypatch.setattr(Tensor, "to", lambda self, device, non_blocking=False: copies.append(non_blocking))
    assert batch.to(torch.device("cuda")).groups is None and all(copies)


@pytest.mark.parametrize("clip", [0, 0.01])
def test_the_gradient_norm_is_that_before_clipping(clip, tiny_config, tiny_corpus):
    config = tiny_config({"train.clip": clip, "train.tokens": 600})
    objective = build_objective(config, tiny_corpus)
    objective.training_step(MicroBatches(objective, Batches(config, tiny_corpus))[0], 0)["loss"].backward()
    expected = sum(weight.grad.square().sum().item() for weight in objective.parameters()) ** 0.5
    (point,) = fit(config, tiny_corpus, Path("run"), None)[1].curves
    assert point["gradient_norm"] == pytest.approx(expected, abs=2e-4) and expected > 0.1


def test_a_point_is_the_mean_of_its_steps_even_across_a_stop(tiny_config, tiny_corpus, monkeypatch):
    def stop_at_step_seven(self, trainer, end_step=progress.Progress._end_step):
        if self.step == 7:
            os.kill(os.getpid(), signal.SIGTERM)
        end_step(self, trainer)

    norms = [point["gradient_norm"] for point in fit(tiny_config(), tiny_corpus, Path("a"), None)[1].curves]
    monkeypatch.setattr(progress, "CURVE_POINTS", 2)
    unbroken = fit(tiny_config(), tiny_corpus, Path("b"), None)[1].curves
    assert unbroken[1]["gradient_norm"] == pytest.approx(sum(norms[5:]) / 5, abs=2e-4)
    monkeypatch.setattr(progress.Progress, "_end_step", stop_at_step_seven)
    with pytest.raises(SystemExit):
        fit(tiny_config(), tiny_corpus, Path("c"), None)
    assert fit(tiny_config(), tiny_corpus, Path("c"), None)[1].curves == unbroken
