"""What the report says to run next follows from where each sweep stands."""

import shutil
from pathlib import Path

import pytest

from analysis.report.next_steps import open_questions
from analysis.results import judge_alone
from tests.analysis.synthetic import Workspace, edit, parsed

LOSS = {"primary": {"measure": "token_loss"}}


def questions(manifest):
    return open_questions([judge_alone(parsed(manifest))])


def sweep(name="s", **fields):
    return Workspace(examples=30, tasks=()).sweep(name, "objective.token", ["mlm", "plm"], **LOSS | fields)


def test_a_settled_sweep_needs_nothing():
    assert questions(sweep()) == []


def test_one_seed_needs_two_more_and_a_name_is_quoted():
    (found,) = questions(sweep("my idea; v2", seeds=[4]))
    assert (found.further_seeds, found.command) == (2, "study sweep 'my idea; v2' --seeds 3")


@pytest.mark.parametrize("failed", [False, True])
def test_a_lost_run_needs_no_seed_and_costs_only_itself(failed):
    manifest = sweep()
    record = Path(manifest["arms"][1]["runs"][0]["pretrain"])
    if failed:
        edit(record, lambda content: content.update(status="failed", measures={}))
        record.with_name("probe-p-code1.json").unlink()
    else:
        shutil.rmtree(record.parent)
    (found,) = questions(manifest)
    assert (found.further_seeds, found.command) == (0, "study sweep s")
    assert found.seconds == 1_500_000 / 40_000 + 1  # its tokens at the others' rate, and its probe


def test_a_sweep_in_stages_goes_on_to_its_next_stage():
    stages = {"measure": "token_loss", "seeds": list(range(10)), "sizes": [2, 6, 10]}
    fields = {"seeds": [0, 1], "stages": stages, "margins": {"points": 1, "nats": 0.001}, **LOSS}
    (found,) = questions(
        Workspace(examples=30, tasks=()).sweep("s", "masking.unit", ["token", "span"], **fields)
    )
    assert (found.further_seeds, found.command) == (4, "study sweep s --until-settled")


def test_where_the_examples_are_too_few_no_seeds_are_advised():
    space = Workspace(examples=60)
    manifest = space.sweep("s", "masking.unit", ["token", "span"], primary={"measure": "sst2/accuracy"})
    for arm, flipped in zip(manifest["arms"], (slice(0, 10), slice(10, 20)), strict=True):
        scores = [100] * 60
        scores[flipped] = [0] * 10
        for run in arm["runs"]:
            edit(
                Path(run["tasks"]["sst2"]),
                lambda r, s=scores: r["measures"]["sst2/accuracy"].update(scores=s),
            )
    for run in manifest["arms"][0]["untrained"]:
        edit(Path(run["tasks"]["sst2"]), lambda r: r["measures"]["sst2/accuracy"].update(scores=[0] * 60))
    (found,) = questions(manifest)
    assert found.seeds == 0 and "any number of seeds" in found.row.verdict.reason
