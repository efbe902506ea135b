"""Above a size, the search for neighbours is approximate, and joins a run's name."""

import pytest

from study.negatives import similar_document
from study.runs import plan_run

SEARCH, METHOD = "negatives.similar-document.search", "negatives.similar-document.method"


@pytest.fixture
def plan(tiny_config, tiny_corpus, monkeypatch):
    documents = len(tiny_corpus.split("train").document_starts) - 1

    def planned(large, settings=None):
        monkeypatch.setattr(similar_document, "EXACT_UP_TO", documents - large)
        return plan_run(tiny_config({"input.negatives": "similar-document"} | (settings or {})), tiny_corpus)

    return planned


def paths(run):
    return [step.path for step in run.steps()]


def test_the_method_names_only_a_run_that_uses_it(plan):
    assert plan(True).folder != plan(False).folder
    assert METHOD in plan(True).pretrain.settings and METHOD not in plan(False).pretrain.settings
    assert paths(plan(True, {SEARCH: "exact"})) == paths(plan(False, {SEARCH: "exact"})) == paths(plan(False))
    for other in ({"input.negatives": "random-document"}, {"train.tokens": 0}):
        assert paths(plan(True, other)) == paths(plan(False, other))
