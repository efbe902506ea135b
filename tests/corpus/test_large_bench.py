import pytest

from study.bench import large_corpus
from tests.launch.processes import sets
from tests.tiny import refusal, run_json


def test_the_benchmark_measures_its_arms_at_two_sizes(tiny_workspace, capsys, monkeypatch):
    """In this process, since new ones would take longer to import torch than all else takes."""
    pytest.importorskip("sparse_dot_topn", reason="it has no wheel for Linux on Arm")
    monkeypatch.setattr(large_corpus, "in_new_process", lambda method, function, *given: function(*given))
    monkeypatch.setattr(large_corpus, "STEPS_A_ROUND", 1)
    arms = {name: large_corpus.ARMS[name] for name in ("random-document", "similar-document", "n-gram")}
    monkeypatch.setattr(large_corpus, "ARMS", arms)
    asked = sets({"corpus.max_documents": 1200, "train.tokens_per_step": 40_000, "model.heads": 2})
    result = run_json(capsys, "bench", "large-corpus", "--seconds", "1", *asked)["large-corpus"]
    for documents in (120, 1200):
        found = result[f"{documents} documents"]
        assert found["sentences"] == pytest.approx(25 * documents, rel=0.2)
        assert all(min(found[arm]["tokens_per_second"].values()) > 0 for arm in large_corpus.ARMS)
    assert found["similar-document"]["first_start"]["new_index_gib"] > 0
    assert not any(tiny_workspace.glob(".bench-*"))
    assert "1,000 or more" in refusal(capsys, "bench", "large-corpus", "--set", "corpus.max_documents=9")
