"""Plans the check's parts, runs them, and rewrites its file after each."""

import argparse
import contextlib
import dataclasses
import fnmatch
import itertools
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from multiprocessing import forkserver
from pathlib import Path
from typing import Any

from study.bench import PEERS, gpu_check, text
from study.bench.gpu_check.turns import OUT_OF_TIME, PASSED, SKIPPED, Outcome, Part, take_turns
from study.config.resolve import resolve
from study.config.schema import Config
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.gpus import Gpu, gpus_to_try, try_gpus
from study.launch.workers import cores, exiting_on_sigterm
from study.training.devices import VISIBLE, ask_driver, cannot_use, showing
from study.training.ranks import FORK_SERVER

FORMAT_VERSION = 1
PARTS = "study.bench.gpu_check.parts"
SCALES = ("base", "small", "demo")
MODES = ("eager", "compiled")
BASE_RUN = "base/run"
H100_TOKENS_PER_SECOND = 304_000  # ModernBERT-base on each H100, worked out from its published figures
REHEARSAL = "A rehearsal on the CPU, with a few steps of each part. It says nothing about a GPU."
BASE_ON_A_CPU = {"input.max_length": 128, "train.tokens_per_step": 256}  # a whole step takes half an hour
STEPS_OF_THE_RUN = {"cuda": 18, "cpu": 3}
# What it takes to compile a scale's three contenders at once, beside the other parts: GiB on the GPU, cores.
ROOM_TO_START_AHEAD = {"base": 64, "small": 14, "demo": 14}
CORES_TO_START_AHEAD = 8
SECONDS_TO_END = 10


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=gpu_check.__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), metavar="FILE")
    parser.add_argument("--minutes", type=_minutes, default=7.8, help="the limit (default: %(default)s)")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="PART", help="such as tests, resuming or 'base/*'"
    )
    arguments = parser.parse_args(argv)
    try:
        with exiting_on_sigterm():
            return check(arguments.out.absolute(), 60 * arguments.minutes, arguments.only)
    except (StudyError, OSError) as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"gpu-check: interrupted. What it had found is in {arguments.out}.", file=sys.stderr)
        return 130


def check(out: Path, seconds: float, only: Sequence[str]) -> int:
    start = time.monotonic()
    if out.is_dir():
        raise StudyError(f"--out: {out} is a folder; name a file.")
    _start_the_fork_server()
    # A folder without params.yaml or plugins, so that every machine checks the same thing.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        gpus = try_gpus(gpus_to_try(config_at("demo", "auto")))
        usable = [gpu for gpu in gpus if not gpu.trial.fault]
        parts = plan(usable[0] if usable else None, only)
        report = _heading(gpus, usable)
        outcomes: dict[str, Outcome] = report["parts"]
        if gpus and not usable:
            write_json(out, report, indent=2)
            raise StudyError(f"{cannot_use(gpus[0].trial)} See docs/gpu.md; {VISIBLE}= rehearses on the CPU.")
        print(report["about"], flush=True)
        outcomes |= {part.name: {"status": "not reached"} for part in parts}
        if not (usable or only):
            slow = [part for part in parts if part.name.endswith("compiled") and "demo" not in part.name]
            outcomes |= {part.name: {"status": SKIPPED, "reason": "minutes on a CPU"} for part in slow}
            parts = [part for part in parts if part not in slow]
        write_json(out, report, indent=2)
        environment = showing(",".join(gpu.name for gpu in usable)) | {"TORCHINDUCTOR_COMPILE_THREADS": "2"}
        for part, outcome in take_turns(
            parts, environment, seconds - SECONDS_TO_END - (time.monotonic() - start)
        ):
            outcomes[part.name] = outcome
            report |= {
                "ok": all(each["status"] in (PASSED, SKIPPED) for each in outcomes.values()),
                "seconds": round(time.monotonic() - start),
                "targets": targets(outcomes, usable[0].trial.card if usable else ""),
            }
            write_json(out, report, indent=2)
            print(_line(part.name, outcome), flush=True)
    for name, target in report["targets"].items():
        if target["met"] is not None:
            verdict = "met" if target["met"] else "MISSED"
            print(f"{name:<32}{target['measured']:,} against {target['target']:,}: {verdict}")
    ending = "Every part passed." if report["ok"] else "NOT every part passed."
    if any(outcome["status"] == OUT_OF_TIME for outcome in outcomes.values()):
        ending += ' ARGS="--minutes 20" allows more time.'
    print(f"{ending} See {out}.")
    return 0 if report["ok"] else 1


def plan(gpu: Gpu | None, only: Sequence[str] = ()) -> list[Part]:
    """The parts to run. What matters most comes first, and the peers' compiling last."""
    device = "cuda" if gpu else "cpu"
    given = {"runtime.accelerator": device}

    @cache
    def corpus(vocab_size: int) -> Any:
        return text.generated_corpus(Path(f"text-{vocab_size}").absolute(), vocab_size=vocab_size)

    def speed(scale: str, name: str, mode: str) -> Part:
        config = config_at(scale, device, {"runtime.compile": "on" if mode == "compiled" else "off"})
        ahead = gpu is not None and gpu.shares and gpu.trial.memory_gib >= ROOM_TO_START_AHEAD[scale]
        ahead = ahead and mode == "compiled" and cores() >= CORES_TO_START_AHEAD
        arguments = (name, config, corpus(config.corpus.vocab_size))
        return Part(f"{scale}/{name}/{mode}", f"{PARTS}:bare_steps", arguments, timed=True, ahead=ahead)

    demo, base = corpus(config_at("demo", device).corpus.vocab_size), config_at("base", device)
    budget = {"train.tokens": STEPS_OF_THE_RUN[device] * base.train.tokens_per_step, "train.cloze_rows": 8}
    run = (config_at("base", device, budget), corpus(base.corpus.vocab_size))
    cells = [speed(*cell) for cell in itertools.product(SCALES, ("ours", *PEERS), MODES)]
    parts = [
        Part("tests", f"{PARTS}:tests", (device,)),
        Part("objectives", f"{PARTS}:objectives", (given, demo)),
        Part("resuming", f"{PARTS}:resuming", (given, demo)),
        Part(BASE_RUN, f"{PARTS}:real_run", run, timed=True),
        *sorted(cells, key=lambda part: not part.ahead and "bert/compiled" in part.name),
    ]
    names = [part.name for part in parts]
    for pattern in only:
        if not fnmatch.filter(names, pattern):
            raise StudyError(f"--only: no part matches '{pattern}'. The parts are {', '.join(names)}.")
    return [part for part in parts if any(fnmatch.fnmatch(part.name, each) for each in only or ["*"])]


def config_at(scale: str, device: str, more: dict[str, Any] | None = None) -> Config:
    smaller = BASE_ON_A_CPU if (scale, device) == ("base", "cpu") else {}
    return resolve({"scale": scale, "runtime.accelerator": device}, smaller, more or {})


def targets(parts: Mapping[str, Outcome], gpu: str) -> dict[str, Any]:
    """Our lead over each peer, and our speed on an H100. `met` is null where the figures cannot tell."""
    parts = parts if gpu else {}  # a rehearsal's figures are no measurements

    def best(scale: str, name: str) -> float | None:
        rates = [parts.get(f"{scale}/{name}/{mode}", {}).get("tokens_per_second") for mode in MODES]
        return max(filter(None, rates)) if all(rates) else None

    found: dict[str, Any] = {}
    for scale, peer in itertools.product(SCALES, PEERS):
        ours, theirs = best(scale, "ours"), best(scale, peer)
        lead, met = (round(ours / theirs, 3), ours > theirs) if ours and theirs else (None, None)
        found[f"{scale}/lead-over-{peer}"] = {"target": 1, "measured": lead, "met": met}
    rate = parts.get(BASE_RUN, {}).get("tokens_per_second")
    met = rate >= H100_TOKENS_PER_SECOND if rate and "H100" in gpu else None
    found["base/tokens-per-second-on-h100"] = {"target": H100_TOKENS_PER_SECOND, "measured": rate, "met": met}
    return found


def _line(name: str, outcome: Outcome) -> str:
    said = outcome["status"]
    if "tokens_per_second" in outcome:
        said = f"{outcome['tokens_per_second']:>9,} tokens a second, {outcome['peak_memory_gib']:5.2f} GiB"
    elif cause := outcome.get("error") or outcome.get("reason"):
        said += f": {cause.splitlines()[0]}"
    return f"{name:<32}{said}"


def _heading(gpus: Sequence[Gpu], usable: Sequence[Gpu]) -> dict[str, Any]:
    device, configs = "cuda" if usable else "cpu", {}
    for scale in SCALES:
        config = config_at(scale, device)
        configs[scale] = {
            **{key: getattr(config.model, key) for key in ("layers", "hidden_size", "heads")},
            "vocab_size": config.corpus.vocab_size,
            "max_length": config.input.max_length,
            "tokens_per_step": config.train.tokens_per_step,
            "passes": config.runtime.accumulate,
        }
    about = "No GPU here can be used." if gpus else REHEARSAL
    return {
        "format_version": FORMAT_VERSION,
        "about": f"Measured on one {usable[0].trial.card}." if usable else about,
        "ok": False,
        "device": device,
        "machine": {
            "gpus": [dataclasses.asdict(gpu.trial) | {"shares": gpu.shares} for gpu in gpus],
            "driver": next(iter(ask_driver("driver_version")), None),
            "cores": cores(),
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in ("torch", "pytorch-lightning", "transformers")},
        },
        "text": text.DESCRIPTION,
        "shapes": configs,
        "parts": {},
    }


def _start_the_fork_server() -> None:
    """Starts the fork server with what the parts import, which is less than a sweep's workers need."""
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error", OMP_NUM_THREADS="1")
    multiprocessing.set_forkserver_preload([PARTS, FORK_SERVER])
    forkserver.ensure_running()


def _minutes(given: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(given) <= 24 * 60:
            return float(given)
    raise argparse.ArgumentTypeError(f"takes a number above 0, up to a day's, not '{given}'")
