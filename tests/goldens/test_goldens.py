"""Holds the declared versions honest: a step that behaves differently must not keep its version."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from study.config.resolve import read_params
from study.launch.sweeps import load_sweeps
from tests.goldens import behaviour

PUBLISHED = Path(__file__).parents[2] / "results" / "small"
# Processors round differently. That moves a loss in its fourth decimal, and flips a pair or two in 400.
TOLERANCE = {"pretrain": 2e-3, "task": 2e-3, "probe": 1.3, "shortcuts": 1.3, "corpus": 0}


def within(expected, tolerance):
    if isinstance(expected, dict):
        return {key: within(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list):
        return [within(value, tolerance) for value in expected]
    return pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected


@pytest.mark.parametrize("step", behaviour.CASES)
def test_a_step_behaves_as_its_version_did(step, tiny_settings, tiny_corpus):
    observers = behaviour.observers(step, tiny_settings["corpus.source"], Path("corpora"))
    goldens = behaviour.stored(step)
    assert observers.keys() == goldens.keys(), "`python -m tests.goldens.behaviour` records new cases"
    for case, observe in observers.items():
        assert observe() == within(goldens[case], TOLERANCE[step]), (
            f"{case} has changed. If that is meant, raise the `version` of the one component that changed, "
            f"or else VERSIONS['{step}'] in study/versions.py, and record the case again."
        )


def published(path):
    return json.loads(gzip.decompress((PUBLISHED / f"{path}.gz").read_bytes()))


def on_real_text(settings):
    sweeps = load_sweeps([], read_params(), settings, may_prepare=False)
    return [sweep for sweep in sweeps if not sweep.control.corpus.generated]


def test_the_published_sweeps_still_name_their_published_runs(monkeypatch):
    """The corpora are not at hand, so their hashes come from the records."""
    monkeypatch.chdir(PUBLISHED)
    for sweep in on_real_text({"finetune.tasks": ()}):
        if sweep.control.train.flops:  # its tokens are worked out from the corpus's own rows
            continue
        manifest = json.loads(Path("manifests", f"{sweep.name}.json").read_bytes())
        listed = [run for arm in manifest["arms"] for run in arm["runs"] + arm["untrained"]]
        steps = [
            path
            for run in listed
            for path in (run["pretrain"], run["probe"], run["shortcuts"], *run.get("probes", {}).values())
            if path
        ]
        settings = [published(path)["settings"].items() for path in steps]
        hashes = {key[7:]: value for each in settings for key, value in each if "digest" in key and value}
        for arm in sweep.arms:
            arm.corpora[arm.config().corpus] = SimpleNamespace(**hashes)
        runs = [run for run in sweep.all_runs() if run.config.seed in manifest["seeds"]]  # it may stop early
        assert [step.path.as_posix() for run in runs for step in run.steps()] == steps
        assert all(step.is_done() for run in runs for step in run.steps())


def test_the_published_fine_tunings_still_count_as_done(shared_data, monkeypatch):
    from study.runs import task_step

    monkeypatch.chdir(PUBLISHED)
    for sweep in on_real_text({"finetune.data": str(shared_data / "tasks")}):
        manifest = json.loads(Path("manifests", f"{sweep.name}.json").read_bytes())
        for arm, listed in zip(sweep.arms, manifest["arms"], strict=True):
            for run in listed["runs"]:
                for task, path in run["tasks"].items():
                    assert task_step(Path(path).parent, arm.config(run["seed"]), task).path == Path(path)
