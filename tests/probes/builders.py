"""Corpora, runs and transformers folders for tests, made without any training."""

import dataclasses
import json
from pathlib import Path

import torch

from analysis.records import Measure
from study.cli.main import main
from study.corpus.prepare import prepare
from study.model.network import Network, initialise, save_network, shape_of
from study.records import StepResult
from study.runs import plan_run, save_config
from tests.synthetic import write_corpus
from tests.tiny import make_config

CORPUS = {
    "corpus.source": "text.jsonl",
    "corpus.vocab_size": 600,
    "corpus.held_out": 0.2,
    "input.max_length": 48,
}
TINY = {"model.hidden_size": 16, "probe.boundaries": 60, "finetune.tasks": []}
SET_CORPUS = [part for key, value in CORPUS.items() for part in ("--set", f"{key}={value}")]


def prepared(settings=None, texts=None):
    if texts:
        Path("text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    elif not Path("text.jsonl").exists():
        write_corpus("text.jsonl")
    config = make_config(CORPUS | TINY | (settings or {}))
    return prepare(config.corpus), config


@torch.no_grad()
def jolt(module):
    """Fresh biases are 0 and fresh norms 1, which would hide a misplaced one."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight.add_(0.2 * torch.randn(weight.shape, generator=generator))
    return module.eval()


def make_run(settings=None, texts=None):
    """A finished run with arbitrary weights."""
    corpus, config = prepared(settings, texts)
    head = None if config.objective.pair == "none" else config.model.pair_head
    network = Network(shape_of(config, corpus.vocab_size), head)
    initialise(network, config.seed, corpus.token_counts)
    run = plan_run(config, corpus)
    facts = {
        "trained_length": config.input.max_length,
        "special": dataclasses.asdict(corpus.special),
        "trained_on": "noise from <b>a|b</b>",
    }
    save_network(jolt(network), run.folder / "model", corpus.tokenizer_folder, facts)
    run.pretrain.record(StepResult({"token_loss": Measure([6.0, 7.0], [0, 1], "x", "test", "nats")}), 0)
    save_config(run)
    return run.folder


def make_stock(folder, model_class, tokenizer_folder, **options):
    """Saves a small transformers model with arbitrary weights, and returns it."""
    vocabulary = json.loads((tokenizer_folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
    config = model_class.config_class(**{"vocab_size": len(vocabulary), **sizes, **options})
    model = jolt(model_class(config))
    model.save_pretrained(folder)
    for path in tokenizer_folder.iterdir():
        Path(folder, path.name).write_bytes(path.read_bytes())
    return model


def padded_inputs():
    generator = torch.Generator().manual_seed(1)
    place = torch.arange(12).expand(3, 12)
    return {
        "input_ids": torch.randint(5, 60, (3, 12), generator=generator),
        "token_type_ids": (place >= 4).long(),
        "attention_mask": (place < torch.tensor([[12], [9], [6]])).long(),
    }


def run_json(capsys, *arguments):
    capsys.readouterr()
    status = main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert status == 0, printed.err
    return json.loads(printed.out)


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err
