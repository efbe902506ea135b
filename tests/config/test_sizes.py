import itertools
from pathlib import Path

import pytest

from analysis.results import judge_alone
from analysis.sweeps import load_study
from study.config.identity import warn_of_unused
from study.config.scales import SIZES
from study.errors import StudyError
from study.launch.sweeps import load_sweep
from study.runs import config_for_model, plan_run, save_config
from tests.analysis.synthetic import edit
from tests.tiny import make_config, refusal, run_json, write_sweep

S = {"model.layers": 4, "model.hidden_size": 128, "model.heads": 4}


@pytest.mark.parametrize("scale", ["demo", "base"])
def test_a_size_is_the_run_with_its_shape_spelt_out(scale, tiny_corpus, caplog):
    forms = ({"model.size": "S"}, S, S | {"model.size": "s"}, {"model.size": "xs"})
    named, spelt, both, other = (plan_run(make_config({"scale": scale} | f), tiny_corpus) for f in forms)
    assert named.pretrain == spelt.pretrain == both.pretrain != other.pretrain
    warn_of_unused(["model.size"], named.config)
    assert not caplog.text


def test_each_rung_is_a_valid_encoder_and_larger_than_the_last():
    models = [make_config({"model.size": name}).model for name in SIZES]
    assert list(SIZES)[:2] == ["xs", "s"]
    for low, high in itertools.pairwise(models):
        assert low.layers < high.layers and low.hidden_size < high.hidden_size and low.heads <= high.heads


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["model.size=s", "model.layers=3"], "means model.layers=4, which contradicts model.layers=3"),
        (["model.size=s", "model.init=albert/albert-base-v2"], "so model.size cannot be set"),
        (["model.size=huge"], "it takes none, xs, s, m, l, xl"),
    ],
)
def test_a_clash_is_refused(given, words, capsys):
    assert words in refusal(capsys, "train", *(word for each in given for word in ("--set", each)))


def test_a_size_in_params_does_not_clash_with_an_older_runs_own_shape(tiny_config, tiny_corpus):
    run = plan_run(tiny_config(), tiny_corpus)
    save_config(run)
    run.pretrain.path.write_text("{}")
    edit(run.folder / "config.json", lambda content: content["settings"].pop("model.size"))
    assert config_for_model(str(run.folder), {"model.size": "s"}, {}).model.hidden_size == 16


def test_size_is_one_factor_and_hides_no_other():
    # 64 is the width of xs, where it is recorded as 0.
    path = write_sweep(Path("sizes.yaml"), model__size=["xs", "s"], model__embedding_size=64)
    assert set(S) <= set(load_sweep(path, {}, {}).changes["model.size"])
    with pytest.raises(StudyError, match=r"model\.size and model\.sharing together"):
        load_sweep(
            write_sweep(Path("b.yaml"), model__size=["xs", "s"], model__sharing=["none", "all"]), {}, {}
        )
    with pytest.raises(StudyError, match="changes nothing"):
        load_sweep(write_sweep(Path("c.yaml"), model__size=["none", "xs"]), {}, {})


def test_the_plan_and_the_guard_take_size_as_one_factor(tiny_workspace, capsys, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    edit(Path("params.yaml"), lambda params: params.pop("model.hidden_size"))
    fixed = {"train__tokens": 1200, "probe__boundaries": 0}
    path = write_sweep(Path("sizes.yaml"), model__size=["xs", "s"], **fixed)
    plan = run_json(capsys, "plan", path)
    assert plan["factors"] == ["model.size"] and not plan["without_verdict"]
    assert plan["arms"][1]["differs"] == {"model.size": ["xs", "s"]}
    assert not plan["arms"][1]["also_differs"]
    for size in ("xs", "s"):
        done = run_json(capsys, "train", "--sweep", path, "--parameters", f'{{"model.size": "{size}"}}')
    assert not judge_alone(load_study(Path()).sweeps[0]).confounds
    edit(Path(done["run_dir"], "pretrain.json"), lambda record: record["settings"].update({"model.heads": 2}))
    with pytest.raises(StudyError, match=r"s needs model\.heads 4"):
        judge_alone(load_study(Path()).sweeps[0])
