"""Training examples one at a time, as data and as text for a person to read."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from study import registry
from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.formats.examples import Examples
from study.formats.rows import Rows, documents_at
from study.formats.views import View, attention_masks, masked_view, permuted_view
from study.negatives.base import Negative

if TYPE_CHECKING:
    from study.objectives.base import Objective

# These objectives only apply a view to the masked examples, so they can be shown without importing torch.
PLAIN_VIEWS = {"mlm": masked_view, "plm": permuted_view}
_GRID_ROWS = 12


def samples(batches: Batches, objective: "Objective | None" = None) -> Iterator[dict[str, Any]]:
    """The rows of the run's steps, from its first. Those in `PLAIN_VIEWS` need no `objective`."""
    view_of = PLAIN_VIEWS[batches.config.objective.token] if objective is None else objective.view
    for step in itertools.count():
        rows = batches.rows(step)
        examples = batches.examples(step, rows)
        if objective is not None:
            examples = dataclasses.replace(examples, is_target=objective.targets(examples))
        view = view_of(examples)
        for row in range(len(rows)):
            yield _sample(batches.config, batches.corpus, rows, examples, view, row)


def _sample(
    config: Config, corpus: Corpus, rows: Rows, examples: Examples, view: View, row: int
) -> dict[str, Any]:
    split, tokens, at = corpus.split("train"), examples.tokens, examples.tokens.row == row
    spans = np.flatnonzero(rows.row == row)
    documents = documents_at(split, rows.starts[spans]).tolist()
    label = None if rows.labels is None else int(rows.labels[row])
    kinds = config.input.kinds
    negative = kinds[label - 1] if label and label <= len(kinds) else None
    if negative and _negative(negative).swaps and documents[0] != documents[-1]:
        negative = "random-document"  # ALBERT's fallback for a lone sentence
    targets = at & examples.is_target
    return {
        "input_ids": view.input_ids[at].tolist(),
        "token_type_ids": tokens.types[at].tolist(),
        "targets": np.stack([tokens.positions[targets], tokens.ids[targets]], axis=1).tolist(),
        "pair_label": label,
        "negative": negative,
        "ranks": None if view.ranks is None else view.ranks[at].tolist(),
        "read_at": None
        if view.read_at is None
        else tokens.positions[view.read_at[at[examples.is_target]]].tolist(),
        "segments": [
            {"document": document, "text": corpus.decode(split.tokens[rows.offsets(span)])}
            for span, document in zip(spans, documents, strict=True)
        ],
    }


def describe(sample: dict[str, Any], corpus: Corpus) -> str:
    """One sample in words: its segments, its input with the targets marked, and any attention mask."""
    label, pieces = sample["pair_label"], corpus.pieces(sample["input_ids"])
    if label is None:
        meaning = "no pair label"
    else:
        meaning = f"label {label}: {_negative(sample['negative']).false_pair if label else 'B follows A'}"
    lines = [f"{len(pieces)} tokens, {len(sample['targets'])} targets, {meaning}"]
    for index, segment in enumerate(sample["segments"]):
        name = "Text" if label is None else chr(ord("A") + index)
        lines.append(_wrapped(f"{name} (document {segment['document']}): {segment['text']}"))
    if sample["read_at"] is not None:
        return "\n".join(
            [*lines, _wrapped(f"Input, where a target is predicted from another token: {' '.join(pieces)}")]
        )
    shown = list(pieces)
    for position, true_id in sample["targets"]:
        answer = corpus.pieces([true_id])[0]
        rank = sample["ranks"] and sample["ranks"][position]
        shown[position] = f"{{{answer} #{rank}}}" if rank else f"{{{pieces[position]}>{answer}}}"
    legend = "{target #rank}" if sample["ranks"] else "{shown>answer}"
    lines.append(_wrapped(f"Input, with {legend}: {' '.join(shown)}"))
    return "\n".join(lines + (_who_sees_whom(sample, pieces) if sample["ranks"] else []))


def _negative(kind: str | None) -> type[Negative]:
    return registry.get(registry.NEGATIVE, kind).declared if kind else Negative


def _who_sees_whom(sample: dict[str, Any], pieces: list[str]) -> list[str]:
    """Both streams' masks among the first few ranked tokens, with the context folded into one column."""
    ranks = np.array(sample["ranks"])
    ranked = np.flatnonzero(ranks)
    chosen = np.concatenate([np.flatnonzero(ranks == 0)[:1], ranked[:_GRID_ROWS]])
    query, content = attention_masks(ranks[chosen])
    targets = {position for position, _ in sample["targets"]}
    columns = "".join(f"{position if ranks[position] else 'ctx':>4}" for position in chosen)
    lines = [
        "  Who may see whom, for the context and the first "
        f"{min(len(ranked), _GRID_ROWS)} of {len(ranked)} ranked tokens",
        "  (x: both streams, h: the content stream alone, .: hidden). Only targets have a query stream.",
        f"  {'position':>8} {'rank':>4} {'':<14}{columns}",
    ]
    for place, position in enumerate(chosen):
        both = query[place] & (position in targets)
        marks = "".join(f"{mark:>4}" for mark in np.where(both, "x", np.where(content[place], "h", ".")))
        where, piece = (position, pieces[position]) if ranks[position] else ("ctx", "(context)")
        lines.append(f"  {where:>8} {ranks[position]:>4} {piece[:14]:<14}{marks}")
    return lines


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ")
