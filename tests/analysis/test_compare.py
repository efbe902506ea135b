import itertools
import json
import math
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
    f"{arm},{seed},qa,q{example},{10.5 * example + seed + gap * (arm == 'new')}"
    for arm in ("base", "new")
    for seed, gap in enumerate(GAPS)
    for example in range(4)
]

BASE, NEW = (71.3, 72.9, 70.4, 72.0), (73.8, 74.1, 73.9, 75.6)


def runs(task="rte", **arms):
    """Lines under HEADER, with one score for each run."""
    return [f"{arm},{seed},{task},all,{x}" for arm, scores in arms.items() for seed, x in enumerate(scores)]


def times(factor, scores):
    return [round(factor * score, 9) for score in scores]


def is_paired_t(row, new=NEW, base=BASE):
    interval = tuple(stats.ttest_rel(new, base).confidence_interval())
    return row["seeds"] == len(new) and (row["low"], row["high"]) == pytest.approx(interval)


def cautioned(row, words):
    return any(words in caution for caution in row["cautions"])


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
        f"{arm},{seed},qa,{example},{(example // 10) * (arm == 'new') + seed},{example // 10}"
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
    assert cautioned(row, "'base' has seed 2") and cautioned(row, "Two seeds can agree by chance")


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
        ([*LINES, "new,0,QA.,q0,1"], "Is 'qa' the same task"),
        ([*LINES[1:], "Base,7,qa,q0,1", LINES[0]], "Is 'Base' the same arm"),
        (LINES[12:], "there is no arm 'base'. Found: new"),
        (LINES[:12], "nothing to compare"),
        ([], "no scores"),
    ],
)
def test_bad_files_are_refused_with_the_line(compare, lines, message):
    status, error = compare(lines)
    assert status == 2
    assert message in error


PAIRS = list(enumerate(zip(BASE, NEW, strict=True)))
LONG = [f"{arm},{seed},{x}" for seed, pair in PAIRS for arm, x in zip(("base", "new"), pair, strict=True)]
BY_SEED = [f"{arm},{','.join(map(str, scores))}" for arm, scores in (("base", BASE), ("new", NEW))]
BY_ARM = [f"{seed},{base},{new}" for seed, (base, new) in PAIRS]


@pytest.mark.parametrize(
    ("header", "lines", "task"),
    [
        ("arm,seed,score", LONG, "score"),
        ("Arm,Seed #,Score (%)", LONG, "score"),
        ("task,arm,seed,score", [f"rte,{line}" for line in LONG], "rte"),
        ("task,arm,seed,accuracy", [f"rte,{line}" for line in LONG], "rte"),
        ("arm,seed,rte", LONG, "rte"),
        ("arm,0,1,2,3", BY_SEED, "score"),
        ("My results\ntask,arm,seed_1,Seed 2,seed3,seed=42", [f"rte,{line}" for line in BY_SEED], "rte"),
        ("seed,Base,new", BY_ARM, "score"),
        ("task,seed,base,new", [f"rte,{line}" for line in BY_ARM], "rte"),
    ],
)
def test_one_score_for_each_run_gives_the_paired_t_interval(compare, header, lines, task):
    (row,), _ = compare(lines, header=header)
    assert (row["task"], row["arm"], row["verdict"]) == (task, "new", "better")
    assert is_paired_t(row)
    assert row["p"] == pytest.approx(stats.ttest_rel(NEW, BASE).pvalue)
    assert len(row["cautions"]) == 1 and cautioned(row, "seed noise only")


def test_a_wide_table_names_the_columns_and_cells_that_it_leaves_out(compare):
    other = ["50", "52", "51", "54", "53", "53.5", "49", ""]
    lines = [f"{line},{x},0.001,fine" for line, x in zip(LONG, other, strict=True)]
    (rte, cola), _ = compare(lines, header="arm,seed,rte,cola,lr,remark")
    assert is_paired_t(rte) and is_paired_t(cola, (52, 54, 53.5), (50, 51, 53))
    assert cautioned(rte, "'rte', 'cola' for scores; 'lr' for settings") and cautioned(
        rte, "left out: 'remark'"
    )
    assert cautioned(cola, "line 9, column 'cola': no score here")


def test_a_task_that_only_later_rows_of_json_have_is_read(compare):
    rows = [dict(zip(("arm", "seed", "rte"), line.split(","), strict=True)) for line in LONG]
    first, *rest = (json.dumps(row | ({"qa": row["rte"]} if row["seed"] != "0" else {})) for row in rows)
    (rte, qa), _ = compare(rest, header=first)
    assert is_paired_t(rte) and is_paired_t(qa, NEW[1:], BASE[1:])


@pytest.mark.parametrize(
    ("header", "lines", "message"),
    [
        ("arm,rte,cola", ["base,70,50", "new,71,52"], "line 1: no column 'seed'"),
        ("model,seed,score", LONG, "line 1: no column 'arm'"),
        ("arm,seed,rte", [*LONG, ",4,70.1"], "line 10: the arm is empty"),
        ("arm,seed", ["base,0"], "line 1: no column 'score'"),
        ("arm,seed,rte", [*LONG, "new,4,7o.1"], "line 10, column 'rte': the score '7o.1' is not"),
        (
            "arm,seed,score,set",
            [f"{line},{name}" for line in LONG for name in "ab"],
            "'set' tells them apart",
        ),
    ],
)
def test_a_table_of_no_known_layout_is_refused(compare, header, lines, message):
    status, error = compare(lines, header=header)
    assert status == 2 and message in error


def test_the_encoding_can_be_named(compare):
    (row,), _ = compare(runs(base=BASE, węższy=NEW), "--encoding", "iso-8859-2", encoding="iso-8859-2")
    assert row["arm"] == "węższy"


@pytest.mark.parametrize(
    "lines",
    [
        runs(base=times(0.01, BASE), new=NEW),
        runs(base=BASE, new=(*NEW[:3], 0.756)),
        [
            f"{arm},{seed},rte,{example},{scale * (example > seed)}"
            for arm, scale in (("base", 1), ("new", 100))
            for seed in range(3)
            for example in range(9)
        ],
    ],
)
def test_fractions_beside_percentages_are_refused(compare, lines):
    status, error = compare(lines)
    assert status == 2 and "mixes two scales, 0 to 1 and 0 to 100" in error
    assert not cautioned(compare(lines, "--same-scale")[0][0], "scales")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (runs("loss", base=(2.0, 2.1, 2.2), new=[math.exp(x) for x in (2.0, 2.05, 2.1)]), True),
        (runs(base=BASE, new=times(10, NEW)), True),
        ([*(line for line in LINES[:-1] if "q0" not in line), "new,2,qa,q3,0.395"], True),
        (runs("loss", base=(0.95, 0.97, 1.02), new=(1.3, 1.1, 1.2)), False),
        (runs("cola", base=(0, 51, 53), new=(55, 54, 0)), False),
    ],
)
def test_other_mixes_of_units_get_no_verdict(compare, lines, expected):
    (row,), _ = compare(lines)
    assert cautioned(row, "may mix two scales") == ("two scales" in row["reason"]) == expected
    assert "two scales" not in compare(lines, "--same-scale")[0][0]["reason"]


@pytest.mark.parametrize(
    ("task", "level", "gap", "lower", "margin", "verdict"),
    [
        ("valLoss", 3.0, 0.5, True, 0.02, "worse"),
        ("dev", 3.0, 0.5, True, 0.02, "worse"),
        ("loss", 3.0, 0.001, True, 0.02, "equivalent"),
        ("mse", 0.004, 0.003, True, 0.00008, "worse"),
        ("ppl", 5.0, 0.7, True, 0.1, "worse"),
        ("perplexity", 400.0, 3, True, 8, "equivalent"),
        ("error rate", 25.0, 0.7, True, 1, "equivalent"),
        ("log-likelihood", -2.5, 0.5, False, 0.05, "better"),
        ("rating", 3.5, 0.5, False, 0.07, "better"),
        ("rte", 0.7, 0.05, False, 0.01, "better"),
        ("rte", 70.0, 0.5, False, 1, "equivalent"),
    ],
)
def test_the_default_margin_suits_the_scores(compare, task, level, gap, lower, margin, verdict):
    base = times(level, (0.999, 1, 1.001))
    new = [score + more for score, more in zip(base, times(gap, (1, 1.02, 0.97)), strict=True)]
    (row,), _ = compare(runs(task, base=base, new=new), *["--lower-is-better"] * lower)
    assert (row["margin"], row["verdict"]) == (pytest.approx(margin), verdict)


def test_a_margin_that_does_not_suit_the_task_gets_a_caution(compare):
    (row,), _ = compare(runs(base=times(0.01, BASE), new=times(0.01, NEW)), "--margin", "1")
    assert cautioned(row, "A margin of 1 is wide")


MEANS = [round((base + new) / 2, 1) for base, new in zip(BASE, NEW, strict=True)]
PER_RUN = runs(base=BASE, new=NEW)


@pytest.mark.parametrize(
    ("header", "lines", "name"),
    [
        *(
            (HEADER, [*PER_RUN, f"base,{name},rte,all,71.65", f"new,{name},rte,all,74.3 ± 0.8"], name)
            for name in ("mean", "Avg.", "std", "median", "TOTAL", "mean of 4", "Mittelwert")
        ),
        (HEADER, [*PER_RUN, "Average,,,,73"], "Average"),
        (HEADER, [*PER_RUN, *runs(mean=MEANS)], "mean"),
        (HEADER, [*PER_RUN, *runs("Average", base=BASE, new=NEW)], "Average"),
        (HEADER, [*PER_RUN, *(line.replace("all", "Std. dev.") for line in PER_RUN)], "Std. dev."),
        (HEADER, [line.replace("all", name) for line in PER_RUN for name in ("q1", "overall")], "overall"),
        ("arm,s1,s2,s3,s4,mean", [f"{line},72" for line in BY_SEED], "mean"),
        ("arm,seed,rte,rte_std", [f"{line},0.4" for line in LONG], "rte_std"),
        ("seed,base,new,avg", [f"{line},{mean}" for line, mean in zip(BY_ARM, MEANS, strict=True)], "avg"),
        ("seed,base,new,diff", [f"{line},2" for line in BY_ARM], "diff"),
    ],
)
def test_a_summary_is_left_out_with_a_note(compare, header, lines, name):
    (row,), _ = compare(lines, header=header)
    assert is_paired_t(row) and row["examples"] == 1
    assert cautioned(row, f"'{name}'")


def test_names_that_only_sound_like_summaries_are_kept(compare):
    arms = {"base": BASE, "cls": NEW, "mean": times(0.9, NEW), "all": times(1.1, NEW)}
    rows, _ = compare([*runs("avg_reward", **arms), *runs("total loss", **arms)])
    assert [row["arm"] for row in rows] == ["cls", "mean", "all"] * 2
    assert cautioned(rows[1], "'mean' is compared as an arm")


@pytest.mark.parametrize(
    ("base", "new", "reason"),
    [
        ((55.2, 57.7), (57.3, 59.8), "the seeds tie"),
        (BASE, [round(score + 0.3, 1) for score in BASE], "the seeds tie"),
        (BASE, BASE, "the control's own scores"),
    ],
)
def test_a_difference_without_noise_gets_no_interval(compare, base, new, reason):
    (row,), _ = compare(runs(base=base, new=new))
    assert (row["low"], row["verdict"], row["reason"]) == (None, "no verdict", reason)


@pytest.mark.parametrize(
    ("lines", "seeds"),
    [
        (runs(base=[70.2] * 3, new=[73.1] * 3), 1),
        (runs(base=[70.2] * 2, new=[73.1] * 2), 1),
        (runs(base=[70.2] * 4, new=NEW), 1),
        (runs(base=(*BASE, BASE[0]), new=(*NEW, NEW[0])), 4),
        ([*LINES, *(line.replace(",2,", ",3,") for line in LINES if ",2," in line)], 3),
        ([*LINES[:8], *(line.replace(",1,", ",2,") for line in LINES[4:8]), *LINES[12:]], 2),
    ],
)
def test_copies_are_one_seed(compare, lines, seeds):
    (row,), _ = compare(lines)
    assert row["seeds"] == seeds and cautioned(row, "Copies are one seed")
    assert (row["verdict"] == "no verdict") == (seeds == 1)
    assert compare(lines, "--keep-copies")[0][0]["seeds"] > seeds


def test_seeds_that_tie_by_chance_are_kept(compare):
    base = (71.3, 71.3, 70.4, 72.0)
    (row,), _ = compare(runs(base=base, new=NEW))
    assert is_paired_t(row, NEW, base) and cautioned(row, "tie by chance")


def test_runs_that_collapse_alike_on_one_task_are_kept(compare):
    collapsed = [*LINES, *(line.replace(",2,", ",3,") for line in LINES if ",2," in line)]
    (qa, _), _ = compare([*collapsed, *PER_RUN])
    assert qa["seeds"] == 4 and cautioned(qa, "tie by chance")


def test_cautions_reach_the_table_for_people_with_their_rows(compare, capsys):
    (ordinary, split), _ = compare(runs(base=BASE, new=NEW, nsp=(51.0, 75.2, 50.3, 51.9)))
    assert cautioned(split, "took off: 51, 75.2, 50.3, 51.9") and not cautioned(ordinary, "took off")
    main(["compare", "scores.csv", "--control", "base"])
    assert "Caution (nsp on rte): 1 of 4 runs of 'nsp' on 'rte' took off" in capsys.readouterr().out
