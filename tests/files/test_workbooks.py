import datetime
from pathlib import Path

import openpyxl
import pytest

from study.errors import StudyError
from study.files.tables import read_header, read_rows
from tests.corpus.builders import json_lines, prepared
from tests.synthetic import documents

TABLE = [["Text", "label"], ["one,\ntwo", 1], ["null", 0.1 + 0.2]]
ROWS = [{"text": "one,\ntwo", "label": "1"}, {"text": "null", "label": "0.3"}]


def workbook(name="a.xlsx", edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()  # whose first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(name)
    return Path(name)


def values(path, columns=("text", "label")):
    return [row.values for row in read_rows(path, columns)]


def test_the_table_is_found_below_a_title_and_beside_other_sheets(caplog):
    caplog.set_level("INFO")
    path = workbook(notes=[["Read me"]] * 9, data=[["My data"], [], *([None, *row] for row in TABLE)])
    assert values(path) == ROWS and "sheet 'data', and not 'notes'" in caplog.text
    assert next(read_rows(path, ["text"])).place == "a.xlsx, sheet 'data', row 4"
    assert read_header(path, likely=["label"]) == ("a.xlsx, sheet 'data', row 3", ["Text", "label"])


def test_merged_cells_dates_and_columns_without_a_header():
    rows = [["arm", "day"], ["base", datetime.date(2020, 1, 2)], [None, True]]
    path = workbook(edit=lambda book: book["a"].merge_cells("A2:A3"), a=rows)
    assert values(path, ["arm", "day"]) == [
        {"arm": "base", "day": "2020-01-02"},
        {"arm": "base", "day": "True"},
    ]
    assert values(workbook(a=TABLE[1:]), ["2"]) == [{"2": "1"}, {"2": "0.3"}]


def test_two_sheets_that_could_be_the_table_are_refused_unless_one_is_hidden():
    with pytest.raises(StudyError, match="sheets 'train', 'test' could each be"):
        values(workbook(train=TABLE, test=TABLE[:2]))
    hidden = workbook(
        edit=lambda book: setattr(book["test"], "sheet_state", "hidden"), train=TABLE, test=TABLE[:2]
    )
    assert values(hidden) == ROWS


def test_a_bad_workbook_is_refused_with_the_cause():
    with pytest.raises(StudyError, match="sheet 'a', row 1: no column 'pair'. Found: 'Text', 'label'"):
        values(path := workbook(a=TABLE), ["pair"])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(StudyError, match="a.xlsx: cut off"):
        values(path)
    with pytest.raises(StudyError, match="is empty"):
        values(workbook())


def test_a_workbook_is_a_corpus_but_not_beside_text():
    Path("f").mkdir()
    workbook("f/a.xlsx", a=[["content"], *([text] for text in documents(12))])
    assert prepared("f").digest == prepared(json_lines(documents(12))).digest
    json_lines(documents(8), "f/b.jsonl")
    assert prepared("f").summary["documents_read"] == 8
