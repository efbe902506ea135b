"""A tag for each word, from CoNLL columns or a table of sentences, scored by the F1 of whole entities.

An example's text is its words and its answer is their tags, each joined by tabs. A word is tagged at its
first piece. A long sentence is read in overlapping windows, of which each word takes the one that gives it
the most context, so entities are found only once the windows' tags are joined.
"""

import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.scores.words import quoted
from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError
from study.tasks.base import Example, Guess, Misleading, Task, fingerprint
from study.tasks.conll import DOCUMENT_MARK, Sentence
from study.tasks.entities import ENTITY_METRICS, OUTSIDE, entities, hub_numbering, is_marked, parts
from study.tasks.rows import NO_TARGET, Item, Layout
from study.tasks.sources import Source, parts_of
from study.tasks.squad import best_windows, window_spans
from study.tasks.tagged_files import read_sentences, tag_names

if TYPE_CHECKING:
    from study.tasks.heads import Head

FEWEST_DOCUMENTS = 10  # fewer make poor clusters, and many a file has one mark at its top
_UNSUPPORTED = {
    r".+[|+;,#][BIESLU]-.+": "several tags to a word, as of nested entities,",
    r"\([\w-]+\*?\)?|\*\)": "entities in brackets",
    r".*\w=\w.*": "tags inside a list of features",
    r"(?![BIESLUM]-).+-[BI]": "marks after the type",
    r"-\d+": "words without a tag",
}

log = logging.getLogger(__name__)


class Tagging(Task):
    primary = "f1"
    set_metrics = ENTITY_METRICS
    ignores = ("finetune.pooling",)

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        self.labels = list(settings.labels)  # in the order of the head's outputs
        self._names: Mapping[str, str] = {}  # of the tags that a file gives as numbers
        self._unnamed: Mapping[str, str] = {}  # what numbers stand for, where nothing names them
        self._mark: str | None = None  # what goes before tags that have none; known once a file is read
        self._usual_tags: Mapping[str, str] = {}  # by word
        self._checked: set[str] = set()

    def read(self, source: Source, split: str) -> list[Example]:
        documents: list[list[Sentence]] = [[]]
        for sentence in self._sentences(source):
            if sentence.words == [DOCUMENT_MARK]:
                documents.append([])
            else:
                documents[-1].append(sentence)
        self._survey_tags(list(itertools.chain(*documents)), source)
        examples, numbers = [], itertools.count()
        for document in documents:
            whole = fingerprint(*(word for each in document for word in each.words))
            for each, number in zip(document, numbers, strict=False):
                text = unicodedata.normalize("NFC", "\t".join(" ".join(word.split()) for word in each.words))
                passage = fingerprint(each.group or (whole if len(documents) > FEWEST_DOCUMENTS else text))
                if each.words:
                    answer = "\t".join(each.tags)
                    examples.append(Example(each.id or str(number), each.place, (text,), (answer,), passage))
                else:
                    self.unlabelled += 1
        return examples

    def _sentences(self, source: Source) -> Iterator[Sentence]:
        for path in (Path(str(part)) for part in parts_of(source)):
            if names := tag_names(path, self.name, self.settings) or self.settings.labels:
                self._names = {str(number): name for number, name in enumerate(names)}
            for each in read_sentences(path, self.name, self.settings):
                yield each._replace(tags=[self._names.get(tag, tag) for tag in each.tags])

    def _survey_tags(self, sentences: Sequence[Sentence], source: Source) -> None:
        """Learn the scheme from the first split that is read, and hold every split to it."""
        counts = Counter(tag for each in sentences for tag in each.tags)
        if not any(word for each in sentences for word in each.words):
            raise StudyError(f"{source}: holds no words.")
        if sentences[1:] and all(len(each.words) == 1 for each in sentences):
            raise Misleading(
                f"{source}: every sentence has one word. A table with a row for each word is not supported: "
                "give each sentence a row, or write CoNLL columns, with an empty line after each sentence."
            )
        places = {tag: place for each in sentences[::-1] for tag, place in each.placed_tags[::-1]}
        for tag in counts:
            _refuse_unsupported(tag, places[tag])
        if self._mark is None:
            self._mark = self._find_scheme(sentences, counts, source)
        self.labels = self.labels or sorted(counts)
        for tag in counts:
            self._check_tag(tag, places[tag])
        if not any(map(self.answer_value, counts)):
            raise StudyError(f"{source}: has no entity, so F1 is 0 for any answers.")

    def _find_scheme(self, sentences: Sequence[Sentence], counts: Counter[str], source: Source) -> str:
        if all(map(str.isdecimal, counts)):
            self._unnamed = hub_numbering([each.tags for each in sentences])
            advice = f"List their names in order as tasks.{self.name}.labels, such as O,B-PER,I-PER."
            if not self._unnamed:
                raise Misleading(
                    f"{source}: the tags are numbers, which do not say where entities lie. {advice}"
                )
            log.info(f"{source}: by their order, tag 0 is outside, 1 opens, 2 continues, and so on. {advice}")
            return ""
        tags = {*counts, *self.labels}
        if all(map(is_marked, tags)) or 2 * sum(bool(parts(tag)[1]) for tag in tags) >= len(tags) - 1 > 0:
            return ""
        commonest, count = counts.most_common(1)[0]
        if commonest != OUTSIDE and count > counts.total() / 2:
            raise Misleading(f"{source}: most words have the tag {commonest!r}. Write O outside entities.")
        if commonest == OUTSIDE:
            log.info(f"{source}: the tags have no B- or I-, so each run of one tag but O is an entity.")
            return "I-"
        self.score_basis = "each word is scored alone"
        log.info(f"{source}: the tags mark no entities, so {self.score_basis}, and F1 is the accuracy.")
        return "S-"

    def _check_tag(self, tag: str, place: str) -> None:
        """Refuse a tag that is outside the scheme, and warn once of a type that the labels lack."""
        if tag in self._checked:
            return
        _refuse_unsupported(tag, place)
        if self.settings.labels and tag not in self.labels:
            raise StudyError(f"{place}: the tag {tag!r:.60} is not among tasks.{self.name}.labels.")
        if not tag or "\t" in tag or not (self._mark or is_marked(self._unnamed.get(tag, tag))):
            others = [label for label in self.labels if label != tag]
            raise StudyError(f"{place}: {tag!r:.60} is no tag like the others, such as {quoted(others[:3])}.")
        if self.answer_value(tag).difference(*map(self.answer_value, self.labels)):
            log.warning(f"{place}: {tag!r:.60} is of no type that {self.name} has, so it counts as an error.")
        self._checked.add(tag)

    def parse_answer(self, given: Any, place: str) -> str:
        if not isinstance(given, list):
            raise StudyError(f"{place}: an answer must be a list of tags, not {given!r:.60}.")
        tags = [self._names.get(str(tag), str(tag).strip()) for tag in given]
        for tag in tags:
            self._check_tag(tag, place)
        return "\t".join(tags)

    def written(self, answer: str) -> Any:
        return [int(tag) if self._unnamed else tag for tag in answer.split("\t")]

    def recorded(self, answer: str) -> list[int]:
        return [self.labels.index(tag) for tag in answer.split("\t")]

    def answer_value(self, answer: str) -> Any:
        tags = (self._unnamed.get(tag, tag) for tag in answer.split("\t"))
        return entities(tag if (self._mark, tag) == ("I-", OUTSIDE) else f"{self._mark}{tag}" for tag in tags)

    def score(self, example: Example, answer: str) -> dict[str, float]:
        if (given := len(answer.split("\t") if answer else ())) != (words := _length(example)):
            raise StudyError(
                f"{example.place}: has {words} words, and the prediction for its id '{example.id}' has "
                f"{given} tags."
            )
        return {}

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        pairs = (zip(each.texts[0].split("\t"), each.answers[0].split("\t"), strict=True) for each in train)
        by_count = Counter(itertools.chain(*pairs)).most_common()
        self._usual_tags = dict(pair for pair, _ in reversed(by_count))

    def shortcuts(self, examples: Sequence[Example]) -> dict[str, list[str]]:
        """Each word's commonest tag in training, which is what remembering the words alone achieves."""
        if not self._usual_tags:
            return {}
        other = Counter(self._usual_tags.values()).most_common(1)[0][0]
        tags = (
            [self._usual_tags.get(word, other) for word in each.texts[0].split("\t")] for each in examples
        )
        return {"word-lookup": ["\t".join(each) for each in tags]}

    def one_tag_answers(self, examples: Sequence[Example]) -> list[list[str]]:
        """For each common tag, the answers that give it to every word."""
        counts = Counter(tag for example in examples for tag in example.answers[0].split("\t"))
        return [["\t".join([tag] * _length(each)) for each in examples] for tag, _ in counts.most_common(10)]

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Item]:
        sentences = [example.texts[0].split("\t") for example in examples]
        pieces = _pieces(layout, {word for words in sentences for word in words})
        numbers, size, items = {tag: n for n, tag in enumerate(self.labels)}, layout.max_length - 2, []
        for index, (example, words) in enumerate(zip(examples, sentences, strict=True)):
            ids = [piece for word in words for piece in pieces[word]]
            firsts = np.cumsum([0, *(len(pieces[word]) for word in words[:-1])])
            targets = np.full(len(ids), NO_TARGET)
            # A tag that training lacks is only ever reported, so its number is never learned.
            targets[firsts] = [numbers.get(tag, 0) for tag in example.answers[0].split("\t")]
            spans = window_spans(len(ids), size, min(layout.stride, size // 2))
            owners = best_windows(spans)
            for number in np.unique(owners[firsts]):
                window = slice(*spans[number])
                own = np.where(owners[window] == number, targets[window], NO_TARGET).tolist()
                items.append(Item(index, (layout.single(ids[window]),), (NO_TARGET, *own, NO_TARGET)))
        return items

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import TagHead

        return TagHead(width, len(self.labels), recipe)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Item], logits: Sequence[Any]
    ) -> list[Guess]:
        tags: list[list[str]] = [[] for _ in examples]
        for item, scores in zip(items, logits, strict=True):
            firsts = np.flatnonzero(np.array(item.target) != NO_TARGET)
            tags[item.example] += [self.labels[number] for number in scores[firsts].argmax(1)]
        return [Guess("\t".join(each)) for each in tags]


def _refuse_unsupported(tag: str, place: str) -> None:
    for pattern, what in _UNSUPPORTED.items():
        if re.fullmatch(pattern, tag):
            raise StudyError(f"{place}: the tag is {tag!r:.60}, and {what} are not supported.")


def _length(example: Example) -> int:
    return example.texts[0].count("\t") + 1


def _pieces(layout: Layout, words: set[str]) -> dict[str, list[int]]:
    """Each word's ids as it follows another, since a byte-level tokenizer counts the space as part of it.

    A word of which the tokenizer keeps nothing, such as a zero-width space, still needs a position.
    """
    ids = layout.tokens(["a", "a _", *(f"a {word}" for word in words)])
    lead = len(ids["a"])
    return {word: ids[f"a {word}"][lead:] or ids["a _"][lead:] or [layout.sep] for word in words}
