"""Tables for pdfLaTeX. They need booktabs alone, and shrink to the line's width if graphicx is loaded."""

import re
import unicodedata
from collections.abc import Sequence

from analysis.report.document import LETTERS_IN_A_LINE, Cell, Table

LINES_IN_A_FLOAT = 44  # a float cannot break across pages
WIDEST_COLUMN = 4.6  # cm
_SPECIAL = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's end these would be read as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "†": r"\dag{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "→": r"$\rightarrow$",
    "–": r"\textendash{}",
    "“": "``",
    "”": "''",
}
_TYPESET = "àáâäçèéêëìíîïñòóôöùúûüÿßæøåœ"  # what the default font encoding can set


def escape(text: str) -> str:
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_letter, letters)))


def _letter(letter: str) -> str:
    if letter in _SPECIAL:
        return _SPECIAL[letter]
    return letter if " " <= letter <= "~" or letter.lower() in _TYPESET else f"(U+{ord(letter):04X})"


def latex_table(table: Table) -> str:
    shown, letters = table.shown_rows(), int(LETTERS_IN_A_LINE * _wrapping_width(table) / WIDEST_COLUMN)
    parts: list[list[list[Cell]]] = [[]]
    for full, row in zip(table.rows, shown, strict=True):
        if parts[-1] and sum(_lines(each, letters) for each in [*parts[-1], row]) > LINES_IN_A_FLOAT:
            parts.append([])
        parts[-1].append(row if parts[-1] else full)
    return "\n".join(_float(table, rows, continued=index > 0) for index, rows in enumerate(parts))


def _lines(row: Sequence[Cell], letters: int) -> int:
    return max(1 + len(f"{cell.text} {cell.detail}") // letters + bool(cell.detail) for cell in row)


def _float(table: Table, rows: Sequence[Sequence[Cell]], *, continued: bool) -> str:
    kinds = _column_kinds(table)
    header = [_stacked(_halves(title), kind) for title, kind in zip(table.columns, kinds, strict=True)]
    body = [" & ".join(map(_cell, row, kinds)) + r" \tabularnewline\addlinespace[2pt]" for row in rows]
    warnings = [rf"\textbf{{Warning.}} {escape(warning)}" for warning in table.warnings]
    notes = [*warnings, *map(escape, [*table.notes, *table.context])]
    label = "" if continued else rf"\label{{tab:{table.name}}}"
    lines = [
        r"\begin{table}[htbp]",
        r"\providecommand{\fittable}[1]{\ifdefined\resizebox"
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}",
        r"\centering\small",
        rf"\caption{{{escape(table.title)}{' (continued)' * continued}}}{label}",
        r"\smallskip",
        rf"\fittable{{\begin{{tabular}}{{{''.join(kinds)}}}",
        r"\toprule",
        " & ".join(header) + r" \tabularnewline",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\parbox{\linewidth}{\footnotesize " + "\n".join(notes) + "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _wrapping_width(table: Table) -> float:
    wrapping = sum(any(cell.is_prose for cell in column) for column in zip(*table.rows, strict=True))
    return min(WIDEST_COLUMN, 11 / max(wrapping, 1))


def _column_kinds(table: Table) -> list[str]:
    wrapping = [any(cell.is_prose for cell in column) for column in zip(*table.rows, strict=True)]
    width = _wrapping_width(table)
    return [
        f"p{{{width:.1f}cm}}" if wraps else "r" if numeric else "l"
        for wraps, numeric in zip(wrapping, table.numeric_columns(), strict=True)
    ]


def _halves(title: str) -> list[str]:
    """A long heading on two lines, broken at the space nearest its middle."""
    spaces = [match.start() for match in re.finditer(" ", title)]
    if len(title) <= 13 or not spaces:
        return [escape(title)]
    middle = min(spaces, key=lambda index: abs(index - len(title) / 2))
    return [escape(title[:middle]), escape(title[middle:])]


def _cell(cell: Cell, kind: str) -> str:
    detail = [rf"{{\scriptsize {escape(cell.detail)}}}"] if cell.detail else []
    return _stacked([escape(cell.text), *detail], kind)


def _stacked(lines: Sequence[str], kind: str) -> str:
    if kind.startswith("p"):
        return r"\raggedright " + r"\par ".join(lines)
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[t]{{@{{}}{kind}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def latex_document(tables: Sequence[Table]) -> str:
    """Inputs every table, so that one run of pdflatex in their folder shows them all."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\usepackage[margin=2cm]{geometry}",
    ]
    lines.append(r"\begin{document}")
    for index, table in enumerate(tables, 1):
        # LaTeX holds only so many floats at once.
        lines.append(rf"\input{{{table.name}.tex}}" + r"\clearpage" * (index % 4 == 0))
    return "\n".join([*lines, r"\end{document}"]) + "\n"
