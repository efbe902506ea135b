"""Real launchers, in processes of their own, meet signals, each other and a full disk."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.launch.processes import has_ended, wait_until
from tests.tiny import run_json

pytestmark = pytest.mark.usefixtures("tiny_workspace")
SWEEP = ["sweep", "format-with-nsp", "--set", "seed=0", "--set", "train.tokens=90k"]
OFTEN = ["--set", "runtime.checkpoint_seconds=0.1"]


def launch(*words):
    command = [sys.executable, "-m", "study", *words]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def checkpoints():
    """Without a look into W&B's folders, which come and go."""
    return set(Path("runs").glob("*/checkpoints/step-*.ckpt"))


def weights(root):
    return {path.parts[-3]: path.read_bytes() for path in Path(root).glob("*/model/weights.safetensors")}


@pytest.mark.slow
def test_after_any_signal_no_worker_is_left_and_the_same_command_resumes_exactly(capsys):
    run_json(capsys, *SWEEP)
    Path("runs").rename("unbroken")
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        before = checkpoints()
        launcher = launch(*SWEEP, *OFTEN)
        wait_until(lambda before=before: checkpoints() - before)
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert run_json(capsys, "status")["counts"]["running"]
        (os.killpg if number == signal.SIGINT else os.kill)(launcher.pid, number)
        assert "Traceback" not in launcher.communicate(timeout=120)[1] and launcher.returncode == status
        wait_until(lambda family=family: all(map(has_ended, family)), 60)
        counts = run_json(capsys, "status")["counts"]
        assert counts["interrupted"] and not counts["running"] and not counts["failed"]
    run_json(capsys, *SWEEP)
    assert len(weights("runs")) == 3 and weights("runs") == weights("unbroken")


@pytest.mark.slow
def test_two_launchers_never_train_the_same_run_twice():
    launchers = [launch(*SWEEP, "--workers", "2") for _ in range(2)]
    assert [launcher.communicate(timeout=300) and launcher.returncode for launcher in launchers] == [0, 0]
    logs = [path.read_text() for path in Path("runs").glob("*/log.txt")]
    assert len(logs) == 3 and all(log.count("Starting pretrain") == 1 for log in logs)


@pytest.mark.slow
def test_a_killed_worker_is_named_and_the_others_finish(capsys):
    launcher = launch(*SWEEP, *OFTEN, "--workers", "1")
    wait_until(checkpoints)
    family = psutil.Process(launcher.pid).children(recursive=True)
    (worker,) = [each for each in family if any(file.path.endswith("/.lock") for file in each.open_files())]
    worker.kill()
    assert "segment-pair, seed 0: killed by signal 9" in launcher.communicate(timeout=300)[1]
    assert launcher.returncode == 1
    counts = run_json(capsys, "status")["counts"]
    assert (counts["done"], counts["failed"]) == (2, 1)


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_harms_no_finished_run(capsys, workspace):
    """A real 1 MB file system, in a mount namespace of the test's own."""
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if sys.platform != "linux" or subprocess.run([*isolated, "mount -t tmpfs small /mnt"]).returncode:
        pytest.skip("needs to mount a small tmpfs in a namespace")
    finished = Path(run_json(capsys, "train")["run_dir"])
    Path("runs").rename("before")
    script = """mkdir runs && mount -t tmpfs -o size=2m small runs && cp -r before/* runs &&
        { cat /dev/zero > runs/filler 2>/dev/null; "$0" -m study train --set seed=1; status=$?;
          rm runs/filler; cp -r runs after; exit $status; }"""
    done = subprocess.run([*isolated, script, sys.executable], capture_output=True, text=True)
    assert done.returncode == 2 and "No space left" in done.stderr and "study clean" in done.stderr
    assert "Traceback" not in done.stderr
    assert weights("after") == weights("before")
    assert json.loads(Path("after", finished.name, "pretrain.json").read_text())["status"] == "complete"
