"""What can go wrong on a GPU alone, shown without one."""

import contextlib
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from study import registry
from study.formats.batches import Batches
from study.model.cpu_kernels import use_cpu_kernels
from study.model.encoder import Encoder, Shape
from study.model.packed import GPU_BLOCK_COST
from study.objectives.base import Objective
from study.training import trainer
from study.training.data import MicroBatches
from study.training.pretrain import build_objective, fit
from study.training.trainer import Diverged

ARMS = [
    *({"objective.token": name} for name in registry.built_in(registry.TOKEN)),
    *({"objective.pair": name} for name in registry.built_in(registry.PAIR) if name != "nsp"),
    {"model.shape": "classic", "model.pair_head": "cls", "model.embedding_size": 8, "objective.token": "plm"},
]


def step_on_another_device(config, corpus, monkeypatch, spoil=lambda batch: None):
    """Fake tensors on the meta device refuse to meet one that was left on the CPU."""
    objective, device = build_objective(config, corpus), torch.device("meta")
    data = MicroBatches(objective, Batches(config, corpus))
    data.block_cost = GPU_BLOCK_COST
    batch = data[0].to(device)
    spoil(batch)
    objective.to(device)
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *arguments: True)  # as under bf16
    with FakeTensorMode(allow_non_fake_inputs=True):
        return objective.training_step(batch, 0)["loss"]


@pytest.mark.parametrize("arm", ARMS, ids=lambda arm: "+".join(map(str, arm.values())))
def test_a_step_leaves_no_tensor_on_the_cpu_and_never_waits_for_a_value(
    arm, tiny_config, tiny_corpus, monkeypatch
):
    config = tiny_config(arm | {"model.layers": 1})
    assert step_on_another_device(config, tiny_corpus, monkeypatch).device.type == "meta"


def test_a_tensor_left_on_the_cpu_would_be_found(tiny_config, tiny_corpus, monkeypatch):
    def spoil(batch):
        batch.groups = torch.ones(batch.groups.shape)

    with pytest.raises(RuntimeError, match="two different devices|same device"):
        step_on_another_device(tiny_config({"model.layers": 1}), tiny_corpus, monkeypatch, spoil)


def test_every_trial_of_a_search_is_compiled_and_equal_shapes_only_once(tiny_config, monkeypatch):
    graphs, calls, compile_with = [], [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return lambda *arguments: calls.append(graph) or graph(*arguments)

    monkeypatch.setattr(trainer, "_can_compile", lambda device: True)
    monkeypatch.setattr(
        torch, "compile", lambda target, **options: compile_with(target, backend=counting, **options)
    )
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=2, suppress_errors=False):  # torch's own is 8
        for dropout in (0.1, 0.1, 0.2, 0.3):
            encoder = Encoder(Shape(8, 1, 16, 2, 32, 16, 8, classic=False, dropout=dropout))
            use_cpu_kernels(encoder)  # as in a run, whose graph they must not break
            trainer.compile_blocks(encoder, tiny_config({"runtime.compile": "on"}))
            for slots in (5, 9):
                encoder.feed_forwards[0](torch.ones(slots, 16))
    torch.compiler.reset()
    assert (len(graphs), len(calls)) == (3, 8)


def test_a_nan_is_noticed_at_once_in_a_million_steps(tiny_config, tiny_corpus, monkeypatch):
    def spoil_step_thirteen(self, batch, index, step=Objective.training_step):
        assert batch.step < 30
        outputs = step(self, batch, index)
        return outputs | {"loss": outputs["loss"] * torch.nan} if batch.step == 12 else outputs

    monkeypatch.setattr(Objective, "training_step", spoil_step_thirteen)
    with pytest.raises(Diverged, match="by step 14 of 1000000"):
        fit(tiny_config({"train.tokens": "600M"}), tiny_corpus, Path("run"), None)
