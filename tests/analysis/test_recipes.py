"""The guard and the report where a part of the recipe is the factor."""

import re
from pathlib import Path

import pytest

from analysis.errors import StudyError
from analysis.papers.matching import ArmPool
from analysis.report import drawing
from analysis.report.build import csv_table
from analysis.report.sweep_view import sweep_view
from analysis.results import judge_alone
from tests.analysis.synthetic import Workspace, edit, measure, parsed


def each_pretraining(arm, change, runs="runs"):
    for run in arm[runs]:
        edit(Path(run["pretrain"]), change)


def view(manifest):
    return sweep_view(judge_alone(parsed(manifest)), None)


def one_change_each():
    space, rows = Workspace(examples=90), {"model.sharing": "all", "objective.token": "plm"}
    arms = [space.arm({}, {}, range(3)) | {"name": "none", "levels": {"change": "none"}}]
    for key, value in rows.items():
        name = f"{key}={value}"
        arms.append(space.arm({key: value}, {}, range(3)) | {"name": name, "levels": {"change": name}})
    factor = {"name": "change", "values": [arm["name"] for arm in arms], "settings": list(rows)}
    manifest = space.sweep("s", "model.sharing", ["none"], primary={"measure": "token_loss"})
    return manifest | {"arms": arms, "factors": [factor]}


def test_single_changes_are_one_table_and_one_family():
    manifest = one_change_each()
    table = next(block for block in view(manifest).blocks if getattr(block, "name", "") == "s_changes")
    control, shared, permuted = (row[1].data for row in table.rows)
    assert (shared[""], permuted[""]) == pytest.approx((0.2, 0.1), abs=0.02) and control[""] > 5
    assert shared["verdict"] == permuted["verdict"] == "worse" and "Cloze loss verdict" in csv_table(table)
    rows = judge_alone(parsed(manifest)).differences[:2]
    assert min(row.verdict.p for row in rows) == pytest.approx(2 * min(r.estimate.p_different for r in rows))


def test_the_figure_of_single_changes_explains_itself():
    (figure,) = (block for block in view(one_change_each()).blocks if getattr(block, "name", "") == "s_gaps")
    for chart in (figure.chart, figure.chart["usermeta"]["narrow"]):
        drawn = " ".join(re.findall(">([^<]+)<", drawing.svg(chart)))
        assert re.search(r"Cloze loss: each arm minus the base recipe .*95% interval.* ±0\.02", drawn)
        assert "sharing all layers instead of no sharing" in drawn
        assert len(re.findall(r"\+0\.\d+ \[\S+, \S+\], worse", drawn)) == 2


def test_a_row_that_also_has_another_rows_change_is_refused():
    manifest = one_change_each()
    each_pretraining(manifest["arms"][2], lambda record: record["settings"].update({"model.sharing": "all"}))
    with pytest.raises(StudyError, match="model.sharing and objective.token at once"):
        view(manifest)


@pytest.mark.parametrize(("spent", "refused"), [(1.21e12, False), (1.5e12, True)])
def test_equal_compute_with_unequal_tokens_is_no_confound(spent, refused):
    manifest = Workspace(examples=30).sweep("s", "objective.token", ["mlm", "plm"], {"train.flops": 1.2e12})

    def cheaper(record):
        record["settings"]["train.tokens"] = 900_000
        record["details"].update(tokens=900_000, flops=spent)

    each_pretraining(manifest["arms"][1], cheaper)
    if refused:
        with pytest.raises(StudyError, match="spent 1.5e.12 FLOPs"):
            view(manifest)
    else:
        assert "900k to 1.5M tokens" in (limit := view(manifest).answer.limit) and "equal compute" in limit


def test_each_seed_may_have_its_own_checkpoint_if_every_arm_has_the_same():
    manifest = Workspace(examples=30).sweep("s", "objective.token", ["mlm", "plm"])

    def continued(record):
        record["settings"]["model.init"] = f"run {record['settings']['seed']}"

    for arm in manifest["arms"]:
        each_pretraining(arm, continued)
        each_pretraining(arm, continued, "untrained")
    assert judge_alone(parsed(manifest)).differences[0].outcome == "worse"
    each_pretraining(manifest["arms"][1], lambda record: record["settings"].update({"model.init": "run 0"}))
    with pytest.raises(StudyError, match="model.init differs"):
        view(manifest)


def test_runs_that_read_other_content_under_one_name_are_refused():
    manifest = Workspace(examples=30).sweep("s", "objective.token", ["mlm", "plm"])
    each_pretraining(manifest["arms"][0], lambda record: record.update(read={"words.txt": "1f"}))
    view(manifest)
    each_pretraining(manifest["arms"][1], lambda record: record.update(read={"words.txt": "2e"}))
    with pytest.raises(StudyError, match="content of words.txt differs"):
        view(manifest)


def test_encoders_are_listed_with_their_parameters_and_flops():
    manifest = Workspace(examples=30).sweep("s", "model.encoder", ["ours", "theirs"])
    each_pretraining(manifest["arms"][1], lambda record: record["details"].update(parameters=777, flops=3e9))
    table = next(block for block in view(manifest).blocks if getattr(block, "name", "") == "s_training")
    theirs = dict(zip(table.columns, (cell.text for cell in table.rows[1]), strict=True))
    assert not table.folded and (theirs["Parameters"], theirs["FLOPs"]) == ("777", "3.00e+09")


def test_branches_are_seeds_of_their_own_and_test_no_papers_claim():
    manifest = Workspace(examples=90).sweep("s", "objective.token", ["mlm", "plm"], {"train.branch_at": 0.8})
    results = judge_alone(parsed(manifest))
    assert (results.differences[0].estimate.seeds, results.differences[0].outcome) == (3, "worse")
    assert "first 80%" in view(manifest).answer.limit and not ArmPool([results], False).arms


def test_each_source_of_a_mixture_has_a_loss_that_needs_learning_of_its_own():
    manifest = Workspace(examples=30).sweep("s", "train.mix", ["50/50", "90/10"])

    def with_sources(news):
        def change(record):
            scores = record["measures"]["token_loss"]["scores"]
            record["measures"]["token_loss/news"] = measure([s + news for s in scores], "news", unit="nats")
            stuck = [8.3 + record["settings"]["seed"] / 100] * len(scores)
            record["measures"]["token_loss/code"] = measure(stuck, "code", unit="nats")

        return change

    for arm, news in zip(manifest["arms"], (0, -0.5), strict=True):
        each_pretraining(arm, with_sources(news))
    each_pretraining(manifest["arms"][0], with_sources(0), "untrained")
    found = {row.metric.title: row.outcome for row in judge_alone(parsed(manifest)).differences}
    assert (found["Cloze loss on news"], found["Cloze loss on code"]) == ("better", "uninformative")
