"""What a sweep would do: its arms, what differs between them, its cost, and what it could detect.

Times come from the runs made here, or else from this machine's matrix-multiply rate.
"""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from analysis.moments import undated
from analysis.records import Record, read_record
from study import registry
from study.config.identity import canonical, differences, identity
from study.config.rules import is_paired
from study.config.schema import CLOZE_PROBE, PAIR_PROBE, Config
from study.corpus.prepare import find_prepared
from study.corpus.sources import locate
from study.launch.cards import gpus, worker_environments
from study.launch.checks import check_factor, check_jobs, has_plugin_objective, without_verdict
from study.launch.jobs import SweepRuns, jobs_of, plan_sweeps
from study.launch.launches import check_name
from study.launch.manifest import manifest_of
from study.launch.sweeps import SweepDefinition, also_differs, compared_settings
from study.model.sizes import shape_fields
from study.probes.earlier import CLOZE, earlier_names
from study.records import RUNS
from study.runs import CONFIG_FILE, Job

RUNS_CONSULTED = 12
QUICKLY_PREPARED = 5_000_000  # bytes
_MAY_CHANGE_NOTHING = (
    "corpus.",
    "finetune.",
    "tasks.",
    "masking.unit",
    "input.paragraphs",
    "input.boundaries",
    "input.format",
    "formats.",
    "negatives.",
)
# Until there are runs to go by: the share of the measured rate that training reaches, the share of a row that
# pairs fill, and the tokens that a probe's boundary and a fine-tuning pass through the encoder.
EFFICIENCY = 0.5
PAIR_ROW_FILL = 0.72
PROBE_ROWS_PER_BOUNDARY = 8
TASK_TOKENS = 1_500_000
Steps = list[tuple[Config, str]]  # what one job has yet to do, by name


@dataclass(frozen=True)
class Speed:
    flops_per_second: float  # of one worker
    # By step name: its work, in training passes of one token through the encoder.
    step_tokens: dict[str, float]
    basis: str

    def seconds(self, config: Config, step_name: str) -> float:
        if step_name == "pretrain":
            return run_flops(config) / self.flops_per_second
        guess = {
            "probe": config.probe.boundaries * PROBE_ROWS_PER_BOUNDARY * _row_length(config) / 3,
            "shortcuts": 0,
            CLOZE: config.train.cloze_rows * _row_length(config) / 3,
            CLOZE_PROBE: config.train.cloze_rows * _row_length(config) / 3,
        }
        name = _timed_as(step_name)
        tokens = self.step_tokens.get(name, guess.get(name, TASK_TOKENS))
        return tokens * _encoder_flops(config.model.layers, config.model.hidden_size) / self.flops_per_second


def run_flops(config: Config) -> int:
    objective = registry.get(registry.TOKEN, config.objective.token).declared.without_weights(config)
    tokens = config.train.tokens
    predicted = tokens * objective.predicted_share()
    counts = {
        "tokens": tokens,
        "predicted_tokens": predicted,
        "queries": predicted * objective.two_streams,
        "squared_lengths": tokens * _row_length(config),
    }
    return int(objective.flops(shape_fields(config, config.corpus.vocab_size), counts))


def measure_speed(config: Config) -> Speed:
    runs = list(_recent_runs())
    if not runs:
        rate = matrix_multiply_rate() * config.runtime.threads * EFFICIENCY
        return Speed(rate, {}, "this machine's CPU matrix-multiply rate; rough until there are runs")
    rate = statistics.median((first.details["flops"] or 0) / _seconds_of(first) for first, _ in runs)
    tokens = defaultdict(list)
    for first, later in runs:
        if layers := first.settings["model.layers"]:
            for record in later:
                per_token = _encoder_flops(layers, first.settings["model.hidden_size"])
                tokens[_timed_as(record.name)].append(record.provenance.seconds * rate / per_token)
    typical = {name: statistics.median(values) for name, values in tokens.items()}
    return Speed(rate, typical, f"the speed of {len(runs)} runs made here")


def matrix_multiply_rate() -> float:
    """FLOP/s on one core, at the best of a few tries."""
    matrix = np.ones((512, 512), np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(5):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def _recent_runs() -> Iterator[tuple[Record, list[Record]]]:
    """Pretraining records with their later steps. Records from elsewhere have no config beside them."""
    configs = sorted(RUNS.glob(f"*/{CONFIG_FILE}"), key=lambda path: -path.stat().st_mtime)
    folders = [path.parent for path in configs if path.with_name("pretrain.json").exists()]
    found = 0
    for folder in folders:
        first = read_record(folder / "pretrain.json")
        if first.details.get("flops") and first.provenance.seconds:
            later = map(read_record, [*folder.glob("probe-*.json"), *folder.glob("task-*.json")])
            yield first, [record for record in later if record.status == "complete"]
            if (found := found + 1) == RUNS_CONSULTED:
                return


def _seconds_of(pretraining: Record) -> float:
    """A resumed run's own seconds are those since it last started, while its speed covers all its steps."""
    tokens, speed = pretraining.details.get("tokens"), pretraining.details.get("tokens_per_second")
    return max(pretraining.provenance.seconds, tokens / speed if tokens and speed else 0)


def _timed_as(step_name: str) -> str:
    """A probe takes as long at any share of the run."""
    return "probe" if undated(step_name) == PAIR_PROBE else undated(step_name)


def _row_length(config: Config) -> float:
    return config.input.max_length * (PAIR_ROW_FILL if is_paired(config.input.format) else 1)


def _encoder_flops(layers: int, width: int) -> float:
    return 6 * 12 * layers * width**2


def plans(
    sweeps: Sequence[SweepDefinition], speed: Speed, seeds: int | None = None, workers: int | None = None
) -> list[dict[str, Any]]:
    planned = list(map(_checked_runs, sweeps))
    check_jobs(jobs_of([runs for runs in planned if runs]), tasks=False)
    return [_plan(*each, speed, seeds, workers) for each in zip(sweeps, planned, strict=True)]


def _checked_runs(sweep: SweepDefinition) -> SweepRuns | None:
    """Runs are named after their text, so without the corpus it cannot tell which are done."""
    check_name(sweep)
    planned = plan_sweeps([sweep])[0] if _is_prepared(sweep) or _is_worth_preparing(sweep) else None
    if planned:
        check_factor(planned)
    return planned


def _plan(
    sweep: SweepDefinition, planned: SweepRuns | None, speed: Speed, seeds: int | None, workers: int | None
) -> dict[str, Any]:
    arms = [_arm(sweep, index, planned) for index in range(len(sweep.arms))]
    seeds = seeds or len(sweep.seeds)
    return {
        "name": sweep.name,
        "description": sweep.description,
        "design": sweep.design,
        "factors": list(sweep.factors),
        "seeds": list(sweep.seeds),
        "arms": arms,
        "primary": sweep.primary or None,
        "without_verdict": without_verdict(sweep),
        "runs": len(sweep.arms) * len(sweep.seeds),
        "done": sum(arm["done"] for arm in arms),
        "pretrained_again": sum(map(_is_pretrained_again, jobs_of([planned]))) if planned else 0,
        **cost([sweep], speed, workers),
        "detectable": {"seeds": seeds, "differences": _detectable(planned, arms, seeds)},
    }


def cost(sweeps: Sequence[SweepDefinition], speed: Speed, workers: int | None = None) -> dict[str, Any]:
    """What is left to do. A run that sweeps share counts once."""
    prepared, control = all(map(_is_prepared, sweeps)), sweeps[0].control
    missing = _missing_steps(sweeps) if prepared else _every_step(sweeps)
    workers = len(worker_environments(control, gpus(control), workers))
    costs = [sum(speed.seconds(config, name) for config, name in steps) for steps in missing]
    return {
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(costs) / workers, *costs]),
        "flops": sum(run_flops(config) for steps in missing for config, name in steps if name == "pretrain"),
        "basis": speed.basis,
    }


def _is_prepared(sweep: SweepDefinition) -> bool:
    return all(find_prepared(corpus) for corpus in {arm.config(0).corpus for arm in sweep.arms})


def _is_worth_preparing(sweep: SweepDefinition) -> bool:
    """For a check that needs the text, if that takes only seconds."""
    configs = [arm.config(0) for arm in sweep.arms]
    sources = [locate(config.corpus.source) for config in configs]
    small = all(
        each.files and sum(file.stat().st_size for file in each.files) < QUICKLY_PREPARED for each in sources
    )
    return small and (
        any(key.startswith(_MAY_CHANGE_NOTHING) for key in sweep.factors)
        or any(map(has_plugin_objective, configs))
    )


def _arm(sweep: SweepDefinition, index: int, planned: SweepRuns | None) -> dict[str, Any]:
    arm, seed = sweep.arms[index], sweep.seeds[0]
    control, own = compared_settings(sweep.arms[0], seed), compared_settings(arm, seed)
    runs = planned.arms[index].trained if planned else []
    differs = {key: [control[key], own[key]] for key in differences(control, own)}
    sizes = [each.levels.get("model.size") for each in (sweep.arms[0], arm)]
    if sizes[0] != sizes[1]:
        differs = {key: ends for key, ends in differs.items() if key not in sweep.changes["model.size"]}
        differs["model.size"] = sizes
    return {
        "name": arm.name,
        "differs": differs,
        "also_differs": also_differs(sweep.control, arm.config(seed)),
        "tokens": arm.config(seed).train.tokens,
        "flops": run_flops(arm.config(seed)),
        "done": sum(all(step.is_done() for step in run.steps()) for run in runs),
    }


def _is_pretrained_again(job: Job) -> bool:
    return bool(job.config.train.tokens) and any(step.is_done() for _, step in job.work_left())


def _missing_steps(sweeps: Sequence[SweepDefinition]) -> list[Steps]:
    jobs = jobs_of(plan_sweeps(sweeps))
    return [[(run.config, step.name) for run, step in job.work_left()] for job in jobs]


def _every_step(sweeps: Sequence[SweepDefinition]) -> list[Steps]:
    """Without their corpus runs have no names, so equal ones are told by their settings."""
    jobs: dict[object, dict[str, Config]] = defaultdict(dict)
    for sweep in sweeps:
        for arm, seed in itertools.product(sweep.arms, sweep.seeds):
            for config in (arm.config(seed), arm.untrained(seed)):
                steps = ("pretrain", "probe", *config.probe.also, *config.finetune.tasks)
                steps += tuple(earlier_names(config))
                jobs[config.corpus, identity(canonical(config))] |= dict.fromkeys(steps, config)
    return [[(config, name) for name, config in steps.items()] for steps in jobs.values()]


def _detectable(planned: SweepRuns | None, arms: list[dict[str, Any]], seeds: int) -> dict[str, float]:
    if planned is None or arms[0]["done"] < 2:
        return {}
    from analysis.results import smallest_detectable

    return smallest_detectable(Path(), manifest_of(planned), seeds)
