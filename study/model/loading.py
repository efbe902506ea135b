"""One interface to any model: a run of ours, a transformers folder or a Hub name.

An export of ours is read without running the code that it ships.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from analysis.records import read_record
from study.corpus.store import SpecialTokens
from study.errors import NewerFormat, StudyError
from study.model.encoder import Shape
from study.model.heads import PAIR_HEADS
from study.model.huggingface import (
    fetch,
    has_masked_lm,
    loading,
    read_config,
    read_config_values,
    read_encoder,
    read_tokenizer,
    refuse_missing,
    trained_on,
)
from study.model.network import DESCRIPTION, OWN_WEIGHTS, Network, load_network, parts_from
from study.records import PRETRAIN_RECORD, find_run
from study.starts import tokenizer_folder

EXPORT_VERSION = 1
MODEL_TYPE = "ablation-encoder"
FACTS = "pretraining"  # a key of config.json
WEIGHTS = "model.safetensors"
PAIR_HEAD = "pair_head.safetensors"  # for a head that the model's class has no place for
TOKEN_HEAD = "token_head.safetensors"  # for one that does not fill masks


@dataclass(frozen=True)
class LoadedModel:
    """An encoder with its tokenizer and whichever pretraining heads it has, as probes and tasks take it."""

    name: str
    encoder: nn.Module  # (input_ids, token_type_ids, attention_mask) -> [rows, length, hidden size]
    hidden_size: int
    max_positions: int | None  # None where positions are not learned
    trained_length: int
    tokenizer: Tokenizer
    special: SpecialTokens
    trained_on: str
    pair_head: nn.Module | None = None  # ([CLS] states, segment means) -> logits; NSP's or SOP's, if trained
    # Any other pair objective: what builds it, and its weights.
    pair_setup: dict[str, Any] | None = None
    pair_weights: dict[str, Tensor] = field(default_factory=dict)
    own_attention: Sequence[str] = ()  # "causal" and "apart", as far as its pair head was trained so
    # What scores a hidden token: its token head, read as the objective that trained it would.
    network: Network | None = None
    token_objective: str = ""  # empty for a run that has no record yet
    objective_weights: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def states(self, rows: Sequence[Sequence[int]], rows_at_once: int = 64) -> list[np.ndarray]:
        """For each list of ids, the [ids, hidden size] states when it is read as `[CLS] ids [SEP]`."""
        device, found = next(self.encoder.eval().parameters()).device, []
        for start in range(0, len(rows), rows_at_once):
            part = rows[start : start + rows_at_once]
            whole = [torch.tensor([self.special.cls, *map(int, row), self.special.sep]) for row in part]
            ids = pad_sequence(whole, batch_first=True, padding_value=self.special.pad).to(device)
            attended = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in whole])[:, None]
            states = self.encoder(ids, torch.zeros_like(ids), attended.to(device)).float().cpu().numpy()
            found += [each[1 : 1 + len(row)] for each, row in zip(states, part, strict=True)]
        return found


def load_model(name: str, *, trust_remote_code: bool = False) -> LoadedModel:
    run = find_run(name)
    return load_run(run) if run else load_folder_or_hub(name, trust_remote_code)


def load_run(run: Path) -> LoadedModel:
    folder = run / "model"
    if not (folder / DESCRIPTION).exists():
        raise StudyError(f"{run} has no weights: it is unfinished, or only its records were kept.")
    network, facts = load_network(folder)
    shape = network.encoder.shape
    with loading(str(folder)):
        tokenizer = _plain(Tokenizer.from_file(str(folder / "tokenizer" / "tokenizer.json")))
        own = load_file(folder / OWN_WEIGHTS) if (folder / OWN_WEIGHTS).exists() else {}
    return LoadedModel(
        name=run.name,
        encoder=network.encoder,
        hidden_size=shape.hidden_size,
        max_positions=shape.longest_row,
        trained_length=facts["trained_length"],
        tokenizer=tokenizer,
        special=SpecialTokens(**facts["special"]),
        trained_on=facts["trained_on"],
        pair_head=network.pair_head,
        pair_setup=facts["pair_setup"],
        pair_weights={
            name.removeprefix("pair."): each for name, each in own.items() if name.startswith("pair.")
        },
        own_attention=facts["own_attention"],
        network=network,
        token_objective=_token_objective(run / PRETRAIN_RECORD),
        objective_weights=own,
    )


def _token_objective(record: Path) -> str:
    if not record.exists():
        return ""
    return str(read_record(record).settings.get("objective.token") or "mlm").partition("@")[0]


def load_folder_or_hub(name: str, trust_remote_code: bool = False) -> LoadedModel:
    """An export of ours or any other Hugging Face encoder, from a folder or by its name on the Hub."""
    config, facts = _read_description(name, trust_remote_code)
    tokenizer, special = read_tokenizer(name, config, trust_remote_code)
    network = _read_weights(name, config, facts, trust_remote_code)
    shape, ours = network.encoder.shape, hasattr(config, "shape")
    positions = shape.max_positions if ours else min(shape.max_positions, tokenizer.model_max_length)
    pair_weights = _read_head(name, PAIR_HEAD) if facts.get("pair_head") or facts.get("pair_setup") else {}
    own_attention = facts.get("own_attention", ())
    return LoadedModel(
        name=Path(name).resolve().name if Path(name).is_dir() else name,
        encoder=network.encoder,
        hidden_size=config.hidden_size,
        max_positions=shape.longest_row if ours else positions,
        trained_length=facts.get("trained_length", positions),
        tokenizer=_plain(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())),
        special=special,
        trained_on=facts.get("trained_on", trained_on(name)),
        pair_head=network.pair_head or _standard_head(name, facts, pair_weights, config.hidden_size),
        pair_setup=facts.get("pair_setup") if pair_weights else None,
        pair_weights=pair_weights,
        own_attention=own_attention,
        network=network,
        token_objective=facts.get("token_objective") or ("clm" if "causal" in own_attention else "mlm"),
    )


def read_network(name: str) -> Network:
    """A folder or Hub name as a network that can be trained further."""
    config, facts = _read_description(name, False)
    network = (
        _read_weights(name, config, facts, False)
        if hasattr(config, "shape") or has_masked_lm(config)
        else None
    )
    if network is None or network.source == {}:
        raise StudyError(
            f"model.init: '{name}' is neither a run of ours, nor a masked LM with an encoder alone."
        )
    return network


def own_pieces(name: str) -> dict[str, int]:
    """The ids of a checkpoint's tokenizer by piece. There are none if it was saved without one."""
    place = str(tokenizer_folder(Path(name)) or name)
    try:
        return dict(read_tokenizer(place, _read_description(name, False)[0], False)[0].get_vocab())
    except StudyError:
        return {}


def _read_description(name: str, trust_remote_code: bool) -> tuple[Any, dict[str, Any]]:
    """Its transformers config, and an export's facts. With our encoder as its code, that has a `shape`."""
    from transformers import PreTrainedConfig

    values = read_config_values(name)
    facts = pretraining_facts(name, values)
    if not facts or values.get("model_type") != MODEL_TYPE or (trust_remote_code and facts.get("source")):
        return read_config(name, trust_remote_code), facts
    with loading(name):
        shape = Shape(**{key: values[key] for key in Shape.__dataclass_fields__ if key in values})
    config = PreTrainedConfig(hidden_size=shape.hidden_size, vocab_size=shape.vocab_size)
    config.shape = shape
    return config, facts


def _read_weights(name: str, config: Any, facts: dict[str, Any], trust_remote_code: bool) -> Network:
    if hasattr(config, "shape"):
        network = _read_our_encoder(name, config.shape, facts.get("source"))
    else:
        network = read_encoder(name, config, trust_remote_code)
    if facts and (head := _read_head(name, TOKEN_HEAD)) and network.source != {}:
        shape = network.encoder.shape
        whole = Network(shape, None, parts=parts_from(network.source, shape)).eval()
        with loading(name):
            whole.token_head.load_state_dict(head)
        network.token_head = whole.token_head
    return network


def _plain(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer, set to neither pad nor truncate."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # a literal "[SEP]" in a text stays text
    return tokenizer


def pretraining_facts(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """What an export of ours says of its pretraining, given its config.json. Empty for any other model."""
    facts = values.get(FACTS)
    if not isinstance(facts, dict) or not isinstance(facts.get("format_version"), int):
        return {}
    if facts["format_version"] > EXPORT_VERSION:
        raise NewerFormat(f"'{name}' was exported by a newer release. Upgrade to open it.")
    return facts


def _read_our_encoder(name: str, shape: Shape, source: dict[str, Any] | None) -> Network:
    """The network of an export that ships its model code, which is ours or a plugin's."""
    parts = parts_from(source, shape)
    with loading(name):
        weights = load_file(fetch(name, WEIGHTS))
        network = Network(shape, None, token_head="token_head.bias" in weights, parts=parts)
        report = network.load_state_dict(weights, strict=False)
    refuse_missing(name, report.missing_keys)
    return network.eval()


def _read_head(name: str, file: str) -> dict[str, Tensor]:
    """An export's head in a file of its own, if it still has one. `save_pretrained` drops it."""
    try:
        path = fetch(name, file)
    except OSError:
        return {}
    with loading(name):
        return load_file(path)


def _standard_head(
    name: str, facts: dict[str, Any], weights: dict[str, Tensor], width: int
) -> nn.Module | None:
    if facts.get("pair_head") not in PAIR_HEADS or not weights:
        return None
    head = PAIR_HEADS[facts["pair_head"]](width)
    with loading(name):
        head.load_state_dict(weights)
    return head.eval()
