import json
import math
from pathlib import Path

import pytest

from study.errors import StudyError
from study.launch.sweep_files import BUILT_IN_WORKSPACE, Parameter
from study.launch.sweeps import load_sweep
from study.launch.tuning.search import searches_of
from study.launch.tuning.space import SPACES, dimension_of, load_space

RATE = {"train.learning_rate": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}}


def read_dimension(key, entry):
    return dimension_of(Parameter.read(key, entry))


def space_of(**content):
    Path("space.yaml").write_text(json.dumps({"parameters": RATE} | content))
    return load_space("space.yaml")


@pytest.mark.parametrize(
    "path", sorted((BUILT_IN_WORKSPACE / SPACES).glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_space_holds_the_shared_settings_of_its_scale(path):
    given = {"scale": "base" if path.stem.endswith("base") else "demo", "tuning.spaces": (path.stem,)}
    sweep = load_sweep("format-with-nsp", given, {})
    for (search,) in searches_of(sweep, sweep.arms):
        assert search.budget > 4
        assert all(search.space.dimensions[key].holds(value) for key, value in search.recorded({}).items())


@pytest.mark.parametrize(
    ("key", "entry", "values"),
    [
        ("model.layers", {"min": 2, "max": 4}, [2, 3, 4]),
        ("objective.pair_weight", {"min": 1, "max": 3}, [1.0, 2.0, 3.0]),
        ("objective.pair_weight", {"min": 1.0, "max": 3}, None),
        ("train.warmup", {"distribution": "q_uniform", "min": 0, "max": 0.3, "q": 0.1}, [0, 0.1, 0.2, 0.3]),
        (
            "model.hidden_size",
            {"distribution": "q_log_uniform_values", "min": 16, "max": 48, "q": 16},
            [16, 32, 48],
        ),
        ("model.pair_head", {"Values": ["CLS", "segments"]}, ["cls", "segments"]),
        ("train.learning_rate", {"value": "1e-3"}, [0.001]),
    ],
)
def test_ranges_mean_what_they_do_in_wandb(key, entry, values):
    dimension = read_dimension(key, entry)
    assert dimension.listed() == values
    assert read_dimension(key, dimension.as_wandb()) == dimension


def test_log_uniform_takes_logarithms():
    entry = {"distribution": "log_uniform", "min": math.log(1e-4), "max": math.log(1e-2)}
    dimension = read_dimension("train.learning_rate", entry)
    assert (dimension.low, dimension.high, dimension.log) == (pytest.approx(1e-4), pytest.approx(1e-2), True)


def test_an_edge_is_the_outer_tenth_unless_the_setting_ends_there():
    rate = space_of().dimensions["train.learning_rate"]
    assert [rate.at_edge(value) for value in (1.5e-4, 1.7e-4, 6e-3, 6.5e-3)] == [True, False, False, True]
    layers = read_dimension("model.layers", {"values": [4, 1, 2]})
    assert [layers.at_edge(value) for value in (1, 2, 4)] == [False, False, True]
    assert not read_dimension("model.pair_head", {"values": ["cls", "segments"]}).at_edge("cls")


def test_hyperbands_brackets_are_those_of_wandbs_manual():
    assert space_of(early_terminate={"type": "hyperband", "min_iter": 3}).rungs[:4] == [3, 9, 27, 81]
    assert space_of(early_terminate={"type": "hyperband", "max_iter": 27, "s": 2}).rungs == [3, 9]
    assert space_of().rungs == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"parameters": {"train.lerning_rate": {"values": [1]}}}, "Did you mean 'train.learning_rate'"),
        ({"parameters": {"seed": {"values": [1, 2]}}}, "seed cannot be searched"),
        ({"parameters": {"train.tokens": {"values": [1, 2]}}}, "train.tokens cannot be searched"),
        ({"parameters": RATE | {"finetune.epochs": {"values": [1]}}}, "mixes settings"),
        ({"parameters": {"train.warmup": {"min": 0.3, "max": 0.1}}}, "min must be below max"),
        ({"parameters": {"train.warmup": {"min": 0.1, "max": 3}}}, "at most 1"),
        ({"parameters": {"train.warmup": {"min": 0.1}}}, "`min` and `max`"),
        ({"parameters": {"train.warmup": {"distribution": "normal", "mu": 0}}}, "distribution takes"),
        ({"parameters": {"train.clip": {"distribution": "log_uniform", "min": 0.1, "max": 2}}}, "logarithms"),
        ({"parameters": {"model.layers": {"values": [2, "2"]}}}, "none twice"),
        ({"parameters": {"model.sharing": {"min": 0, "max": 1}}}, "no number"),
        ({"parameters": {}}, "must hold lines"),
        ({"metric": {"name": "token_loss"}}, "is validation_token_loss or"),
        ({"metric": {"name": "validation_token_loss", "goal": "maximize"}}, "is to minimize"),
        ({"method": "grid"}, "grid needs"),
        ({"run_cap": 0}, "at least 1"),
        ({"early_terminate": {"type": "hyperband"}}, "min_iter"),
        ({"metod": "bayes"}, "Did you mean 'method'"),
    ],
)
def test_a_bad_space_is_refused_with_its_file_and_cause(content, message):
    with pytest.raises(StudyError, match=f"space.yaml: .*{message}"):
        space_of(**content)
