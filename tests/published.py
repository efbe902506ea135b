"""A report's numbers and verdicts without its sentences, read from the documented files in tables/.

When a published result is meant to change, write the report and then pin it again:

    python -m tests.published results/small/report > tests/published.tsv
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

PINNED = Path(__file__).with_suffix(".tsv")
NAMES = ("Measure", "Our measure", "Intervention", "Arm", "Effect", "Step", "Rung", "Effect at")
NAMES += ("Share of the run", "Floor", "Trained on")
VERDICTS = ("Verdict", "The rungs", "The claim", "Here it is")


def results_in(report: Path) -> Iterator[str]:
    """For each table of verdicts or floors: its name in brackets, its columns, and a line for each row."""
    for path in sorted((report / "tables").glob("*.json")):
        rows = json.loads(path.read_bytes())["rows"]
        has_floors = path.stem.endswith("_scores") or path.stem.startswith("probe-matrix")
        if not rows or not (has_floors or rows[0].keys() & VERDICTS):
            continue
        numeric = {column for row in rows for column, value in row.items() if isinstance(value, int | float)}
        columns = [column for column in rows[0] if column in (*NAMES, *VERDICTS, *numeric)]
        yield f"[{path.stem}]"
        yield "\t".join(columns)
        yield from ("\t".join(_text(row[column]) for column in columns).rstrip() for row in rows)


def _text(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.5g}" if isinstance(value, float) else str(value)


if __name__ == "__main__":
    print(*results_in(Path(sys.argv[1])), sep="\n")
