"""Benchmarks of whole commands, and of preparing a corpus.

Each starts in a new process, as for a user, so that imports count and nothing is cached.
"""

import dataclasses
import json
import logging
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from analysis.records import read_json
from analysis.sweeps import MANIFESTS, as_json, read_sweeps
from study.config.corpus import CorpusSettings
from study.config.resolve import resolve
from study.corpus.prepare import prepare
from study.corpus.readers import Reader
from study.corpus.sources import source_of
from study.errors import StudyError
from study.files.atomic import write_json
from study.records import RUNS

Given = dict[str, Any]  # settings by dotted name
Result = TypeVar("Result")
REPORT_SWEEPS = 10
REPORT_RUNS = 1000
BARE_BATCH = 1000  # documents
_PRETRAINING_ALONE = {"probe.boundaries": 0, "finetune.tasks": []}


@contextmanager
def scratch_workspace(given: Given) -> Iterator[Path]:
    """An empty folder that shares the prepared corpus."""
    corpus, source = prepare(resolve(given).corpus), Path(given.get("corpus.source", "movie-reviews"))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, corpus.folder.parent.name).symlink_to(corpus.folder.parent)
        moved = {"corpus.source": str(source.absolute())} if source.exists() else {}
        write_json(Path(scratch, "params.yaml"), given | moved)
        yield Path(scratch)


def quick_commands(given: Given, seconds: float) -> dict[str, Any]:
    """The median of five starts of each quick command, in this workspace with whatever runs it holds."""
    commands = (["--help"], ["plan", "pair-objective"], ["status"])
    return {"seconds": {words[0]: sorted(_time(words, Path()) for _ in range(5))[2] for words in commands}}


def workers(given: Given, seconds: float) -> dict[str, Any]:
    """A sweep of six runs on one and on two workers, and what each further run of a single step costs."""

    def sweep(seeds: int, count: int, settings: Given) -> float:
        with scratch_workspace(given | _PRETRAINING_ALONE | settings) as folder:
            grid = {"objective.pair": {"values": ["nsp", "sop"]}, "seed": {"values": list(range(seeds))}}
            write_json(folder / "bench.yaml", {"parameters": grid})
            return _time(["sweep", "bench.yaml", "--workers", str(count)], folder)

    one, two = sweep(3, 1, {}), sweep(3, 2, {})
    one_step = {"train.tokens": 1, "train.cloze_rows": 8}
    # Each seed adds two runs and a control without pretraining.
    start_up = (sweep(4, 1, one_step) - sweep(1, 1, one_step)) / 9
    return {"seconds": {"one": one, "two": two}, "speedup": one / two, "start_up_seconds": start_up}


def sweep_to_copy() -> dict[str, Any]:
    """The manifest of this workspace's widest finished sweep."""
    finished = [each for each in read_sweeps() if each.finished_steps]
    if not finished:
        raise StudyError("The report benchmark copies real records, so run `study sweep` first.")
    return as_json(max(finished, key=lambda each: len(each.arms)))


def report(given: Given, seconds: float) -> dict[str, Any]:
    """The time of a report on 1,000 runs: a finished sweep of this workspace, under new seeds and names."""
    source = sweep_to_copy()
    seeds = -(-REPORT_RUNS // (REPORT_SWEEPS * len(source["arms"])))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(RUNS / "shortcuts", folder / RUNS / "shortcuts")
        for number in range(REPORT_SWEEPS):
            _copy_sweep(source, folder, number, range(number * seeds, (number + 1) * seeds))
        runs, files = REPORT_SWEEPS * seeds * len(source["arms"]), len(list(folder.rglob("*.json")))
        return {"runs": runs, "files": files, "seconds": _time(["report"], folder)}


def _copy_sweep(source: dict[str, Any], folder: Path, number: int, seeds: range) -> None:
    def copies(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [_copy_run(entries[seed % len(entries)], folder, seed) for seed in seeds]

    arms = [arm | {key: copies(arm[key]) for key in ("runs", "untrained")} for arm in source["arms"]]
    manifest = source | {"name": f"copy-{number}", "seeds": list(seeds), "arms": arms}
    write_json(folder / MANIFESTS / f"copy-{number}.json", manifest)


def _copy_run(entry: dict[str, Any], folder: Path, seed: int) -> dict[str, Any]:
    """Copies a run's records under another seed, and returns its entry for a manifest."""
    run = Path(entry["pretrain"]).parent
    copy = folder / f"{run}-{seed}"
    copy.mkdir(exist_ok=True)
    paths = [entry["pretrain"], entry["probe"], *entry["tasks"].values(), *entry["probes"].values()]
    for path in map(Path, filter(None, paths)):
        record: dict[str, Any] = read_json(path) | {"run": copy.name}
        if "seed" in record["settings"]:
            record["settings"]["seed"] = seed
        (copy / path.name).write_text(json.dumps(record))
    return dict(json.loads(json.dumps(entry).replace(run.name, copy.name)), seed=seed)


def _time(words: list[str], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "study", *words], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise StudyError(f"`study {' '.join(words)}` failed: {done.stderr.strip()}")
    return time.perf_counter() - start


def preparing(given: Given, seconds: float) -> dict[str, Any]:
    """The time to prepare the corpus. `ratio` is that, less tokenizer training, over bare batch encoding."""
    settings = resolve(given).corpus
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as scratch:
        result = in_new_process("spawn", timed_preparation, settings, Path(scratch))
        bare = _bare_encoding_seconds(settings, next(Path(scratch).glob("*/tokenizer/tokenizer.json")))
    return {**result, "bare_seconds": bare, "ratio": result["seconds_without_training"] / bare}


def scaling(given: Given, seconds: float, factor: int = 10) -> dict[str, Any]:
    """The time to prepare the corpus once and `factor` times over, both as JSON Lines.

    A closing sentence tells copies apart. They share one vocabulary, so a real corpus of that size would hold
    more distinct words.
    """
    settings = resolve(given).corpus

    def prepare_copies(copies: int) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as scratch:
            source = Path(scratch, "repeated.jsonl")
            with source.open("w", encoding="utf-8") as file:
                for text, copy in ((text, copy) for text in _texts(settings) for copy in range(copies)):
                    print(json.dumps({"text": f"{text}\n\nCopy {copy}."}), file=file)
            plain = dataclasses.replace(
                settings, source=str(source), text_column="", layout="auto", encoding="", max_documents=0
            )
            plain = dataclasses.replace(plain, sources=(), near_duplicates="keep")
            return in_new_process("spawn", timed_preparation, plain, Path(scratch))

    once, repeated = prepare_copies(1), prepare_copies(factor)
    ratios = {key: repeated[key] / once[key] for key in ("seconds", "seconds_without_training")}
    return {
        "factor": factor,
        "once": once,
        "repeated": repeated,
        "time_ratio": ratios["seconds"],
        "time_ratio_without_training": ratios["seconds_without_training"],
        "peak_memory_gib": repeated["peak_memory_gib"],
    }


def _texts(settings: CorpusSettings) -> Iterator[str]:
    source = source_of(settings)
    return (text for part in source.parts or [source] for _, text in Reader(part, settings).documents())


def _bare_encoding_seconds(settings: CorpusSettings, tokenizer_file: Path) -> float:
    """The time to encode whole documents that are in memory, with no offsets tracked and no ids fetched."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    texts = list(_texts(settings))
    start = time.perf_counter()
    for first in range(0, len(texts), BARE_BATCH):
        tokenizer.encode_batch_fast(texts[first : first + BARE_BATCH], add_special_tokens=False)
    return time.perf_counter() - start


def in_new_process(start_method: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls the function in a process of its own, whose standard output joins standard error."""
    context = multiprocessing.get_context(start_method)
    try:
        with ProcessPoolExecutor(1, context, initializer=os.dup2, initargs=(2, 1)) as pool:
            return pool.submit(function, *arguments).result()
    except BrokenExecutor:
        raise StudyError("The benchmark's process was killed. Did memory run out?") from None


class _TrainingClock(logging.Handler):
    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.seconds += getattr(record, "training_seconds", 0.0)


def timed_preparation(settings: CorpusSettings, root: Path) -> dict[str, Any]:
    clock, logger = _TrainingClock(), logging.getLogger("study.corpus")
    logger.addHandler(clock)
    logger.setLevel(logging.DEBUG)
    start = time.perf_counter()
    corpus = prepare(settings, root)
    seconds = time.perf_counter() - start
    return {
        "corpus": corpus.name,
        "words": sum(totals["words"] for totals in corpus.summary["kept"].values()),
        "seconds": seconds,
        "seconds_without_training": seconds - clock.seconds,
        "cpu_seconds": time.process_time(),
        "peak_memory_gib": peak_bytes() / 2**30,
    }


def peak_bytes() -> int:
    """Resident memory, mapped files included, of this process and the largest of its children."""
    unit = 1 if sys.platform == "darwin" else 1024
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if (status := Path("/proc/self/status")).exists():  # Linux's ru_maxrss starts at the parent's
        own = int(status.read_text().partition("VmHWM:")[2].split()[0])
    return (own + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * unit
