"""Branches share their first steps, and a budget in FLOPs gives each arm the steps that it pays for."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from analysis.records import read_record
from study.config.resolve import read_params
from study.launch.execute import execute
from study.launch.local import _next
from study.launch.sweeps import jobs_of, load_sweep
from study.model.optimizer import Clipped
from tests.tiny import refusal, run_json, write_sweep

STEPS = 10
PLAIN = {"probe__boundaries": 0, "model__dropout": 0.1, "seed": [0]}


def jobs(**parameters):
    path = write_sweep(Path("arms.yaml"), **PLAIN | parameters)
    return [job for job in jobs_of([load_sweep(path, read_params(), {})]) if job.config.train.tokens]


def steps_taken(some, **arguments):
    taken = Counter()
    with register_optimizer_step_post_hook(lambda optimizer, *_: taken.update([type(optimizer)])):
        for job in some:
            execute(job, **arguments)
    return taken[Clipped]


def weights(job):
    return (job.folder / "model/weights.safetensors").read_bytes()


def record(job):
    return read_record(job.runs[0].pretrain.path)


@pytest.fixture(autouse=True)
def without_wandb(tiny_workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")


def test_the_common_part_trains_once_and_the_control_is_its_unbroken_run():
    rates = [0.15, 0.3, 0.4, 0.5]
    arms = jobs(masking__rate=rates, train__branch_at=0.8)
    assert steps_taken(arms[::-1]) == 0.4 * 4 * STEPS  # whichever arm comes first
    unbroken = jobs(masking__rate=rates)[0]
    execute(unbroken)
    assert unbroken.folder != arms[0].folder and weights(unbroken) == weights(arms[0])
    assert record(unbroken).curves == record(arms[0]).curves
    assert len({weights(arm) for arm in arms}) == 4
    for arm in arms[1:]:
        assert record(arm).curves[:8] == record(unbroken).curves[:8]
        assert [point["tokens"] for point in record(arm).curves] == [
            p["tokens"] for p in record(unbroken).curves
        ]
    assert steps_taken(jobs(masking__rate=[*rates, 0.6], train__branch_at=0.8)) == 2


def test_a_cleaned_trunk_is_trained_again_for_a_new_arm(capsys):
    steps_taken(jobs(train__beta2=[0.98, 0.9], train__branch_at=0.8))
    run_json(capsys, "clean", "--weights", "--yes")
    assert steps_taken(jobs(train__beta2=[0.98, 0.9, 0.8], train__branch_at=0.8)) == STEPS


def test_an_arm_that_differs_only_after_the_branch_is_its_own_unbroken_run():
    parameters = {"train__decay_shape": ["linear", "1-sqrt"], "train__decay": 0.4}
    arm, unbroken = jobs(**parameters, train__branch_at=0.6)[1], jobs(**parameters)[1]
    assert steps_taken([arm, unbroken]) == 2 * STEPS
    assert weights(arm) == weights(unbroken)


def test_an_arm_is_named_by_its_control_too():
    first, second = (jobs(masking__rate=[rate, 0.4], train__branch_at=0.5)[1] for rate in (0.1, 0.2))
    assert first.folder != second.folder


class Interrupt(BaseException):
    pass


def test_it_resumes_exactly_from_before_and_after_the_branch():
    arm = jobs(train__beta2=[0.98, 0.9], train__branch_at=0.5, runtime__checkpoint_seconds=0)[1]
    execute(arm)
    expected = weights(arm), record(arm).curves
    shutil.rmtree("runs")
    for limit in (2000, 4400):

        def on_tokens(tokens, limit=limit):
            if tokens > limit:
                raise Interrupt

        with pytest.raises(Interrupt):
            execute(arm, on_tokens=on_tokens)
    assert steps_taken([arm]) == 3
    assert (weights(arm), record(arm).curves) == expected


@pytest.mark.slow
def test_two_processes_branch_as_they_train_unbroken_and_as_one_does():
    parameters = {"train__decay_shape": ["linear", "cosine"], "objective__pair": "none", "model__dropout": 0}
    both = jobs(**parameters, runtime__devices=2, train__branch_at=0.6)[1]
    unbroken = jobs(**parameters, runtime__devices=2)[1]
    execute(both)
    execute(unbroken)
    assert weights(both) == weights(unbroken)
    loss = record(both).measures["token_loss"].value
    shutil.rmtree("runs")
    execute(alone := jobs(**parameters, train__branch_at=0.6)[1])
    assert record(alone).measures["token_loss"].value == pytest.approx(loss, abs=1e-3)


def test_an_agents_points_branch_too(capsys):
    control, arm = jobs(masking__rate=[0.15, 0.3], train__branch_at=0.8)
    point = '{"masking.rate": 0.3, "train.branch_at": 0.8, "seed": 0}'
    assert run_json(capsys, "train", "--sweep=arms.yaml", "--parameters", point)["run_dir"] == str(arm.folder)
    assert steps_taken([control]) == 2


def test_no_worker_or_node_idles_while_another_trains_its_trunk(capsys):
    first, second, other_seed, _ = jobs(masking__rate=[0.15, 0.3], train__branch_at=0.5, seed=[0, 1])
    assert _next([(second, False), (other_seed, False)], [first])[0] is other_seed
    before, after = run_json(capsys, "sweep", "arms.yaml", "--launcher=slurm", "--dry-run")["script"].split(
        "--dependency=afterany"
    )
    assert "0.15, seed 1" in before and "0.3, seed 1" in after and "0.15, seed" not in after
    execute(first)
    assert _next([(second, False), (other_seed, False)], [first])[0] is second


def test_the_plan_counts_the_common_part_once(capsys):
    flops = []
    for share in (0, 0.8):
        jobs(train__weight_decay=[0, 0.1, 0.2, 0.3], train__branch_at=share, seed=[0, 1])
        flops.append(run_json(capsys, "plan", "arms.yaml")["flops"])
    assert flops[1] / flops[0] == pytest.approx(0.4)
    shutil.rmtree("corpora")
    plan = run_json(capsys, "plan", "arms.yaml")
    assert plan["flops"] == flops[1] and plan["branches"]["share_of_whole_runs"] == 0.4


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model__layers": [2, 3]}, "weights would not fit"),
        ({"objective__pair": ["nsp", "none"]}, "weights would not fit"),
        ({"objective__token": ["mlm", "rtd"]}, "weights would not fit"),
        ({"train__optimizer": ["muon", "adamw"]}, "optimizer state"),
        ({"input__max_length": [48, 32]}, "place in the text"),
        ({"corpus__held_out": [0.1, 0.2]}, "place in the text"),
        ({"train__tokens": [6000, 12000]}, "differ in length"),
        ({"train__warmup": [0.1, 0.5]}, "only before the branch"),
        ({"objective__token": ["mlm", "clm-then-mlm"]}, "only before the branch"),
        ({"train__branch_at": [0.5, 0.8]}, "one branch point"),
        ({"masking__rate": [0.15, 0.3], "train__branch_at": 0.99}, "is its end"),
        ({"masking__rate": [0.15, 0.3], "probe__at": 0.5}, "not after train.branch_at"),
    ],
)
def test_a_factor_that_cannot_branch_is_refused_at_plan(parameters, cause, capsys):
    write_sweep(Path("arms.yaml"), **PLAIN | {"train__branch_at": 0.8} | parameters)
    assert cause in refusal(capsys, "plan", "arms.yaml")


@pytest.mark.parametrize(
    "parameters",
    [
        {"objective__token": ["mlm", "plm", "clm"]},
        {"objective__token": ["mlm", "clm-then-mlm"], "train__branch_at": 0.2},
        {"train__warmup": [0.1, 0.5], "train__branch_at": 0.2},
        {"objective__pair": ["nsp", "sop"]},
        {"model__dropout": [0.0, 0.1]},
    ],
)
def test_a_factor_that_acts_after_the_branch_gives_other_weights(parameters):
    arms = jobs(**{"train__branch_at": 0.8} | parameters)
    steps_taken(arms)
    assert len({weights(arm) for arm in arms}) == len(arms)


@pytest.mark.parametrize(
    "factor",
    [
        {"model__layers": [1, 3]},
        {"objective__token": ["plm", "clm", "rtd"]},
        {"input__format": ["sentence-pair", "full-sentences"], "objective__pair": "none"},
        {"train__tokens_per_step": [160, 600], "input__format": "full-sentences"},  # 160 holds 144
    ],
)
@pytest.mark.slow
def test_arms_of_different_cost_spend_one_budget(factor):
    arms = jobs(**factor, train__flops=8e8)
    steps_taken(arms)
    for details in (record(arm).details for arm in arms):  # as counted from what each really trained on
        assert details["flops"] == pytest.approx(8e8, rel=0.5 / details["steps"] + 0.02)
    assert len({record(arm).details["steps"] for arm in arms}) == len(arms)


def test_a_budget_replaces_the_tokens_and_is_the_same_on_every_seed(capsys):
    first, _, second, _ = jobs(model__layers=[1, 3], train__flops=8e8, seed=[0, 1])
    assert first.config.train.tokens == second.config.train.tokens
    assert run_json(capsys, "plan", "arms.yaml")["arms"][0]["tokens"] == first.config.train.tokens
    assert "less than one step" in refusal(capsys, "plan", "arms.yaml", "--set", "train.flops=1000")
    sweep = load_sweep("arms.yaml", read_params() | {"train.tokens": 60}, {})
    assert sweep.arms[0].run(0).folder == first.folder
