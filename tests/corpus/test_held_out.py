"""Held-out text is unseen: near-copies, and the files that tasks and probes score on."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from study.config.corpus import CorpusSettings
from study.corpus.near_duplicates import repeats, sketches_of
from study.corpus.overlap import seen_documents
from study.corpus.prepare import prepare
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, stored_documents, write
from tests.launch.processes import sets
from tests.synthetic import documents
from tests.tiny import make_config, refusal, run_json

PAGES = documents(60, seed=5)


def every_thirtieth_word(text):
    return " ".join("other" if at % 30 == 29 else word for at, word in enumerate(text.split(" ")))


EDITS = {
    "footer": lambda text: f"{text}\n\nRetrieved from the archive on a Monday.",
    "header": lambda text: f"Jump to navigation\n\n{text}",
    "punctuation": lambda text: text.replace(".", " ;").upper(),
    "words": every_thirtieth_word,
    "order": lambda text: "\n\n".join(reversed(text.split("\n\n"))) + " Done.",
}


def kept(corpus):
    return sum(split["documents"] for split in corpus.summary["kept"].values())


def in_training(corpus):
    """For each test document, the share of its characters in sentences that the training text has."""
    train = corpus.split("train")
    known = {part.tobytes() for part in np.split(train.tokens, train.sentence_starts[1:-1])}

    def size_if_known(sentence):
        ids = corpus.tokenizer.encode(sentence, add_special_tokens=False).ids
        return len(sentence) * (np.array(ids, train.tokens.dtype).tobytes() in known)

    held = stored_documents(corpus, "test")
    return np.array([sum(map(size_if_known, each)) / sum(map(len, each)) for each in held])


@pytest.mark.parametrize("edit", EDITS)
def test_one_copy_of_each_page_is_kept_in_any_order_of_reading(edit):
    texts = [*PAGES, *map(EDITS[edit], PAGES)]
    corpus = prepared(json_lines(texts), held_out=0.2)
    assert kept(corpus) == corpus.summary["dropped"]["near_duplicate"] == len(PAGES)
    assert in_training(corpus).max() < 0.2  # the footer
    assert prepared(json_lines(texts[::-1]), held_out=0.2).digest == corpus.digest


def test_pages_that_share_only_a_footer_all_stay_and_give_the_store_that_keep_gives():
    source = json_lines(map(EDITS["footer"], PAGES))
    assert prepared(source).digest == prepared(source, near_duplicates="keep").digest


def test_an_excerpt_of_a_training_page_is_not_held_out():
    source = json_lines([*PAGES, *(". ".join(page.split(". ")[:3]) + "." for page in PAGES)])
    assert in_training(prepared(source, held_out=0.2, near_duplicates="keep")).max() == 1
    assert in_training(prepared(source, held_out=0.2)).max() <= 0.5


def test_a_store_that_keeps_near_copies_names_the_test_documents_that_training_has(capsys):
    source = json_lines([*PAGES, *map(EDITS["footer"], PAGES[:30])])
    corpus = prepared(source, held_out=0.2, near_duplicates="keep")
    expected = np.flatnonzero(in_training(corpus) > 0.5).tolist()
    assert 0 < len(expected) < corpus.summary["kept"]["test"]["documents"]
    assert seen_documents(corpus) == expected
    given = {"source": source, "vocab_size": 200, "held_out": 0.2, "near_duplicates": "keep"}
    said = run_json(capsys, "prepare", *sets({f"corpus.{key}": value for key, value in given.items()}))
    assert said["seen_test_documents"] == len(expected)


@pytest.mark.parametrize("letters", ["words", "chinese"])
@pytest.mark.parametrize(("jaccard", "least", "most"), [(0.3, 0, 0), (0.7, 0.99, 1)])
def test_pairs_are_found_by_their_exact_jaccard_similarity(letters, jaccard, least, most):
    generator, runs = random.Random(0), 200
    shared = round(2 * runs * jaccard / (1 + jaccard)) + 4
    spell = {"words": lambda n: f"w{n} ", "chinese": lambda n: chr(0x4E00 + n)}[letters]

    def text(count):
        return "".join(spell(generator.randrange(5000)) for _ in range(count))

    starts = [text(shared) for _ in range(200)]
    texts = [start + text(runs + 4 - shared) for start in starts * 2]
    found = repeats(sketches_of(texts), np.arange(400))
    assert not found[:200].any() and least <= found[200:].mean() <= most


def test_overlapping_windows_of_a_long_text_do_not_shrink_to_one():
    words = " ".join(PAGES).split()
    windows = [" ".join(words[start : start + 200]) for start in range(0, len(words) - 200, 40)]
    order = np.random.default_rng(0).permutation(len(windows))
    assert (~repeats(sketches_of(windows), order)).mean() > 0.2


def test_a_corpus_of_one_page_in_many_versions_is_refused_with_the_cause():
    with pytest.raises(StudyError, match="19 were near-duplicates.*corpus.near_duplicates=keep"):
        prepared(json_lines(f"{PAGES[0]} Version {number}." for number in range(20)))


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("text/dev.jsonl", {"tasks.mine.train": "a.csv", "tasks.mine.dev": "./text/dev.jsonl"}),
        ("text/dev/0.jsonl", {"tasks.sst2.dev": "text/dev"}),
        ("text/all.jsonl", {"tasks.mine.train": "text/all.jsonl"}),
        ("text/copy.jsonl", {"tasks.mine.dev": "original.jsonl"}),
        ("text/tasks/mnli/dev_matched.jsonl", {"finetune.data": "text/tasks"}),
        ("text/news.jsonl", {"probe.source": "text/n*.jsonl"}),
        ("text/pairs/a.jsonl", {"probes.minimal-pairs.source": "text/pairs"}),
        ("text/draft.jsonl", {"corpus.exclude": "text/draft*"}),
    ],
)
def test_what_is_scored_on_is_left_out_of_the_corpus_folder(file, settings):
    alone = prepared(json_lines(PAGES[:20], "text/pages.jsonl"))
    shutil.copy(json_lines(PAGES[20:30], file), "original.jsonl")
    corpus = prepare(make_config({"corpus.source": "text", "corpus.vocab_size": 200} | settings).corpus)
    assert corpus.digest == alone.digest and Path(file).name in " ".join(corpus.summary["assumed"])


def test_a_training_file_stays_and_so_does_a_corpus_that_is_its_own_common_text():
    json_lines(PAGES[:20], "text/pages.jsonl")
    json_lines(PAGES[20:30], "text/train.jsonl")
    given = {"corpus.source": "text", "corpus.vocab_size": 200, "probe.source": "./text/"}
    given |= {"tasks.mine.train": "text/train.jsonl", "tasks.mine.dev": write("dev.csv", "text,label")}
    assert prepare(make_config(given).corpus).folder == prepare(CorpusSettings("text", vocab_size=200)).folder


def test_a_corpus_that_is_a_dev_file_and_an_exclusion_of_nothing_are_refused(capsys):
    given = {"corpus.source": json_lines(PAGES)}
    assert "is held out" in refusal(capsys, "prepare", *sets(given | {"tasks.mine.dev": "corpus.jsonl"}))
    assert "nothing matches dv.csv" in refusal(capsys, "prepare", *sets(given | {"corpus.exclude": "dv.csv"}))
