import argparse
from collections import Counter
from typing import Any

from analysis.manifests import sweep_manifests
from study.cli.common import Output, table
from study.launch.inventory import STATES, run_states
from study.launch.launches import outdated
from study.launch.stages import standings

EXAMPLE = "study status"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=STATES, help="list the runs in this state alone")


def run(arguments: argparse.Namespace) -> Output:
    changed = outdated()
    runs = sorted(run_states(changed), key=lambda each: (STATES.index(each.state), each.used_by))
    counts = Counter(each.state for each in runs)
    shown = [each for each in runs if arguments.only in (None, each.state)]
    stopped = standings(sweep_manifests())
    data: dict[str, Any] = {
        "outdated": {name: cause for name, (cause, _) in changed.items()},
        "stages": {name: vars(standing) for name, standing in stopped.items()},
        "counts": {state: counts[state] for state in STATES},
        "runs": [
            {"run_dir": str(each.folder), "state": each.state, "used_by": each.used_by, "note": each.note}
            for each in shown
        ],
    }
    if not runs:
        return Output("No runs here yet. `study sweep` starts some.", data)
    rows = [(each.folder.name, each.state, _users(each.used_by), each.note.split("\n")[0]) for each in shown]
    summary = ", ".join(f"{counts[state]} {state}" for state in STATES)
    summary += "".join(
        f"\nThe records of {name} are not of the present data or settings: {cause}."
        for name, cause in data["outdated"].items()
    )
    summary += "".join(f"\n{name}: {standing.sentence}" for name, standing in stopped.items())
    return Output(f"{table(('run', 'state', 'used by', ''), rows)}\n\n{summary}", data)


def _users(labels: list[str]) -> str:
    more = f" (+{len(labels) - 1})" if len(labels) > 1 else ""
    return labels[0] + more if labels else "no sweep"
