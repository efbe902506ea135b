"""Brings a document to one form, however it was typed or wrapped: a paragraph a line, single spaces."""

import re
import unicodedata

LINE_BREAK_TAG = re.compile(r"<br\s?/?>", re.IGNORECASE)
BLANK_LINE = re.compile(r"\n\s*\n")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
STRAY = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\u2028\u2029\ufeff\ud800-\udfff]")
SENTENCE_END = re.compile(r"""[.!?…。！？؟।][ "'”’»)\]」』）]*$""")
UNSPACED_SCRIPT = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef“”‘’]")
WRAP_WIDTHS = range(20, 161)


def clean(text: str, *, unwrap: bool = True) -> str:
    text = STRAY.sub(_mend, COLOUR_CODE.sub("", text.replace("\r\n", "\n")))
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


def _mend(stray: re.Match[str]) -> str:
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
