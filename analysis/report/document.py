"""What a report is made of. All text here is plain; each form escapes it as it writes."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

LETTERS_IN_A_LINE = 28
CUT = "†"
CUT_NOTE = (
    f"{CUT} The interval runs past the end of its scale, and is cut there: its few seeds disagree widely."
)


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # an interval or a reason, set smaller
    data: dict[str, Any] | None = None  # for CSV and JSON: by the suffix of the column's name
    link: str = ""  # "#anchor", or a W&B address
    anchor: str = ""
    tone: str = ""  # a class of the page's style sheet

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


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    files: dict[str, bytes]  # by suffix
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    paragraphs: list[str]
    blocks: list[Table | Figure] = field(default_factory=list)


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

    @property
    def blocks(self) -> list[Table | Figure]:
        return [block for section in self.sections for block in section.blocks]


def slug(name: str) -> str:
    """Safe as a file name, an anchor and a LaTeX label, and different for different names."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return plain if plain == name else f"{plain or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
