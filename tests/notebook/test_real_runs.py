"""The example, examples' text and a run's encoder, on a sweep that really trained."""

import contextlib
import csv
import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import analysis
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.launch.execute import execute
from study.launch.launches import note_launch
from study.launch.manifest import write_manifest
from study.launch.sweeps import jobs_of, load_sweep
from study.model.loading import load_run
from study.notebook import load_encoder, with_text
from tests.tasks.builders import sentiment_rows, write_table

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.py"
MINIMAL_PAIRS = [(f"the one {word} is", f"one the is {word}") for word in ("a", "b", "c", "d", "e", "f")]
# Given at the launch alone, so that params.yaml cannot lead to the data.
ASSIGNMENTS = [
    "seed=0",
    "finetune.tasks=mine",
    "finetune.epochs=1",
    "finetune.eval_examples=9",
    "tasks.mine.train=mine.csv",
    "probe.also=minimal-pairs",
    "probes.minimal-pairs.source=pairs.jsonl",
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_settings, tiny_corpus):
    root = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(root), pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        Path("params.yaml").write_text(json.dumps(tiny_settings))
        shutil.copytree(tiny_corpus.folder.parent, "corpora")
        write_table("mine.csv", ("text", "label"), sentiment_rows(80))
        lines = (json.dumps({"sentence_good": good, "sentence_bad": bad}) for good, bad in MINIMAL_PAIRS)
        Path("pairs.jsonl").write_text("\n".join(lines))
        sweep = load_sweep("pair-objective", read_params(), read_overrides(ASSIGNMENTS))
        note_launch(sweep, ASSIGNMENTS)
        write_manifest(sweep)
        for job in jobs_of([sweep])[:3]:
            execute(job)
    return root


def every_example(root, measure, count):
    """As `disagreements` would list them, whatever these tiny runs happen to get right."""
    folder = Path(analysis.load(root).runs.query("arm == 'sop'").folder.iloc[0])
    (path,) = (
        path for path in folder.glob("*-*.json") if measure in json.loads(path.read_text())["measures"]
    )
    rows = {"example": range(count), "sweep": "pair-objective", "measure": measure, "record": str(path)}
    return pd.DataFrame(rows)[::-1], json.loads(path.read_text())


@pytest.mark.filterwarnings("error:The text")
def test_the_example_runs(trained, monkeypatch):
    monkeypatch.chdir(trained)
    left = runpy.run_path(str(EXAMPLE))
    assert left["examples"].text.notna().all()
    assert len(left["layers"]) == left["model"].config.num_hidden_layers + 1


def test_a_tasks_text_is_that_of_the_scored_row(trained):
    rows, record = every_example(trained, "mine/accuracy", 9)
    found = with_text(rows)[::-1]
    with (trained / "mine.csv").open() as file:
        labels = {row["text"]: row["label"] for row in csv.DictReader(file)}
    assert found.id.tolist() == record["details"]["example_ids"]
    assert found.answer.tolist() == [labels[text] for text in found.text]
    right = [
        said == sorted({*labels.values()}).index(answer)
        for said, answer in zip(record["details"]["predictions"], found.answer, strict=True)
    ]
    assert [100 * each for each in right] == record["measures"]["mine/accuracy"]["scores"]


def test_a_pairs_text_is_the_corpuss(trained, tiny_settings):
    lines = Path(tiny_settings["corpus.source"]).read_text().splitlines()
    documents = [" ".join(json.loads(line)["text"].split()) for line in lines]
    swapped = with_text(every_example(trained, "own/swapped", 20)[0])
    assert (swapped.false_text == swapped.text_2).all() and (swapped.false_text_2 == swapped.text).all()
    for row in with_text(every_example(trained, "refit/random-document", 20)[0]).itertuples():
        (document,) = (each for each in documents if f"{row.text} {row.text_2}" in each)
        assert row.false_text_2 not in document
    minimal = with_text(every_example(trained, "minimal-pairs/accuracy", 6)[0])[::-1]
    assert list(zip(minimal.text, minimal.false_text, strict=True)) == MINIMAL_PAIRS


def test_other_data_gives_no_text_and_the_data_may_lie_elsewhere(trained, workspace):
    rows, _ = every_example(trained, "mine/accuracy", 9)
    expected = with_text(rows)
    write_table("edited.csv", ("text", "label"), [(f"{text}!", label) for text, label in sentiment_rows(80)])
    with pytest.warns(UserWarning, match="other examples than those that were scored"):
        assert with_text(rows, ".", {"tasks.mine.train": "edited.csv"}).text.isna().all()
    shutil.copy(trained / "mine.csv", "moved.csv")
    assert with_text(rows, ".", {"tasks.mine.train": "moved.csv"}).equals(expected)
    shutil.copy(trained / "params.yaml", ".")
    with pytest.warns(UserWarning, match="Run `study prepare` there"):
        with_text(every_example(trained, "own/swapped", 2)[0], ".")
    assert Path.cwd() == workspace and not Path("corpora").exists()


@torch.no_grad()
def test_one_call_gives_the_runs_own_encoder_and_tokenizer(trained, monkeypatch):
    folder = Path(analysis.load(trained).runs.folder.iloc[0])
    (model, tokenizer), own = load_encoder(folder), load_run(folder)
    inputs = tokenizer("Naïve CAFÉ?", "Short.", return_tensors="pt")
    assert inputs["input_ids"][0].tolist() == own.tokenizer.encode("Naïve CAFÉ?", "Short.").ids
    assert torch.equal(model(**inputs).last_hidden_state, own.encoder(**inputs)) and not model.training
    with pytest.raises(StudyError, match="not a finished run"):
        load_encoder(folder.name[:6])
    monkeypatch.chdir(trained)
    assert load_encoder(folder.name[:6])[1].model_max_length == 48


def test_records_of_other_settings_are_stale(trained, workspace, monkeypatch):
    copy = shutil.copytree(trained, workspace / "copy")
    monkeypatch.chdir(copy / "runs")
    assert not analysis.load("..").runs.stale.any()
    settings = json.loads((copy / "params.yaml").read_bytes())
    (copy / "params.yaml").write_text(json.dumps(settings | {"train.warmup": 0.3}))
    results = analysis.load(copy)
    assert results.runs.stale.all() and results.comparisons.stale.all()
