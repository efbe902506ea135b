import dataclasses
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from tokenizers import ByteLevelBPETokenizer, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from study.corpus.vocabulary import SentenceEncoder, train_wordpiece
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, stored_documents, write
from tests.synthetic import documents

LITERALS = "Here [SEP] and [MASK] or <mask> and <pad> or </s> stay text. "
TEXTS = [LITERALS + text for text in documents(20)]
ROLES = {
    "pad_token": "<pad>",
    "unk_token": "<unk>",
    "cls_token": "<s>",
    "sep_token": "</s>",
    "mask_token": "<mask>",
}


def save(tokenizer, roles=ROLES):
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles).save_pretrained("given")
    return "given"


def byte_level():
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(TEXTS, 400, special_tokens=list(ROLES.values()), show_progress=False)
    return Tokenizer.from_str(learner.to_str())


def sentence_piece():
    pieces = ["▁", "▁the", "▁and", *sorted(set("".join(TEXTS)) - set(" \n"))]
    tokenizer = Tokenizer(models.Unigram([(p, 0.0) for p in ROLES.values()] + [(p, -3.0) for p in pieces], 1))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer


@pytest.mark.parametrize("kind", [None, byte_level, sentence_piece])
def test_every_kind_of_tokenizer(kind):
    corpus = prepared(json_lines(TEXTS), tokenizer=save(kind()) if kind else "")
    assert corpus.digest == prepared("corpus.jsonl", vocab_size=100).digest
    split, special = corpus.split("test"), corpus.special
    assert not np.isin(split.tokens, dataclasses.astuple(special)).any()
    literals, ids = np.split(split.tokens, split.sentence_starts[1:3])[:2]
    assert corpus.decode(literals).replace(" ", "").lower() == LITERALS.replace(" ", "").lower()
    words = [
        corpus.decode(word).lower() for word in np.split(ids, np.flatnonzero(corpus.word_start[ids]))[1:]
    ]
    text = split.texts[1].lower()
    assert words == (text.split() if kind else [*text[:-1].split(), text[-1]])
    pair = AutoTokenizer.from_pretrained(corpus.tokenizer_folder)(split.texts[1], split.texts[1])
    assert pair["input_ids"] == [special.cls, *ids, special.sep, *ids, special.sep]
    assert pair["token_type_ids"] == [0] * (len(ids) + 2) + [1] * (len(ids) + 1)


def test_the_word_cache_gives_the_tokenizers_own_ids(monkeypatch):
    monkeypatch.setattr("study.corpus.vocabulary.CACHED_CHARACTERS", 500)
    generator = random.Random(0)
    parts = [
        " ",
        " ",
        "the",
        "Ka",
        "İ",
        "Σ",
        "é",
        "\u0301",
        "好",
        "학",
        "[SEP]",
        "##",
        ".",
        "\u200d",
        "x" * 70,
    ]
    texts = ["a" + "".join(generator.choices(parts, k=20)) for _ in range(300)]
    vocabulary = train_wordpiece([texts], 150, cased=False)
    encoder = SentenceEncoder(vocabulary)
    vocabulary.tokenizer.encode_special_tokens = True
    for batch in (texts[:150], texts[150:]):
        tokens, lengths = encoder(batch)
        expected = [each.ids for each in vocabulary.tokenizer.encode_batch(batch, add_special_tokens=False)]
        assert [ids.tolist() for ids in np.split(tokens, np.cumsum(lengths)[:-1])] == expected
    assert encoder(["\u200d"])[0].tolist() == [vocabulary.special.unk]


def test_training_is_deterministic_when_the_alphabet_does_not_fit():
    sample = [" ".join(chr(0xAC00 + n) + chr(0xAC00 + n * 7 % 300) for n in range(300))]
    trained = [train_wordpiece([sample], 200, cased=False) for _ in range(3)]
    assert len({vocabulary.tokenizer.to_str() for vocabulary in trained}) == 1
    assert trained[0].size <= 200


def test_held_out_text_does_not_reach_the_tokenizer():
    texts = [f"{text} {chr(0x4E00 + index)}" for index, text in enumerate(TEXTS)]
    corpus = prepared(json_lines(texts))
    own_letters = set(corpus.pieces(range(corpus.vocab_size))) & {text[-1] for text in texts}
    assert len(own_letters) == corpus.summary["kept"]["train"]["documents"]
    assert own_letters.isdisjoint(document[-1][-1] for document in stored_documents(corpus, "test"))


def test_korean_and_chinese_survive_and_a_tokenizer_that_lacks_them_is_refused():
    json_lines([f"나는 학교에 갔다. 今天天气很好。我们去{'公园' * n}！" for n in range(1, 9)], "cjk.jsonl")
    corpus = prepared("cjk.jsonl", near_duplicates="keep")
    split = corpus.split("test")
    assert corpus.decode(split.tokens[: split.sentence_starts[1]]) == "나는 학교에 갔다."
    assert split.document_starts.tolist() == [0, 3, 6] and not corpus.summary["warnings"]
    english = prepared(json_lines(TEXTS)).tokenizer_folder
    with pytest.raises(StudyError, match="tokens would be unknown.*corpus.tokenizer"):
        prepared("cjk.jsonl", tokenizer=str(english), near_duplicates="keep")


def test_a_byte_level_tokenizer_that_splits_first_and_has_no_unknown_token_reads_sentences_as_running_text():
    tokenizer = byte_level()
    steps = [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    roles = {role: piece for role, piece in ROLES.items() if role != "unk_token"}
    corpus = prepared(
        json_lines(f"In{n}th place. {text}" for n, text in enumerate(documents(20))),
        tokenizer=save(tokenizer, roles),
    )
    split = corpus.split("test")
    ids = split.tokens[: split.sentence_starts[2]]
    assert ids.tolist() == tokenizer.encode(" " + " ".join(split.texts[:2])).ids
    assert corpus.word_start[ids].sum() == len(" ".join(split.texts[:2]).split())


def test_a_large_vocabulary_gets_wider_ids():
    words = [*ROLES.values(), *(f"filler{n}" for n in range(1 << 16))]
    words += dict.fromkeys(re.findall(r"\w+|\S", " ".join(TEXTS)))
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    assert prepared(json_lines(TEXTS), tokenizer=save(tokenizer)).split("train").tokens.max() > 1 << 16


def test_unusable_tokenizers_are_refused_and_their_code_is_not_run():
    json_lines(TEXTS)
    with pytest.raises(StudyError, match="no such folder"):
        prepared("corpus.jsonl", tokenizer="./absent")
    write("custom/tokenizer_config.json", json.dumps({"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}))
    write("custom/own.py", "open('ran', 'w')")
    with pytest.raises(StudyError, match="cannot load custom"):
        prepared("corpus.jsonl", tokenizer="custom")
    assert not Path("ran").exists()
