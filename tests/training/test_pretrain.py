import copy
import logging
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from study.model.network import Network
from study.model.optimizer import schedule
from study.optimizers.base import optimizer_for
from study.optimizers.muon import orthogonalise
from study.training.checkpoints import latest_checkpoint
from study.training.evaluation import cloze_rows
from study.training.pretrain import build_objective, pretrain
from study.training.trainer import Diverged


def weights_in(folder):
    return Path(folder, "model", "weights.safetensors").read_bytes()


@pytest.mark.parametrize("settings", [{}, {"objective.token": "plm"}])
@pytest.mark.slow
def test_pretraining_learns_the_tokens_and_the_topic(settings, tiny_config, tiny_corpus):
    size = {
        "train.tokens": 400_000,
        "train.tokens_per_step": 1000,
        "model.hidden_size": 32,
        "train.cloze_rows": 400,
    }
    result = pretrain(tiny_config(size | settings), tiny_corpus, Path("run"))
    rows, positions = cloze_rows(tiny_corpus, "test", 400, 48)
    targets = tiny_corpus.split("test").tokens[rows.starts + positions - 1]
    unigram_losses = -np.log((tiny_corpus.token_counts[targets] + 1) / tiny_corpus.token_counts.sum())
    gains = unigram_losses - result.measures["token_loss"].scores
    assert gains.mean() > 3 * gains.std() / np.sqrt(len(gains))
    assert result.details["validation"]["pair_accuracy"] > 60
    assert result.details["tokens"] == pytest.approx(400_000, rel=0.005)
    assert result.details["false_pair_share"] == pytest.approx(0.5, abs=0.01)


def test_every_arm_is_scored_on_the_same_cloze_set(tiny_config, tiny_corpus):
    arms = [{"seed": 1}, {"objective.token": "plm"}, {"input.format": "full-sentences"}, {"train.tokens": 0}]
    results = [pretrain(tiny_config(arm), tiny_corpus, Path(str(index))) for index, arm in enumerate(arms)]
    assert len({result.measures["token_loss"].examples for result in results}) == 1


@pytest.mark.parametrize(
    ("settings", "number"),
    [
        ({"model.dropout": 0.1}, signal.SIGTERM),
        ({"objective.token": "plm", "runtime.accumulate": 2, "train.pair_groups": 2}, signal.SIGINT),
    ],
)
def test_a_stopped_run_resumes_bit_for_bit(settings, number, tiny_config, tiny_corpus):
    config, resumed_steps = tiny_config(settings), []
    unbroken = pretrain(config, tiny_corpus, Path("unbroken"))
    with pytest.raises(SystemExit) as stop:
        pretrain(
            config,
            tiny_corpus,
            Path("run"),
            lambda point: point["step"] == 4 and os.kill(os.getpid(), number),
        )
    assert stop.value.code == 128 + number
    resumed = pretrain(config, tiny_corpus, Path("run"), lambda point: resumed_steps.append(point["step"]))
    assert resumed_steps == [5, 6, 7, 8, 9, 10]
    assert weights_in("run") == weights_in("unbroken")
    assert (resumed.curves, resumed.measures) == (unbroken.curves, unbroken.measures)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny_config, tiny_corpus, caplog):
    config = tiny_config({"runtime.checkpoint_seconds": 0})
    pretrain(config, tiny_corpus, Path("run"))
    before = weights_in("run")
    _, last = sorted(Path("run/checkpoints").glob("*.ckpt"))
    content = bytearray(last.read_bytes())
    content[len(content) // 2] ^= 1
    last.write_bytes(content)
    with caplog.at_level(logging.WARNING):
        assert latest_checkpoint(last.parent)["step"] == 9
    assert "damaged" in caplog.text
    pretrain(config, tiny_corpus, Path("run"))
    assert weights_in("run") == before


def test_a_nan_loss_stops_the_run(tiny_config, tiny_corpus):
    with pytest.raises(Diverged):
        pretrain(tiny_config({"train.learning_rate": 1e30}), tiny_corpus, Path("run"))


@pytest.mark.parametrize("compiler", ["no-such-compiler", "g++"])
@pytest.mark.slow
def test_compiling_changes_nothing_even_without_a_compiler(compiler, tiny_config, tiny_corpus):
    if compiler == "g++" and not shutil.which(compiler):
        pytest.skip("needs g++")
    from torch._inductor import config as inductor

    torch.compiler.reset()
    size = {"model.hidden_size": 16 if compiler == "g++" else 24}  # so that no cached kernel serves both
    with inductor.patch({"cpp.cxx": (compiler,), "compile_threads": 1}):
        plain, compiled = (
            pretrain(tiny_config(size | {"runtime.compile": mode}), tiny_corpus, Path(mode)).measures
            for mode in ("off", "on")
        )
    assert compiled["token_loss"].value == pytest.approx(plain["token_loss"].value, abs=1e-3)


def test_the_schedule_rises_holds_and_falls(tiny_config):
    train = tiny_config({"train.warmup": 0.2, "train.decay": 0.4}).train
    assert [schedule(step, 10, train) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values():
    matrices = torch.randn(3, 16, 48, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalise(matrices) @ v.mT
    torch.testing.assert_close(core, torch.eye(16).expand(3, 16, 16), atol=0.35, rtol=0)


def test_our_muon_follows_torchs(tiny_config, tiny_corpus):
    config = tiny_config({"train.clip": 0})
    ours: Network = build_objective(config, tiny_corpus).network
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    names = [f"encoder.feed_forwards.0.{name}.weight" for name in ("up", "down")]
    optimizer = optimizer_for(ours, config)
    reference = torch.optim.Muon(map(theirs.get_parameter, names), lr=0.01, weight_decay=0.01)
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for weight, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
            weight.grad = torch.randn(weight.shape, generator=generator)
            twin.grad = weight.grad.clone()
        optimizer.step()
        reference.step()
    for name in names:
        moved = (theirs.get_parameter(name) - start.get_parameter(name)).norm()
        assert (
            ours.get_parameter(name) - theirs.get_parameter(name)
        ).norm() < 0.05 * moved  # torch's is in bf16
