"""What a report is made of. All text here is plain; each form escapes it as it writes."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from analysis.sweeps import Arm

LETTERS_IN_A_LINE = 28
NOT_RUN = "not run"
CUT = "†"
CUT_NOTE = (
    f"{CUT} The interval runs past the end of its scale, and is cut there: its few seeds disagree widely."
)
Chart = dict[str, Any]  # a Vega-Lite specification


@dataclass(frozen=True, eq=False)
class Behind:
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
        """It holds no score, so a link to it outlives another seed."""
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
    behind: Behind | None = None
    share: float | None = None  # of a run, drawn as a bar

    @property
    def is_prose(self) -> bool:
        """Long enough that it should wrap."""
        return (
            self.tone not in ("number", "code") and max(len(self.text), len(self.detail)) > LETTERS_IN_A_LINE
        )

    @property
    def aside(self) -> str:
        """The detail, for forms that set it on the same line."""
        return self.detail if not self.detail or self.detail.startswith("[") else f"({self.detail})"


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)  # notes that only a table on its own needs
    folded: bool = False  # closed when the page opens
    grouped: int = 0  # in this many first columns, a value that repeats is printed once

    def __post_init__(self) -> None:
        cut = any(f"]{CUT}" in cell.text + cell.detail for row in self.rows for cell in row)
        if cut and CUT_NOTE not in self.notes:
            vars(self)["notes"] = [*self.notes, CUT_NOTE]

    @property
    def footnotes(self) -> list[str]:
        """All that must stand under the table when it is on its own."""
        return [*self.notes, *self.context]

    def shown_rows(self) -> list[list[Cell]]:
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
        """Without the rows and columns that have nothing of ours to show but that they were not run."""

        def is_unrun(cells: Sequence[Cell]) -> bool:
            return any(c.text == NOT_RUN for c in cells) and not any(c.tone == "number" for c in cells)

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
    warnings: list[str] = field(default_factory=list)
    folded: bool = False


@dataclass(frozen=True)
class Prose:
    heading: str = ""
    paragraphs: list[str] = field(default_factory=list)
    bullets: list[str] = field(default_factory=list)
    tone: str = ""


Block = Table | Figure | Prose


@dataclass(frozen=True)
class Answer:
    """What one sweep finds, in one sentence, with what a reader must set it against."""

    section: str
    question: str
    sentence: str
    floor: str
    limit: str
    is_settled: bool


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
    opens: Mapping[str, Behind] = field(default_factory=dict)  # by the words in which a sentence gives it


@dataclass(frozen=True)
class Finding:
    title: str
    sentences: list[str]
    section: str


@dataclass(frozen=True)
class Report:
    title: str
    scope: str
    findings: list[Finding]
    cautions: list[str]
    sections: list[Section]
    refused: dict[str, str] = field(default_factory=dict)  # by sweep, why it is left out
    warnings: list[str] = field(default_factory=list)  # the cautions that stand before any finding
    notices: list[str] = field(default_factory=list)  # the other cautions, in brief
    leading: list[Section] = field(default_factory=list)  # the sweeps on the first screen
    figure: Figure | None = None  # the main one, from one of the sections
    unshown: list[Block] = field(default_factory=list)  # the papers' tables whose arms have not run

    @property
    def read_with_care(self) -> list[str]:
        return self.notices

    @classmethod
    def refusing(cls, title: str, why: str) -> "Report":
        """A report that says only why there is none."""
        return cls(title, "", [], [], [], warnings=[why])

    @property
    def blocks(self) -> list[Table | Figure]:
        every = [*(block for section in self.sections for block in section.blocks), *self.unshown]
        return [block for block in every if not isinstance(block, Prose)]


def slug(name: str) -> str:
    """Safe as a file name, an anchor and a LaTeX label, and different for different names."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return plain if plain == name else f"{plain or 'x'}-{digest}"
