"""The check's parts. Three ask whether training works; the others measure tokens a second and peak memory."""

import itertools
import math
import os
import resource
import signal
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import _dynamo as dynamo

from study import registry
from study.bench.gpu_check.turns import FAILED, PASSED, SKIPPED, Outcome, failure
from study.bench.steps import STEPS_IN_A_POOL, OurStep, PeerStep, clock
from study.config.resolve import resolve
from study.config.schema import Config
from study.corpus.store import Corpus
from study.records import StepResult
from study.training.pretrain import fit, pretrain
from study.training.trainer import pick_device, tune_process

CHECKOUT = Path(__file__).parents[3]
GPU_TESTS = CHECKOUT / "tests" / "training" / "test_gpu.py"
SHORT = {"train.tokens": 40_000, "train.cloze_rows": 128}
# Large enough a step for a loader's process on a GPU. The compiler's processes would die of the signal.
RESUMED = {
    "train.tokens_per_step": 32_768,
    "train.tokens": 4 * 32_768,
    "train.pair_groups": 2,
    "train.cloze_rows": 128,
    "model.dropout": 0.1,
    "runtime.compile": "off",
}
LOSS_TOLERANCE = 0.02  # nats; a GPU does not repeat a run bit for bit
WARM_UP_MICRO_BATCHES = 12
LEAST_ROUNDS, LEAST_SECONDS = 3, 2.0
WARM_UP_STEPS_OF_A_RUN = 2


def tests(wait_for_turn: Callable[[], None], device: str) -> Outcome:
    """Runs the tests that compare the GPU's results with the CPU's."""
    import pytest

    if not GPU_TESTS.exists():
        return {"status": SKIPPED, "reason": "the tests come with the checkout, and not with the package"}
    outcomes, notes = Counter[str](), {}

    class Listener:
        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                self.pytest_runtest_logreport(report)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or not report.passed:
                outcomes[report.outcome] += 1
            if not report.passed:
                notes[report.nodeid] = report.longrepr[2] if report.skipped else report.longreprtext[-4000:]

    os.environ.update(GPU_TESTS_ON=device, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    status = pytest.main([str(GPU_TESTS), "-qq", "--tb=short", "-p", "no:cacheprovider"], [Listener()])
    found = {**{name: outcomes[name] for name in (PASSED, FAILED, SKIPPED)}, "notes": notes}
    if status or not outcomes[PASSED]:
        return found | {"status": FAILED, "error": f"{outcomes[FAILED]} failed and {outcomes[PASSED]} passed"}
    return found


def objectives(wait_for_turn: Callable[[], None], given: Mapping[str, Any], corpus: Corpus) -> Outcome:
    """Runs every objective briefly, with the device's own precision and compiling. A NaN loss fails it."""
    arms = [{"objective.token": name, "objective.pair": "none"} for name in registry.built_in(registry.TOKEN)]
    arms += [{"objective.pair": name} for name in registry.built_in(registry.PAIR)]
    runs = {}
    for arm in arms:
        try:
            with tempfile.TemporaryDirectory(dir=".") as folder:
                details = pretrain(resolve(SHORT, given, arm), corpus, Path(folder)).details
            outcome = {"status": PASSED} | {key: details[key] for key in ("steps", "precision", "validation")}
        except Exception as error:
            outcome = failure(error)
        runs[next(iter(arm.values()))] = outcome
    if failed := [name for name, outcome in runs.items() if outcome["status"] == FAILED]:
        return {"status": FAILED, "error": f"{', '.join(failed)}: {runs[failed[0]]['error']}", "runs": runs}
    return {"runs": runs}


def resuming(wait_for_turn: Callable[[], None], given: Mapping[str, Any], corpus: Corpus) -> Outcome:
    """Stops a run by SIGTERM to this part's process group, and compares it, resumed, with a whole one."""
    config, steps = resolve(RESUMED, given, {"runtime.checkpoint_seconds": 1e9}), []

    def stop_half_way(point: dict[str, float]) -> None:
        steps.append(point["step"])
        if len(steps) == 2:
            os.killpg(os.getpid(), signal.SIGTERM)

    def loss(result: StepResult) -> float:
        return round(result.measures["token_loss"].value, 4)

    unbroken, status = loss(pretrain(config, corpus, Path("unbroken"))), None
    try:
        pretrain(config, corpus, Path("stopped"), stop_half_way)
    except SystemExit as stop:
        status = stop.code
    resumed = loss(pretrain(config, corpus, Path("stopped"), stop_half_way))
    found = {"exit_status": status, "steps": steps, "unbroken_loss": unbroken, "resumed_loss": resumed}
    if status != 128 + signal.SIGTERM or steps != [1, 2, 3, 4] or abs(resumed - unbroken) > LOSS_TOLERANCE:
        return found | {"status": FAILED, "error": f"it did not go on as an unbroken run does: {found}"}
    return found


def bare_steps(wait_for_turn: Callable[[], None], name: str, config: Config, corpus: Corpus) -> Outcome:
    """Times bare steps in rounds. The median counts, so that a late recompiling does not harm anyone."""
    tune_process(config.runtime.threads)
    on_gpu, compiled = pick_device(config).type == "cuda", config.runtime.compile == "on"
    step = OurStep(config, corpus) if name == "ours" else PeerStep(name, config, corpus, tuned=compiled)
    dynamo.config.suppress_errors = False  # a run falls back, but a figure must be what it is called
    # On a CPU the check is only rehearsed, with the fewest steps that go through it.
    size = STEPS_IN_A_POOL if on_gpu else 1
    warm_rounds = math.ceil(WARM_UP_MICRO_BATCHES / config.runtime.accumulate / size) if on_gpu else 1
    rounds = (range(start, start + size) for start in itertools.count(0, size))
    for number in itertools.chain(*itertools.islice(rounds, warm_rounds)):
        step(number)
    if compiled and not dynamo.utils.counters["stats"]["unique_graphs"]:
        raise RuntimeError("torch.compile does not work here; `study doctor` says why")
    if on_gpu:
        torch.cuda.empty_cache()  # others are measured while this one waits
    wait_for_turn()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    rates: list[float] = []
    began = clock()
    while not rates or (on_gpu and (len(rates) < LEAST_ROUNDS or clock() - began < LEAST_SECONDS)):
        start = clock()
        rates.append(sum(map(step, next(rounds))) / (clock() - start))
    return _figures(rates, on_gpu) | ({"attention": step.kernel} if isinstance(step, PeerStep) else {})


def real_run(wait_for_turn: Callable[[], None], config: Config, corpus: Corpus) -> Outcome:
    """Times a real run, with its leak check, Lightning and the loader. One this short waits at every step."""
    marks, start = [], clock()
    fit(config, corpus, Path("run"), lambda point: marks.append((point["tokens"], clock())))
    first = {"seconds_to_first_step": round(marks[0][1] - start, 1)}
    spans = itertools.pairwise(marks[WARM_UP_STEPS_OF_A_RUN - 1 :])
    rates = [(tokens - before) / (end - start) for (before, start), (tokens, end) in spans]
    return _figures(rates, pick_device(config).type == "cuda") | first


def _figures(rates: list[float], on_gpu: bool) -> Outcome:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "tokens_per_second": round(statistics.median(rates)),
        "slowest_and_fastest": [round(min(rates)), round(max(rates))],
        "rounds": len(rates),
        "peak_memory_gib": round((torch.cuda.max_memory_allocated() if on_gpu else resident) / 2**30, 2),
    }
