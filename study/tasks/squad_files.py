"""Reads SQuAD's nested JSON, or the Hub's flat columns. An example's texts are (question, paragraph)."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from study.errors import StudyError
from study.files.compression import plain_suffix
from study.files.text import open_text
from study.tasks.base import Example, fingerprint
from study.tasks.sources import Source, field, read_json, records


def read_squad(source: Source) -> list[Example]:
    if isinstance(source, Path) and source.is_file() and _is_nested(source):
        return list(_nested(source))
    return [
        _example(values, _flat_answers(values), field(values, "context", str, place), values, place)
        for place, values in records(source, [["id"], ["context"], ["question"], ["answers"]], ["title"])
    ]


def _is_nested(path: Path) -> bool:
    """`datasets` also gives its flat JSON Lines the ending .json."""
    if plain_suffix(path) == ".parquet":
        return False
    with open_text(path) as stream:
        return bool(re.search(r'"(data|paragraphs)"\s*:', stream.read(4096)))


def _nested(path: Path) -> Iterator[Example]:
    content = read_json(path)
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
