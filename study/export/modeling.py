"""The encoder behind transformers' interface. Exports ship this file, with encoder.py and heads.py."""

import contextlib
import dataclasses
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import modeling_outputs as outputs

from study.model.encoder import Encoder, Shape
from study.model.heads import TokenHead


class AblationConfig(PreTrainedConfig):
    """Holds the fields of `Shape`."""

    model_type = "ablation-encoder"
    attribute_map = {"num_hidden_layers": "layers", "num_attention_heads": "heads"}


class _WithEncoder(PreTrainedModel):
    config_class = AblationConfig
    _keys_to_ignore_on_load_unexpected = [r"token_head\."]

    def __init__(self, config: AblationConfig) -> None:
        super().__init__(config)
        fields = dataclasses.fields(Shape)
        self.encoder = Encoder(Shape(**{field.name: getattr(config, field.name) for field in fields}))
        self._add_head(config)
        self.post_init()

    def _add_head(self, config: AblationConfig) -> None:
        pass

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.embeddings.words

    def _states(
        self, ids: Tensor, mask: Tensor | None, types: Tensor | None, every_layer: bool | None
    ) -> tuple[Tensor, tuple[Tensor, ...] | None]:
        """The last states and, if asked for, the embeddings' and each layer's, which end in the last."""
        if not (self.config.output_hidden_states if every_layer is None else every_layer):
            return self._last_states(ids, mask, types), None
        found: list[Tensor] = []
        with contextlib.ExitStack() as hooks:
            for module in (self.encoder.embeddings, *getattr(self.encoder, "feed_forwards", ())):
                hooks.enter_context(
                    module.register_forward_hook(lambda _, given, states: found.append(states))
                )
            last = self._last_states(ids, mask, types)
        return last, (*(states.view_as(last) for states in found[:-1]), last)

    def _last_states(self, ids: Tensor, mask: Tensor | None, types: Tensor | None) -> Tensor:
        shape = self.encoder.shape
        if shape.longest_row and ids.shape[1] > shape.longest_row:
            raise ValueError(
                f"A row of {ids.shape[1]} tokens is past the {shape.max_positions} learned positions."
            )
        types = torch.zeros_like(ids) if types is None else types
        return self.encoder(ids, types, torch.ones_like(ids) if mask is None else mask)


class AblationModel(_WithEncoder):
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
    ) -> Any:
        states, layers = self._states(input_ids, attention_mask, token_type_ids, output_hidden_states)
        output = outputs.BaseModelOutput(last_hidden_state=states, hidden_states=layers)
        return output.to_tuple() if return_dict is False else output


class _WithLabels(_WithEncoder):
    """A head that gives logits, and with `labels` a loss."""

    _output: type

    def _logits(self, states: Tensor, mask: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
    ) -> Any:
        states, layers = self._states(input_ids, attention_mask, token_type_ids, output_hidden_states)
        logits = self._logits(states, attention_mask)
        loss = None if labels is None else self._loss(logits, labels)
        output = self._output(loss=loss, logits=logits, hidden_states=layers)
        return output.to_tuple() if return_dict is False else output


class AblationForMaskedLM(_WithLabels):
    _output = outputs.MaskedLMOutput

    def _add_head(self, config: AblationConfig) -> None:
        self.token_head = TokenHead(self.encoder.shape)

    def _logits(self, states: Tensor, mask: Tensor | None) -> Tensor:
        return self.token_head(states, self.get_input_embeddings().weight)


class AblationForTokenClassification(_WithLabels):
    _output = outputs.TokenClassifierOutput

    def _add_head(self, config: AblationConfig) -> None:
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)

    def _logits(self, states: Tensor, mask: Tensor | None) -> Tensor:
        return self.classifier(self.dropout(states))


class AblationForSequenceClassification(AblationForTokenClassification):
    """Classifies the mean of a row's states, since most objectives leave [CLS] untrained."""

    _output = outputs.SequenceClassifierOutput

    def _logits(self, states: Tensor, mask: Tensor | None) -> Tensor:
        real = torch.ones_like(states[..., :1]) if mask is None else mask[..., None].to(states.dtype)
        return self.classifier(self.dropout((states * real).sum(1) / real.sum(1)))

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """transformers' own, which also knows regression and several labels a row."""
        return self.loss_function(labels, logits.float(), self.config)


class AblationForQuestionAnswering(_WithEncoder):
    def _add_head(self, config: AblationConfig) -> None:
        self.qa_outputs = nn.Linear(config.hidden_size, 2)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
    ) -> Any:
        states, layers = self._states(input_ids, attention_mask, token_type_ids, output_hidden_states)
        start, end = (each.contiguous() for each in self.qa_outputs(states).unbind(-1))
        loss = self.loss_function(start, end, start_positions, end_positions)  # None without positions
        output = outputs.QuestionAnsweringModelOutput(loss, start, end, layers)
        return output.to_tuple() if return_dict is False else output
