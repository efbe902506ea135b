"""A tokenizer is adopted with its own ids from the files that its trainer saves."""

from pathlib import Path

import pytest
import sentencepiece
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, CharBPETokenizer

from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, write
from tests.synthetic import documents

TEXTS = [f"Café {text}" for text in documents(12)]
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def learnt(learner, whole=False, **options):
    learner.train_from_iterator(TEXTS, 400, show_progress=False, **options)
    learner.save("t/own.json") if whole else learner.save_model("t", "own")
    return lambda text: learner.encode(text, add_special_tokens=False).ids


def pieces(kind):
    options = {"model_prefix": "t/own", "vocab_size": 120, "model_type": kind, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), num_threads=1, **options)
    return sentencepiece.SentencePieceProcessor("t/own.model").encode


TRAINERS = {
    "own-vocab.json": lambda: learnt(ByteLevelBPETokenizer(add_prefix_space=True), special_tokens=ROBERTA),
    "own-vocab.txt": lambda: learnt(BertWordPieceTokenizer()),
    "own-vocab.txt cased": lambda: learnt(BertWordPieceTokenizer(lowercase=False)),
    "own.json": lambda: learnt(BertWordPieceTokenizer(), whole=True),
    "own.json without special tokens": lambda: learnt(
        ByteLevelBPETokenizer(add_prefix_space=True), whole=True
    ),
    "own.model unigram": lambda: pieces("unigram"),
    "own.model bpe": lambda: pieces("bpe"),
}


@pytest.mark.parametrize("kind", TRAINERS)
def test_the_ids_are_the_trainers_own(kind):
    Path("t").mkdir()
    encode = TRAINERS[kind]()
    corpus = prepared(json_lines(TEXTS), tokenizer="t")
    split, special = corpus.split("test"), vars(corpus.special)
    assert split.tokens.tolist() == [each for text in split.texts for each in encode(text)]
    assert len({special[role] for role in ("pad", "cls", "sep", "mask")}) == 4
    assert ("(added) is mask" in corpus.summary["assumed"][-1]) == ("model" in kind or "without" in kind)
    assert (
        prepared("corpus.jsonl", tokenizer=f"t/{kind.split()[0]}").tokenizer_digest == corpus.tokenizer_digest
    )


@pytest.mark.parametrize(("kind", "file"), [("own-vocab.json", "own-merges.txt"), ("own-vocab.txt",) * 2])
def test_an_editors_line_endings_change_no_id(kind, file):
    Path("t").mkdir()
    TRAINERS[kind]()
    first = prepared(json_lines(TEXTS), tokenizer="t")
    Path("t", file).write_bytes(Path("t", file).read_bytes().replace(b"\n", b" \r\n") + b"\r\n\r\n")
    assert prepared("corpus.jsonl", tokenizer="t").tokenizer_digest == first.tokenizer_digest


def test_another_tokenizer_in_the_same_file_makes_another_store():
    Path("t").mkdir()
    learnt(BertWordPieceTokenizer(), whole=True)
    first = prepared(json_lines(TEXTS), tokenizer="t/own.json")
    learnt(BertWordPieceTokenizer(lowercase=False), whole=True)
    assert prepared("corpus.jsonl", tokenizer="t/own.json").tokenizer_digest != first.tokenizer_digest


def test_a_refusal_names_what_is_missing():
    def refused(message):
        with pytest.raises(StudyError, match=message):
            prepared(json_lines(TEXTS), tokenizer="t")

    write("t/own.model", "not a model")
    refused("cannot load t.*own.model")
    Path("t/own.model").unlink()
    refused("holds no tokenizer.json")
    write("t/tokenizer_config.json", '{"tokenizer_class": "AlbertTokenizer"}')
    refused("holds no vocabulary .* spiece.model")
    write("t/tokenizer_config.json", "{}")
    learnt(CharBPETokenizer())
    refused("not byte-level")
    Path("t/own-merges.txt").unlink()
    refused("needs own-merges.txt")
