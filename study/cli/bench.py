"""`study bench`: speed and memory beside the peers. See docs/benchmarks.md."""

import argparse
import logging
import os
import pkgutil
from typing import Any

from study.bench import EVERY_PEER
from study.cli.common import Command, Output, add_settings, positive, table
from study.config.resolve import read_overrides, read_params, resolve
from study.config.schema import flatten
from study.errors import StudyError, suggestion

# As module:function in study.bench, so that --help imports no torch. Each takes settings and seconds.
BENCHMARKS = {
    "peers": "training:peers",
    "tuned-peers": "training:tuned_peers",
    "time-to-result": "time_to_result:measure",
    "efficiency": "training:efficiency",
    "products": "training:products",
    "formats": "training:formats",
    "permutation": "training:permutation",
    "overhead": "training:overhead",
    "workers": "commands:workers",
    "commands": "commands:quick_commands",
    "report": "commands:report",
    "large-corpus": "large_corpus:measure",
    "near-duplicates": "near_duplicates:measure",
    "prepare": "commands:preparing",
    "scaling": "commands:scaling",
}
WITH_PEERS = ("peers", "tuned-peers", "time-to-result")  # these also take the peers' names
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"all, or any of {', '.join(BENCHMARKS)}; default: peers"
    )
    parser.add_argument("--seconds", type=positive, default=30, help="length of each race (default: 30)")
    parser.add_argument(
        "--peer", action="append", choices=EVERY_PEER, help="compare with this peer alone; can be repeated"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    names = list(BENCHMARKS) if arguments.names == ["all"] else arguments.names or ["peers"]
    for name in sorted(set(names) - set(BENCHMARKS)):
        raise StudyError(f"'{name}' is not a benchmark.{suggestion(name, BENCHMARKS)}")
    if arguments.peer and not set(names) & set(WITH_PEERS):
        raise StudyError(f"--peer applies only to {', '.join(WITH_PEERS)}.")
    given = read_params() | read_overrides(arguments.set)
    resolve(given)  # refuses bad settings at once
    if "report" in names:
        from study.bench.commands import sweep_to_copy

        sweep_to_copy()  # refuse now, and not after the minutes that the others take
    os.environ["WANDB_MODE"] = "offline"  # a benchmark's runs do not belong in anyone's project
    results: dict[str, Any] = {}
    for name in names:
        log.info("Measuring %s.", name)
        peers = [list(dict.fromkeys(arguments.peer))] if arguments.peer and name in WITH_PEERS else []
        result = pkgutil.resolve_name(f"study.bench.{BENCHMARKS[name]}")(given, arguments.seconds, *peers)
        results |= result if name == "peers" else {name: result}
    figures = flatten({name: result for name, result in results.items() if name != "time-to-result"})
    rows = [(key, _shown(value)) for key, value in figures]
    texts = [table(("figure", "value"), rows)] if rows else []
    if "time-to-result" in results:
        texts.append(_time_to_result(results["time-to-result"]))
    return Output("\n\n".join(texts), results)


def _time_to_result(result: dict[str, Any]) -> str:
    def cells(trial: dict[str, Any] | None) -> list[str]:
        if trial is None:
            return ["not reached", "", "", "", ""]
        losses = (
            "diverged" if trial[key] is None else f"{trial[key]:.3f}"
            for key in ("validation_loss", "test_loss")
        )
        return [f"x{trial['rate_factor']:g}", f"{trial['tokens']:,}", *losses, f"{trial['seconds']:.1f}"]

    rows = [["ours, whole budget", "1", *cells(result["whole_budget"]["ours"]), ""]]
    for peer, seeds in result["seeds"].items():
        for number, each in enumerate(seeds, 1):
            share = f"{each['ours']['seconds'] / each['peer']['seconds']:.1%}" if each["ours"] else ""
            rows.append([peer, str(number), *cells(each["peer"]), ""])
            rows.append([f"ours, to reach {peer}", str(number), *cells(each["ours"]), share])
    header = (
        "masked LM alone",
        "repeat",
        "rate",
        "tokens",
        "validation loss",
        "test loss",
        "seconds",
        "of its time",
    )
    means = ((peer, share) for peer, share in result["share_of_time"].items() if share)
    lines = [
        table(header, rows),
        *(f"On average, we reach the loss of {peer} in {share:.1%} of its time." for peer, share in means),
        f"The best peer is {result['best_peer']}. Word frequencies alone have a test loss of "
        f"{result['unigram_test_loss']:.3f}.",
    ]
    if edges := result["best_at_an_edge"]:
        lines.append(
            f"The best rate is at an edge of the search, and may lie beyond, for {', '.join(edges)}."
        )
    return "\n".join(lines)


def _shown(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)


BENCH = Command("study bench peers formats --set runtime.threads=2", add_arguments, run)
