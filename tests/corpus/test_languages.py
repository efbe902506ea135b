import re

import pytest

from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, stored_documents, write

GERMAN = [
    "Der Verein wurde am {n}. Oktober gegründet und hat ca. {n}00 Mitglieder.",
    "Er besitzt u. a. {n} Häuser bzw. Wohnungen in der Stadt.",
]
ENGLISH = ["The club counted its members, and there were {n}.", "Only {n} of them came to the meeting."]


def pages(sentences):
    return [[sentence.format(n=n) for sentence in sentences] for n in range(2, 22)]


def held_out(corpus):
    return stored_documents(corpus, "test") + stored_documents(corpus, "validation")


@pytest.mark.parametrize(
    ("right", "said"),
    [(pages(GERMAN), "language is de"), (pages(GERMAN) + pages(ENGLISH), r"languages de \(\d+%\), en")],
)
def test_each_document_is_split_in_its_own_language_which_is_named(right, said):
    source, settings = json_lines(map(" ".join, right)), {"near_duplicates": "keep", "held_out": 0.4}
    corpus = prepared(source, **settings)
    assert all(document in right for document in held_out(corpus))
    assert re.search(said, corpus.summary["assumed"][-1])
    assert not all(document in right for document in held_out(prepared(source, language="en", **settings)))


def test_a_table_with_two_likely_text_columns_is_refused():
    with pytest.raises(StudyError, match="'content' and 'body'.*corpus.text_column"):
        prepared(write("a.csv", "body,content\nSome text.,Other text.\n"))
