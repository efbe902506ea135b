"""Marks that set documents apart in plain text, such as `<|endoftext|>`. A mark is never text itself."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from study.config.corpus import CorpusSettings

# `</s>` and `<eos>` also end sentences, so they count only on a line of their own.
_ANYWHERE = r"<\|?(?:(?:end|start|begin)_?of_?(?:text|doc|document)|eod)\|?>"
_ALONE = r"</?s>|<\|?(?:eo[st]|bos)\|?>|\[eo[dst]\]|#\s*newdoc(?: id\b.*)?"
_TOKEN = re.compile(rf"{_ANYWHERE}|^\s*(?:{_ALONE})\s*$", re.IGNORECASE)
_BETWEEN_SENTENCES = re.compile(rf"""{_ANYWHERE}\s*$|(?:^|[.!?。"”]\s?){_ANYWHERE}""", re.IGNORECASE)
_HEADING = re.compile(r"^\s*= = = [^=].* = = =\s*$")  # BabyLM's
_HIGHER_HEADING = re.compile(r"\s*(= ){1,2}[^=].* =\s*$")  # among which that is a section of WikiText
_RULE = re.compile(r"([-=*#~_+])( ?\1){2,}|%+|(?i:<\S*(doc|sep|end)\S*>)|[\[_-]\w*(DOC|SEP|END)\w*[\]_-]")
_ENDING = re.compile(r"</s>$|<eos>$")
LEAST_RULES, LEAST_SHARE = 5, 0.01  # of the lines; a rarer one is an ornament


class Separator(NamedTuple):
    example: str
    pattern: re.Pattern[str]


def separator_for(line: str) -> Separator:
    """The separator that a setting gives. A tag also counts within a line, opening or closing."""
    mark = re.sub(r"^</?(?=\w)", "</?", re.escape(line := line.strip()))
    return Separator(line, re.compile(mark if re.fullmatch("<.+>", line) else rf"(?m)^\s*{mark}\s*$"))


def separator_in(head: Sequence[str], settings: CorpusSettings) -> Separator | None:
    if settings.separator.strip():
        return separator_for(settings.separator)
    return find_separator(head) if settings.layout == "auto" else None


def find_separator(head: Sequence[str]) -> Separator | None:
    """The well-known mark that a text's first lines have, if any. Prose about a token is no sign of one."""
    tokens = [line for line in head if ("<" in line or "[" in line or "#" in line) and _TOKEN.search(line)]
    is_alone = any(_TOKEN.fullmatch(line.strip()) for line in tokens)
    if is_alone or sum(len(_BETWEEN_SENTENCES.findall(line)) for line in tokens) > 1:
        return Separator(_TOKEN.findall(tokens[0])[0].strip(), _TOKEN)
    short = [line for line in head if len(line) < 500 and "= " in line]
    headings = list(filter(_HEADING.match, short))
    if headings and not any(map(_HIGHER_HEADING.match, short)):
        return Separator("= = = Title = = =", _HEADING) if headings[1:] or _HEADING.match(head[0]) else None
    return None


def recurring_rule(head: Sequence[str]) -> str:
    """A frequent line such as `-----`, or ending such as `</s>`, which may end a document or only a scene."""
    marks = (_RULE.fullmatch(line[:200]) or _ENDING.search(line[-5:]) for line in map(str.strip, head))
    rules, least = Counter(mark[0] for mark in marks if mark), max(LEAST_RULES, LEAST_SHARE * len(head))
    return next((line for line, count in rules.most_common(1) if count >= least), "")
