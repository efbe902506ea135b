"""What is scored is what was trained, whichever way a plugin changes the network and whenever it was run."""

import json
from pathlib import Path

import pytest
import torch
import transformers

from analysis.records import read_record
from study.cli.main import main
from study.config.resolve import read_params
from study.errors import StudyError
from study.launch.execute import execute
from study.launch.manifest import write_manifest
from study.launch.sweeps import jobs_of, load_sweep
from study.model.loading import load_model, load_run
from study.training import pretrain as module
from study.training.checks import check_objective
from study.training.pretrain import pretrain
from tests.tiny import refusal, run_json, write_sweep

OPENING = """
import dataclasses
import numpy as np
import torch
from study.formats.views import View, masked_view, permuted_view
from study.objectives.base import Objective

class Mine(Objective):
    view = staticmethod(masked_view)
"""
INIT = """def __init__(self, network, config):
        super().__init__(network, config)
        """
TANH = "self.network.encoder.feed_forwards[0].activation = torch.nn.Tanh()"
CHANGED = {
    "another activation": INIT + TANH,
    "a hook": INIT + "network.encoder.attentions[0].output.register_forward_hook(lambda _, x, y: 2 * y)",
    "further weights": INIT + "network.encoder.feed_forwards[1].activation = torch.nn.PReLU()",
    "once training starts": f"def on_train_start(self):\n        {TANH}",
    "in its own pass": """def forward(self, packed, wanted=None):
        return super().forward(dataclasses.replace(packed, positions=packed.positions // 2), wanted)""",
    "only within its losses": """def losses(self, encoded):
        with self.network.encoder.embeddings.register_forward_hook(lambda _, x, y: y.abs()):
            return super().losses(encoded)""",
    "a scale that is never saved": """scale = 1.0
    def on_train_batch_end(self, *arguments):
        self.scale *= 0.9
    def token_logits(self, packed):
        return self.scale * super().token_logits(packed)""",
}
SOUND = {
    "a layer after the encoder": INIT
    + """self.after = torch.nn.Linear(16, 16)
    def forward(self, packed, wanted=None):
        return self.after(super().forward(packed, wanted))""",
    "noise in training alone": INIT
    + """network.encoder.embeddings.register_forward_hook(
            lambda module, x, y: y + torch.randn_like(y) * module.training)""",
    "a frozen block": INIT + "network.encoder.feed_forwards[0].requires_grad_(False)",
    "logging": """def losses(self, encoded):
        self.log("slots", float(len(encoded.states)), batch_size=1)
        return super().losses(encoded)""",
}
LEAK = "def view(self, examples):\n        return View(examples.tokens.ids)"
NEIGHBOUR = """def view(self, examples):
        return View(examples.masked_ids, read_at=np.flatnonzero(examples.is_target) + 1)"""


def write_objective(body):
    Path("plugins/objectives").mkdir(parents=True, exist_ok=True)
    Path("plugins/objectives/mine.py").write_text(f"{OPENING}    {body}\n\nOBJECTIVE = Mine\n")


@pytest.mark.parametrize("change", CHANGED)
def test_a_change_that_the_saved_run_would_lose_is_refused_before_training(change, tiny_config, tiny_corpus):
    write_objective(CHANGED[change])
    config = tiny_config({"objective.token": "mine", "objective.pair": "none", "model.shape": "classic"})
    with pytest.raises(StudyError, match=r"mine\.py.* (another network|saved and loaded)"):
        check_objective(config, tiny_corpus)


@pytest.mark.parametrize("kind", SOUND)
def test_what_leaves_the_encoder_as_it_is_loaded_passes(kind, tiny_config, tiny_corpus):
    write_objective(SOUND[kind])
    config = tiny_config({"objective.token": "mine", "objective.pair": "none", "train.tokens": 1200})
    assert pretrain(config, tiny_corpus, Path("run")).details["reloaded"]


def test_a_change_that_no_trial_meets_is_refused_at_the_end(tiny_config, tiny_corpus):
    write_objective(f"def on_train_batch_end(self, _, batch, index):\n        if batch.step == 2: {TANH}")
    config = tiny_config({"objective.token": "mine"})
    check_objective(config, tiny_corpus)
    with pytest.raises(StudyError, match="another network"):
        pretrain(config, tiny_corpus, Path("run"))


@pytest.mark.parametrize(
    ("body", "cause", "first"),
    [(LEAK, "leaks", "sweep"), (CHANGED["a hook"], "another network", "report")],
    ids=["leak", "change"],
)
def test_runs_from_before_the_checks_do_not_pass(body, cause, first, tiny_workspace, monkeypatch, capsys):
    write_objective(body)
    Path("sweeps").mkdir()
    given = {"probe__boundaries": 0, "train__tokens": 1200, "seed": [0, 1]}
    file = write_sweep(Path("sweeps/old.yaml"), objective__token=["mlm", "mine"], **given)
    sweep = load_sweep(file, read_params(), {})
    with monkeypatch.context() as earlier:
        earlier.setattr(module, "check_objective", lambda *_: None)
        earlier.setattr(module, "check_saved", lambda *_: None)
        for job in jobs_of([sweep]):
            execute(job)
    write_manifest(sweep)
    ours, theirs = ([run.pretrain.path for run in sweep.runs(arm)] for arm in sweep.arms)
    for path in theirs:
        record = json.loads(path.read_text())
        del record["details"]["reloaded"]
        path.write_text(json.dumps(record))
    if first == "sweep":
        assert cause in refusal(capsys, "plan", file) and read_record(theirs[0]).status == "complete"
        assert cause in refusal(capsys, "sweep", file)
    else:
        assert cause in refusal(capsys, "export", str(theirs[0].parent), "out")
        Path(file).unlink()  # the records alone are enough
        main(["report"])
        assert cause in Path("report/report.md").read_text()
    assert [read_record(path).status for path in ours + theirs] == ["complete"] * 2 + ["failed"] * 2


@pytest.mark.parametrize(
    ("token", "shape", "is_masked_lm"),
    [
        ("clm-then-mlm", "classic", True),
        ("mine", "classic", False),
        ("mine", "compact", False),
        ("clm", "classic", False),
        ("plm", "classic", False),
    ],
)
def test_only_a_head_that_fills_masks_exports_as_a_masked_lm(
    token, shape, is_masked_lm, tiny_workspace, capsys
):
    write_objective(NEIGHBOUR)
    settings = (f"objective.token={token}", f"model.shape={shape}", "probe.boundaries=0", "train.tokens=1200")
    run = run_json(capsys, "train", *(f"--set={each}" for each in settings))["run_dir"]
    run_json(capsys, "export", run, "out")
    config = json.loads(Path("out/config.json").read_text())
    assert ("MaskedLM" in json.dumps([config["architectures"], config.get("auto_map")])) == is_masked_lm
    if shape == "classic":
        _, report = transformers.AutoModelForMaskedLM.from_pretrained("out", output_loading_info=True)
        assert bool(report["missing_keys"]) != is_masked_lm
    heads = (model.network.token_head.state_dict() for model in (load_model("out"), load_run(Path(run))))
    torch.testing.assert_close(*heads)


@pytest.mark.parametrize(
    "body",
    [
        "def targets(self, examples):\n        rate = 0.6 * examples.progress**2\n"
        "        return examples.tokens.is_text & (examples.draw('mine') < rate)",
        INIT + "self.least = 100\n    def targets(self, examples):\n"
        "        return examples.tokens.ids > self.least",
    ],
    ids=["rising", "by token"],
)
def test_the_plan_counts_a_plugins_own_targets(body, tiny_workspace, tiny_corpus, capsys):
    view = "return View(np.where(examples.is_target, examples.mask_id, examples.tokens.ids))"
    write_objective(f"{body}\n    def view(self, examples):\n        {view}")
    settings = {"input.format": "full-sentences", "probe.boundaries": 0, "train.tokens": 12_000}
    file = write_sweep(Path("cost.yaml"), objective__token=["mlm", "mine"], seed=[0], **settings)
    control, planned = (arm["flops"] for arm in run_json(capsys, "plan", file)["arms"])
    configs = (arm.config() for arm in load_sweep(file, read_params(), {}).arms)
    first, spent = (
        pretrain(each, tiny_corpus, Path(each.objective.token)).details["flops"] for each in configs
    )
    assert planned / control - 1 == pytest.approx(spent / first - 1, rel=0.15) and spent > 1.02 * first
