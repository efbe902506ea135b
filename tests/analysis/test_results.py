import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from analysis import caveats
from analysis.arms import Store
from analysis.errors import StudyError
from analysis.papers import published
from analysis.papers.evidence import judge_papers
from analysis.papers.matching import ArmPool
from analysis.papers.published import CLAIMS
from analysis.report.answers import answer_of
from analysis.report.build import write_report
from analysis.report.claims import claims_table, remarks, verdicts_table
from analysis.report.probes import matrix_table
from analysis.results import by_group, detectable_differences, judge_alone, judge_as_reported, judge_study
from analysis.stats.verdicts import holm
from analysis.sweeps import load_study
from tests.analysis.synthetic import KINDS, Workspace, edit, expected_task, parsed


def rows(manifest):
    return {(row["measure"], row["arm"]): row for row in judge_as_reported(parsed(manifest)).flat_rows()}


def cautions(manifest):
    return " ".join(caveat.text for caveat in caveats.of_sweep(parsed(manifest)))


def pool(allow=False):
    return ArmPool(judge_study(load_study(Path())), allow)


def papers():
    return judge_papers(judge_study(load_study(Path())))


def test_planted_effects_come_back():
    found = rows(Workspace().pair_objective())
    assert found["token_loss", "none"]["difference"] == pytest.approx(-0.3, abs=0.01)
    assert found["own/swapped", "sop"]["low"] < 25 < found["own/swapped", "sop"]["high"]
    assert [found["token_loss", arm]["verdict"] for arm in ("nsp", "none", "sop")] == [
        "control",
        "better",
        "equivalent",
    ]
    assert found["own/random-document", "sop"]["verdict"] == "worse"
    assert found["own/swapped", "none"]["mean"] is None


def test_one_seed_gives_a_difference_and_no_verdict():
    row = rows(Workspace().pair_objective(seeds=[0]))["token_loss", "none"]
    assert row["difference"] < 0
    assert (row["low"], row["verdict"]) == (None, "no verdict")


def test_a_failed_pretraining_takes_its_arms_verdicts_and_no_others():
    manifest = Workspace().pair_objective()
    edit(Path(manifest["arms"][1]["runs"][0]["pretrain"]), lambda r: r.update(status="failed", measures={}))
    found = rows(manifest)
    assert {row["verdict"] for (_, arm), row in found.items() if arm == "none"} == {"no verdict"}
    assert found["own/swapped", "sop"]["verdict"] == "better"
    assert "Pretraining failed in 1 of 3 runs of no pair loss." in cautions(manifest)


def test_a_missing_run_leaves_the_other_seeds_paired_and_no_verdict():
    space = Workspace()
    two_seeds, manifest = rows(space.pair_objective(seeds=[0, 2])), space.pair_objective()
    Path(manifest["arms"][1]["runs"][1]["pretrain"]).unlink()
    row, paired = rows(manifest)["token_loss", "none"], two_seeds["token_loss", "none"]
    assert (row["difference"], paired["verdict"]) == (paired["difference"], "better")
    assert row["verdict"] == "no verdict" and "1 of 3 runs have yet to finish" in row["reason"]
    assert "Pretraining is missing in 1 of 3 runs of no pair loss." in cautions(manifest)


def test_missing_controls_of_different_shapes_are_each_named():
    manifest = Workspace().sweep("sharing", "model.sharing", ["none", "ffn", "all"])
    for run in (run for arm in manifest["arms"][1:] for run in arm["untrained"]):
        shutil.rmtree(Path(run["pretrain"]).parent)
    assert (
        "3 of 3 runs of shared feed-forward blocks without pretraining and sharing all layers without"
        in cautions(manifest)
    )


@pytest.mark.parametrize(("seeds", "warned"), [([0, 1], True), ([0, 1, 2], False)])
def test_findings_from_two_seeds_say_so(seeds, warned):
    manifest = Workspace().pair_objective(seeds=seeds)
    assert (caveats.TWO_SEEDS in verdicts_table(papers().evidence).cautions) == warned
    assert ("Two seeds can agree by chance" in cautions(manifest)) == warned


def test_a_diverged_fine_tuning_keeps_its_score_and_takes_the_verdict():
    manifest = Workspace().pair_objective()
    before = rows(manifest)
    edit(Path(manifest["arms"][2]["runs"][0]["tasks"]["sst2"]), lambda r: r.update(status="diverged"))
    after = rows(manifest).items()
    ((place, row),) = [(place, row) for place, row in after if row["verdict"] != before[place]["verdict"]]
    assert (place, row["verdict"], row["mean"]) == (
        ("sst2/accuracy", "sop"),
        "no verdict",
        before[place]["mean"],
    )
    assert "1 of 3 runs diverged" in row["reason"]


def test_steps_that_are_missing_alike_share_a_sentence():
    manifest = Workspace(examples=30).pair_objective()
    for arm in manifest["arms"][:2]:
        for path in (arm["runs"][0]["probe"], arm["runs"][0]["tasks"]["sst2"]):
            Path(path).unlink()
    assert (
        cautions(manifest) == "The probe and sst2 steps are missing in 1 of 3 runs of NSP and no pair loss."
    )


def test_runs_from_different_kinds_of_device_are_said():
    manifest = Workspace(examples=30).pair_objective()
    first, second = (Path(arm["runs"][0]["pretrain"]) for arm in manifest["arms"][:2])
    edit(first, lambda r: r["details"].update(device="cpu"))
    assert not cautions(manifest)
    edit(second, lambda r: r["details"].update(device="cuda"))
    assert cautions(manifest) == "The runs were trained on different kinds of device: cpu and cuda."


def test_seeds_that_found_their_negatives_in_different_ways_get_no_verdict():
    manifest = Workspace(examples=30).pair_objective()
    method = {"negatives.similar-document.method": "approximate"}
    first, *others = (Path(run["pretrain"]) for run in manifest["arms"][0]["runs"])
    for path in others:
        edit(path, lambda r: r["settings"].update(method))
    said = rows(manifest)["token_loss", "none"]["reason"]
    assert "only some seeds have negatives.similar-document.method" in said
    edit(first, lambda r: r["settings"].update(method))
    assert rows(manifest)["token_loss", "none"]["verdict"] == "better"


def test_stale_runs_and_a_starting_checkpoint_are_said():
    manifest = Workspace(examples=30).pair_objective()
    run = manifest["arms"][0]["runs"][0]
    run["stale"] = True
    edit(
        Path(run["pretrain"]),
        lambda r: r["details"].update(init={"name": "bert", "trained_on": "MLM and NSP"}),
    )
    for said in ("code has changed since the runs of NSP", "trained on MLM and NSP"):
        assert said in cautions(manifest)


@pytest.mark.parametrize(
    ("untrained", "control", "arm", "verdict"),
    [(60, 80, 65, "worse"), (80, 80, 65, "uninformative"), (10, 48, 30, "uninformative")],
)
def test_a_task_counts_only_if_some_arm_beats_both_floors(untrained, control, arm, verdict):
    def score(settings):
        return {None: untrained, "mlm": control, "plm": arm}[settings["objective.token"]]

    manifest = Workspace(task_score=score).sweep("s", "objective.token", ["mlm", "plm"])
    assert rows(manifest)["sst2/accuracy", "plm"]["verdict"] == verdict


def test_a_control_that_has_yet_to_run_does_not_make_a_task_count():
    def score(settings):
        return 65 if settings["model.sharing"] == "all" else 80

    manifest = Workspace(task_score=score).sweep("s", "model.sharing", ["none", "all"])
    for run in manifest["arms"][1]["untrained"]:
        shutil.rmtree(Path(run["pretrain"]).parent)
    assert rows(manifest)["sst2/accuracy", "all"]["verdict"] == "no verdict"


def test_a_factorial_gives_main_effects_and_the_interaction():
    def score(settings):
        both = (settings["input.negatives"], settings["model.sharing"]) == ("swapped", "all")
        return expected_task(settings) + 16 * both

    factors = ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]]
    effects = by_group(judge_alone(parsed(Workspace(task_score=score).sweep("x", *factors))).effects)
    assert [row.estimate.mean for row in effects["loss"]] == pytest.approx([0, 0.2, 0], abs=0.01)
    assert [row.estimate.mean for row in effects["tasks"]] == pytest.approx([8, 8, 16], abs=3)
    assert (effects["tasks"][2].against, effects["tasks"][2].outcome) == ("interaction", "better")


def test_more_seeds_detect_smaller_differences():
    space = Workspace()
    few, many = (detectable_differences(parsed(space.pair_objective()), seeds) for seeds in (3, 10))
    assert {"token_loss", "own/swapped", "sst2/accuracy"} <= few.keys()
    assert all(0 < many[name] < few[name] for name in few)
    assert detectable_differences(parsed(space.pair_objective(seeds=[0])), 5) == {}
    assert detectable_differences(parsed(space.pair_objective()).opened(Store(Path("nowhere"))), 5) == {}


def test_the_analysis_stands_alone_and_planning_stays_light():
    code = (
        "import sys, analysis.results; assert not {'scipy.stats', 'vl_convert'} & sys.modules.keys();"
        "import analysis.report.build; assert not {'torch', 'study'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_arms_are_found_by_their_settings_whatever_their_sweeps_are_called():
    space = Workspace(examples=30)
    space.sweep("a", "objective.pair", ["nsp", "none"], {"model.sharing": "all"})
    space.sweep("b", "objective.pair", ["nsp", "none"])
    space.sweep("c", "input.format", ["segment-pair", "full-sentences"], {"objective.pair": "none"})
    matched = pool().match([published.WITH_NSP, published.FULL_SENTENCES, published.SENTENCE_PAIR])
    assert [arm and arm.key for arm in matched.arms] == ["b/nsp", "c/full-sentences", None]
    assert not any(matched.refusals)


def test_a_comparison_across_sweeps_is_guarded_too():
    space = Workspace(examples=30)
    space.pair_objective()
    longer = {"objective.pair": "none", "train.tokens": 9_000_000}
    space.sweep("longer", "input.format", ["full-sentences", "doc-sentences"], longer)
    places = [published.WITH_NSP, published.NO_PAIR_LOSS, published.FULL_SENTENCES]
    refused, allowed = pool().match(places), pool(allow=True).match(places)
    assert refused.arms[2] is None
    assert "train.tokens differs" in refused.refusals[2]
    assert allowed.arms[2]
    assert "train.tokens differs" in allowed.confounds[0]


@pytest.mark.parametrize(("bonus", "reading"), [(12, "agrees"), (-12, "disagrees"), (0, "open")])
def test_a_claim_follows_the_numbers(bonus, reading):
    Workspace(
        tasks=("mnli",), task_score=lambda s: expected_task(s) + bonus * bool(s["objective.pair_loss"])
    ).pair_objective()
    readings = {item.claim.says: item.support for item in papers().evidence}
    assert readings["NSP helps downstream tasks."] == reading
    assert readings["Permutation LM beats masked LM."] == "not tested"


def test_a_claim_is_weighed_under_each_way_of_cutting_pairs():
    def score(settings):
        bonus = -12 if settings.get("input.paragraphs") == "between" else 12
        return expected_task(settings) + bonus * bool(settings["objective.pair_loss"])

    space = Workspace(tasks=("mnli",), task_score=score)
    for cut in ("between", "ignored"):
        space.sweep(cut, "objective.pair", ["nsp", "none"], {"input.paragraphs": cut})
    evidence = papers().evidence
    between, anywhere = claims_table(evidence).rows[:2]
    assert anywhere[5].text == "agrees" and "pairs cut at any boundary" in anywhere[6].detail
    assert between[5].text == "disagrees" and "pairs cut between paragraphs" in between[6].detail
    claim = verdicts_table(evidence[::-1]).rows[0]
    assert claim[1].text == "mixed" and "pairs cut between paragraphs" in claim[2].detail
    assert [item.support for item in evidence if item.claim.says == "SOP teaches order."] == ["not tested"]


def test_a_second_corpus_adds_to_the_evidence_for_a_claim_and_is_named():
    def score(settings):
        bonus = -12 if settings["corpus.digest"] == "wiki" else 12
        return expected_task(settings) + bonus * bool(settings["objective.pair_loss"])

    space = Workspace(tasks=("mnli",), task_score=score)
    space.sweep("a", "objective.pair", ["nsp", "none"])
    space.sweep("b", "objective.pair", ["nsp", "none"], {"corpus.digest": "wiki"}, corpus="wikipedia")
    reviews, wikipedia = claims_table(papers().evidence).rows[:2]
    assert reviews[5].text == "agrees" and "tokens of movie-reviews" in reviews[6].detail
    assert wikipedia[5].text == "disagrees" and "tokens of wikipedia" in wikipedia[6].detail


def test_a_claim_is_listed_as_not_tested_only_where_no_corpus_tests_it():
    def readings():
        return [item.support for item in papers().evidence if item.claim.says.startswith("SOP beats NSP")]

    arms = ("objective.pair", ["nsp", "sop"])
    Workspace(examples=30).sweep("a", *arms)
    Workspace(examples=30).sweep("b", *arms, {"corpus.digest": "news"}, corpus="news")
    assert readings() == ["not tested"]  # SST-2 has single sentences
    Workspace(examples=30, tasks=("race",)).sweep("c", *arms, {"corpus.digest": "wiki"}, corpus="wikipedia")
    assert readings() == ["open"]


def test_robertas_claim_is_tested_on_robertas_arms_and_a_contrast_has_one_verdict():
    def score(settings):
        packed = settings["input.format"] == "full-sentences"
        return expected_task(settings) + 12 * (bool(settings["objective.pair_loss"]) or packed)

    space = Workspace(tasks=("mnli",), task_score=score)
    space.sweep("with", "input.format", ["segment-pair", "sentence-pair"], {"objective.pair": "nsp"})
    space.sweep("without", "input.format", ["segment-pair", "full-sentences"], {"objective.pair": "none"})
    space.sweep("x-loss", "objective.pair", ["nsp", "none"])
    space.sweep("y-loss", "objective.pair", ["none", "nsp"])
    write_report(Path(), Path("out"))
    rows = {
        name: json.loads(Path(f"out/tables/{name}.json").read_bytes())["rows"]
        for name in ("claims", "roberta-steps", "x-loss_differences", "y-loss_differences")
    }
    bert, roberta = rows["claims"][:2]
    drop, _, both = (row for row in rows["roberta-steps"] if row["Measure"] == "MNLI accuracy")
    assert (
        bert["Our gap"] < -9
        and bert["The claim"] == "agrees"
        and "excludes the published gap" in bert["The claim note"]
    )
    assert (
        roberta["Our gap"] == both["Difference"]
        and abs(both["Difference"]) < 4
        and roberta["The claim"] != "disagrees"
    )
    same = [bert, drop, rows["x-loss_differences"][-1], rows["y-loss_differences"][-1]]
    assert [row["Verdict"] for row in same] == ["worse", "worse", "worse", "better"]
    assert len({row["Verdict corrected p"] for row in same}) == 1
    assert roberta["Verdict corrected p"] == both["Verdict corrected p"]
    assert (bert["Published gap"], roberta["Published gap"], both["Published gap"]) == (-0.5, 0.7, 0.7)


def test_a_claim_about_a_probe_is_set_against_chance_as_its_paper_does():
    manifest = Workspace().pair_objective()
    (item,) = [each for each in papers().evidence if each.claim.says == "NSP does not teach order."]
    arm = parsed(manifest).control
    assert item.published == 2.0
    assert item.contrast.estimate.mean == pytest.approx(
        np.mean([m.value for m in arm.scores("own/swapped").values()]) - 50
    )


def test_the_later_token_objectives_are_set_beside_bert_and_electra():
    def score(settings):
        return (
            {"mlm": 75, "clm": 85, "rtd": 90}[settings["objective.token"]] if settings["train.tokens"] else 55
        )

    space = Workspace(tasks=["sst2", "tickets"], task_score=score)
    space.sweep("token", "objective.token", ["mlm", "clm", "rtd"], {"objective.pair": "none"})
    evidence = papers().evidence
    causal, detecting = (item for item in evidence if item.contrast)
    assert (causal.support, causal.published) == ("disagrees", 0.5)  # 92.6 less 92.1
    assert (detecting.support, detecting.published) == ("agrees", 2.9)  # 85.1 less 82.2
    assert detecting.contrast.metric.name == "sst2/accuracy"
    assert remarks(causal) == ["our interval excludes the published gap"]
    assert remarks(detecting) == []  # an average is no figure for one task
    assert [row[-1].detail for row in verdicts_table(evidence).rows[-2:]] == ["", "GLUE average"]


def test_a_task_that_the_paper_did_not_use_tests_no_claim():
    Workspace(tasks=["tickets"]).pair_objective()
    assert {item.contrast.metric.group for item in papers().evidence if item.contrast} == {"own"}


@pytest.mark.parametrize("late", [False, True])
def test_a_primary_measure_named_beforehand_is_a_family_of_its_own(late):
    manifest = Workspace().pair_objective()
    primary = {"primary": {"measure": "refit/swapped", "named_late": late}}
    plain, named = (judge_alone(parsed(manifest | extra)) for extra in ({}, primary))
    before, after = (
        [row for row in each.differences if row.metric.name == "refit/swapped"] for each in (plain, named)
    )
    expected = (
        [row.verdict.p for row in before] if late else holm([row.estimate.p_different for row in after])
    )
    assert [row.verdict.p for row in after] == expected
    assert late or expected != [row.verdict.p for row in before]
    found = answer_of(named)
    assert found.sentence.startswith("SOP beat NSP on refitted order accuracy")
    assert ("after the runs" in found.limit) == late


def test_an_interval_is_cut_at_its_scale():
    space = Workspace(task_score=lambda s: 45 if s["seed"] == 0 and s["input.negatives"] == "swapped" else 8)
    space.pair_objective()
    write_report(Path(), Path("out"))
    table = json.loads(Path("out/tables/pair-objective_scores.json").read_bytes())
    assert table["rows"][2]["SST2 accuracy low"] == 0 and any(
        "cut at the end of its scale" in note for note in table["notes"]
    )


def test_arms_under_different_cuts_are_refused_as_evidence_for_a_claim():
    space = Workspace(examples=30)
    space.sweep("a", "objective.pair", ["nsp"], {"input.paragraphs": "between"})
    space.sweep("b", "objective.pair", ["none"], {"input.paragraphs": "ignored"})
    [matched] = pool().match_on_each_text([published.WITH_NSP, published.NO_PAIR_LOSS])
    assert "input.paragraphs differs" in "".join(matched.refusals)


def test_the_matrix_names_its_sweep_and_the_arm_that_it_leaves_out():
    space = Workspace(examples=30)
    space.pair_objective()
    before = " ".join(matrix_table(papers().matrix, "refit").notes)
    assert "from the sweep pair-objective." in before and "other settings" not in before
    space.sweep("negatives", "input.negatives", list(KINDS), {"input.boundaries": "distant"})
    after = " ".join(matrix_table(papers().matrix, "refit").notes)
    assert (
        "from the sweep negatives." in after and "without a pair loss ran only under other settings" in after
    )


def test_a_sweeps_scope_names_its_budget_text_and_seeds():
    manifest = Workspace(examples=30).sweep(
        "a", "objective.pair", ["nsp", "sop"], {"input.paragraphs": "between"}
    )
    facts = ["3 seeds", "360k parameters", "1.5M tokens of movie-reviews", "pairs cut between paragraphs"]
    assert caveats.scope_of(parsed(manifest)).split(", ") == facts


def test_published_gaps():
    gaps = {claim.says: claim.published() for claim in CLAIMS}
    assert all(gaps.values())
    assert gaps["Permutation LM beats masked LM."]["squad2/f1"] == 1.05  # 80.61 less 79.56
    assert gaps["SOP teaches order."] == {"own/swapped": 36.5}


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        (lambda r: r.update(format_version=2), "format version 2"),
        (lambda r: r.pop("measures"), "lacks the field 'measures'"),
        (lambda r: r["measures"]["token_loss"]["scores"].pop(), "29 scores and 30 clusters"),
        (lambda r: r["measures"]["token_loss"].update(scores=[float("nan")] * 30), "NaN is not a number"),
        (lambda r: r["details"].update(tokens="many"), "details.tokens"),
    ],
)
def test_a_damaged_record_is_named(edited, cause):
    path = Workspace(examples=30).pair_objective()["arms"][0]["runs"][0]["pretrain"]
    edit(Path(path), edited)
    with pytest.raises(StudyError, match=f"^{path}.*{cause}"):
        write_report(Path(), Path("out"))


def test_a_manifest_reads_nothing_outside_its_folder():
    space = Workspace(examples=30)
    manifest = space.pair_objective()
    manifest["arms"][0]["runs"][0]["pretrain"] = "../elsewhere/pretrain.json"
    space.save(manifest)
    with pytest.raises(StudyError, match="manifests/.*outside the folder"):
        write_report(Path(), Path("out"))
