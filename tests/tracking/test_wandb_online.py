"""The real client against the stand-in server."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from analysis.report.answers import answer
from analysis.results import judge_study
from analysis.sweeps import load_study
from study.cli.main import main
from study.errors import StudyError
from study.files.atomic import locked
from study.launch.execute import execute
from study.tracking.wandb.account import client_environment
from study.tracking.wandb.content import pretraining_points
from study.tracking.wandb.download import download_records
from study.tracking.wandb.upload import OUTAGE, UploadFailure
from tests.tracking import wandb_support
from tests.tracking.wandb_server import KEY
from tests.tracking.wandb_support import job_of, offline_curve, read, train, write_sweep

finished, home, server = wandb_support.finished, wandb_support.home, wandb_support.server

PROJECT = "team/encoder-ablation"
ALL_STEPS = list(range(1, 11))


def run_of(server, folder):
    return server.runs[read(folder / "wandb.json")["id"]]


def wait_for_points(server, count):
    deadline = time.monotonic() + 120
    while not any(len(run.lines) == count for run in list(server.runs.values())):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def files_under(folder, *patterns):
    paths = [path for pattern in patterns for path in Path(folder).glob(pattern) if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def assert_no_key_was_written(*texts):
    assert not [path for path, data in files_under(".", "**/*").items() if KEY.encode() in data]
    assert not any(KEY in text for text in texts)


@pytest.mark.slow
def test_offline_runs_are_synced_and_rebuild_the_tables_elsewhere(finished, server, home, capsys):
    killed, running = job_of("pairs", "nsp").folder, job_of("pairs", "sop").folder
    (file,) = killed.glob("wandb/offline-run-*/*.wandb")
    file.write_bytes(file.read_bytes()[:7])
    with locked(running):
        assert main(["sync"]) == 0
    assert len(server.of_type("pretrain")) == 1
    assert main(["sync"]) == 0
    assert [run.curve("train/step") for run in server.of_type("pretrain")] == [ALL_STEPS] * 2
    run, record = run_of(server, killed), read(killed / "pretrain.json")
    assert run.summary["test/token_loss"] == record["measures"]["token_loss"]["value"]
    assert "probe/own/swapped" in run.summary and run.summary["examples"]["nrows"] == 8
    assert (run.config["objective.pair"], run.fields["tags"], run.exit_code) == ("nsp", ["pairs"], 0)
    assert read(killed / "wandb.json")["url"].startswith(f"{server.url}/{PROJECT}/runs/")
    assert server.of_type("sweep")[0].summary["pairs/comparison"]["ncols"] == 11
    assert "model" not in {artifact.kind for artifact in server.artifacts}

    sent = b"".join(server.received)
    assert str(Path.cwd()).encode() not in sent and sys.prefix.encode() not in sent
    assert not any(run.fields.get("host") for run in server.runs.values())
    assert main(["sync"]) == 0 and b"".join(server.received) == sent

    assert main(["report"]) == main(["report", "elsewhere", "--from-wandb", PROJECT]) == 0
    tables = files_under("report", "tables/*", "metrics.json")
    assert tables and files_under("elsewhere/report", "tables/*", "metrics.json") == tables
    assert not list(home.iterdir())
    assert_no_key_was_written(*capsys.readouterr())


@pytest.mark.slow
def test_a_number_in_the_report_leads_to_the_wandb_runs_of_both_arms(finished, server, browser):
    assert main(["sync"]) == main(["report"]) == 0
    page = browser.new_page()
    page.goto(f"{Path('report/index.html').absolute().as_uri()}#table_pairs_differences")
    page.locator("#table_pairs_differences a.opens").first.click()
    scores = page.locator("dialog .seeds tbody tr").first.locator("td:not(:first-child)")
    for at, pair in enumerate(["sop", "nsp"]):
        with page.expect_popup() as popup:
            page.locator(f"dialog a[href^='{server.url}']").nth(at).click()
        run = json.loads(popup.value.locator("pre").inner_text())
        assert (run["objective.pair"], f"{run['test/token_loss']:.3f}") == (pair, scores.nth(at).inner_text())


def test_the_stock_sync_takes_an_offline_run(finished, server):
    folder = job_of("pairs", "nsp").folder
    command = [sys.executable, "-m", "wandb", "sync", *map(str, folder.glob("wandb/offline-run-*"))]
    subprocess.run(command, env=client_environment(Path("scratch")), check=True, timeout=120)
    assert run_of(server, folder).curve("train/step") == ALL_STEPS
    assert [each.committed for each in server.artifacts if each.kind == "record"] == [True]


@pytest.mark.slow
def test_a_run_is_seen_live_and_continued_after_a_stop_a_task_and_a_sweep(finished, server):
    write_sweep("more", ["nsp", "none"])
    job = job_of("more", "none", **{"runtime.checkpoint_seconds": 0.0})

    def stop_once_the_server_has_it(tokens):
        if tokens > 2000:
            wait_for_points(server, 4)
            raise SystemExit(143)

    with pytest.raises(SystemExit):
        execute(job, on_tokens=stop_once_the_server_has_it)
    execute(job)
    (run,) = server.runs.values()
    assert run.curve("train/step") == ALL_STEPS and run.exit_code == 0

    rows = [f"{word} {index}\t{index % 2}\n" for index, word in enumerate(["the", "was"] * 30)]
    Path("data/sst2").mkdir(parents=True)
    for split, part in (("train", rows[:50]), ("dev", rows[50:])):
        Path(f"data/sst2/{split}.tsv").write_text("sentence\tlabel\n" + "".join(part))
    write_sweep("again", ["none", "nsp"])
    job = job_of("again", "none", **{"finetune.tasks": ("sst2",), "finetune.data": "data"})
    execute(job)
    task = read(job.runs[0].tasks["sst2"].path)
    assert list(server.runs.values()) == [run] and run.fields["tags"] == ["more", "again"]
    assert run.curve("train/step") == ALL_STEPS
    assert run.curve("again/token_loss") == run.curve("train/token_loss")
    assert (
        run.curve("finetune/sst2/loss")
        == [point["loss"] for point in task["curves"] if not point["repeat"]]
        != []
    )
    assert run.summary["task/sst2/accuracy"] == task["measures"]["sst2/accuracy"]["value"]


@pytest.mark.parametrize(
    ("fault", "fault_from"), [("refused", ""), ("500", ""), ("hang", ""), ("hang", "file_stream")]
)
@pytest.mark.slow
def test_an_outage_fails_nothing_and_is_made_up_for(finished, server, monkeypatch, capsys, fault, fault_from):
    write_sweep("more", ["nsp", "none"])
    server.fault, server.fault_from = fault, fault_from
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        if fault == "refused":
            patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert train("more", "none", "--set", "wandb.timeout_seconds=6") == 0
    folder, said = job_of("more", "none").folder, capsys.readouterr().err
    assert "`study sync` sends the rest" in said and OUTAGE.exists()
    assert offline_curve(folder, "train/step") == ALL_STEPS
    assert_no_key_was_written(said)
    if fault_from:
        server.fault = None
        assert main(["sync"]) == 0 and not OUTAGE.exists()
        assert run_of(server, folder).curve("train/step") == ALL_STEPS


def test_sync_says_what_the_server_refused(finished, server, capsys):
    server.fault = "500"
    assert main(["sync", "--json"]) == 1
    said = capsys.readouterr()
    assert len(json.loads(said.out)["failed"]) == 4
    assert_no_key_was_written(*said)


@pytest.mark.slow
def test_sync_all_restores_the_runs_that_were_deleted(finished, server, capsys):
    assert main(["sync"]) == 0
    kept = run_of(server, job_of("pairs", "sop").folder)
    for name in [name for name, run in server.runs.items() if run is not kept]:
        server.delete(name)  # three, which would end an upload if they were outages
    assert main(["sync"]) == 0 and "--all restores" in capsys.readouterr().out
    assert main(["sync", "--all"]) == 0 and not OUTAGE.exists()
    assert capsys.readouterr().err.count("was deleted in W&B") == 3
    assert len(server.runs) == 4 and run_of(server, job_of("pairs", "sop").folder) is kept
    assert [run.curve("train/step") for run in server.of_type("pretrain")] == [ALL_STEPS] * 2
    assert "pairs/comparison" in server.of_type("sweep")[0].summary
    link = read(job_of("pairs", "nsp").folder / "wandb.json")
    assert link["url"].endswith(link["id"]) and "probe/own/swapped" in server.runs[link["id"]].summary
    sent = len(server.received)
    assert main(["sync"]) == 0 and len(server.received) == sent


@pytest.mark.parametrize("command", ["sync", "sweep pairs"])
@pytest.mark.slow
def test_a_deleted_run_comes_back_when_it_has_something_new(finished, server, monkeypatch, command):
    assert main(["sync"]) == 0
    server.refusal_status = 410  # as some versions of the service answer; the client does not retry it
    for name in list(server.runs):
        server.delete(name)
    write_sweep("pairs", ["sop", "nsp"])
    write_sweep("again", ["sop", "nsp"])
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        assert main(["sweep", "pairs", "again"]) == 0
    assert main(command.split()) == 0 and not OUTAGE.exists()
    assert [len(run.curve("again/token_loss")) for run in server.of_type("pretrain")] == [10, 10]
    assert ["pairs"] in [run.fields["tags"] for run in server.of_type("sweep")]


@pytest.mark.slow
def test_a_job_outlives_its_run_being_deleted_between_sittings_and_during_one(finished, server):
    write_sweep("more", ["nsp", "none"])
    job = job_of("more", "none", **{"runtime.checkpoint_seconds": 0.0})

    def delete_once_the_server_has_it(tokens):
        if (points := len(pretraining_points(job.folder))) in (4, 7):
            wait_for_points(server, points)
            server.delete(*server.runs)
        if points == 4 and len(server.deleted) == 1:
            raise SystemExit(143)

    with pytest.raises(SystemExit):
        execute(job, on_tokens=delete_once_the_server_has_it)
    execute(job, on_tokens=lambda tokens: tokens > 3000 and delete_once_the_server_has_it(tokens))
    assert len(server.deleted) == 2 and list(server.runs.values()) == [run := run_of(server, job.folder)]
    assert run.curve("train/step") == ALL_STEPS and run.exit_code == 0 and not OUTAGE.exists()


def test_a_refused_id_keeps_no_later_run_offline():
    UploadFailure.of(
        OSError("HTTP 409: run a1 was previously created and deleted; try a new run name")
    ).warn()
    assert not OUTAGE.exists()
    UploadFailure.of(OSError("HTTP 500")).warn()
    assert OUTAGE.exists()


def test_a_download_stays_in_its_folder_and_loses_nothing(server, workspace):
    def content(**fields):
        return json.dumps({"format_version": 1, **fields}).encode()

    Path("private.json").write_bytes(content())

    def manifest(*paths):
        models = [{"name": path, "probe": path} for path in paths]
        return content(kind="released", name="s", corpus="text", models=models)

    server.add_artifact(
        "sweep-s", "sweep-manifest", "trap", {"manifests/s.json": manifest("runs/../out.json")}
    )
    with pytest.raises(StudyError, match="outside the folder"):
        download_records("team/trap", Path("here"))
    assert not Path("here").exists()

    paths = ["runs/a/pretrain.json", "runs/a/probe-1.json", "runs/a/task-x.json"]
    manifests = {"manifests/s.json": manifest(*paths), "params.yaml": content()}
    server.add_artifact("sweep-s", "sweep-manifest", "shared", manifests)
    theirs = content(status="complete", whose="theirs")
    records = dict.fromkeys([*paths[:2], "runs/a/config.json"], theirs)
    records |= {paths[2]: (workspace / "private.json").as_uri()}
    records |= {"runs/a/wandb.json": content(id="abc", entity="someone-else", project="trap")}
    server.add_artifact("record-a", "record", "shared", records)
    ours = {
        "manifests/s.json": content(),
        paths[0]: content(status="complete"),
        paths[1]: content(status="failed"),
    }
    for name, data in ours.items():
        (Path("here") / name).parent.mkdir(parents=True, exist_ok=True)
        (Path("here") / name).write_bytes(data)

    download_records("team/shared", Path("here"))

    now = files_under("here", "**/*")
    assert {str(path) for path in now if path.suffix != ".replaced"} == {*ours, "runs/a/wandb.json"}
    assert (now[Path(paths[0])], now[Path(paths[1])]) == (ours[paths[0]], theirs)
    assert set(ours.values()) <= set(now.values())
    assert read("here/runs/a/wandb.json")["entity"] == "team"


@pytest.mark.parametrize(("project", "cause"), [("project", "ENTITY/PROJECT"), ("team/empty", "study sync")])
def test_a_download_names_what_is_wrong(server, project, cause):
    with pytest.raises(StudyError, match=cause):
        download_records(project, Path("here"))
    assert not Path("here").exists()


ODD_QUESTION = "Is <b>a_b_</b> *better* than [x](y) & $z$?"


def test_the_workspace_has_a_section_for_each_sweep_and_is_saved_once(finished, server):
    write_sweep("v1.2 again", ["sop", "nsp"])
    asked = {"description": ODD_QUESTION, "primary": {"measure": "token_loss"}}
    Path("manifests/pairs.json").write_text(json.dumps(read("manifests/pairs.json") | asked))
    Path("manifests/v1.2-again.json").write_text(
        json.dumps(read("manifests/pairs.json") | {"name": "v1.2 again"})
    )
    assert main(["dashboard"]) == main(["dashboard"]) == 0
    (view,) = server.views.values()
    first, second = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    assert (first["name"], second["name"]) == ("pairs", "v1.2 again")
    (results,) = [each for each in judge_study(load_study(Path())) if each.sweep.name == "pairs"]
    shown = MarkdownIt().parse(first["panels"][0]["config"]["value"])
    said = [[part.content for part in token.children if part.content] for token in shown if token.children]
    assert said == [[ODD_QUESTION], [" ".join(answer(results))]] and "loss" in said[1][0]
    curve, folder = first["panels"][1]["config"], job_of("pairs", "nsp").folder
    assert curve["groupBy"] == "arm.value" and "arm" in read(folder / "wandb.json")["config"]
    assert offline_curve(folder, curve["metrics"][0]) and offline_curve(folder, curve["xAxis"])
    assert all(f"v1-2-again/{name}" in json.dumps(second) for name in ("comparison", "tokens_per_second"))


def test_an_objectives_own_losses_reach_its_sweeps_section(finished, server):
    parameters = {"objective.token": {"values": ["mlm", "rtd"]}}
    Path("sweeps/detect.yaml").write_text(json.dumps({"parameters": parameters}))
    assert main(["train", "--sweep", "detect", "--parameters", '{"objective.token": "rtd"}']) == 0
    assert main(["dashboard"]) == 0
    (run,), (view,) = server.of_type("pretrain"), server.views.values()
    own = {"generator_loss", "detection_loss", "detection_accuracy"}
    for name in own:
        assert run.curve(f"detect/{name}") == run.curve(f"train/{name}") != []
        assert f"validation/{name}" in run.summary
    shown = {
        section["name"]: {name for panel in section["panels"] for name in panel["config"].get("metrics", ())}
        for section in json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    }
    assert {f"detect/{name}" for name in (*own, "token_loss", "pair_loss")} <= shown["detect"]
    assert not {f"pairs/{name}" for name in own} & shown["pairs"]
