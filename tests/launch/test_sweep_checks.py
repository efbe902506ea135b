import json
import subprocess
import sys
from pathlib import Path

import pytest

from study.cli.main import COMMANDS, main
from study.launch.checks import check_settings
from study.launch.estimate import Speed
from study.launch.gpus import worker_environments
from study.launch.sweeps import load_sweep
from tests.analysis.synthetic import Workspace, edit
from tests.synthetic import write_corpus
from tests.tiny import refusal, run_json, write_sweep

SHIPPED = sorted((Path(__file__).parents[2] / "sweeps").glob("*.yaml"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
@pytest.mark.parametrize("scale", ["demo", "small", "base"])
def test_every_shipped_sweep_passes_its_checks(path, scale):
    sweep = load_sweep(path.stem, {"scale": scale}, {})
    check_settings([sweep], {"scale": scale}, {})
    assert sweep.name == path.stem and len(sweep.seeds) >= 3
    assert len(sweep.factors) == (2 if sweep.design == "factorial" else 1)


@pytest.mark.parametrize("command", ["plan", "sweep"])
@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        (
            {"objective__pair": ["nsp", "sop"], "model__sharing": ["none", "all"]},
            ["objective.pair and model.sharing"],
        ),
        # RoBERTa's comparison: the format takes the pair loss with it.
        ({"input__format": ["segment-pair", "full-sentences"]}, ["input.format", "objective.pair_loss"]),
        ({"objective__pair": ["none", "sop"]}, ["input.negatives", "objective.pair_loss"]),
        ({"scale": ["demo", "small"]}, ["model.layers", "train.tokens"]),
        ({"model__sharng": ["none", "all"]}, ["Did you mean 'model.sharing'"]),
        (
            {"objective__pair": "nsp", "input__format": ["segment-pair", "full-sentences"]},
            ["impossible", "full-sent"],
        ),
        ({"objective__pair": ["nsp", "NSP"]}, ["same value twice"]),
        ({"objective__pair": "none", "model__pair_head": ["cls", "segments"]}, ["changes nothing"]),
        ({"seed": [0, 1]}, ["nothing to compare"]),
        ({"objective__pair": ["nsp", "sop"], "seed": list(range(6000))}, ["12,000 runs"]),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(command, parameters, words, workspace, capsys):
    message = refusal(capsys, command, write_sweep(workspace / "bad.yaml", **parameters))
    assert all(word in message for word in ["bad.yaml", *words])
    assert [path.name for path in workspace.iterdir()] == ["bad.yaml"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "parameters must hold"),
        ("method: bayes\nparameters: {seed: {value: 0}}", "needs `grid`"),
        ("paramters: {}", "Did you mean 'parameters'"),
        ("parameters:\n  objective.pair: [nsp, sop]", "must be `{value: X}`"),
        ("parameters:\n  objective.pair: {values: [nsp, sop}", "line 2"),
    ],
)
def test_a_malformed_file_is_named(text, words, capsys):
    Path("bad.yaml").write_text(text)
    message = refusal(capsys, "plan", "bad.yaml")
    assert "bad.yaml" in message and words in message


def test_a_declared_factorial_crosses_its_factors(capsys):
    Path("crossed.yaml").write_text(
        "design: factorial\nparameters:\n  objective.pair: {values: [nsp, sop]}\n"
        "  model: {parameters: {sharing: {values: [none, all]}}}\n  seed: {values: [0, 1, 2]}"
    )
    plan = run_json(capsys, "plan", "crossed.yaml")
    assert [arm["name"] for arm in plan["arms"]] == ["nsp / none", "nsp / all", "sop / none", "sop / all"]
    assert (plan["runs"], plan["done"]) == (12, 0) and plan["seconds"] > 0


def test_arms_that_compare_negatives_draw_from_the_same_boundaries(workspace):
    path = write_sweep(workspace / "mine.yaml", input__negatives=["random-document", "same-document"])
    assert {arm.config(0).input.boundaries for arm in load_sweep(path, {}, {}).arms} == {"distant"}


@pytest.mark.parametrize("command", ["plan", "sweep"])
def test_a_setting_that_no_arm_uses_is_refused(command, workspace, capsys):
    assert "--set input.paragraphs changes nothing" in refusal(
        capsys, command, "rtd", "--set", "input.paragraphs=between"
    )
    path = write_sweep(workspace / "mine.yaml", model__layers=[2, 3], model__global_every=2)
    assert "model.global_every changes nothing" in refusal(capsys, command, path)


def test_a_setting_may_be_idle_in_some_sweeps_of_a_command_or_through_its_set(workspace, capsys):
    run_json(capsys, "plan", "rtd", "sharing", "--set", "input.paragraphs=between")
    path = write_sweep(workspace / "mine.yaml", model__layers=[2, 3], objective__pair_weight=2)
    run_json(capsys, "plan", path, "--set", "objective.pair=none")


def test_the_plan_says_how_much_of_a_task_each_arm_cuts(tiny_workspace, capsys):
    texts = [f"{'a ' * (60 if row % 4 == 0 else 2)}{row}" for row in range(80)]
    for name, rows in (("train", range(40)), ("dev", range(40, 80))):
        Path(f"{name}.csv").write_text("\n".join(["text,label", *(f"{texts[at]},{at % 2}" for at in rows)]))
    task = {"finetune__tasks": "mine", "tasks__mine__train": "train.csv", "tasks__mine__dev": "dev.csv"}
    path = write_sweep(Path("cut.yaml"), input__max_length=[128, 32], **task)
    assert [arm["tasks"]["mine"]["cut_share"] for arm in run_json(capsys, "plan", path)["arms"]] == [0, 0.25]
    assert main(["plan", path]) == 0
    said = capsys.readouterr().out
    assert "mine in 32: 25.0% of the examples are cut" in said and "No verdict on mine" in said


def test_the_plan_gives_the_passes_over_each_source(tiny_settings, capsys):
    sources = [str(write_corpus(f"{name}.jsonl", seed=seed)) for seed, name in enumerate(("news", "web"))]
    own = {key: value for key, value in tiny_settings.items() if key != "corpus.source"}
    Path("params.yaml").write_text(json.dumps(own | {"corpus.sources": sources}))
    path = write_sweep(Path("mix.yaml"), train__mix=["50/50", "75/25"])
    even, skewed = (arm["passes"] for arm in run_json(capsys, "plan", path)["arms"])
    assert {name: skewed[name] / even[name] for name in even} == pytest.approx({"news": 1.5, "web": 0.5})
    assert main(["plan", path]) == 0 and "Passes in a run of 75/25: " in capsys.readouterr().out


def test_a_resumed_run_does_not_make_the_plan_hopeful():
    arm = Workspace(examples=30).pair_objective()["arms"][0]
    path = Path(arm["runs"][0]["pretrain"])
    path.with_name("config.json").touch()
    edit(path, lambda r: r["details"].update(flops=6e12, tokens=3e6, tokens_per_second=5000))
    edit(path, lambda r: r["settings"].update({"model.layers": 2, "model.hidden_size": 64}))
    edit(path, lambda r: r["provenance"].update(seconds=20))  # of 600, since it was resumed near its end
    assert Speed().flops_per_second == 1e10


def test_set_cannot_fix_the_factor(capsys):
    assert "factor" in refusal(capsys, "plan", "sharing", "--set", "model.sharing=all")


def test_workers_spread_over_the_cards(tiny_config):
    cards = [each["CUDA_VISIBLE_DEVICES"] for each in worker_environments(tiny_config(), ["0", "3"], 4)]
    assert cards == ["0", "3", "0", "3"]
    wide = tiny_config({"model.hidden_size": 768, "runtime.devices": 2, "train.pair_groups": 2})
    assert [each["CUDA_VISIBLE_DEVICES"] for each in worker_environments(wide, list("01234"))] == [
        "0,1",
        "2,3",
    ]


def test_commands_that_do_not_train_import_nothing_heavy(tiny_workspace):
    script = f"""
import contextlib, sys
from study.cli.main import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert [main(["plan", "pair-objective"]), main(["status"]), main(["samples"])] == [0, 0, 0]
heavy = {{"torch", "pytorch_lightning", "transformers", "datasets", "wandb", "optuna", "vl_convert"}}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("example: ") == len(COMMANDS)


def test_a_plan_of_two_sweeps_says_once_what_their_format_cuts(tiny_workspace, capsys):
    short = ("--set", "input.max_length=16")
    run_json(capsys, "prepare")
    assert main(["plan", "pair-objective", "sharing", *short]) == 0
    assert capsys.readouterr().err.count("and are cut") == 1
