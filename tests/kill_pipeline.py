"""Kills `dvc repro` at random moments, and checks that it ends with the tables of an undisturbed run.

    python -m tests.kill_pipeline --kills 20

Whenever the pipeline gets to its end between two kills, it is checked and a new workspace is started.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.pipeline import ENVIRONMENT, dvc, make_workspace, tables

SETTINGS = {"train.tokens": 150_000, "model.dropout": 0.1, "runtime.checkpoint_seconds": 0.5}
BLOWS = {
    "kill -9 of everything": (os.killpg, signal.SIGKILL),
    "kill -9 of dvc alone": (os.kill, signal.SIGKILL),
    "Ctrl-C": (os.killpg, signal.SIGINT),
    "SIGTERM": (os.killpg, signal.SIGTERM),
}


def outcome(folder):
    weights = {path.parts[-3]: path.read_bytes() for path in folder.glob("runs/*/model/weights.safetensors")}
    found = tables(folder)
    for link in folder.glob("runs/*/wandb.json"):  # a W&B id is random, so two workspaces never share one
        run_id = json.loads(link.read_text())["id"].encode()
        found = {name: content.replace(run_id, b"ID") for name, content in found.items()}
    return found, weights


def survives(folder, seconds, blow):
    """Whether the pipeline gets to its end. A blow that does not stop it is no kill."""
    with (folder / "dvc.log").open("a") as log:
        process = subprocess.Popen(
            ["dvc", "repro"], cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log, start_new_session=True
        )
    try:
        assert process.wait(seconds) == 0, (folder / "dvc.log").read_text()
    except subprocess.TimeoutExpired:
        send, number = BLOWS[blow]
        send(process.pid, number)
        return process.wait() == 0
    return True


def main(kills, seed, root):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's dvc ignores Ctrl-C
    chance, start = random.Random(seed), time.monotonic()
    dvc(make_workspace(root / "undisturbed", SETTINGS), "repro")
    expected, duration = outcome(root / "undisturbed"), time.monotonic() - start
    done = workspaces = 0
    while done < kills:
        workspaces += 1
        folder = make_workspace(root / f"disturbed-{workspaces}", SETTINGS)
        while done < kills:
            seconds, blow = chance.uniform(0.2, duration / 2), chance.choice(list(BLOWS))
            if survives(folder, seconds, blow):
                break
            done += 1
            finished = len(list(folder.glob("runs/*/pretrain.json")))
            print(f"{done}: {blow} after {seconds:.1f} s, with {finished} runs pretrained", flush=True)
        dvc(folder, "repro")
        assert outcome(folder) == expected, f"{folder.name} differs from the undisturbed run"
    print(f"{kills} kills in {workspaces} workspaces.")
    print(f"{len(expected[0])} table files and {len(expected[1])} models match the undisturbed run's.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.kills, arguments.seed, Path(scratch))
