"""Tables and figures for pdfLaTeX, laid out for a paper in two columns.

A table takes one column if it fits, and otherwise both; one that is wider still continues in another float.
It needs booktabs alone, and shrinks to a narrower line if graphicx is loaded. The widths are estimates, since
TeX need not be installed where the report is made.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from string import Template

from analysis.report.document import Cell, Figure, Table

LINES_IN_A_FLOAT = 44  # a float cannot break across pages
# In points. The narrowest of the usual styles is ACL's, at 219 and 455.
COLUMN, PAGE = 217, 452
GAP = 8  # between columns
WRAPPED = (66, 230)  # the least and the most for a column of prose
SMALL, SCRIPT = 4.65, 4.0  # the width of a digit in the two sizes
_SPECIAL = {
    **{letter: f"\\{letter}" for letter in "&%#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's end these would be read as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    # The usual commands for these three take a bitmap font, of Type 3, unless cm-super is installed.
    "`": r"\`{}",
    "$": r"{\char36}",
    "†": r"$\dagger$",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "→": r"$\rightarrow$",
    "–": r"\textendash{}",
    "“": "``",
    "”": "''",
}
_LONG_WORD = re.compile(r"\S{40}(?=\S)")  # such as a hash, which may break there
_TYPESET = "àáâäçèéêëìíîïñòóôöùúûüÿßæøåœ"  # what the default font encoding can set
_TABLE = Template(r"""\begin{$kind}[tp]
\providecommand{\fittable}[1]{\ifdefined\resizebox$shrunk\else#1\fi}
\centering\small\setlength{\tabcolsep}{${half_gap}pt}
$caption
\smallskip
\fittable{\begin{tabular}{@{}$columns@{}}
\toprule
$header \tabularnewline
\midrule
$body\bottomrule
\end{tabular}}
\par\smallskip\parbox{\linewidth}{\footnotesize\raggedright $notes}
\end{$kind}
""")
_SHRUNK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}"
_FIGURE = Template(r"""\begin{$kind}[tp]
\centering\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{$name.pdf}
\caption{$caption}\label{fig:$name}
\end{$kind}
""")
_DOCUMENT = Template(r"""\documentclass[a4paper,twocolumn]{article}
\usepackage{booktabs,graphicx}
\usepackage[margin=2.5cm,columnsep=0.6cm]{geometry}
\begin{document}
$inputs\end{document}
""")
_FLOATS_A_PAGE = 4  # LaTeX holds only so many at once

Rows = list[list[Cell]]


def latex_table(table: Table) -> str:
    """One float or, for a table that is too wide or too long, several."""
    parts = [(part, rows) for part in _by_width(table) for rows in _by_height(part)]
    notes = _warnings(table.warnings)
    floats = []
    for number, (part, rows) in enumerate(parts, 1):
        if number == 1:
            caption = rf"\caption{{{escape(table.title)}}}\label{{tab:{table.name}}}"
        else:
            caption = rf"\caption{{{escape(table.title)} (continued)}}"
        if number == len(parts):
            notes += map(escape, part.footnotes)
        floats.append(_float(part, rows, caption, notes))
    return "\n".join(floats)


def latex_figure(figure: Figure) -> str:
    """A float that includes the figure's PDF from beside it, for which it needs graphicx."""
    caption = " ".join([escape(f"{figure.title}. {figure.caption}"), *_warnings(figure.warnings)])
    kind = "figure*" if figure.chart["columns"] > 1 else "figure"
    return _FIGURE.substitute(kind=kind, name=figure.name, caption=caption)


def latex_document(tables: Sequence[Table]) -> str:
    """Inputs every table, so that one run of pdflatex in their folder shows them all."""
    inputs = ""
    for number, table in enumerate(tables, 1):
        inputs += rf"\input{{{table.name}.tex}}" + ("\n" if number % _FLOATS_A_PAGE else "\\clearpage\n")
    return _DOCUMENT.substitute(inputs=inputs)


def escape(text: str) -> str:
    """Plain text as LaTeX. A letter that the default font lacks becomes its code point."""
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = _LONG_WORD.sub("\\g<0>\n", letters).split("\n")
    return re.sub("-(?=-)", "-{}", r"\allowbreak{}".join("".join(map(_letter, each)) for each in pieces))


def _letter(letter: str) -> str:
    return _SPECIAL.get(letter, letter) if _can_be_set(letter) else f"(U+{ord(letter):04X})"


def _can_be_set(letter: str) -> bool:
    return letter in _SPECIAL or " " <= letter <= "~" or letter.lower() in _TYPESET


def _float(table: Table, rows: Rows, caption: str, notes: Sequence[str]) -> str:
    kind, widths = _layout(table)
    columns = [
        f"p{{{width:.0f}pt}}" if width else "r" if numeric else "l"
        for width, numeric in zip(widths, table.numeric_columns(), strict=True)
    ]
    headings = (list(map(escape, _halves(title))) for title in table.columns)
    body = (" & ".join(map(_cell, row, columns)) + " \\tabularnewline\\addlinespace[2pt]\n" for row in rows)
    return _TABLE.substitute(
        kind=kind,
        shrunk=_SHRUNK,
        half_gap=GAP // 2,
        caption=caption,
        columns="".join(columns),
        header=" & ".join(map(_stacked, headings, columns)),
        body="".join(body),
        notes="\n".join(notes),
    )


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [rf"\textbf{{Warning.}} {escape(warning)}" for warning in warnings]


def _halves(title: str) -> list[str]:
    """A long heading on two lines, broken at the space nearest its middle."""
    spaces = [match.start() for match in re.finditer(" ", title)]
    if len(title) <= 13 or not spaces:
        return [title]
    middle = min(spaces, key=lambda index: abs(index - len(title) / 2))
    return [title[:middle], title[middle + 1 :]]


def _cell(cell: Cell, column: str) -> str:
    detail = [rf"{{\scriptsize {escape(cell.detail)}}}"] if cell.detail else []
    return _stacked([escape(cell.text), *detail], column)


def _stacked(lines: Sequence[str], column: str) -> str:
    if column.startswith("p"):
        return r"\raggedright " + r"\par ".join(lines)
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[t]{{@{{}}{column}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _by_width(table: Table) -> Iterator[Table]:
    """Cuts a table into parts that fit the page. Each repeats the columns that name the rows."""
    needs, numeric = [least for least, _ in _needs(table)], table.numeric_columns()
    naming = list(range(max(1, min(table.grouped, numeric.index(True) if any(numeric) else 1))))
    parts, taken = list[Table](), list(naming)
    for column in range(len(naming), len(needs)):
        if taken != naming and sum(needs[each] + GAP for each in [*taken, column]) > PAGE:
            parts.append(table.only(taken))
            taken = list(naming)
        taken.append(column)
    for part in [*parts, table.only(taken)]:
        filled = [row for row in part.rows if not parts or any(cell.text for cell in row[len(naming) :])]
        yield replace(part, rows=filled)


def _by_height(table: Table) -> list[Rows]:
    """Cuts a table's rows into parts that fit a float. Each begins with a row in full."""
    _, widths = _layout(table)

    def height(row: Sequence[Cell]) -> int:
        return max(
            sum(math.ceil(_length(*line) / (0.85 * width)) if width else 1 for line in _lines(cell))
            for cell, width in zip(row, widths, strict=True)
        )

    parts: list[Rows] = [[]]
    filled = 0.0
    for full, row in zip(table.rows, table.shown_rows(), strict=True):
        if parts[-1] and filled + height(row) > LINES_IN_A_FLOAT:
            parts.append([])
            filled = 0
        parts[-1].append(row if parts[-1] else full)
        filled += height(parts[-1][-1]) + 0.2
    return parts


def _layout(table: Table) -> tuple[str, list[float]]:
    """Its kind of float, and the widths of the columns that wrap, which share the room. Others have 0."""
    needs = [(least, max(least, min(whole, WRAPPED[1])), whole) for least, whole in _needs(table)]
    needed = sum(least + GAP for least, _, _ in needs) - GAP
    kind, room = ("table", COLUMN) if needed <= COLUMN else ("table*", PAGE)
    share = min(1, max(0, room - needed) / (sum(most - least for least, most, _ in needs) or 1))
    widths = ((least + share * (most - least), whole) for least, most, whole in needs)
    return kind, [width if width < whole - 0.01 else 0 for width, whole in widths]


def _needs(table: Table) -> list[tuple[float, float]]:
    """For each column, its width with the text wrapped and with nothing wrapped. Numbers never wrap."""
    found = []
    for at, (title, numeric) in enumerate(zip(table.columns, table.numeric_columns(), strict=True)):
        lines = [(half, SMALL) for half in _halves(title)]
        lines += [line for row in table.rows for line in _lines(row[at])]
        whole = max(_length(text, size) for text, size in lines)
        word = max((_length(word, size) for text, size in lines for word in text.split()), default=0)
        found.append((whole if numeric else min(whole, max(word, WRAPPED[0]), WRAPPED[1]), whole))
    return found


def _lines(cell: Cell) -> list[tuple[str, float]]:
    """A cell's text and any detail, each with the width of a digit in its size."""
    return [(cell.text, SMALL), (cell.detail, SCRIPT)] if cell.detail else [(cell.text, SMALL)]


def _length(text: str, digit: float) -> float:
    return digit * sum(map(_in_digits, text))


@cache
def _in_digits(letter: str) -> float:
    """A letter's width over a digit's, about as in Computer Modern, which is wider than Times."""
    if not _can_be_set(letter):
        return 9
    if letter in " .,:;'()[]/-fijlrtI":
        return 0.68
    return 1.7 if letter in "+−±=<>#mwMW%&@→" else 1.45 if letter.isupper() else 1.03
