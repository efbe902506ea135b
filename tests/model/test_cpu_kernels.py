"""Our CPU kernels against torch's own. The oneDNN path is switched on here whatever the processor."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from study.formats.batches import Batches
from study.model import cpu_kernels
from study.model.encoder import FeedForward
from study.model.network import shape_of
from study.optimizers.muon import orthogonalise
from study.training.data import MicroBatches
from study.training.pretrain import build_objective


@pytest.fixture
def use_onednn(monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("torch has no oneDNN here")
    monkeypatch.setattr(cpu_kernels, "LEAST_MULTIPLICATIONS", 1)
    return lambda on: monkeypatch.setattr(cpu_kernels, "ONEDNN_IS_FASTER", on)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(128, 8, 24), (77, 24, 8), (1, 8, 8)])
def test_a_layer_gives_torchs_outputs_and_gradients(rows, inputs, outputs, use_onednn):
    use_onednn(True)
    torch.manual_seed(0)
    plain, given = nn.Linear(inputs, outputs), torch.randn(rows, inputs, requires_grad=True)
    cpu_kernels.use_cpu_kernels(fast := nn.Sequential(copy.deepcopy(plain)))
    assert "Product" in fast(given).grad_fn.name()

    def results(layer):
        output = layer(given).relu_()
        return output, torch.autograd.grad(output.square().sum(), [given, *layer.parameters()])

    torch.testing.assert_close(results(fast), results(plain), atol=1e-4, rtol=1e-4)


def test_a_layer_keeps_its_parameters_and_its_hooks(use_onednn):
    use_onednn(True)
    layers, seen = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), []
    layers[1].register_forward_hook(lambda layer, inputs, output: seen.append(output))
    before = dict(layers.named_parameters())
    cpu_kernels.use_cpu_kernels(layers)
    assert all(before[name] is weight for name, weight in layers.named_parameters())
    assert layers(torch.ones(4, 8)) is seen[0]


@pytest.mark.parametrize("token", ["mlm", "plm"])
def test_a_step_with_its_filler_slots_gives_the_plain_gradients(token, use_onednn, tiny_config, tiny_corpus):
    config = tiny_config({"objective.token": token, "train.tokens_per_step": 2500})

    def step(on):
        use_onednn(on)
        objective = build_objective(config, tiny_corpus)
        batch = MicroBatches(objective, Batches(objective.config, tiny_corpus))[0]
        loss = objective.training_step(batch, 0)["loss"]
        return len(batch.packed.ids), (loss, torch.autograd.grad(loss, list(objective.parameters())))

    (rounded, fast), (slots, plain) = step(True), step(False)
    assert rounded > slots and rounded % cpu_kernels.ROW_MULTIPLE == 0
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)


def test_orthogonalising_one_by_one_matches_the_stack(use_onednn):
    matrices, results = torch.randn(3, 16, 48, generator=torch.Generator().manual_seed(0)), []
    for on in (True, False):
        use_onednn(on)
        results.append(orthogonalise(matrices))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


@pytest.fixture
def uses(monkeypatch):
    """One entry for each call of our kernel."""
    torch.set_num_threads(1)
    calls, apply = [], cpu_kernels._ShortAttention.apply
    monkeypatch.setattr(cpu_kernels._ShortAttention, "apply", lambda *given: calls.append(1) or apply(*given))
    return calls


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.heads": 1},
        {"model.heads": 3, "model.hidden_size": 24, "objective.token": "plm"},
        {"model.shape": "classic", "model.heads": 16},
        {"model.shape": "classic", "objective.token": "plm"},
        {"objective.token": "clm", "objective.pair": "contrastive"},
        {"model.shape": "modern", "model.window": 5},
        {"model.shape": "modern", "model.positions": "mixed", "objective.token": "plm"},
    ],
)
def test_short_attention_gives_torchs_loss_and_gradients(
    settings, uses, tiny_config, tiny_corpus, monkeypatch
):
    objective, generator = (
        build_objective(tiny_config(settings), tiny_corpus),
        torch.Generator().manual_seed(0),
    )
    for weight in objective.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    data = MicroBatches(objective, Batches(objective.config, tiny_corpus))
    data.block_cost = 5
    assert len(data[0].packed.sizes) > 1

    def step():
        loss = objective.training_step(data[0], 0)["loss"]
        return loss, torch.autograd.grad(loss, list(objective.parameters()))

    ours = step()
    monkeypatch.setattr(cpu_kernels, "MOST_KEYS", 0)
    torch.testing.assert_close(ours, step(), atol=2e-5, rtol=1e-3)
    assert len(uses) == objective.config.model.layers


@pytest.mark.parametrize("settings", [{"model.shape": "modern"}, {"model.ffn": "swiglu"}])
def test_a_gated_block_gives_torchs_results_and_heeds_a_hook(settings, tiny_config):
    torch.manual_seed(0)
    plain, given = FeedForward(shape_of(tiny_config(settings), 8)), torch.randn(9, 16, requires_grad=True)
    cpu_kernels.use_cpu_kernels(fast := copy.deepcopy(plain))

    def results(block):
        return block(given), torch.autograd.grad(block(given).square().sum(), [given, *block.parameters()])

    with FlopCounterMode(display=False) as counter:
        fast(given)
    assert counter.get_total_flops() == 2 * 9 * 3 * 16 * 48, "43 features are padded to 48"
    torch.testing.assert_close(results(fast), results(plain))
    fast.up.register_forward_hook(lambda layer, inputs, output: 0 * output)
    assert not torch.allclose(fast(given), plain(given))


def test_dropout_and_long_rows_are_left_to_torch(uses, tiny_config, tiny_corpus):
    encoder = build_objective(tiny_config({"model.dropout": 0.1}), tiny_corpus).network.encoder
    short, long = (torch.full((1, cpu_kernels.MOST_KEYS + extra), 5) for extra in (0, 1))
    encoder.train()(short, 0 * short, short)
    encoder.eval()(long, 0 * long, long)
    assert not uses
    encoder(short, 0 * short, short)
    assert uses
