"""Tables and figures for pdfLaTeX, laid out for a paper in two columns.

A table takes one column if it fits, and otherwise both. A large one takes smaller type, and only one that is
too long or wide even so continues in another float. It needs booktabs alone, and shrinks to a narrower line
if graphicx is loaded. The sizes are estimates, since TeX need not be installed where the report is made.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, reduce
from string import Template
from typing import NamedTuple

from analysis.report.document import Cell, Figure, Table

# In points. The narrowest of the usual styles is ACL's, at 219 and 455.
COLUMN, PAGE = 217, 452
HEIGHT = 630  # of a float without its caption, since it cannot break across pages
GAP = 8  # between columns
WRAPPED = (66, 230)  # the least and the most for a column of prose


class Type(NamedTuple):
    command: str
    digit: float  # its width
    line: float  # its height


SMALL, DETAIL = Type(r"\small", 4.65, 11), 4.0  # with the width of a digit in a cell's detail
# At these sizes a detail can be no smaller than its text, so it is slanted.
SMALLER = (
    Type(r"\scriptsize\let\scriptsize\slshape", 4.0, 8),
    Type(r"\fontsize{6}{7}\selectfont\let\scriptsize\slshape", 3.7, 7),
)
_MATH = dict(
    re.findall(
        r"(\S):(\S+)",
        r"α:\alpha β:\beta γ:\gamma δ:\delta ε:\varepsilon ϵ:\epsilon ζ:\zeta η:\eta θ:\theta ι:\iota "
        r"κ:\kappa λ:\lambda μ:\mu µ:\mu ν:\nu ξ:\xi ο:o π:\pi ρ:\rho ς:\varsigma σ:\sigma τ:\tau "
        r"υ:\upsilon φ:\varphi ϕ:\phi χ:\chi ψ:\psi ω:\omega Γ:\Gamma Δ:\Delta Θ:\Theta Λ:\Lambda Ξ:\Xi "
        r"Π:\Pi Σ:\Sigma Υ:\Upsilon Φ:\Phi Ψ:\Psi Ω:\Omega −:- ±:\pm ×:\times ÷:\div ·:\cdot ≤:\leq ≥:\geq "
        r"≠:\neq ≈:\approx ∼:\sim ≡:\equiv ≪:\ll ≫:\gg ∝:\propto ∞:\infty √:\surd ∑:\Sigma ∂:\partial "
        r"∇:\nabla ∈:\in ∩:\cap ∪:\cup ⊂:\subset ⊕:\oplus ⊗:\otimes ¬:\neg ℓ:\ell →:\rightarrow ←:\leftarrow "
        r"↔:\leftrightarrow ⇒:\Rightarrow ↑:\uparrow ↓:\downarrow °:^\circ ′:' •:\bullet "
        r"†:\dagger ‡:\ddagger",
    )
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_SPECIAL = {
    **{letter: f"${command}$" for letter, command in _MATH.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),  # TeX has one shape for each pair
    **{letter: f"\\{letter}" for letter in "&%#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's end these would be read as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    # The usual commands for these two take a bitmap font, of Type 3, unless cm-super is installed.
    "`": r"\`{}",
    "$": r"{\char36}",
    "–": r"\textendash{}",
    "“": "``",
    "”": "''",
}
_LONG_WORD = re.compile(r"\S{40}(?=\S)")  # such as a hash, which may break there
_TYPESET = "àáâäçèéêëìíîïñòóôöùúûüÿßæøåœłı‘’—…¡¿"  # what the default font encoding can set
_TABLE = Template(r"""\begin{$kind}[tp]
\providecommand{\fittable}[1]{\ifdefined\resizebox$shrunk\else#1\fi}
\centering\small\setlength{\tabcolsep}{${half_gap}pt}
$caption
\smallskip
\fittable{{$size\begin{tabular}{@{}$columns@{}}
\toprule
$header \tabularnewline
\midrule
$body\bottomrule
\end{tabular}}}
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
    tried = ((size, _parts(table, size)) for size in (SMALL, *SMALLER))
    size, parts = next((each for each in tried if len(each[1]) == 1), None) or (SMALL, _parts(table, SMALL))
    notes = _warnings(table.warnings)
    floats = []
    for number, (part, rows) in enumerate(parts, 1):
        if number == 1:
            caption = rf"\caption{{{escape(table.title)}}}\label{{tab:{table.name}}}"
        else:
            caption = rf"\caption{{{escape(table.title)} (continued)}}"
        if number == len(parts):
            notes += map(escape, part.footnotes)
        floats.append(_float(part, size, rows, caption, notes))
    return "\n".join(floats)


def latex_figure(figure: Figure) -> str:
    """A float that includes the figure's PDF from beside it, for which it needs graphicx."""
    caption = " ".join([escape(f"{figure.title}. {figure.caption}"), *_warnings(figure.warnings)])
    is_wide = figure.chart["columns"] > 1 or "narrow" in figure.chart.get("usermeta", ())
    return _FIGURE.substitute(kind="figure*" if is_wide else "figure", name=figure.name, caption=caption)


def latex_document(tables: Sequence[Table]) -> str:
    """Inputs every table, so that one run of pdflatex in their folder shows them all."""
    inputs = ""
    for number, table in enumerate(tables, 1):
        inputs += rf"\input{{{table.name}.tex}}" + ("\n" if number % _FLOATS_A_PAGE else "\\clearpage\n")
    return _DOCUMENT.substitute(inputs=inputs)


def escape(text: str) -> str:
    """Plain text as LaTeX. A letter that the document's fonts lack becomes its code point."""
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = _LONG_WORD.sub("\\g<0>\n", letters).split("\n")
    return re.sub("-(?=-)", "-{}", r"\allowbreak{}".join("".join(map(_letter, each)) for each in pieces))


def _letter(letter: str) -> str:
    if letter in _SPECIAL or " " <= letter <= "~" or letter.lower() in _TYPESET:
        return _SPECIAL.get(letter, letter)
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if accents and base.isascii() and all(accent in _ACCENTS for accent in accents):
        return reduce(lambda inner, accent: rf"\{_ACCENTS[accent]}{{{inner}}}", accents, base)
    if shift := {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(letter).partition(" ")[0]):
        return rf"${shift}{{\mbox{{\tiny {escape(unicodedata.normalize('NFKC', letter))}}}}}$"
    code = f"{ord(letter):04X}"
    # \Uchar is defined under XeLaTeX and LuaLaTeX, whose fonts may have any letter.
    return (
        rf'\ifdefined\Uchar\iffontchar\font"{code} \char"{code}{{}}\else(U+{code})\fi\else(U+{code})\fi{{}}'
    )


def _float(table: Table, size: Type, rows: Rows, caption: str, notes: Sequence[str]) -> str:
    kind, widths = _layout(table, size)
    columns = [
        f"p{{{width:.0f}pt}}" if width else "r" if numeric else "l"
        for width, numeric in zip(widths, table.numeric_columns(), strict=True)
    ]
    headings = (list(map(escape, _heading(title))) for title in table.columns)
    body = (" & ".join(map(_cell, row, columns)) + " \\tabularnewline\\addlinespace[2pt]\n" for row in rows)
    return _TABLE.substitute(
        kind=kind,
        size=size.command,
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


def _heading(title: str) -> list[str]:
    """A heading in short lines, so that it seldom widens its column."""
    return textwrap.wrap(title, max(12, len(title) // 3), break_long_words=False, break_on_hyphens=False) or [
        ""
    ]


def _cell(cell: Cell, column: str) -> str:
    detail = [rf"{{\scriptsize {escape(cell.detail)}}}"] if cell.detail else []
    return _stacked([escape(cell.text), *detail], column)


def _stacked(lines: Sequence[str], column: str) -> str:
    if column.startswith("p"):
        return r"\raggedright " + r"\par ".join(lines)
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[t]{{@{{}}{column}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _parts(table: Table, size: Type) -> list[tuple[Table, Rows]]:
    return [(part, rows) for part in _by_width(table, size) for rows in _by_height(part, size)]


def _by_width(table: Table, size: Type) -> Iterator[Table]:
    """Cuts a table into parts that fit the page. Each repeats the columns that name the rows."""
    needs, numeric = [least for least, _ in _needs(table, size)], table.numeric_columns()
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


def _by_height(table: Table, size: Type) -> list[Rows]:
    """Cuts a table's rows into parts that fit a float. Each begins with a row in full."""
    kind, widths = _layout(table, size)

    def lines(text: str, digit: float, width: float) -> int:
        length = _length(text, digit)
        return len(textwrap.wrap(text, max(1, int(len(text) * width / length)))) if length > width > 0 else 1

    def height(row: Sequence[Cell]) -> float:
        cells = zip(row, widths, strict=True)
        return 2 + size.line * max(
            sum(lines(*line, width) for line in _lines(cell, size)) for cell, width in cells
        )

    notes = _length(" ".join([*table.warnings, *table.footnotes]), SMALL.digit) / (
        COLUMN if kind == "table" else PAGE
    )
    room = (
        HEIGHT
        - size.line * max(len(_heading(title)) for title in table.columns)
        - min(10 * notes, HEIGHT / 2)
    )
    parts: list[Rows] = [[]]
    filled = 0.0
    for full, row in zip(table.rows, table.shown_rows(), strict=True):
        if parts[-1] and filled + height(row) > room:
            parts.append([])
            filled = 0
        parts[-1].append(row if parts[-1] else full)
        filled += height(parts[-1][-1])
    return parts


def _layout(table: Table, size: Type) -> tuple[str, list[float]]:
    """Its kind of float, and the widths of the columns that wrap, which share the room. Others have 0."""
    needs = [(least, max(least, min(whole, WRAPPED[1])), whole) for least, whole in _needs(table, size)]
    needed = sum(least + GAP for least, _, _ in needs) - GAP
    kind, room = ("table", COLUMN) if needed <= COLUMN else ("table*", PAGE)
    spare, wanted = max(0, room - needed), [most - least for least, most, _ in needs]
    if spare < sum(wanted):  # the column with the most to say gets the most
        said = [sum(len(row[at].text + row[at].detail) for row in table.rows) + 1 for at in range(len(needs))]
        weights = [want * letters**2 for want, letters in zip(wanted, said, strict=True)]
        wanted = [
            min(want, spare * weight / sum(weights)) for want, weight in zip(wanted, weights, strict=True)
        ]
    widths = ((least + more, whole) for (least, _, whole), more in zip(needs, wanted, strict=True))
    return kind, [width if width < whole - 0.01 else 0 for width, whole in widths]


def _needs(table: Table, size: Type) -> list[tuple[float, float]]:
    """For each column, its width with the text wrapped and with nothing wrapped. Numbers never wrap."""
    found = []
    for at, (title, numeric) in enumerate(zip(table.columns, table.numeric_columns(), strict=True)):
        lines = [(line, size.digit) for line in _heading(title)]
        lines += [line for row in table.rows for line in _lines(row[at], size)]
        whole = max(_length(text, digit) for text, digit in lines)
        word = max((_length(word, digit) for text, digit in lines for word in text.split()), default=0)
        found.append((whole if numeric else min(whole, max(word, WRAPPED[0]), WRAPPED[1]), whole))
    return found


def _lines(cell: Cell, size: Type) -> list[tuple[str, float]]:
    """A cell's text and any detail, each with the width of a digit in its size."""
    return [(cell.text, size.digit), *([(cell.detail, min(DETAIL, size.digit))] if cell.detail else [])]


@lru_cache(maxsize=1 << 14)
def _length(text: str, digit: float) -> float:
    return digit * sum(map(_in_digits, text))


@cache
def _in_digits(letter: str) -> float:
    """A letter's width over a digit's, about as in Computer Modern, which is wider than Times."""
    if "(U+" in _letter(letter):
        return 9.8
    if letter in " .,:;'()[]/-fijlrtI":
        return 0.68
    return 1.7 if letter in _MATH or letter in "+=<>#mwMW%&@—…" else 1.45 if letter.isupper() else 1.03
