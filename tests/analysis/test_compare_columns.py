"""`study compare` guesses no direction, and sees failed runs and settings in the tables of other tools."""

from pathlib import Path

import pytest
from scipy import stats

from tests.analysis.test_compare import BASE, LONG, NEW, cautioned, compare, is_paired_t, runs  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("names", "direction", "verdict"),
    [
        ("Top-1 Acc|eval/f1|nDCG@10|SST-2 dev|mnli_mm|tokens per second|log-likelihood", "higher", "better"),
        (
            "validloss|loss/train|Brier score|ECE|wall time (s)|mnli_error_rate|neg_log_likelihood",
            "lower",
            "worse",
        ),
        ("fertility|1-accuracy|accuracy drop|neg_mse|error detection|mnli_skew|acc_loss", None, "no verdict"),
    ],
)
def test_a_column_is_better_only_in_a_known_direction(compare, names, direction, verdict):
    for name in names.split("|"):
        (row,), _ = compare(LONG, header=f"arm,seed,{name}")
        assert (name, row["direction"], row["verdict"]) == (name, direction, verdict)
        assert is_paired_t(row)


def test_a_column_names_the_measure_of_every_task(compare):
    (row,), _ = compare([f"rte,{line}" for line in LONG], header="task,arm,seed,loss")
    assert (row["task"], row["verdict"]) == ("rte", "worse")


@pytest.mark.parametrize(
    ("options", "directions"),
    [
        ("--higher-is-better", ["higher", "lower", "higher"]),
        ("--lower-is-better", ["higher", "lower", "lower"]),
        ("--higher-is-better loss", ["higher", "higher", None]),
        ("--lower-is-better --higher-is-better skew", ["higher", "lower", "higher"]),
    ],
)
def test_a_flag_beats_a_metrics_name_only_where_it_lists_it(compare, options, directions):
    lines = [line + 2 * line[line.rindex(",") :] for line in LONG]
    rows, _ = compare(lines, *options.split(), header="arm,seed,accuracy,loss,skew")
    assert [row["direction"] for row in rows] == directions


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (["base,4,70", "new,4,nan"], "'new' lacks 1 of 5 runs"),
        (["base,4,70"], "'new' lacks 1 of 5 runs"),
        (["base,4,", "new,4,75"], "'base' lacks 1 of 5 runs"),
        (["base,4,NaN", "new,4,crashed"], "'new' lacks 1 of 5 runs and 'base' lacks 1 of 5 runs"),
        (["base,4,", "new,4,"], ""),
    ],
)
def test_survivors_get_no_verdict(compare, more, reason):
    (row,), _ = compare([*LONG, *more], header="arm,seed,rte")
    assert (row["verdict"], row["reason"]) == ("no verdict" if reason else "better", reason)
    assert compare([*LONG, *more], "--skip-missing", header="arm,seed,rte")[0][0]["verdict"] == "better"


@pytest.mark.parametrize("measure", ["score", "rte"])
@pytest.mark.parametrize(
    ("columns", "base", "new", "options", "reason"),
    [
        ("lr,batch_size", "1e-4,32", "3e-4,64", "", "confounded by lr, batch_size"),
        ("alpha,activation", "1,relu", "2,gelu", "", "confounded by alpha, activation"),
        ("lr,batch_size", "1e-4,32", "0.0001,64", "", ""),
        ("steps,tokens,params,notes", "1,10,5,old", "2,20,6,mine", "", ""),
        ("lr,batch_size", "1e-4,32", "3e-4,64", "--factor LR batch_size", ""),
        ("lr,batch_size", "1e-4,32", "3e-4,64", "--factor lr", "confounded by batch_size"),
        ("checkpoint", "a/final", "b/final", "", "each arm is one pretraining"),
    ],
)
def test_arms_may_differ_in_one_setting(compare, measure, columns, base, new, options, reason):
    lines = [f"{line},{base if line.startswith('base') else new}" for line in LONG]
    (row,), _ = compare(lines, *options.split(), header=f"arm,seed,{measure},{columns}")
    assert (row["verdict"], row["reason"]) == ("no verdict" if reason else "better", reason)


WANDB = "Name,State,Created,Runtime,pair,rng,dropout,test/acc,test/runtime,train/epoch"
RUNS = [(arm, seed, x) for arm, each in (("base", BASE), ("new", NEW)) for seed, x in enumerate(each)]
EXPORT = [f"r{x},finished,2025-01-0{seed},{9 * x},{arm},{seed},0.1,{x},{x / 7},3" for arm, seed, x in RUNS]


def test_the_table_that_wandb_exports(compare):
    named = ("--arm", "pair", "--seed", "rng")
    crashed = "r,crashed,2025-01-01,3,new,{},0.1,12.5,1,0.2"
    (row,), _ = compare([crashed.format(2), *EXPORT], *named, header=WANDB)
    assert is_paired_t(row) and (row["task"], row["verdict"]) == ("test/acc", "better")
    assert cautioned(row, "'dropout', 'train/epoch' for settings; 'Runtime', 'test/runtime' for timings")
    assert "lacks 1 of 5" in compare([crashed.format(4), *EXPORT], *named, header=WANDB)[0][0]["reason"]
    other = [line.replace(",0.1,", ",0.2,") if ",new," in line else line for line in EXPORT]
    assert compare(other, *named, header=WANDB)[0][0]["reason"] == "confounded by dropout"


@pytest.mark.parametrize(
    ("arm", "other", "reason"),
    [
        ("learning_rate", "train/learning_rate", ""),
        ("num_train_epochs", "train/global_step", ""),
        ("warmup_steps", "train/global_step", "confounded by train/global_step"),
    ],
)
def test_what_a_trainer_logs_of_the_factor_is_no_second_change(compare, arm, other, reason):
    lines = [f"r{x},{9 * x},{name},{seed},{len(name)},{x / 7},{x}" for name, seed, x in RUNS]
    header = f"Name,Runtime,{arm},seed,{other},train/grad_norm,acc"
    (row,), _ = compare(lines, "--arm", arm, header=header)
    assert is_paired_t(row) and row["reason"] == reason


def test_an_export_also_lists_other_runs_other_losses_and_every_argument(compare):
    lines = [f"{line},false,{f'0.{n}1' if ',new,' in line else ''}" for n, line in enumerate(EXPORT)]
    lines.append("other,finished,2025-01-01,3,,0,0.1,12.5,1,3,false,")
    header = f"{WANDB},prediction_loss_only,train/pair_loss"
    (row,), _ = compare(lines, "--arm", "pair", "--seed", "rng", header=header)
    assert is_paired_t(row) and row["verdict"] == "better"
    assert cautioned(row, "are left out, 1 in all") and cautioned(row, "no scores for 'base'")


# What `dvc exp show --csv` printed in DVC 3.67, for made-up scores. The commit holds a run of its own, the
# workspace has parameters that were edited after its last run, and one experiment is queued.
DVC = Path(__file__).with_name("dvc_exp_show.csv").read_text().splitlines()


def test_the_table_that_dvc_shows(compare):
    named = ("--arm", "train.loss", "--seed", "train.seed")
    rows, _ = compare([line.replace(",mlm,", ",base,") for line in DVC[1:]], *named, header=DVC[0])
    assert [row["task"] for row in rows] == ["metrics.json:accuracy", "loss", "eval.f1", "ood.json:accuracy"]
    runs = {(cells[14], cells[15]): cells[7] for cells in (line.split(",") for line in DVC[2:])}
    paired = stats.ttest_rel(*([float(runs[arm, seed]) for seed in "012"] for arm in ("rtd", "mlm")))
    assert (rows[0]["low"], rows[0]["high"]) == pytest.approx(tuple(paired.confidence_interval()))
    assert [(row["seeds"], row["verdict"]) for row in rows[:2]] == [(3, "better")] * 2


def test_a_task_in_two_spellings_is_one(compare):
    first, *others = runs("sst2", base=BASE, new=NEW)
    (row,), _ = compare([first.replace("sst2", "SST-2"), *others])
    assert row["task"] == "SST-2" and is_paired_t(row)


def test_one_run_for_each_arm_gets_an_interval_over_examples_and_no_verdict(compare):
    lines = [f"{arm},7,qa,{example},{x}" for arm, example, x in RUNS]
    (row,), _ = compare(lines)
    assert (row["low"], row["high"]) == pytest.approx(tuple(stats.ttest_rel(NEW, BASE).confidence_interval()))
    assert row["verdict"] == "no verdict" and cautioned(row, "leaves out seed noise")
