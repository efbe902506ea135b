"""The reference study's settings for Hub data: the real `datasets` client, and made-up rows on loopback."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from study.config.schema import flatten
from tests.hub import run_against
from tests.pipeline import CHECKOUT, write_params
from tests.synthetic import documents
from tests.tasks.builders import race_passages, sentiment_rows, squad_articles
from tests.tiny import TINY

STUDY = CHECKOUT / "results" / "small"
TASKS = ["sst2", "mnli", "squad1", "squad2-resplit", "race"]


def wikitext():
    """A row for each line, as on the Hub."""
    for number, text in enumerate(documents()):
        first, *others = (f" {paragraph} \n" for paragraph in text.split("\n\n"))
        lines = ["", f" = Article {number} = \n", "", first, "", " = = History = = \n", "", *others]
        yield from ({"text": line} for line in lines)


def glue(seed, columns, classes):
    for index, (text, _) in enumerate(sentiment_rows(40, seed)):
        yield {**dict.fromkeys(columns, text), "label": index % classes, "idx": index}


def squad(articles):
    for article in articles:
        for paragraph in article["paragraphs"]:
            (asked,) = paragraph["qas"]
            answers = {key: [each[key] for each in asked["answers"]] for key in ("text", "answer_start")}
            yield asked | {"title": article["title"], "context": paragraph["context"], "answers": answers}


def squad_2():
    """As many questions as the official set, since only then is it split by article."""
    rows = list(squad(squad_articles(1979, seed=3, unanswerable=True)["data"]))[:11_873]
    return [row | {"title": "Normans"} if index < 60 else row for index, row in enumerate(rows)]


def race(seed):
    for each in race_passages(20, seed):
        for asked in zip(each["questions"], each["options"], each["answers"], strict=True):
            row = dict(zip(("question", "options", "answer"), asked, strict=True))
            yield row | {"example_id": each["id"], "article": each["article"]}


def repositories(corpus):
    pair, one = ("premise", "hypothesis"), ["sentence"]
    articles = [squad_articles(6, seed)["data"] for seed in range(2)]
    return {
        "Salesforce/wikitext": {"wikitext-103-raw-v1": {"train": corpus}},
        "nyu-mll/glue": {
            "sst2": {"train": glue(0, one, 2), "validation": glue(1, one, 2)},
            "mnli": {"train": glue(0, pair, 3), "validation_matched": glue(1, pair, 3)},
        },
        "rajpurkar/squad": {"plain_text": {"train": squad(articles[0]), "validation": squad(articles[1])}},
        "rajpurkar/squad_v2": {"squad_v2": {"validation": squad_2()}},
        "ehovy/race": {"all": {"train": race(0), "validation": race(1)}},
    }


def test_they_differ_from_the_published_ones_in_their_data_alone():
    ours, hub = (
        dict(flatten(yaml.safe_load((STUDY / name).read_text())))
        for name in ("params.yaml", "params-hub.yaml")
    )
    local = {path.stem for path in STUDY.glob("sweeps/*.yaml") if "data/" in path.read_text()}
    ours["sweeps"] = [name for name in ours["sweeps"] if name not in local]
    differing = {key for key in ours | hub if ours.get(key) != hub.get(key)}
    pinned = {"corpus.language", "corpus.near_duplicates", "input.length_tries"}  # new runs take the defaults
    assert differing - pinned == {"corpus.source", "corpus.subset", "finetune.data"} and not pinned & {*hub}


@pytest.mark.slow
def test_a_run_takes_its_corpus_and_all_five_tasks_from_the_stand_in(workspace):
    shutil.copy(STUDY / "params-hub.yaml", "params.yaml")
    shutil.copytree(STUDY / "sweeps", "sweeps")
    small = {"finetune.tasks": TASKS, "finetune.train_examples": 24, "finetune.validation_examples": 8}
    write_params(workspace, TINY | small | {"model.layers": 1})
    done = run_against(repositories(wikitext()), "prepare", "train --set objective.pair=sop")
    assert done.returncode == 0, done.stderr
    prepared, trained = map(json.loads, done.stdout.splitlines())
    assert (prepared["name"], prepared["documents_read"]) == ("Salesforce/wikitext", len(documents()))
    records = [json.loads(path.read_bytes()) for path in Path(trained["run_dir"]).glob("task-*.json")]
    sources = {record["name"]: record["settings"]["task.dev_digest"] for record in records}
    assert sources.keys() == {*TASKS} and sources["mnli"] == "nyu-mll/glue:mnli:validation_matched"
    assert {record["status"] for record in records} == {"complete"}
    pretraining = json.loads(Path(trained["run_dir"], "pretrain.json").read_bytes())
    assert pretraining["settings"]["input.paragraphs"] == "between"
