import dataclasses

import numpy as np
import pytest
import torch

from study.formats.batches import Batches
from study.formats.examples import Examples, Tokens
from study.formats.views import attention_masks, permuted_view
from study.model.packed import pack
from study.training.pretrain import build_objective
from tests.tiny import SPECIAL


def in_order_3_2_4_1(targets):
    places = np.arange(4)
    tokens = Tokens(places + 10, 0 * places, 0 * places, places, places, np.array([4]))
    return Examples(tokens, np.isin(places + 1, targets), tokens.ids, order=np.array([4, 2, 1, 3]))


def masks_given_to_the_encoder(examples):
    packed = pack(examples, permuted_view(examples), SPECIAL)
    allowed = packed.blocks()[0][1][0].int()
    return allowed[packed.target_slots].tolist(), allowed[:4].tolist()


def test_order_3_2_4_1_with_every_position_a_target():
    examples = in_order_3_2_4_1([1, 2, 3, 4])
    query = [[0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]]
    content = [[1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 1, 1]]
    assert masks_given_to_the_encoder(examples) == (query, content)
    assert [mask.astype(int).tolist() for mask in attention_masks(permuted_view(examples).ranks)] == [
        query,
        content,
    ]


def test_order_3_2_4_1_with_partial_prediction():
    query, content = masks_given_to_the_encoder(in_order_3_2_4_1([4, 1]))
    assert query == [[0, 1, 1, 1], [0, 1, 1, 0]]
    assert content == [[1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 0], [0, 1, 1, 1]]


@pytest.fixture(params=["compact", "classic"])
def objective(request, tiny_config, tiny_corpus):
    config = tiny_config({"objective.token": "plm", "model.layers": 3, "model.shape": request.param})
    built = build_objective(config, tiny_corpus).eval()
    generator = torch.Generator().manual_seed(0)
    for weight in built.parameters():  # large weights, so that a leak would be large too
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    return built


@torch.no_grad()
def logits_of(objective, examples):
    packed = pack(examples, objective.view(examples), SPECIAL)
    return objective.network.token_head(objective(packed, packed.target_slots), objective.network.words)


def with_another_token(examples, at):
    ids = examples.tokens.ids.copy()
    ids[at] = 50 if ids[at] != 50 else 51
    return dataclasses.replace(examples, tokens=dataclasses.replace(examples.tokens, ids=ids))


def test_three_layers_leak_no_target_to_itself_or_to_earlier_ranks(objective, tiny_corpus):
    batches = Batches(objective.config, tiny_corpus)
    examples = batches.examples(0, batches.rows(0))
    targets = np.flatnonzero(examples.is_target)
    ranks, row = permuted_view(examples).ranks[targets], examples.tokens.row[targets]
    before = logits_of(objective, examples)
    for index, at in enumerate(targets[:30]):
        moved = (logits_of(objective, with_another_token(examples, at)) != before).any(1).numpy()
        assert np.array_equal(moved, (row == row[index]) & (ranks > ranks[index]))


def test_a_target_that_may_see_nothing_learns_nothing_and_stays_finite(objective):
    examples = in_order_3_2_4_1([1, 2, 3, 4])
    before = logits_of(objective, examples)
    for at in range(4):
        assert torch.equal(logits_of(objective, with_another_token(examples, at))[2], before[2])
    packed = pack(examples, permuted_view(examples), SPECIAL)
    objective(packed).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in objective.network.encoder.parameters())


def test_the_query_stream_knows_which_position_it_predicts(objective):
    """Either target, when ranked first, sees the same context; only its position tells them apart."""
    one_first = dataclasses.replace(in_order_3_2_4_1([4, 1]), order=np.arange(4))
    assert not torch.allclose(
        logits_of(objective, one_first)[0], logits_of(objective, in_order_3_2_4_1([4, 1]))[1]
    )
