"""What would go wrong on a GPU, shown without one."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.nn import functional

from study import registry
from study.bench.steps import PeerStep
from study.bench.text import generated_corpus
from study.formats.batches import Batches
from study.model.adapter import HuggingFaceEncoder
from study.model.encoder import Attention, Embeddings, FeedForward
from study.model.packed import GPU_BLOCK_COST
from study.optimizers import muon
from study.training.data import MicroBatches
from study.training.pretrain import build_objective
from tests.probes.builders import jolt
from tests.tiny import make_config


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
    """The biases that torch's attention meets, and the kernels that a GPU would then choose from."""
    calls, attend = SimpleNamespace(biases=[], kernels=set()), functional.scaled_dot_product_attention

    def watched(query, key, value, attn_mask=None, *rest, **options):
        cuda = torch.backends.cuda
        calls.biases.append(attn_mask)
        calls.kernels.add((cuda.cudnn_sdp_enabled(), cuda.mem_efficient_sdp_enabled()))
        return attend(query, key, value, attn_mask, *rest, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", watched)
    return calls


def on_a_gpu(objective, corpus):
    data = MicroBatches(objective, Batches(objective.config, corpus))
    data.block_cost = GPU_BLOCK_COST
    return data


@pytest.mark.parametrize("token", ["mlm", "plm"])
@pytest.mark.parametrize("name", registry.built_in(registry.FORMAT))
def test_at_base_no_padding_meets_a_product_and_attention_meets_few_shapes(name, token, long_rows):
    config = make_config({"scale": "base", "input.format": name, "objective.token": token})
    data = on_a_gpu(registry.get(registry.TOKEN, token).load().without_weights(config), long_rows)
    found = [data[index].packed for index in range(4 * config.runtime.accumulate)]
    for each in found:
        assert len(each.ids) == each.token_count + len(each.target_ids) * (token == "plm")
    shapes = [size for each in found for size in each.sizes]
    assert len(shapes) == len(found) and len(set(shapes)) <= 6
    assert sum(rows * length for rows, length, _ in shapes) < 1.4 * sum(len(each.ids) for each in found)


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    return generated_corpus(tmp_path_factory.mktemp("generated"), documents=600, vocab_size=300)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective.token": "plm", "input.format": "sentence-pair"},
        {"objective.token": "plm", "model.shape": "modern", "model.window": 3},
        {"objective.token": "clm", "objective.pair": "contrastive"},
        {"objective.token": "rtd", "model.shape": "classic"},
    ],
)
def test_rows_that_share_a_line_give_the_loss_and_gradients_of_padded_ones(
    settings, tiny_config, tiny_corpus
):
    objective, results = build_objective(tiny_config(settings), tiny_corpus), []
    with torch.no_grad():
        jolt(objective).train()
    padded, shared = (
        MicroBatches(objective, Batches(objective.config, tiny_corpus)),
        on_a_gpu(objective, tiny_corpus),
    )
    assert shared[0].packed.sizes[0][0] < len(shared[0].groups) and padded[0].packed.padding
    for data in (padded, shared):
        loss = objective.training_step(data[0], 0)["loss"]
        results.append(
            torch.cat([loss[None], *map(torch.flatten, torch.autograd.grad(loss, objective.parameters()))])
        )
    assert (results[0] - results[1]).norm() < 1e-4 * results[0][1:].norm()


def test_a_run_may_use_cudnn_and_casts_its_bias_once(attention_calls, tiny_config, tiny_corpus):
    objective = build_objective(tiny_config({"model.layers": 3}), tiny_corpus)
    with torch.autocast("cpu", torch.bfloat16):
        objective.training_step(on_a_gpu(objective, tiny_corpus)[0], 0)
    first, *others = attention_calls.biases
    assert first.dtype == torch.bfloat16 and [each is first for each in others] == [True, True]
    assert attention_calls.kernels == {(True, True)}


@pytest.mark.parametrize(
    ("device", "precision", "has_bf16", "in_bf16"),
    [
        ("cuda", "auto", True, True),
        ("cuda", "auto", False, False),
        ("cuda", "fp32", True, False),
        ("cpu", "bf16", True, False),
    ],
)
def test_muon_uses_bf16_on_a_gpu_that_trains_in_it(device, precision, has_bf16, in_bf16, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert (muon.working_type(torch.device(device), precision) == torch.bfloat16) == in_bf16


def test_muon_in_bf16_takes_nearly_the_same_step(monkeypatch):
    gradient, steps = torch.randn(16, 48, generator=torch.Generator().manual_seed(0)), []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(muon, "working_type", lambda *given, dtype=dtype: dtype)
        steps.append(weight := torch.zeros(16, 48))
        weight.grad = gradient
        muon.StackedMuon({weight: 1}, 0.01, 0, "auto").step()
    assert 1e-3 < (steps[0] - steps[1]).norm() / steps[0].norm() < 0.05


def test_another_encoder_than_ours_gets_padded_rows(tiny_config, tiny_corpus):
    transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2).save_pretrained(
        "bert"
    )
    config = make_config({"model.config": "bert", "input.max_length": 48, "train.tokens_per_step": 600})
    objective = build_objective(config, tiny_corpus)
    assert objective.training_step(on_a_gpu(objective, tiny_corpus)[0], 0)["loss"].isfinite()


def test_under_bf16_the_contrastive_loss_is_that_of_fp32(tiny_config, tiny_corpus):
    pair = build_objective(tiny_config({"objective.pair": "contrastive"}), tiny_corpus).pair
    encoded = SimpleNamespace(means=torch.randn(8, 2, 16), groups=None)
    expected = pair.losses(encoded)["pair_loss"].total
    with torch.autocast("cpu", torch.bfloat16):
        assert pair.losses(encoded)["pair_loss"].total.equal(expected)


@pytest.mark.parametrize("user", ["fine-tuning", "transformers"])
def test_rows_of_any_length_avoid_the_kernel_that_plans_for_each(
    user, attention_calls, tiny_config, tiny_corpus
):
    ids, peer = torch.arange(5, 25)[None], PeerStep("bert", tiny_config(), tiny_corpus, pair_loss=False)
    assert isinstance(peer.model, transformers.BertForMaskedLM)
    ours = build_objective(tiny_config({"model.dropout": 0.1}), tiny_corpus).network.encoder
    {
        "fine-tuning": lambda: ours(ids, 0 * ids, ids > 0),
        "transformers": lambda: HuggingFaceEncoder(peer.model.bert)(ids, 0 * ids, ids > 0),
    }[user]()
    assert attention_calls.kernels == {(False, True)}
    assert torch.backends.cuda.cudnn_sdp_enabled(), "the choice must not outlast the call"
