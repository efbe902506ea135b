"""How long runs will take on this machine: from the runs made here, or else from its matrix-multiply rate."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from study.config.rules import is_paired
from study.config.schema import Config
from study.model.sizes import shape_fields, training_flops
from study.tracking.runs import CONFIG_FILE
from study.tracking.store import RUNS, read_record

RUNS_CONSULTED = 12
# Until there are runs to go by: the share of the measured rate that training reaches, the share of a row that
# pairs fill, and the tokens that a probe's boundary and a fine-tuning pass through the encoder.
EFFICIENCY = 0.5
PAIR_ROW_FILL = 0.72
PROBE_ROWS_PER_BOUNDARY = 8
TASK_TOKENS = 1_500_000


@dataclass(frozen=True)
class Speed:
    flops_per_second: float  # of one worker
    step_tokens: dict[
        str, float
    ]  # by step name: its work, in training passes of one token through the encoder
    basis: str

    def seconds(self, config: Config, step_name: str) -> float:
        if step_name == "pretrain":
            return run_flops(config) / self.flops_per_second
        guess = {
            "probe": config.probe.boundaries * PROBE_ROWS_PER_BOUNDARY * _row_length(config) / 3,
            "shortcuts": 0,
        }
        tokens = self.step_tokens.get(step_name, guess.get(step_name, TASK_TOKENS))
        return tokens * _encoder_flops(config.model.layers, config.model.hidden_size) / self.flops_per_second


def run_flops(config: Config) -> int:
    tokens = config.train.tokens
    counts = {
        "tokens": tokens,
        "predicted_tokens": tokens * config.masking.rate,
        "squared_lengths": tokens * _row_length(config),
    }
    return training_flops(
        shape_fields(config, config.corpus.vocab_size),
        counts,
        two_streams=config.objective.token == "plm",
        pair_head=config.objective.pair != "none",
    )


def measure_speed(config: Config) -> Speed:
    runs = list(_recent_runs())
    if not runs:
        rate = matrix_multiply_rate() * config.runtime.threads * EFFICIENCY
        return Speed(rate, {}, "this machine's CPU matrix-multiply rate; rough until there are runs")
    rate = statistics.median(first["details"]["flops"] / first["provenance"]["seconds"] for first, _ in runs)
    tokens = defaultdict(list)
    for first, later in runs:
        if layers := first["settings"]["model.layers"]:
            for record in later:
                per_token = _encoder_flops(layers, first["settings"]["model.hidden_size"])
                tokens[record["name"]].append(record["provenance"]["seconds"] * rate / per_token)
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


def _recent_runs() -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Pretraining records with their later steps. Records from elsewhere have no config beside them."""
    configs = sorted(RUNS.glob(f"*/{CONFIG_FILE}"), key=lambda path: -path.stat().st_mtime)
    folders = [path.parent for path in configs if path.with_name("pretrain.json").exists()]
    found = 0
    for folder in folders:
        first = read_record(folder / "pretrain.json")
        if first["details"].get("flops") and first["provenance"]["seconds"]:
            later = map(read_record, [*folder.glob("probe-*.json"), *folder.glob("task-*.json")])
            yield first, [record for record in later if record["status"] == "complete"]
            if (found := found + 1) == RUNS_CONSULTED:
                return


def _row_length(config: Config) -> float:
    return config.input.max_length * (PAIR_ROW_FILL if is_paired(config.input.format) else 1)


def _encoder_flops(layers: int, width: int) -> float:
    return 6 * 12 * layers * width**2
