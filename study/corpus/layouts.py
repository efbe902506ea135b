"""Finds the documents among the lines of plain text."""

import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from study.corpus.sentences import clean, ends_sentence, split_sentences
from study.corpus.separators import Separator
from study.errors import StudyError

MAX_DOCUMENT_CHARACTERS = 20_000_000
WIKITEXT_TITLE = re.compile(r"\s*= ?[^=\s].*(?<![=\s]) ?=\s*$")
WIKITEXT_HEADING = re.compile(r"\s*=.*=\s*$")
WIKITEXT_JOINER = re.compile(r" @([-.,])@ ")
DOC_OPENING = re.compile(r'\s*<doc\b(?=[^>]*\bid=)(?:.*?\btitle="(.*?)")?.*>\s*$')
WIKI40B_MARK = re.compile(r"_START_(ARTICLE|SECTION|PARAGRAPH)_")
WIKI40B_BYTES = re.compile(r"""b['"](?:\\n)?(_START_ARTICLE_.*)['"]\s*$""")  # TensorFlow's, saved by `str`
CONLLU_OPENING = re.compile(r"\s*#\s*(newdoc\b|(newdoc_id|sent_id|global\.columns)\s*=)")
CONLLU_COMMENT = re.compile(r"\s*#\s*(newdoc|newpar|[\w.:-]+(?=\s*=))\s*=?(.*)")

DESCRIPTIONS = {
    "blank-lines": "a blank line ends a document",
    "two-blank-lines": "one blank line ends a paragraph, and two end a document",
    "lines": "each line is a document",
    "files": "each file is a document, and a blank line ends a paragraph",
    "wikitext": "the text is WikiText: ` = Title = ` begins a document, and titles and headings are dropped",
    "wikiextractor": "the text is WikiExtractor's: <doc> begins a document, and titles are dropped",
    "wiki40b": "the text is Wiki-40B: _START_ARTICLE_ begins a document, and titles and headings are dropped",
    "conllu": "the text has CoNLL-U's comments: `# newdoc` begins a document, and annotations are dropped",
    "running-text": "nothing separates documents, so the text is cut into stretches of about equal length. "
    "These suit the packed formats, but not pair losses",
}
STRETCHES = 50  # into which running text is cut, as far as the next line allows
STRETCH_CHARACTERS = (500, 20_000)  # least and most
SENTENCE_GAP = re.compile(r"(?<=[^\W\d_]{4}[.!?]) |(?<= [.!?]) |(?<=[。！？])(?=\w)")

# Each layout turns lines into lines of text and this mark, which comes between documents.
BOUNDARY = None
Marked = Iterator[tuple[int, str | None]]


def documents_in(
    lines: Iterable[str], layout: str, where: str, separator: Separator | None = None
) -> Iterator[tuple[str, str]]:
    """Each document's place and text. `where` and a number make a place, as in `a.txt, line`."""
    held: list[str] = []
    size = first = 0
    marked = _separated(_LAYOUTS[layout](lines), separator) if separator else _LAYOUTS[layout](lines)
    for number, line in itertools.chain(marked, [(0, BOUNDARY)]):
        if line is BOUNDARY:
            if held:
                yield f"{where} {first}", "".join(held)
            held, size = [], 0
        elif held or line.strip():
            first = first if held else number
            held.append(line)
            size += len(line)
            if size > MAX_DOCUMENT_CHARACTERS:
                raise TooLong(f"{where} {first}")


class TooLong(StudyError):
    def __init__(self, place: str) -> None:
        super().__init__(
            f"{place}: this document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
            "If it is really many documents, set corpus.layout to what separates them, or to `running-text`."
        )


def peek(lines: Iterable[str], characters: int) -> tuple[list[str], Iterator[str]]:
    """The first lines, and all of them."""
    head, size, rest = [], 0, iter(lines)
    for line in rest:
        head.append(line)
        if (size := size + len(line)) > characters:
            break
    return head, itertools.chain(head, rest)


def marked_layout(head: Sequence[str]) -> str:
    """The layout that a file's first lines declare by their markup, if any."""
    filled = [line for line in head if line.strip()]
    if any(DOC_OPENING.match(line[:2000]) for line in filled[:3]):
        return "wikiextractor"
    if any(WIKI40B_MARK.match(line.lstrip()) or WIKI40B_BYTES.match(line) for line in filled[:3]):
        return "wiki40b"
    if any(map(CONLLU_OPENING.match, filled[:3])):
        return "conllu"
    if any(WIKITEXT_TITLE.match(line) for line in filled[:2] if len(line) < 500 and line.count("\n") <= 1):
        return "wikitext"
    return ""


def likely_layout(head: Sequence[str]) -> str:
    """The likeliest reading of one unmarked file that holds many documents."""
    runs = [(filled, list(run)) for filled, run in itertools.groupby(head, lambda line: bool(line.strip()))]
    blocks = [run for filled, run in runs if filled]
    gaps = [len(run) for filled, run in runs[1:-1] if not filled]
    lines = [line.strip() for block in blocks for line in block]
    finished = sum(map(ends_sentence, lines)) > 0.7 * len(lines)
    if not gaps:
        sample = [clean(line[:2000]) for line in lines[:100]]
        several = sum(len(split_sentences(line)[0]) > 1 for line in sample)
        return "lines" if finished and several > len(sample) / 2 else "blank-lines"
    if finished and len(lines) >= 2 * len(blocks):  # a sentence or a paragraph a line
        return "blank-lines"
    wide = sum(gap > 1 for gap in gaps)
    return "two-blank-lines" if 5 <= wide < gaps.count(1) else "blank-lines"


def has_gaps(head: Sequence[str]) -> bool:
    """Whether a blank line lies between two lines of text."""
    return (
        len([filled for filled, _ in itertools.groupby(head, lambda line: bool(line.strip())) if filled]) > 1
    )


def _separated(marked: Marked, separator: Separator) -> Marked:
    for number, line in marked:
        first, *others = [BOUNDARY] if line is BOUNDARY else separator.pattern.split(line)
        yield number, first
        for part in others:
            yield from ((number, BOUNDARY), (number, part))


def _blank_lines(needed: int) -> Callable[[Iterable[str]], Marked]:
    def mark(lines: Iterable[str]) -> Marked:
        blanks = 0
        for number, line in enumerate(lines, 1):
            blanks = 0 if line.strip() else blanks + 1
            yield number, BOUNDARY if blanks >= needed else line

    return mark


def _lines(lines: Iterable[str]) -> Marked:
    for number, line in enumerate(lines, 1):
        yield number, line
        yield number, BOUNDARY


def _running_text(lines: Iterable[str]) -> Marked:
    """Cut stretches. Each ends with the first sentence that fills it, or else at twice its length."""
    least, most = STRETCH_CHARACTERS
    head, lines = peek(lines, STRETCHES * most)
    length = min(max(sum(map(len, head)) // STRETCHES, least), most)
    held = 0
    for number, line in enumerate(lines, 1):
        for part in _parts(line, length):
            yield number, part
            held += len(part)
            if held >= 2 * length or (held >= length and ends_sentence(part.rstrip())):
                yield number, BOUNDARY
                held = 0


def _parts(line: str, length: int) -> Iterator[str]:
    """Cut a line that is longer than a stretch after a sentence, or failing that after a word."""
    start = 0
    while len(line) - start > 2 * length:
        limit = start + 2 * length
        gap = SENTENCE_GAP.search(line, start + length, limit)
        end = gap.end() if gap else line.find(" ", start + length, limit) + 1 or limit
        yield line[start:end]
        start = end
    yield line[start:]


def _wikitext(lines: Iterable[str]) -> Marked:
    """Begin a document at each title. A title has a blank line beside it, which a table's legend lacks."""
    previous = ""
    for number, (line, following) in enumerate(itertools.pairwise(itertools.chain(lines, [""])), 1):
        if len(line) > 500 or not WIKITEXT_HEADING.match(line):
            yield number, WIKITEXT_JOINER.sub(r"\1", line) + "\n"
        elif WIKITEXT_TITLE.match(line) and not (previous.strip() and following.strip()):
            yield number, BOUNDARY
        previous = line


def _wikiextractor(lines: Iterable[str]) -> Marked:
    title = None
    for number, line in enumerate(lines, 1):
        if opening := DOC_OPENING.match(line[:2000]):
            title = html.unescape(opening[1] or "")
            yield number, BOUNDARY
        elif line.strip() == "</doc>":
            yield number, BOUNDARY
        elif line.strip():
            if html.unescape(line.strip()) != title:
                yield number, unescape_markup(line) + "\n"
            title = None


def _wiki40b(lines: Iterable[str]) -> Marked:
    """The marks may stand on lines of their own, or within a row that holds a whole article."""
    in_title = False
    for number, line in enumerate(lines, 1):
        if escaped := WIKI40B_BYTES.match(line):
            raw = escaped[1].encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
            line = raw.decode(errors="replace")
        parts = ["", *WIKI40B_MARK.split(line)]
        for mark, text in zip(parts[::2], parts[1::2], strict=True):
            if mark:
                in_title = mark != "PARAGRAPH"
                yield number, BOUNDARY if mark == "ARTICLE" else "\n\n"
            if in_title and text.strip():
                in_title, text = False, text.lstrip().partition("\n")[2]
            yield number, text.replace("_NEWLINE_", "\n\n")


def _conllu(lines: Iterable[str]) -> Marked:
    """A treebank has its sentences in `# text`. Without that, the lines between comments are the text."""
    is_treebank = False
    for number, row in enumerate(lines, 1):
        for line in row.splitlines(keepends=True):
            key, value = comment.groups() if (comment := CONLLU_COMMENT.match(line)) else ("", "")
            is_treebank |= key == "text" or line.count("\t") == 9  # a word's ten columns
            if key in ("newdoc", "newpar", "text"):
                yield number, {"newdoc": BOUNDARY, "newpar": "\n\n", "text": f"{value.strip()} "}[key]
            elif not (key or is_treebank):
                yield number, line


def unescape_markup(text: str) -> str:
    """Undo the three escapes that WikiExtractor makes."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


_LAYOUTS: dict[str, Callable[[Iterable[str]], Marked]] = {
    "blank-lines": _blank_lines(1),
    "two-blank-lines": _blank_lines(2),
    "lines": _lines,
    "files": lambda lines: enumerate(lines, 1),
    "wikitext": _wikitext,
    "wikiextractor": _wikiextractor,
    "wiki40b": _wiki40b,
    "conllu": _conllu,
    "running-text": _running_text,
}
