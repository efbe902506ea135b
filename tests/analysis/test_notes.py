import itertools
import json
from pathlib import Path

import pytest

from analysis.report.notes import note_sections
from study.files.text import read_text
from tests.analysis.synthetic import Workspace
from tests.tiny import refusal, run_json, write_sweep

NOTE = "Café <b>notes</b>\n\nOne line\nwrapped.\n\nTwo.\n"


@pytest.fixture(autouse=True)
def notes(workspace):
    Path("notes").mkdir()


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        *itertools.product(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"], ["\n", "\r\n"]),
        ("mac-roman", "\r"),
    ],
)
def test_a_note_as_people_save_it(encoding, newline):
    Path("notes/a.txt").write_bytes(NOTE.replace("\n", newline).encode(encoding))
    (section,) = note_sections(Path(), read_text, {})
    assert (section.title, section.paragraphs) == ("Café <b>notes</b>", ["One line wrapped.", "Two."])


def test_saved_audits_and_searches_become_tables_under_their_note(tiny_workspace, capsys):
    Workspace(tiny_workspace, examples=50).released()
    write_sweep(Path("two.yaml"), objective__pair=["nsp", "sop"])
    space = {"method": "grid", "parameters": {"model.layers": {"values": [1, 2]}}}
    Path("space.yaml").write_text(json.dumps(space))
    audit = run_json(capsys, "audit", "--set", "input.max_length=128")
    search = run_json(
        capsys, "tune", "two.yaml", "--arm=sop", "--workers=1", "--set=tuning.spaces=space.yaml"
    )
    Path("notes/a.txt").write_text(NOTE)
    Path("notes/a-audit.json").write_text(json.dumps(audit), "utf-16")
    Path("notes/a-search.json").write_text(json.dumps(search * 2))
    assert run_json(capsys, "report")["findings"][-1]["sentences"] == ["One line wrapped.", "Two."]
    assert [len(section.blocks) for section in note_sections(Path(), read_text, {})] == [2]
    audited, searched = (
        json.loads(Path(f"report/tables/note_a-{name}.json").read_text())["rows"]
        for name in ("audit", "search")
    )
    assert [row["Word overlap"] for row in audited] == [
        entry["shortcuts"]["overlap"]["accuracy"] for entry in audit["results"]
    ]
    assert [row["Cloze loss"] for row in searched] == pytest.approx(
        [t["score"] for t in search[0]["trials"]] * 2
    )
    assert "<b>notes" not in Path("report/index.html").read_text()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "Only a title\n", "needs a title"),
        ("a.json", "", "not valid JSON"),
        ("a.json", "[1]", "not the output of"),
        ("a.json", '{"kind": "audit", "format_version": 1}', "lacks the field 'results'"),
        ("a.json", '{"kind": "audit", "format_version": 2}', "format version 2"),
        ("a.json", '{"kind": "search", "format_version": 1, "trials": [3]}', "not a valid search"),
    ],
)
def test_a_bad_note_is_named(name, content, cause, workspace, capsys):
    Workspace(workspace, examples=50).released()
    Path("notes", name).write_text(content)
    message = refusal(capsys, "report")
    assert name in message and cause in message
