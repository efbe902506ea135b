"""`study plan` meets the checkpoint that `model.init` names."""

import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from analysis.records import read_record
from tests.probes.builders import make_stock
from tests.tiny import refusal, run_json, write_sweep

ROWS = {"input.format": "full-sentences", "probe.boundaries": 0, "train.tokens": 1800}


@pytest.fixture
def workspace_without_shape(tiny_workspace, tiny_settings):
    settings = {key: value for key, value in tiny_settings.items() if key != "model.hidden_size"}
    Path("params.yaml").write_text("".join(f"{key}: {value}\n" for key, value in (settings | ROWS).items()))


pytestmark = pytest.mark.usefixtures("workspace_without_shape")


def sweep_from(name):
    return write_sweep(Path("on.yaml"), masking__rate=[0.15, 0.3], model__init=name, seed=[0])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "neither"),
        ("no weights", "cannot be loaded"),
        ("short", "past the 20"),
        ("decoder", "ckpt"),
    ],
)
def test_plan_refuses_a_checkpoint_that_cannot_be_trained(fault, cause, tiny_corpus, capsys):
    options = {"short": {"max_position_embeddings": 20}, "decoder": {"is_decoder": True}}.get(fault, {})
    if fault != "absent":
        make_stock("ckpt", transformers.BertForMaskedLM, tiny_corpus.tokenizer_folder, **options)
    if fault == "no weights":
        Path("ckpt/model.safetensors").unlink()
    assert cause in refusal(capsys, "plan", sweep_from("./ckpt"))


@pytest.mark.parametrize("ours", [True, False], ids=["run", "BERT"])
def test_plan_gives_a_checkpoint_its_own_flops(ours, tiny_corpus, capsys):
    if ours:
        name = run_json(capsys, "train", "--set=model.hidden_size=24", "--set=model.layers=3")["run_dir"]
        script = (
            "import sys, study.cli.main as cli; cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
        )
        subprocess.run([sys.executable, "-c", script, "plan", sweep_from(name)], check=True)
    else:
        make_stock(name := "ckpt", transformers.BertForMaskedLM, tiny_corpus.tokenizer_folder)
    planned = run_json(capsys, "plan", sweep_from(name))["arms"][0]["flops"]
    run = run_json(capsys, "train", f"--set=model.init={name}")["run_dir"]
    spent = read_record(Path(run, "pretrain.json")).details["flops"]
    assert planned == pytest.approx(spent, rel=0.15)  # rows are not full


def test_a_tokenizer_of_the_same_size_with_other_ids_is_refused(tiny_corpus, capsys):
    make_stock("ckpt", transformers.BertForMaskedLM, tiny_corpus.tokenizer_folder)
    make_stock("other", transformers.BertForMaskedLM, tiny_corpus.tokenizer_folder)
    file = Path("other/tokenizer.json")
    file.write_text(file.read_text().replace('"a":', '"@":').replace('"e":', '"a":').replace('"@":', '"e":'))
    said = refusal(capsys, "train", "--set=model.init=ckpt", "--set=corpus.tokenizer=other")
    assert "another tokenizer" in said
