"""The optimizer, the decay's shape and a moving masking rate, alone and together with the block's parts."""

import math
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from study.errors import StudyError
from study.formats.batches import Batches
from study.model.optimizer import schedule
from study.model.sizes import predicted_share
from study.optimizers.base import optimizer_for
from study.optimizers.checks import check_optimizer
from study.optimizers.muon import orthogonalise
from study.runs import plan_run
from study.training.building import build_objective
from study.training.pretrain import pretrain
from tests.tiny import make_config, refusal, write_sweep
from tests.weights import assert_same_run, weights_in

# It draws random numbers, and keeps a count in its groups and a sum in its state.
NOISY = """
import torch

from study.config.fields import setting
from study.optimizers.base import Optimizer


class NoisySGD(torch.optim.Optimizer):
    def __init__(self, groups, lr, noise):
        super().__init__(groups, {"lr": lr, "noise": noise, "steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for weight in group["params"]:
                total = self.state[weight].setdefault("total", torch.zeros_like(weight))
                total += weight.grad + group["noise"] * torch.randn_like(weight)
                weight -= group["lr"] * total / group["steps"]


class Noisy(Optimizer):
    ignores = ("train.beta2", "train.muon_learning_rate")

    class Settings:
        noise: float = setting(0.1, "Its deviation.")

    def build(self, weights, hidden):
        rest = [weight for weight in weights if weight not in hidden]
        return [NoisySGD(self.groups(list(hidden)), 1.0, self.settings.noise), self.adamw(rest)]


OPTIMIZER = Noisy
"""
RECIPE = {
    "model.shape": "modern",
    "model.window": 4,
    "model.norm": "rms",
    "objective.token": "plm",
    "train.optimizer": "noisy",
    "train.decay_shape": "1-sqrt",
    "masking.final_rate": 0.4,
    "train.pair_groups": 2,
}


def write_plugin(source=NOISY):
    Path("plugins/optimizers").mkdir(parents=True, exist_ok=True)
    Path("plugins/optimizers/noisy.py").write_text(source)


@pytest.mark.parametrize(
    ("shape", "falling"),
    [
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, (2 + math.sqrt(2)) / 4, 0.5, (2 - math.sqrt(2)) / 4]),
        ("1-sqrt", [1, 0.5, 1 - math.sqrt(0.5), 1 - math.sqrt(0.75)]),
    ],
)
def test_the_rate_rises_stays_and_falls_in_its_shape(shape, falling):
    train = make_config({"train.warmup": 0.2, "train.decay": 0.4, "train.decay_shape": shape}).train
    assert [schedule(step, 10, train) for step in range(10)] == pytest.approx([0.5, 1, 1, 1, 1, 1, *falling])


@pytest.mark.parametrize("token", ["mlm", "clm-then-mlm"])
def test_the_masking_rate_moves_and_is_counted(token, tiny_config, tiny_corpus):
    moving = {"masking.rate": 0.5, "masking.final_rate": 0.1, "train.tokens": 24_000}
    config = tiny_config(moving | {"objective.token": token})
    batches, objective = Batches(config, tiny_corpus), build_objective(config, tiny_corpus)
    examples = [batches.examples(step, batches.rows(step)) for step in range(41)]
    shares = [each.is_target.mean() for each in examples]
    assert shares == pytest.approx([*np.linspace(0.5, 0.1, 40), 0.5], abs=0.015)  # the last is validation's
    predicted = np.mean([objective.targets(each).mean() for each in examples[:40]])
    assert predicted_share(config) == pytest.approx(predicted, abs=0.012)


def test_muon_treats_a_gated_blocks_two_matrices_apart(tiny_config, tiny_corpus):
    config = tiny_config({"model.ffn": "geglu", "train.weight_decay": 0, "train.clip": 0})
    network = build_objective(config, tiny_corpus).network
    weight = network.encoder.feed_forwards[0].up.weight
    before, weight.grad = (
        weight.detach().clone(),
        torch.randn(86, 16, generator=torch.Generator().manual_seed(0)),
    )
    optimizer_for(network, config).step()
    expected = 0.01 * (43 / 16) ** 0.5 * orthogonalise(weight.grad.view(2, 43, 16).mT).mT.flatten(0, 1)
    torch.testing.assert_close(before - weight.detach(), expected)


def test_a_plugins_code_and_settings_name_its_runs(tiny_config, tiny_corpus):
    def name(settings=()):
        return plan_run(tiny_config({"train.optimizer": "noisy", **dict(settings)}), tiny_corpus).folder

    write_plugin()
    first = name()
    assert name({"train.beta2": 0.5}) == first != name({"optimizers.noisy.noise": 0.2})
    write_plugin(NOISY.replace("1.0", "0.5"))
    assert name() != first


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('group["lr"] *', 'self.defaults["lr"] *', "ignore the schedule"),
        (
            'self.state[weight].setdefault("total",',
            "vars(self).setdefault(str(id(weight)),",
            "after a checkpoint",
        ),
        ('"steps": 0', '"steps": __import__("numpy").int64(0)', "cannot be read from a checkpoint"),
        ("randn_like", "randn_lik", r"noisy.py, line \d+: AttributeError"),
        ("return [", "[", "must return a torch optimizer"),
    ],
)
def test_an_unsound_plugin_is_refused(right, wrong, cause):
    write_plugin()
    check_optimizer(make_config({"train.optimizer": "noisy"}))
    write_plugin(NOISY.replace(right, wrong))
    with pytest.raises(StudyError, match=cause):
        check_optimizer(make_config({"train.optimizer": "noisy"}))


def test_the_plan_tries_a_plugin(tiny_workspace, capsys):
    write_plugin(NOISY.replace('group["lr"] *', "0.1 *"))
    sweep = write_sweep(Path("mine.yaml"), train__optimizer=["adamw", "noisy"])
    assert "ignore the schedule" in refusal(capsys, "plan", sweep)


def test_a_whole_recipe_resumes_exactly_and_is_the_same_on_two_processes(tiny_config, tiny_corpus):
    def stop(point):
        if point["step"] == 7:
            os.kill(os.getpid(), signal.SIGTERM)

    write_plugin()
    config = tiny_config(RECIPE)
    pretrain(config, tiny_corpus, Path("whole"))
    with pytest.raises(SystemExit):
        pretrain(config, tiny_corpus, Path("broken"), stop)
    points = []
    pretrain(config, tiny_corpus, Path("broken"), points.append)
    assert points[0]["step"] == 8 and torch.equal(weights_in("whole"), weights_in("broken"))
    pretrain(tiny_config(RECIPE | {"runtime.devices": 2}), tiny_corpus, Path("shared"))
    assert_same_run("whole", "shared")


def test_the_manuals_optimizer_moves_each_weight_by_its_rate():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    write_plugin(page.split("# plugins/optimizers/signum.py\n")[1].split("```")[0])
    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 1.0]]), "bias": torch.tensor([1.0])})
    layer(torch.tensor([5.0, -0.2])).backward()
    settings = {"train.optimizer": "noisy", "train.learning_rate": 0.1, "train.weight_decay": 0.5}
    check_optimizer(make_config(settings))
    optimizer_for(layer, make_config(settings)).step()
    assert [*layer.weight[0].tolist(), layer.bias.item()] == pytest.approx([0.85, 1.05, 0.9])
