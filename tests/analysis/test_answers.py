"""The words of the report follow from its numbers, and from the titles that its authors choose."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from analysis.arms import Factor
from analysis.choices import Choices, read_choices, with_titles
from analysis.report.answers import answer_of, further
from analysis.report.compose import compose
from analysis.report.document import Table
from analysis.report.latex import latex_table
from analysis.report.sweep_tables import primary_table
from analysis.report.terms import glossary
from analysis.results import judge_alone
from analysis.sweeps import load_study
from analysis.words import level_title
from study.files.yaml_files import read_yaml
from tests.analysis.synthetic import Workspace, edit, expected_task, parsed
from tests.tiny import refusal, run_json

SST2 = {"primary": {"measure": "sst2/accuracy"}}


def answer(manifest):
    return answer_of(judge_alone(parsed(manifest)))


def words(manifest):
    return re.sub(r" \([+−\d].*?\)", "", answer(manifest).sentence)


def report(**choices):
    return compose(load_study(Path()), Path.read_text, Choices(**choices))[0]


def with_gain(points):
    return Workspace(task_score=lambda s: expected_task(s) + points * (s["objective.token"] == "plm"))


@pytest.mark.parametrize(
    ("gain", "margin", "sentence"),
    [
        (12, 1, "Against masked LM, SST2 accuracy is better with permutation LM."),
        (-12, 1, "Against masked LM, SST2 accuracy is worse with permutation LM."),
        (
            0,
            9,
            "No difference that matters: against masked LM, SST2 accuracy stays within ±9 with "
            "permutation LM.",
        ),
        (0, 0.1, "Not settled: against masked LM, SST2 accuracy is not shown to change with permutation LM."),
    ],
)
def test_the_answer_follows_the_numbers(gain, margin, sentence):
    margins = {"points": margin, "nats": 0.02}
    assert (
        words(with_gain(gain).sweep("s", "objective.token", ["mlm", "plm"], margins=margins, **SST2))
        == sentence
    )


def test_a_missing_seed_or_a_failed_run_takes_the_verdict():
    manifest = with_gain(12).sweep("s", "objective.token", ["mlm", "plm"], seeds=range(4), **SST2)
    record = Path(manifest["arms"][1]["runs"][3]["tasks"]["sst2"])
    edit(record, lambda content: content.update(status="failed", measures={}))
    assert "has no verdict with permutation LM" in words(manifest) and answer(manifest).limit.startswith(
        "some runs failed"
    )
    record.unlink()
    assert words(manifest).startswith("Unfinished: against masked LM, SST2 accuracy has no verdict")
    (table,) = [block for block in report().blocks if block.name == "s_primary" and isinstance(block, Table)]
    assert (
        table.rows[1][table.columns.index("Verdict")].detail
        == "permutation LM: 1 of 4 runs have yet to finish"
    )


def test_it_is_unfinished_while_an_arm_or_the_control_without_pretraining_has_yet_to_run():
    manifest = Workspace().pair_objective(**SST2)
    for runs, said in (
        (manifest["arms"][0]["untrained"], "the control without pretraining: 3 of 3 runs have yet"),
        (manifest["arms"][2]["runs"], "SOP (not run)"),
    ):
        for run in runs:
            shutil.rmtree(Path(run["pretrain"]).parent)
        found = answer(manifest)
        assert found.sentence.startswith("Unfinished: ") and said in found.sentence
        assert found.limit.startswith("some runs have yet to finish")


def test_a_reason_that_several_arms_share_is_given_once():
    manifest = Workspace(task_score=lambda settings: 60).pair_objective(**SST2)
    sentence = answer(manifest).sentence
    assert "tells nothing with no pair loss (" in sentence and sentence.count("no arm is shown") == 1
    assert sentence.endswith("; in each case, no arm is shown to beat the control without pretraining).")


@pytest.mark.parametrize(("setting", "said"), [("objective.pair_loss", True), ("model.sharing", False)])
def test_a_sweep_of_the_pair_loss_alone_says_how_its_heads_stand_to_the_shortcuts(setting, said):
    values = [False, True] if said else ["none", "all"]
    results = judge_alone(parsed(Workspace().sweep("s", setting, values)))
    assert any("the best shortcut" in sentence for sentence in further(results, None)) == said


def test_a_primary_measure_that_no_run_has_is_named():
    manifest = Workspace(examples=30).pair_objective(primary={"measure": "sst2/acuracy"})
    assert answer(manifest).sentence == "No answer: no run has a score on the primary measure, sst2/acuracy."


def test_one_value_of_a_factorial_takes_a_title_and_no_two_arms_share_one():
    space = Workspace(examples=30, tasks=())
    space.sweep("x", ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]])
    space.pair_objective()
    choices = Choices(arms={"x": {"sop": "Ours"}, "pair-objective": {"sop": "NSP"}})
    pairs, crossed = (
        [arm.title for arm in with_titles(each, choices).arms] for each in load_study(Path()).sweeps
    )
    assert pairs == ["NSP (nsp)", "no pair loss", "NSP (sop)"] and crossed[2] == "Ours / no sharing"


def test_the_limit_says_when_no_arm_beats_its_floor():
    manifest = Workspace().pair_objective(primary={"measure": "refit/random-document"})
    found = answer(manifest)
    assert "is worse with" in found.sentence and "(the best shortcut)" in found.floor
    assert (
        found.limit
        == "no arm is shown to beat the floor; 3 seeds, 360k parameters, 1.5M tokens of movie-reviews."
    )


@pytest.mark.parametrize(("measure", "said"), [("refit/random-document", True), ("own/swapped", False)])
def test_so_does_the_table_that_goes_into_a_paper(measure, said):
    manifest = Workspace().pair_objective(primary={"measure": measure})
    results = judge_alone(parsed(manifest))
    primary = primary_table(results, results.primary)
    assert ("No arm is shown to beat the floor" in latex_table(primary)) == said


def test_without_a_primary_measure_it_says_so_and_counts_what_is_settled():
    sentence = answer(Workspace().pair_objective()).sentence
    assert re.search(
        r"cloze loss is better with no pair loss .*; no primary measure was named, and \d+ of 10 ", sentence
    )


@pytest.mark.parametrize(
    ("factor", "level", "title"),
    [
        ("model.embedding_size", 0, "full-width embeddings"),
        ("model.embedding_size", 32, "embeddings of width 32"),
        ("input.paragraphs", "between", "pairs cut between paragraphs"),
        ("input.negatives", "random-document", "random-document negatives"),
        ("objective.pair", "mine", "my own loss"),
        ("train.learning_rate", 0.001, "learning rate 0.001"),
        ("finetune.epochs", 2, "fine-tuning epochs 2"),
        ("input.sop_fallback", False, "sop fallback off"),
        ("train.tokens", 3_000_000, "3M tokens"),
    ],
)
def test_an_arm_has_a_title_in_words(factor, level, title):
    titles = {"mine": "my own loss", "random-document": "random document"}
    assert level_title(Factor(factor, [level], [factor], titles), level) == title


def test_a_papers_view_appears_only_where_arms_match_and_shows_nothing_unrun():
    space = Workspace(examples=30)
    space.sweep("rate", "masking.rate", [0.15, 0.3], {"input.negatives": "same-document"})
    assert [view.name for view in report().sections] == ["sweep_rate", "method"]
    assert {"claims", "roberta", "probe-matrix-own"} <= {block.name for block in report().blocks}
    space.sweep("objective", "objective.token", ["mlm", "plm"], {"objective.pair": "none"})
    views = {view.name: view for view in report().sections}
    assert views.keys() == {"sweep_objective", "sweep_rate", "claims", "cues", "objectives", "method"}
    (claim,) = views["claims"].blocks[0].rows
    assert [cell.text for cell in claim[:2]] == ["Permutation LM beats masked LM.", "open"]
    shown = views["objectives"].blocks[0].as_far_as_run()
    assert shown.columns == ["Arm", "SST-2", "Cloze loss"]
    assert all(row[1].text for row in shown.rows)
    assert "not run" not in {cell.text for row in shown.rows for cell in row}


def test_at_most_five_sweeps_lead_and_every_factor_comes_before_a_repeat():
    space = Workspace(examples=30, tasks=())
    for name in "abcde":
        space.sweep(name, "objective.pair", ["nsp", "none"])
    space.sweep("z", "masking.unit", ["token", "span"])
    assert [view.label for view in report().leading] == ["a", "z", "b", "c", "d"]
    assert [view.label for view in report(lead=["e", "a"]).leading] == ["e", "a"]


CHOSEN = """\
question: Is a narrow embedding enough?
arms:
  width: {0: Wide, 32: Naïve}
  later: {a: b}
measures:
  token_loss: Held-out loss
columns:
  width_scores: [sst2 accuracy, Held-out loss, Typo]
"""


def write_choices(content, name="report.yaml"):
    Path("notes").mkdir(exist_ok=True)
    Path("notes", name).write_bytes(content)


def test_the_authors_titles_and_columns_reach_every_form_and_names_stay_for_programs(capsys):
    Workspace(examples=30).sweep("width", "model.embedding_size", [0, 32], primary={"measure": "token_loss"})
    write_choices(CHOSEN.encode())
    printed = run_json(capsys, "report")
    assert "against wide, held-out loss" in printed["answers"][0]["sentence"].lower()
    assert Path("report/report.md").read_text().startswith("# Is a narrow embedding enough?")
    assert "| Arm | SST2 accuracy | Held-out loss |" in Path("report/tables/width_scores.md").read_text()
    latex = Path("report/tables/width_scores.tex").read_text()
    assert "Naïve" in latex and "Seeds" not in latex and r"\begin{table}" in latex
    assert ">Naïve<" in Path("report/figures/width_curves.svg").read_text()
    row = list(csv.DictReader(Path("report/tables/width_scores.csv").read_text().splitlines()))[1]
    assert (row["Arm"], row["Arm title"]) == ("32", "Naïve") and "Seeds" not in row
    assert "Seeds" in json.loads(Path("report/tables/width_scores.json").read_bytes())["rows"][0]
    assert list(json.loads(Path("report/metrics.json").read_bytes())["width"]) == ["0", "32"]
    later, typo = printed["cautions"][:2]
    assert "names the sweep later" in later and "names the column Typo of width_scores" in typo


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_choices_as_people_save_them(encoding):
    write_choices(CHOSEN.replace("\n", "\r\n").encode(encoding))
    assert read_choices(Path(), read_yaml).arms["width"] == {"0": "Wide", "32": "Naïve"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("report.yaml", "titles: {}", "'titles' is none of its keys: question, lead"),
        ("report.yaml", "arms: {nsp: NSP}", "arms.nsp: Input should be a valid dictionary"),
        ("report.yaml", "arms: {s: {a: Same, b: Same}}", "arms.s gives one title twice"),
        ("report.yaml", "lead: [a, b, c, d, e, f]", "the first screen holds 5"),
        ("report.yaml", "question: a: b", "line 1"),
        ("report.yml", "lead: []", "Rename it to report.yaml"),
    ],
)
def test_bad_choices_are_named(name, content, cause, capsys):
    write_choices(content.encode(), name)
    message = refusal(capsys, "report")
    assert f"notes/{name}" in message and cause in message


def test_the_glossary_is_the_reports_own():
    assert (Path(__file__).parents[2] / "docs/glossary.md").read_text("utf-8") == glossary() + "\n"
