"""Tiny transformers models and the manual's plugins, from the first step to the export."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from analysis.records import read_record
from study.errors import StudyError
from study.formats.batches import Batches
from study.model.first import first_network, sizes
from study.model.loading import load_model, load_run
from study.model.protocol import encoded_apart
from study.model.sizes import training_flops
from study.notebook import load_encoder
from study.tasks.catalog import recipe_for
from study.training.building import build_objective
from study.training.checks import check_objective
from study.training.data import MicroBatches
from study.training.pretrain import pretrain
from tests.probes.builders import make_stock, padded_inputs
from tests.tiny import make_config, refusal, run_json, write_sweep
from tests.weights import assert_same_run

MANUAL = Path(__file__).parents[2] / "docs" / "encoders.md"
IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
FAMILIES = {
    "Roberta": IDS | {"type_vocab_size": 1},
    "DistilBert": {"hidden_dim": 24},
    "ModernBert": IDS | {"cls_token_id": 2, "sep_token_id": 3, "local_attention": 8},
    "DebertaV2": {"legacy": False},
    "Bert": {"tie_word_embeddings": False},
}
ENCODERS = {
    "continued": {"model.init": "ckpt"},
    "from scratch": {"model.config": "ckpt"},
    "plugin": {"model.encoder": "convolutions", "encoders.convolutions.reach": 3, "model.hidden_size": 16},
}
SHORT = {"train.tokens": 1800, "probe.boundaries": 0}


@pytest.fixture(autouse=True)
def settings(tiny_workspace, tiny_settings, monkeypatch):
    """The tiny workspace without a shape, and with the manual's plugins."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    given = {key: value for key, value in tiny_settings.items() if key != "model.hidden_size"} | SHORT
    Path("params.yaml").write_text(json.dumps(given))
    Path("plugins/encoders").mkdir(parents=True)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        Path(name).write_text(code)
    return given


@pytest.fixture
def checkpoint(tiny_corpus):
    def make(family="Roberta", folder="ckpt", kind="ForMaskedLM", **options):
        model_class = getattr(transformers, family + kind)
        return make_stock(folder, model_class, tiny_corpus.tokenizer_folder, **FAMILIES[family] | options)

    return make


def sets(values):
    return [f"--set={key}={value}" for key, value in values.items()]


@pytest.mark.parametrize("family", FAMILIES)
def test_our_loss_and_its_gradient_are_the_checkpoints_own(family, checkpoint, settings, tiny_corpus):
    theirs = checkpoint(family)
    config = make_config(settings | {"model.init": "ckpt", "objective.pair": "none"})
    objective, batches = build_objective(config, tiny_corpus), Batches(config, tiny_corpus)
    batch = MicroBatches(objective, batches)[0]
    (ours := objective.train().training_step(batch, 0)["loss"]).backward()

    examples = batches.examples(0, batches.rows(0))
    tokens = examples.tokens

    def padded(values, filler):
        rows = torch.as_tensor(values).split(tokens.lengths.tolist())
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    labels = torch.where(torch.from_numpy(examples.is_target), torch.from_numpy(tokens.ids), -100)
    types = {"token_type_ids": padded(tokens.types, 0)} if family == "Bert" else {}
    attended = padded(1 + 0 * tokens.ids, 0)
    expected = theirs(padded(examples.masked_ids, 0), attended, labels=padded(labels, -100), **types).loss
    expected.backward()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(objective.network.words.grad, theirs.get_input_embeddings().weight.grad)


@pytest.mark.parametrize(
    ("family", "way"), [("Roberta", "continued"), ("DistilBert", "from scratch"), ("ModernBert", "continued")]
)
@torch.no_grad()
def test_a_run_is_probed_and_exported_as_its_own_class(family, way, checkpoint, capsys):
    start = checkpoint(family)
    with torch.enable_grad():
        done = run_json(capsys, "train", *sets(ENCODERS[way] | {"probe.boundaries": 20}))
    assert "own/random-document" in done["metrics"]
    assert run_json(capsys, "export", done["run_dir"], "out")["class"] == f"{family}Model"
    exported, report = type(start).from_pretrained("out", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained("out")("One a.", "Two b.", return_tensors="pt")
    model, tokenizer = load_encoder(done["run_dir"])
    states = model(**tokenizer("One a.", "Two b.", return_tensors="pt")).last_hidden_state
    network = load_run(Path(done["run_dir"])).network
    torch.testing.assert_close(exported(**inputs).logits, network.token_head(states, network.words))
    moved = (exported.get_input_embeddings().weight - start.get_input_embeddings().weight).abs().max()
    assert 0 < moved < 1e-3 if way == "continued" else moved > 0.1


@pytest.mark.parametrize("way", ENCODERS)
def test_it_resumes_bit_for_bit(way, checkpoint, settings, tiny_corpus):
    checkpoint("ModernBert")
    config = make_config(settings | ENCODERS[way] | {"model.dropout": 0.1})
    pretrain(config, tiny_corpus, Path("unbroken"))
    with pytest.raises(SystemExit):
        pretrain(
            config,
            tiny_corpus,
            Path("run"),
            lambda at: at["step"] == 1 and os.kill(os.getpid(), signal.SIGTERM),
        )
    pretrain(config, tiny_corpus, Path("run"))
    first, second = (Path(each, "model/weights.safetensors").read_bytes() for each in ("unbroken", "run"))
    assert first == second


@pytest.mark.parametrize("way", ["continued", pytest.param("plugin", marks=pytest.mark.slow)])
def test_it_takes_the_same_steps_on_two_processes(way, checkpoint, settings, tiny_corpus):
    checkpoint()
    arm = settings | ENCODERS[way] | {"train.optimizer": "adamw", "train.pair_groups": 2}
    pretrain(make_config(arm), tiny_corpus, Path("alone"))
    pretrain(make_config(arm | {"runtime.devices": 2}), tiny_corpus, Path("shared"))
    assert_same_run("alone", "shared")


@pytest.mark.parametrize(
    ("way", "token"),
    [("continued", "plm"), ("continued", "rtd"), ("from scratch", "clm"), ("plugin", "clm-then-mlm")],
)
def test_plan_refuses_an_objective_that_the_encoder_cannot_do(way, token, checkpoint, capsys):
    checkpoint()
    file = write_sweep(
        Path("on.yaml"), objective__token=["mlm", token], objective__pair="none", **ENCODERS[way]
    )
    assert f"objective.token={token} needs an encoder that can" in refusal(capsys, "plan", file)


def test_robertas_rows_end_where_its_positions_do(checkpoint, capsys):
    checkpoint(max_position_embeddings=48)
    assert "past the 47 positions" in refusal(capsys, "train", "--set=model.init=ckpt")


def test_a_missing_head_is_named_and_drawn_from_the_seed(checkpoint, settings, tiny_corpus, capsys):
    checkpoint(kind="Model")
    heads = [
        build_objective(
            make_config(settings | {"model.init": "ckpt", "seed": seed}), tiny_corpus
        ).network.token_head
        for seed in (0, 0, 1)
    ]
    first, again, other = (each.rest.lm_head.dense.weight for each in heads)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert load_model("ckpt").network.token_head is None


def test_the_rates_suit_a_checkpoint_and_whatever_continues_it(checkpoint, settings, capsys):
    checkpoint(hidden_size=256, num_hidden_layers=1)
    run = run_json(capsys, "train", "--set=model.init=ckpt", "--set=train.tokens=600")["run_dir"]
    for start in ("ckpt", run):
        config = make_config(settings | {"model.init": start})
        assert (config.train.optimizer, config.train.learning_rate) == ("adamw", 1e-4)
        assert recipe_for(config, "sst2").learning_rate == pytest.approx(2e-3 / 4**1.6, rel=0.03)
    given = make_config(settings | {"model.init": run, "finetune.learning_rate": 0.5})
    assert recipe_for(given, "sst2").learning_rate == 0.5


@pytest.mark.slow
def test_each_seed_continues_its_own_checkpoint_and_is_fine_tuned(checkpoint, capsys):
    for seed in (4, 5, 6):
        torch.manual_seed(seed)
        checkpoint(folder=f"ckpt-{seed}")
    rows = [f"{'good' if number % 2 else 'bad'} film number {number},{number % 2}" for number in range(60)]
    Path("task.csv").write_text("\n".join(["text,label", *rows]))
    task = {"finetune.tasks": "mine", "tasks.mine.train": "task.csv"}
    file = write_sweep(
        Path("on.yaml"), masking__rate=[0.15, 0.4], model__init="ckpt-{seed}", seed=[4, 5, 6], **task
    )
    run_json(capsys, "sweep", file, "--workers", "1")
    records = [read_record(path) for path in Path("runs").glob("*/pretrain.json")]
    starts = {(record.settings["seed"], record.details["init"]["name"]) for record in records}
    assert (
        starts == {(seed, f"ckpt-{seed}") for seed in (4, 5, 6)}
        and len([*Path("runs").glob("*/task-*")]) == 9
    )
    assert not run_json(capsys, "report")["refused"]


@pytest.mark.parametrize("whole_rows", [True, False])
def test_a_measured_cost_is_that_of_the_formula(whole_rows, settings, tiny_corpus):
    counts = {"tokens": 1000, "predicted_tokens": 150, "squared_lengths": 40_000}
    ours, edited = (
        first_network(
            make_config(settings | {"model.encoder": name}), tiny_corpus.token_counts, tiny_corpus.special
        )
        for name in ("built-in", "squared-relu")
    )
    flops = [
        training_flops(sizes(each, 48), counts, two_streams=False, whole_rows=whole_rows)
        for each in (ours, edited)
    ]
    assert "per_token" in sizes(edited, 48) and flops[0] == flops[1]
    torch.testing.assert_close(edited.state_dict(), ours.state_dict(), atol=0, rtol=0)


@torch.no_grad()
def test_segments_that_are_encoded_apart_never_meet(checkpoint):
    checkpoint()
    encoder, inputs = load_model("ckpt").encoder, padded_inputs()
    ids, types = inputs["input_ids"], inputs["token_type_ids"]
    states = encoded_apart(encoder, ids, types, inputs["attention_mask"].bool())
    for part in (slice(0, 4), slice(4, 9)):
        alone = encoder(ids[1:2, part], types[1:2, part], torch.ones_like(ids[1:2, part]))
        torch.testing.assert_close(states[1:2, part], alone)


@pytest.mark.parametrize(("name", "token"), [("squared-relu", "plm"), ("convolutions", "rtd")])
def test_a_plugin_trains_under_the_objectives_that_it_can_do(name, token, settings, tiny_corpus):
    config = make_config(
        settings | {"model.encoder": name, "objective.token": token, "model.hidden_size": 16}
    )
    assert pretrain(config, tiny_corpus, Path("run")).details["reloaded"]


@pytest.mark.parametrize(
    ("old", "new", "token", "cause"),
    [
        ("states.mT * mask", "states.mT", "mlm", "padding"),
        ("* mask)", "* mask[:, -1:])", "clm", "leaks"),
        ("        return states", "        return states * self.drawn", "mlm", "saved and loaded"),
    ],
    ids=["padding", "leak", "unsaved"],
)
def test_an_unsound_plugin_is_refused(old, new, token, cause, settings, tiny_corpus):
    file = Path("plugins/encoders/convolutions.py")
    code = file.read_text().replace(old, new).replace("    ignores =", "    causal = True\n    ignores =")
    file.write_text(
        "import torch\n"
        + code.replace("        layers =", "        self.drawn = torch.rand(width)\n        layers =")
    )
    with pytest.raises(StudyError, match=cause):
        check_objective(make_config(settings | ENCODERS["plugin"] | {"objective.token": token}), tiny_corpus)


@pytest.mark.slow
def test_a_plugins_run_is_exported_whole_and_never_loaded_by_other_code(capsys):
    file = Path("plugins/encoders/convolutions.py")
    Path("plugins/encoders/_tools.py").write_text("def twice(x):\n    return 2 * x\n")
    file.write_text(
        "from _tools import twice\n" + file.read_text().replace("return states", "return twice(states)")
    )
    run = run_json(capsys, "train", *sets(ENCODERS["plugin"]))["run_dir"]
    run_json(capsys, "export", run, "out")
    script = """import sys; sys.modules["study"] = None
import torch, transformers
model = transformers.AutoModel.from_pretrained(".", trust_remote_code=True)
print(model(torch.arange(5, 25)[None]).last_hidden_state[0, 3].tolist())"""
    shown = subprocess.run([sys.executable, "-c", script], cwd="out", capture_output=True, text=True)
    ids = torch.arange(5, 25)[None]
    for name in (run, "out"):
        expected = load_model(name).encoder(ids, 0 * ids, ids > 0)[0, 3].tolist()
        assert json.loads(shown.stdout or "0") == pytest.approx(expected, abs=1e-5), shown.stderr
    file.write_text(file.read_text().replace(".relu()", ".tanh()"))
    assert "has changed since" in refusal(capsys, "probe", run, "-n", "20")
    file.write_bytes(Path(run, "model/plugin", file.name).read_bytes())
    assert load_model(run)
