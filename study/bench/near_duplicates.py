"""The cost of finding near-duplicates at three sizes, on generated documents of about 36 words."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from study.bench.commands import in_new_process, peak_bytes
from study.config.resolve import resolve
from study.corpus.near_duplicates import SLOTS, repeats, sketches_of

DOCUMENTS, AT_ONCE = 1_000_000, 2000


def measure(given: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """At `corpus.max_documents`, or else a million, and at a quarter and a sixteenth of that."""
    largest = resolve(given).corpus.max_documents or DOCUMENTS
    sizes = (largest // 16, largest // 4, largest)
    return {f"{count} documents": in_new_process("spawn", at_one_size, count) for count in sizes}


def at_one_size(count: int) -> dict[str, float]:
    """Each tenth document is the one before it with a footer. All begin alike, as pages of one site do."""
    rng, words = np.random.default_rng(0), np.array([f"w{word}" for word in range(30_000)], object)
    sketches, seconds = np.empty((count, SLOTS), "<u2"), 0.0
    for first in range(0, count, AT_ONCE):
        drawn = rng.choice(words, (min(AT_ONCE, count - first), 30)).tolist()
        texts = [f"From the archive of our site. {' '.join(each)}." for each in drawn]
        for copy in range(9, len(texts), 10):
            texts[copy] = f"{texts[copy - 1]} Last changed in {first + copy}."
        start = time.process_time()
        sketches[first : first + AT_ONCE] = sketches_of(texts)
        seconds += time.process_time() - start
    start = time.process_time()
    found = repeats(sketches, np.arange(count))
    return {
        "cpu_seconds": seconds + time.process_time() - start,
        "peak_memory_gib": peak_bytes() / 2**30,
        "copies_found": int(found[9::10].sum()),
        "others_dropped": int(found.sum() - found[9::10].sum()),
    }
