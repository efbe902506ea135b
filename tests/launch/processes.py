"""Commands in processes of their own, forked from the launcher's server so that none imports torch again."""

import os
import sys
import time
from pathlib import Path

import psutil

from study.cli.main import main
from study.launch.workers import forking


def _command(words, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(words))


def start(*words, log="command.log", **variables):
    environment = dict(os.environ) | {name: str(value) for name, value in variables.items()}
    process = forking().Process(target=_command, args=(words, environment, log))
    process.start()
    return process


def status_of(process):
    process.join(300)
    status = process.exitcode
    process.kill()
    return status


def sets(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def checkpoints(root="runs"):
    return set(Path(root).glob("**/checkpoints/step-*.ckpt"))
