"""A default can move, and a setting can be added, without renaming or changing what was stored."""

import json
from pathlib import Path

import pytest

from analysis.absent import ABSENT, PARTS
from analysis.migrations import migrate
from study import registry
from study.config import scales
from study.config.defaults import defaults_in_force, keeping, moved_defaults
from study.config.identity import PRETRAINING_SECTIONS, canonical, identity
from study.config.resolve import resolve
from study.config.schema import FIELDS, values_of
from study.model.sizes import narrowed, shape_fields
from study.runs import config_for_model
from study.tasks.catalog import recipe_for

BUILT_IN = [entry for kind in registry.KINDS for entry in registry.built_in(kind).values()]


@pytest.fixture
def move(monkeypatch):
    def move_defaults():
        monkeypatch.setattr(FIELDS["input.length_tries"], "default", 128)
        monkeypatch.setattr(FIELDS["masking.copies"], "default", 10)
        monkeypatch.setattr(FIELDS["probe.negatives"], "default", ("swapped",))
        monkeypatch.setitem(scales.SCALES["small"], "model.layers", 6)
        monkeypatch.setitem(scales.TASK_RECIPES["small"], "mnli", {"train_examples": 5})

    return move_defaults


def name(*layers):
    return identity(canonical(resolve(*layers)))


def test_every_setting_that_bears_on_a_result_says_what_its_absence_means():
    bearing = [
        key for key in FIELDS if key.startswith((*PRETRAINING_SECTIONS, "corpus.", "probe.", "finetune."))
    ]
    bearing += [key for entry in BUILT_IN for key in entry.fields]
    assert [key for key in bearing if key not in {*ABSENT, *PARTS}] == [], "add a line to analysis/absent.py"


def test_a_moved_default_leaves_a_finished_runs_name_alone_and_never_takes_it(move):
    before = name({})
    move()
    assert name({}) != before and name({"input.length_tries": 64}) == before


def test_a_sweep_keeps_the_defaults_that_it_was_launched_with(move):
    given = {"scale": "small"}
    noted, before = defaults_in_force("small"), resolve(given)
    assert keeping(noted, "small") == {}
    move()
    kept = keeping(noted, "small") | given
    assert name(kept) == identity(canonical(before)) != name(given)
    assert recipe_for(resolve(kept), "mnli").train_examples == 30_000
    assert recipe_for(resolve(given), "mnli").train_examples == 5
    assert moved_defaults(kept) == {  # masking.copies applies only to static masks
        "input.length_tries": (64, 128),
        "model.layers": (4, 6),
        "probe.negatives": (before.probe.negatives, ("swapped", "random-document")),
        "tasks.mnli.train_examples": (30_000, 5),
    }
    chosen = {"model.layers": 6, "input.length_tries": 64, "finetune.train_examples": 9}
    assert list(moved_defaults(kept | chosen)) == ["probe.negatives"]


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("scale", ["demo", "small", "base"])
def test_a_manifest_without_defaults_gets_those_of_its_release(scale, moved, move):
    """The expected values were written down by b2af3d4."""
    if moved:
        move()
    noted = migrate({"kind": "sweep", "scale": scale, "factors": []})["defaults"]
    config = resolve(keeping(noted, scale), {"scale": scale})
    found = values_of(config)
    for entry in BUILT_IN:
        found |= entry.values(config.components)
    for key, value in json.loads(Path(__file__).with_name("defaults-b2af3d4.json").read_bytes()).items():
        if (key := key.removeprefix(f"{scale}: ")) in found:
            assert json.dumps(found[key]) == value, key
        elif key.startswith("tasks."):
            _, task, field = key.split(".")
            assert json.dumps(getattr(recipe_for(config, task), field)) == value, key
        else:
            assert ": " in key


def test_a_sweep_of_the_first_release_keeps_its_exact_search():
    noted = migrate({"kind": "sweep", "scale": "demo", "factors": [{"name": "model.layers"}]})["defaults"]
    kept = keeping(noted, "demo")
    key = "negatives.similar-document.search"
    assert key not in moved_defaults(kept)
    assert moved_defaults(kept | {"input.negatives": "similar-document"})[key] == ("exact", "auto")


def test_a_stored_run_that_lacks_a_setting_does_not_get_todays_default(move):
    Path("run").mkdir()
    Path("run/pretrain.json").touch()
    Path("run/config.json").write_text('{"format_version": 1, "settings": {"scale": "demo"}}')
    move()
    assert config_for_model("run", {}, {}).input.length_tries == 8


def test_electras_generator_is_the_papers_at_base_and_an_older_sweep_keeps_its_own():
    def generator(*layers):
        config = resolve(*layers, {"scale": "base", "objective.token": "rtd"})
        shape = narrowed(shape_fields(config, 30_000), canonical(config)["objective.rtd.generator_width"])
        return shape["hidden_size"], shape["heads"], shape["ffn_size"]

    noted = defaults_in_force("base")
    del noted["settings"]["objective.rtd.generator_width"]
    assert generator() == (256, 4, 1024) and generator(keeping(noted, "base")) == (192, 3, 768)
