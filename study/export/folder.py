"""Builds an export in a scratch folder, and moves it into place only once it has been verified."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from study.export.card import model_card
from study.export.convert import Converted, convert
from study.export.verify import verify
from study.files.atomic import PARTIAL_SUFFIX, write_bytes, write_json
from study.model.exported import FACTS, FORMAT_VERSION, PAIR_HEAD, WEIGHTS
from study.model.loading import LoadedModel, load_run
from study.model.network import Network
from study.model.storage import load_network


def export(run: Path, target: Path) -> dict[str, Any]:
    """`target` is absent or an empty folder."""
    model, (network, _) = load_run(run), load_network(run / "model")
    converted = convert(network)
    target.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder may be a mount or someone's current folder, so it is filled rather than replaced.
    beside = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", beside) as scratch:
        folder = Path(scratch, "export")
        _write_model(folder, converted, network, model)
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


def _write_model(folder: Path, converted: Converted, network: Network, model: LoadedModel) -> None:
    facts = {
        "format_version": FORMAT_VERSION,
        "trained_on": model.trained_on,
        "trained_length": model.trained_length,
        "pair_head": network.pair_head_name,
    }
    tokens = {
        "pad_token_id": model.special.pad,
        "bos_token_id": model.special.cls,
        "eos_token_id": model.special.sep,
    }
    write_json(
        folder / "config.json", converted.config | tokens | {"dtype": "float32", FACTS: facts}, indent=2
    )
    _write_weights(folder / WEIGHTS, converted.weights)
    if network.pair_head is not None and not converted.holds_pair_head:
        _write_weights(folder / PAIR_HEAD, network.pair_head.state_dict())
    for name, source in converted.code.items():
        write_bytes(folder / name, source.encode())


def _write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_bytes(path, save({key: value.contiguous() for key, value in weights.items()}, {"format": "pt"}))


def _write_tokenizer(folder: Path, source: Path, model: LoadedModel) -> None:
    write_bytes(folder / "tokenizer.json", (source / "tokenizer.json").read_bytes())
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    config["model_max_length"] = model.max_positions or model.trained_length
    write_json(folder / "tokenizer_config.json", config, indent=2)
