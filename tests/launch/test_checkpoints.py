"""Sweeps over checkpoints that transformers' `Trainer` saved."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import transformers as hf

from analysis.arms import Saved
from analysis.checkpoints import compare
from analysis.comparability import Reason
from analysis.contrasts import score_of
from analysis.results import judge_alone
from analysis.sweeps import read_manifest
from study.cli.main import main
from study.launch.checkpoints import describe
from study.launch.workspace import write_inputs
from tests.synthetic import documents
from tests.tasks.test_retrieval import beir, flags
from tests.tiny import refusal, run_json, write_sweep

RATES = {"slow": 1e-5, "fast": 1e-2}
ARMS = [f"ckpt/{name}-s{{seed}}" for name in RATES]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_corpus):
    """Two recipes on three seeds, for four steps, with a snapshot after two."""
    folder, tokenizer = (
        tmp_path_factory.mktemp("ckpt"),
        hf.AutoTokenizer.from_pretrained(tiny_corpus.tokenizer_folder),
    )
    rows = [tokenizer(text, truncation=True, max_length=32) for text in documents(16, seed=1)]
    for name, rate in RATES.items():
        for seed in range(3):
            hf.set_seed(seed)
            options = {
                "seed": seed,
                "max_steps": 4,
                "save_steps": 2,
                "use_cpu": True,
                "hub_token": f"hf_{name}",
            }
            trainer = hf.Trainer(
                hf.BertForMaskedLM(hf.BertConfig(vocab_size=len(tokenizer), **SIZES)),
                hf.TrainingArguments(folder / f"{name}-s{seed}", learning_rate=rate, **options),
                data_collator=hf.DataCollatorForLanguageModeling(tokenizer),
                train_dataset=rows,
                processing_class=tokenizer,
            )
            trainer.train()
            trainer.save_model()
    return folder


@pytest.fixture(autouse=True)
def ckpt(trained, tiny_settings):
    shutil.copytree(trained, "ckpt")
    settings = {key: value for key, value in tiny_settings.items() if key != "model.hidden_size"}
    Path("params.yaml").write_text(json.dumps(settings | {"sweeps": ["theirs.yaml"]}))


def sweep(arms=ARMS, seeds=(0, 1, 2), **more):
    return write_sweep(Path("theirs.yaml"), model__init=arms, train__tokens=0, seed=list(seeds), **more)


def compared(*arms):
    return compare({arm: [describe(arm.format(seed=seed)) for seed in range(3)] for arm in arms})


def remove(*patterns):
    for path in (path for pattern in patterns for path in Path("ckpt").glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def edit(path, **values):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | values))


def test_only_what_the_recipes_changed_is_listed_and_no_credential_or_path_is_kept(trained):
    found = compared(*ARMS)
    (difference,) = found.differences
    assert (difference.part, difference.name) == (Saved.ARGUMENTS, "learning_rate")
    assert list(difference.values.values()) == [[1e-5], [1e-2]]
    assert not (found.unsaved or found.repeats or found.same_seed)
    one = describe("ckpt/fast-s1")
    assert (
        one.get(Saved.ARGUMENTS, "lr_scheduler_type") == "linear" and one.get(Saved.ARGUMENTS, "devices") == 1
    )
    assert one.get(Saved.STATE, "global_step") == 4
    assert "hf_fast" not in repr(one) and str(trained) not in repr(one)


def test_a_later_arms_checkpoint_that_retrieval_cannot_follow_is_refused_before_any_run(capsys):
    Path("ckpt/fast-s0/modules.json").write_text('[{"type": "sentence_transformers.Dense", "path": "2"}]')
    task = beir({"x": "w1"}, {"q": "w1"}, dev=[("q", "x", 1)]) | {"finetune.tasks": "[find]"}
    assert "a Dense module" in refusal(capsys, "sweep", str(sweep(seeds=[0])), *flags(task))
    assert not Path("runs").exists()


def test_configs_tokenizers_steps_and_missing_files_are_compared_seed_by_seed():
    for seed in range(3):
        edit(f"ckpt/fast-s{seed}/config.json", hidden_act="relu", my_trick=True)
    edit("ckpt/fast-s2/checkpoint-4/trainer_state.json", global_step=3)
    edit("ckpt/slow-s0/tokenizer.json", pre_tokenizer={"type": "Whitespace"})
    Path("ckpt/slow-s1/training_args.bin").write_bytes(b"cut short")
    found = compared(*ARMS)
    assert {each.name: list(each.values.values()) for each in found.differences} == {
        "hidden_act": [["gelu"], ["relu"]],
        "my_trick": [["unset"], [True]],
        "pre_tokenizer.type": [["Whitespace", "BertPreTokenizer"], ["BertPreTokenizer"]],
        "learning_rate": [[1e-5], [1e-2]],
        "global_step": [[4], [4, 3]],
    }
    assert found.unsaved == {Saved.ARGUMENTS: ["ckpt/slow-s1"]}


def test_a_vocabulary_is_the_same_in_any_kind_of_file():
    before = describe("ckpt/slow-s0").get(Saved.TOKENIZER, "vocabulary")
    ids = json.loads(Path("ckpt/slow-s0/tokenizer.json").read_text())["model"]["vocab"]
    remove("slow-s0/tokenizer.json")
    for pieces, same in ((sorted(ids, key=ids.get), True), (sorted(ids), False)):
        Path("ckpt/slow-s0/vocab.txt").write_text("".join(f"{piece}\n" for piece in pieces))
        assert (describe("ckpt/slow-s0").get(Saved.TOKENIZER, "vocabulary") == before) == same


class Calls:
    def __reduce__(self):
        return os.mkdir, ("called",)


def test_the_arguments_are_read_without_torch_and_without_calling_what_they_name():
    with zipfile.ZipFile("ckpt/slow-s0/training_args.bin", "w") as archive:
        archive.writestr("training_args/data.pkl", pickle.dumps({"learning_rate": 0.5, "hook": Calls()}))
    assert describe("ckpt/slow-s0").get(Saved.ARGUMENTS, "learning_rate") == 0.5
    assert not Path("called").exists()
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, accelerate=None)\n"
        "from study.launch.checkpoints import describe\n"
        "print(describe('ckpt/fast-s0').get('training arguments', 'learning_rate'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.01\n"


def test_the_plan_says_what_differs_and_what_is_unknown(capsys):
    assert main(["plan", sweep()]) == 0
    said = capsys.readouterr().out
    assert "learning_rate (1e-05 against 0.01)" in said and "what text they read" in said
    assert "No verdict" not in said and "without pretraining" not in said


@pytest.mark.parametrize("source", ["ckpt/fast-s0", "ckpt/fast-s0/checkpoint-2"])
def test_copies_and_snapshots_of_one_training_are_no_seeds(capsys, source):
    remove("fast-s2")
    shutil.copytree(source, "ckpt/fast-s2")
    plan = run_json(capsys, "plan", sweep())
    assert plan["checkpoints"]["repeats"] == [["ckpt/fast-s0", "ckpt/fast-s2"]]
    assert "one pretraining" in plan["without_verdict"][0]["reason"]


def test_runs_under_one_seed_are_named_and_keep_their_verdict(capsys):
    shutil.copy("ckpt/fast-s0/training_args.bin", "ckpt/fast-s1")
    plan = run_json(capsys, "plan", sweep())
    assert plan["checkpoints"]["same_seed"] == [["ckpt/fast-s0", "ckpt/fast-s1"]]
    assert not plan["without_verdict"]


def test_a_folder_of_snapshots_stands_for_its_last_and_lends_it_the_tokenizer(capsys):
    remove("fast-*/config.json", "fast-*/model.safetensors", "fast-*/checkpoint-*/tokenizer*")
    Path("ckpt/fast-s0/checkpoint-4").rename("ckpt/fast-s0/checkpoint-10")
    plan = run_json(capsys, "plan", sweep())
    assert plan["arms"][1]["differs"]["model.init"][1] == "ckpt/fast-s0/checkpoint-10"
    assert not plan["checkpoints"]["unsaved"] and not plan["without_verdict"]


def test_checkpoints_without_a_tokenizer_need_one_to_be_named(capsys):
    remove("fast-*/tokenizer*")
    assert "ckpt/fast-s0 was saved without a tokenizer" in refusal(capsys, "plan", sweep())
    plan = run_json(capsys, "plan", sweep(corpus__tokenizer="ckpt/slow-s0"))
    assert plan["checkpoints"]["unsaved"] == {"tokenizer": [ARMS[1]]}


def test_another_tokenizer_is_refused_within_an_arm_and_foreseen_between_arms(capsys):
    model = json.loads(Path("ckpt/fast-s0/tokenizer.json").read_text())["model"]
    first, second = list(model["vocab"])[-2:]
    model["vocab"] |= {first: model["vocab"][second], second: model["vocab"][first]}
    edit("ckpt/fast-s1/tokenizer.json", model=model)
    assert "fast-s1 was trained with another tokenizer" in refusal(capsys, "sweep", sweep())
    for seed in (0, 2):
        edit(f"ckpt/fast-s{seed}/tokenizer.json", model=model)
    assert "Set probe.source" in run_json(capsys, "plan", sweep())["without_verdict"][0]["reason"]


def test_a_missing_seed_and_one_model_in_two_arms_are_refused(capsys):
    remove("fast-s1")
    assert "no folder ckpt/fast-s1" in refusal(capsys, "plan", sweep())
    assert "no folder ckpt/fats-s0." in refusal(capsys, "plan", sweep(["ckpt/slow-s0", "ckpt/fats-s0"]))
    shutil.copytree("ckpt/slow-s2", "ckpt/fast-s1")
    assert "ckpt/slow-s2 and ckpt/fast-s1 hold the same model" in refusal(capsys, "sweep", sweep())


def test_the_pipeline_notices_a_changed_checkpoint():
    sweep()
    write_inputs()
    assert not write_inputs()
    for name in ("model.safetensors", "training_args.bin"):
        shutil.copy(f"ckpt/slow-s0/{name}", "ckpt/fast-s2")
        assert Path(".inputs.json") in write_inputs()


def judged(capsys, file):
    run_json(capsys, "sweep", file, "--workers", "1")
    results = judge_alone(read_manifest(Path("manifests/theirs.json")))
    return results, {row.metric.name: row for row in results.differences}


@pytest.mark.slow
def test_checkpoints_are_held_to_floors_that_need_no_encoder(capsys):
    results, rows = judged(capsys, sweep())
    assert len([*Path("runs").glob("*/pretrain.json")]) == 6
    assert all(arm.is_checkpoint and not arm.untrained_runs for arm in results.sweep.arms)
    loss = rows["token_loss"]  # four steps lower it, but not to that of a guess by frequency
    assert (loss.estimate.seeds, loss.outcome) == (3, "uninformative") and loss.estimate.interval[1] < 0
    assert {row.metric.name for row in results.floors} >= {"refit/random-document", "refit/swapped"}
    assert not run_json(capsys, "report")["refused"]
    page = Path("report/report.md").read_text()
    assert "1e-05 against 0.01" in page and "what text they read" in page
    assert "no pretraining" not in page.lower() and "continued" not in page
    shutil.copy("ckpt/fast-s2/checkpoint-2/model.safetensors", "ckpt/fast-s2")
    assert not results.marks["amended"] and judged(capsys, sweep())[0].marks["amended"]
    assert len([*Path("runs").glob("*/pretrain.json")]) == 7


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(0,), (0, 1)])
def test_one_checkpoint_for_each_arm_gives_an_interval_over_examples_and_no_verdict(capsys, seeds):
    results, rows = judged(capsys, sweep(["ckpt/slow-s0", "ckpt/fast-s0"], seeds))
    for row in [*rows.values(), *results.floors]:
        assert row.outcome == "no verdict" and row.obstacle.reason is Reason.ONE_CHECKPOINT
        assert row.estimate.over_examples and "over examples" in row.size
    assert score_of(results.sweep.control, rows["token_loss"].metric).over_examples
    ours, theirs = (side.scores[0] for side in rows["token_loss"].sides)
    gaps, documents = ours.scores - theirs.scores, np.unique(ours.clusters)
    sums = np.array([(gaps - gaps.mean())[ours.clusters == each].sum() for each in documents])
    error = np.sqrt(len(sums) / (len(sums) - 1) * (sums**2).sum()) / len(gaps)  # the cluster-robust one
    expected = scipy.stats.t.interval(0.95, len(sums) - 1, gaps.mean(), error)
    assert rows["token_loss"].estimate.interval == pytest.approx(expected)


@pytest.mark.slow
def test_a_checkpoint_without_a_masked_lm_head_has_no_cloze_loss(capsys):
    for seed in (0, 1):
        hf.AutoModel.from_pretrained(f"ckpt/fast-s{seed}").save_pretrained(f"ckpt/fast-s{seed}")
    file = sweep(seeds=(0, 1))
    assert "no masked-LM head" in run_json(capsys, "plan", file)["without_verdict"][0]["reason"]
    _, rows = judged(capsys, file)
    assert rows["token_loss"].estimate is None and "no masked-LM head" in rows["token_loss"].verdict.reason
    assert rows["refit/swapped"].estimate.seeds == 2
