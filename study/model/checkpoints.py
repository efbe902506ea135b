"""Reads a transformers checkpoint into our encoder, with only those heads that it really holds."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from study.errors import StudyError
from study.model.encoder import Shape
from study.model.stock import HEADS, encoder_weights, shape_from_stock

_BOOKS = "BookCorpus and English Wikipedia"
# Whole names only: a checkpoint such as bert-base-uncased-SST-2 has been trained further.
_TRAINED_ON = {
    r"(google-bert/)?bert-(base|large)-(un)?cased": f"masked LM and NSP, on {_BOOKS}",
    r"google/bert_uncased_L-\d+_H-\d+_A-\d+": f"masked LM and NSP, on {_BOOKS}",
    r"(albert/)?albert-base-v1": f"masked LM and SOP, on {_BOOKS}",
    r"(albert/)?albert-base-v2": f"masked LM and SOP, on {_BOOKS} and further text",
    r"(FacebookAI/)?roberta-base": "masked LM alone, on 160 GB of books, Wikipedia, news and web text",
}


@dataclass(frozen=True)
class Checkpoint:
    shape: Shape
    weights: dict[str, Tensor]  # under the names of `Network`
    pair_objective: str | None  # what its pair head was trained on; None if it has none


def trained_on(name: str) -> str:
    """What an export of ours records, or the authors of a well-known checkpoint say."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(Path(name, "config.json").read_bytes())["pretraining"]["trained_on"])
    known = [text for pattern, text in _TRAINED_ON.items() if re.fullmatch(pattern, name)]
    return known[0] if known else "objectives and text that this study does not know"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """transformers raises many kinds of error for a name or folder that it cannot load."""
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        if "trust_remote_code=True" in str(error):
            raise StudyError(
                f"'{name}' needs the code that it ships. `study probe` and `study finetune` run such code "
                "only with --trust-remote-code."
            ) from error
        reason = str(error).strip().split("\n")[0]
        raise StudyError(
            f"'{name}' cannot be loaded as a transformers folder or Hub name: {reason}"
        ) from error


def read_stock_config(name: str, trust_remote_code: bool = False) -> Any:
    from transformers import AutoConfig

    with loading(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)


def refuse_missing(name: str, lost: list[str]) -> None:
    if lost:
        raise StudyError(f"'{name}' lacks {len(lost)} of its encoder's weights, such as {min(lost)}.")


def read_checkpoint(name: str, config: Any) -> Checkpoint | None:
    """None if the checkpoint is neither a BERT nor an ALBERT."""
    import torch
    from transformers import AutoModelForPreTraining

    shape = shape_from_stock(config)
    if shape is None:
        return None
    with loading(name):
        model, report = AutoModelForPreTraining.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, dtype=torch.float32
        )
    encoder = encoder_weights(config.model_type, shape.layers, model.base_model.state_dict())
    weights = {f"encoder.{key}": tensor for key, tensor in encoder.items()}
    # transformers fills in what a checkpoint lacks with random weights, which must never be scored.
    missing = set(report["missing_keys"])
    refuse_missing(name, [key for key in missing if ".encoder." in key or ".embeddings." in key])
    present = {key: tensor for key, tensor in model.state_dict().items() if key not in missing}
    for head in ("token_head", "pair_head"):
        modules = {ours: theirs for ours, theirs in HEADS[config.model_type].items() if ours.startswith(head)}
        if all(f"{theirs}.bias" in present for theirs in modules.values()):
            weights |= {
                f"{ours}.{kind}": present[f"{theirs}.{kind}"]
                for ours, theirs in modules.items()
                for kind in ("weight", "bias")
                if f"{theirs}.{kind}" in present
            }
    objective = {"bert": "nsp", "albert": "sop"}[config.model_type]
    return Checkpoint(shape, weights, objective if "pair_head.pooler.bias" in weights else None)
