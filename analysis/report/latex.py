"""Tables and figures for pdfLaTeX, laid out for a paper in two columns.

A table takes one column if it fits, and otherwise both; one that is wider still continues in another float.
It needs booktabs alone, and shrinks to a narrower line if graphicx is loaded.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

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


def escape(text: str) -> str:
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = _LONG_WORD.sub("\\g<0>\n", letters).split("\n")
    return re.sub("-(?=-)", "-{}", r"\allowbreak{}".join("".join(map(_letter, each)) for each in pieces))


def _letter(letter: str) -> str:
    if letter in _SPECIAL:
        return _SPECIAL[letter]
    return letter if " " <= letter <= "~" or letter.lower() in _TYPESET else f"(U+{ord(letter):04X})"


def latex_table(table: Table) -> str:
    parts = [
        (part, layout, rows)
        for part in _by_width(table)
        for layout in [_layout(part)]
        for rows in _by_height(part, layout[1])
    ]
    return "\n".join(_float(*part, first=at == 0, last=at == len(parts) - 1) for at, part in enumerate(parts))


def _by_width(table: Table) -> Iterator[Table]:
    """Each part repeats the columns that name the rows."""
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


def _by_height(table: Table, widths: Sequence[float]) -> list[list[list[Cell]]]:
    def lines(row: Sequence[Cell]) -> float:
        return max(
            sum(-(-_length(text, size) // (0.85 * width)) if width else 1 for text, size in _lines(cell))
            for cell, width in zip(row, widths, strict=True)
        )

    parts: list[list[list[Cell]]] = [[]]
    filled = 0.0
    for full, row in zip(table.rows, table.shown_rows(), strict=True):
        if parts[-1] and filled + lines(row) > LINES_IN_A_FLOAT:
            parts.append([])
            filled = 0
        parts[-1].append(row if parts[-1] else full)
        filled += lines(parts[-1][-1]) + 0.2
    return parts


def _lines(cell: Cell) -> list[tuple[str, float]]:
    return [(cell.text, SMALL), *[(cell.detail, SCRIPT)] * bool(cell.detail)]


def _length(text: str, digit: float) -> float:
    return digit * sum(map(_in_digits, text))


@cache
def _in_digits(letter: str) -> float:
    """Close to Computer Modern's widths, which are greater than those of Times."""
    if _letter(letter).startswith("(U+"):
        return 9
    if letter in " .,:;'()[]/-fijlrtI":
        return 0.68
    return 1.7 if letter in "+−±=<>#mwMW%&@→" else 1.45 if letter.isupper() else 1.03


def _needs(table: Table) -> list[tuple[float, float]]:
    """For each column, its width with the text wrapped and with nothing wrapped. Numbers never wrap."""
    found = []
    for at, (title, numeric) in enumerate(zip(table.columns, table.numeric_columns(), strict=True)):
        lines = [(half, SMALL) for half in _halves(title)] + [
            each for row in table.rows for each in _lines(row[at])
        ]
        whole = max(_length(text, size) for text, size in lines)
        word = max((_length(word, size) for text, size in lines for word in text.split()), default=0)
        found.append((whole if numeric else min(whole, max(word, WRAPPED[0]), WRAPPED[1]), whole))
    return found


def _layout(table: Table) -> tuple[str, list[float]]:
    """Its kind of float, and the widths of the columns that wrap, which share the room. Others have 0."""
    needs = [(least, max(least, min(whole, WRAPPED[1])), whole) for least, whole in _needs(table)]
    needed = sum(least + GAP for least, _, _ in needs) - GAP
    kind, room = ("table", COLUMN) if needed <= COLUMN else ("table*", PAGE)
    share = min(1, max(0, room - needed) / (sum(most - least for least, most, _ in needs) or 1))
    widths = ((least + share * (most - least), whole) for least, most, whole in needs)
    return kind, [width * (width < whole - 0.01) for width, whole in widths]


def _float(
    table: Table, layout: tuple[str, list[float]], rows: Sequence[Sequence[Cell]], *, first: bool, last: bool
) -> str:
    kind, widths = layout
    kinds = [
        f"p{{{width:.0f}pt}}" if width else "r" if numeric else "l"
        for width, numeric in zip(widths, table.numeric_columns(), strict=True)
    ]
    header = [
        _stacked(list(map(escape, _halves(title))), kind)
        for title, kind in zip(table.columns, kinds, strict=True)
    ]
    body = [" & ".join(map(_cell, row, kinds)) + r" \tabularnewline\addlinespace[2pt]" for row in rows]
    notes = [*_warnings(table.warnings), *map(escape, table.footnotes * last)]
    label = rf"\label{{tab:{table.name}}}" * first
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\providecommand{\fittable}[1]{\ifdefined\resizebox"
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}",
        rf"\centering\small\setlength{{\tabcolsep}}{{{GAP // 2}pt}}",
        rf"\caption{{{escape(table.title)}{' (continued)' * (not first)}}}{label}",
        r"\smallskip",
        rf"\fittable{{\begin{{tabular}}{{@{{}}{''.join(kinds)}@{{}}}}",
        r"\toprule",
        " & ".join(header) + r" \tabularnewline",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\parbox{\linewidth}{\footnotesize\raggedright " + "\n".join(notes) + "}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [rf"\textbf{{Warning.}} {escape(warning)}" for warning in warnings]


def latex_figure(figure: Figure) -> str:
    """It needs graphicx, and the PDF beside it."""
    kind = "figure*" if figure.chart["columns"] > 1 else "figure"
    caption = " ".join([escape(f"{figure.title}. {figure.caption}"), *_warnings(figure.warnings)])
    lines = [
        rf"\begin{{{kind}}}[tp]",
        rf"\centering\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{{figure.name}.pdf}}",
        rf"\caption{{{caption}}}\label{{fig:{figure.name}}}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _halves(title: str) -> list[str]:
    """A long heading on two lines, broken at the space nearest its middle."""
    spaces = [match.start() for match in re.finditer(" ", title)]
    if len(title) <= 13 or not spaces:
        return [title]
    middle = min(spaces, key=lambda index: abs(index - len(title) / 2))
    return [title[:middle], title[middle + 1 :]]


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
        r"\documentclass[a4paper,twocolumn]{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\usepackage[margin=2.5cm,columnsep=0.6cm]{geometry}",
    ]
    lines.append(r"\begin{document}")
    for index, table in enumerate(tables, 1):
        # LaTeX holds only so many floats at once.
        lines.append(rf"\input{{{table.name}.tex}}" + r"\clearpage" * (index % 4 == 0))
    return "\n".join([*lines, r"\end{document}"]) + "\n"
