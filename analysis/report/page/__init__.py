"""The report as one page that needs no other file, and the same views as the live page takes them.

Text reaches the page through the template's escaping, or as JSON that the scripts only ever set as text.
"""

import base64
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from analysis.arms import Arm, Store
from analysis.choices import Choices
from analysis.report import drawing
from analysis.report.cells import runs_link
from analysis.report.document import DrillDown, Figure, Prose, Report, Section, Table, as_chosen, slug
from analysis.report.drilldown import differing_settings
from analysis.report.terms import TERMS, TermsMet

_EMBEDDED = (".csv", ".tex", ".pdf")  # the browser draws the SVG itself
_SHOWN = ("title", "said", "columns", "rows", "step")
_A_DIFFERENCE = re.compile(r"(?<![\w.])[+−]?\d+\.\d+ [^\[\]();]+?(?: \[[^\[\]]+\]|(?=[);]))")


class Views:
    """Writes views, and gathers what their scripts need: the charts, and what each number opens."""

    def __init__(self, choices: Choices, store: Store) -> None:
        self._choices, self._store = choices, store
        self._reader, self._opens = TermsMet(), dict[str, DrillDown]()
        self.data: dict[str, dict[str, Any]] = {
            name: {} for name in ("charts", "numbers", "arms", "settings")
        }

    def render(self, template: str, **context: Any) -> str:
        return _environment().get_template(template).render(views=self, terms=TERMS, **context)

    def begin(self, *sections: Section) -> str:
        """Starts a view, which explains its terms anew, since a reader may enter at any."""
        self._reader = TermsMet()
        return self.within(*sections)

    def within(self, *sections: Section) -> str:
        """Says whose differences the text that follows may give."""
        self._opens = {words: opens for section in sections for words, opens in section.opens.items()}
        return ""

    def text(self, text: str) -> Markup:
        """Escapes a text, and links differences to their drill-downs and new terms to their meanings."""
        parts, start = [], 0
        for match in _A_DIFFERENCE.finditer(text):
            if match[0] in self._opens:
                link = Markup('<a class="opens" href="#{}">{}</a>').format(
                    self.opens(self._opens[match[0]]), match[0]
                )
                parts += [self.explained(text[start : match.start()]), link]
                start = match.end()
        return Markup().join([*parts, self.explained(text[start:])])

    def explained(self, text: str) -> Markup:
        link = Markup('<a class="term" href="#{}" title="{}">{}</a>')
        return Markup().join(
            link.format(term.anchor, term.meaning, words) if term else escape(words)
            for words, term in self._reader.pieces(text)
        )

    def shown(self, table: Table, section: Section) -> Table:
        """The table as the page has it. A sweep's shows what it lacks, and a paper's only what was run."""
        return as_chosen(table if section.answer else table.as_far_as_run(), self._choices)

    def chart(self, figure: Figure) -> str:
        self.data["charts"][figure.name] = json.loads(json.dumps(figure.chart, default=self.opens))
        return figure.name

    def opens(self, drill_down: DrillDown) -> str:
        """Gathers a drill-down for the scripts, and gives its anchor."""
        if drill_down.name not in self.data["numbers"]:
            keys = [self._arm(arm) for arm in drill_down.arms]
            if (pair := "\n".join(keys)) not in self.data["settings"]:
                self.data["settings"][pair] = differing_settings(drill_down.arms) if keys[1:] else []
            shown = {part: getattr(drill_down, part) for part in _SHOWN}
            self.data["numbers"][drill_down.name] = shown | {"arms": keys}
        return drill_down.name

    def _arm(self, arm: Arm) -> str:
        if arm.key not in self.data["arms"]:
            runs = [
                {"seed": run.seed, "wandb": self._store.wandb(run.folder)}
                | {"steps": {step: [path, run.status(step)] for step, path in run.paths.items()}}
                for run in arm.runs
            ]
            self.data["arms"][arm.key] = {"title": arm.title, "link": runs_link(arm), "runs": runs}
        return arm.key


def html_page(report: Report, choices: Choices, store: Store, files: Mapping[str, bytes]) -> str:
    views = Views(choices, store)
    body = views.render("views.html", report=report, live=None)
    unshown = {f"tables/{block.name}" for block in report.unshown if isinstance(block, Table)}
    embedded = {
        name: base64.b64encode(content).decode() if name.endswith(".pdf") else content.decode()
        for name, content in files.items()
        # The library orders a second font at random, so such a PDF stays beside the page.
        if name.endswith(_EMBEDDED) and name[:-4] not in unshown and content.count(b"/FontFile") < 2
    }
    return whole_page(report.title, body, views.data | {"files": embedded}, live=False)


def whole_page(title: str, body: str, data: Mapping[str, Any], *, live: bool) -> str:
    page = _environment().get_template("page.html")
    return page.render(title=title, body=Markup(body), data=data, vega=Markup(drawing.script()), live=live)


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
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.tests["prose"] = lambda block: isinstance(block, Prose)
    return environment
