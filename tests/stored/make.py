"""Stores a small workspace as a release leaves it: `python -m tests.stored.make COMMIT`, at that commit.

COMMIT.tar.xz holds finished runs with and without weights, a plugin of every kind, a staged sweep, a tuning
journal, an export, DVC's copy of the records, and an interrupted run with its curve when unbroken.
COMMIT.csv holds the workspace's comparisons and verdicts, as text, so that a change to one shows in a diff.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import pandas as pd

import analysis
from analysis.records import stored_bytes
from tests.synthetic import documents, write_corpus
from tests.tiny import TINY, write_sweep

ROOT = Path(__file__).parents[2]
INTERRUPTED = [
    *("--set", "train.tokens=120000", "--set", "finetune.tasks=", "--set", "probe.at=0.025"),
    *("--set", "objective.token=counting", "--set", "objective.pair=hinge"),
]
DOCUMENTED_PLUGINS = {
    "objectives/left_to_right.py": "= LeftToRight",
    "objectives/hinge.py": "= Hinge",
    "negatives/skip_ahead.py": "= SkipAhead",
    "formats/single_sentence.py": "= SingleSentence",
    "probes/spread.py": "= Spread",
    "tasks/fasttext_lines.py": "= FastTextLines",
}
HELPER = "def shown(examples):\n    return examples.masked_ids\n"
HELPED = """import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from _helper import shown
from study.formats.views import View
from study.objectives.base import Objective


class Helped(Objective):
    @staticmethod
    def view(examples):
        return View(shown(examples))


OBJECTIVE = Helped
"""
WITH_WEIGHTS = """from torch import nn

from study.formats.views import masked_view
from study.objectives.base import Objective
from study.objectives.losses import Loss


class Counting(Objective):
    title = "masked LM that also guesses a target's id"

    def __init__(self, network, config):
        super().__init__(network, config)
        self.guess = nn.Linear(network.encoder.shape.hidden_size, 1)

    def view(self, examples):
        return masked_view(examples)

    def losses(self, encoded):
        error = self.guess(encoded.at_targets)[:, 0] - encoded.packed.target_ids / 100
        return super().losses(encoded) | {"id_loss": Loss(error.square().sum(), "predicted_tokens")}


OBJECTIVE = Counting
"""
SWEEPS = {
    "pairs": {"objective__pair": ["nsp", "sop"]},
    "rows": {"input__format": ["full-sentences", "single-sentence"]},
    "negatives": {
        "input__negatives": ["random-document", "similar-document", "skip-ahead"],
        "probe__at": 0.5,
    },
    "heads": {"objective__pair": ["sop", "hinge"], "probe__also": "spread"},
    "order": {
        "objective__token": ["plm", "left-to-right", "helped", "counting"],
        "finetune__tasks": "parity,fasttext-lines",
    },
}
STAGED = """method: grid
metric: {name: test/token_loss, goal: minimize}
parameters:
  train.learning_rate: {values: [0.003, 0.03]}
  report.loss_margin: {value: 0.5}
  seed: {values: [0, 1, 2, 3, 4, 5, 6]}
"""
LEFT_OUT = {"wandb", "log.txt", "report", "tmp", "cache", "__pycache__"}  # made again, or full of paths


def study(*words):
    done = subprocess.run(
        [sys.executable, "-m", "study", *words, "--json"], check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


def write_data():
    write_corpus("made-up.jsonl", 60)
    texts = [" ".join(text.split(".")[0].split()) for text in documents(120, seed=1)]
    Path("lines.txt").write_text("".join(f"__label__{n % 2} {text}\n" for n, text in enumerate(texts)))
    Path("parity.csv").write_text(
        "text,label\n" + "".join(f"{text},{n % 2}\n" for n, text in enumerate(texts))
    )


def write_plugins():
    pages = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    plugins = {
        "objectives/_helper.py": HELPER,
        "objectives/helped.py": HELPED,
        "objectives/counting.py": WITH_WEIGHTS,
    }
    for name, mark in DOCUMENTED_PLUGINS.items():
        plugins[name] = next(block for block in blocks if mark in block)
    for name, source in plugins.items():
        Path("plugins", name).parent.mkdir(exist_ok=True)
        Path("plugins", name).write_text(source)


def write_settings():
    settings = TINY | {
        "corpus.source": "made-up.jsonl",
        "finetune.tasks": ["parity"],
        "tasks.parity.train": "parity.csv",
        "tasks.fasttext-lines.train": "lines.txt",
        "tuning.spaces": ["pretraining"],
        "tuning.trials": 2,
        "sweeps": list(SWEEPS),
    }
    Path("params.yaml").write_text(json.dumps(settings, indent=1))
    for name, parameters in SWEEPS.items():
        write_sweep(Path(f"sweeps/{name}.yaml"), **parameters, seed=[0, 1])
    Path("sweeps/staged.yaml").write_text(STAGED)


def interrupt():
    words = ["train", *INTERRUPTED, "--set", "runtime.checkpoint_seconds=0"]
    with subprocess.Popen([sys.executable, "-m", "study", *words]) as process:
        while not list(Path().glob("runs/*/checkpoints/step-00000000001?.ckpt")):
            time.sleep(0.005)
        process.terminate()


def run_everything():
    """Fills the workspace, and returns what the tests expect of it."""
    unbroken = study("train", *INTERRUPTED)
    unbroken["curves"] = json.loads(Path(unbroken["run_dir"], "pretrain.json").read_bytes())["curves"]
    shutil.rmtree(unbroken["run_dir"])
    study("tune", "pairs")
    study("sweep", "pairs", "--tuned")
    study("sweep", "staged", "--until-settled")
    study("sweep", "rows", "negatives")
    study("clean", "--weights", "--yes")
    subprocess.run(["dvc", "repro"], check=True)
    exported = study("train", "--set", "seed=9")["run_dir"]
    study("export", exported, "exported")
    interrupt()
    return {
        "unbroken": unbroken,
        "exported": exported,
        "metrics": json.loads(Path("report/metrics.json").read_bytes()),
        "report files": json.loads(Path("report/.report-files.json").read_bytes())["files"],
    }


def verdicts(folder="."):
    """Every arm against its control and against its floor, on every measure."""
    results = analysis.load(folder)
    both = pd.concat([results.comparisons.assign(kind="control"), results.floors.assign(kind="floor")])
    keys = ["kind", "sweep", "measure", "arm"]
    return both[[*keys, "mean", "difference", "low", "high", "p", "verdict"]].sort_values(
        keys, ignore_index=True
    )


def without_this_machine(member):
    if LEFT_OUT & set(Path(member.name).parts):
        return None
    if member.isfile():
        content = stored_bytes(Path(member.name))
        assert not [place for place in (Path.cwd(), ROOT, sys.prefix) if os.fsencode(place) in content], (
            member
        )
    member.uname = member.gname = ""
    return member


def main(commit):
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for DVC's stages
    os.environ.update(WANDB_MODE="offline", DVC_NO_ANALYTICS="1", PATH=programs)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        study("init", ".")
        write_data()
        write_plugins()
        write_settings()
        Path("expected.json").write_text(json.dumps(run_everything(), indent=1))
        verdicts().to_csv(Path(__file__).with_name(f"{commit}.csv"), index=False, float_format="%.6g")
        with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz"), "w:xz") as archive:
            archive.add(".", filter=without_this_machine)


if __name__ == "__main__":
    main(sys.argv[1])
