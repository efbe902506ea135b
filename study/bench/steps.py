"""A bare training step, ours and that of transformers' BERT or ModernBERT, and the race that times them.

The peers have our size and train on our examples. Contenders take short rounds in turn, so that a machine
whose speed drifts treats them alike.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples
from study.model.adapter import take_apart
from study.model.encoder import attention_for_any_shape
from study.model.network import log_frequencies
from study.model.optimizer import Clipped, adamw_arguments, schedule
from study.model.packed import CPU_BLOCK_COST, GPU_BLOCK_COST, MicroBatch
from study.optimizers.base import optimizer_for
from study.rng import stream_seed
from study.training.data import MicroBatches
from study.training.evaluation import CLOZE_ROWS_AT_ONCE, cloze_examples, cloze_loss, cloze_rows
from study.training.pretrain import build_objective
from study.training.trainer import Diverged, compile_blocks, pick_device, pick_precision

# Does the numbered step, and returns the amount of work in it, such as its non-padding tokens.
Contender = Callable[[int], float]
Name = TypeVar("Name")
WARM_UP_STEPS = 4
IGNORED = -100
STEPS_IN_A_POOL = 4  # one round of a race, so that bucketing changes the order of its rows but not the rows
STEPS_TO_COMPILE = 12
WITHOUT_CUDNN = "sdpa without cuDNN"
CUDNN_MULTIPLE = 64  # of a row's length, since cuDNN plans anew for each shape
PeerRow = tuple[torch.Tensor, ...]  # ids, token types, token labels, pair label


def race(
    contenders: Mapping[Name, Contender],
    seconds: float,
    steps_a_round: int = 4,
    now: Callable[[], float] | None = None,
) -> dict[Name, float]:
    """Each contender's work a second. All do the same steps, in rounds, until `seconds` have passed."""
    for contender in contenders.values():
        for step in range(WARM_UP_STEPS):
            contender(step)
    work, spent = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0.0)
    step, now = WARM_UP_STEPS, now or (cost_clock if torch.get_num_threads() == 1 else clock)
    while sum(spent.values()) < seconds:
        for name, contender in contenders.items():
            start = now()
            work[name] += sum(map(contender, range(step, step + steps_a_round)))
            spent[name] += now() - start
        step += steps_a_round
    return {name: work[name] / spent[name] for name in contenders}


def clock() -> float:
    """The time that passes, read once the GPU has done what is queued."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def cost_clock() -> float:
    """Processor time, which other work on the machine disturbs less. On a GPU, the time that passes."""
    return clock() if torch.cuda.is_initialized() else time.process_time()


def autocast(config: Config) -> torch.autocast:
    return torch.autocast(pick_device(config).type, torch.bfloat16, enabled=pick_precision(config) == "bf16")


def _update(optimizer: Clipped, step: int, config: Config) -> None:
    """Moves the weights at the schedule's rates, from its start again if a race outlasts it."""
    steps = max(step_count(config), 1)
    for group in optimizer.param_groups:
        peak = group.setdefault("initial_lr", group["lr"])
        group["lr"] = peak * schedule(step % steps, steps, config.train)
    optimizer.step()
    optimizer.zero_grad()


class OurStep:
    """Our whole training step, from building the batch to updating the weights, without Lightning's loop."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.config, self.device = config, pick_device(config)
        self.objective = build_objective(config, corpus).to(self.device)
        compile_blocks(self.objective.network.encoder, config)
        self.data = MicroBatches(self.objective, Batches(config, corpus))
        self.data.block_cost = CPU_BLOCK_COST if self.device.type == "cpu" else GPU_BLOCK_COST
        self.optimizer = optimizer_for(self.objective, config)

    def __call__(self, step: int) -> float:
        return self.train_on(self.batches(step))

    def batches(self, step: int) -> list[MicroBatch]:
        parts = self.config.runtime.accumulate
        return [self.data[step * parts + part] for part in range(parts)]

    def train_on(self, batches: list[MicroBatch]) -> float:
        for batch in batches:
            with autocast(self.config):
                loss = self.objective.training_step(batch.to(self.device), 0)["loss"]
            loss.backward()
        _update(self.optimizer, batches[0].step, self.config)
        return batches[0].totals["tokens"]

    def cloze_loss(self, split: str, count: int) -> float:
        return cloze_loss(self.objective.eval(), self.data.batches.corpus, split, count).value


def peer_model(name: str, config: Config, corpus: Corpus, *, pair_loss: bool = True) -> Any:
    """A peer at our size, and at the first weights of the config's seed."""
    import transformers

    torch.manual_seed(stream_seed(config.seed, "weights"))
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
        kind = transformers.BertForPreTraining if pair_loss else transformers.BertForMaskedLM
        return kind(transformers.BertConfig(**size, **dropout, intermediate_size=ffn))
    settings = transformers.ModernBertConfig(
        **size,
        **dict.fromkeys(("embedding_dropout", "attention_dropout", "mlp_dropout"), model.dropout),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep),
        # Its gated block has three matrices, so two thirds is the same size.
        intermediate_size=8 * (ffn // 12),
        global_attn_every_n_layers=1,
        sparse_prediction=True,
    )
    peer = transformers.ModernBertForMaskedLM(settings)
    if name == "modernbert-unigram":
        peer.decoder.bias.data.copy_(torch.from_numpy(log_frequencies(corpus.token_counts)))
    return peer


def attention_kernels(config: Config) -> list[str]:
    """Those that a peer can use on this device."""
    from transformers import utils

    if pick_device(config).type == "cpu":
        return ["sdpa"]
    flash = [each for each in (2, 3) if getattr(utils, f"is_flash_attn_{each}_available")()]
    return [
        "sdpa",
        WITHOUT_CUDNN,
        *(f"flash_attention_{n}" for n in flash if pick_precision(config) == "bf16"),
    ]


class PeerStep:
    """A whole step on rows padded to the batch's longest. Peers get our masking code, which is the quicker.

    `tuned` compiles the model, and batches rows of similar length as transformers' `group_by_length` does.
    Where there are several attention kernels, a short race picks the peer's quickest.
    """

    def __init__(
        self, name: str, config: Config, corpus: Corpus, *, tuned: bool = False, pair_loss: bool = True
    ) -> None:
        self.name, self.corpus, self.tuned, self.device = name, corpus, tuned, pick_device(config)
        self.pair_loss = name == "bert" and pair_loss
        self.forward = self.model = peer_model(name, config, corpus, pair_loss=pair_loss).to(self.device)
        self._begin(config)
        self.kernel, *others = attention_kernels(config)
        if others:
            rates = race({each: partial(self._step_with, each) for each in (self.kernel, *others)}, 1)
            self._use(max(rates, key=rates.__getitem__))
        if tuned:
            self.forward = torch.compile(self.model, dynamic=True)

    def compiled(self) -> Self:
        """Takes the first few steps, on whose shapes it compiles, so that they are not timed."""
        for step in range(STEPS_TO_COMPILE):
            self(step)
        return self

    def restarted(self, config: Config) -> Self:
        """Goes back to the start, under another seed, rate or budget. It stays compiled."""
        self.model.load_state_dict(
            peer_model(self.name, config, self.corpus, pair_loss=self.pair_loss).state_dict()
        )
        self._begin(config)
        return self

    def __call__(self, step: int) -> float:
        rows = self._pool(step // STEPS_IN_A_POOL)[step % STEPS_IN_A_POOL] if self.tuned else self._rows(step)
        for part in _cut(rows, self.config.runtime.accumulate):
            with (
                autocast(self.config),
                attention_for_any_shape() if self.kernel == WITHOUT_CUDNN else nullcontext(),
            ):
                loss = self.forward(**self._collate(part)).loss
            loss.backward()
        _update(self.optimizer, step, self.config)
        return sum(len(row[0]) for row in rows)

    @torch.no_grad()
    def cloze_loss(self, split: str, count: int) -> float:
        """The held-out MLM loss, on the rows and targets of our own cloze set."""
        corpus, (encoder, head), total = self.corpus, take_apart(self.model.eval()), 0.0
        rows, positions = cloze_rows(corpus, split, count, self.config.input.max_length)
        held_out = _as_rows(cloze_examples(corpus, split, rows, positions))
        for part in _cut(held_out, -(-count // CLOZE_ROWS_AT_ONCE)):
            inputs = self._collate(part)
            ids, labels = inputs["input_ids"], inputs["labels"]
            states = encoder(ids, torch.zeros_like(ids), inputs["attention_mask"])[labels != IGNORED]
            logits = head(states, encoder.words)
            total += functional.cross_entropy(logits, labels[labels != IGNORED], reduction="sum").item()
        if not np.isfinite(total):
            raise Diverged(f"the {split} loss became NaN or infinite")
        return total / count

    def _begin(self, config: Config) -> None:
        self.config, self.batches = config, Batches(config, self.corpus)
        adamw = torch.optim.AdamW(**adamw_arguments(self.model.train().parameters(), config.train))
        self.optimizer = Clipped(self.model, [adamw], config.train.clip)
        self._pool = lru_cache(maxsize=1)(self._sorted_pool)

    def _use(self, kernel: str) -> None:
        self.kernel = kernel
        self.model.set_attn_implementation("sdpa" if kernel == WITHOUT_CUDNN else kernel)

    def _step_with(self, kernel: str, step: int) -> float:
        self._use(kernel)
        return self(step)

    def _rows(self, step: int) -> list[PeerRow]:
        return _as_rows(self.batches.examples(step, self.batches.rows(step)))

    def _sorted_pool(self, pool: int) -> list[list[PeerRow]]:
        steps = range(pool * STEPS_IN_A_POOL, (pool + 1) * STEPS_IN_A_POOL)
        rows = sorted((row for step in steps for row in self._rows(step)), key=lambda row: len(row[0]))
        return _cut(rows, STEPS_IN_A_POOL)

    def _collate(self, rows: list[PeerRow]) -> dict[str, torch.Tensor]:
        ids, types, targets, labels = zip(*rows, strict=True)
        longest, plans = max(map(len, ids)), self.kernel == "sdpa" and self.device.type == "cuda"
        width = min(longest + -longest % CUDNN_MULTIPLE, self.config.input.max_length) if plans else longest

        def padded(column: Any, filler: int) -> torch.Tensor:
            return functional.pad(
                pad_sequence(list(column), True, filler), (0, width - longest), value=filler
            )

        inputs = {
            "input_ids": padded(ids, self.corpus.special.pad),
            "attention_mask": padded(map(torch.ones_like, ids), 0),
            "labels": padded(targets, IGNORED),
            **({"token_type_ids": padded(types, 0)} if self.name == "bert" else {}),
            **({"next_sentence_label": torch.stack(labels)} if self.pair_loss else {}),
        }
        return {key: value.to(self.device, non_blocking=True) for key, value in inputs.items()}


def _as_rows(examples: Examples) -> list[PeerRow]:
    tokens, lengths = examples.tokens, examples.tokens.lengths.tolist()
    columns = (examples.masked_ids, tokens.types, np.where(examples.is_target, tokens.ids, IGNORED))
    labels = torch.tensor([0] * len(lengths) if examples.labels is None else examples.labels)
    return list(zip(*(torch.from_numpy(each).long().split(lengths) for each in columns), labels, strict=True))


def _cut(rows: list[PeerRow], parts: int) -> list[list[PeerRow]]:
    return [rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts)]
