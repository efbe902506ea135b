"""A rank builds its own rows alone, and gets what it would have got from the whole step."""

import dataclasses
from pathlib import Path

import pytest
import torch

from study.errors import StudyError
from study.formats import batches
from study.formats.batches import Batches
from study.training.data import OWN_TARGETS, MicroBatches
from study.training.pretrain import build_objective, pretrain

RANKS, STEP = 3, 41
SHARED = {"runtime.accumulate": 2, "train.pair_groups": 2, "train.tokens_per_step": 1500}


RAREST_OF_THE_STEP = """
import numpy as np
from study.objectives.mlm import MaskedLM

class Rarest(MaskedLM):
    def targets(self, examples):
        return examples.is_target & (examples.tokens.ids >= np.median(examples.tokens.ids))

OBJECTIVE = Rarest
"""
HOOKED_FORMAT = """
from study.formats.full_sentences import FullSentences

class Hooked(FullSentences):
    def on_before_batch_transfer(self, batch, index):
        return batch

FORMAT = Hooked
"""


def micro_batches_of(objective, corpus, rank):
    data = MicroBatches(objective, Batches(objective.config, corpus))
    data.rank, data.world_size = rank, RANKS
    return [data[2 * STEP], data[2 * STEP + 1]]


def whole_step(objective, corpus):
    data = MicroBatches(objective, Batches(objective.config, corpus))
    rows = data.batches.rows(STEP)
    examples = data.batches.examples(STEP, rows)
    examples = dataclasses.replace(examples, is_target=objective.targets(examples))
    totals = data.count(rows, examples)
    return [data.micro_batch(examples, totals, STEP, index, 2 * RANKS) for index in range(2 * RANKS)]


def tensors(batch):
    found = vars(batch.packed) | batch.packed.extra | {"groups": batch.groups}
    return {name: each.tolist() for name, each in found.items() if isinstance(each, torch.Tensor)}


@pytest.mark.parametrize(
    "arm",
    [
        {},
        {"masking.unit": "span", "masking.rate": 0.8, "input.format": "full-sentences"},
        {"masking.unit": "span", "objective.token": "plm", "input.construction": "faithful"},
        {"masking.unit": "n-gram", "masking.schedule": "static", "objective.pair": "three-way"},
        {"masking.unit": "whole-word", "input.format": "sentence-pair"},
        {"objective.token": "clm"},
        {"objective.token": "rtd"},
    ],
)
def test_the_ranks_build_each_token_once(arm, tiny_config, tiny_corpus, monkeypatch):
    objective = build_objective(tiny_config(SHARED | arm), tiny_corpus)
    expected, built, assemble = whole_step(objective, tiny_corpus), [], batches.assemble
    monkeypatch.setattr(batches, "assemble", lambda rows, *rest: built.append(rows) or assemble(rows, *rest))
    ranks = [micro_batches_of(objective, tiny_corpus, rank) for rank in range(RANKS)]
    assert sum(rows.lengths.sum() for rows in built) == expected[0].totals["tokens"]
    added_up = {"predicted_tokens": sum(first.totals[OWN_TARGETS] for first, _ in ranks)}
    for batch in (batch for own in ranks for batch in own):
        assert tensors(batch) == tensors(expected[batch.index])
        assert (batch.totals | added_up).items() >= expected[0].totals.items()


def test_a_plugin_chooses_its_targets_from_the_whole_step(tiny_config, tiny_corpus):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/rarest.py").write_text(RAREST_OF_THE_STEP)
    objective = build_objective(tiny_config(SHARED | {"objective.token": "rarest"}), tiny_corpus)
    expected = whole_step(objective, tiny_corpus)
    for batch in micro_batches_of(objective, tiny_corpus, 1):
        assert (tensors(batch), batch.totals) == (tensors(expected[batch.index]), expected[0].totals)


def test_a_format_with_a_hook_that_would_never_be_called_is_refused(tiny_config, tiny_corpus):
    Path("plugins/formats").mkdir(parents=True)
    Path("plugins/formats/hooked.py").write_text(HOOKED_FORMAT)
    with pytest.raises(StudyError, match="on_before_batch_transfer"):
        pretrain(tiny_config({"input.format": "hooked"}), tiny_corpus, Path("run"))
