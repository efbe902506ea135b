"""Each rule that withholds a verdict, beside a like sweep that keeps it."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import analysis
from analysis.papers.evidence import Evidence, judge_papers
from analysis.papers.published import CLAIMS
from analysis.report.build import write_report
from analysis.results import judge_alone
from analysis.stats.crossed import Estimate
from analysis.stats.verdicts import Question, judge
from tests.analysis.synthetic import Workspace, edit, parsed

LOSS, TASK = "token_loss", "sst2/accuracy"


def judged(manifest, measure=LOSS, arm=-1):
    return [row for row in judge_alone(parsed(manifest)).differences if row.metric.name == measure][arm]


def records(arm, step="pretrain", runs="runs"):
    return [(run["seed"], Path(run["tasks"].get(step) or run[step])) for run in arm[runs]]


def note(arm, step="pretrain", **details):
    for _, path in records(arm, step):
        edit(path, lambda record: record["details"].update(details))


def add(arm, amounts, step="pretrain", measure=LOSS, runs="runs"):
    def shifted(record):
        scores = record["measures"][measure]
        scores["scores"] = (np.array(scores["scores"]) + amounts).tolist()

    for _, path in records(arm, step, runs):
        edit(path, shifted)


def sharing(**options):
    """The second arm's loss is higher by 0.2, and each arm has a control without pretraining of its own."""
    return Workspace(examples=90, **options).sweep("s", "model.sharing", ["none", "all"])


# A seed is an independent pretraining


def starting(manifest, *lineages):
    for arm, lineage in zip(manifest["arms"], lineages, strict=True):
        for seed, path in records(arm) + records(arm, runs="untrained"):
            digests = [name.format(seed=seed) for name in lineage]
            edit(path, lambda record, digests=digests: record["details"].update(started_from=digests))
            edit(
                path,
                lambda record, lineage=lineage: record["settings"].update({"model.init": "+".join(lineage)}),
            )
    manifest["factors"][0]["follows"] = ["model.init"]
    return manifest


@pytest.mark.parametrize(
    ("first", "second", "seeds"),
    [
        (["a"], ["a"], 3),
        (["a{seed}"], ["b{seed}"], 3),
        (["root", "a{seed}"], ["root", "b{seed}"], 3),
        (["a"], ["b"], 1),
        ([], ["b"], 1),
        (["a{seed}"], ["a0"], 1),
        (["one", "a{seed}"], ["other", "b{seed}"], 1),
    ],
)
def test_arms_compare_only_if_they_share_every_checkpoint_that_their_seeds_share(first, second, seeds):
    row = judged(starting(sharing(), first, second))
    assert (row.estimate.seeds, row.outcome) == (seeds, "worse" if seeds > 1 else "no verdict")
    assert row.estimate.mean == pytest.approx(0.2, abs=0.03)
    assert ("one pretraining" in row.verdict.reason) == (seeds == 1)


def test_records_that_only_name_their_checkpoints_are_held_to_the_same():
    manifest = starting(sharing(), ["a"], ["b"])
    note(manifest["arms"][0], started_from=[])
    assert judged(manifest).outcome == "no verdict"
    manifest = starting(manifest, ["a"], ["a"])
    note(manifest["arms"][0], started_from=[])
    assert judged(manifest).outcome == "worse"


def test_a_run_that_is_listed_under_several_seeds_counts_once():
    manifest = sharing()
    (_, first), (seed, second), _ = records(manifest["arms"][1])
    second.write_text(first.read_text())
    edit(second, lambda record: record["settings"].update(seed=seed))
    for measure in (LOSS, TASK):
        assert "copies of one run" in judged(manifest, measure).verdict.reason
    assert len(parsed(manifest).arms[1].distinct_scores(TASK)) == 2


# An effect needs learning


@pytest.mark.parametrize(("untrained", "outcome"), [(8.3, "worse"), (6.0, "worse"), (5.0, "uninformative")])
def test_a_loss_counts_only_if_some_arm_beats_no_pretraining(untrained, outcome):
    manifest = sharing()  # its arms end at 5.9 and 6.1
    for arm in manifest["arms"]:
        add(arm, untrained - 8.3, runs="untrained")
    assert judged(manifest).outcome == outcome


def test_a_pair_probe_at_chance_in_every_arm_is_uninformative_and_one_below_the_shortcut_is_not():
    manifest = Workspace().sweep("s", "input.negatives", ["random-document", "same-document"])
    assert judged(manifest, "own/random-document").outcome == "worse"  # 63, where word overlap gives 68
    for measure in ("own/swapped", "refit/swapped"):
        assert judged(manifest, measure).outcome == "uninformative"


@pytest.mark.parametrize(("start", "outcome"), [(7.0, "better"), (5.5, "uninformative")])
def test_arms_that_differ_untrained_must_each_beat_the_best_start(start, outcome):
    manifest = sharing()
    add(manifest["arms"][1], start - 8.3, runs="untrained")
    add(manifest["arms"][1], -1.1)  # it ends at 5.0, and the control at 5.9 from 8.3
    row = judged(manifest)
    assert row.outcome == outcome and ("no sharing is not shown" in row.verdict.reason) == (start < 5.9)


def test_an_arm_that_only_makes_up_for_its_own_poor_start_does_not_make_a_measure_count():
    manifest = Workspace(examples=90).sweep("s", "model.sharing", ["none", "attention", "all"])
    for arm in manifest["arms"][:2]:  # they start at 5.0 and end worse; the third falls from 8.3 to 6.1
        add(arm, 5.0 - 8.3, runs="untrained")
    assert judged(manifest, arm=0).outcome == "uninformative"


def test_a_measure_that_the_report_leaves_out_needs_learning_too():
    Workspace().pair_objective()
    assert analysis.load().compare("sop", "nsp", "own/same-document").verdict.tolist() == ["uninformative"]
    assert analysis.load().compare("nsp", "no pretraining", LOSS).verdict.tolist() == ["better"]


# Facts that others record


@pytest.mark.parametrize(
    ("seen", "gain", "outcome"),
    [
        (0, "there", "better"),
        (9, "there", "no verdict"),
        (9, "everywhere", "better"),
        (25, "everywhere", "no verdict"),
    ],
)
def test_a_verdict_must_hold_without_the_documents_that_have_near_copies(seen, gain, outcome):
    manifest = sharing()
    add(manifest["arms"][1], -0.2 - (2.0 * (np.arange(90) // 3 < 9) if gain == "there" else 0.6))
    for arm in manifest["arms"]:
        arm["seen_documents"] = list(range(seen))
    row = judged(manifest)
    assert row.outcome == outcome and ("near-copies" in row.verdict.reason) == (outcome == "no verdict")
    assert "near-copies" not in judged(manifest, TASK).verdict.reason


@pytest.mark.parametrize(("second", "withheld"), [((1, 0.5), False), ((0.4, 0.1), True), ((1, 0.2), True)])
def test_arms_that_lose_different_shares_of_a_task_get_no_verdict_on_it(second, withheld):
    manifest = sharing()
    for arm, (rows, tokens) in zip(manifest["arms"], [(1, 0.5), second], strict=True):
        note(arm, "sst2", cut_share=rows, cut_token_share=tokens, repeated_examples=17)
    assert ("lose different shares" in judged(manifest, TASK).verdict.reason) == withheld
    assert judged(manifest).outcome == "worse"
    said = " ".join(caveat.text for caveat in judge_alone(parsed(manifest)).caveats)
    assert "leaves out 17 examples" in said and "100.0%" in said


def test_arms_that_ran_at_different_precisions_get_no_verdict():
    manifest = sharing()
    note(manifest["arms"][1], precision="bf16")
    assert "bf16 and fp32" in judged(manifest).verdict.reason


def test_a_withdrawn_pretraining_takes_its_probes_and_tasks_with_it():
    manifest = sharing()
    _, path = records(manifest["arms"][1])[0]
    edit(path, lambda r: (r.update(status="failed"), r["details"].update(withdrawn=True, error="it leaks")))
    row = judged(manifest, TASK)
    assert row.estimate.seeds == 2 and "it leaks" in row.verdict.reason


# Claims


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.says)
def test_no_comparison_goes_against_a_claim_while_its_interval_holds_the_published_gap(claim):
    row, rng, against = judged(sharing()), np.random.default_rng(0), 0
    for name, gap in claim.published().items():
        metric = replace(row.metric, name=name.replace("glue/average", TASK), higher_is_better=True)
        for mean in (*rng.normal(gap, 0.5, 20), 0, -5 * gap, 9, -9):
            found = Estimate(mean, 10, 100, rng.uniform(0.01, 0.5), 0.0)
            (verdict,) = judge([Question(found, 1.0)])
            item = Evidence(claim, None, replace(row, metric=metric, estimate=found, verdict=verdict))
            assert not (item.support == "disagrees" and found.interval[0] <= gap <= found.interval[1])
            against += item.support == "disagrees"
    assert against


def test_berts_claim_for_nsp_is_weighed_on_the_tasks_that_bert_names():
    manifest = Workspace(examples=30, tasks=("sst2", "qnli", "mrpc")).pair_objective()
    evidence = judge_papers([judge_alone(parsed(manifest))]).evidence
    assert [(item.counterpart, item.published) for item in evidence if item.claim is CLAIMS[0]] == [
        ("qnli/accuracy", -3.5)
    ]
    causal = next(claim for claim in CLAIMS if "left-to-right" in claim.says).published()
    assert (causal["qnli/accuracy"], causal["mrpc/accuracy"]) == (0.6, 9.0)


# Marks


def test_every_output_says_that_a_sweep_is_stale_and_amended_and_why_a_verdict_is_withheld():
    space = Workspace(examples=30, tasks=())
    manifest = space.sweep(
        "s", "model.sharing", ["none", "all"], outdated="the corpus has changed", late_seeds=[2]
    )
    note(manifest["arms"][1], precision="bf16")
    space.save(manifest | {"primary": {"measure": LOSS}})
    write_report(Path(), Path("out"))
    files = {path: path.read_text().lower() for path in Path("out").rglob("[!.]*.*") if path.suffix != ".pdf"}
    del files[Path("out/tables/all.tex")]  # it only includes the others
    files = {path: text for path, text in files.items() if not path.stem.endswith("-steps")}  # of no run
    assert [path for path, text in files.items() if "stale" not in text] == []
    assert [
        path for path, text in files.items() if "amended" not in text and path.parent.name != "plots"
    ] == []
    assert json.loads(files[Path("out/metrics.json")])["s"]["all"]["stale"] is True
    assert {row["stale"] for row in csv.DictReader(files[Path("out/plots/scores.csv")].splitlines())} == {
        "true"
    }
    for name in (
        "index.html",
        "report.md",
        "tables/s_primary.csv",
        "primary/s.all.json",
        "differences/losses.csv",
    ):
        assert "bf16 and fp32" in files[Path("out", name)], name
    frame = analysis.load().comparisons
    assert frame.stale.all() and frame.amended.all() and frame.reason.str.contains("bf16").all()
