import pytest
import torch
from torch.nn import functional

from study.bench import steps
from study.bench.steps import OurStep, PeerStep
from tests.tiny import refusal, run_json


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_peers_have_our_size_and_train_on_our_tokens(name, tiny_config, tiny_corpus):
    config = tiny_config({"model.hidden_size": 64})
    ours, peer = OurStep(config, tiny_corpus), PeerStep(name, config, tiny_corpus)
    assert [peer(step) for step in range(3)] == [ours(step) for step in range(3)]
    our_size, its_size = (
        sum(w.numel() for w in model.parameters()) for model in (ours.objective, peer.model)
    )
    assert its_size == pytest.approx(our_size, rel=0.1)


def test_the_speedup_is_the_ratio_of_the_rates(tiny_workspace, capsys):
    result = run_json(capsys, "bench", "peers", "formats", "permutation", "overhead", "--seconds", "1")
    rates = result["tokens_per_second"]
    assert result["speedup"] == {name: rates["ours"] / rates[name] for name in ("bert", "modernbert")}
    assert max(result["formats"]["share_of_fastest"].values()) == 1


def test_modern_races_the_tuned_peers_too(tiny_workspace, capsys, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model, **options: model)  # it takes a minute
    result = run_json(capsys, "bench", "tuned-peers", "--peer", "modernbert", "--seconds", "1")["tuned-peers"]
    rates = result["tokens_per_second"]
    assert result["speedup_of_modern"] == {"modernbert": rates["modern"] / rates["modernbert"]}
    assert "--peer applies only" in refusal(capsys, "bench", "formats", "--peer", "bert")


@pytest.mark.parametrize("quickest", ["sdpa", steps.WITHOUT_CUDNN])
def test_a_peer_keeps_the_attention_kernel_that_is_quickest(quickest, tiny_config, tiny_corpus, monkeypatch):
    """A made-up clock charges each call of attention by whether a GPU could then take cuDNN's kernel."""
    costs, attend = [], functional.scaled_dot_product_attention

    def charged(*given, **options):
        costs.append(1 if torch.backends.cuda.cudnn_sdp_enabled() == (quickest == "sdpa") else 2)
        return attend(*given, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", charged)
    monkeypatch.setattr(steps, "attention_kernels", lambda config: ["sdpa", steps.WITHOUT_CUDNN])
    for name in ("clock", "cost_clock"):
        monkeypatch.setattr(steps, name, lambda: sum(costs))
    peer = PeerStep("bert", tiny_config(), tiny_corpus)
    costs.clear()
    peer(0)
    assert peer.kernel == quickest and set(costs) == {1}


def test_a_missing_sweep_is_refused_before_anything_is_measured(tiny_workspace, capsys):
    message = refusal(capsys, "bench", "formats", "report", "--seconds", "1")
    assert "run `study sweep` first" in message and "Measuring" not in message
