"""A real sweep against the Hub's stand-in, which notes whether a request came before the launch."""

import json
from pathlib import Path

import pytest
from transformers import BertForMaskedLM

from tests.hub import run_against
from tests.probes.builders import make_stock
from tests.synthetic import documents
from tests.tasks.builders import sentiment_rows
from tests.tiny import TINY, write_sweep

PARADIGMS = 12


@pytest.mark.slow
def test_all_is_fetched_once_and_before_any_job_starts(tiny_corpus, tiny_settings):
    make_stock("bert", BertForMaskedLM, tiny_corpus.tokenizer_folder)
    pair = {"sentence_good": "It is here.", "sentence_bad": "It here is."}
    rows = [{"sentence": text, "label": int(label == "good")} for text, label in sentiment_rows(40, 0)]
    data_sets = {
        "lab/text": {"default": {"train": [{"text": text} for text in documents()]}},
        "lab/pairs": {f"paradigm{at}": {"train": [pair]} for at in range(PARADIGMS)},
        "nyu-mll/glue": {"sst2": {"train": rows[:30], "validation": rows[30:]}},
    }
    settings = {key: value for key, value in TINY.items() if not key.startswith(("model.", "corpus.vocab"))}
    settings |= {"corpus.source": tiny_settings["corpus.source"], "model.init": "lab/bert"}
    settings |= {"probe.source": "lab/text", "probe.also": "minimal-pairs", "finetune.tasks": ["sst2"]}
    settings |= {"probes.minimal-pairs.source": "lab/pairs", "finetune.epochs": 0.1}
    Path("params.yaml").write_text(json.dumps(settings))
    sweep = write_sweep(Path("s.yaml"), masking__rate=[0.15, 0.3], objective__pair="none")
    before, after = [], []

    def note(line):
        (after if Path("manifests/s.json").exists() else before).append(line)

    done = run_against(data_sets, f"sweep {sweep} --workers 1", models=["bert"], on_request=note)
    assert done.returncode == 0, done.stderr
    assert (
        len(list(Path("runs").glob("*/task-sst2-*")))
        == len(list(Path("runs").glob("*/probe-minimal-*")))
        == 3
    )
    assert after == [] and all(any(name in line for line in before) for name in (*data_sets, "lab/bert"))
    assert sum("lab/pairs" in line for line in before) <= 2 * PARADIGMS + 6
