import argparse
import logging
import sys

from study.cli.common import Output, table
from study.launch.inventory import removable, remove

EXAMPLE = "study clean --weights --stale --yes"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", action="store_true", help="also finished runs' weights; their records stay"
    )
    parser.add_argument(
        "--stale", action="store_true", help="also whole runs of older code that no sweep lists"
    )
    parser.add_argument("--yes", action="store_true", help="remove what is listed without asking")


def run(arguments: argparse.Namespace) -> Output:
    asked = {"leftover": True, "weights": arguments.weights, "stale": arguments.stale}
    sizes = {item: item.size for item in removable()}
    chosen = [item for item in sizes if asked[item.kind]]
    if chosen:
        rows = [(item.path, item.kind, _megabytes(sizes[item])) for item in chosen]
        log.info("%s", table(("to remove", "kind", "size"), rows))
    confirmed = bool(chosen) and (arguments.yes or _confirm())
    removed = [item for item in chosen if confirmed and remove(item)]
    freed = sum(sizes[item] for item in removed)
    lines = [
        f"Freed {_megabytes(freed)}." if confirmed else "Nothing was removed." + " Add --yes." * bool(chosen)
    ]
    for kind in ("weights", "stale"):
        if more := sum(size for item, size in sizes.items() if item.kind == kind and not asked[kind]):
            lines.append(f"--{kind} would free {_megabytes(more)} more.")
    listing = [
        {"path": str(item.path), "kind": item.kind, "bytes": sizes[item], "removed": item in removed}
        for item in chosen
    ]
    return Output("\n".join(lines), {"items": listing, "freed_bytes": freed})


def _confirm() -> bool:
    return sys.stdin.isatty() and input("Remove these? [y/N] ").strip().lower() in ("y", "yes")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
