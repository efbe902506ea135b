"""How likely a frozen model finds the words of a text, by word-l2r (Kauf and Ivanova, 2023).

Each piece is hidden in turn, with the later pieces of its word, so that it is not merely spelled from them.
The model's own objective does the hiding: masked LM shows [MASK], permutation LM puts those pieces last in
its order, and causal LM sees only the left. The price is one row for each piece that is scored.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study import registry
from study.config.schema import Config
from study.errors import StudyError
from study.formats.examples import Examples, assemble
from study.formats.rows import Rows
from study.model.loading import LoadedModel
from study.model.packed import pack
from study.objectives.base import Objective
from study.probes.pair_heads import TOKENS_AT_ONCE, with_progress
from study.training.evaluation import LEFT_ALONE, NO_TOKEN_HEAD
from study.training.reloading import objective_around
from study.training.trainer import pick_device

UNSCORED = -1


class Pieces(NamedTuple):
    ids: tuple[int, ...]
    words: tuple[int, ...]  # for each piece, the number of its word, or UNSCORED


class CannotScore(Exception):
    """Why a model gives no token a probability. Its measures are then absent, which is no error."""


class WordScorer:
    def __init__(self, model: LoadedModel, config: Config) -> None:
        self._model, self._device = model, pick_device(config)
        self._predictor = _predictor(model, config).to(self._device).eval()
        entry = registry.get(registry.TOKEN, self._predictor.config.objective.token)
        self.causal, self.method = self._predictor.causal, entry.title
        self._in_one_row = self.causal and not entry.is_plugin  # a plugin may rely on [MASK] as well
        self.basis = (
            LEFT_ALONE if self.causal else ""
        )  # a measure's: such scores compare only with their like

    @torch.no_grad()
    def log_probabilities(self, texts: Sequence[Pieces]) -> np.ndarray:
        """For each text, the sum over its scored pieces, in nats. Equal texts tie exactly."""
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        lengths = np.array([len(text.ids) for text in numbers])
        ids, words = (np.concatenate(column) for column in zip(*numbers, strict=True))
        text_of, stops = np.repeat(np.arange(len(numbers)), lengths), np.cumsum(lengths)
        scored = words != UNSCORED
        # What a row hides: from its target to the end of that word, or of the text.
        unit = text_of if self._in_one_row else np.cumsum((np.diff(words, prepend=0) != 0) | _opens(text_of))
        targets = stops - lengths if self._in_one_row else np.flatnonzero(scored)
        ends, sums = np.searchsorted(unit, unit[targets], "right"), np.zeros(len(numbers))
        sizes = lengths[text_of[targets]] + 2
        for batch in with_progress(self._batches(sizes), sizes, "the words"):
            text, row = text_of[targets[batch]], np.arange(len(batch))
            rows = Rows(stops[text] - lengths[text], stops[text], row, np.zeros_like(row), row < 0)
            tokens, mask = assemble(rows, ids, self._model.special), self._model.special.mask
            at, first = tokens.offsets, targets[batch][tokens.row]
            hidden = (at >= first) & (at < ends[batch][tokens.row]) & scored[at]
            wanted = hidden if self._in_one_row else at == first
            order = (hidden * tokens.positions).astype(float)
            examples = Examples(tokens, hidden, np.where(hidden, mask, tokens.ids), order, mask_id=mask)
            truth = torch.from_numpy(tokens.ids[wanted]).to(self._device)
            losses = functional.cross_entropy(self._logits(examples, wanted), truth, reduction="none")
            np.subtract.at(sums, text[tokens.row[wanted]], losses.cpu().numpy())
        if not np.isfinite(sums).all():
            raise StudyError(f"'{self._model.name}' gives tokens scores that are NaN or infinite.")
        return sums[[numbers[text] for text in texts]]

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Batches whose rows have one length, so that none is padded."""
        for length in np.unique(lengths).tolist():
            rows, size = np.flatnonzero(lengths == length), TOKENS_AT_ONCE[self._device.type] // length or 1
            yield from np.split(rows, range(size, len(rows), size))

    def _logits(self, examples: Examples, wanted: np.ndarray) -> Tensor:
        """The logits at the wanted tokens: [wanted, vocabulary]."""
        packed = pack(examples, self._predictor.view(examples), self._model.special).to(self._device)
        kept = torch.from_numpy(wanted[examples.is_target]).to(self._device)
        if packed.extra:  # these may be listed by target, so all targets stay
            return self._predictor.token_logits(packed)[kept]
        slots, ids = packed.target_slots[kept], packed.target_ids[kept]
        return self._predictor.token_logits(dataclasses.replace(packed, target_slots=slots, target_ids=ids))


def _opens(groups: np.ndarray) -> np.ndarray:
    return np.diff(groups, prepend=-1) != 0


def _predictor(model: LoadedModel, config: Config) -> Objective:
    """What gives the model's logits: its token objective, which for a released checkpoint is masked LM."""
    if model.network is None or model.network.token_head is None:
        raise CannotScore(NO_TOKEN_HEAD)
    name = model.token_objective or config.objective.token
    if name not in registry.entries(registry.TOKEN):
        raise StudyError(f"'{model.name}' scores tokens by the objective {name}, which this workspace lacks.")
    return objective_around(model, name, config)
