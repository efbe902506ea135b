import random

import pytest

from study.corpus.sentences import clean, split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Smith met J. K. Rowling in the U.S. on Jan. 5. |It cost 3.50 dollars, e.g. a lot. |Why?",
        'He said "Go home. Now." |She left.',
        "It ended. |(See the map.) |Then it began.",
        "Two points. |1. It is long. |2. It is dull. :-(",
        "it is known . |it may grow .",
        "나는 학교에 갔다. |기온은 3.5도였다! |그렇지?",
        "今天天气很好。|他说：“走吧。”|我们去公园！|好吗？",
    ],
)
def test_worked_examples(marked):
    assert split_sentences(marked.replace("|", ""))[0] == [part.strip() for part in marked.split("|")]


def test_a_stray_quotation_mark_does_not_swallow_the_page():
    text = 'A 12" record. ' + "This is one more sentence. " * 30 + 'A 7" record.'
    assert len(split_sentences(text)[0]) == 32


def test_a_long_text_is_split_alike_across_windows():
    sentences = [f'Dr. No said "Go. Now." to {index} of them.' for index in range(1000)]
    assert split_sentences(" ".join(sentences))[0] == sentences
    assert len(split_sentences("今天“天气很好。" * 5000)[0]) == 5000


def test_paragraphs_and_headings():
    sentences, starts = split_sentences(clean("A heading\n\nOne. Two.<br /><br />Three. Four."))
    assert sentences == ["A heading", "One.", "Two.", "Three.", "Four."]
    assert starts == [True, True, False, True, False]


def test_wrapping_is_undone_but_a_short_line_ends_its_paragraph():
    wrapped = "History\nIt was founded by Queen\nMary, and is now a well-\nknown port."
    assert clean(wrapped) == "History\nIt was founded by Queen Mary, and is now a well-known port."


def test_stray_characters_are_mended():
    assert clean("cafe\u0301\xa0 \x93so\x94\x00 \ud83d\ufeff\x1b[1;31mgood") == "café “so” good"


def test_no_text_is_ever_lost():
    generator = random.Random(0)
    parts = [*".!?\"'()“”。_\n", " ", " ", ". ", "Mr.", "word", "Word", "3", "好", "😀", "..."]
    for _ in range(400):
        document = clean("".join(generator.choices(parts, k=generator.randint(5, 300))))
        sentences, starts = split_sentences(document)
        assert "".join("".join(sentences).split()) == "".join(document.split())
        assert all(sentences) and len(starts) == len(sentences) and starts[0]
