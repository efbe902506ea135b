"""The parts of `make gpu-check` that need no GPU. The command itself takes minutes."""

import ast
import json
import sys
from pathlib import Path

import pytest
import torch

from study import registry
from study.bench.gpu_check import command, parts
from study.bench.gpu_check.turns import Part, take_turns
from study.bench.text import generated_corpus
from study.corpus.checksums import damaged_files
from study.errors import StudyError
from study.launch.gpus import Gpu
from study.training.devices import GpuTrial
from tests.tiny import TINY, make_config

ROOT = Path(__file__).parents[2]
HERE = "tests.bench.parts_for_turns"
# torch, Lightning and transformers, what they install, and the two that the docs name.
ALLOWED = {
    *("torch", "pytorch_lightning", "transformers", "pydantic", "pytest"),
    *("filelock", "lightning_utilities", "numpy", "safetensors", "tokenizers", "tqdm", "typing_extensions"),
}
ABSENT = (
    "datasets",
    "scipy",
    "sklearn",
    "wandb",
    "optuna",
    "sentencex",
    "xopen",
    "chardet",
    "ruamel",
    "psutil",
)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return generated_corpus(tmp_path_factory.mktemp("generated"), vocab_size=300, documents=60)


def test_the_generated_store_passes_the_checks_of_a_prepared_one(corpus):
    assert damaged_files(corpus, thorough=True) == []
    test = corpus.split("test")
    assert corpus.tokenizer.encode(test.texts[0], add_special_tokens=False).ids == list(
        test.tokens[: test.sentence_starts[1]]
    )


def imported_at_once(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_it_imports_nothing_that_a_bare_gpu_host_lacks():
    waiting = [*ROOT.glob("study/bench/gpu_check/*.py"), parts.GPU_TESTS, ROOT / "tests/conftest.py"]
    waiting += [
        path for kind in ("objectives", "formats", "negatives") for path in ROOT.glob(f"study/{kind}/*.py")
    ]
    seen, outside = set(waiting), {}
    while waiting:
        for name in imported_at_once(path := waiting.pop()):
            ours = ROOT / f"{name.replace('.', '/')}.py"
            if ours.exists() and ours not in seen:
                seen.add(ours)
                waiting.append(ours)
            outside[name.partition(".")[0]] = path
    known = {*ALLOWED, *sys.stdlib_module_names, "study", "analysis", "tests"}
    assert "torch" in outside and not {name: path for name, path in outside.items() if name not in known}


def test_every_objective_runs_and_is_timed_without_the_other_packages(corpus, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(ABSENT)] + list(ABSENT):
        monkeypatch.setitem(sys.modules, name, None)
    given = {key: value for key, value in TINY.items() if key != "finetune.tasks"}
    given |= {"train.tokens": 1200, "model.layers": 1}
    found = parts.objectives(None, given, corpus)
    assert list(found["runs"]) == [*registry.built_in(registry.TOKEN), *registry.built_in(registry.PAIR)]
    assert "error" not in found, found["error"]
    turns = []
    assert (
        parts.bare_steps(lambda: turns.append(1), "ours", make_config(given), corpus)["tokens_per_second"] > 0
    )
    assert turns == [1]


def test_on_a_gpu_the_warm_up_and_one_slow_round_do_not_count(tiny_config, monkeypatch):
    """Steps of 100 tokens take a second of a made-up clock, but for two that compile."""
    taken, warmed = [], []

    def step(number):
        taken.append((number, 50 if number in (0, 17) else 1))
        return 100

    monkeypatch.setattr(parts, "OurStep", lambda config, corpus: step)
    monkeypatch.setattr(parts, "clock", lambda: sum(seconds for _, seconds in taken))
    monkeypatch.setattr(parts, "pick_device", lambda config: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 3 * 2**30)
    found = parts.bare_steps(lambda: warmed.append(len(taken)), "ours", tiny_config(), None)
    assert (warmed, [number for number, _ in taken]) == ([12], list(range(24)))
    assert (found["tokens_per_second"], found["peak_memory_gib"]) == (100, 3)


def test_a_part_that_fails_or_crashes_costs_only_itself_and_timing_waits_for_quiet():
    planned = [
        Part("raises", f"{HERE}:fail"),
        Part("crashes", f"{HERE}:crash"),
        Part("first", f"{HERE}:note", ("first", 0), timed=True),
        Part("slow", f"{HERE}:note", ("slow", 1), timed=True, ahead=True),
    ]
    found = {part.name: outcome for part, outcome in take_turns(planned, {"CARD": "3"}, 600)}
    assert found["raises"]["error"] == "LookupError: as asked" and "in fail" in found["raises"]["traceback"]
    assert found["crashes"]["error"] == "its process ended with status 7"
    assert (found["slow"]["status"], found["slow"]["card"]) == ("passed", "3")
    assert Path("notes.txt").read_text().split() == ["slow-ready", "first-ready", "first-timed", "slow-timed"]


def test_the_time_limit_ends_a_hung_part_and_marks_what_is_left(monkeypatch):
    monkeypatch.setattr("study.bench.gpu_check.turns.SHARE_FOR_A_PART", 1)
    planned = [Part("hangs", f"{HERE}:note", ("hangs", 600)), Part("left", f"{HERE}:fail")]
    assert [outcome["status"] for _, outcome in take_turns(planned, {}, 0.2)] == ["out of time"] * 2


def test_the_plan_has_every_shape_and_contender_and_starts_ahead_only_with_room(monkeypatch):
    def ahead(memory, shares=True):
        planned = command.plan(Gpu("0", GpuTrial("Card", memory_gib=memory), shares))
        assert len({part.name for part in planned}) == 4 + 3 * 3 * 2
        return {part.name for part in planned if part.ahead}

    monkeypatch.setattr(command, "cores", lambda: 16)
    monkeypatch.setattr(command.text, "generated_corpus", lambda folder, vocab_size: None)
    assert len(ahead(80)) == 9 and all(name.endswith("compiled") for name in ahead(80))
    assert ahead(80) - ahead(24) == {f"base/{name}/compiled" for name in ("ours", "bert", "modernbert")}
    assert not ahead(80, shares=False)
    assert [part.name for part in command.plan(None, ["base/r*", "tests"])] == ["tests", "base/run"]
    with pytest.raises(StudyError, match="no part matches 'bass'"):
        command.plan(None, ["bass"])


def test_a_target_is_judged_against_a_peers_best_and_on_its_own_device_alone():
    rates = {"base/run": 310_000, "base/ours/eager": 200, "base/ours/compiled": 300}
    rates |= {"base/bert/eager": 100, "base/bert/compiled": 150, "base/modernbert/compiled": 400}
    rates |= {
        "base/modernbert/eager": 250,
        "demo/ours/eager": 9,
        "demo/ours/compiled": 9,
        "demo/bert/eager": 1,
    }
    outcomes = {name: {"tokens_per_second": rate} for name, rate in rates.items()}

    def judged(card):
        found = command.targets(outcomes, card)
        return {
            name: (each["measured"], each["met"]) for name, each in found.items() if each["met"] is not None
        }

    leads = {"base/lead-over-bert": (2, True), "base/lead-over-modernbert": (0.75, False)}
    assert judged("NVIDIA A100") == leads
    assert judged("NVIDIA H100 80GB HBM3") == leads | {"base/tokens-per-second-on-h100": (310_000, True)}
    assert judged("") == {}


def test_a_card_that_fails_ends_the_check_and_is_not_rehearsed_around(monkeypatch, capsys):
    monkeypatch.setattr(command, "_start_the_fork_server", lambda: None)
    monkeypatch.setattr(command.text, "generated_corpus", lambda folder, vocab_size: None)
    monkeypatch.setattr(command, "gpus_to_try", lambda config: ["0"])  # as torch alone finds an AMD card
    failing = GpuTrial("V100", "no kernels")
    monkeypatch.setattr(command, "try_gpus", lambda names: [Gpu(name, failing, False) for name in names])
    assert command.main([]) == 2
    assert "V100 cannot be used: no kernels" in capsys.readouterr().err
    written = json.loads(Path("gpu-check.json").read_text())
    assert (written["ok"], written["machine"]["gpus"][0]["fault"]) == (False, "no kernels")
