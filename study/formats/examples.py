"""Rows as tokens, and the masking that chooses which of them to predict.

Tokens lie in flat arrays without padding, row after row. Every draw is a function of a token's key. Loops run
over the draws within a row, never over rows or tokens.
"""

from dataclasses import dataclass

import numpy as np

from study.corpus.store import SpecialTokens
from study.formats.rows import Rows
from study.rng import uniform

LONGEST_NGRAM = 3
LONGEST_SPAN = 5


@dataclass(frozen=True)
class Tokens:
    """Each array is [tokens] unless it says otherwise."""

    ids: np.ndarray
    types: np.ndarray
    row: np.ndarray
    positions: np.ndarray
    offsets: np.ndarray  # where the token stands in the split; -1 for [CLS] and [SEP]
    lengths: np.ndarray  # [rows]

    @property
    def is_text(self) -> np.ndarray:
        return self.offsets >= 0

    @property
    def row_starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


@dataclass(frozen=True)
class Examples:
    """Tokens with the draws of every objective, so that arms share whatever their factor does not touch."""

    tokens: Tokens
    is_target: np.ndarray
    masked_ids: np.ndarray  # masked LM's input
    order: np.ndarray  # a number for each token; permutation LM predicts in rising order
    labels: np.ndarray | None = None  # [rows]
    keys: np.ndarray | None = None  # what `draw` works from
    progress: float = 1.0  # the share of the run's steps that came before this one
    mask_id: int = -1

    def draw(self, name: str) -> np.ndarray:
        """A number from 0 up to 1 for each token, the same however the step is resumed or shared out."""
        return uniform(self.tokens.offsets.astype(np.uint64) if self.keys is None else self.keys, name)

    def select(self, keep: np.ndarray) -> "Examples":
        """The rows where the boolean `keep` holds, in order."""
        old = self.tokens
        at = keep[old.row]
        row = (np.cumsum(keep) - 1)[old.row[at]]
        tokens = Tokens(
            old.ids[at], old.types[at], row, old.positions[at], old.offsets[at], old.lengths[keep]
        )
        labels = None if self.labels is None else self.labels[keep]
        keys = None if self.keys is None else self.keys[at]
        by_token = (self.is_target[at], self.masked_ids[at], self.order[at])
        return Examples(tokens, *by_token, labels, keys, self.progress, self.mask_id)


def assemble(rows: Rows, store: np.ndarray, special: SpecialTokens) -> Tokens:
    """Read the rows' spans from a split's tokens, and put [CLS] and [SEP] around them."""
    opens_row = np.diff(rows.row, prepend=-1) > 0
    sizes = opens_row + (rows.stops - rows.starts) + 1
    ends = np.cumsum(sizes)
    span = np.repeat(np.arange(len(sizes)), sizes)
    index = np.arange(len(span))
    offsets = index + (rows.stops + 1 - ends)[span]
    row_starts = (ends - sizes)[opens_row]
    offsets[row_starts] = offsets[ends - 1] = -1
    for number, moved in rows.rearranged.items():
        offsets[ends[number] - 1 - len(moved) : ends[number] - 1] = moved
    ids = np.asarray(store)[offsets].astype(np.int64)
    ids[row_starts], ids[ends - 1] = special.cls, special.sep
    row = rows.row[span]
    return Tokens(ids, rows.types[span], row, index - row_starts[row], offsets, rows.lengths)


def choose_targets(
    tokens: Tokens, keys: np.ndarray, word_start: np.ndarray, unit: str, rate: float
) -> np.ndarray:
    """For each token, whether it is predicted. `unit` is a value of `masking.unit`."""
    # BERT's count for each row: round(rate * n), where n includes separators, and at least 1.
    text = np.bincount(tokens.row, tokens.is_text).astype(np.int64)
    quota = np.minimum(np.maximum(np.rint(rate * tokens.lengths).astype(np.int64), 1), text)
    if unit == "token":
        return _single_tokens(tokens, keys, quota, tokens.is_text)
    # The first piece of a segment starts a word even if truncation took its head.
    starts_word = tokens.is_text & (word_start[tokens.ids] | ~np.roll(tokens.is_text, 1))
    if unit == "span":
        spans = _spans(tokens, keys, starts_word, quota, rate)
        short = quota - np.bincount(tokens.row, spans).astype(np.int64)
        return spans | _single_tokens(tokens, keys, short, tokens.is_text & ~spans)
    return _ngrams(tokens, keys, starts_word, quota, LONGEST_NGRAM if unit == "n-gram" else 1)


def hide(
    ids: np.ndarray, is_target: np.ndarray, keys: np.ndarray, mask: int, ordinary: np.ndarray, shares: str
) -> np.ndarray:
    """Masked LM's input. At 80/10/10, 80% of targets become [MASK], 10% one of `ordinary`, and 10% stay."""
    keys = keys[is_target]
    masked, changed, _ = np.cumsum([float(share) for share in shares.split("/")]) / 100
    fate = uniform(keys, "fate")
    random_ids = ordinary[(uniform(keys, "replacement") * len(ordinary)).astype(np.int64)]
    hidden = ids.copy()
    hidden[is_target] = np.where(fate < masked, mask, np.where(fate < changed, random_ids, ids[is_target]))
    return hidden


def _single_tokens(tokens: Tokens, keys: np.ndarray, quota: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    order = np.argsort(2.0 * tokens.row + np.where(eligible, uniform(keys, "choice"), 1.5))
    chosen = np.zeros(len(keys), bool)
    chosen[order[tokens.positions < quota[tokens.row]]] = True
    return chosen


def _lengths(draws: np.ndarray, longest: int) -> np.ndarray:
    """A length n from 1 to `longest`, with weight 1 / n."""
    weights = np.cumsum(1 / np.arange(1, longest + 1))
    return 1 + np.searchsorted(weights, draws * weights[-1], "right")


def _ngrams(
    tokens: Tokens, keys: np.ndarray, starts_word: np.ndarray, quota: np.ndarray, longest: int
) -> np.ndarray:
    """Choose runs of up to `longest` whole words, as ALBERT does. At 1 it is BERT's whole-word masking."""
    heads = np.flatnonzero(starts_word)
    word_of = np.cumsum(starts_word) - 1
    sizes = np.bincount(word_of[tokens.is_text])
    row, segment = tokens.row[heads], np.cumsum(~tokens.is_text)[heads]
    steps = np.arange(longest)
    grams = np.minimum(np.arange(len(heads))[:, None] + steps, len(heads) - 1)  # [words, longest]
    drawn = steps < _lengths(uniform(keys[heads], "length"), longest)[:, None]
    usable = drawn & (segment[grams] == segment[:, None]) & (grams == grams[:, :1] + steps)
    costs = np.where(usable, np.cumsum(sizes[grams], axis=1), len(keys))

    visits = np.argsort(row + uniform(keys[heads], "choice"))
    row_stops = np.cumsum(np.bincount(row, minlength=len(quota)))
    cursor, left, taken = np.concatenate([[0], row_stops[:-1]]), quota.copy(), np.zeros(len(heads), bool)
    while len(busy := np.flatnonzero((left > 0) & (cursor < row_stops))):
        word = visits[cursor[busy]]
        fits = costs[word] <= left[busy, None]
        fits &= ~(fits & taken[grams[word]]).any(1, keepdims=True)
        taken[grams[word][fits]] = True
        left[busy] -= (costs[word] * fits).max(1)
        cursor += 1
    return tokens.is_text & taken[word_of]


def _spans(
    tokens: Tokens, keys: np.ndarray, starts_word: np.ndarray, quota: np.ndarray, rate: float
) -> np.ndarray:
    """Choose spans as XLNet does: n tokens from a word's start, placed at random within a gap of n / rate."""
    heads = np.append(np.flatnonzero(starts_word), len(keys))
    separators = np.flatnonzero(~tokens.is_text)
    lengths, placement = _lengths(uniform(keys, "length"), LONGEST_SPAN), uniform(keys, "placement")
    cursor, row_stops, left = tokens.row_starts + 1, np.cumsum(tokens.lengths), quota.copy()
    chosen, steps = np.zeros(len(keys), bool), np.arange(LONGEST_SPAN)
    while len(busy := np.flatnonzero((left > 0) & (cursor < row_stops))):
        length = np.minimum(lengths[cursor[busy]], left[busy])
        gap = (length / rate + 1e-9).astype(np.int64)
        before = (placement[cursor[busy]] * gap).astype(np.int64)
        start = heads[np.searchsorted(heads, np.minimum(cursor[busy] + before, len(keys)))]
        # Past the row's text: its last [SEP], so an empty span.
        start = np.minimum(start, row_stops[busy] - 1)
        length = np.minimum(length, separators[np.searchsorted(separators, start)] - start)
        chosen[(start[:, None] + steps)[steps < length[:, None]]] = True
        left[busy] -= length
        cursor[busy] = start + length + gap - before
    return chosen
