"""Tables and the whole report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from analysis.report.document import Cell, Figure, Report, Table

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", " ".join(text.split()))
    return re.sub("[&<>]", lambda match: _ENTITIES[match[0]], text)


def _paragraph(text: str) -> str:
    """A line that begins like a list must stay a sentence."""
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+=]))", r"\1\\", escape(text))


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_paragraph(sentence)}" for sentence in sentences)


def markdown_table(table: Table, *, alone: bool = True) -> str:
    """A table on its own carries its context, and no links to a page that is not there."""
    rule = ["--:" if numeric else ":--" for numeric in table.numeric_columns()]
    body = [list(_cells(row, linked=not alone)) for row in table.shown_rows()]
    lines = [f"| {' | '.join(row)} |" for row in (map(escape, table.columns), rule, *body)]
    notes = " ".join([*table.notes, *(table.context if alone else [])])
    parts = [f"**{escape(table.title)}**", *_warnings(table.warnings), "\n".join(lines), _paragraph(notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"> **Warning.** {escape(warning)}" for warning in warnings]


def _cells(row: Sequence[Cell], *, linked: bool) -> Iterator[str]:
    """One link in a row to each target keeps the source readable."""
    seen = {""}
    for cell in row:
        text = escape(cell.text)
        if cell.link not in seen and (linked or not cell.link.startswith("#")):
            text = f"[{text}]({quote(cell.link, safe=':/?#=&%')})"
            seen.add(cell.link)
        if cell.anchor and linked:
            text = f'<a id="{cell.anchor}"></a>{text}'
        yield " ".join(filter(None, (text, escape(cell.aside))))


def _figure(figure: Figure) -> str:
    return "\n\n".join(
        [*_warnings(figure.warnings), f"![](figures/{figure.name}.svg)", _paragraph(figure.caption)]
    )


def markdown_report(report: Report) -> str:
    parts = [f"# {escape(report.title)}", _paragraph(report.scope), "## Findings"]
    for finding in report.findings:
        parts += [f"### {escape(finding.title)}", _bullets(finding.sentences)]
    if report.cautions:
        parts += ["### Read with care", _bullets(report.cautions)]
    for section in report.sections:
        parts += [f"## {escape(section.title)}", *map(_paragraph, section.paragraphs)]
        for block in section.blocks:
            parts.append(
                _figure(block) if isinstance(block, Figure) else markdown_table(block, alone=False).strip()
            )
    return "\n\n".join(parts) + "\n"
