"""The report as one page that needs no other file, and the same views as the live page takes them.

Text reaches the page through the template's escaping, or as JSON that the scripts only ever set as text.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from analysis.arms import Arm
from analysis.caveats import MARKS, SplitSeeds
from analysis.choices import Choices
from analysis.report import drawing
from analysis.report.cells import runs_link
from analysis.report.charts.style import ARM_LEGEND, CONFIG, DASHES, PALETTE, SEED_LEGEND
from analysis.report.document import DrillDown, Figure, Prose, Report, Section, Table, as_chosen, slug
from analysis.report.page import explore
from analysis.report.terms import TERMS, TermsMet

_SHOWN = ("title", "said", "columns", "rows", "step")
_REMS_A_LETTER, _REMS_OF_PADDING = 0.48, 0.7  # in a table's cell


class Views:
    """Writes views, and gathers what their scripts need: the charts, and what each number opens."""

    def __init__(self, choices: Choices) -> None:
        self._choices, self._splits = choices, SplitSeeds()
        self._reader, self._opens = TermsMet(), dict[str, DrillDown]()
        self._warned = set[str]()
        self.data: dict[str, dict[str, Any]] = {
            name: {} for name in ("charts", "numbers", "arms", "settings")
        }

    def render(self, template: str, **context: Any) -> str:
        if report := context.get("report"):
            self._splits = report.split_seeds
        return _environment().get_template(template).render(views=self, terms=TERMS, **context)

    def begin(self, *sections: Section) -> str:
        """Starts a view, which explains its terms anew, since a reader may enter at any."""
        self._reader, self._warned = TermsMet(), set()
        return self.within(*sections)

    def within(self, *sections: Section) -> str:
        """Says whose differences the text that follows may give."""
        self._opens = {words: opens for section in sections for words, opens in section.opens.items()}
        return ""

    def text(self, text: str) -> Markup:
        """Escapes a text, and links differences to their drill-downs and new terms to their meanings."""
        known = sorted((words for words in self._opens if words in text), key=len, reverse=True)
        parts = re.split(rf"(?<![\w.+−])({'|'.join(map(re.escape, known))})(?!\d)", text) if known else [text]
        link = Markup('<a class="opens" href="#{}">{}</a>')
        return Markup().join(
            link.format(self.opens(self._opens[part]), _unbroken(part)) if at % 2 else self.explained(part)
            for at, part in enumerate(parts)
        )

    def is_new(self, warning: str) -> bool:
        """Whether this view has yet to give a warning in full."""
        is_new = warning not in self._warned
        self._warned.add(warning)
        return is_new

    def explained(self, text: str) -> Markup:
        link = Markup('<a class="term" href="#{}" title="{}">{}</a>')
        return Markup().join(
            link.format(term.anchor, term.meaning, words) if term else _unbroken(words)
            for words, term in self._reader.pieces(text)
        )

    def shown(self, table: Table, section: Section) -> Table:
        """The table as the page has it. A sweep's shows what it lacks, and a paper's only what was run."""
        if section.answer and table is not next(each for each in section.blocks if isinstance(each, Table)):
            # What holds for the whole sweep was said under its first table.
            table = replace(table, caveats=[c for c in table.caveats if c.measure or c.concern in MARKS])
        table = as_chosen(table if section.answer else table.as_far_as_run(), self._choices)
        return table.only([at for at in range(len(table.columns)) if any(row[at].text for row in table.rows)])

    def chart(self, figure: Figure) -> str:
        self.data["charts"][figure.name] = json.loads(json.dumps(figure.chart, default=self.opens))
        return figure.name

    def opens(self, drill_down: DrillDown) -> str:
        """Gathers a drill-down for the scripts, and gives its anchor."""
        if drill_down.name not in self.data["numbers"]:
            shown = {part: getattr(drill_down, part) for part in _SHOWN}
            cautions = self._splits.of(drill_down.arms, drill_down.measure)
            shown["said"] = [*drill_down.said, *(caution.text for caution in cautions)]
            self.data["numbers"][drill_down.name] = shown | {"arms": list(map(self._arm, drill_down.arms))}
        return drill_down.name

    def explore(self, report: Report) -> str:
        """Gathers every arm and curve, for Explore."""
        arms, curves = dict[str, Any](), dict[str, Any]()
        for found in report.results:
            for arm in found.sweep.arms:
                arms[arm.key] = explore.arm_entry(found, arm) | {"settings": self._settings(arm)}
                curves |= explore.curves_of(arm)
        style: dict[str, Any] = {"config": CONFIG, "palette": PALETTE, "dashes": DASHES}
        style |= {"armLegend": ARM_LEGEND, "seedLegend": SEED_LEGEND}
        first = report.leading[0].label if report.leading else None
        self.data["explore"] = {"arms": arms, "curves": curves, "style": style, "first": first}
        return ""

    def _arm(self, arm: Arm) -> str:
        name = _digest([arm.key, arm.title])  # a paper's view may give an arm a fuller title
        if name not in self.data["arms"]:
            runs = [
                {"seed": run.seed, "wandb": run.store.wandb(run.folder)}
                | {"steps": {step: [path, run.status(step)] for step, path in run.paths.items()}}
                for run in arm.runs
            ]
            about = {"title": arm.title, "link": runs_link(arm), "settings": self._settings(arm)}
            self.data["arms"][name] = about | {"runs": runs}
        return name

    def _settings(self, arm: Arm) -> dict[str, str]:
        """By step, the name under which its settings are gathered. Many arms share a step's."""
        records = {step: record for run in reversed(arm.runs) for step, record in run.steps.items() if record}
        shown = {step: explore.shown_settings(record.settings) for step, record in records.items()}
        if "pretrain" in records and (corpus := records["pretrain"].details.get("corpus")):
            shown["pretrain"]["corpus"] = corpus  # its settings hold only a digest
        self.data["settings"] |= {_digest(settings): settings for settings in shown.values()}
        return {step: _digest(settings) for step, settings in shown.items()}


def html_page(report: Report, choices: Choices, files: Mapping[str, bytes]) -> str:
    views = Views(choices)
    body = views.render("views.html", report=report, live=None)
    offered = set(re.findall(r'<a href="([^"]+)" download=', body))
    embedded = {
        name: base64.b64encode(content).decode() if name.endswith(".pdf") else content.decode()
        for name, content in files.items()
        # The browser draws an SVG itself. A PDF's second font comes in a random order, so that one stays out.
        if name in offered and not name.endswith(".svg") and content.count(b"/FontFile") < 2
    }
    return whole_page(report.title, body, views.data | {"files": embedded}, live=False)


def whole_page(title: str, body: str, data: Mapping[str, Any], *, live: bool) -> str:
    page = _environment().get_template("page.html")
    return page.render(title=title, body=Markup(body), data=data, vega=Markup(drawing.script()), live=live)


def _unbroken(text: str) -> Markup:
    """Escapes a text, and keeps each of its intervals on one line."""
    return Markup(
        re.sub(r"\[[+−\d.]+, [+−\d.]+\]", r'<span class="interval">\g<0></span>', str(escape(text)))
    )


def _is_explored(figure: Figure) -> bool:
    return "explore" in figure.chart.get("usermeta", ())


def _prose_columns(table: Table) -> list[bool]:
    """Which columns hold sentences, and so wrap."""
    return [
        not numeric and any(row[at].is_prose for row in table.rows)
        for at, numeric in enumerate(table.numeric_columns())
    ]


def _least_width(table: Table) -> int:
    """In rems, what a table needs so that no word or number breaks. With less, its rows become cards."""

    def letters(text: str, *, wraps: bool) -> int:
        return (
            max([min(len(text), 10), min(len(text) // 3, 22), *map(len, text.split())])
            if wraps
            else len(text)
        )

    def column(at: int, title: str) -> float:
        cells = (row[at] for row in table.rows)
        widths = [
            share * letters(text, wraps=cell.tone != "number")
            for cell in cells
            for share, text in ((1, cell.text), (0.87, cell.detail))
        ]
        return _REMS_A_LETTER * max([1.1 * letters(title, wraps=True), *widths]) + _REMS_OF_PADDING

    return round(sum(column(at, title) for at, title in enumerate(table.columns)))


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:10]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["anchor"] = lambda heading: slug(heading.lower().replace(" ", "-"))
    environment.filters.update(unbroken=_unbroken, prose_columns=_prose_columns, least_width=_least_width)
    environment.filters["options"] = re.compile(r" (?!\d)").split  # an option keeps its number
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.tests["explored"] = _is_explored
    environment.tests["prose"] = lambda block: isinstance(block, Prose)
    return environment
