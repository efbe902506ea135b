"""Ways in which a wrong comparison could pass for a finding, or work could be lost, through the commands."""

import json
import os
import shutil
from pathlib import Path

import pytest

from analysis.comparability import Reason, obstacle, recorded
from analysis.measures import TOKEN_LOSS
from analysis.sweeps import read_manifest
from study.cli.main import main
from study.launch.sweeps import load_sweep
from tests.synthetic import documents, write_corpus
from tests.tiny import TINY, refusal, run_json, write_sweep

SETTINGS = TINY | {
    "corpus.source": "text.jsonl",
    "probe.boundaries": 0,
    "train.tokens": 1800,
    "sweeps": ["rate"],
}


def write_rate(seeds=(0, 1), rates=(0.15, 0.4), **more):
    write_sweep(Path("sweeps/rate.yaml"), masking__rate=list(rates), seed=list(seeds))
    edit("sweeps/rate.yaml", lambda content: content.update(more))


def edit(path, change):
    content = json.loads(Path(path).read_bytes())
    change(content)
    Path(path).write_text(json.dumps(content))


def manifest(folder="."):
    return json.loads(Path(folder, "manifests/rate.json").read_bytes())


def cautions(capsys, *words):
    return " ".join(run_json(capsys, "report", *words)["cautions"])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("finished"))
        patch.setenv("WANDB_MODE", "disabled")
        write_corpus("text.jsonl")
        Path("params.yaml").write_text(json.dumps(SETTINGS))
        Path("sweeps").mkdir()
        write_rate()
        assert main(["sweep"]) == 0
    return folder


@pytest.fixture(autouse=True)
def swept(workspace, finished, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    shutil.copytree(finished, workspace, dirs_exist_ok=True)


@pytest.mark.parametrize("command", ["plan", "sweep"])
@pytest.mark.parametrize(
    "factor",
    [
        {"corpus__max_documents": [500, 900]},
        {"finetune__epochs": [1, 2]},
        {"masking__unit": ["token", "whole-word"], "corpus__source": "letters.jsonl"},
    ],
)
def test_a_factor_that_changes_nothing_is_refused(command, factor, capsys):
    texts = (
        " ".join(word[0] + "." * word.endswith(".") for word in text.upper().split()) for text in documents()
    )
    Path("letters.jsonl").write_text(
        "".join(json.dumps({"text": text.replace(". ", "! ")}) + "\n" for text in texts)
    )
    assert "changes nothing" in refusal(capsys, command, write_sweep(Path("idle.yaml"), **factor, seed=[0]))


def test_the_report_refuses_arms_that_are_one_run(capsys):
    def copy_scores(content):
        for ours, theirs in zip(*(arm["runs"] for arm in content["arms"]), strict=True):
            control = json.loads(Path(ours["pretrain"]).read_bytes())
            edit(
                theirs["pretrain"],
                lambda record, control=control: record.update(
                    {k: control[k] for k in ("measures", "curves")}
                ),
            )

    copy_scores(manifest())
    assert "are one run" in refusal(capsys, "report")


@pytest.mark.slow
def test_a_plugin_that_repeats_the_control_is_reported_without_a_verdict(capsys):
    Path("plugins/objectives").mkdir(parents=True, exist_ok=True)
    Path("plugins/objectives/again.py").write_text(
        "from study.formats.views import masked_view\nfrom study.objectives.base import Objective\n"
        "class Again(Objective):\n    view = staticmethod(masked_view)\nOBJECTIVE = Again\n"
    )
    run_json(capsys, "sweep", write_sweep(Path("same.yaml"), objective__token=["mlm", "again"], seed=[0, 1]))
    assert "the arms are one run" in str(run_json(capsys, "report")["findings"])
    row = json.loads(Path("report/tables/same_differences.json").read_bytes())["rows"][0]
    assert row["Verdict"] == "no verdict" and "one run" in row["Verdict reason"]


@pytest.mark.parametrize("as_version_1", [False, True])
def test_records_that_contradict_their_arm_are_refused_and_the_other_sweeps_reported(as_version_1, capsys):
    def swap(content):
        first, second = content["arms"]
        first["runs"], second["runs"] = second["runs"], first["runs"]
        for arm in content["arms"] if as_version_1 else ():
            del arm["recorded"]

    Path("manifests/sound.json").write_text(json.dumps(manifest() | {"name": "sound"}))
    edit("manifests/rate.json", swap)
    done = run_json(capsys, "report", status=2)
    assert "0.15 needs masking.rate 0.15" in done["refused"]["rate"] and "Refused" in done["cautions"][0]
    assert list(json.loads(Path("report/metrics.json").read_bytes())) == ["sound"]


def test_no_seed_or_sweep_leaves_the_report_unasked(capsys):
    assert run_json(capsys, "sweep", "--set", "seed=5")["runs"] == 3
    assert run_json(capsys, "sweep")["skipped"] == 9
    assert manifest()["seeds"] == [0, 1, 5] and not manifest()["dropped_seeds"]
    write_sweep(Path("sweeps/copy.yaml"), model__layers=[2, 1], seed=[0])
    edit("sweeps/copy.yaml", lambda content: content.update(name="rate"))
    assert "both named 'rate'" in refusal(capsys, "sweep", "copy")
    assert main(["sweep", "--set", "train.tokens=1200"]) == 0
    assert "leaves the report" in capsys.readouterr().err
    assert json.loads(next(Path("manifests").glob("rate.*.replaced")).read_bytes())["seeds"] == [0, 1, 5]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: write_corpus("text.jsonl", 119), "the corpus has changed"),
        (
            lambda: edit("params.yaml", lambda given: given.update({"train.warmup": 0.3})),
            "train.warmup has changed",
        ),
    ],
)
def test_records_of_other_data_or_settings_are_said_to_be(change, cause, capsys):
    assert "present data" not in cautions(capsys) and not run_json(capsys, "status")["outdated"]
    change()
    status = run_json(capsys, "status")
    assert status["counts"]["stale"] >= 4 and status["outdated"] == {"rate": cause}
    assert f"not of the present data or settings: {cause}" in cautions(capsys)
    assert not run_json(capsys, "clean", "--stale", "--yes")["items"]


def test_what_was_given_with_set_is_no_change(capsys):
    run_json(capsys, "sweep", "--set", "train.warmup=0.3")
    assert not run_json(capsys, "status")["outdated"]


def test_runs_of_an_edited_helper_are_stale(capsys):
    Path("plugins/negatives").mkdir(parents=True)
    lines = [
        "from _far import STEP",
        "from study.negatives.random_document import RandomDocument as NEGATIVE",
    ]
    Path("plugins/negatives/mine.py").write_text("\n".join(lines))
    Path("plugins/negatives/_far.py").write_text("STEP = 1")
    run = run_json(capsys, "train", "--set", "input.negatives=mine")["run_dir"]
    Path("plugins/negatives/_far.py").write_text("STEP = 20")
    (stale,) = run_json(capsys, "status", "--only", "stale")["runs"]
    assert stale["run_dir"] == run and "the plugin mine has changed" in stale["note"]


def test_other_library_versions_are_a_caution(capsys):
    edit(
        manifest()["arms"][1]["runs"][0]["pretrain"],
        lambda record: record["provenance"]["libraries"].update(torch="1.0"),
    )
    assert "different versions of torch: 1.0 and" in cautions(capsys)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, 900),
        lambda path: path.write_bytes(path.read_bytes()[:-400] + bytes(400)),
    ],
)
def test_damaged_weights_count_as_gone_and_their_scores_say_so(damage, capsys):
    folder = Path(run_json(capsys, "train")["run_dir"])
    damage(folder / "model/weights.safetensors")
    run_json(capsys, "sweep", "--set", "probe.boundaries=10")
    again = json.loads(next(folder.glob("probe-*")).read_bytes())["details"]["pretrained_again"]
    assert again["loss"] == pytest.approx(again["recorded_loss"], abs=1e-3)
    assert "scores of masking rate 0.15 come from weights that were pretrained again" in cautions(capsys)


def test_weights_pretrained_again_are_refused_if_their_loss_is_off(capsys):
    folder = Path(run_json(capsys, "train")["run_dir"])
    shutil.rmtree(folder / "model")
    edit(
        folder / "pretrain.json",
        lambda r: (m := r["measures"]["token_loss"]).update(scores=[s + 0.02 for s in m["scores"]]),
    )
    for _ in range(2):
        assert "would not be this run's" in refusal(capsys, "train", "--set", "probe.boundaries=10")
    assert not (folder / "model").exists()


@pytest.mark.parametrize(
    "command", [["clean", "--weights", "--yes"], ["status"], ["report"], ["publish", "out"]]
)
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"runs/', '"../other/runs/', "outside"),
        ('"runs/', r'"runs\\', "backslashes"),
        ('"untrained"', '"x"', "'arms.0.untrained'"),
        ('"comparison"', '"x"', "'comparison'"),
    ],
)
def test_a_manifest_that_is_wrong_is_named_with_its_field(command, old, new, said, capsys):
    path = Path("manifests/rate.json")
    path.write_text(path.read_text().replace(old, new))
    message = refusal(capsys, *command)
    assert str(path) in message and said in message


def test_a_plan_names_a_damaged_manifest_and_a_launch_replaces_it(capsys):
    edit("manifests/rate.json", lambda content: content.pop("name"))
    assert (
        "manifests/rate.json: this manifest lacks the field 'name'"
        in run_json(capsys, "plan")["sweeps"][0]["notes"][0]
    )
    assert main(["sweep"]) == 0 and "lacks the field 'name'. It is written anew" in capsys.readouterr().err
    assert manifest()["name"] == "rate" and len(list(Path("manifests").glob("*.replaced"))) == 1


def test_clean_follows_no_link_out_of_the_workspace(capsys, tmp_path_factory):
    folder = Path(manifest()["arms"][0]["runs"][0]["pretrain"]).parent
    folder.symlink_to(elsewhere := folder.rename(tmp_path_factory.mktemp("other") / folder.name))
    assert len(run_json(capsys, "clean", "--weights", "--yes")["items"]) == 5
    assert (elsewhere / "model/weights.safetensors").exists()


@pytest.mark.parametrize("named", ["runs/{run}", "{run:.8}", "best", "starts/{{seed}}"])
def test_clean_keeps_the_weights_that_a_sweep_starts_from(named, capsys):
    folder = Path(manifest()["arms"][0]["runs"][0]["pretrain"]).parent
    Path("starts").mkdir()
    for link in ("best", "starts/0"):
        Path(link).symlink_to(folder.absolute())
    write_sweep(Path("sweeps/on.yaml"), model__init=named.format(run=folder.name), masking__rate=[0.1, 0.2])
    assert main(["clean", "--weights", "--yes"]) == 0 and "sweeps/on.yaml names it" in capsys.readouterr().out
    assert list(Path("runs").glob("*/model")) == [folder / "model"]


def test_a_published_copy_says_that_its_records_are_outdated(capsys):
    write_corpus("text.jsonl", 119)
    run_json(capsys, "publish", "copy")
    assert "the corpus has changed" in cautions(capsys, "copy")
    write_corpus("text.jsonl")
    run_json(capsys, "publish", "copy")
    assert not manifest("copy")["outdated"]


def test_publishing_overwrites_only_its_own_notes(capsys, finished, tmp_path_factory, monkeypatch):
    ours, shared = Path.cwd(), tmp_path_factory.mktemp("shared")
    (note := Path("notes/discussion.txt")).parent.mkdir()
    for text in ("Ours\nA draft.", "Ours\nThe last word."):
        note.write_text(text)
        run_json(capsys, "publish", str(shared))
    monkeypatch.chdir(shutil.copytree(finished, tmp_path_factory.mktemp("theirs") / "study"))
    note.parent.mkdir()
    note.write_text("Theirs\nAnother view.")
    for target in (shared, ours):
        assert f"{target / note} was not published from here" in refusal(capsys, "publish", str(target))
    note.rename("notes/reply.txt")
    for target in (shared, ours):
        run_json(capsys, "publish", str(target))
        assert (target / note).read_text() == text and (target / "notes/reply.txt").exists()


def test_a_co_authors_seeds_join_ours(capsys, finished, tmp_path_factory, monkeypatch):
    ours, shared = Path.cwd(), tmp_path_factory.mktemp("shared")
    path = Path("manifests/rate.json")
    path.write_text(path.read_text().replace('"runs/', '"./runs/'))
    assert run_json(capsys, "publish", str(shared))["records"] == 6
    monkeypatch.chdir(shutil.copytree(finished, tmp_path_factory.mktemp("theirs") / "study"))
    shutil.rmtree("manifests")
    write_rate(seeds=[7])
    run_json(capsys, "sweep")
    for target in (shared, ours):
        run_json(capsys, "publish", str(target))
        assert sorted(manifest(target)["seeds"]) == [0, 1, 7]
    run_json(capsys, "sweep", "--set", "train.tokens=1200")
    assert "another comparison named 'rate'" in refusal(capsys, "publish", str(shared))
    monkeypatch.chdir(ours)
    assert run_json(capsys, "sweep")["skipped"] == 9
    run_json(capsys, "report")
    assert (
        json.loads(Path("report/tables/rate_differences.json").read_bytes())["rows"][0]["Paired seeds"] == 3
    )


def test_a_plan_without_its_corpus_cannot_tell_what_is_done(capsys):
    shutil.rmtree("corpora")
    assert main(["plan", "rate"]) == 0
    said = capsys.readouterr().out
    assert "cannot tell yet" in said and "0 of" not in said and not run_json(capsys, "status")["outdated"]


def test_commands_find_the_workspace_above(capsys, monkeypatch):
    monkeypatch.chdir("sweeps")
    assert run_json(capsys, "plan", "rate")["done"] == run_json(capsys, "plan", "rate.yaml")["done"] == 4
    assert run_json(capsys, "plan", "rate", "--set", "corpus.source=../text.jsonl")["done"] == 4
    run_json(capsys, "report", "--out", "here")
    assert Path("here/index.html").exists() and not Path("runs").exists()


def test_a_primary_measure_is_late_only_if_its_scores_could_be_seen(capsys):
    write_rate(metric={"name": "test/token_loss", "goal": "minimize"})
    run_json(capsys, "sweep")
    assert manifest()["primary"] == {"measure": "token_loss", "named_late": True}
    for seeds in [(0,), (0, 1)]:
        write_rate(seeds, (0.2, 0.3), metric={"name": "test/token_loss"})
        run_json(capsys, "sweep")
        assert not manifest()["primary"]["named_late"]
    write_rate(metric={"name": "test/token_los"})
    assert "Did you mean 'test/token_loss'" in refusal(capsys, "plan", "rate")
    write_rate(metric={"name": "probe/own/swapped"})
    assert main(["plan", "rate"]) == 0 and "is not measured here" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("factor", "measures", "reason"),
    [
        ({"objective__token": ["mlm", "clm"]}, "cloze loss", "left"),
        ({"objective__pair": ["nsp", "none"]}, "the own pair head", "has none"),
        ({"input__max_length": [48, 32]}, "cloze loss and probes", "different examples"),
    ],
)
def test_the_plan_says_which_measures_get_no_verdict(factor, measures, reason, capsys):
    sweep = write_sweep(Path("new.yaml"), **factor, seed=[0, 1], probe__boundaries=10)
    (found,) = run_json(capsys, "plan", sweep)["without_verdict"]
    assert found["measures"] == measures and reason in found["reason"]


def test_the_plan_gives_a_cause_once_for_all_the_arms_that_share_it(capsys):
    sweep = write_sweep(Path("new.yaml"), input__max_length=[48, 32, 24], probe__boundaries=10)
    assert main(["plan", sweep]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("No verdict")]
    assert line.startswith("No verdict for 32, 24 on cloze loss and probes")


def test_long_rows_round_the_same_way_at_every_step_and_still_report(capsys):
    long = {
        "input__max_length": 256,
        "train__tokens": 40_000,
        "train__tokens_per_step": 620,
        "objective__pair": "none",
    }
    run_json(
        capsys,
        "sweep",
        write_sweep(Path("long.yaml"), input__format=["segment-pair", "full-sentences"], seed=[0], **long),
    )
    assert "the arms' tokens differ by" in cautions(capsys)


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ({"distribution": "categorical", "values": [1, 3]}, [1, 3]),
        ({"min": 1, "max": 3}, [1, 2, 3]),
        ({"distribution": "int_uniform", "min": 2, "max": 3}, [2, 3]),
        ({"distribution": "q_uniform", "min": 2, "max": 8, "q": 2}, [2, 4, 6]),
    ],
)
def test_a_grid_is_read_as_wandb_reads_it(entry, values):
    fixed = {"train": {"parameters": {"warmup": {"distribution": "constant", "value": 0.2}}}}
    Path("grid.yaml").write_text(json.dumps({"parameters": {"model.layers": entry, **fixed}}))
    sweep = load_sweep("grid.yaml", {}, {})
    assert (sweep.factors, sweep.control.train.warmup) == ({"model.layers": values}, 0.2)


def test_running_text_trains_packed_rows_and_no_pair_loss(capsys):
    Path("running.txt").write_text(" ".join(" ".join(documents(400)).split()))
    assert run_json(
        capsys, "train", "--set", "corpus.source=running.txt", "--set", "input.format=full-sentences"
    )["metrics"]
    assert "marks no documents" in refusal(capsys, "train", "--set", "corpus.source=running.txt")


@pytest.mark.parametrize(
    ("factor", "reason", "words"),
    [
        ({"objective__token": ["mlm", "clm"]}, Reason.DIFFERENT_BASES, "to the left"),
        ({"objective__token": ["mlm", "rtd"]}, Reason.DOES_NOT_APPLY, "no token head"),
        ({"input__max_length": [48, 32]}, Reason.DIFFERENT_EXAMPLES, "different examples"),
        ({"masking__rate": [0.15, 0.3]}, None, ""),
    ],
)
def test_the_records_meet_the_obstacle_that_the_plan_foresaw(factor, reason, words, capsys):
    sweep = write_sweep(Path("new.yaml"), **factor, seed=[0], objective__pair="none")
    foreseen = run_json(capsys, "plan", sweep)["without_verdict"]
    run_json(capsys, "sweep", sweep)
    found = obstacle(recorded(TOKEN_LOSS, read_manifest(Path("manifests/new.json")).arms))
    assert (found and found.reason) is reason
    assert [each["measures"] for each in foreseen] == (["cloze loss"] if found else [])
    assert all(words in each["reason"] and words in str(found) for each in foreseen)
