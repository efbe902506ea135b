import json
import random

import pytest
from transformers import AutoTokenizer

from study.cli.main import main
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, write

THAI = ["แมว", "กิน", "ข้าว", "น้ำ", "บ้าน", "ใหญ่", "วิ่ง", "เร็ว"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def vocabulary(*pieces):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *pieces, *LETTERS]
    write("given/vocab.txt", "\n".join([*pieces, *(f"##{letter}" for letter in LETTERS)]))
    write("given/config.json", '{"model_type": "bert"}')
    return "given"


def test_a_script_without_spaces_loses_nothing():
    generator = random.Random(0)
    corpus = prepared(json_lines("".join(generator.choices(THAI, k=90)) for _ in range(12)))
    assert corpus.summary["lost"] == {"characters": 0, "share": 0, "code_points": {}}
    split = corpus.split("test")
    ids = split.tokens[: split.sentence_starts[1]].tolist()
    assert len(split.texts[0]) > 200 and corpus.decode(ids).replace(" ", "") == split.texts[0]
    assert AutoTokenizer.from_pretrained(corpus.tokenizer_folder)(split.texts[0])["input_ids"][1:-1] == ids


def test_one_long_word_leaves_the_tokenizer_as_berts_and_is_counted():
    texts = [*(f"Text {'so ' * (900 + n)}ends." for n in range(9)), "So" + "o" * 120]
    corpus = prepared(json_lines(texts), near_duplicates="keep")
    assert json.loads(corpus.tokenizer.to_str())["pre_tokenizer"] == {"type": "BertPreTokenizer"}
    assert corpus.summary["lost"]["characters"] == 122


def test_what_is_hidden_or_erased_is_counted_in_characters_and_named(capsys, monkeypatch):
    monkeypatch.setattr("study.corpus.writer.MOST_UNKNOWN", 1)
    json_lines(f"Caf\u00e9 pri\u00dfe ab\u200ccd {letter}." for letter in LETTERS[:8])
    lost = prepared("corpus.jsonl", tokenizer=vocabulary()).summary["lost"]
    assert lost["code_points"] == {"U+00DF": 8, "U+0301": 8, "U+200C": 8}
    assert (lost["characters"], lost["share"]) == (8 * (5 + 1 + 1), 7 / 16)
    assert main(["prepare", "--set", "corpus.source=corpus.jsonl", "--set", "corpus.tokenizer=given"]) == 0
    text = capsys.readouterr().out
    assert "Lost: 56 characters" in text and "U+00DF latin small letter sharp s (8)" in text


def test_a_cased_vocabulary_keeps_its_capitals_unless_a_file_says_otherwise():
    json_lines(f"Paris is {letter}." for letter in LETTERS[:8])
    corpus = prepared("corpus.jsonl", tokenizer=vocabulary("Paris"), cased=True)
    assert corpus.pieces(corpus.split("train").tokens[:1]) == ["Paris"]
    write("given/tokenizer_config.json", '{"do_lower_case": true}')
    for _ in ("before a store exists", "and after"):
        with pytest.raises(StudyError, match="corpus.cased=true clashes.*do_lower_case"):
            prepared("corpus.jsonl", tokenizer="given", cased=True)
        prepared("corpus.jsonl", tokenizer="given")
