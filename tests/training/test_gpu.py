"""The GPU path against the CPU's, which the other tests hold to independent answers.

`make gpu-check` runs this file with few packages installed. GPU_TESTS_ON=cpu rehearses it without a GPU.
"""

import json
import os
import signal
from pathlib import Path

import pytest
import torch

from study.bench.steps import OurStep
from study.bench.text import generated_corpus
from study.model.loading import load_run
from study.probes.pair_heads import probe
from study.training.pretrain import pretrain

DEVICE = os.environ.get("GPU_TESTS_ON", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU")
GPU = {"runtime.accelerator": DEVICE, "runtime.precision": "fp32", "runtime.compile": "off"}


@pytest.fixture(scope="module")
def tiny_corpus(tmp_path_factory):
    return generated_corpus(tmp_path_factory.mktemp("generated"), vocab_size=300, documents=120)


def gradient(config, corpus):
    step = OurStep(config, corpus)
    batch = step.batches(0)[0].to(step.device)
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
        {"objective.token": "clm", "objective.pair": "three-way"},
        {"objective.pair": "contrastive", "model.embedding_size": 8},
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
    assert found.details["device"] == DEVICE
    assert found.measures["token_loss"].scores == pytest.approx(
        expected.measures["token_loss"].scores, abs=0.02
    )


def test_probes_match_the_cpus(tiny_config, tiny_corpus):
    pretrain(tiny_config(), tiny_corpus, Path("run"))
    kinds = {"probe.negatives": "random-document,swapped"}  # finding similar documents needs more packages
    expected, found = (
        probe(load_run(Path("run")), tiny_corpus, tiny_config(kinds | settings)).measures
        for settings in ({}, GPU)
    )
    assert found.keys() == expected.keys()
    for name, measure in expected.items():
        assert found[name].value == pytest.approx(measure.value, abs=2.6)  # one pair of forty may tip over


def test_a_run_with_the_gpus_defaults_ends_near_the_cpus(tiny_config, tiny_corpus):
    """Those are bf16 and compiled blocks."""
    expected = pretrain(tiny_config(), tiny_corpus, Path("cpu"))
    found = pretrain(
        tiny_config({"runtime.accelerator": "auto" if DEVICE == "cuda" else DEVICE}), tiny_corpus, Path("gpu")
    )
    assert found.details["device"] == DEVICE
    assert found.measures["token_loss"].value == pytest.approx(
        expected.measures["token_loss"].value, abs=0.02
    )


def test_fine_tuning_matches_the_cpus(tiny_config, tiny_corpus):
    pytest.importorskip("xopen", reason="reading a task's file needs xopen")
    from study.tasks.finetune import finetune

    texts = dict.fromkeys(tiny_corpus.split("test").texts)
    rows = [json.dumps({"text": text, "label": len(text) % 2}) for text in texts]
    Path("parity.jsonl").write_text("\n".join(rows))
    task = {"tasks.parity.train": "parity.jsonl", "finetune.dropout": 0, "runtime.tokens_per_pass": 600}
    pretrain(tiny_config(), tiny_corpus, Path("run"))
    expected, found = (
        finetune(load_run(Path("run")), tiny_config(task | settings), "parity").curves[-1]["loss"]
        for settings in ({}, GPU)
    )
    assert found == pytest.approx(expected, abs=0.01)


def test_two_gpus_end_as_one_cpu_does(tiny_config, tiny_corpus):
    if DEVICE == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    groups = {"train.pair_groups": 2}
    expected = pretrain(tiny_config(groups), tiny_corpus, Path("cpu"))
    found = pretrain(tiny_config(groups | GPU | {"runtime.devices": 2}), tiny_corpus, Path("gpus"))
    assert found.measures["token_loss"].scores == pytest.approx(
        expected.measures["token_loss"].scores, abs=0.02
    )
