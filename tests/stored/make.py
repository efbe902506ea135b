"""Stores a small workspace as a release leaves it: `python -m tests.stored.make COMMIT`, at that commit.

It holds finished runs with and without weights, the three documented plugins, a plugin that imports a
helper, a tuning journal, an export and an interrupted run, with the scores that the last has when unbroken.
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

from tests.synthetic import documents, write_corpus
from tests.tiny import TINY, write_sweep

ROOT = Path(__file__).parents[2]
INTERRUPTED = ["--set", "train.tokens=120000", "--set", "model.dropout=0.1", "--set", "finetune.tasks="]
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


def study(*words):
    done = subprocess.run(
        [sys.executable, "-m", "study", *words, "--json"], check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


def write_inputs():
    study("init", ".")
    write_corpus("made-up.jsonl", 60)
    texts = [" ".join(text.split(".")[0].split()) for text in documents(120, seed=1)]
    Path("lines.txt").write_text("".join(f"__label__{n % 2} {text}\n" for n, text in enumerate(texts)))
    pages = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    plugins = {"objectives/_helper.py": HELPER, "objectives/helped.py": HELPED}
    for name, mark in {
        "objectives/left_to_right.py": "= LeftToRight",
        "formats/single_sentence.py": "= SingleSentence",
        "tasks/fasttext_lines.py": "= FastTextLines",
    }.items():
        plugins[name] = next(block for block in blocks if mark in block)
    for name, source in plugins.items():
        Path("plugins", name).parent.mkdir(exist_ok=True)
        Path("plugins", name).write_text(source)
    settings = TINY | {
        "corpus.source": "made-up.jsonl",
        "finetune.tasks": ["fasttext-lines"],
        "tasks.fasttext-lines.train": "lines.txt",
        "tuning.spaces": ["pretraining"],
        "tuning.trials": 2,
        "sweeps": ["pairs", "order", "rows"],
    }
    Path("params.yaml").write_text(json.dumps(settings, indent=1))
    write_sweep(Path("sweeps/pairs.yaml"), objective__pair=["nsp", "sop"], seed=[0, 1])
    write_sweep(Path("sweeps/order.yaml"), objective__token=["plm", "left-to-right", "helped"], seed=[0, 1])
    formats = ["full-sentences", "single-sentence"]
    write_sweep(Path("sweeps/rows.yaml"), input__format=formats, seed=[0, 1])


def interrupt():
    words = ["train", *INTERRUPTED, "--set", "runtime.checkpoint_seconds=0"]
    with subprocess.Popen([sys.executable, "-m", "study", *words]) as process:
        while not list(Path().glob("runs/*/checkpoints/step-00000000001?.ckpt")):
            time.sleep(0.005)
        process.terminate()


def main(commit):
    os.environ.update(WANDB_MODE="offline", DVC_NO_ANALYTICS="1")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        unbroken = study("train", *INTERRUPTED)
        shutil.rmtree(unbroken["run_dir"])
        study("tune", "pairs")
        study("sweep", "rows")
        study("clean", "--weights", "--yes")
        study("sweep", "order")
        study("sweep", "pairs", "--tuned")
        study("report")
        exported = study("train")["run_dir"]
        study("export", exported, "exported")
        interrupt()
        metrics = json.loads(Path("report/metrics.json").read_bytes())
        expected = {"unbroken": unbroken, "exported": exported, "metrics": metrics}
        expected["report files"] = json.loads(Path("report/.report-files.json").read_bytes())["files"]
        Path("expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz"), "w:xz") as archive:
            archive.add(".", filter=without_this_machine)


def without_this_machine(member):
    """Logs and W&B's own files hold paths."""
    if {"wandb", "log.txt", "report", "tmp", "__pycache__"} & set(Path(member.name).parts):
        return None
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    main(sys.argv[1])
