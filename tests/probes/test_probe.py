import dataclasses

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

from study.corpus.vocabulary import train_wordpiece
from study.errors import StudyError
from study.formats.rows import documents_at
from study.model.loading import load_run
from study.probes.pair_heads import encode, fit_linear_probe, probe
from study.probes.pair_sets import (
    distinct,
    is_corpus_tokenizer,
    probe_pairs,
    probe_set,
    segment_texts,
    segments_of,
    stored_ids,
)
from study.probes.shortcuts import shortcuts
from tests.probes.builders import make_run, prepared
from tests.synthetic import OPENERS, documents
from tests.tiny import NEGATIVES, make_config


class OpenerReader(nn.Module):
    """An encoder that knows one thing: the rank of the words that open the synthetic sentences."""

    def __init__(self, tokenizer):
        super().__init__()
        self.ranks = torch.zeros(tokenizer.get_vocab_size())
        for rank, word in enumerate(OPENERS):
            self.ranks[tokenizer.encode(word, add_special_tokens=False).ids[0]] = 10.0**rank

    def forward(self, ids, types, attended):
        latest = torch.stack([(self.ranks[ids] * (types == side)).amax(1) for side in (0, 1)])
        return (latest[0] - latest[1]).sign()[:, None, None].expand(*ids.shape, 1)


class SignHead(nn.Module):
    def forward(self, first, means):
        return torch.cat([-first, first], dim=1)


@pytest.mark.parametrize("foreign", [False, True])
def test_an_encoder_that_knows_order_and_no_topic_is_shown_as_such(foreign):
    corpus, config = prepared({"probe.boundaries": 400})
    model = load_run(make_run())
    if foreign:
        model = dataclasses.replace(model, tokenizer=train_wordpiece([documents(20)], 500, True).tokenizer)
    assert is_corpus_tokenizer(model.tokenizer, corpus) != foreign
    model = dataclasses.replace(
        model, encoder=OpenerReader(model.tokenizer), hidden_size=1, pair_head=SignHead()
    )
    measures = probe(model, corpus, config).measures
    for head in ("own", "refit"):
        assert measures[f"{head}/swapped"].value > 60
        assert min(measures[f"{head}/swapped"].scores) == 50  # it can tie, but is never wrong both ways


def test_every_model_and_shortcut_meets_the_same_pairs_and_a_probe_repeats_exactly():
    corpus, config = prepared()
    model = load_run(make_run())
    arm = {
        "seed": 3,
        "objective.pair": "none",
        "input.format": "sentence-pair",
        "input.construction": "faithful",
    }
    first, other = probe(model, corpus, config), probe(load_run(make_run(arm)), *prepared(arm))
    floors = shortcuts(corpus, config).measures
    assert first == probe(model, corpus, config)
    assert set(other.measures) == {
        f"{head}/{kind}" for head in ("refit", "refit-margin") for kind in NEGATIVES
    }
    assert other.details["own_head"].startswith("missing")
    for kind in NEGATIVES:
        same = [first.measures[f"own/{kind}"], other.measures[f"refit/{kind}"]]
        same += [each for name, each in floors.items() if name.endswith(f"/{kind}")]
        assert len({(each.examples, tuple(each.clusters)) for each in same}) == 1
    assert len({each.examples for each in other.measures.values()}) == len(NEGATIVES)


def test_each_boundary_gives_one_true_and_one_false_pair_of_each_kind():
    corpus, config = prepared({"probe.boundaries": 10**6})
    split, sets = corpus.split("test"), probe_set(corpus, config, 10).test
    boundaries = len(split.sentence_starts) - len(split.document_starts)
    for kind, pairs in sets.items():
        true, false = pairs.spans[~pairs.false], pairs.spans[pairs.false]
        assert len(np.unique(true[:, 1, 0])) == len(true) == len(false)
        assert len(true) == boundaries or kind == "same-document"
        assert (
            np.array_equal(false, true[:, ::-1]) if kind == "swapped" else (false[:, 0] == true[:, 0]).all()
        )
        together = documents_at(split, false[:, 0, 0]) == documents_at(split, false[:, 1, 0])
        assert (together == (kind in ("swapped", "same-document"))).all()
    once = distinct(sets.values())
    assert len(once.pairs) <= 5 * boundaries
    for pairs, numbers in zip(sets.values(), once.of_kind, strict=True):
        assert all(map(np.array_equal, (once.segments[n] for n in once.pairs[numbers].flat), pairs.segments))


def test_tokenizing_the_text_again_gives_the_stored_tokens():
    model, split = load_run(make_run()), prepared()[0].split("test")
    short = make_config({"input.max_length": 24})  # so that many are cut
    spans = probe_pairs(split, short, "random-document", 200).segments
    again = segments_of(segment_texts(split, spans), model.tokenizer, 10)
    assert [each.ids.tolist() for each in again] == [ids.tolist() for ids in stored_ids(split, spans)]


@torch.no_grad()
def test_batched_features_are_those_of_each_pair_alone():
    model, rng = load_run(make_run()), np.random.default_rng(0)
    rows = [tuple(rng.integers(5, 99, size) for size in rng.integers(1, 23, 2)) for _ in range(150)]
    features, special = encode(model, rows, torch.device("cpu")), model.special
    for number in range(0, len(rows), 7):
        a, b = rows[number]
        ids = torch.tensor([[special.cls, *a, special.sep, *b, special.sep]])
        types = torch.tensor([[0] * (len(a) + 2) + [1] * (len(b) + 1)])
        (states,) = model.encoder(ids, types, torch.ones_like(ids))
        means = torch.stack([states[1 : len(a) + 1].mean(0), states[len(a) + 2 : -1].mean(0)])
        torch.testing.assert_close(features.first[number], states[0])
        torch.testing.assert_close(features.means[number], means)


@pytest.mark.parametrize("width", [10, 300])
def test_the_refitted_head_is_scikit_learns_ridge(width):
    false = np.arange(200) % 2 == 1
    features = np.random.default_rng(0).normal(3, 2, (200, width)) + false[:, None] * (np.arange(width) < 5)
    head = fit_linear_probe(torch.from_numpy(features), false, np.arange(200) // 10)
    spread = features.std(0, ddof=1)
    reference = Ridge(alpha=head.penalty * 200).fit(features / spread, 2.0 * false - 1)
    np.testing.assert_allclose(head.weights.numpy(), reference.coef_ / spread, atol=1e-9)


def test_the_penalty_is_chosen_on_other_documents():
    """A cue that holds within each document and in no other must not earn a weak penalty."""
    pairs = np.arange(400)
    false, document = pairs % 2 == 1, pairs // 20
    features = torch.from_numpy(np.eye(20)[document] * (2.0 * false - 1)[:, None])
    assert fit_linear_probe(features, false, document).penalty >= 100
    assert fit_linear_probe(features, false, pairs // 2).penalty <= 0.01


def test_a_kind_without_pairs_is_left_out_with_a_note():
    texts = [f"Story {number} begins here. It ends with {number * 7}." for number in range(60)]
    model = load_run(make_run(texts=texts))
    for result in (probe(model, *prepared()), shortcuts(*prepared())):
        assert {name.split("/")[1] for name in result.measures} == set(NEGATIVES) - {"same-document"}
        assert result.details["notes"][0].startswith("same-document is left out")


def test_a_model_that_gives_nan_is_not_scored_at_fifty():
    model = load_run(make_run())
    model.encoder.norm.bias.data[0] = torch.nan
    with pytest.raises(StudyError, match="NaN"):
        probe(model, *prepared())


def test_paragraph_openers_are_a_shortcut_that_a_bag_of_words_misses():
    """Every sentence holds the same words, and a paragraph's first has them in an order of its own."""
    paragraph = "Now we go there. We go there now. We go there now."
    texts = ["\n\n".join([paragraph] * 4 + [f"Now we go {number}."]) for number in range(100)]
    settings = {"input.max_length": 16, "probe.negatives": ["swapped"], "probe.boundaries": 80}
    settings["corpus.near_duplicates"] = "keep"
    anywhere, between = (
        shortcuts(*prepared(settings | {"probe.paragraphs": choice}, texts)).measures
        for choice in ("ignored", "between")
    )
    assert between["openings/swapped"].value == 100 and between["bag-of-words/swapped"].value < 70
    assert anywhere["openings/swapped"].value < 70
