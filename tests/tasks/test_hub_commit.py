"""A task from the Hub is read at the commit that the workspace has pinned, which its record holds."""

import shutil
from pathlib import Path

import datasets

from analysis.records import read_record
from study.corpus.hub import PINS, pinned
from study.runs import task_step
from study.tasks.finetune import finetune
from tests.tasks.builders import config_for, sentiment_rows, tiny_model


def test_a_record_holds_for_its_commit_alone(monkeypatch):
    asked = set()

    def load_dataset(name, subset, split, revision):
        asked.add(revision)
        rows = sentiment_rows(20, len(split))
        return datasets.Dataset.from_list([{"sentence": text, "label": int(y == "good")} for text, y in rows])

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    config = config_for("sst2", "", epochs=0.1)
    step = task_step(Path("run"), config, "sst2")
    first = pinned("nyu-mll/glue", otherwise="1" * 40)
    step.record(finetune(tiny_model(), config, "sst2"), 0)
    assert asked == {first} and read_record(step.path).read == {"nyu-mll/glue": first}
    assert task_step(Path("run"), config, "sst2").is_done()
    shutil.rmtree(PINS)
    pinned("nyu-mll/glue", otherwise="2" * 40)
    assert not task_step(Path("run"), config, "sst2").is_done()
