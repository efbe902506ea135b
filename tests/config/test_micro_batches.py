"""A step's passes follow from the tokens that fit in one, unless their number is set."""

from pathlib import Path

import pytest

from study.config.micro_batches import out_of_memory_advice
from study.runs import config_for_model
from study.tasks.rows import Item, Row
from study.tasks.training import micro_batches_for
from tests.tiny import make_config

BASE = {"scale": "base"}  # 131,072 tokens a step


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ({}, 1),
        ({"scale": "small"}, 1),
        (BASE, 8),
        (BASE | {"runtime.devices": 2}, 4),
        (BASE | {"runtime.devices": 3}, 3),
        (BASE | {"runtime.devices": 8}, 1),
        (BASE | {"runtime.devices": 8, "runtime.nodes": 4}, 1),
        (BASE | {"runtime.tokens_per_pass": "64k"}, 3),
        (BASE | {"runtime.tokens_per_pass": 0}, 1),
        (BASE | {"runtime.tokens_per_pass": 1}, 128),  # a true and a false row of 512 in each
        (BASE | {"train.tokens_per_step": 1024}, 1),
        (BASE | {"runtime.devices": 8, "runtime.accumulate": 8}, 8),
        (BASE | {"objective.pair": "contrastive", "runtime.devices": 4}, 2),
        (BASE | {"model.pair_head": "segments", "train.pair_groups": 30}, 10),  # 8 and 9 would cut a group
        ({"train.tokens_per_step": 40_000}, 1),  # its one group cannot be cut
    ],
)
def test_passes_of_a_pretraining_step(settings, passes):
    assert make_config(settings).runtime.accumulate == passes


def test_the_groups_of_a_contrastive_loss_do_not_follow_the_machine():
    """They are part of a run's identity."""
    machines = [{}, {"runtime.devices": 8}, {"runtime.accumulate": 2}, {"runtime.tokens_per_pass": 99_999}]
    configs = [make_config(BASE | {"objective.pair": "contrastive"} | each) for each in machines]
    assert {config.train.pair_groups for config in configs} == {8}


def batch(items, rows, length):
    return [Item(0, (Row([5] * length, length),) * rows, (0,)) for _ in range(items)]


@pytest.mark.parametrize(
    ("settings", "items", "passes"),
    [
        ({}, batch(32, 1, 16), 1),  # short sentences
        ({}, batch(48, 1, 384), 2),  # SQuAD
        ({}, batch(32, 4, 512), 4),  # RACE
        ({"runtime.devices": 8}, batch(32, 4, 512), 4),  # one device fine-tunes, however many pretrained
        ({}, batch(127, 1, 8) + batch(1, 1, 512), 4),  # padding counts
        ({"runtime.tokens_per_pass": 100}, batch(3, 4, 512), 3),
        ({"runtime.accumulate": 8}, batch(32, 1, 16), 8),
        ({"runtime.accumulate": 1}, batch(32, 4, 512), 1),
    ],
)
def test_passes_of_a_fine_tuning_step(settings, items, passes):
    assert micro_batches_for(items, make_config(BASE | settings).runtime) == passes


def test_a_finished_run_is_fine_tuned_in_passes_that_fit():
    Path("run").mkdir()
    Path("run/pretrain.json").write_text("{}")
    Path("run/config.json").write_text('{"format_version": 1, "settings": {"scale": "base"}}')
    assert micro_batches_for(batch(32, 4, 512), config_for_model("run", {}, {}).runtime) == 4


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "lower runtime.tokens_per_pass=16384"),
        ({"runtime.accumulate": 4}, "raise runtime.accumulate=4"),
        ({"objective.pair": "contrastive"}, "raise train.pair_groups=8"),
    ],
)
def test_the_advice_names_the_setting_that_would_help(settings, advice):
    assert advice in out_of_memory_advice(make_config(BASE | settings))
