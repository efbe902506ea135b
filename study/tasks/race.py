"""RACE, middle and high school together. An example's texts are (article, question, four options).

Each option gets a row, `[CLS] article [SEP] question-with-option [SEP]`, and one layer scores them all.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.config.finetune import FinetuneSettings
from study.errors import StudyError
from study.files.json_files import read_json_file
from study.files.tables import TableRow
from study.files.text import plain_suffix
from study.tasks.base import Example, Guess, Task, fingerprint
from study.tasks.rows import Item, Layout
from study.tasks.sources import HubSplit, Source, field, parts_of, records

if TYPE_CHECKING:
    from study.tasks.heads import Head

LETTERS = ("A", "B", "C", "D")
MAX_QUESTION = 128
_OTHER_COLUMNS = ("id", "questions", "answers", "example_id", "question", "answer")


def with_option(question: str, option: str) -> str:
    return question.replace("_", option) if "_" in question else f"{question} {option}"


class Race(Task):
    title = "RACE"
    place = 6
    hub = {
        "train": HubSplit("ehovy/race", "all", "train"),
        "dev": HubSplit("ehovy/race", "all", "validation"),
    }
    files = {"train": ("train", "train-00000-of-00001"), "dev": ("dev", "validation-00000-of-00001")}
    official_sizes = {"train": 87_866, "dev": 4887}

    def read(self, source: Source, split: str) -> list[Example]:
        """Read a split. An example's id is its passage's and its number there, from 0: `high63.txt-0`."""
        examples = []
        asked: Counter[str] = Counter()
        for place, values in _records(source, self.settings.encoding):
            article = field(values, "article", str, place)
            passage = fingerprint(article)
            name = str(values.get("id") or values.get("example_id") or passage)
            for where, question, options, answer in _questions(values, place):
                texts, letter = (article, question, *options), self.parse_answer(answer, where)
                examples.append(Example(f"{name}-{asked[name]}", where, texts, (letter,), passage))
                asked[name] += 1
        return examples

    def parse_answer(self, given: Any, place: str) -> str:
        letter = str(given).strip().upper()
        if letter not in LETTERS:
            raise StudyError(f"{place}: {given!r:.60} is not an answer of {self.name}, which has A, B, C, D.")
        return letter

    def answer_value(self, answer: str) -> Any:
        return LETTERS.index(answer) if answer in LETTERS else answer

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Item]:
        choices = [[with_option(each.texts[1], option) for option in each.texts[2:]] for each in examples]
        articles = layout.tokens(example.texts[0] for example in examples)
        tokens = layout.tokens(text for four in choices for text in four)
        room = layout.max_length - 3
        items = []
        for index, (example, four) in enumerate(zip(examples, choices, strict=True)):
            # A long question loses its beginning, since the option tends to come last.
            seconds = [tokens[text][-min(MAX_QUESTION, room // 2) :] for text in four]
            rows = tuple(layout.pair(articles[example.texts[0]], end) for end in seconds)
            items.append(Item(index, rows, (LETTERS.index(example.answers[0]),)))
        return items

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import PooledHead

        return PooledHead(width, 1, recipe, rows=len(LETTERS))

    def decode(
        self, examples: Sequence[Example], items: Sequence[Item], logits: Sequence[Any]
    ) -> list[Guess]:
        return [Guess(LETTERS[int(row.argmax())]) for row in logits]


def _records(source: Source, encoding: str) -> Iterator[TableRow]:
    """The rows of tables, or the one JSON object that each .txt file of the official release holds."""
    for part in parts_of(source):
        if isinstance(part, Path) and plain_suffix(part) == ".txt":
            yield TableRow(str(part), read_json_file(part, encoding))
        else:
            yield from records(part, [["article"], ["options"]], _OTHER_COLUMNS, encoding=encoding)


def _questions(values: Mapping[str, Any], place: str) -> Iterator[tuple[str, str, list[str], Any]]:
    """Each question's place, text, options and answer. The Hub has a row for each, and the release lists."""
    if "question" in values:
        asked = [(place, values["question"], values.get("options"), values.get("answer"))]
    else:
        lists = [field(values, name, list, place) for name in ("questions", "options", "answers")]
        if len(set(map(len, lists))) > 1:
            counts = "{} questions, {} sets of options and {} answers".format(*map(len, lists))
            raise StudyError(f"{place}: has {counts}.")
        places = [f"{place}, question {number + 1}" for number in range(len(lists[0]))]
        asked = list(zip(places, *lists, strict=True))
    for where, question, options, answer in asked:
        if not isinstance(options, list) or len(options) != len(LETTERS):
            raise StudyError(f"{where}: needs a list of four options, not {options!r:.80}.")
        if not all(isinstance(text, str) for text in (question, *options)):
            raise StudyError(f"{where}: the question and its options must be text.")
        yield where, question, options, answer


TASK = Race
