import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from study import runs, versions
from study.cli.main import main
from study.corpus.prepare import prepare
from study.launch import local
from tests.synthetic import documents
from tests.tiny import refusal, run_json, write_sweep

pytestmark = pytest.mark.usefixtures("tiny_workspace")
ONE_SEED = ("--set", "seed=0")


def finished_at():
    return {path: path.stat().st_mtime_ns for path in Path("runs").glob("*/pretrain.json")}


def manifest(name):
    return json.loads(Path(f"manifests/{name}.json").read_text())


def states(capsys):
    return {state: count for state, count in run_json(capsys, "status")["counts"].items() if count}


def test_sweeps_share_runs_skip_finished_ones_and_add_only_new_seeds(workspace, capsys):
    first = run_json(capsys, "sweep", "pair-objective", "token-objective", *ONE_SEED)
    assert (first["runs"], first["skipped"]) == (5, 0)  # nsp, none, sop, plm and no pretraining
    assert manifest("pair-objective")["arms"][1]["runs"] == manifest("token-objective")["arms"][0]["runs"]
    before = finished_at()
    assert run_json(capsys, "plan", "pair-objective")["done"] == 3
    assert (
        Path(run_json(capsys, "train", "--set", "objective.pair=sop")["run_dir"], "pretrain.json") in before
    )

    more = write_sweep(
        workspace / "more.yaml", objective__pair="none", objective__token=["mlm", "plm"], seed=[0, 1]
    )
    assert run_json(capsys, "sweep", more)["skipped"] == 3
    assert before.items() < finished_at().items()
    # It asks what token-objective did, whose file lists the seeds 0, 1 and 2.
    assert (manifest("more")["late_seeds"], manifest("more")["dropped_seeds"]) == ([], [2])
    assert run_json(capsys, "plan", more, "--seeds", "5")["detectable"]["differences"]["token_loss"] > 0


def test_a_run_gives_the_same_weights_from_train_and_from_a_worker(capsys):
    folder = Path(run_json(capsys, "train")["run_dir"])
    alone = (folder / "model" / "weights.safetensors").read_bytes()
    shutil.rmtree(folder)
    run_json(capsys, "sweep", "format-with-nsp", *ONE_SEED)
    assert (folder / "model" / "weights.safetensors").read_bytes() == alone


def test_a_sweep_shows_that_it_is_running_when_no_worker_pretrains(capsys, monkeypatch):
    run_json(capsys, "sweep", "format-with-nsp", *ONE_SEED)
    monkeypatch.setattr(local, "SECONDS_BETWEEN_LOGGED_LINES", 0.001)
    assert main(["sweep", "format-with-nsp", *ONE_SEED, "--set", "probe.boundaries=30"]) == 0
    assert re.search(r"\[0/3 runs, [^,]+\] running", capsys.readouterr().err)


def test_a_sweep_that_ends_before_the_others_gives_its_answer_at_once(capsys):
    for name, rate in (("first", 0.3), ("second", 0.4)):
        parameters = {"masking.rate": {"values": [0.15, rate]}, "probe.boundaries": {"value": 0}}
        Path(f"{name}.yaml").write_text(json.dumps({"metric": "test/token_loss", "parameters": parameters}))
    assert main(["sweep", "first.yaml", "second.yaml", "--workers", "1"]) == 0
    said = re.findall(r"done: (\w+):|^(\w+ is done)\.", capsys.readouterr().err, re.MULTILINE)
    assert list(map("".join, said)) == ["first", "first", "first", "first is done", "second"]


def test_controls_of_different_encoders_are_named_after_their_arms(workspace, capsys):
    shapes = write_sweep(workspace / "shapes.yaml", model__sharing=["none", "all"], seed=[0])
    assert main(["sweep", shapes, "format-with-nsp", *ONE_SEED]) == 0
    done = re.findall(r"done: (.*pretraining), seed 0", capsys.readouterr().err)
    assert sorted(done) == ["shapes: all without pretraining", "shapes: none without pretraining"]
    uses = [run["used_by"] for run in run_json(capsys, "status")["runs"]]
    assert ["shapes: all without pretraining, seed 0"] in uses
    assert ["format-with-nsp: no pretraining, seed 0", "shapes: none without pretraining, seed 0"] in uses


def test_a_record_names_the_processor_as_lscpu_does(capsys):
    if not shutil.which("lscpu") or platform.machine() != "x86_64":
        pytest.skip("needs lscpu on x86, where it and the kernel use the same name")
    record = json.loads(Path(run_json(capsys, "train")["run_dir"], "pretrain.json").read_text())
    listing = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    assert record["provenance"]["processor"] == re.search(r"^\s*Model name:\s*(.*\S)", listing, re.M)[1]


def test_a_nan_run_is_named_and_does_not_stop_the_others(workspace, capsys):
    sweep = write_sweep(workspace / "rates.yaml", train__learning_rate=[1e30, 0.003])
    (failure,) = run_json(capsys, "sweep", sweep, status=1)["failed"]
    assert "rates: 1e+30, seed 0" in failure and "NaN" in failure
    assert states(capsys) == {"done": 2, "failed": 1}


def test_a_record_counts_without_its_weights_until_a_new_step_needs_them(capsys):
    folder = Path(run_json(capsys, "train")["run_dir"])
    weights, before = (folder / "model" / "weights.safetensors").read_bytes(), finished_at()
    listed = run_json(capsys, "clean", "--weights")
    assert [item["kind"] for item in listed["items"]] == ["weights"] and (folder / "model").exists()
    assert run_json(capsys, "clean", "--weights", "--yes")["freed_bytes"] > len(weights)
    run_json(capsys, "train")
    assert not (folder / "model").exists()
    run_json(capsys, "train", "--set", "probe.boundaries=30")
    assert (folder / "model" / "weights.safetensors").read_bytes() == weights and finished_at() == before


def test_pretraining_again_for_lost_weights_is_planned_and_shown(capsys):
    sweep = write_sweep(Path("one.yaml"), objective__pair=["nsp", "sop"], seed=0)
    more = ("--set", "probe.boundaries=30")
    whole = run_json(capsys, "plan", sweep)["flops"]
    assert main(["sweep", sweep]) == 0
    assert run_json(capsys, "plan", sweep, *more)["flops"] == 0
    run_json(capsys, "clean", "--weights", "--yes")
    assert run_json(capsys, "plan", sweep)["flops"] == 0
    assert run_json(capsys, "plan", sweep, *more)["flops"] == whole > 0
    assert main(["sweep", sweep, *more]) == 0
    assert re.search(r"\[0/\d runs, [^,]+\] running", capsys.readouterr().err)


def test_stale_runs_are_redone_beside_the_old_ones_unless_kept(capsys, monkeypatch):
    old = run_json(capsys, "train")["run_dir"]
    monkeypatch.setitem(versions.VERSIONS, "pretrain", "edited00")
    assert states(capsys) == {"stale": 1}
    assert run_json(capsys, "train", "--set", "runtime.keep_stale=true")["run_dir"] == old
    new = run_json(capsys, "train")["run_dir"]
    assert new != old and states(capsys) == {"stale": 1, "done": 1}
    run_json(capsys, "clean", "--yes")
    assert Path(old).exists()
    run_json(capsys, "clean", "--stale", "--yes")
    assert not Path(old).exists() and states(capsys) == {"done": 1}


def test_documents_of_one_sentence_are_refused_before_any_training(capsys):
    Path("lines.jsonl").write_text(
        "".join(f'{{"text": "Sentence number {n} stands alone."}}\n' for n in range(50))
    )
    message = refusal(capsys, "sweep", "pair-objective", "--set", "corpus.source=lines.jsonl")
    assert "one sentence" in message and not Path("runs").exists()


def test_a_record_from_a_newer_release_is_refused(capsys):
    record = Path(run_json(capsys, "train")["run_dir"], "pretrain.json")
    record.write_text(record.read_text().replace('"format_version":1', '"format_version":20'))
    assert "newer release" in refusal(capsys, "train")


def test_a_users_own_objective_and_format_join_a_sweep_and_its_report(workspace, capsys):
    """The files are the worked examples in the docs."""
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    for block in page.split("```python\n# ")[1:]:
        name, _, source = block.partition("```")[0].partition("\n")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
    (sample,) = run_json(capsys, "samples", "-n", "1", "--set", "objective.token=left-to-right")
    ranks = [sample["ranks"][position] for position, _ in sample["targets"]]
    assert len(ranks) > 1 and ranks == sorted(ranks)
    orders = write_sweep(workspace / "orders.yaml", objective__token=["plm", "left-to-right"])
    rows = write_sweep(workspace / "rows.yaml", input__format=["doc-sentences", "single-sentence"])
    assert run_json(capsys, "sweep", orders, rows)["runs"] == 5
    assert main(["report"]) == 0
    report = Path("report/report.md").read_text()
    assert "left-to-right" in report and "single-sentence" in report


def test_paragraph_breaks_name_only_the_runs_that_use_them(tiny_config, workspace):
    def names(separator, paragraphs):
        texts = (json.dumps({"text": text.replace("\n\n", separator)}) for text in documents())
        Path("text.jsonl").write_text("\n".join(texts))
        settings = {"input.paragraphs": paragraphs, "probe.paragraphs": paragraphs}
        config = tiny_config(settings | {"corpus.source": "text.jsonl"})
        run = runs.plan_run(config, prepare(config.corpus))
        return {run.pretrain.identity, run.probe.identity}

    assert names("\n\n", "ignored") == names(" ", "ignored")
    assert not names("\n\n", "within") & names(" ", "within")


@pytest.mark.parametrize("prepared", [True, False])
def test_a_plan_of_several_sweeps_counts_shared_runs_once(prepared, capsys):
    if not prepared:
        shutil.rmtree("corpora")
    both = run_json(capsys, "plan", "pair-objective", "token-objective")
    pairs, tokens = ([arm["flops"] for arm in sweep["arms"]] for sweep in both["sweeps"])
    assert both["corpus_prepared"] == prepared
    assert both["flops"] == 3 * (sum(pairs) + tokens[1])  # masked LM is the arm without a pair loss
    assert len(run_json(capsys, "plan")["sweeps"]) == 4
