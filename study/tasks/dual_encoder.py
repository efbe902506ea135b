"""One encoder for queries and documents: fine-tuning with in-batch negatives, and exact search by cosine."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from study.tasks.base import Guess
from study.tasks.heads import TaskModel, collate, predict
from study.tasks.pooling import embedding_for
from study.tasks.ranking import DEPTH, Hit, best
from study.tasks.rows import Item, Row
from study.tasks.training import Finetuner, Finetuning

DOCUMENTS_AT_ONCE = 2048
COSINE_SCALE = 20.0  # a temperature of 0.05, as in SimCSE and sentence-transformers

log = logging.getLogger(__name__)


class InBatchNegatives(Finetuning):
    """Each query must pick its document from among the batch's."""

    batches_in_a_pool = 1  # sorting by length would give a query the same negatives in every epoch

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Rows are numbered by content, so that a copy of a relevant document is no negative either.
        numbers: dict[tuple[int, ...], int] = {}
        rows = {id(row): row for item in self.items for row in item.rows}
        number = {key: numbers.setdefault(tuple(row.ids), len(numbers)) for key, row in rows.items()}
        self.items = [Item(i.example, i.rows, tuple(number[id(row)] for row in i.rows)) for i in self.items]
        self.related = {item.target for item in self.items}

    def add_gradients(self, micro_batches: Sequence[Sequence[Item]]) -> float:
        queries, documents = (self._vectors(micro_batches, side) for side in (0, 1))
        pairs = [item.target for items in micro_batches for item in items]
        no_negative = torch.tensor(
            [[(query, other) in self.related or query == other for _, other in pairs] for query, _ in pairs]
        ).fill_diagonal_(False)
        with torch.autocast(self.device.type, enabled=False):
            logits = (COSINE_SCALE * queries @ documents.T).masked_fill(
                no_negative.to(self.device), -math.inf
            )
            loss = functional.cross_entropy(logits, torch.arange(len(pairs), device=self.device))
        self.manual_backward(loss)
        return loss.item()

    def _vectors(self, micro_batches: Sequence[Sequence[Item]], side: int) -> torch.Tensor:
        """The whole step's. Micro-batches are run again in the backward pass, and so change no negative."""
        batches = [
            collate(_alone([item.rows[side] for item in items]), self.pad, self.device)
            for items in micro_batches
        ]
        if len(batches) == 1:
            return self.model(batches[0])
        return torch.cat([checkpoint(self.model, batch, use_reentrant=False) for batch in batches])


class Searcher(Finetuner):
    """Streams the corpus past the queries. It keeps each one's best hits, and no document's vector."""

    training = InBatchNegatives

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        pooling, prompts = embedding_for(self.pretrained.name, self.data.task.name)
        self.recipe = replace(self.recipe, pooling=pooling)
        self.layout = replace(self.layout, prompts=prompts)

    def _guess(self, model: TaskModel, split: str) -> tuple[list[Guess], list[Any]]:
        queries, prompts = getattr(self.data, split).examples, self.layout.prompts
        asked = self._vectors(model, [prompts.query + query.texts[0] for query in queries])
        hits: list[list[Hit]] = [[] for _ in queries]
        documents, done = queries[0].collection.documents(), 0
        # In the order in which ties are settled, which a stable sort then keeps.
        while part := sorted(itertools.islice(documents, DOCUMENTS_AT_ONCE), reverse=True):
            if done.bit_count() == 1:  # at each doubling
                log.info(f"{self.data.task.name}: searched {done:,} documents so far.")
            done += len(part)
            cosines = asked @ self._vectors(model, [prompts.document + document.text for document in part]).T
            ranked = cosines.sort(descending=True, stable=True)
            scores, places = (each[:, : DEPTH + 1].tolist() for each in ranked)  # one may be the query
            for query, kept, own_scores, own_places in zip(queries, hits, scores, places, strict=True):
                new = zip(own_scores, (part[at] for at in own_places), strict=True)
                kept[:] = best(
                    [*kept, *((score, each.id) for score, each in new if not query.is_itself(each))]
                )
        return self.data.task.decode(queries, (), hits), hits

    def _vectors(self, model: TaskModel, texts: Sequence[str]) -> torch.Tensor:
        tokens = self.layout.tokens(texts)
        items = _alone([self.layout.single(ids) for ids in tokens.values()])
        vectors = predict(model, items, self.pretrained.special.pad, self.recipe.batch_size)
        by_text = dict(zip(tokens, map(torch.from_numpy, vectors), strict=True))
        return torch.stack([by_text[text] for text in texts]).to(next(model.parameters()).device)


def _alone(rows: Sequence[Row]) -> list[Item]:
    return [Item(index, (row,), ()) for index, row in enumerate(rows)]
