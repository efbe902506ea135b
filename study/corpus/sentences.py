"""Sentence splitting, by Wikimedia's sentencex.

Some layouts cannot show where a paragraph ends. So that they give the same sentences as those that can,
a paragraph break counts only where no punctuation already ends the sentence, as after a heading.
"""

import itertools
import re
from collections.abc import Iterator

import sentencex

from study.corpus.cleaning import ends_sentence, joint

# sentencex keeps a quotation whole, so one stray mark can swallow a page. Longer pieces get a second look.
LONGEST_QUOTATION = 250
WITHOUT_ENCLOSURES = str.maketrans(dict.fromkeys("\"'“”‘’«»()[]「」『』（）", "_"))
WINDOW = 3000  # characters; matching quotation marks takes quadratic time in a longer text
# sentencex does not end a sentence in brackets, but does end stray marks, list numbers and "Dr." before "No".
BRACKETED_SENTENCE = re.compile(r"""\([^()]*[.!?]["”]?\) (?=["“]?[A-Z])""")
LEFTOVER = re.compile(r"[,;)\]]|\W*$")
UNFINISHED = re.compile(r"(^\d\d?|\b(Mr|Mrs|Ms|Dr|Prof))\. $")


def split_sentences(document: str, language: str = "en") -> tuple[list[str], list[bool]]:
    """The sentences of a cleaned document, and for each whether it begins a paragraph."""
    sentences, begins_paragraph = [], []
    for passage in _passages(document.split("\n")):
        starts = set(itertools.accumulate(map(len, passage), initial=0))
        offset = 0
        for piece in _mend(_pieces("".join(passage), language)):
            if sentence := piece.strip():
                sentences.append(sentence)
                begins_paragraph.append(offset in starts or offset + piece.startswith(" ") in starts)
            offset += len(piece)
    return sentences, begins_paragraph


def _passages(paragraphs: list[str]) -> Iterator[list[str]]:
    passage = []
    for paragraph, following in itertools.zip_longest(paragraphs, paragraphs[1:]):
        if following and ends_sentence(paragraph):
            passage.append(paragraph + joint(paragraph, following))
        else:
            yield [*passage, paragraph]
            passage = []


def _pieces(text: str, language: str) -> Iterator[str]:
    for piece in _cut(text, text, language):
        if len(piece) <= LONGEST_QUOTATION:
            yield piece
        else:
            yield from _cut(piece, piece.translate(WITHOUT_ENCLOSURES), language)


def _mend(pieces: Iterator[str]) -> list[str]:
    mended: list[list[str]] = []
    for piece in pieces:
        if bracketed := BRACKETED_SENTENCE.match(piece):
            mended += [[bracketed[0]], [piece[bracketed.end() :]]]
        elif mended and (LEFTOVER.match(piece) or UNFINISHED.search(mended[-1][-1][-8:])):
            mended[-1].append(piece)
        else:
            mended.append([piece])
    return ["".join(parts) for parts in mended]


def _cut(text: str, view: str, language: str) -> list[str]:
    """Cut `text` where the splitter cuts `view`, which is as long. No character is lost or changed."""
    ends = [0]
    start = 0
    while start < len(view):
        window = view[start : start + WINDOW]
        trusted = WINDOW - LONGEST_QUOTATION if start + WINDOW < len(view) else len(window)
        found = [start + end for end in _ends(window, language) if end < trusted]
        ends += found
        start = found[-1] if found and trusted < len(window) else start + trusted
    return [text[first:last] for first, last in itertools.pairwise([*ends, len(text)])]


def _ends(view: str, language: str) -> Iterator[int]:
    end = 0
    for segment in filter(None, sentencex.segment(language, view)[:-1]):
        end = max(view.find(segment, end), end) + len(segment)
        if view[end : end + 1] != "_" or view[end - 1] == " ":  # a closing mark stays with its sentence
            yield end
