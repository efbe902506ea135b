"""What dropping near-duplicates adds to preparing a corpus, at three sizes, on generated documents."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from study.bench.commands import in_new_process, timed_preparation
from study.config.corpus import CorpusSettings
from study.config.resolve import resolve
from study.corpus.prepare import prepare

DOCUMENTS, WORDS = 1_000_000, 30


def measure(given: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Processor time and peak memory at `corpus.max_documents`, or a million, and at two smaller sizes."""
    largest, results = resolve(given).corpus.max_documents or DOCUMENTS, {}
    for count in (largest // 16, largest // 4, largest):
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as scratch:
            root, figures = Path(scratch), {}
            settings = CorpusSettings(str(_write(root / "generated.txt", count)), layout="lines")
            for choice in ("keep", "drop"):
                settings = replace(settings, near_duplicates=choice)
                cost = in_new_process("spawn", timed_preparation, settings, root)
                figures[choice] = {key: cost[key] for key in ("cpu_seconds", "peak_memory_gib")}
            found = prepare(settings, root).summary["dropped"]["near_duplicate"]
            results[f"{count} documents"] = figures | {"near_copies": count // 10, "dropped": found}
    return results


def _write(path: Path, count: int) -> Path:
    """Each tenth document is the one before it with a footer. All begin alike, as pages of one site do."""
    rng, text = np.random.default_rng(0), ""
    with path.open("w") as file:
        for number in range(count):
            words = " ".join(f"w{word}" for word in rng.integers(3000, size=WORDS).tolist())
            is_copy = number % 10 == 9
            text = (
                f"{text} Last changed in {number}."
                if is_copy
                else f"From the archive of our site. So {words}."
            )
            file.write(f"{text}\n")
    return path
