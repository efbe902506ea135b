"""Span extraction as SQuAD does it: its files, the official exact match and F1, and BERT's sliding windows.

The files are nested JSON or the Hub's flat columns. An example's texts are (question, paragraph). A row is
`[CLS] question [SEP] window [SEP]`, and a window without the whole answer points at `[CLS]`.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from study.config.fields import setting
from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError
from study.files.json_files import read_json_file
from study.files.text import plain_suffix, read_start
from study.tasks.base import UNSPACED, Example, Excerpt, Guess, Misleading, Task, fingerprint
from study.tasks.rows import Item, Layout
from study.tasks.sources import Source, field, records

if TYPE_CHECKING:
    from study.tasks.heads import Head

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_UNSPACED_SHARE = 0.05  # English sets quote a few such words
Splitter = Callable[[str], tuple[str, ...]]
MAX_QUESTION = 64
MAX_ANSWER = 30
CANDIDATES = 20


@dataclass(frozen=True)
class Window(Item):
    first: int  # the paragraph's token with which the window opens
    may_start: np.ndarray  # for each of its tokens, whether this window gives it the most context
    offsets: np.ndarray  # [paragraph's tokens, 2], in characters; shared between the windows


class SpanExtraction(Task):
    primary = "f1"
    ignores = ("finetune.pooling",)

    class Settings:
        f1_by: str = setting(
            "words",
            "What F1 and exact match compare. Chinese, Japanese and Thai need `characters`.",
            choices=("words", "characters"),
        )

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        self.by_characters = getattr(settings, "f1_by", "") == "characters"
        self.score_basis = "answers are compared by characters" if self.by_characters else ""

    def read(self, source: Source, split: str) -> list[Example]:
        examples = read_squad(source, self.settings.encoding)
        for example in examples:
            if not (example.answers or self.abstains):
                raise StudyError(
                    f"{example.place}: has no answer, which squad2 allows but {self.name} does not."
                )
        unspaced = [example for example in examples if _UNSPACED.search("".join(example.answers))]
        if len(unspaced) > _UNSPACED_SHARE * len(examples) and not self.by_characters:
            raise Misleading(
                f"{unspaced[0].place}: the answer is in a script without spaces, as are {len(unspaced):,} of "
                f"{len(examples):,} in all, so F1 by words gives next to no partial credit. "
                f"Set tasks.{self.name}.f1_by=characters."
            )
        return examples

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        reported = {example.passage: example for example in reversed(dev)}
        if leaked := [example for example in train if example.passage in reported]:
            raise StudyError(
                f"{leaked[0].place}: its paragraph is also in the reported split, at "
                f"{reported[leaked[0].passage].place}. {len({each.passage for each in leaked}):,} paragraphs "
                "are in both, so the scores would mean nothing. Train on other articles."
            )

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Window]:
        return make_windows(examples, layout)

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import SpanHead

        return SpanHead(width)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Window], logits: Sequence[Any]
    ) -> list[Guess]:
        return decode_spans(examples, items, logits)

    def score(self, example: Example, answer: str) -> dict[str, float]:
        units = normalised_characters if self.by_characters else normalised_words
        if not self.abstains:
            return score_v1(answer, example.answers, units)
        scores = score_v2(answer, example.answers, units)
        if example.answers:
            return scores | {f"{metric}-answerable": score for metric, score in scores.items()}
        return scores | {"f1-unanswerable": scores["f1"]}


def read_squad(source: Source, encoding: str = "") -> list[Example]:
    if isinstance(source, Path) and source.is_file() and _is_nested(source, encoding):
        return list(_nested(source, encoding))
    rows = records(source, [["id"], ["context"], ["question"], ["answers"]], ["title"], encoding=encoding)
    return [
        _example(values, _flat_answers(values), field(values, "context", str, place), values, place)
        for place, values in rows
    ]


def _is_nested(path: Path, encoding: str) -> bool:
    """Whether a file has the official layout. `datasets` also gives its flat JSON Lines the ending .json."""
    if plain_suffix(path) == ".parquet":
        return False
    return bool(re.search(r'"(data|paragraphs)"\s*:', read_start(path, encoding)))


def _nested(path: Path, encoding: str) -> Iterator[Example]:
    content = read_json_file(path, encoding)
    articles = content if isinstance(content, list) else field(content, "data", list, str(path))
    for article_number, article in enumerate(articles, 1):
        in_article = f"{path}, article {article_number}"
        for paragraph_number, paragraph in enumerate(field(article, "paragraphs", list, in_article), 1):
            in_paragraph = f"{in_article}, paragraph {paragraph_number}"
            context = field(paragraph, "context", str, in_paragraph)
            for number, question in enumerate(field(paragraph, "qas", list, in_paragraph), 1):
                place = f"{in_paragraph}, question {number}"
                yield _example(question, field(question, "answers", list, place), context, article, place)


def _flat_answers(values: Mapping[str, Any]) -> Any:
    """Turn the Hub's list of texts and list of offsets into the official files' list of answers."""
    answers = values.get("answers")
    if not isinstance(answers, Mapping):
        return answers
    texts, starts = answers.get("text"), answers.get("answer_start")
    if not (isinstance(texts, list) and isinstance(starts, list) and len(texts) == len(starts)):
        return None
    return [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]


def _example(question: Any, answers: Any, context: str, article: Mapping[str, Any], place: str) -> Example:
    name = str(field(question, "id", object, place))
    place = f"{place} (id {name})"
    if not isinstance(answers, list):
        raise StudyError(f"{place}: 'answers' must give a 'text' and an 'answer_start' for each answer.")
    spans = [_checked_span(answer, context, place) for answer in answers]
    if spans and question.get("is_impossible") is True:
        raise StudyError(f"{place}: is marked impossible, yet has an answer.")
    return Example(
        id=name,
        place=place,
        texts=(field(question, "question", str, place).strip(), context),
        answers=tuple(text for text, _ in spans),
        passage=fingerprint(context),
        document=str(article.get("title") or ""),
        start=spans[0][1] if spans else 0,
    )


def _checked_span(answer: Any, context: str, place: str) -> tuple[str, int]:
    text, given = field(answer, "text", str, place), field(answer, "answer_start", object, place)
    if not (whole := re.fullmatch(r"(\d{1,12})(\.0)?", str(given))):
        raise StudyError(f"{place}: 'answer_start' must be a whole number from 0, not {given!r:.60}.")
    start = int(whole[1])
    if not text.strip():
        raise StudyError(f"{place}: an answer is blank. A question without one has an empty list of answers.")
    found = context[start : start + len(text)]
    if found != text:
        hint = f"It occurs at {context.find(text)}." if text in context else "It is not in the paragraph."
        raise StudyError(
            f"{place}: the answer {text!r} is not at its offset {start}, where the paragraph has {found!r}. "
            f"{hint}"
        )
    return text, start


@functools.lru_cache(maxsize=2**16)
def normalised_words(answer: str) -> tuple[str, ...]:
    return tuple(_ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split())


@functools.lru_cache(maxsize=2**16)
def normalised_characters(answer: str) -> tuple[str, ...]:
    """An answer's characters, without spaces or the punctuation of any script."""
    text = "".join(unicodedata.normalize("NFKC", answer).lower().translate(_NO_PUNCTUATION).split())
    return tuple(each for each in text if not unicodedata.category(each).startswith("P"))


def _f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    if set(predicted).isdisjoint(gold):
        return 0.0
    return 200.0 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))


def score_v1(answer: str, golds: Sequence[str], units: Splitter = normalised_words) -> dict[str, float]:
    """F1 and exact match as SQuAD 1.1's script gives them, by the closest gold answer."""
    predicted, accepted = units(answer), [units(gold) for gold in golds]
    return {"f1": max(_f1(predicted, gold) for gold in accepted), "exact": 100.0 * (predicted in accepted)}


def score_v2(answer: str, golds: Sequence[str], units: Splitter = normalised_words) -> dict[str, float]:
    """The same by SQuAD 2.0's script, which drops gold answers that normalise to nothing."""
    if kept := [gold for gold in golds if units(gold)]:
        return score_v1(answer, kept, units)
    return dict.fromkeys(("f1", "exact"), 100.0 * (not units(answer)))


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
    """Each window's tokens. The stride is the step between windows, not their overlap, and skips none."""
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
