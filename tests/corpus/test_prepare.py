import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from study.cli.main import main
from study.config.corpus import CorpusSettings
from study.corpus import checksums
from study.corpus.prepare import find_prepared
from study.corpus.readers import Reader
from study.corpus.sources import locate, movie_reviews
from study.corpus.store import SPLITS, Corpus
from study.errors import StudyError
from study.files.atomic import locked
from tests.corpus.builders import files_of, json_lines, prepared, sentences_of, stored_documents, write
from tests.synthetic import documents

TEXTS = documents(40)
SETTINGS = CorpusSettings(source="corpus.jsonl", vocab_size=200)
PREPARE = f"from study.corpus.prepare import *; corpus = prepare({SETTINGS!r})"


def test_the_store_holds_every_document_once_and_whole():
    corpus = prepared(json_lines(TEXTS))
    found = []
    for name in SPLITS:
        split = corpus.split(name)
        assert isinstance(split.tokens, np.memmap) and split.tokens.dtype == np.uint16
        assert split.paragraph_starts[split.document_starts[:-1]].all()
        sentences = [corpus.decode(ids) for ids in np.split(split.tokens, split.sentence_starts[1:-1])]
        found += [list(document) for document in np.split(np.array(sentences), split.document_starts[1:-1])]
        assert split.texts is None if name == "train" else [text.lower() for text in split.texts] == sentences
    assert sorted(found) == sorted(sentences_of(text.lower()) for text in TEXTS)
    assert sum(corpus.split(name).paragraph_starts.sum() for name in SPLITS) == sum(
        t.count("\n\n") + 1 for t in TEXTS
    )
    assert np.array_equal(corpus.token_counts, np.bincount(corpus.split("train").tokens, minlength=200))
    assert len(pickle.dumps(corpus)) < 1000


def test_the_bytes_depend_on_neither_the_run_nor_the_batches(monkeypatch):
    first = files_of(prepared(json_lines(TEXTS)).folder)
    shutil.rmtree("corpora")
    monkeypatch.setattr("study.corpus.documents.BATCH_CHARACTERS", 3000)
    assert files_of(prepared("corpus.jsonl").folder) == first


def test_duplicates_cannot_cross_splits_and_the_same_twin_is_kept_in_any_order():
    texts = [*TEXTS, *(text.upper().replace(" ", "  ") for text in TEXTS), TEXTS[0], "", " \n"]
    corpus = prepared(json_lines(texts))
    assert corpus.summary["dropped"] == {
        "empty": 2,
        "duplicate": 41,
        "near_duplicate": 0,
        "beyond_max_documents": 0,
    }
    assert corpus.digest == prepared(json_lines(texts[::-1])).digest


def test_a_document_keeps_its_split_as_the_corpus_grows():
    small, large = (prepared(json_lines(documents(count)), held_out=0.2) for count in (40, 200))
    for name in ("validation", "test"):
        assert all(document in stored_documents(large, name) for document in stored_documents(small, name))
        assert 25 <= len(stored_documents(large, name)) <= 55


def test_the_smallest_corpus_has_two_documents_in_each_split():
    for held_out in (0.0001, 0.4):
        summary = prepared(json_lines(TEXTS), max_documents=6, held_out=held_out).summary
        assert [totals["documents"] for totals in summary["kept"].values()] == [2, 2, 2]


@pytest.mark.parametrize("quick_bytes", [0, 10**9])
def test_a_changed_source_is_noticed_even_with_its_old_size_and_time(monkeypatch, quick_bytes):
    monkeypatch.setattr(checksums, "QUICK_BYTES", quick_bytes)
    path = Path(json_lines(TEXTS))
    assert find_prepared(SETTINGS) is None and not Path("corpora").exists()
    before, state = prepared(path), path.stat()
    path.touch()
    assert find_prepared(SETTINGS).folder == before.folder
    path.write_text(path.read_text().replace("First", "Fresh"))
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert find_prepared(SETTINGS) is None
    assert prepared(path).digest != before.digest


def test_the_workspace_itself_can_be_the_source():
    json_lines(TEXTS)
    assert prepared(".").folder == prepared(".").folder


def test_a_damaged_store_is_refused_and_made_again():
    folder = prepared(json_lines(TEXTS)).folder
    whole = files_of(folder)
    (folder / "train" / "tokens.bin").write_bytes(b"\0\0")
    with pytest.raises(StudyError, match="tokens.bin.*study prepare"):
        Corpus(folder)
    assert files_of(prepared("corpus.jsonl").folder) == whole


def test_a_killed_preparation_does_no_harm():
    json_lines(TEXTS)
    die = "import os, study.corpus.writer as writer; writer._summary = lambda *_: os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", f"{die}; {PREPARE}"]).returncode == -signal.SIGKILL
    left = Path("corpora/.partial/train/tokens.bin").read_bytes()
    assert find_prepared(SETTINGS) is None
    assert prepared("corpus.jsonl").split("train").tokens.tobytes() == left  # from another process, too
    assert not Path("corpora/.partial").exists()


def test_a_second_process_waits_and_then_opens_the_store_without_threads_or_heavy_imports():
    folder = prepared(json_lines(TEXTS)).folder
    aside = folder.rename("aside")
    heavy = "{'datasets', 'tokenizers', 'pyarrow'} & set(sys.modules)"
    report = f"import sys, threading; print(threading.active_count(), {heavy})"
    script = f"import logging; logging.basicConfig(level='INFO'); {PREPARE}; {report}"
    with locked(Path("corpora")):
        waiter = subprocess.Popen(
            [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert "Waiting" in waiter.stderr.readline()
        aside.rename(folder)
    assert waiter.communicate()[0] == "1 set()\n"


def test_local_files_need_no_network(monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", True)
    prepared(json_lines(TEXTS))
    assert not attempts


def test_the_command_says_what_it_kept_cut_dropped_and_assumed(capsys):
    write("a.txt", "\n\n".join([*("\n".join(sentences_of(t)) for t in TEXTS), "", "The " * 199 + "."] * 2))
    assert main(["prepare", "--set", "corpus.source=a.txt", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert sum(totals["documents"] for totals in data["kept"].values()) == 41
    assert data["cut"] == {"max_length": 128, "sentences": 1, "tokens": 200 - 126}
    assert main(["prepare", "--set", "corpus.source=a.txt"]) == 0
    text = capsys.readouterr().out
    assert "41 duplicate" in text and "Assumed: A blank line ends a document" in text


def test_documents_of_one_sentence_get_a_warning():
    corpus = prepared(json_lines(sentences_of(TEXTS[0])))
    assert "have one sentence" in corpus.summary["warnings"][0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "data/absent.txt", "no such file or folder: data/absent.txt"),
        (lambda: "movie_reviews", "Did you mean 'movie-reviews'"),
        (lambda: "*.jsonl", "nothing matches"),
        (lambda: write("folder/a.png", "x")[:6], "folder is empty"),
        (lambda: write("a.txt", ""), "a.txt is empty"),
        (lambda: json_lines(["", None]), "corpus.jsonl is empty"),
        (lambda: write("a.txt", "\n".join(sentences_of(TEXTS[0]))), "only one document"),
        (lambda: json_lines(TEXTS[:2] * 9), "16 were duplicates"),
        (lambda: json_lines(TEXTS, column="prose"), "Found: 'prose'. Set corpus.text_column"),
        (lambda: json_lines([*TEXTS, 7]), "corpus.jsonl, line 41: 'text' holds int"),
        (lambda: write("a.csv", 'id,text\n1,One.\n2,"Two.\n'), "a.csv, line 3"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(make, message, capsys):
    assert main(["prepare", "--set", f"corpus.source={make()}"]) == 2
    assert message in capsys.readouterr().err
    assert not [path for path in Path("corpora").glob("*") if path.is_dir()]


def test_the_default_corpus_leaves_out_the_task_and_runs_none_of_its_package():
    reviews = {text for _, text in Reader(locate("movie-reviews"), CorpusSettings()).documents()}
    task = [(row.values["text"], int(row.values["label"])) for row in movie_reviews("rotten_tomatoes")]
    assert 24_900 < len(reviews) <= 25_000
    assert (len(task), sum(label for _, label in task)) == (8530, 4265)
    assert reviews.isdisjoint(text for text, _ in task)
    assert "movie_reviews" not in sys.modules
