"""A sweep's tables for looking things up: every seed, task metric, cost, setting and run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis import measures
from analysis.arms import Arm, Run, distinct_untrained
from analysis.comparability import show
from analysis.contrasts import mean_of
from analysis.measures import HEADS, TOKEN_LOSS, Metric, task_metrics
from analysis.report import cells, drilldown
from analysis.report.document import Cell, DrillDown, Table
from analysis.results import Results
from analysis.stats.crossed import spread_and_noise
from analysis.sweeps import Sweep
from analysis.words import counted


def seeds_table(results: Results) -> Table:
    rows = [row for arm in results.sweep.arms for row in _seed_rows(arm, results)]
    return Table("seeds", "Every seed", ["Arm", "Seed", *(m.title for m in results.metrics)], rows, grouped=1)


def _seed_rows(arm: Arm, results: Results) -> Iterator[list[Cell]]:
    metrics, label = results.metrics, cells.arm_label(arm)
    opens = {metric: cells.opened(results, arm, metric) for metric in metrics}

    def score(run: Run, metric: Metric) -> Cell:
        if metric.name not in run.measures:
            return cells.absent_cell(replace(arm, runs=[run]), metric)
        detail = "diverged" if run.status(metric.step) == "diverged" else ""
        return cells.value_cell(run.measures[metric.name].value, metric.unit, opens[metric], detail)

    for run in arm.runs:
        yield [label, _seed_cell(run, results.sweep), *(score(run, metric) for metric in metrics)]
    yield [
        label,
        Cell("mean"),
        *(cells.value_cell(mean_of(arm.scores(m.name)), m.unit, opens[m]) for m in metrics),
    ]


def _seed_cell(run: Run, sweep: Sweep) -> Cell:
    return Cell(str(run.seed), "added late" if run.seed in sweep.late_seeds else "", {"": run.seed})


def tasks_table(sweep: Sweep) -> Table:
    rows = [
        [cells.label(metric.title), cells.arm_label(arm, name=name), *_task_cells(metric, arm)]
        for metric in task_metrics(sweep.arms, every_metric=True)
        for name, arm in [(arm.name, arm) for arm in sweep.arms] + distinct_untrained(sweep.arms)
        if arm.scores(metric.name)
    ]
    columns = ["Metric", "Arm", "Score", "Floor", "Scored on", "Trained on", "Diverged repeats"]
    return Table("tasks", "Every task metric", columns, rows, context=[cells.INTERVALS], grouped=1)


def _task_cells(metric: Metric, arm: Arm) -> list[Cell]:
    first, records = next(iter(arm.scores(metric.name).values())), arm.records(metric.step)
    size, opens = records[0].details.get("train_size"), drilldown.of_scores(metric, [arm])
    return [
        cells.score_cell(arm, metric),
        cells.best_floor_cell(arm, metric),
        cells.label(first.split, counted(first.size, "example")),
        cells.label(records[0].details.get("train_split") or "", counted(size, "example") if size else ""),
        cells.count_cell(sum(record.details.get("diverged_repeats") or 0 for record in records), opens),
    ]


def training_table(sweep: Sweep) -> Table:
    facts = cells.TRAINING_FACTS
    rows = [
        [cells.arm_label(a), cells.cost_cell(a, with_flops=False), *cells.fact_cells(a, list(facts))]
        for a in sweep.arms
        if not a.is_checkpoint
    ]
    note = "Means over seeds, for one pretraining. Tokens leave out padding; parameters are the encoder's."
    columns = ["Arm", "Time", *(title for title, _ in facts.values())]
    return Table("training", "What each arm cost to train", columns, rows, [note])


def settings_table(sweep: Sweep) -> Table:
    """Every recorded setting, those in which the arms differ first."""
    differing, alike = [], []
    for (step, key), values in drilldown.every_setting(sweep.arms).items():
        if len(set(values)) == 1:
            alike.append([cells.label(step), Cell(key, tone="code"), cells.label(values[0])])
        else:
            said = "; ".join(f"{arm.title}: {value}" for arm, value in zip(sweep.arms, values, strict=True))
            differing.append([cells.label(step, "differs by arm"), Cell(key, tone="code"), cells.label(said)])
    return Table(
        "settings", "Every setting, as recorded", ["Step", "Setting", "Value"], differing + alike, grouped=1
    )


def tuned_settings_table(sweep: Sweep) -> Table:
    rows = [
        [cells.arm_label(arm), cells.label(key), cells.label(show(value))]
        + [
            cells.label("at the edge" if key in arm.tuning.at_edge else ""),
            cells.label(str(arm.tuning.trials)),
        ]
        for arm in sweep.arms
        if arm.tuning
        for key, value in sorted(arm.tuning.settings.items())
    ]
    columns = ["Arm", "Setting", "Best value", "Range", "Trials"]
    return Table("tuned-settings", "What the search chose", columns, rows, grouped=1)


def runs_table(sweep: Sweep) -> Table:
    rows = []
    for title, arm in [(arm.name, arm) for arm in sweep.arms] + distinct_untrained(sweep.arms):
        name = cells.arm_label(arm, name=title)
        name = replace(name, link="", anchor=cells.runs_link(arm).removeprefix("#"))
        for run in arm.runs:
            rows.append(
                [name, _seed_cell(run, sweep), Cell(run.folder, tone="code"), _status(run), _wandb(run)]
            )
            name = replace(name, anchor="")
    columns = ["Arm", "Seed", "Records", "Status", "W&B"]
    return Table("runs", f"Runs of {sweep.name}", columns, rows, grouped=1)


def _status(run: Run) -> Cell:
    if "pretrain" not in run.records:
        record = run.steps["pretrain"]
        error = record.details.get("error", "") if record else ""
        return replace(cells.label(run.status("pretrain"), error[:300]), tone="worse")
    odd = [f"{step} {run.status(step)}" for step in run.steps if run.status(step) != "complete"]
    return cells.label(", ".join(odd) or "complete", "made by older code" if run.stale else "")


def _wandb(run: Run) -> Cell:
    identifier, url = run.store.wandb(run.folder)
    if not url:
        return cells.label(identifier, "offline" if identifier else "")
    return Cell(identifier or "open", data={"": identifier, "url": url}, link=url)


def spread_table(sweep: Sweep) -> Table:
    """Which measures are worth their cost: each one's spread between arms over its noise between seeds."""
    rows = [row for metric in _every_metric(sweep.arms) if (row := _spread_row(metric, sweep.arms))]
    columns = ["Measure", "Unit", "Arms", "Seeds", "Spread", "Noise", "Spread over noise", "Seconds a run"]
    notes = [
        "Spread is the standard deviation of the arms' means, and noise that of one arm's seeds. Arms that "
        "do not differ give a ratio of about 1 over the root of the number of seeds. It is rough with few "
        "seeds, leaves out the noise of the examples, and is no verdict.",
        "Seconds are those of the whole probe or fine-tuning, which gives all its measures at once.",
    ]
    return Table("spread", "Spread between arms over noise between seeds", columns, rows, notes)


def _every_metric(arms: list[Arm]) -> list[Metric]:
    """The reported measures and those that other tables leave out, a continuous one after its accuracy."""
    reported, kinds = measures.reported_metrics(arms, TOKEN_LOSS.name), measures.probed_kinds(arms)
    pairs = [measures.pair_metric(head, kind, title) for head in HEADS for kind, title in kinds.items()]
    metrics = [metric for metric in reported if metric.group == "loss"]
    metrics += [each for metric in pairs for each in (metric, *measures.continuous_metrics(arms, [metric]))]
    metrics += [metric for metric in reported if metric.group == "probes" and metric.step != "probe"]
    return measures.titled([*metrics, *task_metrics(arms, every_metric=True)], arms)


def _spread_row(metric: Metric, every_arm: list[Arm]) -> list[Cell]:
    """Compares the most arms that were scored alike. A gap to any other would be no effect of the factor."""
    alike: dict[object, list[Arm]] = defaultdict(list)
    for arm in every_arm:
        if scores := arm.scores(metric.name):
            alike[frozenset((each.examples, each.basis) for each in scores.values())].append(arm)
    arms = max(alike.values(), key=len, default=[])
    by_arm = [arm.scores(metric.name) for arm in arms]
    if len(arms) < 2 or len(seeds := sorted(set.intersection(*map(set, by_arm)))) < 2:
        return []
    spread, noise = spread_and_noise(np.array([[each[seed].value for seed in seeds] for each in by_arm]))
    opens = drilldown.of_scores(metric, arms)
    seconds = cells.mean_seconds([record for arm in arms for record in arm.records(metric.step)])
    return [
        cells.label(metric.title),
        cells.label(metric.unit),
        *(cells.count_cell(len(each), opens) for each in (arms, seeds)),
        *(_two_digits(value, opens) for value in (spread, noise)),
        _two_digits(spread / noise, opens) if noise else cells.blank("the seeds agree"),
        _two_digits(seconds, opens) if seconds and metric.step != "pretrain" else cells.blank(),
    ]


def _two_digits(value: float, opens: DrillDown) -> Cell:
    text = np.format_float_positional(round(value, 9), 2, fractional=False, trim="-")
    return Cell(text, data={"": value}, tone="number", drill_down=opens)
