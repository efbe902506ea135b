import pytest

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


def test_a_missing_sweep_is_refused_before_anything_is_measured(tiny_workspace, capsys):
    message = refusal(capsys, "bench", "formats", "report", "--seconds", "1")
    assert "run `study sweep` first" in message and "Measuring" not in message
