"""The held-out MLM (cloze) loss on `probe.source`, which compares across corpora, tokenizers and lengths.

One whole word of each row is hidden, and its pieces are scored from left to right. The loss is the words'
bits over their bytes, so a tokenizer gains nothing by cutting a word into easier pieces.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.measures import COMMON_CLOZE
from analysis.records import Measure
from study.errors import StudyError
from study.formats.rows import documents_at
from study.probes.base import Probe
from study.probes.common_text import CommonText, common_text
from study.probes.pair_sets import segment_texts
from study.records import StepResult, digest
from study.rng import stream

if TYPE_CHECKING:
    from study.model.loading import LoadedModel

EQUIVALENT_LOSSES = 0.01  # bits per byte: about report.loss_margin, at three bytes a token
Span = tuple[int, int]  # of characters


class CommonCloze(Probe):
    title = "cloze on common text"

    def defined_by(self) -> dict[str, Any]:
        if not self.config.probe.source:
            raise StudyError(f"The probe {self.name} needs probe.source, the text that it scores.")
        rows = {"train.cloze_rows": self.config.train.cloze_rows}
        return super().defined_by() | common_text(self.corpus, self.config).settings() | rows

    def run(self, model: "LoadedModel") -> StepResult:
        from study.corpus.vocabulary import lower_cases
        from study.probes.word_scores import UNSCORED, CannotScore, Pieces, WordScorer

        text = common_text(self.corpus, self.config)
        tokens = max(text.count_tokens(model.tokenizer), 1)
        details: dict[str, Any] = text.details() | {
            "model": model.name,
            "title": self.title,
            "bytes_per_token": len(" ".join(text.sample).encode()) / tokens,
            "cased": not lower_cases(model.tokenizer),
        }
        try:
            scorer = WordScorer(model, self.config)
        except CannotScore as reason:
            return StepResult({}, details | {"absent": {COMMON_CLOZE.name: str(reason)}})
        rows, documents = self._rows(text, model)
        unknown = [(model.tokenizer, model.special.unk), *zip(text.tokenizers, text.unknown_ids, strict=True)]
        encoded = [each.encode_batch(rows, add_special_tokens=False) for each, _ in unknown]
        lots, targets, counts = stream(0, "common cloze").random(len(rows)), {}, np.zeros(2)
        for number, encodings in enumerate(zip(*encoded, strict=True)):
            words, known = common_words(rows[number], encodings, [unk for _, unk in unknown])
            counts += len(words), len(known)
            if known:
                targets[number] = known[int(lots[number] * len(known))]
        if not targets:
            why = f"no word of {text.name} is known to every arm's tokenizer"
            return StepResult({}, details | {"absent": {COMMON_CLOZE.name: why}})
        if (lost := 1 - counts[1] / counts[0]) >= 0.0005:
            details["caveats"] += [
                f"{lost:.1%} of the words of {text.name} are unknown to some arm's tokenizer, so the cloze "
                "loss leaves them out."
            ]
        hidden = []
        for number, (start, stop) in targets.items():
            pieces = encoded[0][number]
            inside = (start <= first < stop for first in _word_starts(rows[number], pieces))
            hidden.append(Pieces(tuple(pieces.ids), tuple(0 if each else UNSCORED for each in inside)))
        size = np.mean(
            [len(rows[number][slice(*span)].rstrip().encode()) for number, span in targets.items()]
        )
        bits = -scorer.log_probabilities(hidden) / math.log(2)
        measure = Measure(
            bits / size,  # so that the mean is all bits over all bytes
            documents[list(targets)],
            digest((rows[number], span) for number, span in targets.items()),
            unit=COMMON_CLOZE.unit,
            title=COMMON_CLOZE.title,
            higher_is_better=False,
            margin=EQUIVALENT_LOSSES,
            basis=scorer.basis,
        )
        return StepResult({COMMON_CLOZE.name: measure}, details)

    def _rows(self, text: CommonText, model: "LoadedModel") -> tuple[list[str], np.ndarray]:
        """The text of each row, and its document."""
        from study.training.evaluation import cloze_rows

        test = text.split("test")
        rows, _ = cloze_rows(text, "test", self.config.train.cloze_rows, text.row_length)
        texts = segment_texts(test, map(rows.offsets, range(len(rows))))
        room = min(text.max_length, model.max_positions or text.max_length) - 2
        return text.fitted(texts, room, model.tokenizer), documents_at(test, rows.starts)


def common_words(
    row: str, encodings: Sequence[Any], unknown_ids: Sequence[int]
) -> tuple[list[Span], list[Span]]:
    """The spans that are whole words to every tokenizer, and those of them without an unknown piece.

    An unknown piece is easy to guess, and says nothing of the word that it stands for.
    """
    starts = [_word_starts(row, each) for each in encodings]
    shared = sorted(set.intersection(*map(set, starts)) - {len(row)})
    lost = [
        start
        for each, own, unknown in zip(encodings, starts, unknown_ids, strict=True)
        for piece, start in zip(each.ids, own, strict=True)
        if piece == unknown
    ]
    words = list(itertools.pairwise([*shared, len(row)]))
    return words, [(start, stop) for start, stop in words if not any(start <= at < stop for at in lost)]


def _word_starts(row: str, encoding: Any) -> list[int]:
    """For each piece, where its word starts. Some tokenizers count the space before it."""
    starts: dict[int, int] = {}
    for word, (start, _) in zip(encoding.word_ids, encoding.offsets, strict=True):
        starts.setdefault(word, start + row.startswith(" ", start))
    return [starts[word] for word in encoding.word_ids]


PROBE = CommonCloze
