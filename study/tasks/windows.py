"""BERT's sliding windows over a paragraph, and the way back from their logits to a span of its text.

A row is `[CLS] question [SEP] window [SEP]`. A window without the whole answer points at `[CLS]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.tasks.base import Example, Excerpt, Guess
from study.tasks.rows import Item, Layout

MAX_QUESTION = 64
MAX_ANSWER = 30
CANDIDATES = 20


@dataclass(frozen=True)
class Window(Item):
    first: int  # the paragraph's token with which the window opens
    may_start: np.ndarray  # for each of its tokens, whether this window gives it the most context
    offsets: np.ndarray  # [paragraph's tokens, 2], in characters; shared between the windows


def make_windows(examples: Sequence[Example], layout: Layout) -> list[Window]:
    questions = layout.tokens(example.texts[0] for example in examples)
    paragraphs = {}
    for text in dict.fromkeys(example.texts[1] for example in examples):
        encoding = layout.tokenizer.encode(text, add_special_tokens=False)
        paragraphs[text] = encoding.ids, np.array(encoding.offsets, dtype=np.int32).reshape(-1, 2)
    room = layout.max_length - 3
    windows = []
    for index, example in enumerate(examples):
        question = questions[example.texts[0]][: min(MAX_QUESTION, room // 2)]
        ids, offsets = paragraphs[example.texts[1]]
        spans = window_spans(len(ids), room - len(question), layout.stride)
        owners, answer = best_windows(spans), _answer_tokens(example, offsets)
        for number, (first, stop) in enumerate(spans):
            row = layout.pair(question, ids[first:stop])
            shift = row.second_start - first
            inside = answer is not None and first <= answer[0] and answer[1] < stop
            target = (answer[0] + shift, answer[1] + shift) if answer and inside else (0, 0)
            windows.append(Window(index, (row,), target, first, owners[first:stop] == number, offsets))
    return windows


def window_spans(tokens: int, size: int, stride: int) -> list[tuple[int, int]]:
    """The stride is the step between windows, not their overlap, and never skips a token."""
    step = min(stride, size)
    return [(first, min(first + size, tokens)) for first in range(0, max(tokens - size, 0) + step, step)]


def best_windows(spans: Sequence[tuple[int, int]]) -> np.ndarray:
    """For each token, the window with most context on its poorer side; the earliest on a tie."""
    best, owners = np.full(spans[-1][1], -1), np.zeros(spans[-1][1], dtype=int)
    for number, (first, stop) in enumerate(spans):
        left = np.arange(stop - first)
        context = 100 * np.minimum(left, left[::-1]) + (stop - first)
        owners[first:stop][context > best[first:stop]] = number
        best[first:stop] = np.maximum(context, best[first:stop])
    return owners


def _answer_tokens(example: Example, offsets: np.ndarray) -> tuple[int, int] | None:
    if not example.answers:
        return None
    end = example.start + len(example.answers[0])
    touched = np.flatnonzero((offsets[:, 1] > example.start) & (offsets[:, 0] < end))
    return (int(touched[0]), int(touched[-1])) if len(touched) else None


def decode_spans(
    examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[Any]
) -> list[Guess]:
    """The best span over a question's windows. Its doubt is the lowest `[CLS]` score less its own."""
    best = [(-np.inf, 0, 0)] * len(examples)
    null = [np.inf] * len(examples)
    for window, scores in zip(windows, logits, strict=True):
        scores = np.asarray(scores, dtype=np.float64)[: len(window.rows[0].ids)]
        null[window.example] = min(null[window.example], scores[0].sum())
        best[window.example] = max(best[window.example], _best_span(window, scores), key=lambda span: span[0])
    return [
        Guess(_excerpt(example.texts[1], int(begin), int(end)), float(lowest - score))
        for example, (score, begin, end), lowest in zip(examples, best, null, strict=True)
    ]


def _excerpt(paragraph: str, begin: int, end: int) -> Excerpt:
    excerpt = Excerpt(paragraph[begin:end].strip())
    start = paragraph.index(excerpt, begin)
    excerpt.offsets = start, start + len(excerpt)
    return excerpt


def _best_span(window: Window, scores: np.ndarray) -> tuple[float, int, int]:
    """The score and characters of the best span; `scores` is [positions, 2]."""
    opening = window.rows[0].second_start
    starts, ends = (
        top[(top >= opening) & (top < opening + len(window.may_start))]
        for top in np.argsort(-scores, axis=0, kind="stable")[:CANDIDATES].T
    )
    starts = starts[window.may_start[starts - opening]]
    extent = ends[None, :] - starts[:, None]
    allowed = (extent >= 0) & (extent < MAX_ANSWER)
    if not allowed.any():
        return -np.inf, 0, 0
    sums = np.where(allowed, scores[starts, 0][:, None] + scores[ends, 1][None, :], -np.inf)
    start, end = divmod(int(sums.argmax()), len(ends))
    shift = window.first - opening
    return sums[start, end], window.offsets[starts[start] + shift, 0], window.offsets[ends[end] + shift, 1]
