"""What a manifest carries from a first launch: its place in the order of launches, and its defaults."""

import json
from pathlib import Path

import pytest

from analysis.sweeps import read_manifest, read_sweeps
from study.cli import sweep as command
from study.config.schema import FIELDS
from tests.analysis.synthetic import Workspace, edit
from tests.launch.test_stages import Launcher
from tests.tiny import run_json


@pytest.fixture(autouse=True)
def launcher(tiny_workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(command, "run_locally", launcher := Launcher())
    return launcher


def write(name, rates=(0.15, 0.4), seeds=(0, 1), **fixed):
    parameters = {"masking.rate": {"values": rates}, "seed": {"values": seeds}}
    parameters |= {key: {"value": value} for key, value in {"probe.boundaries": 0, **fixed}.items()}
    Path(f"{name}.yaml").write_text(json.dumps({"parameters": parameters, "metric": "test/token_loss"}))
    return f"{name}.yaml"


def order():
    return [sweep.name for sweep in sorted(read_sweeps(), key=lambda sweep: sweep.registered)]


def stored():
    return {path.name: path.read_bytes() for path in Path("manifests").rglob("*.json")}


def test_sweeps_keep_the_order_in_which_they_were_first_listed(capsys):
    files = [write("z"), write("m", (0.15, 0.4, 0.3))]
    run_json(capsys, "sweep", *files)
    first = stored()
    run_json(capsys, "sweep", *reversed(files))
    assert stored() == first
    run_json(capsys, "sweep", write("a", (0.4, 0.25)), write("z", (0.15, 0.4, 0.2), seeds=(0, 1, 2)))
    assert order() == ["z", "m", "a"]
    run_json(capsys, "sweep", write("z", **{"train.warmup": 0.3}))  # another comparison, so a new sweep
    assert order() == ["m", "a", "z"]


def test_a_renamed_sweep_keeps_its_place_and_its_primary_measure(capsys):
    run_json(capsys, "sweep", write("old"), write("second", (0.15, 0.4, 0.3)))
    run_json(capsys, "sweep", write("renamed"))
    assert order() == ["old", "renamed", "second"]
    Path("manifests/old.json").unlink()
    assert order() == ["renamed", "second"]
    assert not any(sweep.primary.named_late for sweep in read_sweeps())


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_manifests_without_a_number_come_first_in_the_order_of_their_records(names, capsys):
    space = Workspace(examples=4)
    space.sweep(names[0], "model.sharing", ["none", "all"])
    later = space.sweep(names[1], "model.sharing", ["none", "all", "ffn"])
    for run in later["arms"][2]["runs"]:
        edit(
            Path(run["pretrain"]), lambda record: record["provenance"].update(finished="2026-02-01T00:00:00Z")
        )
    run_json(capsys, "sweep", write("0"))
    assert order() == [*names, "0"]


def test_a_sweep_keeps_a_default_that_has_moved_until_it_is_told_to_move_on(launcher, capsys, monkeypatch):
    def tries(name):
        arms = read_manifest(Path(f"manifests/{name}.json")).arms
        return {each.settings["input.length_tries"] for arm in arms for each in arm.records("pretrain")}

    run_json(capsys, "sweep", write("rate"))
    assert run_json(capsys, "plan", "rate.yaml")["kept_defaults"] == {}
    monkeypatch.setattr(FIELDS["input.length_tries"], "default", 128)

    plan = run_json(capsys, "plan", "rate.yaml")
    assert (plan["done"], plan["kept_defaults"]) == (4, {"input.length_tries": [64, 128]})
    assert "input.length_tries is 64 (now 128)" in plan["notes"][0] and "new name" in plan["notes"][0]
    assert not run_json(capsys, "status")["outdated"]
    run_json(capsys, "sweep", write("rate", seeds=(0, 1, 2)))
    assert launcher.rounds == [[0, 1], [2]] and tries("rate") == {64}

    run_json(capsys, "sweep", write("new", seeds=(0, 1, 2)))
    assert tries("new") == {128}
    plan = run_json(capsys, "plan", write("rate", **{"input.length_tries": 128}))
    assert (plan["done"], plan["kept_defaults"]) == (4, {})


def test_on_other_settings_a_sweep_is_new_and_takes_todays_defaults(capsys, monkeypatch):
    run_json(capsys, "sweep", write("rate"))
    monkeypatch.setattr(FIELDS["input.length_tries"], "default", 128)
    run_json(capsys, "sweep", write("rate", **{"train.warmup": 0.3}))
    assert read_manifest(Path("manifests/rate.json")).control.settings["input.length_tries"] == 128
    plan = run_json(capsys, "plan", "rate.yaml")
    assert (plan["done"], plan["kept_defaults"]) == (4, {})
