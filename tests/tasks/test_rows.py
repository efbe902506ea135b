import itertools

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models

from study.config.finetune import FinetuneSettings, TaskSettings
from study.tasks.base import Example
from study.tasks.heads import Head, RegressionHead, SpanHead, collate, log_losses, shuffled_batches
from study.tasks.race import Race
from study.tasks.rows import Item, Layout, Row
from tests.tasks.builders import CLS, SEP, layout, words


def test_a_pair_is_trimmed_as_bert_trims_it():
    for max_length, first, second in itertools.product((8, 9), range(9), range(9)):
        a, b = list(range(10, 10 + first)), list(range(20, 20 + second))
        row = layout(max_length).pair(a, b)
        while len(a) + len(b) > max_length - 3:
            (a if len(a) > len(b) else b).pop()
        assert row == ([CLS, *a, SEP, *b, SEP], len(a) + 2)


def test_an_accent_gives_the_same_tokens_composed_or_not():
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "caf\u00e9": 7}, "[UNK]"))
    tokens = Layout(tokenizer, CLS, SEP, 8, 4).tokens(["caf\u00e9", "cafe\u0301"])
    assert list(tokens.values()) == [[7], [7]]


def test_race_fills_every_blank_and_keeps_the_end_of_a_long_question():
    options = ("good", "bad", "gold", "w9")
    examples = [
        Example("0", "", ("w0 w1 w2 w3 w4 w5 w6 w7", question, *options), ("C",), "")
        for question in ("_ where _", "w1 w2 w3 w4 where")
    ]
    blanks, long = Race("race", TaskSettings()).encode(examples, layout(11))
    assert words(blanks.rows[1].ids) == "[CLS] w0 w1 w2 w3 w4 [SEP] bad where bad [SEP]"
    assert words(long.rows[2].ids) == "[CLS] w0 w1 w2 w3 [SEP] w3 w4 where gold [SEP]"
    assert long.target == (2,)


def test_a_batch_pads_on_the_right_and_marks_the_second_text():
    items = [Item(0, (layout().pair([7], [8, 9]),), (1,)), Item(1, (layout().single([7]),), (0,))]
    ids, types, mask, targets = (part.tolist() for part in collate(items, 0, torch.device("cpu")))
    assert ids == [[CLS, 7, SEP, 8, 9, SEP], [CLS, 7, SEP, 0, 0, 0]]
    assert types == [[0, 0, 0, 1, 1, 1], [0] * 6]
    assert (mask, targets) == ([[True] * 6, [True] * 3 + [False] * 3], [[1], [0]])


def test_each_epoch_holds_every_item_once_with_little_padding():
    rng = np.random.default_rng(0)
    items = [Item(index, (Row([5] * rng.integers(3, 60), 1),), (0,)) for index in range(1003)]
    batches = list(itertools.islice(shuffled_batches(items, 8, rng), 252))
    for epoch in (batches[:126], batches[126:]):
        assert sorted(item.example for batch in epoch for item in batch) == list(range(1003))
    lengths = [[len(item.rows[0].ids) for item in batch] for batch in batches]
    assert sum(max(each) * len(each) for each in lengths) < 1.05 * sum(map(sum, lengths))
    assert batches[:126] != batches[126:]


def test_the_span_loss_ignores_padding():
    head, states, targets = SpanHead(4), torch.randn(1, 9, 4), torch.tensor([[1, 2]])
    mask = torch.arange(9)[None] < 5
    start, end = head.linear(states[0, :5]).log_softmax(0).T
    assert torch.allclose(head.loss(head(states, mask), targets), -(start[1] + end[2]) / 2)


def test_a_log_loss_goes_by_what_a_head_predicts_and_not_by_how_it_is_trained():
    class Smoothed(Head):
        def loss(self, logits, targets):
            return super().loss(logits / 2, targets)

    def losses(head, target=(1,), logits=(0.0, 0.0, 0.0, 0.0)):
        return log_losses(head, [Item(0, (), target)], [np.array(logits)], 1)

    assert losses(Head()) == losses(Smoothed()) == pytest.approx([np.log(4)])
    assert losses(RegressionHead(4, 4, FinetuneSettings())) is None
    assert losses(Smoothed(), target=(0, 1, 1, 0)) is None
    assert losses(Smoothed(), target=(0,), logits=(0.3,)) is None
