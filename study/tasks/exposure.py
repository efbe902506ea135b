"""How much of what a retrieval task reports the encoder had read, in fine-tuning or in pretraining.

To have read a document is not to know its queries, so these queries are counted and still scored.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from analysis.records import read_record
from study.corpus.overlap import overlapping
from study.corpus.prepare import stores_at_hand
from study.corpus.store import Corpus, Split
from study.records import PRETRAIN_RECORD, digest, find_run
from study.tasks.base import Example
from study.tasks.retrieval import Retrieval


def exposure(
    task: Retrieval, dev: Sequence[Example], train: Sequence[Example], model: str
) -> dict[str, float]:
    """The shares of the reported queries that have a text, their own or a relevant one, which was read."""
    texts = [[query.texts[0], *(each.text for each in task.relevant(query) if each.text)] for query in dev]
    read = {"finetuned_share": {each.text for query in train for each in task.relevant(query)}}
    if corpus := _pretraining_corpus(model):
        distinct = sorted({text for own in texts for text in own})
        starts = np.arange(len(distinct) + 1)
        found = overlapping(Split(starts[:0], starts, starts, texts=distinct), digest(distinct), corpus)
        read["pretrained_share"] = {distinct[at] for at in np.flatnonzero(found)}
    return {name: round(fmean(not seen.isdisjoint(own) for own in texts), 4) for name, seen in read.items()}


def _pretraining_corpus(model: str) -> Corpus | None:
    """It is known for a run of ours, as long as the workspace has its store."""
    run = find_run(model)
    settings = read_record(run / PRETRAIN_RECORD).settings if run else {}
    return stores_at_hand().get(settings["corpus.digest"]) if settings.get("train.tokens") else None
