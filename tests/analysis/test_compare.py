import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

from study.cli.main import main

GAPS = (4.5, 5.25, 6.0)
HEADER = "arm,seed,task,example,score"
LINES = [
    f"{arm},{seed},qa,q{example},{10.5 * example + gap * (arm == 'new')}"
    for arm in ("base", "new")
    for seed, gap in enumerate(GAPS)
    for example in range(4)
]


@pytest.fixture
def compare(capsys):
    def run(lines, *options, header=HEADER, encoding="utf-8"):
        Path("scores.csv").write_text("\n".join([header, *lines]) + "\n", encoding=encoding)
        status = main(["compare", "scores.csv", "--control", "base", "--json", *options])
        printed = capsys.readouterr()
        return (json.loads(printed.out) if status == 0 else status), printed.err

    return run


def test_it_gives_the_paired_interval_and_a_verdict(compare):
    (row,), _ = compare(LINES)
    assert (row["task"], row["arm"], row["difference"], row["verdict"]) == ("qa", "new", 5.25, "better")
    assert (row["low"], row["high"]) == pytest.approx(tuple(stats.ttest_1samp(GAPS, 0).confidence_interval()))


def test_an_accented_arm_is_one_arm_and_prints_in_an_ascii_locale():
    spellings = itertools.cycle(["caf\u00e9", "cafe\u0301"])
    lines = [HEADER, *(line.replace("new", next(spellings)) for line in LINES)]
    Path("scores.csv").write_text("\n".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "study", "compare", "scores.csv", "--control", "base", "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert [row["arm"] for row in json.loads(printed)] == ["caf\u00e9"]


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (["--margin", "10"], "equivalent"),
        (["--lower-is-better"], "worse"),
        (["--lower-is-better", "QA"], "worse"),
    ],
)
def test_options(compare, options, verdict):
    assert compare(LINES, *options)[0][0]["verdict"] == verdict


def test_the_table_for_people(compare, capsys):
    compare(LINES)
    assert main(["compare", "scores.csv", "--control", "BASE"]) == 0
    assert "+5.25" in capsys.readouterr().out


def test_a_spreadsheets_export_gives_the_same_result(compare):
    saved = [
        line.replace(",", ";").replace(".", ",").replace(";1;", ";1,0;", "new" in line) for line in LINES
    ]
    header = "My results\nArm;Seed;Task;Example;Score"
    assert compare(saved[::-1], header=header, encoding="utf-16")[0] == compare(LINES)[0]


def test_scores_from_0_to_1_are_not_all_equivalent(compare):
    lines = [f"{line.rpartition(',')[0]},{float(line.rpartition(',')[2]) / 100}" for line in LINES]
    (row,), _ = compare(lines)
    assert (row["margin"], row["verdict"]) == (0.01, "better")


def test_clusters_widen_the_interval(compare):
    lines = [
        f"{arm},{seed},qa,{example},{(example // 10) * (arm == 'new')},{example // 10}"
        for arm in ("base", "new")
        for seed in range(3)
        for example in range(50)
    ]
    (clustered,), _ = compare(lines, header=f"{HEADER},cluster")
    (independent,), _ = compare(lines, header=f"{HEADER},note")
    assert clustered["low"] == pytest.approx(stats.ttest_1samp(range(5), 0).confidence_interval().low)
    assert clustered["low"] < independent["low"] - 1


def test_one_seed_gives_no_verdict(compare):
    (row,), _ = compare([line for line in LINES if ",0," in line])
    assert (row["difference"], row["low"], row["verdict"]) == (4.5, None, "no verdict")


def test_an_unpaired_seed_is_left_out_with_a_warning(compare):
    (row,), warning = compare(LINES[:-4])
    assert row["seeds"] == 2
    assert "line 10: on task 'qa', 'base' has seed 2 and 'new' does not" in warning


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            [*LINES, LINES[0]],
            "line 26: arm 'base', seed 0, task 'qa', example 'q0' was already scored at scores.csv, line 2",
        ),
        (LINES[:-1], "line 5: example 'q3' of task 'qa' has no score for arm 'new', seed 2"),
        ([*LINES[:-1], "NEW,2,qa,q3,1"], "Is 'NEW' the same arm"),
        ([*LINES[:12], "new,7,qa,q0,1"], "these share none"),
        ([*LINES[:-1], "new,2,qa,q3,n/a"], "line 25: the score 'n/a' is not"),
        ([*LINES[:-1], "new,2,qa,q3,nan"], "line 25: the score 'nan' is not"),
        ([*LINES[:-1], "new,2,qa,q3,1e999"], "line 25: the score '1e999' is not"),
        ([*LINES[:-1], "new,2,qa,q3,"], "line 25: the score is empty"),
        (
            [*LINES[:-1], 'new,2,qa,q3,"1,234"'],
            "line 25: the comma in '1,234' may mark decimals or thousands",
        ),
        ([*LINES[:-1], "new,2,qa,q3,30%"], "line 25: '30%' is a percentage"),
        ([*LINES, "new,0,other,q0,1"], "line 26: task 'other' has no scores for the control"),
        (LINES[12:], "there is no arm 'base'. Found: new"),
        (LINES[:12], "nothing to compare"),
        ([], "no scores"),
    ],
)
def test_bad_files_are_refused_with_the_line(compare, lines, message):
    status, error = compare(lines)
    assert status == 2
    assert message in error
