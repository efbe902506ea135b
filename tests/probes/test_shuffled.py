"""Negatives that rearrange B: in training rows, in the probe and in the audit."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from study.errors import StudyError
from study.formats.batches import Batches
from study.formats.examples import assemble
from study.negatives import shuffled
from study.probes.pair_sets import distinct, probe_pairs, segment_texts, segments_of, stored_ids
from study.probes.shortcuts import Cues
from tests.formats.test_pairs import pairs
from tests.test_extending import EXAMPLES, write
from tests.tiny import SPECIAL, random_split, run_json, split_of

SHUFFLED = {"negatives": "shuffled", "boundaries": "shuffled"}


def sentences_of_b(split, rows):
    """The sentence of each token of each row's B, as the encoder gets it. A token's id shows its place."""
    tokens = assemble(rows, split.tokens, SPECIAL)
    of_b = [tokens.ids[(tokens.row == row) & (tokens.types == 1)][:-1] - 5 for row in range(len(rows))]
    return of_b, [np.searchsorted(split.sentence_starts, each, "right") - 1 for each in of_b]


def test_a_false_b_is_the_true_one_with_whole_sentences_in_another_order():
    split = random_split(tokens=(2, 14))
    rows = pairs(split, 600, **SHUFFLED).select(np.random.default_rng(0).random(600) < 0.5)
    for places, sentences, label, a_stop in zip(
        *sentences_of_b(split, rows), rows.labels, rows.stops[::2], strict=True
    ):
        order = list(dict.fromkeys(sentences))
        assert places.tolist() == [at for n in order for at in range(*split.sentence_starts[n : n + 2])]
        assert sorted(places) == list(range(a_stop, a_stop + len(places)))
        assert len(order) > 1 and (order != sorted(order)) == label


def test_every_other_order_is_equally_likely():
    split = split_of([[10, 10, 3, 3, 3]] * 2)
    _, sentences = sentences_of_b(split, pairs(split, 2000, **SHUFFLED))
    counts = Counter(tuple(each[::3] % 5) for each in sentences[1::2] if len(each) == 9)
    assert len(counts) == 5 and (2, 3, 4) not in counts and min(counts.values()) > 0.14 * counts.total()


def test_keeping_to_its_boundaries_does_not_tell_a_swap_by_the_number_of_sentences():
    split = random_split(tokens=(2, 20))
    rows = pairs(split, 600, negatives="swapped", boundaries="shuffled")
    first, last = (
        np.searchsorted(split.sentence_starts, at, "right") for at in (rows.starts, rows.stops - 1)
    )
    assert rows.labels.any() and (last > first).all()


def test_it_works_as_a_plugin(tiny_config, tiny_corpus):
    Path("plugins/negatives").mkdir(parents=True)
    shutil.copy(shuffled.__file__, "plugins/negatives/copied.py")
    configs = (tiny_config({"input.negatives": name}) for name in ("shuffled", "copied"))
    ours, copy = (Batches(config, tiny_corpus) for config in configs)
    assert np.array_equal(*(each.examples(3, each.rows(3)).masked_ids for each in (ours, copy)))


def test_the_manuals_example_and_a_slip_in_it():
    name, split = "plugins/negatives/backwards.py", random_split(tokens=(2, 9))
    write(name, EXAMPLES[name])
    _, sentences = sentences_of_b(split, pairs(split, 20, negatives="backwards", boundaries="backwards"))
    assert all((np.diff(each) <= 0).all() for each in sentences[1::2])
    write("plugins/negatives/slip.py", EXAMPLES[name].replace("[::-1]", "[:]"))
    with pytest.raises(StudyError, match="into another order, and gave"):
        pairs(split, 20, negatives="slip", boundaries="slip")
    with pytest.raises(StudyError, match="needs input.construction=controlled"):
        pairs(split, 20, construction="faithful", **SHUFFLED)


def test_the_probe_reads_the_new_order_as_ids_as_text_and_in_its_shortcut(tiny_config, tiny_corpus):
    split = tiny_corpus.split("test")
    probed = probe_pairs(split, tiny_config(), "shuffled", 100)
    once = distinct([probed])
    assert len(once.pairs) == len(probed)
    ids = [each.tolist() for each in stored_ids(split, probed.segments)]
    again = segments_of(segment_texts(split, probed.segments), tiny_corpus.tokenizer, 22)
    assert ids == [each.ids.tolist() for each in again]
    tokens = assemble(probed.rows, split.tokens, tiny_corpus.special)
    assert tokens.ids[tokens.is_text].tolist() == sum(ids, [])
    size = tiny_corpus.vocab_size
    first_of_b = Cues(tiny_corpus, tiny_config()).openings(probed)[:, 5 * size : 6 * size].toarray().argmax(1)
    assert first_of_b.tolist() == [each[0] for each in ids[1::2]]


def test_it_is_trained_probed_and_audited(tiny_workspace, capsys):
    chosen = ["--set", "input.negatives=shuffled", "--set", "input.max_length=128"]
    assert {"own/shuffled", "refit/shuffled"} <= run_json(capsys, "train", *chosen)["metrics"].keys()
    found = {entry["construction"]: entry for entry in run_json(capsys, "audit", *chosen)["results"]}
    assert found.keys() == {"controlled"}
    blind = [found["controlled"]["shortcuts"][name] for name in ("length", "overlap", "bag-of-words")]
    assert [each["accuracy"] for each in blind] == [50] * 3
