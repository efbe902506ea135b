import pytest

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.readers import Reader
from study.corpus.sources import locate
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, sentences_of, stored_documents, write
from tests.synthetic import documents

SENTENCES = [sentence for text in documents(40) for sentence in sentences_of(text)]


@pytest.mark.parametrize("between", ["\n", " "])
def test_running_text_is_cut_between_sentences_and_says_so(between):
    corpus = prepared(write("a.txt", between.join(SENTENCES)))
    assert corpus.cut_from_running_text and "not pair losses" in corpus.summary["assumed"][0]
    assert sum(totals["sentences"] for totals in corpus.summary["kept"].values()) == len(SENTENCES)
    for document in stored_documents(corpus, "test"):
        assert "\n".join(document) in "\n".join(SENTENCES) and set(document) <= set(SENTENCES)


def test_one_line_without_punctuation_and_past_the_limit_keeps_every_word(monkeypatch):
    monkeypatch.setattr(layouts, "MAX_DOCUMENT_CHARACTERS", 10_000)
    words = [f"word{number}" for number in range(5000)]
    texts = [
        text for _, text in Reader(locate(write("a.txt", " ".join(words))), CorpusSettings()).documents()
    ]
    assert len(texts) > 20 and [word for text in texts for word in text.split()] == words


def test_documents_that_a_source_or_a_setting_marks_are_not_cut_unasked():
    assert not prepared(write("a.txt", "\n\n".join(documents(40)))).cut_from_running_text
    with pytest.raises(StudyError, match="only one document"):
        prepared(write("a.txt", "\n".join(SENTENCES)), layout="blank-lines")
    with pytest.raises(StudyError, match="only one document"):
        prepared(json_lines([" ".join(SENTENCES)]))
    assert prepared("corpus.jsonl", layout="running-text").cut_from_running_text
