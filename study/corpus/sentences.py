"""From a document, however it was typed or wrapped, to its sentences, by Wikimedia's sentencex.

Some layouts cannot show where a paragraph ends. So that they give the same sentences as those that can,
a paragraph break counts only where no punctuation already ends the sentence, as after a heading.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator

import sentencex

LINE_BREAK_TAG = re.compile(r"(?i:<br\s?/?>)|_NEWLINE_(?<![A-Z_\s]_NEWLINE_)")  # Wiki-40B's, not code's
BLANK_LINE = re.compile(r"\n\s*\n")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
STRAY = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\u2028\u2029\ufeff\ud800-\udfff]")
SENTENCE_END = re.compile(r"""[.!?…。！？؟।][ "'”’»)\]」』）]*$""")
UNSPACED_SCRIPT = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef“”‘’]")
WRAP_WIDTHS = range(20, 161)
# sentencex keeps a quotation whole, so one stray mark can swallow a page. Longer pieces get a second look.
LONGEST_QUOTATION = 250
WITHOUT_ENCLOSURES = str.maketrans(dict.fromkeys("\"'“”‘’«»()[]「」『』（）", "_"))
WINDOW = 3000  # characters; matching quotation marks takes quadratic time in a longer text
# sentencex does not end a sentence in brackets, but does end stray marks, list numbers and "Dr." before "No".
BRACKETED_SENTENCE = re.compile(r"""\([^()]*[.!?]["”]?\) (?=["“]?[A-Z])""")
LEFTOVER = re.compile(r"[,;)\]]|\W*$")
UNFINISHED = re.compile(r"(^\d\d?|\b(Mr|Mrs|Ms|Dr|Prof))\. $")


def clean(text: str, *, unwrap: bool = True) -> str:
    """Normalise a document to one paragraph a line, without control characters or extra spaces."""
    text = STRAY.sub(_for_stray, COLOUR_CODE.sub("", text.replace("\r\n", "\n")))
    text = LINE_BREAK_TAG.sub("\n\n", unicodedata.normalize("NFC", text))
    paragraphs = []
    for block in BLANK_LINE.split(text):
        lines = [" ".join(words) for line in block.split("\n") if (words := line.split())]
        paragraphs += _unwrap(lines) if unwrap and len(lines) > 1 else lines
    return "\n".join(paragraphs)


def ends_sentence(line: str) -> bool:
    return SENTENCE_END.search(line[-8:]) is not None


def joint(before: str, after: str) -> str:
    """What a line break stands for: a space, except in Chinese or Japanese and after a word's hyphen."""
    ends = before[-1] + after[0]
    if len(UNSPACED_SCRIPT.findall(ends)) == 2 and ends.strip("“”‘’"):
        return ""
    return "" if before[-1] == "-" and before[-2:-1].isalnum() and after[0].isalnum() else " "


def _for_stray(stray: re.Match[str]) -> str:
    character = stray[0]
    if "\x80" <= character <= "\x9f":  # Windows quotes and dashes that were once read as Latin-1
        return character.encode("latin-1").decode("cp1252", errors="ignore")
    return "\n" if character in "\r\v\f\u2028\u2029" else ""


def _unwrap(lines: list[str]) -> list[str]:
    """Join the lines that were broken only because they were full."""
    width = max(map(len, lines))
    finished = sum(map(ends_sentence, lines[:-1]))
    wrapped = width in WRAP_WIDTHS and finished <= 0.6 * (len(lines) - 1)
    parts = [lines[0]]
    for line, following in zip(lines, lines[1:], strict=False):
        full = wrapped and len(line) + 1 + len(following.partition(" ")[0]) > 0.85 * width
        runs_on = following[0].islower() and not ends_sentence(line)
        parts += [joint(line, following) if full or runs_on else "\n", following]
    return "".join(parts).split("\n")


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
    """Group the paragraphs that are split as one text."""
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
    """Undo sentencex's known mistakes."""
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
    """The offsets at which sentencex ends a sentence, apart from the last."""
    end = 0
    for segment in filter(None, sentencex.segment(language, view)[:-1]):
        end = max(view.find(segment, end), end) + len(segment)
        if view[end : end + 1] != "_" or view[end - 1] == " ":  # a closing mark stays with its sentence
            yield end
