"""What a report is made of. All text here is plain; each form escapes it as it writes."""

import hashlib
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from analysis.arms import Arm
from analysis.caveats import MARKS, Caveat, Concern, SplitSeeds, texts
from analysis.choices import Choices
from analysis.papers.evidence import Evidence
from analysis.results import Results
from analysis.words import joined, listed

LETTERS_IN_A_LINE, LETTERS_IN_A_TITLE = 28, 70
_BEFORE_ANY_FINDING = (Concern.LEFT_OUT, Concern.UNUSED_CHOICE, Concern.STALE, Concern.AMENDED)
_IN_FINDINGS = (Concern.ALSO_DIFFERS, Concern.TOOK_OFF, Concern.NAMED_LATE)
Chart = dict[str, Any]  # a Vega-Lite specification


@dataclass(frozen=True, eq=False)
class DrillDown:
    """What a number opens: a row for each seed, and the arms whose settings and records go with it."""

    title: str
    said: list[str]
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    arms: list[Arm] = field(default_factory=list)
    step: str = "pretrain"
    measure: str = ""

    @cached_property
    def name(self) -> str:
        """Its anchor in the page. No score enters it, so a link outlives another seed."""
        named = repr([self.title, self.measure, self.columns, [arm.key for arm in self.arms] or self.said])
        return f"number_{hashlib.sha256(named.encode()).hexdigest()[:10]}"


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # an interval or a reason, set smaller
    data: dict[str, Any] | None = None  # for CSV and JSON: by the suffix of the column's name
    link: str = ""  # "#anchor", or a W&B address
    anchor: str = ""
    tone: str = ""  # a class of the page's style sheet
    drill_down: DrillDown | None = None
    notes: Sequence[str] = ()  # on its interval, which any table that holds it prints
    is_unrun: bool = False  # it says only that the run is lacking
    share: float | None = None  # of a run, drawn as a bar

    @property
    def is_prose(self) -> bool:
        """Whether it is long enough to wrap."""
        return (
            self.tone not in ("number", "code") and max(len(self.text), len(self.detail)) > LETTERS_IN_A_LINE
        )

    @property
    def aside(self) -> str:
        """The detail, for forms that set it on the same line."""
        return self.detail if not self.detail or self.detail.startswith("[") else f"({self.detail})"


@dataclass
class Table:
    name: str
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)  # on how to read it
    context: list[str] = field(default_factory=list)  # more of those, which only a table on its own needs
    caveats: list[Caveat] = field(default_factory=list)  # those of its numbers
    folded: bool = False  # closed when the page opens
    grouped: int = 0  # in this many first columns, a value that repeats is printed once

    def __post_init__(self) -> None:
        of_cells = (note for row in self.rows for cell in row for note in cell.notes)
        self.notes = list(dict.fromkeys([*self.notes, *of_cells]))

    @property
    def warnings(self) -> list[str]:
        """The caveats that stand above it in every form."""
        return texts(self.caveats, *MARKS)

    @property
    def drill_downs(self) -> list[DrillDown]:
        return [cell.drill_down for row in self.rows for cell in row if cell.drill_down]

    @property
    def cautions(self) -> list[str]:
        """The other caveats of the numbers that it holds, which stand under it in every form."""
        held = {"", *(each.measure for each in self.drill_downs)}
        return list(
            dict.fromkeys(c.text for c in self.caveats if c.concern not in MARKS and c.measure in held)
        )

    @property
    def footnotes(self) -> list[str]:
        """All that must stand under the table when it is on its own."""
        return [*self.notes, *self.context, *self.cautions]

    def shown_rows(self) -> list[list[Cell]]:
        """Its rows, with a blank for each value that repeats in the grouped columns."""
        shown = [list(row) for row in self.rows]
        for above, row, target in zip(self.rows, self.rows[1:], shown[1:], strict=False):
            for column in range(self.grouped):
                if (row[column].text, row[column].detail) != (above[column].text, above[column].detail):
                    break
                target[column] = Cell("", tone="ditto")
        return shown

    def numeric_columns(self) -> list[bool]:
        columns = range(len(self.columns))
        return [any(row[column].tone in ("number", "published") for row in self.rows) for column in columns]

    def only(self, columns: Sequence[int]) -> "Table":
        in_place = next((at for at, column in enumerate(columns) if at != column), len(columns))
        return replace(
            self,
            columns=[self.columns[column] for column in columns],
            rows=[[row[column] for column in columns] for row in self.rows],
            grouped=min(self.grouped, in_place),
        )

    def as_far_as_run(self) -> "Table":
        """The table without the rows and columns that have nothing of ours to show, since it was not run."""

        def is_unrun(cells: Sequence[Cell]) -> bool:
            return any(c.is_unrun for c in cells) and not any(c.tone == "number" for c in cells)

        left = replace(self, rows=[row for row in self.rows if not is_unrun(row)])
        columns = range(len(self.columns))
        kept = left.only([column for column in columns if not is_unrun([row[column] for row in left.rows])])
        return replace(kept, rows=[row for row in kept.rows if any(cell.text for cell in row[1:])])


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    chart: Chart
    caveats: list[Caveat] = field(default_factory=list)
    folded: bool = False

    @property
    def warnings(self) -> list[str]:
        return texts(self.caveats, *MARKS)

    @property
    def marked_chart(self) -> Chart:
        """Its chart as a file has it, which travels without the warnings and so is titled with them."""
        title = self.chart.get("title", {"fontSize": 11, "offset": 10, "frame": "bounds"})
        lines = [line for text in self.warnings for line in textwrap.wrap(text, LETTERS_IN_A_TITLE)]
        if not lines:
            return self.chart
        return self.chart | {"title": title | {"text": [*lines, *filter(None, [title.get("text")])]}}


@dataclass(frozen=True)
class Prose:
    heading: str = ""
    paragraphs: list[str] = field(default_factory=list)
    bullets: list[str] = field(default_factory=list)


Block = Table | Figure | Prose


@dataclass(frozen=True)
class Answer:
    """What one sweep finds, with what a reader must set it against."""

    question: str
    sentence: str
    floor: str
    extent: str  # the seeds, size and text of the runs, and the level of the intervals
    caveats: list[Caveat]  # the gravest first
    is_settled: bool

    @property
    def text(self) -> str:
        return joined(self.sentence, self.floor, by=" ")

    @property
    def limit(self) -> str:
        """Its extent, its gravest caveat, and those that are always said."""
        always = texts(self.caveats, Concern.NAMED_LATE, Concern.GENERATED)
        said = [*(caveat.text for caveat in self.caveats[:1]), *always]
        return " ".join([self.extent, *dict.fromkeys(said)])

    @property
    def lines(self) -> list[str]:
        """All of it, as a terminal prints it."""
        return [self.text, self.extent, *(caveat.text for caveat in self.caveats)]


@dataclass(frozen=True, eq=False)
class Section:
    """One view of the page."""

    name: str
    title: str
    paragraphs: list[str]
    blocks: list[Block] = field(default_factory=list)
    group: str = ""  # its heading in the navigation
    label: str = ""  # its name there, if not its title
    answer: Answer | None = None
    opens: Mapping[str, DrillDown] = field(default_factory=dict)  # by the words in which a sentence gives it

    @property
    def sentences(self) -> list[str]:
        """What it says outside its tables and figures."""
        prose = (text for b in self.blocks if isinstance(b, Prose) for text in (*b.paragraphs, *b.bullets))
        return [*(self.answer.lines if self.answer else ()), *self.paragraphs, *prose]


@dataclass(frozen=True)
class Report:
    title: str
    scope: str = ""
    results: Sequence[Results] = ()
    evidence: Sequence[Evidence] = ()  # on the papers' claims
    split_seeds: SplitSeeds = field(default_factory=SplitSeeds)
    findings: list[Section] = field(default_factory=list)  # the views that state some
    caveats: list[Caveat] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # by sweep, why it is left out
    leading: list[Section] = field(default_factory=list)  # the sweeps on the first screen
    figure: Figure | None = None  # the main one, from one of the sections
    unshown: list[Block] = field(default_factory=list)  # the papers' tables whose arms have not run

    @property
    def warnings(self) -> list[str]:
        """The caveats that stand before any finding."""
        return list(dict.fromkeys(texts(self.caveats, *_BEFORE_ANY_FINDING)))

    @property
    def cautions(self) -> list[str]:
        """For `--json`: every caveat in full, but for those that its findings hold."""
        where: dict[str, list[str]] = {}  # sweeps share runs, so each text is given once
        for caveat in (each for each in self.caveats if each.concern not in _IN_FINDINGS):
            where.setdefault(caveat.text, []).append(caveat.sweep)
        return [f"{text} (In {listed(names)}.)" if any(names) else text for text, names in where.items()]

    @property
    def blocks(self) -> list[Table | Figure]:
        every = [*(block for section in self.sections for block in section.blocks), *self.unshown]
        return [block for block in every if not isinstance(block, Prose)]


def as_chosen(table: Table, choices: Choices) -> Table:
    """The table with the columns that the authors chose, after the first, which names the rows."""
    places = {title.casefold(): at for at, title in enumerate(table.columns)}
    names = map(str.casefold, choices.columns.get(table.name, ()))
    chosen = [places[name] for name in names if name in places]
    return table.only(list(dict.fromkeys([0, *chosen]))) if chosen else table


def slug(name: str) -> str:
    """Makes a name safe as a file name, an anchor and a LaTeX label. Different names stay different."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return plain if plain == name else f"{plain or 'x'}-{digest}"
