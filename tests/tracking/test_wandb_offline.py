import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from study.cli.main import main
from study.config.resolve import read_overrides, resolve
from study.config.schema import WandbSettings
from study.launch.execute import execute
from study.runs import plan_run
from study.tracking.wandb.account import destination, mode
from study.tracking.wandb.content import arm_label
from study.tracking.wandb.sync import open_view
from tests.tracking import wandb_support
from tests.tracking.wandb_server import KEY
from tests.tracking.wandb_support import (
    job_of,
    offline_curve,
    offline_records,
    offline_run,
    read,
    train,
    write_sweep,
)

finished, home = wandb_support.finished, wandb_support.home

SERVER = "http://127.0.0.1:8080"  # only ever looked up in files


def artifacts(folder):
    logged = [record.artifact for record in offline_records(folder) if record.HasField("artifact")]
    return {each.type: sorted(Path(entry.path).name for entry in each.manifest.contents) for each in logged}


def test_each_folder_has_one_run_that_shows_its_record(finished):
    job = job_of("pairs", "sop")
    record, link, run = (
        read(job.folder / "pretrain.json"),
        read(job.folder / "wandb.json"),
        offline_run(job.folder),
    )
    assert len(list(Path().rglob("offline-run-*"))) == len(list(Path("runs").glob("*/pretrain.json"))) == 3
    assert (run.run_id, run.project, link["url"]) == (link["id"], "encoder-ablation", None)
    assert run.run_group.startswith("mlm+sop segment-pair") and list(run.tags) == ["pairs"]
    losses = [point["token_loss"] for point in record["curves"]]
    assert (
        offline_curve(job.folder, "train/token_loss")
        == offline_curve(job.folder, "pairs/token_loss")
        == losses
    )
    assert artifacts(job.folder) == {
        "run_table": ["examples.table.json"],
        "record": ["pretrain.json", job.runs[0].probe.path.name, "wandb.json"],
    }


def test_a_group_is_one_arm_whatever_the_seed_or_sweep(finished):
    write_sweep("other", ["nsp", "none", "sop"], seeds=[0, 7])
    label = arm_label(job_of("pairs", "sop").runs[0])
    assert arm_label(job_of("other", "sop", seed=7).runs[0]) == label
    assert arm_label(job_of("other", "none").runs[0]) != label
    # The words of this one are cut before the setting that differs.
    assert arm_label(job_of("pairs", "sop", **{"train.tokens": 7000}).runs[0]) != label


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("objective.pair=three-way", "mlm+three-way segment-pair"),
        ("objective.pair=contrastive", "mlm+contrastive segment-pair"),
        ("objective.pair=none input.negatives=none", "mlm segment-pair true pairs"),
        (
            "objective.token=rtd objective.rtd.mask_share=0.5 masking.rate=0.2",
            "rtd+nsp segment-pair mask_share=0.5 rate=0.2",
        ),
        (
            "objective.token=clm-then-mlm objective.pair=contrastive objective.contrastive.temperature=0.25",
            "clm-then-mlm+contrastive segment-pair temperature=0.25",
        ),
        (
            "objective.token=clm-then-mlm objective.pair=three-way train.muon_learning_rate=0.25",
            "clm-then-mlm+three-way segment-pair",
        ),
        (
            "corpus.source=planted corpus.topic_strength=0.3",
            "generated: mlm+nsp segment-pair topic_strength=0.3",
        ),
    ],
)
def test_a_label_says_what_was_chosen_in_whole_words(tiny_corpus, settings, words):
    run = plan_run(resolve(read_overrides(settings.split())), tiny_corpus)
    assert arm_label(run).rpartition(" ")[0] == words


def test_a_reused_run_gains_the_tag_and_curves_of_the_new_sweep(finished):
    write_sweep("second look", ["sop", "nsp"])
    folder = job_of("pairs", "sop").folder
    before = offline_run(folder).run_id
    assert main(["sweep", "sweeps/second look.yaml"]) == 0
    assert (offline_run(folder).run_id, list(offline_run(folder).tags)) == (before, ["pairs", "second look"])
    assert offline_curve(folder, "second-look/token_loss") == offline_curve(folder, "train/token_loss") != []


def test_a_sweep_with_nothing_to_do_does_not_import_the_client(finished):
    code = "import sys, study.cli.main as m; m.main(['sweep', 'pairs']); sys.exit('wandb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_resumed_run_has_each_point_once(finished):
    write_sweep("more", ["nsp", "none"])
    job = job_of("more", "none", **{"runtime.checkpoint_seconds": 0.0})

    def stop(tokens):  # after the point is logged, and before its step is saved
        if tokens > 2000:
            raise SystemExit(143)

    with pytest.raises(SystemExit):
        execute(job, on_tokens=stop)
    first = offline_run(job.folder).run_id
    assert offline_curve(job.folder, "train/step") == [1, 2, 3, 4]
    execute(job)
    assert offline_run(job.folder).run_id == first
    assert offline_curve(job.folder, "train/step") == list(range(1, 11))


def test_no_text_is_logged_by_default_and_weights_can_be(finished, home):
    Path("params.yaml").write_text(json.dumps(wandb_support.PARAMS | {"wandb": {}}))
    assert train("pairs", "nsp", "--set", "wandb.upload_weights=true") == 0
    logged = artifacts(job_of("pairs", "nsp").folder)
    assert set(logged) == {"record", "model"} and "weights.safetensors" in logged["model"]
    assert not list(home.iterdir())


def test_a_runs_own_error_is_not_blamed_on_wandb(finished, monkeypatch, caplog):
    def refuse(*_):
        raise ValueError("no such encoder")

    monkeypatch.setattr("study.training.pretrain.build_objective", refuse)
    with open_view(job_of("pairs", "nsp")):
        assert "W&B" not in caplog.text


@pytest.mark.parametrize("trouble", ["disabled", "not installed", "damaged link"])
def test_a_job_goes_on_without_wandb(finished, monkeypatch, caplog, trouble):
    job = job_of("pairs", "nsp")
    shutil.rmtree(job.folder / "wandb")
    if trouble == "disabled":
        monkeypatch.setenv("WANDB_MODE", "disabled")
    elif trouble == "not installed":
        monkeypatch.setitem(sys.modules, "wandb", None)
    else:
        (job.folder / "wandb.json").write_text("{")
    with open_view(job) as view:
        view.log_point({"step": 11, "tokens": 1})
    assert not list(job.folder.glob("wandb/offline-run-*"))
    assert ("goes on without it" in caplog.text) == (trouble != "disabled")


@pytest.mark.parametrize(
    ("environment", "files", "expected"),
    [
        ({}, {}, "offline"),
        ({"WANDB_MODE": "online"}, {}, "offline"),
        ({"WANDB_API_KEY": KEY}, {}, "online"),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "offline"}, {}, "offline"),
        ({"WANDB_API_KEY": KEY}, {".config/wandb/settings": "[default]\nmode = offline\n"}, "offline"),
        ({}, {".netrc": f"machine 127.0.0.1:8080 login user password {KEY}\n"}, "online"),
        ({}, {".netrc": f"machine elsewhere login user password {KEY}\n"}, "offline"),
        ({}, {".netrc": "machine 127.0.0.1:8080 login user password short\n"}, "offline"),
    ],
)
def test_online_only_once_logged_in(home, monkeypatch, environment, files, expected):
    monkeypatch.delenv("WANDB_MODE")
    for name, value in {"WANDB_BASE_URL": SERVER, **environment}.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    assert mode() == expected


def test_which_project_wins(monkeypatch):
    assert destination(WandbSettings(), ("me", "earlier")) == ("me", "earlier")
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    assert destination(WandbSettings(), ("me", "earlier")) == ("me", "theirs")
    assert destination(WandbSettings(project="ours")) == ("", "ours")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "run")
    assert destination(WandbSettings(project="ours")) == ("", "theirs")


@pytest.mark.parametrize(
    "command", ["sync", "report --from-wandb team/project", "sweep pairs --launcher wandb"]
)
def test_no_command_waits_for_a_login(finished, capsys, command):
    assert main(command.split()) == 2
    assert "wandb login" in capsys.readouterr().err


def test_the_offline_dashboard_gathers_every_run_even_a_killed_one(finished, capsys):
    folder = job_of("pairs", "nsp").folder
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    file.write_bytes(file.read_bytes()[:7])
    capsys.readouterr()
    assert main(["dashboard", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (
        shown["runs"] == len([file for file in Path(shown["folder"]).glob("*/*.wandb") if file.exists()]) == 3
    )
    viewer = [sys.executable, "-m", "wandb", "leet", "runs", shown["folder"]]
    listed = json.loads(subprocess.check_output(viewer, env=os.environ | {"WANDB_CONFIG_DIR": "viewer"}))[
        "runs"
    ]
    opened = {run["run_key"].partition(" offline-run-")[0]: run["name"] for run in listed}
    assert opened["run-nsp seed 0 (pairs)"] == read(folder / "wandb.json")["name"]
    assert len(opened) == 3 and "run-no pretraining seed 0 (pairs)" in opened
    assert len(offline_curve(folder, "train/token_loss")) == 10
