"""transformers' BERT and ModernBERT at our size, trained on our examples."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from study.bench.timing import autocast
from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.training.trainer import pick_device

IGNORED = -100
STEPS_IN_A_POOL = 4  # one round of a race, so that bucketing changes the order of its rows but not the rows
PeerRow = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # ids, token types, token labels, pair label


def peer_model(name: str, config: Config, corpus: Corpus) -> Any:
    import transformers

    model, special = config.model, corpus.special
    size = {
        "vocab_size": corpus.vocab_size,
        "hidden_size": model.hidden_size,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "max_position_embeddings": config.input.max_length,
        "pad_token_id": special.pad,
        "attn_implementation": "sdpa",
    }
    ffn = model.ffn_multiple * model.hidden_size
    if name == "bert":
        dropout = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), model.dropout)
        return transformers.BertForPreTraining(
            transformers.BertConfig(**size, **dropout, intermediate_size=ffn)
        )
    settings = transformers.ModernBertConfig(
        **size,
        **dict.fromkeys(("embedding_dropout", "attention_dropout", "mlp_dropout"), model.dropout),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep),
        intermediate_size=8
        * (ffn // 12),  # its gated block has three matrices, so two thirds is the same size
        global_attn_every_n_layers=1,
        sparse_prediction=True,
    )
    return transformers.ModernBertForMaskedLM(settings)


class PeerStep:
    """A whole step on rows padded to the batch's longest. Peers get our masking code, which is the quicker.

    `tuned` compiles the model, and batches rows of similar length as the stock length-grouped sampler does.
    """

    def __init__(self, name: str, config: Config, corpus: Corpus, *, tuned: bool = False) -> None:
        self.name, self.config, self.tuned, self.pad = name, config, tuned, corpus.special.pad
        self.device, self.batches = pick_device(config), Batches(config, corpus)
        self.model = peer_model(name, config, corpus).to(self.device).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.forward = torch.compile(self.model, dynamic=True) if tuned else self.model
        self._pool = lru_cache(maxsize=1)(self._sorted_pool)

    def __call__(self, step: int) -> float:
        rows = self._pool(step // STEPS_IN_A_POOL)[step % STEPS_IN_A_POOL] if self.tuned else self._rows(step)
        for part in _cut(rows, self.config.runtime.accumulate):
            with autocast(self.config):
                loss = self.forward(**self._collate(part)).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return sum(len(row[0]) for row in rows)

    def _rows(self, step: int) -> list[PeerRow]:
        examples = self.batches.examples(step, self.batches.rows(step))
        tokens = examples.tokens
        columns = (examples.masked_ids, tokens.types, np.where(examples.is_target, tokens.ids, IGNORED))
        ids, types, targets = (np.split(column, tokens.row_starts[1:]) for column in columns)
        labels = [0] * len(ids) if examples.labels is None else examples.labels.tolist()
        return list(zip(ids, types, targets, labels, strict=True))

    def _sorted_pool(self, pool: int) -> list[list[PeerRow]]:
        steps = range(pool * STEPS_IN_A_POOL, (pool + 1) * STEPS_IN_A_POOL)
        rows = sorted((row for step in steps for row in self._rows(step)), key=lambda row: len(row[0]))
        return _cut(rows, STEPS_IN_A_POOL)

    def _collate(self, rows: list[PeerRow]) -> dict[str, torch.Tensor]:
        ids, types, targets, labels = zip(*rows, strict=True)
        lengths = np.array([len(row) for row in ids])
        real = np.arange(lengths.max()) < lengths[:, None]

        def padded(column: tuple[np.ndarray, ...], filler: int) -> np.ndarray:
            table = np.full(real.shape, filler)
            table[real] = np.concatenate(column)
            return table

        inputs = {
            "input_ids": padded(ids, self.pad),
            "attention_mask": real * 1,
            "labels": padded(targets, IGNORED),
        }
        if self.name == "bert":
            inputs |= {"token_type_ids": padded(types, 0), "next_sentence_label": np.array(labels)}
        return {key: torch.from_numpy(value).to(self.device) for key, value in inputs.items()}


def _cut(rows: list[PeerRow], parts: int) -> list[list[PeerRow]]:
    return [rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts)]
