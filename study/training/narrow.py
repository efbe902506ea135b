"""A narrow copy of a run, for the trial steps before it. At the base scale the real one would take minutes.

A leak is a matter of who hears from whom, so it keeps the depth, the block, the rows and the vocabulary.
"""

import dataclasses

from study.config.pretraining import OURS
from study.config.schema import Config
from study.corpus.store import Corpus
from study.model.encoder import Attention, Encoder, Shape
from study.model.starting import sizes_of
from study.objectives.base import Objective
from study.training.building import build_objective

WIDEST = 64  # that is tried as it is
HEADS, HEAD_SIZE = 2, 8  # the compact shape has two kinds of head


def narrow_copy(config: Config, corpus: Corpus) -> Objective | None:
    """The run's objective on a narrow encoder. None if its own is narrow, or is a transformers model."""
    model = config.model
    if model.init or model.config:
        sizes = sizes_of(config, corpus.vocab_size)
        if "per_token" in sizes:  # not ours
            return None
        start = Shape(**sizes)
        shape = "modern" if start.modern else "classic" if start.classic else "compact"
        parts = {name: value for name, value in vars(start).items() if hasattr(model, name)}
        model = dataclasses.replace(model, **parts, shape=shape, init="")
    heads = min(model.heads, HEADS) if model.encoder == OURS else model.heads  # a plugin's may all differ
    width = heads * HEAD_SIZE
    if model.hidden_size <= max(width, WIDEST):
        return None
    embedding_size = 0 if model.embedding_size in (0, model.hidden_size) else width // 2
    narrow = dataclasses.replace(model, hidden_size=width, heads=heads, embedding_size=embedding_size)
    objective = build_objective(dataclasses.replace(config, model=narrow), corpus)
    for module in objective.modules():
        if isinstance(module, Attention):
            module.dropout.p = 0  # it only hides paths, and rules out the quick kernel
        if isinstance(module, Encoder) and module.shape.classic:
            for weight in module.hidden_matrices():
                # BERT's first weights ignore the width, so a leak would fade sooner at each layer.
                weight.data *= (model.hidden_size / width) ** 0.5
    return objective
