"""`change` as a sweep's factor: a control, and a row for each single change."""

import json
import random
from pathlib import Path

import pytest

from analysis.results import judge_study
from analysis.sweeps import load_study
from study.launch.sweeps import load_sweep
from study.launch.wandb_agent import wandb_config
from study.model.parameters import parameter_count
from study.model.sizes import shape_fields
from tests.tiny import make_config, refusal, run_json, write_sweep

ROWS = ["none", "model.ffn=geglu", "masking.rate=0.3"]


def write(rows=ROWS, **more):
    return write_sweep(Path("rows.yaml"), change=rows, **more)


def test_each_row_changes_one_setting_of_the_control_however_it_is_spelt(capsys):
    rows = [None, "Model.FFN = gelu", "train.learning-rate=1e-3", "model.size=s", "finetune.tasks=sst2,rte"]
    arms = run_json(capsys, "plan", write(rows, model__ffn="swiglu", finetune__tasks="sst2"))["arms"]
    assert {arm["name"]: arm["differs"] for arm in arms} == {
        "none": {},
        "model.ffn=gelu": {"model.ffn": ["swiglu", "gelu"]},
        "train.learning_rate=0.001": {"train.learning_rate": [0.003, 0.001]},
        "model.size=s": {"model.size": ["none", "s"]},
        "finetune.tasks=sst2,rte": {"finetune.tasks": [["sst2"], ["sst2", "rte"]]},
    }


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (["none", "model.ffn=gelu,model.norm=rms"], "changes model.ffn and model.norm together"),
        (["none", "model.layers=3 masking.rate=0.3"], "changes model.layers and masking.rate together"),
        (["none", ["model.ffn=gelu", "model.norm=rms"]], "one setting"),
        (["model.ffn=gelu", "model.norm=rms"], "model.ffn and model.norm at once"),
        (["none", "input.format=full-sentences"], "at once"),
        (["none", "model.ffn=relu"], "changes nothing"),
        (["none", "runtime.threads=2"], "changes nothing"),
        (["none", "seed=4"], "changes nothing"),
        (["none", "model.window=500"], "changes nothing"),
        (["none", "masking.rate=0.3", "masking.rate=.30"], "same value twice"),
        (["none", "model.fnn=gelu"], "Did you mean 'model.ffn'"),
        (["none", "gelu"], "as in model.ffn=gelu"),
    ],
)
def test_a_row_that_is_not_one_change_is_refused(rows, words, capsys):
    assert words in refusal(capsys, "plan", write(rows))


def test_a_row_may_not_change_the_other_factor(capsys):
    path = write(masking__rate=[0.1, 0.2], design="factorial")
    assert "masking.rate is given twice" in refusal(capsys, "plan", path)


def test_an_agent_runs_the_grid_and_the_rows_are_one_family(tiny_workspace, capsys, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    path = write(seed=[0, 1], probe__boundaries=0, train__tokens=1800)
    grid = wandb_config(load_sweep(path, {}, {}), [])["parameters"]
    assert grid == {"change": {"values": ROWS}, "seed": {"values": [0, 1]}}
    for point in ({"change": row, "seed": seed} for row in ROWS for seed in (0, 1)):
        run_json(capsys, "train", "--sweep", path, "--parameters", json.dumps(point))
    (results,) = judge_study(load_study(Path()))
    arms, planned = results.sweep.arms, run_json(capsys, "plan", path)
    assert [(arm.settings["model.ffn"], arm.settings["masking.rate"]) for arm in arms] == [
        ("relu", 0.15),
        ("geglu", 0.15),
        ("relu", 0.3),
    ]
    assert [row.arm.name for row in results.differences] == ROWS[1:] and planned["done"] == 6
    recorded = [arm.records("pretrain")[0].details["parameters"] for arm in arms]
    assert [arm["parameters"] for arm in planned["arms"]] == recorded


def test_the_planned_parameters_are_the_encoders():
    from study.model.encoder import Encoder, Shape

    choices = {
        "shape": ["classic", "compact", "modern"],
        "ffn": ["relu", "swiglu"],
        "norm": ["layer", "rms"],
        "norm_position": ["pre", "post"],
        "positions": ["learned", "rotary"],
        "bias": [True, False],
        "sharing": ["none", "attention", "ffn", "all"],
        "embedding_size": [0, 8],
        "layers": [1, 3],
    }
    rng = random.Random(0)
    for _ in range(60):
        shape = shape_fields(make_config({f"model.{k}": rng.choice(v) for k, v in choices.items()}), 50)
        assert parameter_count(shape) == sum(each.numel() for each in Encoder(Shape(**shape)).parameters())
