"""The fast path (blocks, chosen slots, the fused loss) against a slow and obvious one."""

import pytest
import torch
from torch.nn import functional

from study.formats.batches import Batches
from study.model.heads import SegmentsHead
from study.training.data import MicroBatches
from study.training.pretrain import build_objective


def plain_loss(objective, examples):
    """One unpadded row at a time, with logits at every position."""
    network, tokens, logits, firsts, means = objective.network, examples.tokens, [], [], []
    for row in range(len(tokens.lengths)):
        at = tokens.row == row
        ids, types, text = (
            torch.from_numpy(each[at]) for each in (examples.masked_ids, tokens.types, tokens.is_text)
        )
        states = network.encoder(ids[None], types[None], torch.ones_like(ids)[None])[0]
        logits.append(network.token_head(states, network.words))
        firsts.append(states[0])
        means.append(torch.stack([states[text & (types == side)].mean(0) for side in (0, 1)]))
    targets = torch.from_numpy(tokens.ids).masked_fill(torch.from_numpy(~examples.is_target), -100)
    loss = functional.cross_entropy(torch.cat(logits), targets)
    head = network.pair_head
    if isinstance(head, SegmentsHead):
        mapped = torch.cat([torch.stack(means)[:, side] @ head.maps[side].T for side in (0, 1)], dim=1)
        u, v = functional.batch_norm(mapped, None, None, training=True).chunk(2, dim=1)
        pair_logits = head.classifier(torch.cat([u, v, u * v], dim=1))
    elif head is not None:
        pair_logits = head.classifier(head.pooler(torch.stack(firsts)).tanh())
    else:
        return loss
    return loss + 3 * functional.cross_entropy(pair_logits, torch.from_numpy(examples.labels))


def gradients(objective, loss):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(objective.parameters()))])


@pytest.fixture
def set_up(tiny_config, tiny_corpus):
    def build(settings):
        config = tiny_config(settings)
        objective, generator = build_objective(config, tiny_corpus), torch.Generator().manual_seed(0)
        for weight in objective.parameters():
            weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
        return objective, MicroBatches(objective, Batches(objective.config, tiny_corpus))

    return build


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective.pair": "sop", "model.pair_head": "cls", "model.shape": "classic"},
        {"objective.pair": "none", "model.sharing": "all", "model.embedding_size": 8},
        {"input.format": "full-sentences"},
    ],
)
def test_the_fast_loss_and_its_gradients_are_the_plain_ones(settings, set_up):
    objective, data = set_up(settings)
    data.block_cost = 5
    assert len(data[0].packed.sizes) > 1
    fast = objective.training_step(data[0], 0)["loss"]
    plain = plain_loss(objective, data.batches.examples(0, data.batches.rows(0)))
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(objective, fast), gradients(objective, plain), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("token", ["mlm", "plm"])
def test_bf16_stays_close_to_fp32(token, set_up):
    objective, data = set_up({"objective.token": token})
    exact = objective.training_step(data[0], 0)["loss"]
    with torch.autocast("cpu", torch.bfloat16):
        rough = objective.training_step(data[0], 0)["loss"]
    assert rough != exact and rough.item() == pytest.approx(exact.item(), rel=0.02)
    assert (
        functional.cosine_similarity(gradients(objective, rough), gradients(objective, exact), dim=0) > 0.95
    )


def test_in_evaluation_the_segments_head_scores_each_pair_alone(set_up):
    head, means = (
        set_up({})[0].network.pair_head,
        torch.randn(50, 2, 16, generator=torch.Generator().manual_seed(0)),
    )
    head.calibrate(means)
    torch.testing.assert_close(head(None, means)[:1], head(None, means[:1]))
    torch.testing.assert_close(head(None, means), head(None, means, torch.ones(50, 1)))
