"""Checks word-l2r against the figures that Kauf and Ivanova (2023) published for bert-base-cased.

    python -m tests.probes.released_pairs DATA/minimal-pairs [PARADIGM ...]

DATA/minimal-pairs holds blimp/ and blimp-bert-base-cased.csv. Run it in a scratch folder: each paradigm
leaves a record there, so an interrupted check goes on from the next.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

MODEL = "google-bert/bert-base-cased"
PARADIGMS = ("inchoative", "intransitive", "animate_subject_passive")
TOLERANCE = 0.5  # points


def main(folder, paradigms):
    with (folder / "blimp-bert-base-cased.csv").open() as file:
        published = {row["paradigm"]: 100 * float(row["word_l2r"]) for row in csv.DictReader(file)}
    gaps = []
    for name in paradigms:
        (pairs,) = (folder / "blimp").glob(f"{name}.*")
        flags = ["--minimal-pairs", str(pairs), "--set", "probe.boundaries=0", "--json"]
        printed = subprocess.check_output([sys.executable, "-m", "study", "probe", MODEL, *flags])
        found = json.loads(printed)["minimal_pairs"]
        gaps.append(abs(found["accuracy"] - published[name]))
        print(
            f"{name}: {found['accuracy']:.1f}, published {published[name]:.1f}, "
            f"word frequency {found['word_frequency']:.1f}",
            flush=True,
        )
    return int(max(gaps) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or PARADIGMS))
