"""What would go wrong on a GPU, shown without one."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.nn import functional

from study.bench.steps import PeerStep
from study.formats.batches import Batches
from study.model.adapter import HuggingFaceEncoder
from study.model.encoder import Attention, Embeddings, FeedForward
from study.model.packed import GPU_BLOCK_COST
from study.training.data import MicroBatches
from study.training.pretrain import build_objective


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.embedding_size": 8},
        {"model.embedding_size": 8, "model.shape": "classic"},
        {"objective.token": "rtd"},  # its generator is narrower than the embeddings that it shares
    ],
)
def test_under_bf16_the_residual_stream_stays_in_fp32(settings, tiny_config, tiny_corpus):
    objective, seen = build_objective(tiny_config(settings), tiny_corpus), {"stream": set(), "qkv": set()}
    for name, module in objective.named_modules():
        if isinstance(module, Embeddings | Attention | FeedForward) or name.endswith("qkv"):
            found = seen["qkv" if name.endswith("qkv") else "stream"]
            module.register_forward_hook(lambda _, __, output, found=found: found.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        objective.training_step(MicroBatches(objective, Batches(objective.config, tiny_corpus))[0], 0)
    assert seen == {"stream": {torch.float32}, "qkv": {torch.bfloat16}}


@pytest.fixture
def attention_calls(monkeypatch):
    """The shapes that torch's attention meets, and the kernels that a GPU would then choose from."""
    calls, attend = SimpleNamespace(shapes=set(), kernels=set()), functional.scaled_dot_product_attention

    def watched(query, *rest, **options):
        cuda = torch.backends.cuda
        calls.shapes.add(query.shape)
        calls.kernels.add((cuda.cudnn_sdp_enabled(), cuda.mem_efficient_sdp_enabled()))
        return attend(query, *rest, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", watched)
    return calls


def test_no_shape_of_a_run_meets_the_kernel_that_plans_for_each(attention_calls, tiny_config, tiny_corpus):
    objective = build_objective(tiny_config(), tiny_corpus)
    data = MicroBatches(objective, Batches(objective.config, tiny_corpus))
    data.block_cost = GPU_BLOCK_COST
    with torch.autocast("cpu", torch.bfloat16):
        for step in range(len(data)):
            objective.training_step(data[step], 0)
    assert len(attention_calls.shapes) > 1 and attention_calls.kernels == {(False, True)}
    assert torch.backends.cuda.cudnn_sdp_enabled(), "the choice must not outlast the call"


@pytest.mark.parametrize("user", ["fine-tuning", "stock states", "peer"])
def test_nor_does_any_other_use_of_attention(user, attention_calls, tiny_config, tiny_corpus):
    ids, peer = torch.arange(5, 25)[None], PeerStep("bert", tiny_config(), tiny_corpus, pair_loss=False)
    assert isinstance(peer.model, transformers.BertForMaskedLM)
    ours = build_objective(tiny_config({"model.dropout": 0.1}), tiny_corpus).network.encoder
    {
        "fine-tuning": lambda: ours(ids, 0 * ids, ids > 0),
        "stock states": lambda: HuggingFaceEncoder(peer.model.bert)(ids, 0 * ids, ids > 0),
        "peer": lambda: peer(0),
    }[user]()
    assert attention_calls.kernels == {(False, True)}
