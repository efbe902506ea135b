from pathlib import Path

import pytest

from analysis.comparability import differences
from study.config.identity import canonical, identity
from study.config.reference import settings_page
from study.config.resolve import read_overrides, read_params, resolve
from study.errors import StudyError
from tests.tiny import make_config


def name_of(settings):
    return identity(canonical(make_config(settings)))


def test_people_may_spell_settings_their_own_way():
    typed = {"Objective.Pair": "NSP", "input.format": "sentence_pair", "train.tokens": "2M"}
    typed |= {"train.learning-rate": "1e-3", "train.tokens_per_step": "4,096", "model.sharing": None}
    config = make_config(typed)
    assert (config.objective.pair, config.input.format, config.model.sharing) == (
        "nsp",
        "sentence-pair",
        "none",
    )
    assert (config.train.tokens, config.train.tokens_per_step) == (2_000_000, 4096)
    assert config.train.learning_rate == 0.001


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"objective.pairs": "nsp"}, "Did you mean 'objective.pair'"),
        ({"sharing": "all"}, "Did you mean 'model.sharing'"),
        ({"model.sharing": "atention"}, "Did you mean 'attention'"),
        ({"train.tokens": "lots"}, "train.tokens takes a whole number"),
        ({"train.tokens": 1.5}, "whole number"),
        ({"train.learning_rate": "nan"}, "takes a number"),
        ({"train.learning_rate": "0,003"}, "takes a number"),
        ({"seed": -1}, "at least 0"),
        ({"seed": [1, 2]}, "one value"),
        ({"objective.pair": "nsp", "input.format": "full-sentences"}, "impossible"),
        ({"objective.pair": "sop", "input.negatives": "random-document"}, "contradicts"),
        ({"model.heads": 3}, "does not divide"),
        ({"model.init": "somewhere", "model.layers": 3}, "fixes the encoder's shape"),
        ({"runtime.accumulate": 2}, "train.pair_groups=2"),
        ({"train.tokens": 1, "Train.Tokens": 2}, "given twice"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(settings, words):
    with pytest.raises(StudyError, match=words):
        make_config(settings)


def test_set_beats_params_which_beat_the_scale():
    Path("params.yaml").write_text("scale: small\nmodel:\n  heads: 4\n  hidden_size: 32\ntrain:\n")
    config = resolve(read_params(), read_overrides(["model.heads=8"]))
    assert (config.model.layers, config.model.hidden_size, config.model.heads) == (4, 32, 8)


def test_equal_runs_have_one_identity():
    assert name_of({"objective.pair": "sop"}) == name_of(
        {"objective.pair": "nsp", "input.negatives": "swapped"}
    )
    assert name_of({"model.embedding_size": 64}) == name_of({"runtime.threads": 2, "wandb.project": "x"})
    assert name_of({"objective.pair": "none"}) == name_of(
        {"objective.pair": "none", "model.pair_head": "cls"}
    )
    assert name_of({"train.tokens": 0}) == name_of({"train.tokens": 0, "objective.token": "plm"})


def test_different_runs_do_not():
    changes = [{}, {"seed": 1}, {"objective.pair": "none"}, {"objective.pair": "sop"}, {"train.tokens": 0}]
    assert len(set(map(name_of, changes))) == len(changes)


def test_released_identities_never_change():
    assert name_of({"objective.pair": "sop", "train.tokens": "2M"}) == "9bcaa3009070"


@pytest.mark.parametrize(("arm", "changed"), [("sop", "input.negatives"), ("none", "objective.pair_loss")])
def test_each_pair_objective_is_one_change_from_nsp(arm, changed):
    assert differences(canonical(make_config()), canonical(make_config({"objective.pair": arm}))) == [changed]


def test_the_settings_page_is_up_to_date():
    page = Path(__file__).parents[2] / "docs" / "settings.md"
    assert page.read_text() == settings_page(), "run `make docs`"
