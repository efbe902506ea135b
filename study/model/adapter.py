"""Any transformers masked LM as an encoder and a token head, each of which runs transformers' own code.

It attends to whole rows only. transformers' models differ in what they make of any other mask, and some,
such as ModernBERT, drop their own window for it.
"""

import copy
import inspect
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from study.model.encoder import Shape, attention_for_any_shape
from study.model.protocol import AnyEncoder

_NOT_ARCHITECTURE = ("_name_or_path", "architectures", "dtype", "transformers_version", "pretraining")
_UNLIMITED = 2**20


class HuggingFaceEncoder(AnyEncoder):
    def __init__(self, model: Any) -> None:
        """`model` is a base model, such as `RobertaModel`."""
        super().__init__()
        self.model, config = model, model.config
        takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
        self.token_types = takes_types and getattr(config, "type_vocab_size", 2) > 1
        self.source = {"transformers": architecture(config)}
        # RoBERTa counts positions from past its padding's id.
        table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        positions = getattr(config, "max_position_embeddings", None) or _UNLIMITED
        self.shape = Shape(
            vocab_size=len(self.words),
            layers=getattr(config, "num_hidden_layers", 1),
            hidden_size=config.hidden_size,
            heads=getattr(config, "num_attention_heads", 1),
            ffn_size=getattr(config, "intermediate_size", 4 * config.hidden_size),
            embedding_size=self.words.shape[1],
            max_positions=positions - (0 if padding is None else padding + 1),
            classic=True,
        )

    @property
    def words(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def hidden_matrices(self) -> dict[Tensor, int]:
        gated = (each.weight for name, each in self.named_modules() if name.endswith("mlp.Wi"))
        return super().hidden_matrices() | dict.fromkeys(gated, 2)

    def states(self, ids: Tensor, types: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        given = {"token_type_ids": types} if self.token_types else {}
        with attention_for_any_shape():
            return self.model(input_ids=ids, attention_mask=mask[:, 0].long(), **given).last_hidden_state


class HuggingFaceHead(nn.Module):
    """A masked LM without its base model. Heads have no common name, so the whole class is run on states."""

    def __init__(self, masked_lm: Any) -> None:
        super().__init__()
        self.rest = copy.copy(masked_lm)
        self.rest._modules = dict(masked_lm._modules)
        base = self.rest._modules.pop(masked_lm.base_model_prefix)
        vars(self.rest)[masked_lm.base_model_prefix] = _PassThrough(base)

    def forward(self, states: Tensor, words: Tensor) -> Tensor:
        """[..., width] states to [..., vocabulary] logits. It has its own tie to the `words`, or none."""
        logits = self.rest(input_ids=states.reshape(1, -1, states.shape[-1])).logits
        return logits.reshape(*states.shape[:-1], logits.shape[-1]).float()


class _Output(NamedTuple):
    last_hidden_state: Tensor
    hidden_states: None = None
    attentions: None = None
    global_attentions: None = None  # Longformer
    entity_last_hidden_state: None = None  # LUKE
    entity_hidden_states: None = None


class _PassThrough:
    """Stands in for a base model, and gives the input as its states."""

    def __init__(self, base: nn.Module) -> None:
        self.embeddings = getattr(base, "embeddings", None)  # DeBERTa's head reads them

    def __call__(self, input_ids: Tensor, *others: Any, **options: Any) -> _Output:
        return _Output(input_ids)


def take_apart(masked_lm: Any) -> tuple[HuggingFaceEncoder, HuggingFaceHead]:
    return HuggingFaceEncoder(masked_lm.base_model), HuggingFaceHead(masked_lm)


@torch.no_grad()
def comes_apart(masked_lm: Any) -> bool:
    """Whether the two parts give the logits of the whole, on a padded pair of rows."""
    attended = torch.arange(12) < torch.tensor([[12], [9]])
    ids = torch.where(attended, torch.arange(5, 17), masked_lm.config.pad_token_id or 0)
    try:
        encoder, head = take_apart(masked_lm.eval())
        states = encoder(ids, torch.zeros_like(ids), attended)
        whole = masked_lm(input_ids=ids, attention_mask=attended.long()).logits
        torch.testing.assert_close(head(states[attended], encoder.words), whole[attended], rtol=0, atol=1e-2)
    except Exception:  # each class that needs other inputs fails in its own way
        return False
    return states.shape[-1] == encoder.shape.hidden_size


def architecture(config: Any) -> dict[str, Any]:
    """A transformers config as JSON, without what only describes one checkpoint."""
    values = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in values.items() if key not in _NOT_ARCHITECTURE}


def fresh_masked_lm(values: Mapping[str, Any], dropout: float) -> Any:
    """An `architecture` at transformers' own first weights, with every rate of dropout at `dropout`."""
    from transformers import AutoConfig, AutoModelForMaskedLM

    rates = {key: dropout for key, rate in values.items() if "dropout" in key and isinstance(rate, float)}
    return AutoModelForMaskedLM.from_config(AutoConfig.for_model(**{**values, **rates}), dtype=torch.float32)


def joined_weights(encoder: HuggingFaceEncoder, head: HuggingFaceHead | None) -> dict[str, Tensor]:
    """The parts' weights, under their names in the masked LM."""
    base = encoder.model.state_dict(prefix=f"{encoder.model.base_model_prefix}.")
    return dict(base) | (head.rest.state_dict() if head else {})
