"""Settings under which a whole run takes about a second, and splits built by hand."""

import json

import numpy as np

from study.cli.main import main
from study.config.resolve import parse_settings, resolve
from study.corpus.store import SpecialTokens, Split

TINY = {
    "corpus.vocab_size": 300,
    "corpus.held_out": 0.1,
    "input.max_length": 48,
    "model.hidden_size": 16,
    "train.tokens": 6000,
    "train.tokens_per_step": 600,
    "train.cloze_rows": 32,
    "probe.boundaries": 20,
    "finetune.tasks": [],
    "runtime.accelerator": "cpu",
}
NEGATIVES = ("random-document", "similar-document", "same-document", "swapped")
SPECIAL = SpecialTokens(pad=0, unk=1, cls=2, sep=3, mask=4)


def make_config(settings=None):
    return resolve(parse_settings((settings or {}).items(), "settings"))


def split_of(documents):
    """`documents` lists each one's sentence lengths. Token i has the id i + 5, so that it shows its place."""
    lengths = [length for document in documents for length in document]
    return Split(
        np.arange(sum(lengths), dtype=np.uint32) + 5,
        np.cumsum([0, *lengths]),
        np.cumsum([0, *map(len, documents)]),
    )


def random_split(seed=0, documents=60, sentences=(1, 30), tokens=(2, 30)):
    rng = np.random.default_rng(seed)
    return split_of([rng.integers(*tokens, rng.integers(*sentences)).tolist() for _ in range(documents)])


def run_json(capsys, *words, status=0):
    capsys.readouterr()
    assert main([*words, "--json"]) == status
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    return lines if words[0] == "samples" else lines[0]


def refusal(capsys, *words):
    """The message with which a command turns bad input down."""
    capsys.readouterr()
    assert main(list(words)) == 2
    captured = capsys.readouterr()
    assert not captured.out
    return captured.err


def write_sweep(path, **parameters):
    """Keywords use __ for dots. A list gives `values`."""
    entries = {
        key.replace("__", "."): {"values" if isinstance(value, list) else "value": value}
        for key, value in parameters.items()
    }
    path.write_text(json.dumps({"method": "grid", "parameters": entries}))
    return str(path)
