"""Retrieval. An example is a judged query, and its answer is the ten best documents' ids, as a JSON list.

An item is a query with one relevant document. `study.tasks.dual_encoder` trains on items, and searches.
"""

import functools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError
from study.records import digest
from study.tasks.base import Example, Guess, Misleading, Task, fingerprint
from study.tasks.beir import Collection, Passage, as_id, as_score, read_judgements
from study.tasks.ranking import DEPTH, Query, best, bm25, ideal, ndcg
from study.tasks.repeats import repeats
from study.tasks.rows import Item, Layout
from study.tasks.sources import Source, source_digest

if TYPE_CHECKING:
    from study.tasks.heads import Head

log = logging.getLogger(__name__)


class Retrieval(Task):
    primary = f"ndcg-at-{DEPTH}"
    ignores = ("finetune.pooling",)

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        given = {split: Path(getattr(settings, split)) for split in ("train", "dev")}
        self.split_names = {split: path.name.partition(".")[0] or split for split, path in given.items()}
        self._queries: dict[Collection, list[Query]] = defaultdict(list)  # all that were read
        self.documents = functools.cache(self._documents)

    def digest(self, source: Source) -> str:
        collection = Collection.beside(Path(str(source)), self.settings.encoding)
        return digest(map(source_digest, (source, collection.corpus, collection.queries)))

    def read(self, source: Source, split: str) -> list[Example]:
        path = Path(str(source))
        collection = Collection.beside(path, self.settings.encoding)
        judged, places = read_judgements(path, self.settings.encoding)
        asked, queries = collection.queries_with(judged.keys()), []
        for id, grades in judged.items():
            if not (id in asked and asked[id].text):
                raise StudyError(f"{places[id]}: {collection.queries} has no text for the query '{id}'.")
            relevant = {document: grade for document, grade in grades.items() if grade > 0}
            # Queries about one document rise and fall together, so they are one cluster.
            about = max(
                relevant, key=lambda each: (relevant[each], fingerprint(each)), default=asked[id].text
            )
            texts, answers = (asked[id].text,), (json.dumps(relevant, sort_keys=True),)
            queries.append(
                Query(
                    id, places[id], texts, answers, fingerprint(about), collection=collection, grades=relevant
                )
            )
        if queries and not any(query.grades for query in queries):
            raise StudyError(f"{path}: no score is above 0, so no document is relevant to any query.")
        if split == "dev" and (barren := [query for query in queries if not query.grades]):
            log.warning(
                f"{barren[0].place}: no document is relevant to this query, as to {len(barren):,} in all. "
                "Each scores 0, as in trec_eval."
            )
        self._queries[collection] += queries
        return list(queries)

    def unreported(self, train: Sequence[Any], dev: Sequence[Example]) -> list[Example]:
        """The training queries that have a relevant document, and that repeat no reported query."""
        repeated = repeats(dev, train)
        kept = [
            query for query, is_repeat in zip(train, repeated, strict=True) if query.grades and not is_repeat
        ]
        if any(repeated):
            found = (
                f"{train[repeated.index(True)].place}: this query repeats a reported one, exactly or nearly"
            )
            if not kept:
                raise Misleading(f"{found}, as does every other. Give other queries, or set epochs=0.")
            log.info(f"{found}. Left out {sum(repeated):,} such of the {len(train):,} training queries.")
        return kept

    def _documents(self, collection: Collection) -> dict[str, Passage]:
        """Check a corpus, and keep the documents that are relevant to some query."""
        queries = self._queries[collection]
        found = collection.documents_with({id for query in queries for id in query.grades})
        if lacking := {id: query for query in queries for id in query.grades if id not in found}:
            id, query = next(iter(lacking.items()))
            said = f"{query.place}: '{id}' is relevant to this query, and is not in {collection.corpus}"
            if not found:
                raise StudyError(f"{said}. Nor is any other relevant document, so the ids do not match.")
            log.warning(
                f"{said}. It lacks {len(lacking):,} such documents in all. They count as never found, as in "
                "trec_eval."
            )
        return found

    def relevant(self, query: Any) -> list[Passage]:
        """A query's relevant documents, as far as the corpus has them."""
        documents = self.documents(query.collection)
        return [documents[id] for id in query.grades if id in documents]

    def check_recipe(self, recipe: FinetuneSettings, *splits: Sequence[Example]) -> None:
        """Refuse what would fail, or teach nothing, once the encoder has been pretrained."""
        if recipe.epochs and recipe.batch_size < 2:
            raise StudyError(f"{self.name}: a batch_size of 1 has no negatives. Set it to 2 or more.")
        for examples in splits:
            if examples and not any(map(self.relevant, examples)):
                raise StudyError(f"{examples[0].place}: the corpus has no document for any of these queries.")
        if recipe.pooling != "mean":
            log.info(f"{self.name}: finetune.pooling does not apply, since retrieval takes the model's own.")

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Item]:
        pairs = [
            (index, (layout.prompts.query + query.texts[0], layout.prompts.document + document.text))
            for index, query in enumerate(examples)
            for document in self.relevant(query)
        ]
        tokens = layout.tokens(text for _, texts in pairs for text in texts)
        rows = {text: layout.single(ids) for text, ids in tokens.items()}
        return [Item(index, tuple(map(rows.__getitem__, texts)), ()) for index, texts in pairs]

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import VectorHead

        return VectorHead(recipe)

    def decode(self, examples: Sequence[Example], items: Sequence[Any], logits: Sequence[Any]) -> list[Guess]:
        """`logits` holds each query's best hits."""
        return [Guess(json.dumps([id for _, id in hits])) for hits in logits]

    def score(self, example: Any, answer: str) -> dict[str, float]:
        return {self.primary: ndcg(list(json.loads(answer or "[]")), example.grades)}

    def constant_answers(self, examples: Sequence[Any]) -> list[str]:
        """The one ranking that does best over all queries."""
        gains: Counter[str] = Counter()
        for query in examples:
            most = ideal(query.grades)
            gains.update({id: grade / most for id, grade in query.grades.items()})
        return [json.dumps([id for id, _ in gains.most_common(DEPTH)])]

    def shortcuts(self, examples: Sequence[Any]) -> dict[str, list[str]]:
        return {"BM25": [guess.answer for guess in self.decode(examples, (), list(bm25(examples)))]}

    def parse_answer(self, given: Any, place: str) -> str:
        """A list of ids, the best first, or BEIR's object of id to score."""
        if isinstance(given, dict):
            given = [id for _, id in best((as_score(score, place), id) for id, score in given.items())]
        if not isinstance(given, list):
            raise StudyError(
                f"{place}: an answer is a list of ids, or an object of id to score, not {given!r:.60}."
            )
        ids = [as_id(each, place) for each in given]
        if len(set(ids)) < len(ids):
            raise StudyError(f"{place}: the document '{Counter(ids).most_common(1)[0][0]}' is ranked twice.")
        return json.dumps(ids[:DEPTH])

    def written(self, answer: str) -> list[str]:
        return list(json.loads(answer))

    recorded = written
