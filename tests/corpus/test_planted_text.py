import collections
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from study.cli.main import main
from study.config.corpus import CorpusSettings
from study.config.resolve import resolve
from study.corpus.planted import NAMES, OBJECTS, TOPIC_WORDS, TOPICS, best_possible, planted_documents
from study.corpus.prepare import prepare
from study.probes.pair_sets import probe_pairs
from tests.corpus.builders import json_lines, prepared, stored_documents

TOPIC_OF = {word: index // TOPIC_WORDS for index, word in enumerate(OBJECTS)}
KINDS = ("random-document", "similar-document", "same-document", "swapped")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    return lambda strength, **more: prepare(CorpusSettings("planted", topic_strength=strength, **more), root)


def pairs_of(corpus, kind, length=48):
    return probe_pairs(corpus.split("test"), resolve({"input.max_length": length}), kind, 4000)


def best_score(corpus, kind, length=48):
    pairs = pairs_of(corpus, kind, length)
    return pairs.measure(best_possible(corpus, pairs.spans, pairs.false, kind), corpus).value


def test_the_text_has_not_changed(planted):
    assert planted(1).digest[:12] == "d3cececa7674", "If that is meant, raise GENERATOR_VERSION."


@pytest.mark.parametrize("strength", [1, 0.3, 0])
def test_the_stored_text_holds_both_cues(planted, strength):
    agreeing = []
    for document in stored_documents(planted(strength), "test"):
        sentences = [sentence.removesuffix(".").split() for sentence in document]
        assert len(sentences) == 16 and all(a[-1] == b[0] for a, b in itertools.pairwise(sentences))
        topics = [TOPIC_OF[word] for sentence in sentences for word in sentence[3:-2]]
        agreeing += [a == b for a, b in itertools.combinations(topics, 2)]
    assert np.mean(agreeing) == pytest.approx(strength**2 + (1 - strength**2) / TOPICS, abs=0.01)


def test_strengths_share_their_tokenizer_and_none_of_their_text(planted):
    corpora = [planted(1), planted(0.3), planted(0)]
    assert len({each.tokenizer_digest for each in corpora}) == 1 and len({each.name for each in corpora}) == 3
    assert all(each.generated and "generated" in each.name for each in corpora)
    assert not any(each.summary["unknown_share"] for each in corpora)
    chains = [{tuple(line[:5] for line in text) for text in planted_documents(each)} for each in (1, 0.9)]
    assert not chains[0] & chains[1]


def test_prepare_says_that_it_is_generated(capsys):
    for _ in ("built", "found"):
        assert main(["prepare", "--set", "corpus.source=planted", "--set", "corpus.max_documents=50"]) == 0
        said = capsys.readouterr().out
        assert said.startswith("planted (generated)") and "no evidence about language" in said


def test_a_file_of_that_name_is_not_taken_for_it():
    corpus = prepared(json_lines(map(" ".join, itertools.islice(planted_documents(1), 50)), "planted.jsonl"))
    assert not corpus.generated and best_possible(corpus, np.zeros((0, 2, 2)), np.zeros(0), "swapped") is None


@pytest.mark.parametrize(
    ("source", "strength", "words"),
    [("movie-reviews", 0.5, "needs corpus.source"), ("planted", 2, "at most 1")],
)
def test_a_strength_that_cannot_apply_is_refused(capsys, source, strength, words):
    Path("params.yaml").write_text(json.dumps({"corpus": {"source": source, "topic_strength": strength}}))
    assert main(["prepare"]) == 2 and words in capsys.readouterr().err


def simulated_pair(rng, strength, kind, false):
    """Two segments of two sentences, drawn by the rules in docs/planted.md and by none of our code."""

    def segment(subject, topic):
        words = []
        for _ in range(2):
            recipient = rng.choice([name for name in NAMES if name != subject])
            own = OBJECTS[topic * TOPIC_WORDS : (topic + 1) * TOPIC_WORDS]
            gift = [rng.choice(own if rng.random() < strength else OBJECTS) for _ in range(rng.randint(1, 3))]
            words, subject = [*words, subject, "gave", "the", *gift, "to", recipient], recipient
        return words

    a = segment(rng.choice(NAMES), topic := rng.randrange(TOPICS))
    if not false or kind == "swapped":
        return (a, segment(a[-1], topic))[:: -1 if false else 1]
    return a, segment(rng.choice(NAMES), topic if kind == "same-document" else rng.randrange(TOPICS))


def cues(a, b):
    ours, theirs = (collections.Counter(TOPIC_OF[w] for w in each if w in TOPIC_OF) for each in (a, b))
    shared = [count * theirs[topic] for topic, count in ours.items()]
    tops = [max(ours.values()), max(theirs.values()), max((ours + theirs).values())]
    return [a[-1].lower() == b[0].lower(), b[-1].lower() == a[0].lower(), sum(shared), *tops, len(a), len(b)]


@pytest.mark.parametrize("strength", [1, 0.6, 0])
@pytest.mark.parametrize("kind", ["random-document", "same-document", "swapped"])
@pytest.mark.slow
def test_a_learner_given_the_cues_of_simulated_pairs_matches_the_best_possible(planted, strength, kind):
    rng, labels, corpus = random.Random(0), [False, True] * 5000, planted(strength)
    simulated = [cues(*simulated_pair(rng, strength, kind, false)) for false in labels]
    learner = HistGradientBoostingClassifier(max_iter=40, max_depth=4, early_stopping=False).fit(
        simulated, labels
    )
    pairs, tokens = pairs_of(corpus, kind, 39), corpus.split("test").tokens  # two sentences on each side
    words = [[corpus.pieces(tokens[start : stop - 1]) for start, stop in pair] for pair in pairs.spans]
    learned = pairs.measure(learner.predict([cues(a, b) for a, b in words]), corpus).value
    assert -0.15 < best_score(corpus, kind, 39) - learned < 0.5


def test_the_best_possible_where_it_has_a_closed_form(planted):
    """A false pair passes for true when its names meet by chance, and its topic does too."""
    names_alone = 100 - 50 / len(NAMES)
    assert [best_score(planted(0), kind) for kind in KINDS] == pytest.approx([names_alone] * 4, abs=0.8)
    assert best_score(planted(1), "random-document") == pytest.approx(100 - 50 / len(NAMES) / TOPICS, abs=0.1)
    assert best_score(planted(1), "swapped", length=12) == 50  # every recipient is cut off


@pytest.mark.parametrize("strength", [1, 0.6])
def test_similar_documents_lie_between_the_same_one_and_any(planted, strength):
    any_other, similar, same = (best_score(planted(strength), kind) for kind in KINDS[:3])
    assert same < similar < any_other


def test_the_best_possible_has_no_answer_for_an_unknown_negative(planted):
    pairs = pairs_of(planted(1), "swapped")
    assert best_possible(planted(1), pairs.spans, pairs.false, "skip-ahead") is None
