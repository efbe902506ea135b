"""What batches cost at the base scale as the corpus grows: indexes, a process's memory, and a rank's step.

The text is generated straight into a token store, with Wikipedia's 25 sentences a document. Every arm is
measured in new processes, one that builds its indexes and one that finds them. Times are processor times.
Speeds leave out the loader's hand-over, n-gram masking's sum over ranks, and the wait for a new epoch's
order. Every rank draws all of a step's pairs, so short rows cost most.

docs/benchmarks.md extrapolates a speed by the same factor for each tenfold size, and never upwards; memory
above the imports and building times in proportion; and the search for neighbours with the square.
"""

import itertools
import logging
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from study import registry
from study.bench.commands import in_new_process
from study.bench.steps import race
from study.bench.text import generated_corpus
from study.config.resolve import resolve
from study.config.schema import Config
from study.corpus.neighbours import Neighbours, approximate_neighbours, document_vectors
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches
from study.model.packed import GPU_BLOCK_COST
from study.training.data import MicroBatches

DOCUMENTS, FEWEST_DOCUMENTS = 1_000_000, 1000
RANKS = 32
ARMS: dict[str, dict[str, str]] = {
    "random-document": {},
    "similar-document": {"input.negatives": "similar-document"},
    "same-document": {"input.negatives": "same-document", "input.boundaries": "distant"},
    "faithful": {"input.construction": "faithful"},
    "sentence-pair": {"input.format": "sentence-pair"},
    "full-sentences": {"input.format": "full-sentences", "objective.pair": "none"},
    "n-gram": {"masking.unit": "n-gram"},
}
STEPS_A_ROUND = 5
QUERIES_CHECKED = 500

log = logging.getLogger(__name__)


def measure(given: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Every arm's costs at `corpus.max_documents`, or else a million, and at a tenth of that."""
    largest = resolve(given).corpus.max_documents or DOCUMENTS
    if largest < FEWEST_DOCUMENTS:
        raise StudyError(f"This benchmark needs a corpus.max_documents of {FEWEST_DOCUMENTS:,} or more.")
    base = {**given, "scale": "base", "runtime.accumulate": 1, "corpus.max_documents": 0}
    configs = {name: resolve(base, arm) for name, arm in ARMS.items()}
    multiprocessing.set_forkserver_preload([__name__])
    results: dict[str, Any] = {"text": "generated"}
    for documents in (largest // 10, largest):
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as scratch:
            log.info("Generating %s documents.", f"{documents:,}")
            corpus = generated_corpus(Path(scratch), documents)
            results[f"{documents} documents"] = at_one_size(corpus, configs, seconds / 2)
    return results | {"approximate_search": agreement(prepare(resolve(base).corpus))}


def at_one_size(corpus: Corpus, configs: Mapping[str, Config], seconds: float) -> dict[str, Any]:
    arms: dict[str, Any] = {}
    for name, config in configs.items():
        log.info("Indexing them for %s.", name)
        before = set(corpus.folder.rglob("*.bin"))
        first, later = (in_new_process("forkserver", _start, config, corpus) for _ in range(2))
        added = sum(path.stat().st_size for path in set(corpus.folder.rglob("*.bin")) - before)
        arms[name] = {"first_start": first | {"new_index_gib": added / 2**30}, "later_start": later}
    speeds = in_new_process("forkserver", _speeds, configs, corpus, seconds)
    for name, arm in arms.items():
        arm["tokens_per_second"] = {f"of_{ranks}_ranks": speeds[name, ranks] for ranks in (1, RANKS)}
    train = corpus.split("train")
    return {
        "documents": len(train.document_starts) - 1,
        "sentences": len(train.sentence_starts) - 1,
        "tokens": len(train.tokens),
        "similar_over_random": max(
            speeds["random-document", ranks] / speeds["similar-document", ranks] for ranks in (1, RANKS)
        ),
        **arms,
    }


def agreement(corpus: Corpus) -> dict[str, Any]:
    """How near the approximate search comes to the exact one, on a corpus of real text."""
    split = corpus.split("train")
    documents = np.arange(len(split.document_starts) - 1)
    asked = documents[:: max(len(documents) // QUERIES_CHECKED, 1)]  # they stand in the order of their hashes
    exact = Neighbours(split, documents).of(asked)
    found = np.concatenate(list(approximate_neighbours(split, documents)))[asked]
    vectors = sparse.vstack(list(document_vectors(split)), format="csr")

    def cosines(neighbours: np.ndarray) -> float:
        return float((vectors[asked.repeat(neighbours.shape[1])] * vectors[neighbours.ravel()]).sum())

    return {
        "corpus": corpus.name,
        "documents": len(documents),
        "same_neighbours": float((found[:, :, None] == exact[:, None]).any(2).mean()),
        "cosine_over_exact": cosines(found) / cosines(exact),
    }


def _micro_batches(batches: Batches, ranks: int) -> MicroBatches:
    config = batches.config
    objective = registry.get(registry.TOKEN, config.objective.token).load().without_weights(config)
    micro_batches = MicroBatches(objective, batches)
    micro_batches.world_size, micro_batches.block_cost = ranks, GPU_BLOCK_COST
    return micro_batches


def _start(config: Config, corpus: Corpus) -> dict[str, float]:
    """The time to the first batch, and the peak of the memory that is not a mapped file, torch included."""
    peak, over = _own_bytes(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not over.wait(0.005):
            peak = max(peak, _own_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    micro_batches = _micro_batches(Batches(config, corpus), 1)
    micro_batches[0]
    seconds = time.process_time() - start
    micro_batches.batches.notes()
    for step in range(1, STEPS_A_ROUND):
        micro_batches[step]
    over.set()
    return {"seconds": seconds, "own_gib": max(peak, _own_bytes()) / 2**30}


def _speeds(configs: Mapping[str, Config], corpus: Corpus, seconds: float) -> dict[tuple[str, int], float]:
    """By arm and number of ranks, the whole step's tokens for each second that one rank spends on it."""
    steps = itertools.count()  # shared, so that no contender finds its text cached

    def serve(micro_batches: MicroBatches, _: int) -> float:
        return micro_batches[next(steps)].totals["tokens"]

    sources = {name: Batches(config, corpus) for name, config in configs.items()}
    contenders = {
        (name, ranks): partial(serve, _micro_batches(batches, ranks))
        for name, batches in sources.items()
        for ranks in (1, RANKS)
    }
    return race(contenders, seconds, STEPS_A_ROUND, time.process_time)


def _own_bytes() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))  # only Linux tells mapped files apart
