import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from study.config.resolve import read_params
from study.corpus.store import Corpus
from study.launch.sweeps import load_sweep
from study.launch.tuning import search as search_module
from study.launch.tuning.search import searches_of
from study.tasks.training import Finetuner
from tests.launch.processes import checkpoints, sets, start, status_of, wait_until
from tests.synthetic import documents
from tests.tasks.builders import write_table
from tests.tiny import refusal, run_json, write_sweep

RATE = {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.1}
PRUNING = {"type": "hyperband", "min_iter": 1, "eta": 2}
TUNE = ("tune", "two.yaml", "--workers", "1")


@pytest.fixture(autouse=True)
def two_arms(tiny_workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    add_params({"tuning.spaces": ["space.yaml"], "probe.boundaries": 0, "train.tokens": 3000})
    write_sweep(Path("two.yaml"), objective__pair=["nsp", "none"], seed=[0, 1_000_000])
    write_space({"train.learning_rate": RATE}, run_cap=2)


def add_params(settings):
    Path("params.yaml").write_text(json.dumps(json.loads(Path("params.yaml").read_text()) | settings))


def write_space(parameters, name="space.yaml", **rest):
    Path(name).write_text(json.dumps({"parameters": parameters, **rest}))


def first_search():
    sweep = load_sweep("two.yaml", read_params(), {})
    return searches_of(sweep, sweep.arms)[0][0]


def add_task():
    """Which of two topics a sentence is from."""
    texts = [(text, topic % 12) for topic, text in enumerate(documents()) if topic % 12 < 2]
    rows = {sentence: topic for text, topic in texts for sentence in text.replace("\n", " ").split(". ")}
    write_table("topic.csv", ("text", "label"), rows.items())
    add_params({"finetune.tasks": ["topic"], "tasks.topic.train": "topic.csv", "finetune.epochs": 1})


@pytest.mark.slow
def test_both_stages_are_tuned_on_validation_data_and_the_report_accepts_the_result(capsys, monkeypatch):
    add_task()
    add_params({"tuning.spaces": ["space.yaml", "tasks.yaml"]})
    write_space({"train.learning_rate": RATE, "objective.pair_weight": {"values": [0.5, 3]}}, run_cap=3)
    write_space({"finetune.learning_rate": {"values": [1e-6, 2e-2]}}, "tasks.yaml", method="grid")
    assert "Run `study tune`" in refusal(capsys, "sweep", "two.yaml", "--tuned")
    split, guess, seen = Corpus.split, Finetuner._guess, set()
    with monkeypatch.context() as spying:
        spying.setattr(Corpus, "split", lambda self, name: seen.add(name) or split(self, name))
        spying.setattr(
            Finetuner, "_guess", lambda self, model, name: seen.add(name) or guess(self, model, name)
        )
        found = run_json(capsys, *TUNE)
    assert seen == {"train", "validation"}
    assert [len(each["trials"]) for each in found] == [3, 2, 3, 2]
    assert found[0]["trials"][0]["settings"] == {"objective.pair_weight": 3.0, "train.learning_rate": 0.003}
    for each, best in zip(found, (min, max, min, max), strict=True):
        assert each["score"] == best(trial["score"] for trial in each["trials"])
        assert all(trial["scores"][each["metric"]] == trial["score"] for trial in each["trials"])
    assert "validation_pair_accuracy" in found[0]["trials"][0]["scores"]

    run_json(capsys, "sweep", "two.yaml", "--tuned")
    manifest = json.loads(Path("manifests/two-tuned.json").read_text())
    nsp, none = (arm["tuning"] for arm in manifest["arms"])
    assert manifest["variant_of"] == "two" and nsp["seeds"] == [1_000_001] and nsp["trials"] == 5
    assert nsp["settings"] == found[0]["settings"] | found[1]["settings"]
    assert "objective.pair_weight" not in none["settings"] and "finetune.learning_rate" in none["at_edge"]
    run_json(capsys, "report")
    assert "Under shared and tuned settings" in Path("report/index.html").read_text()


@pytest.mark.slow
def test_workers_and_a_kill_change_nothing(capsys):
    add_params({"train.tokens": 12_000, "runtime.checkpoint_seconds": 0, "input.length_tries": 8})
    write_space({"train.learning_rate": RATE}, run_cap=8, early_terminate=PRUNING)
    words = ("tune", "two.yaml", "--arm", "nsp", "--workers")
    (alone,) = run_json(capsys, *words, "1")
    assert {trial["state"] for trial in alone["trials"]} == {"complete", "pruned"}
    assert len({trial["settings"]["train.learning_rate"] for trial in alone["trials"]}) == 8
    Path("runs").rename("alone")

    killed = start(*words, "1")
    wait_until(lambda: [path for path in checkpoints() if path.parents[2].name.endswith("-1")])
    os.kill(killed.pid, signal.SIGKILL)
    assert status_of(killed) == -9
    with Path(alone["folder"], "journal.log").open("a") as journal:
        journal.write('{"op_code":4,"worker_')  # as if it had been killed in the middle of a line
    other = start(*words, "1")
    assert run_json(capsys, *words, "2") == [alone] and status_of(other) == 0


def test_a_live_trial_is_left_alone_and_a_round_waits_for_the_last():
    write_space({"train.learning_rate": RATE}, run_cap=8)
    search = first_search()
    with ExitStack() as others:
        with ExitStack() as dying:
            lost = search.claim(dying)
            assert [search.claim(others).number for _ in range(3)] == [1, 2, 3]
            assert search.claim(others) is None
        assert search.claim(others).params == lost.params and len(search.trials()) == 4


def search_for_a_known_optimum(method):
    write_space({"train.warmup": {"min": 0.0, "max": 0.6}}, method=method, run_cap=40)
    search = first_search()
    for _ in range(40):
        with ExitStack() as holding:
            trial = search.claim(holding)
            with search.study() as study:
                study.tell(trial.number, abs(trial.params["train.warmup"] - 0.42))
    return [trial.value for trial in search.trials()]


def test_bayes_learns_from_earlier_rounds_and_random_does_not():
    guided, blind = map(search_for_a_known_optimum, ("bayes", "random"))
    assert guided[:4] == blind[:4] and min(guided) < 0.02
    assert sum(guided[8:]) < 0.8 * sum(blind[8:])


def test_no_point_is_repeated_and_impossible_or_diverging_ones_do_not_stop_a_search(capsys):
    heads, rates = {"values": [2, 3]}, {"values": [0.003, 1e30]}  # three heads do not divide the width
    write_space(
        {
            "model.heads": heads,
            "train.learning_rate": rates,
            "model.pair_head": {"values": ["cls", "segments"]},
        }
    )
    nsp, none = run_json(capsys, *TUNE)
    assert sorted(trial["state"] for trial in nsp["trials"]) == ["complete", "complete", "fail", "fail"]
    assert [trial["settings"] for trial in none["trials"]] == [
        {"model.heads": 2, "train.learning_rate": rate} for rate in (0.003, 1e30)
    ]


def test_a_new_space_or_new_code_starts_a_new_search_and_a_larger_budget_continues(capsys, monkeypatch):
    def tune(*more):
        return run_json(capsys, *TUNE, "--arm", "none", *more)[0]

    first = tune()
    journal = Path(first["folder"], "journal.log").read_bytes()
    assert tune() == first
    with monkeypatch.context() as changed:
        changed.setitem(search_module.VERSIONS, "pretrain", "edited")
        assert tune()["folder"] != first["folder"]
    write_space({"train.learning_rate": RATE | {"max": 0.2}}, run_cap=1)
    assert tune()["folder"] != first["folder"]
    assert Path(first["folder"], "journal.log").read_bytes() == journal
    write_space({"train.learning_rate": RATE}, run_cap=2)
    longer = tune("--set", "tuning.trials=3")
    assert (longer["folder"], longer["trials"][:-1]) == (first["folder"], first["trials"])


def test_a_recipe_is_searched_on_pair_accuracy(capsys):
    choices = {"model.layers": [1, 2], "model.pair_head": ["cls", "segments"], "input.max_length": [32, 64]}
    choices |= {"train.tokens_per_step": [300, 600], "objective.pair_weight": [1, 5]}
    space = {key: {"values": values} for key, values in choices.items()}
    write_space(space, metric={"name": "validation_pair_accuracy"}, run_cap=3)
    assert "arm 'none' has no pair loss" in refusal(capsys, *TUNE)
    (found,) = run_json(capsys, *TUNE, "--arm", "nsp", "--set", "tuning.seeds=2")
    assert found["settings"].keys() == choices.keys()
    assert 30 < found["score"] == max(trial["score"] for trial in found["trials"])


def test_a_journal_that_is_damaged_or_newer_is_refused(capsys):
    folder = Path(run_json(capsys, *TUNE, "--set", "tuning.trials=1")[0]["folder"])
    with (folder / "journal.log").open("a") as journal:
        journal.write("<<<<<<< HEAD\n")
    assert "journal.log is damaged" in refusal(capsys, *TUNE)
    (folder / "search.json").write_text('{"format_version": 2}')
    assert "newer release" in refusal(capsys, *TUNE)


def test_what_does_not_suit_the_sweep_is_refused_before_any_training(capsys):
    assert "no arm 'sop'" in refusal(capsys, *TUNE, "--arm", "sop")
    assert "Did you mean 'pretraining'" in refusal(capsys, *TUNE, "--set", "tuning.spaces=pretrainin")
    write_space({"model.sharing": {"values": ["none", "all"]}})
    assert "model.sharing is the factor" in refusal(capsys, "tune", "sharing")
    write_space({"model.heads": {"values": [3, 5]}})
    assert "does not divide" in refusal(capsys, *TUNE)
    add_task()
    fixed = sets({"tuning.spaces": "finetuning", "tasks.topic.batch_size": 8})
    assert "tasks.topic.batch_size would override" in refusal(capsys, *TUNE, *fixed)
    assert not checkpoints()


def test_a_trials_refusal_is_the_commands_if_it_has_one_worker(capsys):
    write_space({"train.learning_rate": RATE}, metric={"name": "validation_own_loss"}, run_cap=1)
    assert "there is no validation_own_loss" in refusal(capsys, *TUNE)


def test_the_pipelines_stage_does_nothing_until_it_is_switched_on(capsys):
    add_params({"sweeps": [write_sweep(Path("one-seed.yaml"), objective__pair=["nsp", "none"])]})
    assert run_json(capsys, "tune", "--if-enabled") == [] and not Path("runs").exists()
    add_params({"tuning.enabled": True, "tuning.trials": 1})
    assert len(run_json(capsys, "tune", "--if-enabled", "--workers", "1")) == 2
    # The one trial was the shared settings, so the tuned sweep shares every run.
    assert len(run_json(capsys, "sweep", "--launcher", "slurm", "--dry-run")["runs"]) == 3
    assert len(run_json(capsys, "sweep")["manifests"]) == 2
