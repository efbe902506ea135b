"""The sheets of an Excel or OpenDocument workbook, as calamine reads them."""

import functools
import io
from datetime import date
from pathlib import Path

from study.errors import StudyError
from study.files.text import open_bytes, plain_suffix

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Sheet = list[list[str]]  # from the cell A1


def read_sheets(path: Path) -> dict[str, Sheet]:
    """The visible sheets that hold anything, by name. A cell is the text that a CSV file would have."""
    with open_bytes(path) as raw:
        return _sheets(path, raw.read())


@functools.lru_cache(maxsize=1)  # a table is opened several times, to find its columns
def _sheets(path: Path, content: bytes) -> dict[str, Sheet]:
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    found, merges = {}, plain_suffix(path) != ".ods"  # calamine does not report those of OpenDocument
    try:
        book = load_workbook(io.BytesIO(content))
        for name in (each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
            # A label that is merged down several rows belongs to each.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            found[name] = rows
    except CalamineError as error:
        raise StudyError(f"{path}: cut off, damaged, encrypted or not a workbook ({error}).") from error
    return {name: rows for name, rows in found.items() if any(map(any, rows))}


def _text(cell: object) -> str:
    if isinstance(cell, float):  # a workbook has no integers, and shows 15 digits
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return cell.isoformat() if isinstance(cell, date) else str(cell).strip()
