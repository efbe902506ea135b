import gzip
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from study.errors import StudyError
from study.files.tables import read_header, read_rows

ROWS = [{"text": "one, two", "label": "NA"}, {"text": "null", "label": "007"}]


def read(name, content, required=("text", "label"), **options):
    Path(name).write_text(content)
    return list(read_rows(name, required, **options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"one, two",NA\nnull,007'),
        ("a.csv", "text;label\none, two;NA\n;\n\nnull;007\n"),
        ("a.csv", "sep=;\nText;LABEL\none, two;NA\nnull;007\n"),
        ("a.csv", 'Scores, final,,\n,,\n Text , Label ,\n"one, two", NA,\nnull, 007,\n'),
        ("a.csv", ',label,text\n0,NA,"one, two"\n,label,text\n1,007,null\n'),
        ("a.csv", '"text", "label"\n"one, two", "NA"\n"null", "007"\n'),
        ("a.txt", "text\tlabel\none, two\tNA\nnull\t007\n"),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", json.dumps(ROWS, indent=2).replace('"text"', '"Text"')),
        ("no-suffix", "\n".join(json.dumps(row, indent=1) for row in ROWS)),
    ],
)
def test_every_dialect_gives_the_same_rows(name, content):
    assert [row.values for row in read(name, content)] == ROWS


def test_parquet_plain_compressed_and_cut_off():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "a.parquet")
    content = Path("a.parquet").read_bytes()
    Path("a.gz").write_bytes(gzip.compress(content))
    for name in ("a.parquet", "a.gz"):
        assert [row.values for row in read_rows(name, ["text"], ["label", "absent"])] == ROWS
    Path("a.parquet").write_bytes(content[:-20])
    with pytest.raises(StudyError, match="a.parquet: cut off"):
        list(read_rows("a.parquet", ["text"]))


def test_places_count_lines_not_rows():
    rows = read("a.csv", 'Title\ntext,label\n"two\nlines",1\n\nlast,0\n')
    assert [row.place for row in rows] == ["a.csv, line 3", "a.csv, line 6"]


@pytest.mark.parametrize(
    ("write", "place"),
    [
        (lambda rows: json.dumps(rows, indent=1), "line 20"),
        (lambda rows: json.dumps(rows)[:-1] + ",]", "line 1"),
        (lambda rows: "\n\n".join(map(json.dumps, rows)), "line 5"),
        (lambda rows: ",\n".join(map(json.dumps, rows)), "line 3"),
        (lambda rows: "".join(map(json.dumps, rows)), "line 1"),
        (lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows), "line 19"),
    ],
)
def test_json_keeps_its_types_and_places_however_it_is_laid_out(write, place):
    rows = [{"text": f'é "{index}"\n', "label": [index, True, None, -1.5e3]} for index in range(30)]
    found = read("a.json", write(rows))
    assert [row.values for row in found] == rows
    assert found[2].place == f"a.json, {place}"


def test_json_lines_gives_its_first_row_before_it_reads_the_rest():
    Path("a.jsonl").write_bytes(b'{"text": "a"}\n' * 50_000 + b"\0")
    assert next(read_rows("a.jsonl", ["text"], encoding="utf-8")).values == {"text": "a"}


def test_the_header_is_found_below_a_title_and_among_all_json_keys():
    Path("a.csv").write_text("Scores, final\narm;seed;F1;\na;0;1;\n")
    assert read_header(Path("a.csv"), likely=["arm"]) == ("a.csv, line 2", ["arm", "seed", "F1"])
    Path("a.jsonl").write_text('{"arm": "a"}\n{"arm": "b", "F1": 1}\n')
    assert read_header(Path("a.jsonl")) == ("a.jsonl", ["arm", "F1"])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "a.parquet")
    assert read_header(Path("a.parquet")) == ("a.parquet", ["text", "label"])


@pytest.mark.parametrize(
    ("body", "texts"),
    [('"one\t1\ntwo"\t0\n', ['"one', 'two"']), ('"one\ntwo"\t0\n"say ""a"""\t1\n', ["one\ntwo", 'say "a"'])],
)
def test_a_tsv_file_is_read_with_quotes_or_without_as_gives_the_most_rows(body, texts):
    Path("a.tsv").write_text(f"text\tlabel\n{body}")
    assert [row.values["text"] for row in read_rows("a.tsv", ["text", "label"])] == texts


def test_glue_quotes_are_text():
    rows = read("a.tsv", 'text\tlabel\n"unbalanced\t1\nnext\t0\n', quoting=False)
    assert [row.values["text"] for row in rows] == ['"unbalanced', "next"]


@pytest.mark.parametrize(
    "content",
    [
        "x\t1\t\tOne, two, three.\nx\t0\t*\tFour, five, six.\n",
        'x,1,,"One, two, three."\n\nx,0,*,"Four, five, six."\n',
        "x;1;;One, two, three.\nx;0;*;Four, five, six.\n",
        "4\t1\t2\tOne, two, three.\n2\t0\t4\tFour, five, six.\n",
        "0\t4\t2\nx\tOne, two, three.\t1\nx\tFour, five, six.\t0\n",
    ],
)
def test_columns_go_by_number_unless_a_header_has_those_names(content):
    rows = [row.values for row in read("a.csv", content, ["4", "2"], optional=["9"])]
    assert rows == [{"4": "One, two, three.", "2": "1"}, {"4": "Four, five, six.", "2": "0"}]


def test_without_a_header_the_first_row_is_data_and_sets_the_width():
    rows = read("a.tsv", '"unbalanced one\t1\nnext\t0\n', ["1", "2"], quoting=False)
    assert (rows[0].place, rows[0].values) == ("a.tsv, line 1", {"1": '"unbalanced one', "2": "1"})
    with pytest.raises(StudyError, match="line 1: no column '3'. Found: '1', '2'"):
        read("a.tsv", "a b\t1\n", ["3"])
    with pytest.raises(StudyError, match="line 2: 3 cells, where the first row has 2"):
        read("a.tsv", "a b\t1\nc\td\t0\n", ["1", "2"])


@pytest.mark.parametrize(
    "content", ["text\none, two\n", 'text\n"one, two"\n', 'Text\n\nid,text\n1,"one, two"\n']
)
def test_one_wanted_column(content):
    assert [row.values for row in read("a.csv", content, ["text"])] == [{"text": "one, two"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,1\nb, c,1\n", "line 3: 3 cells, where the header has 2"),
        ("a.csv", "text,label\na\n", "line 2: 1 cell"),
        ("a.csv", 'text,label\na,1\n"open,1\nb,0\n', "line 3: a quotation mark"),
        ("a.csv", 'text,label\n"open,1\n"b",0\n', "line 2: a quotation mark"),
        ("a.csv", "Title\ntext;labels\na;1\n", "line 2: no column 'label'. Found: 'text', 'labels'"),
        ("a.csv", "text,label,label\na,1,2\n", "'label' is given twice"),
        ("a.csv", "\n\n", "empty"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}\n', "line 2: no column 'label'"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b', "line 2.*not valid JSON"),
        ("a.json", '[\n{"text": "a", "label": 1},\n{text: "b"}]', "line 3, column 2: not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": 1, "label": 0}\n', "line 1.*'label' is given twice"),
        ("a.json", '[{"text": "a", "label": 1},\n', "never closed"),
        ("a.json", "[" * 5000, "nested too deeply"),
        ("a.json", "[1, 2]", "expected an object"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_tables_name_the_place_and_the_cause(name, content, message):
    with pytest.raises(StudyError, match=f"{name}.*{message}"):
        read(name, content)
