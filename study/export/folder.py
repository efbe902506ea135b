"""Builds an export in a scratch folder, loads it as its users will, and only then moves it into place."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForPreTraining, AutoTokenizer

from study.errors import StudyError
from study.export.card import model_card
from study.export.convert import Converted, convert
from study.files.atomic import PARTIAL_SUFFIX, write_bytes, write_json
from study.model.adapter import HuggingFaceEncoder
from study.model.loading import (
    EXPORT_VERSION,
    FACTS,
    PAIR_HEAD,
    TOKEN_HEAD,
    WEIGHTS,
    LoadedModel,
    load_folder_or_hub,
    load_run,
)
from study.model.network import Network, as_safetensors, load_network
from study.starts import lineage
from study.training.reloading import TOLERANCE, fills_masks, recorded_objective

_PAIRS = [
    ("The first sentence sets a scene, and runs on for a while.", "Then a second one follows it!"),
    ("Naïve CAFÉ, 1984?", "Short."),
]


def export(run: Path, target: Path) -> dict[str, Any]:
    """Writes the run to `target`, which is absent or an empty folder, and returns the facts for --json."""
    objective, model, (network, _) = recorded_objective(run), load_run(run), load_network(run / "model")
    if not (objective and fills_masks(objective, network, model.special)):
        network.token_head = None  # transformers' masked-LM classes would read it wrongly
    converted = convert(network, causal="causal" in model.own_attention)
    target.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder may be a mount or someone's current folder, so it is filled rather than replaced.
    beside = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", beside) as scratch:
        folder = Path(scratch, "export")
        _write_model(folder, converted, network, model, lineage(str(run)))
        _write_tokenizer(folder, run / "model" / "tokenizer", model)
        write_bytes(folder / "README.md", model_card(run, converted, network, model).encode())
        difference = verify(folder, converted, network, model)
        files = sorted(path.name for path in folder.iterdir())
        if beside == target:
            for name in files:
                (folder / name).rename(target / name)
        else:
            folder.rename(target)
    return {
        "folder": str(target),
        "run": run.resolve().name,
        "class": converted.model_class,
        "trust_remote_code": bool(converted.code),
        "largest_difference": difference,
        "files": files,
    }


def _write_model(
    folder: Path, converted: Converted, network: Network, model: LoadedModel, origin: list[str]
) -> None:
    facts = {
        "format_version": EXPORT_VERSION,
        "trained_on": model.trained_on,
        "trained_length": model.trained_length,
        "pair_head": network.pair_head_name,
        "pair_setup": model.pair_setup,
        "own_attention": list(model.own_attention),
        "token_objective": model.token_objective,
        **({"source": network.source} if converted.code and network.source else {}),
        "lineage": origin,  # so that it counts as a copy of its run
    }
    tokens = {
        "pad_token_id": model.special.pad,
        "bos_token_id": model.special.cls,
        "eos_token_id": model.special.sep,
        "cls_token_id": model.special.cls,
        "sep_token_id": model.special.sep,
    }
    write_json(
        folder / "config.json", converted.config | tokens | {"dtype": "float32", FACTS: facts}, indent=2
    )
    _write_weights(folder / WEIGHTS, converted.weights)
    if network.pair_head is not None and not converted.holds_pair_head:
        _write_weights(folder / PAIR_HEAD, network.pair_head.state_dict())
    elif model.pair_setup:
        _write_weights(folder / PAIR_HEAD, model.pair_weights)
    if model.network and model.network.token_head and not network.token_head:
        _write_weights(folder / TOKEN_HEAD, model.network.token_head.state_dict())
    for name, source in converted.code.items():
        write_bytes(folder / name, source.encode())


def _write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_bytes(path, as_safetensors(weights, {"format": "pt"}))


def _write_tokenizer(folder: Path, source: Path, model: LoadedModel) -> None:
    described = json.loads((source / "tokenizer.json").read_bytes())
    _space_the_first_word_alone(described)
    for added in described["added_tokens"]:
        added["lstrip"] |= added["id"] == model.special.mask  # the hidden piece holds the space before it
    write_json(folder / "tokenizer.json", described)
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    config["model_max_length"] = model.max_positions or model.trained_length
    if isinstance(model.encoder, HuggingFaceEncoder) and not model.encoder.token_types:
        config["model_input_names"] = ["input_ids", "attention_mask"]
    write_json(folder / "tokenizer_config.json", config, indent=2)


def _space_the_first_word_alone(tokenizer: dict[str, Any]) -> None:
    """The usual ways to put a space before a text also put one after a mask."""
    split, steps = tokenizer["pre_tokenizer"] or {}, (tokenizer["normalizer"] or {}).get("normalizers", [])
    if split.get("prepend_scheme") == "always":
        split["prepend_scheme"] = "first"
    elif split.get("add_prefix_space") or steps[-1:] == [{"type": "Prepend", "prepend": " "}]:
        if split.get("add_prefix_space"):
            split["add_prefix_space"] = False
        else:
            steps.pop()
        first = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "first", "split": False}
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [first, split]}


@torch.no_grad()
def verify(folder: Path, converted: Converted, network: Network, run: LoadedModel) -> float:
    """Loads the export in every way that its users may, and returns its largest difference from the run.

    The only code that this trusts is what we have just written, of which transformers caches a copy.
    """
    options = {"trust_remote_code": bool(converted.code)}
    inputs = _tokenize(AutoTokenizer.from_pretrained(folder, **options), run)
    real = inputs["attention_mask"].bool()
    ours = {"token_type_ids": torch.zeros_like(inputs["input_ids"])} | inputs
    states = network.encoder(**ours)
    loaded = AutoModel.from_pretrained(folder, **options)(**inputs).last_hidden_state
    reloaded = load_folder_or_hub(str(folder))
    compared: dict[str, tuple[Tensor, Tensor]] = {
        "hidden states": (states[real], loaded[real]),
        "hidden states in `study probe`": (states[real], reloaded.encoder(**ours)[real]),
    }
    if network.token_head is not None:
        logits = AutoModelForMaskedLM.from_pretrained(folder, **options)(**inputs).logits
        compared["token logits"] = network.token_head(states, network.words)[real], logits[real]
    if run.pair_setup and reloaded.pair_weights.keys() != run.pair_weights.keys():
        raise StudyError("The export has lost the run's pair objective, so it was not written.")
    if network.pair_head is not None:
        if reloaded.pair_head is None:
            raise StudyError("The export has lost the run's pair head, so it was not written.")
        features = states[:, 0], states[:, 1:3]
        expected = network.pair_head(*features)
        compared["pair logits in `study probe`"] = expected, reloaded.pair_head(*features)
        if converted.holds_pair_head:
            compared["pair logits"] = expected, AutoModelForPreTraining.from_pretrained(folder)(**inputs)[1]
    return max(_difference(name, *outputs) for name, outputs in compared.items())


def _tokenize(tokenizer: Any, run: LoadedModel) -> dict[str, Tensor]:
    firsts, seconds = map(list, zip(*_PAIRS, strict=True))
    found = tokenizer(firsts, seconds)
    expected = run.tokenizer.encode_batch(_PAIRS)
    types = [each.type_ids for each in expected] if "token_type_ids" in tokenizer.model_input_names else None
    if found["input_ids"] != [each.ids for each in expected] or found.get("token_type_ids") != types:
        raise StudyError("AutoTokenizer gives other tokens than the run's tokenizer, so nothing was written.")
    return dict(tokenizer(firsts, seconds, padding=True, truncation=True, return_tensors="pt"))


def _difference(name: str, expected: Tensor, found: Tensor) -> float:
    difference = float((expected - found).abs().max())
    if not difference <= TOLERANCE:
        raise StudyError(
            f"The export's {name} differ from the run's by {difference:.2g}, so it was not written."
        )
    return difference
