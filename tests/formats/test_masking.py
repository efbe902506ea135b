import numpy as np
import pytest

from study.formats.examples import assemble, choose_targets, hide
from study.formats.rows import pair_rows
from study.rng import uniform
from tests.tiny import SPECIAL

WORD_START = np.arange(100) < 70
UNITS = ["token", "whole-word", "n-gram", "span"]


def rows_of(lengths_a, lengths_b, highest_id=100):
    rng = np.random.default_rng(0)
    a, b = np.array(lengths_a), np.array(lengths_b)
    starts = rng.integers(5000, size=(2, len(a)))
    rows = pair_rows(
        np.stack([starts[0], starts[0] + a, 0 * a]), np.stack([starts[1], starts[1] + b, 0 * b]), 0 * a
    )
    tokens = assemble(rows, rng.integers(5, highest_id, 6000), SPECIAL)
    return tokens, rng.integers(2**63, size=len(tokens.ids), dtype=np.uint64)


def run_lengths(chosen):
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return edges[1::2] - edges[::2]


@pytest.mark.parametrize("unit", ["token", "span"])
def test_the_count_is_berts(unit):
    tokens, keys = rows_of([1, 3, 13, 62, 254], [1, 4, 14, 63, 255])
    chosen = choose_targets(tokens, keys, WORD_START, unit, 0.15)
    assert np.bincount(tokens.row, chosen).tolist() == [1, 2, 4, 19, 77]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("rate", [0.15, 0.8])
def test_separators_are_never_chosen_and_the_count_is_never_passed(unit, rate):
    tokens, keys = rows_of(*np.random.default_rng(1).integers(1, 40, (2, 500)))
    chosen = choose_targets(tokens, keys, WORD_START, unit, rate)
    quota = np.maximum(np.rint(rate * tokens.lengths), 1)
    assert not chosen[~tokens.is_text].any()
    assert (np.bincount(tokens.row, chosen) <= quota).all() and chosen.sum() > 0.9 * quota.sum()


@pytest.mark.parametrize(("unit", "longest"), [("whole-word", 1), ("n-gram", 3)])
def test_words_are_chosen_as_by_the_papers_loop(unit, longest):
    tokens, keys = rows_of(*np.random.default_rng(2).integers(1, 40, (2, 200)))
    visit, size, expected = uniform(keys, "choice"), uniform(keys, "length"), set()
    for start, length in zip(tokens.row_starts, tokens.lengths, strict=True):
        words, taken = [], set()
        for at in range(start, start + length):
            if tokens.is_text[at] and (WORD_START[tokens.ids[at]] or not tokens.is_text[at - 1]):
                words.append([at])
            elif tokens.is_text[at]:
                words[-1].append(at)
        for index in sorted(range(len(words)), key=lambda index: visit[words[index][0]]):
            count = (
                1
                if longest == 1
                else 1 + (size[words[index][0]] >= 6 / 11) + int(size[words[index][0]] >= 9 / 11)
            )
            gram = words[index : index + count]
            room = max(1, round(0.15 * length)) - len(taken)
            while gram and (sum(map(len, gram)) > room or gram[-1][-1] - gram[0][0] >= sum(map(len, gram))):
                gram.pop()
            if taken.isdisjoint(places := sum(gram, [])):
                taken.update(places)
        expected |= taken
    assert set(np.flatnonzero(choose_targets(tokens, keys, WORD_START, unit, 0.15))) == expected


def test_span_lengths_have_weight_one_over_n():
    tokens, keys = rows_of([500] * 400, [9] * 400, highest_id=70)
    lengths = run_lengths(choose_targets(tokens, keys, WORD_START, "span", 1 / 30))
    counts = np.bincount(lengths)[2:6]  # single tokens also come from the top-up
    assert counts / counts.sum() == pytest.approx(np.array([0.219, 0.146, 0.109, 0.088]) / 0.562, abs=0.06)


def test_every_text_position_is_equally_likely():
    tokens, keys = rows_of([10] * 5000, [7] * 5000)
    share = choose_targets(tokens, keys, WORD_START, "token", 0.15).reshape(5000, 20).mean(0)
    assert share[tokens.is_text[:20]] == pytest.approx(3 / 17, abs=0.02)


def test_targets_are_hidden_80_10_10():
    tokens, keys = rows_of([60] * 1000, [60] * 1000)
    chosen = choose_targets(tokens, keys, WORD_START, "token", 0.15)
    hidden = hide(tokens.ids, chosen, keys, SPECIAL.mask, np.arange(100, 200), "80/10/10")
    assert np.array_equal(hidden[~chosen], tokens.ids[~chosen])
    fates = [hidden == SPECIAL.mask, hidden >= 100, hidden == tokens.ids]
    assert [fate[chosen].mean() for fate in fates] == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
