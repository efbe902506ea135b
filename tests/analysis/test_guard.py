import shutil
from pathlib import Path

import pytest

from analysis.errors import StudyError
from analysis.papers.matching import ArmPool
from analysis.results import judge_alone, judge_as_reported
from tests.analysis.synthetic import Workspace, edit, parsed


@pytest.fixture
def space():
    return Workspace(examples=30)


def check(manifest, allow=False):
    return judge_alone(parsed(manifest), allow).confounds


def change(manifest, step, edited, arm=2, seeds=slice(None), runs="runs"):
    for run in manifest["arms"][arm][runs][seeds]:
        edit(Path(run["tasks"].get(step) or run[step]), edited)


def setting(key, value):
    return lambda record: record["settings"].update({key: value})


def other_examples(name):
    return lambda record: record["measures"][name].update(examples="other")


@pytest.mark.parametrize(
    ("step", "edited", "named"),
    [
        (
            "pretrain",
            setting("train.learning_rate", 1),
            r"train.learning_rate differs: 0.003 \(nsp.* 1 \(sop",
        ),
        ("pretrain", setting("corpus.digest", "x"), "the corpus"),
        ("pretrain", setting("corpus.tokenizer_digest", "x"), "the tokenizer"),
        ("pretrain", setting("seed", 9), "run of seed 9 as seed 1"),
        ("pretrain", setting("input.negatives", "same-document"), "input.negatives differs"),
        ("pretrain", lambda record: record.update(code="x"), "the training code"),
        ("pretrain", lambda record: record["details"].update(tokens=1_550_000), "tokens consumed"),
        ("pretrain", other_examples("token_loss"), "evaluation set of token_loss"),
        ("probe", other_examples("own/swapped"), "evaluation set of the swapped probe"),
        ("probe", lambda record: record.update(code="x"), "the code of probe"),
        ("sst2", other_examples("sst2/accuracy"), "evaluation set of sst2/accuracy"),
        ("sst2", setting("finetune.epochs", 9), "finetune.epochs of task sst2"),
    ],
)
def test_one_stray_run_is_refused_and_the_difference_named(space, step, edited, named):
    manifest = space.pair_objective()
    assert check(manifest) == []
    change(manifest, step, edited, seeds=slice(1, 2))
    with pytest.raises(StudyError, match=named):
        check(manifest)
    assert check(manifest, allow=True)


def test_tokens_may_differ_by_half_a_row_at_every_step(space):
    manifest = space.pair_objective(fixed={"train.tokens_per_step": 3000})
    change(manifest, "pretrain", lambda record: record["details"].update(tokens=1_500_000 + 500 * 64))
    assert check(manifest) == []
    change(manifest, "pretrain", lambda record: record["details"].update(tokens=1_500_000 + 500 * 72))
    assert check(manifest, allow=True)


def test_a_budget_may_be_the_factor(space):
    assert check(space.sweep("budget", "train.tokens", [10**6, 10**7])) == []


def test_a_setting_that_the_control_lacks_is_still_compared_between_the_others(space):
    formats = ["full-sentences", "segment-pair", "sentence-pair"]
    manifest = space.sweep("formats", "input.format", formats, {"objective.pair": "none"})
    assert check(manifest) == []
    change(manifest, "pretrain", setting("input.negatives", "swapped"))
    assert "input.negatives" in check(manifest, allow=True)[0]


def test_an_arm_changes_only_one_of_its_factors_settings(space):
    with pytest.raises(StudyError, match="sop changes input.negatives and objective.pair_loss at once"):
        check(space.sweep("two", "objective.pair", ["none", "sop"]))


def test_in_a_factorial_a_setting_follows_its_own_factor(space):
    manifest = space.sweep("x", ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]])
    assert check(manifest) == []
    change(manifest, "pretrain", setting("input.negatives", "same-document"), arm=3)
    assert "input.negatives" in check(manifest, allow=True)[0]


def test_the_control_without_pretraining_needs_the_same_recipe(space):
    manifest = space.pair_objective()
    change(manifest, "sst2", setting("finetune.epochs", 1), runs="untrained")
    with pytest.raises(StudyError, match="finetune.epochs.*no pretraining"):
        check(manifest)


def test_one_tasks_recipe_may_be_the_factor(space):
    manifest = space.sweep("recipe", "tasks.sst2.epochs", [2, 4])
    manifest["arms"][1]["untrained"] = []
    change(manifest, "sst2", setting("finetune.epochs", 4), arm=1)
    assert check(manifest) == []


def test_across_corpora_only_what_shares_its_examples_is_compared(space):
    manifest = space.sweep("corpora", "corpus.digest", ["c0", "c1"])
    change(manifest, "pretrain", other_examples("token_loss"), arm=1)
    change(manifest, "pretrain", other_examples("token_loss"), arm=1, runs="untrained")
    rows = {
        row["measure"]: row for row in judge_as_reported(parsed(manifest)).flat_rows() if row["arm"] == "c1"
    }
    assert (rows["token_loss"]["difference"], rows["token_loss"]["verdict"]) == (None, "no verdict")
    assert rows["sst2/accuracy"]["low"] is not None


@pytest.mark.parametrize(
    ("edited", "named"),
    [
        (lambda arm: arm.update(tuning=None), "sop was not tuned"),
        (lambda arm: arm["tuning"].update(search="s2"), "tuning's search"),
        (lambda arm: arm["tuning"].update(trials=80), "tuning's trials"),
        (lambda arm: arm["tuning"].update(space={}), "tuning's space"),
        (lambda arm: arm["tuning"].update(seeds=[1]), "tuned on seed 1"),
        (lambda arm: arm["tuning"].update(settings={"train.learning_rate": 0.5}), "its search chose 0.5"),
    ],
)
def test_tuned_settings_must_come_from_one_search(space, edited, named):
    tuned = space.tune(space.pair_objective(), [0.003, 0.005, 0.01])
    assert check(tuned) == []
    edited(tuned["arms"][2])
    with pytest.raises(StudyError, match=named):
        check(tuned)


@pytest.mark.parametrize("extra", [{"probe.interventions": ["hide-shared"]}, {"probe.boundaries": 5}])
def test_a_control_that_another_sweep_probes_differently_still_lines_up(space, extra):
    other, sharing = space.pair_objective(), space.sweep("sharing", "model.sharing", ["none", "all"])
    for record in Path("runs").glob("*/probe-*.json"):
        edit(record, setting("probe.interventions", []))
    for run in (run for arm in other["arms"] for run in arm["runs"] + arm["untrained"]):
        run["probe"] = shutil.copy(run["probe"], run["probe"].replace("probe-p", "probe-q"))
        run["tasks"]["more"] = run["tasks"]["sst2"]
        edit(Path(run["probe"]), lambda record: record["settings"].update(extra))
    pool = ArmPool([judge_alone(parsed(manifest)) for manifest in (other, sharing)], False)
    lineup = pool.match([{"model.sharing": "none"}, {"model.sharing": "all"}])
    assert [arm.key for arm in lineup.found] == ["sharing/none", "sharing/all"]
