"""A tiny finished sweep, the stand-in server, and a reader of offline runs."""

import json
import shutil
import struct
from pathlib import Path

import pytest
import yaml

from study.cli.main import main
from study.config.resolve import read_params
from study.launch.sweeps import jobs_of, load_sweeps
from tests.synthetic import write_corpus
from tests.tracking.wandb_server import KEY, StandIn

PARAMS = {
    "corpus": {"source": "corpus.jsonl", "vocab_size": 200},
    "train": {"tokens": 6000, "tokens_per_step": 600, "cloze_rows": 32},
    "input": {"max_length": 48},
    "model": {"hidden_size": 16},
    "probe": {"boundaries": 20},
    "finetune": {"tasks": []},
    "wandb": {"examples": 8, "timeout_seconds": 120},  # room for a busy machine; outages set their own
}
_trained = []


def write_sweep(name, values, seeds=(0,), **more):
    parameters = {"objective.pair": {"values": values}, "seed": {"values": list(seeds)}}
    Path("sweeps").mkdir(exist_ok=True)
    Path(f"sweeps/{name}.yaml").write_text(yaml.safe_dump({"name": name, "parameters": parameters, **more}))


def train(sweep, pair, *options, seed=0):
    point = json.dumps({"objective.pair": pair, "seed": seed})
    return main(["train", "--sweep", sweep, "--parameters", point, *options])


def job_of(sweep, pair, seed=0, **overrides):
    jobs = jobs_of(load_sweeps([sweep], read_params(), overrides))
    return next(job for job in jobs if job.name == f"{sweep}: {pair}, seed {seed}")


def read(path):
    return json.loads(Path(path).read_text())


def offline_records(folder):
    """The client's log is in LevelDB's format: blocks of 32 KiB, which hold pieces with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, whole = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) and room < 7:
            at += room
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def offline_curve(folder, name):
    items = (item for record in offline_records(folder) for item in record.history.item)
    return [json.loads(item.value_json) for item in items if name in (item.key, *item.nested_key)]


def offline_run(folder):
    return next(record.run for record in offline_records(folder) if record.HasField("run"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder, so that no test finds a real account."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_PROJECT", "WANDB_ENTITY", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    for name in ("WANDB_CONFIG_DIR", "WANDB_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def finished(workspace, tmp_path_factory, monkeypatch):
    """The sweep `pairs`, trained offline: NSP, SOP and their control without pretraining."""
    if not _trained:
        with monkeypatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp("finished"))
            patch.setenv("WANDB_MODE", "offline")
            write_corpus("corpus.jsonl")
            Path("params.yaml").write_text(yaml.safe_dump(PARAMS))
            write_sweep("pairs", ["nsp", "sop"])
            assert [train("pairs", "nsp"), train("pairs", "sop")] == [0, 0]
        _trained.append(folder)
    shutil.copytree(_trained[0], workspace, dirs_exist_ok=True, symlinks=True)


@pytest.fixture
def server(monkeypatch):
    """Logged in to the stand-in."""
    stand_in = StandIn()
    monkeypatch.setenv("WANDB_BASE_URL", stand_in.url)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.delenv("WANDB_MODE")
    yield stand_in
    stand_in.close()
