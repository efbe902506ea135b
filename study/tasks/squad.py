"""Span extraction as SQuAD does it: its files, BERT's head, and the official scripts' exact match and F1.

The files are nested JSON or the Hub's flat columns. An example's texts are (question, paragraph).
"""

import functools
import logging
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.config.fields import setting
from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError
from study.files.text import open_text, plain_suffix
from study.tasks.base import Example, Guess, Task, fingerprint
from study.tasks.rows import Layout
from study.tasks.sources import Source, field, read_json, records
from study.tasks.windows import Window, decode_spans, make_windows

if TYPE_CHECKING:
    from study.tasks.heads import Head

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_UNSPACED_SHARE = 0.05  # English sets quote a few such words
Splitter = Callable[[str], tuple[str, ...]]

log = logging.getLogger(__name__)


class SpanExtraction(Task):
    primary = "f1"

    class Settings:
        f1_by: str = setting(
            "words",
            "What F1 and exact match compare. Chinese, Japanese and Thai need `characters`.",
            choices=("words", "characters"),
        )

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        self.by_characters = getattr(settings, "f1_by", "") == "characters"
        self.score_basis = "answers are compared by characters" * self.by_characters

    def read(self, source: Source, split: str) -> list[Example]:
        examples = read_squad(source, self.settings.encoding)
        for example in examples:
            if not (example.answers or self.abstains):
                raise StudyError(
                    f"{example.place}: has no answer, which squad2 allows but {self.name} does not."
                )
        unspaced = [example for example in examples if _UNSPACED.search("".join(example.answers))]
        if len(unspaced) > _UNSPACED_SHARE * len(examples) and not self.by_characters:
            log.warning(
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
    """`datasets` also gives its flat JSON Lines the ending .json."""
    if plain_suffix(path) == ".parquet":
        return False
    with open_text(path, encoding) as stream:
        return bool(re.search(r'"(data|paragraphs)"\s*:', stream.read(4096)))


def _nested(path: Path, encoding: str) -> Iterator[Example]:
    content = read_json(path, encoding)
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
    """The Hub has one list of texts and one of offsets; the official files have a list of pairs."""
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
        elsewhere = (
            f"It occurs at {context.find(text)}." if text in context else "It is not in the paragraph."
        )
        raise StudyError(
            f"{place}: the answer {text!r} is not at its offset {start}, where the paragraph has {found!r}. "
            f"{elsewhere}"
        )
    return text, start


@functools.lru_cache(maxsize=2**16)
def normalised_words(answer: str) -> tuple[str, ...]:
    return tuple(_ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split())


@functools.lru_cache(maxsize=2**16)
def normalised_characters(answer: str) -> tuple[str, ...]:
    """Without spaces, or the punctuation of any script."""
    text = "".join(unicodedata.normalize("NFKC", answer).lower().translate(_NO_PUNCTUATION).split())
    return tuple(each for each in text if not unicodedata.category(each).startswith("P"))


def _f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    if set(predicted).isdisjoint(gold):
        return 0.0
    return 200.0 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))


def score_v1(answer: str, golds: Sequence[str], units: Splitter = normalised_words) -> dict[str, float]:
    """In 1.1, no shared word means an F1 of 0, even when both sides are empty."""
    predicted, accepted = units(answer), [units(gold) for gold in golds]
    return {"f1": max(_f1(predicted, gold) for gold in accepted), "exact": 100.0 * (predicted in accepted)}


def score_v2(answer: str, golds: Sequence[str], units: Splitter = normalised_words) -> dict[str, float]:
    """In 2.0, gold answers that normalise to nothing are dropped; with none left, only nothing is right."""
    if kept := [gold for gold in golds if units(gold)]:
        return score_v1(answer, kept, units)
    return dict.fromkeys(("f1", "exact"), 100.0 * (not units(answer)))
