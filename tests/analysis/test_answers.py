"""The words of the report follow from its numbers, and from the titles that its authors choose."""

import csv
import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from analysis.arms import Factor
from analysis.choices import Choices, read_choices, with_titles
from analysis.report.answers import answer_of, further
from analysis.report.compose import compose
from analysis.report.document import Table
from analysis.report.latex import latex_table
from analysis.report.page import Views
from analysis.report.sweep_tables import primary_table
from analysis.report.terms import glossary
from analysis.results import judge_alone
from analysis.sweeps import load_study
from analysis.words import level_title
from study.files.yaml_files import read_yaml
from tests.analysis.synthetic import Workspace, edit, expected_task, parsed
from tests.tiny import refusal, run_json

ORDER = {"primary": {"measure": "own/swapped"}}
SST2 = {"primary": {"measure": "sst2/accuracy"}}


def answer(manifest):
    return answer_of(judge_alone(parsed(manifest)))


def words(manifest):
    """The answer, with N for each number that has decimals."""
    return re.sub(r"[+−]?\d+\.\d+", "N", answer(manifest).sentence)


def report(**choices):
    return compose(load_study(Path()), Path.read_text, Choices(**choices))[0]


def with_gain(points):
    return Workspace(task_score=lambda s: expected_task(s) + points * (s["objective.token"] == "plm"))


@pytest.mark.parametrize(
    ("gain", "margin", "sentence"),
    [
        (12, 1, "Permutation LM beat masked LM on SST2 accuracy: N against N (N [N, N])."),
        (-12, 1, "Permutation LM did worse than masked LM on SST2 accuracy: N against N (N [N, N])."),
        (0, 9, "Permutation LM matched masked LM on SST2 accuracy, to within ±9: N against N (N [N, N])."),
        (0, 1, "Too close to call on SST2 accuracy: permutation LM scored N against N for masked LM, and"),
    ],
)
def test_the_answer_follows_the_numbers_and_gives_both_scores(gain, margin, sentence):
    margins = {"points": margin, "nats": 0.02}
    manifest = with_gain(gain).sweep("s", "objective.token", ["mlm", "plm"], margins=margins, **SST2)
    assert words(manifest).startswith(sentence)
    records = (
        [json.loads(Path(run["tasks"]["sst2"]).read_bytes()) for run in a["runs"]] for a in manifest["arms"]
    )
    base, score = (fmean(each["measures"]["sst2/accuracy"]["value"] for each in own) for own in records)
    *scores, low, high = map(float, re.findall(r"[+-]?\d+\.\d+", answer(manifest).sentence.replace("−", "-")))
    assert scores[:2] == pytest.approx([score, base], abs=0.051) and low < score - base < high


def test_of_several_arms_the_widest_gap_is_told_and_a_figure_has_every_gap():
    gains = {"token": 0, "span": 8, "n-gram": 16, "whole-word": 0, "mine": -12}
    space = Workspace(task_score=lambda s: expected_task(s) - 10 + gains.get(s["masking.unit"], 0))
    assert words(space.sweep("s", "masking.unit", list(gains), **SST2)) == (
        "N-gram masking beat token masking on SST2 accuracy: N against N (N [N, N]). "
        "So did span masking (N). "
        "Mine masking (N) did worse. Still open: whole-word masking (N)."
    )
    (figure,) = [block for block in report().blocks if block.name == "s_gaps"]
    (rows,) = figure.chart["datasets"].values()
    assert not figure.folded and len(rows) == 4
    assert all(row["low"] < gain < row["high"] for row, gain in zip(rows, [8, 16, 0, -12], strict=True))


def test_a_sweep_tells_its_own_comparison_before_one_that_it_shares():
    gains = {"token": 0, "span": 16, "mine": 10}
    space = Workspace(task_score=lambda s: expected_task(s) - 10 + gains.get(s["masking.unit"], 0))
    space.sweep("first", "masking.unit", ["token", "span"], registration=1, **SST2)
    space.sweep("second", "masking.unit", list(gains), registration=2, **SST2)
    (said,) = (view.answer.sentence for view in report().sections if view.label == "second")
    assert said.startswith("Mine masking beat token masking") and "So did span masking" in said


def test_a_factorial_is_told_by_its_main_effects_and_its_interaction():
    def score(s):
        return expected_task(s) + 16 * ((s["input.negatives"], s["model.sharing"]) == ("swapped", "all"))

    factors = ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]]
    said = words(Workspace(task_score=score).sweep("x", *factors, **SST2))
    assert "SOP" in said and "on SST2 accuracy, averaged over" in said and "better than the sum" in said


@pytest.mark.parametrize("title", ["mLM", "α≥β", "ours"])
def test_a_title_that_starts_a_sentence_stays_as_typed(title):
    with_gain(12).sweep("s", "objective.token", ["mlm", "plm"], **SST2)
    found = report(arms={"s": {"plm": title}}, measures={"sst2/accuracy": "mAP"})
    assert found.leading[0].answer.sentence.startswith(f"{title} beat masked LM on mAP")
    assert found.figure.title == "mAP by token objective, in the sweep s"


def test_what_else_an_arm_changes_is_said_in_words():
    manifest = Workspace(examples=30).pair_objective()
    manifest["arms"][2] |= {
        "implied": ["input.negatives"],
        "also_differs": ["input.negatives is swapped, not random-document", "sop has a twist"],
    }
    assert answer(manifest).limit.endswith("with SOP. It has swapped negatives. It has a twist.")


def test_a_caveat_of_a_whole_sweep_stands_once_in_its_view_and_under_each_table_for_a_paper():
    Workspace(examples=30).sweep("s", "masking.unit", ["token", "span"], seeds=[0, 1], **SST2)
    page = Views(Choices()).render("views.html", report=(found := report()), live=None)
    assert page.partition('id="sweep_s"')[2].partition("</section>")[0].count("can agree by chance") == 1
    assert "can agree by chance" in latex_table(next(b for b in found.blocks if b.name == "s_scores"))


def test_a_missing_seed_or_a_failed_run_takes_the_verdict():
    manifest = with_gain(12).sweep("s", "objective.token", ["mlm", "plm"], seeds=range(4), **SST2)
    record = Path(manifest["arms"][1]["runs"][3]["tasks"]["sst2"])
    edit(record, lambda content: content.update(status="failed", measures={}))
    assert "no verdict: for permutation LM, 1 of 4 runs failed" in words(manifest)
    assert "failed in 1 of 4 runs" in answer(manifest).limit
    record.unlink()
    assert words(manifest).startswith("Unfinished: permutation LM scored N on SST2 accuracy against N for")
    (table,) = [block for block in report().blocks if block.name == "s_primary" and isinstance(block, Table)]
    assert (
        table.rows[1][table.columns.index("Verdict")].detail
        == "permutation LM: 1 of 4 runs have yet to finish"
    )


def test_it_is_unfinished_while_an_arm_or_the_control_without_pretraining_has_yet_to_run():
    manifest = Workspace().pair_objective(**SST2)
    for runs, said in (
        (manifest["arms"][0]["untrained"], "the control without pretraining, 3 of 3 runs have yet"),
        (manifest["arms"][2]["runs"], "SOP: not run"),
    ):
        for run in runs:
            shutil.rmtree(Path(run["pretrain"]).parent)
        found = answer(manifest)
        assert found.sentence.startswith("Unfinished: ") and said in found.sentence
        assert "missing in 3 of 3 runs" in found.limit


def test_a_reason_that_several_arms_share_is_given_once():
    manifest = Workspace(task_score=lambda settings: 60).pair_objective(**SST2)
    sentence = answer(manifest).sentence
    assert sentence.count("no arm is shown to beat an untrained encoder") == 1
    assert "SOP" in sentence and "no pair loss" in sentence


def test_the_other_measures_are_told_where_they_settle_something_and_otherwise_listed():
    results = judge_alone(
        parsed(Workspace(tasks=("sst2", "mnli"), task_score=lambda s: 80).pair_objective(**ORDER))
    )
    loss, *_, tasks = further(results, None)
    assert loss.startswith("Training with no pair loss beat NSP on cloze loss")
    assert tasks == "On SST2 accuracy and MNLI accuracy, no arm is shown to beat an untrained encoder."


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


def test_the_answer_says_when_no_arm_beats_its_floor_and_names_its_text_and_level():
    found = answer(Workspace().pair_objective(primary={"measure": "refit/random-document"}))
    assert re.fullmatch(r"With no encoder, counting shared words scored 6\d\.\d, and no arm .*", found.floor)
    assert found.limit == "From 3 seeds, 360k parameters, 1.5M tokens of movie-reviews; 95% intervals."


@pytest.mark.parametrize(("measure", "said"), [("refit/random-document", True), ("own/swapped", False)])
def test_so_does_the_table_that_goes_into_a_paper(measure, said):
    manifest = Workspace().pair_objective(primary={"measure": measure})
    results = judge_alone(parsed(manifest))
    primary = primary_table(results, results.primary)
    assert ("No arm is shown to beat the floor" in latex_table(primary)) == said


def test_without_a_primary_measure_it_says_so():
    found = answer(Workspace().pair_objective())
    assert "beat NSP on cloze loss" in found.sentence and "No primary measure was named" in found.extent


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
        ("change", "model.bias=false", "no biases"),
        ("change", "model.window=0", "full attention"),
        ("change", "objective.token=x", "objective.token=x"),
        ("train.tokens", 3_000_000, "3M tokens"),
    ],
)
def test_an_arm_has_a_title_in_words(factor, level, title):
    titles = {"mine": "my own loss", "random-document": "random document"}
    assert level_title(Factor(factor, [level], [factor], titles), level) == title


def test_a_papers_view_appears_only_where_arms_match_and_shows_nothing_unrun():
    space = Workspace(examples=30)
    space.sweep("rate", "masking.rate", [0.15, 0.3], {"input.negatives": "same-document"})
    assert [view.name for view in report().sections] == ["next", "sweep_rate", "method"]
    assert {"claims", "roberta", "probe-matrix-own"} <= {block.name for block in report().blocks}
    space.sweep("objective", "objective.token", ["mlm", "plm"], {"objective.pair": "none"})
    views = {view.name: view for view in report().sections}
    assert views.keys() == {"next", "sweep_objective", "sweep_rate", "claims", "cues", "objectives", "method"}
    (claim,) = [row for row in views["claims"].blocks[0].rows if row[1].text != "not tested"]
    assert [cell.text for cell in claim[:2]] == ["Permutation LM beats masked LM.", "open"]
    shown = views["objectives"].blocks[1].as_far_as_run()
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
corpora:
  movie-reviews: IMDb
  books: Books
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
    assert all(title in printed["answers"][0]["sentence"] for title in ("Wide", "Naïve", "Held-out loss"))
    assert Path("report/report.md").read_text().startswith("# Is a narrow embedding enough?")
    assert "| Arm | SST2 accuracy | Held-out loss |" in Path("report/tables/width_scores.md").read_text()
    latex = Path("report/tables/width_scores.tex").read_text()
    assert "Naïve" in latex and "Seeds" not in latex and r"\begin{table}" in latex
    assert ">Naïve<" in Path("report/figures/width_curves.svg").read_text()
    row = list(csv.DictReader(Path("report/tables/width_scores.csv").read_text().splitlines()))[1]
    assert (row["Arm"], row["Arm title"]) == ("32", "Naïve") and "Seeds" not in row
    assert "Seeds" in json.loads(Path("report/tables/width_scores.json").read_bytes())["rows"][0]
    assert list(json.loads(Path("report/metrics.json").read_bytes())["width"]) == ["0", "32"]
    assert "tokens of IMDb" in latex and "movie-reviews" not in latex
    later, books, typo = printed["cautions"][:3]
    assert "names the corpus books" in books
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


def test_only_tables_with_an_amended_sweeps_numbers_are_marked_and_a_view_explains_that_once():
    space = Workspace(examples=30, tasks=())
    space.sweep("formats", "input.format", ["segment-pair", "sentence-pair"], {"corpus.digest": "other"})
    space.sweep("sharing", "model.sharing", ["none", "all"], late_seeds=[2])
    space.released()
    drawn = report()
    marked = {block.name for block in drawn.blocks if block.warnings}
    assert {"sharing_scores", "parameters-sharing", "parameters"} <= marked
    assert not marked & {"formats_scores", "roberta", "released", "permutation-masks"}
    page = Views(Choices()).render("views.html", report=drawn, live=None)
    view = page.split('id="sweep_sharing"')[1].split("</section>")[0]
    assert view.count('class="warning"') == 1 and view.count("Amended: see the warning above.") > 3


def test_a_loss_that_has_barely_left_its_floor_is_said_to_be_there():
    manifest = Workspace(tasks=()).sweep(
        "s", "model.sharing", ["none", "all"], primary={"measure": "token_loss"}
    )
    assert answer(manifest).floor == ""
    for run, untrained in zip(*(manifest["arms"][1][key] for key in ("runs", "untrained")), strict=True):
        measures = json.loads(Path(untrained["pretrain"]).read_text())["measures"]
        edit(Path(run["pretrain"]), lambda record, measures=measures: record["measures"].update(measures))
    assert re.fullmatch(
        r"An untrained encoder scored 8\.\d+, which sharing all layers did not clearly beat\.",
        answer(manifest).floor,
    )


def test_a_corpus_has_its_title_in_the_released_checkpoints_table_too():
    space = Workspace(examples=30, tasks=())
    space.pair_objective()
    space.released()
    drawn = report(corpora={"wikipedia": "Simple Wikipedia"})
    (table,) = (block for block in drawn.blocks if block.name == "released")
    assert "Text: Simple Wikipedia," in " ".join(table.notes) and not drawn.warnings


def test_of_two_settled_sweeps_the_one_launched_first_leads():
    space, loss = Workspace(tasks=()), {"primary": {"measure": "token_loss"}}
    space.sweep("a", "model.sharing", ["none", "all"], registration=2, **loss)
    space.sweep("b", "objective.pair", ["nsp", "none"], registration=1, **loss)
    assert [(view.label, view.answer.is_settled) for view in report().leading] == [("b", True), ("a", True)]


def test_arms_that_ran_on_none_of_a_papers_tasks_are_not_called_unrun():
    Workspace(examples=30, tasks=("mine",)).sweep("s", "input.format", ["segment-pair", "sentence-pair"])
    blocks = {block.name: block for block in report().blocks}
    why = {row[0].text: row[1].detail for row in blocks["claim-verdicts"].rows}
    assert why["Pairs of single sentences hurt."] == "its arms ran, but not on the paper's measures"
    assert why["Permutation LM beats masked LM."] == ""
    assert "None of the paper's tasks was run" in " ".join(blocks["roberta"].notes)
