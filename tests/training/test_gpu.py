"""The GPU path against the CPU's, which the other tests hold to independent answers."""

import os
import signal
from pathlib import Path

import pytest
import torch

from study.bench.timing import OurStep
from study.model.loading import load_run
from study.probes.pair_heads import probe
from study.training.pretrain import pretrain

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = {"runtime.accelerator": "cuda", "runtime.precision": "fp32", "runtime.compile": "off"}


def gradient(config, corpus):
    step = OurStep(config, corpus)
    batch = step.data.transfer_batch_to_device(step.batches(0)[0], step.device, 0)
    with torch.autocast(step.device.type, torch.bfloat16, enabled=config.runtime.precision == "bf16"):
        loss = step.objective.training_step(batch, 0)["loss"]
    parts = torch.autograd.grad(loss, list(step.objective.parameters()))
    return torch.cat([part.flatten().cpu() for part in parts])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 5e-2)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective.token": "plm"},
        {"input.format": "full-sentences", "model.sharing": "all"},
        {"model.shape": "classic", "model.pair_head": "cls", "objective.token": "plm"},
    ],
)
def test_gradients_match_the_cpus(settings, precision, tolerance, tiny_config, tiny_corpus):
    expected = gradient(tiny_config(settings), tiny_corpus)
    found = gradient(tiny_config(settings | GPU | {"runtime.precision": precision}), tiny_corpus)
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("settings", [{}, {"train.tokens_per_step": 40_000, "train.tokens": 400_000}])
def test_a_resumed_run_ends_as_an_unbroken_one_on_the_cpu(settings, tiny_config, tiny_corpus):
    def stop_at_step_four(point):
        if point["step"] == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    expected = pretrain(tiny_config(settings), tiny_corpus, Path("cpu"))
    config = tiny_config(settings | GPU)
    with pytest.raises(SystemExit):
        pretrain(config, tiny_corpus, Path("gpu"), stop_at_step_four)
    found = pretrain(config, tiny_corpus, Path("gpu"))
    assert found.details["device"] == "cuda"
    assert found.measures["token_loss"].scores == pytest.approx(
        expected.measures["token_loss"].scores, abs=0.02
    )


def test_probes_match_the_cpus(tiny_config, tiny_corpus):
    pretrain(tiny_config(), tiny_corpus, Path("run"))
    expected, found = (
        probe(load_run(Path("run")), tiny_corpus, tiny_config(settings)).measures for settings in ({}, GPU)
    )
    assert found.keys() == expected.keys()
    for name, measure in expected.items():
        assert found[name].value == pytest.approx(measure.value, abs=2.6)  # one pair of forty may tip over


def test_a_run_with_the_gpus_defaults_ends_near_the_cpus(tiny_config, tiny_corpus):
    """Those are bf16 and compiled blocks."""
    expected = pretrain(tiny_config(), tiny_corpus, Path("cpu"))
    found = pretrain(tiny_config({"runtime.accelerator": "auto"}), tiny_corpus, Path("gpu"))
    assert found.details["device"] == "cuda"
    assert found.measures["token_loss"].value == pytest.approx(
        expected.measures["token_loss"].value, abs=0.02
    )
