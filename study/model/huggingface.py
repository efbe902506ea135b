"""Reads Hugging Face checkpoints, with only the heads that they hold.

BERT and ALBERT go into our own encoder's classic shape. Any other encoder stays in its transformers class
(adapter.py).
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from study.corpus.hub_copies import cached_in_a_job
from study.corpus.store import SpecialTokens
from study.errors import StudyError
from study.model.adapter import HuggingFaceEncoder, comes_apart, take_apart
from study.model.encoder import Shape
from study.model.network import Network, Parts

GELUS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
_EMBEDDINGS = {
    "words": "word_embeddings",
    "types": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
_LAYER = {
    "bert": {
        "attentions.{}.qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
        "attentions.{}.output": ("attention.output.dense",),
        "attentions.{}.norm": ("attention.output.LayerNorm",),
        "feed_forwards.{}.up": ("intermediate.dense",),
        "feed_forwards.{}.down": ("output.dense",),
        "feed_forwards.{}.norm": ("output.LayerNorm",),
    },
    "albert": {
        "attentions.{}.qkv": ("attention.query", "attention.key", "attention.value"),
        "attentions.{}.output": ("attention.dense",),
        "attentions.{}.norm": ("attention.LayerNorm",),
        "feed_forwards.{}.up": ("ffn",),
        "feed_forwards.{}.down": ("ffn_output",),
        "feed_forwards.{}.norm": ("full_layer_layer_norm",),
    },
}
_LAYER_PREFIX = {"bert": "encoder.layer.{}", "albert": "encoder.albert_layer_groups.{}.albert_layers.0"}
# Our heads' modules, by their names in the ...ForPreTraining classes.
HEADS = {
    "bert": {
        "token_head.dense": "cls.predictions.transform.dense",
        "token_head.norm": "cls.predictions.transform.LayerNorm",
        "token_head": "cls.predictions",
        "pair_head.pooler": "bert.pooler.dense",
        "pair_head.classifier": "cls.seq_relationship",
    },
    "albert": {
        "token_head.dense": "predictions.dense",
        "token_head.norm": "predictions.LayerNorm",
        "token_head": "predictions",
        "pair_head.pooler": "albert.pooler",
        "pair_head.classifier": "sop_classifier.classifier",
    },
}
_BOOKS = "BookCorpus and English Wikipedia"
# Whole names only: a checkpoint such as bert-base-uncased-SST-2 has been trained further.
_TRAINED_ON = {
    r"(google-bert/)?bert-(base|large)-(un)?cased": f"masked LM and NSP, on {_BOOKS}",
    r"google/bert_uncased_L-\d+_H-\d+_A-\d+": f"masked LM and NSP, on {_BOOKS}",
    r"(albert/)?albert-base-v1": f"masked LM and SOP, on {_BOOKS}",
    r"(albert/)?albert-base-v2": f"masked LM and SOP, on {_BOOKS} and further text",
    r"(FacebookAI/)?roberta-base": "masked LM alone, on 160 GB of books, Wikipedia, news and web text",
}


def shape_from_config(config: Any) -> Shape | None:
    """The shape of a transformers configuration, if our encoder can hold its weights."""
    if config.model_type not in _LAYER or config.hidden_act not in GELUS or config.type_vocab_size != 2:
        return None
    if getattr(config, "is_decoder", False) or not getattr(config, "tie_word_embeddings", True):
        return None
    albert = config.model_type == "albert"
    if albert and (
        config.inner_group_num != 1 or config.num_hidden_groups not in (1, config.num_hidden_layers)
    ):
        return None
    return Shape(
        vocab_size=config.vocab_size,
        layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        heads=config.num_attention_heads,
        ffn_size=config.intermediate_size,
        embedding_size=config.embedding_size if albert else config.hidden_size,
        max_positions=config.max_position_embeddings,
        classic=True,
        sharing="all" if albert and config.num_hidden_groups == 1 else "none",
        dropout=config.hidden_dropout_prob,
        gelu=GELUS[config.hidden_act],
        norm_eps=config.layer_norm_eps,
        always_project=albert,
    )


def config_sizes(shape: Shape) -> dict[str, int]:
    """A shape's sizes, under the names that transformers' configs share."""
    return {
        "vocab_size": shape.vocab_size,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden_size,
        "num_attention_heads": shape.heads,
        "intermediate_size": shape.ffn_size,
        "max_position_embeddings": shape.max_positions,
    }


def module_names(model_type: str, layers: int) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each of our encoder's modules, with the transformers modules whose weights it stacks."""
    for ours, theirs in _EMBEDDINGS.items():
        yield f"embeddings.{ours}", (f"embeddings.{theirs}",)
    if model_type == "albert":
        yield "embeddings.projection", ("encoder.embedding_hidden_mapping_in",)
    for layer in range(layers):
        prefix = _LAYER_PREFIX[model_type].format(layer)
        for ours, parts in _LAYER[model_type].items():
            yield ours.format(layer), tuple(f"{prefix}.{part}" for part in parts)


def encoder_weights(model_type: str, layers: int, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state of a `BertModel` or `AlbertModel`, under our encoder's names."""
    return {
        f"{ours}.{kind}": torch.cat([state[f"{part}.{kind}"] for part in parts])
        for ours, parts in module_names(model_type, layers)
        for kind in ("weight", "bias")
        if f"{parts[0]}.{kind}" in state
    }


@dataclass(frozen=True)
class Renamed:
    """Weights that our `Network` can hold."""

    shape: Shape
    weights: dict[str, Tensor]  # under the names of `Network`
    pair_objective: str | None  # what its pair head was trained on; None if it has none


def trained_on(name: str) -> str:
    """How a checkpoint was trained, in words: as an export of ours records it, or as its authors say."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(Path(name, "config.json").read_bytes())["pretraining"]["trained_on"])
    known = [text for pattern, text in _TRAINED_ON.items() if re.fullmatch(pattern, name)]
    return known[0] if known else "objectives and text that this study does not know"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn the many errors that transformers raises for a bad name or folder into one that names it."""
    try:
        with cached_in_a_job():
            yield
    except StudyError:
        raise
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise StudyError(
            f"'{name}' cannot be loaded as a transformers folder or Hub name: {reason}"
        ) from error


def fetch(name: str, file: str) -> str:
    """The path of one file of a folder or Hub name."""
    from transformers.utils import cached_file

    path = cached_file(name, file)
    if path is None:
        raise FileNotFoundError(f"it has no {file}")
    return str(path)


def read_config_values(name: str) -> dict[str, Any]:
    """The content of a checkpoint's config.json. Reading it runs no code."""
    is_path = Path(name).exists() or name.startswith((".", "/", "runs/")) or name.count("/") > 1
    if is_path and not Path(name, "config.json").is_file():
        raise StudyError(f"'{name}' is neither a finished run nor a transformers folder with a config.json.")

    from transformers import PreTrainedConfig

    with loading(name):
        return dict(PreTrainedConfig.get_config_dict(name)[0])


def read_config(name: str, trust_remote_code: bool = False) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    with loading(name):
        try:
            return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
        except ValueError:
            values = read_config_values(name)
            ships_code = "AutoConfig" in values.get("auto_map", {})
            if ships_code and not trust_remote_code and values.get("model_type") not in CONFIG_MAPPING:
                raise _needs_trust(name) from None
            raise


def _needs_trust(name: str) -> StudyError:
    return StudyError(
        f"'{name}' needs the code that it ships. `study probe` and `study finetune` run such code "
        "only with --trust-remote-code, and pretraining never does."
    )


def read_tokenizer(name: str, config: Any, trust_remote_code: bool) -> tuple[Any, SpecialTokens]:
    """A checkpoint's transformers tokenizer and its special tokens, once they are seen to suit an encoder."""
    from transformers import AutoTokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    with loading(name):
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                name, config=config, trust_remote_code=trust_remote_code
            )
        except ValueError:
            if not trust_remote_code and "auto_map" in get_tokenizer_config(name):
                raise _needs_trust(name) from None
            raise
    ids = {role: getattr(tokenizer, f"{role}_token_id") for role in ("pad", "unk", "cls", "sep", "mask")}
    if absent := [role for role, token in ids.items() if token is None]:
        raise StudyError(f"'{name}' is not an encoder like BERT: its tokenizer has no {absent[0]} token.")
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise StudyError(
            f"'{name}' has no tokenizer.json or vocabulary. Save the tokenizer into the same folder."
        )
    if len(tokenizer) > getattr(config, "vocab_size", len(tokenizer)):
        raise StudyError(f"'{name}' has {len(tokenizer):,} tokens, but embeddings for {config.vocab_size:,}.")
    return tokenizer, SpecialTokens(**ids)


def refuse_missing(name: str, lost: list[str]) -> None:
    if lost:
        raise StudyError(f"'{name}' lacks {len(lost)} of its encoder's weights, such as {min(lost)}.")


def read_checkpoint(name: str, config: Any) -> Renamed | None:
    """A BERT's or an ALBERT's weights under our names, or None for any other architecture."""
    from transformers import AutoModelForPreTraining

    shape = shape_from_config(config)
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
    return Renamed(shape, weights, objective if "pair_head.pooler.bias" in weights else None)


def read_encoder(name: str, config: Any, trust_remote_code: bool) -> Network:
    """The checkpoint's encoder, with the heads that it holds."""
    from transformers import AutoModel, AutoModelForMaskedLM

    if checkpoint := read_checkpoint(name, config):
        predicts = "token_head.bias" in checkpoint.weights
        network = Network(checkpoint.shape, "cls" if checkpoint.pair_objective else None, token_head=predicts)
        network.load_state_dict(checkpoint.weights, strict=False)
        return network.eval()
    if getattr(config, "is_encoder_decoder", False):
        raise StudyError(f"'{name}' is not an encoder like BERT: it has a decoder too.")
    options = {"trust_remote_code": trust_remote_code, "dtype": torch.float32, "output_loading_info": True}
    parts: Parts | None = None
    with loading(name):
        if has_masked_lm(config):
            model, report = AutoModelForMaskedLM.from_pretrained(name, **options)
            parts = take_apart(model) if comes_apart(model) else None
            lost = [key for key in report["missing_keys"] if key.startswith(f"{model.base_model_prefix}.")]
        if parts is None:
            model, report = AutoModel.from_pretrained(name, **options)
            parts, lost = (HuggingFaceEncoder(model), None), report["missing_keys"]
            parts[0].source = {}  # it is no masked LM, so it can be scored but not built again
    refuse_missing(name, [key for key in lost if "pooler" not in key])
    predicts = parts[1] is not None and all("pooler" in key for key in report["missing_keys"])
    return Network(parts[0].shape, None, token_head=predicts, parts=parts).eval()


def has_masked_lm(config: Any) -> bool:
    """Whether transformers, or the code that a checkpoint ships, has a masked LM without a decoder for it."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    shipped = "AutoModelForMaskedLM" in getattr(config, "auto_map", {})
    decodes = getattr(config, "is_decoder", False) or getattr(config, "is_encoder_decoder", False)
    return not decodes and (shipped or type(config) in MODEL_FOR_MASKED_LM_MAPPING)
