"""`probe.at`, from its setting to its records."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from analysis.records import read_record
from study.launch import execute
from study.model.loading import load_run
from study.probes.pair_heads import probe
from study.runs import Job, plan_run
from study.tracking.wandb.content import Link, content_of
from study.training import progress
from study.training.evaluation import cloze_loss
from study.training.pretrain import build_objective, pretrain, save_model, validate
from tests.analysis.synthetic import edit
from tests.tiny import make_config, refusal, run_json, write_sweep

SHARES = ("0.3", "0.7")
PLUGIN = """
from study.probes.base import Measure, Probe


class Norm(Probe):
    def measure(self, model):
        return {"first": Measure(abs(model.states([[7, 8, 9]])[0][0]), range(model.hidden_size))}


PROBE = Norm
"""


@pytest.fixture(autouse=True)
def no_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")


def weights(*folder):
    return Path(*folder, "model", "weights.safetensors").read_bytes()


def stop_at(step):
    return lambda point: point["step"] == step and os.kill(os.getpid(), signal.SIGTERM)


def measures_of(run):
    return {
        name: each for step in run.probes.values() for name, each in read_record(step.path).measures.items()
    }


@pytest.mark.parametrize("given", ["0.25,0.5", "50%, 25%", [0.5, 0.25, 1], "[.25, 5e-1, 0.50]"])
def test_shares_have_one_spelling(given):
    assert make_config({"probe.at": given}).probe.at == ("0.25", "0.5")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        *((bad, "takes shares of the run above 0 and up to 1") for bad in ("25", "-0.1", "half", "nan", "%")),
        ("0,0.5", "The control without pretraining is the start"),
        ("0.01", "in a run of 10 steps, 0.01 falls on the same step as its start"),
        ("0.5,0.52", "0.52 falls on the same step as 0.5"),
    ],
)
def test_bad_shares_are_refused(given, words, tiny_workspace, capsys):
    assert words in refusal(capsys, "train", "--set", f"probe.at={given}")


def test_it_is_no_factor(capsys):
    assert "changes nothing" in refusal(capsys, "plan", write_sweep(Path("a.yaml"), probe__at=[0.3, 0.5]))


@pytest.mark.parametrize("settings", [{}, {"runtime.devices": 2, "train.pair_groups": 2}], ids=["one", "two"])
def test_snapshots_change_nothing_and_survive_an_interruption(settings, tiny_config, tiny_corpus):
    config = tiny_config(settings | {"model.dropout": 0.1})
    plain = pretrain(config, tiny_corpus, Path("plain"))
    whole = pretrain(config, tiny_corpus, Path("whole"), shares=SHARES)
    with pytest.raises(SystemExit):
        pretrain(config, tiny_corpus, Path("broken"), stop_at(3), SHARES)
    steps = []
    broken = pretrain(config, tiny_corpus, Path("broken"), lambda point: steps.append(point["step"]), SHARES)
    assert steps[0] == 4
    assert weights("plain") == weights("whole") == weights("broken")
    assert plain.curves == whole.curves == broken.curves and plain.measures == whole.measures
    early, late = (weights("whole/snapshots", share) for share in SHARES)
    assert [weights("broken/snapshots", share) for share in SHARES] == [early, late] and early != late


def test_a_run_that_was_interrupted_past_a_new_share_starts_over(tiny_config, tiny_corpus):
    pretrain(tiny_config(), tiny_corpus, Path("whole"), shares=SHARES)
    with pytest.raises(SystemExit):
        pretrain(tiny_config(), tiny_corpus, Path("late"), stop_at(5))
    pretrain(tiny_config(), tiny_corpus, Path("late"), shares=SHARES)
    assert weights("late") == weights("whole")
    assert weights("late/snapshots/0.3") == weights("whole/snapshots/0.3")


@pytest.mark.parametrize("pair", ["sop", "contrastive"])
def test_a_share_scores_as_the_run_stopped_there_would(pair, tiny_workspace, tiny_config, tiny_corpus):
    """The other way round: from the checkpoint of a run that knows nothing of shares."""
    config = tiny_config({"objective.pair": pair})
    with pytest.raises(SystemExit):
        pretrain(config, tiny_corpus, Path("stopped"), stop_at(7))
    objective = build_objective(config, tiny_corpus).eval()
    progress.Progress(objective, tiny_corpus, Path("stopped/checkpoints"), None)
    validate(objective, tiny_corpus)
    save_model(objective, tiny_corpus, Path("stopped"))
    expected = probe(load_run(Path("stopped")), tiny_corpus, config).measures
    expected["token_loss"] = cloze_loss(objective, tiny_corpus, "test", config.train.cloze_rows)

    run = plan_run(tiny_config({"objective.pair": pair, "probe.at": 0.7}), tiny_corpus)
    execute.execute(Job("run", [run]))
    assert run.pretrain == plan_run(config, tiny_corpus).pretrain
    assert measures_of(run) == {f"{name}@0.7": each for name, each in expected.items()}
    assert "own/swapped" in expected and not (run.folder / "snapshots").exists()


def test_two_sweeps_shares_and_a_plugin_probe_take_one_pretraining(tiny_workspace, tiny_config, tiny_corpus):
    Path("plugins/probes").mkdir(parents=True)
    Path("plugins/probes/norm.py").write_text(PLUGIN)
    asked = ({"probe.at": 0.3}, {"probe.at": [0.31, 0.7], "probe.also": "norm"})
    runs, tokens = [plan_run(tiny_config(each | {"probe.boundaries": 0}), tiny_corpus) for each in asked], []
    execute.execute(Job("run", runs), on_tokens=tokens.append)
    assert len(tokens) == 10
    first, second = map(measures_of, runs)
    assert first["token_loss@0.3"] == second["token_loss@0.31"]
    norms = [second[name].scores for name in ("norm/first@0.31", "norm/first@0.7", "norm/first")]
    assert len(np.unique(norms, axis=0)) == 3
    Path("plugins/probes/norm.py").write_text(PLUGIN.replace("7, 8", "8, 7"))
    edited = plan_run(runs[1].config, tiny_corpus)
    assert [step.name for step in edited.steps() if not step.is_done()] == [
        "norm",
        "norm-at-0.31",
        "norm-at-0.7",
    ]


def test_a_finished_run_is_pretrained_again_and_the_plan_counts_it(tiny_workspace, capsys):
    path = write_sweep(Path("rate.yaml"), masking__rate=[0.15, 0.3])
    point, at = ("train", "--sweep", path, "--parameters"), ("--set", "probe.at=0.5")
    run, _ = (run_json(capsys, *point, json.dumps({"masking.rate": rate})) for rate in (0.15, 0.3))
    folder = Path(run["run_dir"])
    kept = {file: file.read_bytes() for file in [folder / "pretrain.json", *folder.glob("model/*.*")]}
    assert [run_json(capsys, "plan", path)[key] for key in ("done", "flops")] == [2, 0]
    plan = run_json(capsys, "plan", path, *at)
    assert plan["pretrained_again"] == 2 and plan["flops"] == sum(arm["flops"] for arm in plan["arms"])

    metrics = run_json(capsys, *point, '{"masking.rate": 0.15}', *at)["metrics"]
    assert metrics["token_loss@0.5"] != metrics["token_loss"] == run["metrics"]["token_loss"]
    assert all(file.read_bytes() == content for file, content in kept.items())
    (record,) = folder.glob("probe-pairs-at-0.5-*.json")
    again = read_record(record).details["pretrained_again"]
    assert again["loss"] == again["recorded_loss"] and read_record(record).details["steps"] == 5
    assert run_json(capsys, "plan", path, *at)["pretrained_again"] == 1

    content = content_of(folder, Link())
    assert content.summary["probe/own/swapped@0.5"] == metrics["own/swapped@0.5"]
    assert content.summary["probe/own/swapped"] == metrics["own/swapped"]
    assert record.as_posix() in content.files
    run_json(capsys, "publish", "shared")
    assert Path("shared", f"{record}.gz").exists()

    (folder / "snapshots" / "0.9").mkdir(parents=True)
    listed = {item["path"] for item in run_json(capsys, "clean", "--weights")["items"]}
    assert str(folder / "snapshots" / "0.9") in listed


def test_snapshots_of_a_run_that_does_not_repeat_are_refused(tiny_workspace, capsys):
    words = ("train", "--set", "probe.boundaries=0")
    folder = Path(run_json(capsys, *words)["run_dir"])
    edit(folder / "pretrain.json", lambda record: record["measures"]["token_loss"].update(scores=[1] * 32))
    assert "would not be this run's" in refusal(capsys, *words, "--set", "probe.at=0.5")
    assert not (folder / "snapshots").exists()
    assert [read_record(path).status for path in folder.glob("probe-*.json")] == ["failed"]
