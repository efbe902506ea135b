"""`study prepare`: read, split and tokenize the corpus, and say what became of it."""

import argparse
import logging
import os
from typing import Any

from analysis.records import GENERATED
from study.cli.common import Command, Output, add_settings, config_from, table
from study.config.resolve import read_overrides, read_params
from study.config.schema import Config
from study.corpus.indexes import is_large, sentence_lengths
from study.corpus.overlap import seen_documents
from study.corpus.prepare import prepare
from study.corpus.sources import files_at
from study.corpus.store import Corpus, describe_loss
from study.errors import StudyError
from study.formats.mix import passes

COUNTS = ("documents", "sentences", "words", "tokens")
log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    for path in (read_params() | read_overrides(arguments.set)).get("corpus.exclude", ()):
        if not files_at(path):
            raise StudyError(f"corpus.exclude: nothing matches {path}.")
    corpus = prepare(config.corpus, verify=True)
    _build_indexes(corpus, config)
    data = {
        "name": corpus.name,
        "generated": corpus.generated,
        "folder": os.path.relpath(corpus.folder),
        "digest": corpus.digest,
        "tokenizer_digest": corpus.tokenizer_digest,
        "vocab_size": corpus.vocab_size,
        "cut_from_running_text": corpus.cut_from_running_text,
        **corpus.summary,
        "passes": passes(config, corpus),
        "seen_test_documents": len(seen_documents(corpus)),
        "cut": _longer_than_a_row(corpus, config.input.max_length),
    }
    return Output(_describe(data), data)


def _build_indexes(corpus: Corpus, config: Config) -> None:
    """Build the indexes that the settings need, so that no job holds GPUs while it waits for them."""
    from study.formats.batches import Batches

    if is_large(corpus.split("train")):
        log.info("Indexing the corpus for input.format=%s.", config.input.format)
        try:
            Batches(config, corpus).rows(0)
        except StudyError as error:  # the store is sound, and other settings may suit it
            log.warning("Warning: %s", error)


def _longer_than_a_row(corpus: Corpus, max_length: int) -> dict[str, int]:
    """Count the sentences that no input format can keep whole, and their tokens beyond a row."""
    room = max_length - 2  # [CLS] and [SEP]
    sentences = tokens = 0
    for name in corpus.summary["kept"]:
        for lengths in sentence_lengths(corpus.split(name)):
            excess = lengths[lengths > room] - room
            sentences, tokens = sentences + len(excess), tokens + int(excess.sum())
    return {"max_length": max_length, "sentences": sentences, "tokens": tokens}


def _describe(data: dict[str, Any]) -> str:
    kept, dropped, cut = data["kept"], data["dropped"], data["cut"]
    rows = [[name, *(f"{totals[count]:,}" for count in COUNTS)] for name, totals in kept.items()]
    lone = sum(totals["one_sentence_documents"] for totals in kept.values())
    surplus = dropped["beyond_max_documents"]
    beyond = f", and {surplus:,} beyond corpus.max_documents" if surplus else ""
    near = f", {dropped['near_duplicate']:,} near-duplicate" if "near_duplicate" in dropped else ""
    seen = f"Seen: {data['seen_test_documents']:,} test documents are near-copies of training text."
    lines = [
        f"{data['name']} is ready in {data['folder']}\n",
        *([f"{GENERATED}\n"] if data["generated"] else []),
        table(["Kept", *COUNTS], rows) + "\n",
        *(
            f"Source: {name} has {counts['train']:,} training documents, and a run passes over them "
            f"{data['passes'][name]:.3g} times."
            for name, counts in data.get("sources", {}).items()
        ),
        f"Dropped: {dropped['duplicate']:,} duplicate{near} and {dropped['empty']:,} empty documents"
        f" of {data['documents_read']:,} read{beyond}.",
        *([seen] if data["seen_test_documents"] else []),
        *(f"Commit: {name} is read at {commit}." for name, commit in data.get("commits", {}).items()),
        f"Cut: {cut['sentences']:,} sentences are longer than a row of {cut['max_length']} tokens"
        f" (input.max_length), by {cut['tokens']:,} tokens in all. They are stored whole, and cut in rows.",
        f"Documents of one sentence, which give no pairs: {lone:,}.",
        f"Tokenizer: {data['vocab_size']:,} pieces; {data['unknown_share']:.3%} of the tokens are unknown.",
        f"Lost: {describe_loss(data['lost']) if data['lost'] else 'not counted.'}",
        *(f"Assumed: {note}" for note in data["assumed"]),
        *(f"Warning: {warning}" for warning in data["warnings"]),
    ]
    return "\n".join(lines)


PREPARE = Command("study prepare --set corpus.source=articles.jsonl.gz", add_settings, run)
