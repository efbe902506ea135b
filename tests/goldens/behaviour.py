"""What each step does at a tiny size, as hashes and short lists of numbers.

`python -m tests.goldens.behaviour` adds the cases that the stored goldens lack, and changes none. After
raising a step's version, remove its file first.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from study.corpus.prepare import prepare
from study.formats.batches import Batches
from study.model.loading import load_run
from study.probes.pair_heads import probe
from study.probes.pair_sets import probe_pairs
from study.probes.shortcuts import shortcuts
from study.tasks.finetune import finetune
from study.training.pretrain import build_objective, pretrain
from tests.synthetic import documents, write_corpus
from tests.tiny import NEGATIVES, TINY, make_config

FOLDER = Path(__file__).parent
# A default may move, while what a value computes may not.
AS_RECORDED = {"input.length_tries": 8, "corpus.near_duplicates": "keep", "corpus.language": "en"}
TASKS = ("sst2", "mnli", "squad1", "squad2", "squad2-resplit", "race", "rotten-tomatoes")
LATER_OBJECTIVES = [
    *(f"objective.token={name}" for name in ("clm", "clm-then-mlm", "rtd")),
    *(f"objective.pair={name}" for name in ("three-way", "contrastive")),
]
BATCHES = [
    *(
        f"input.format={name} input.construction={construction} input.negatives={kind}"
        for name in ("segment-pair", "sentence-pair")
        for construction in ("controlled", "faithful")
        for kind in NEGATIVES
    ),
    *(
        f"input.paragraphs={cut} input.negatives={kind}"
        for cut in ("within", "between")
        for kind in NEGATIVES
    ),
    "input.boundaries=distant",
    "input.boundaries=distant input.construction=faithful",
    "input.construction=faithful objective.pair=sop input.sop_fallback=false",
    "objective.pair=none seed=1",
    *(
        f"input.format={name} masking.unit={unit} masking.schedule={schedule} objective.token={token}"
        for name in ("segment-pair", "full-sentences", "doc-sentences")
        for unit in ("token", "whole-word", "n-gram", "span")
        for schedule, token in (("dynamic", "mlm"), ("static", "mlm"), ("dynamic", "plm"))
    ),
    "masking.schedule=static masking.copies=3 masking.rate=0.4",
    "masking.shares=50/30/20 input.length_tries=64",
    *LATER_OBJECTIVES,
]
CURVES = [
    "objective.pair=nsp",
    "objective.pair=none",
    "objective.pair=sop model.pair_head=cls",
    "objective.token=plm",
    "objective.token=plm input.format=full-sentences",
    "model.shape=classic model.dropout=0.1 train.optimizer=adamw",
    "model.sharing=all model.embedding_size=8",
    "runtime.accumulate=2 train.pair_groups=2",
    "train.tokens=0",
    *LATER_OBJECTIVES,
]


def hashed(*arrays):
    content = [None if each is None else np.asarray(each).tolist() for each in arrays]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def config_of(case, source):
    given = dict(word.split("=") for word in case.split())
    return make_config(TINY | AS_RECORDED | {"corpus.source": str(source)} | given)


def batches(config, corpus):
    """Step 200 lies in a later epoch."""
    source, objective, arrays = Batches(config, corpus), build_objective(config, corpus), []
    for step in (0, 1, 200):
        examples = source.examples(step, source.rows(step))
        examples = dataclasses.replace(examples, is_target=objective.targets(examples))
        tokens, view = examples.tokens, objective.view(examples)
        arrays += [tokens.ids, tokens.types, tokens.lengths, examples.is_target, examples.labels]
        arrays += [view.input_ids, view.ranks]
    return hashed(*arrays)


def curve(config, corpus):
    with tempfile.TemporaryDirectory() as folder:
        result = pretrain(config, corpus, Path(folder))
    losses = sorted({name for point in result.curves for name in point if name.endswith("_loss")})
    found = {name: [point[name] for point in result.curves if name in point] for name in losses}
    for name, measure in result.measures.items():
        found |= {f"test {name}": round(measure.value, 4), f"{name} examples": measure.examples}
    counts = ("tokens", "predicted_tokens", "rows", "flops", "parameters")
    return found | {name: str(result.details[name]) for name in counts}


def pairs(config, corpus):
    drawn = probe_pairs(corpus.split("test"), config, config.input.negatives, 50)
    return hashed(drawn.spans, drawn.false)


def means(result):
    return {name: [round(each.value, 2), each.examples] for name, each in result.measures.items()}


@contextlib.contextmanager
def trained(config, corpus):
    with tempfile.TemporaryDirectory() as folder:
        pretrain(config, corpus, Path(folder))
        yield load_run(Path(folder))


def probe_scores(config, corpus):
    with trained(config, corpus) as model:
        found = means(probe(model, corpus, config))
    return {name: each for name, each in found.items() if name.startswith(("own/", "refit/"))}


def shortcut_scores(config, corpus):
    return means(shortcuts(corpus, config))


def finetuning(config, corpus):
    texts = [text.split(".")[0].replace("\n", " ") for text in documents(300, seed=1)]
    rows = [json.dumps({"text": text, "label": number % 2}) for number, text in enumerate(texts)]
    Path("parity.jsonl").write_text("\n".join(rows))
    with trained(config, corpus) as model:
        result = finetune(model, config, "parity")
    points = [[str(point["tokens"]), round(point["loss"], 4)] for point in result.curves]
    return {"curve": points, "examples": result.measures["parity/accuracy"].examples}


def store(config, corpus):
    stored = [corpus.split(name) for name in ("train", "validation", "test")]
    arrays = [array for split in stored for array in (split.tokens, split.sentence_starts)]
    return [
        corpus.folder.name,
        corpus.digest,
        corpus.tokenizer_digest,
        corpus.paragraph_digest,
        hashed(*arrays),
    ]


CASES = {
    "corpus": [(store, "corpus.cased=false"), (store, "corpus.cased=true corpus.max_documents=50")],
    "pretrain": [*itertools.product([batches], BATCHES), *itertools.product([curve], CURVES)],
    "probe": [
        *(
            (pairs, f"input.negatives={kind} probe.paragraphs={cut}")
            for kind in NEGATIVES
            for cut in ("ignored", "within", "between")
        ),
        (probe_scores, "probe.boundaries=200 probe.interventions=shuffle-words,hide-shared"),
    ],
    "shortcuts": [(shortcut_scores, "probe.boundaries=200")],
    "task": [(finetuning, "tasks.parity.train=parity.jsonl finetune.validations=4")],
}


def observers(step, source, corpora):
    """By the name of each case, what works it out."""

    def observe(function, case):
        config = config_of(case, source)
        return function(config, prepare(config.corpus, corpora))

    return {
        f"{function.__name__}: {case}": partial(observe, function, case) for function, case in CASES[step]
    }


def stored(name):
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def write(name, content):
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        source = write_corpus("made-up.jsonl")
        for step in CASES:
            known, wanted = stored(step), observers(step, source, Path("corpora"))
            write(step, known | {case: observe() for case, observe in wanted.items() if case not in known})


if __name__ == "__main__":
    main()
