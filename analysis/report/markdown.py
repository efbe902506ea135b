"""Tables, and the report in short, as GitHub-flavoured Markdown."""

import itertools
import re
from collections.abc import Sequence
from urllib.parse import quote

from analysis.choices import Choices
from analysis.report.document import Cell, Prose, Report, Section, Table, as_chosen
from analysis.report.notes import NOTES
from analysis.report.terms import Term, TermsMet

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", " ".join(text.split()))
    return re.sub("[&<>]", lambda match: _ENTITIES[match[0]], text)


def paragraph(text: str) -> str:
    """Escapes a sentence, so that one which begins like a list stays a sentence."""
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+=]))", r"\1\\", escape(text))


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {paragraph(sentence)}" for sentence in sentences)


def markdown_table(table: Table, *, alone: bool = True) -> str:
    """A table with its warnings and, if it stands alone, its title and notes."""
    rule = ["--:" if numeric else ":--" for numeric in table.numeric_columns()]
    body = [list(map(_cell, row)) for row in table.shown_rows()]
    rows = (map(escape, table.columns), rule, *body)
    if not alone:
        notes = dict.fromkeys([*(n for row in table.rows for c in row for n in c.notes), *table.cautions])
        grid = "\n".join(f"|{'|'.join(row)}|" for row in rows)
        return "\n\n".join(filter(None, [*_warnings(table.warnings), grid, _bullets(list(notes))]))
    grid, under = "\n".join(f"| {' | '.join(row)} |" for row in rows), paragraph(" ".join(table.footnotes))
    parts = [f"**{escape(table.title)}**", *_warnings(table.warnings), grid, under]
    return "\n\n".join(filter(None, parts)) + "\n"


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"> **Warning.** {escape(warning)}" for warning in warnings]


def _cell(cell: Cell) -> str:
    text = escape(cell.text)
    if cell.link and not cell.link.startswith("#"):
        text = f"[{text}]({quote(cell.link, safe=':/?#=&%')})"
    return " ".join(filter(None, (text, escape(cell.aside))))


def markdown_report(report: Report, choices: Choices) -> str:
    """The short form: each sweep's answer, its other measures and its main table. The page has the rest."""
    opening = [f"# {escape(report.title)}", paragraph(report.scope), *_warnings(report.warnings)]
    if figure := report.figure:
        opening += [f"![{escape(figure.title)}](figures/{figure.name}.svg)", paragraph(figure.caption)]
    answered = [(view.title, view.answer) for view in report.leading if view.answer]
    opening += [f"**{escape(title)}** {escape(each.text)} {escape(each.limit)}" for title, each in answered]
    parts = [opening, *(_section(section, section in report.leading, choices) for section in report.sections)]
    reader = TermsMet()
    explained = [[*part, _meanings(reader.new_in(" ".join(part)))] for part in parts if part]
    closing = "[The page](index.html) has every table and figure, and what lies behind each number."
    return "\n\n".join(filter(None, [*itertools.chain(*explained), closing])) + "\n"


def _section(section: Section, leads: bool, choices: Choices) -> list[str]:
    tables = [block for block in section.blocks if isinstance(block, Table) and not block.folded]
    shown = [markdown_table(as_chosen(table.as_far_as_run(), choices), alone=False) for table in tables]
    if answer := section.answer:
        said = "" if leads else paragraph(f"{answer.text} {answer.extent}")
        further = [_bullets(block.bullets) for block in section.blocks if isinstance(block, Prose)]
        return [f"## {escape(section.label)}: {escape(section.title)}", said, *further, *shown[:1]]
    if section.group == NOTES:
        return [f"## {NOTES}: {escape(section.title)}", *map(paragraph, section.paragraphs[:1])]
    if section.name in ("next", "claims"):
        return [f"## {escape(section.title)}", *map(paragraph, section.paragraphs), *shown]
    return []


def _meanings(terms: Sequence[Term]) -> str:
    return "\n".join(f"> - **{escape(term.name)}.** {escape(term.meaning)}" for term in terms)
