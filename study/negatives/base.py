"""What a kind of negative is: the boundaries that it can use, how it draws a false B, and its words.

A negative works on sentence numbers. A holds the sentences from `first` up to `cut`, and the true B starts at
`cut`. The format fills the false B from the sentence that is drawn, by the same rule as a true one. A
negative may instead swap A and B, or rearrange the sentences of the true B.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from study.corpus.indexes import indexed, pieces, search
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.registry import Component


@dataclass(frozen=True)
class Text:
    """What a format tells its negatives."""

    split: Split
    boundaries: np.ndarray | None  # where a true B may start; None in the papers' construction
    half_row: int  # tokens
    longest_b: int
    true_stop: Callable[[np.ndarray], np.ndarray] | None = None  # None in the papers' construction


class Negative(Component):
    false_pair: ClassVar[str] = "B does not follow A"  # as `study samples` says it
    column: ClassVar[str] = ""  # its name in `study probe`, if not its own
    swaps: ClassVar[bool] = False  # the false pair is B and then A, and nothing is drawn
    rearranges: ClassVar[bool] = False  # the false B is the true one as `rearrange` orders it
    depends_on_size: ClassVar[bool] = False  # harder among more documents, so shortcuts train on as few
    limits_boundaries: ClassVar[bool] = (
        False  # every arm keeps to those it can use. A plugin's `usable` says so
    )
    boundaries: ClassVar[str] = ""  # in this package, the name of those that `usable` keeps
    training_only: ClassVar[tuple[str, ...]] = ()  # own settings that change no held-out pair
    gap = 0  # tokens that a B from earlier in A's document must stay clear of A

    def __init__(self, name: str, text: Text, settings: Any) -> None:
        self.name, self.text, self.split, self.settings = name, text, text.split, settings

    @cached_property
    def starts(self) -> np.ndarray:
        """Where a false B may start: like a true one at a boundary, or in the papers' code anywhere."""
        if self.text.boundaries is not None:
            return self.text.boundaries
        count = int(self.split.document_starts[-1])
        return indexed(self.split, "sentences", [], lambda: (np.r_[piece] for piece in pieces(count)))

    @cached_property
    def starts_before(self) -> np.ndarray:
        """[documents + 1]: how many of `starts` come before each document."""
        return search(self.starts, self.split.document_starts)

    @cached_property
    def start_counts(self) -> np.ndarray:
        return np.diff(self.starts_before)

    @classmethod
    def recorded_on(cls, corpus: Corpus, settings: Any) -> dict[str, Any]:
        """Own settings as a pretraining's record has them, where they depend on the corpus."""
        return {}

    def usable(self, first: np.ndarray, cut: np.ndarray) -> np.ndarray:
        """For each A, whether it has a negative of this kind.

        A large corpus is asked about in pieces, so the answer for one A must not depend on the others.
        """
        return np.ones(len(cut), bool)

    def draw(self, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int) -> np.ndarray:
        """[rows, tries] sentences at which a false B may start. The format keeps the nearest in length."""
        raise StudyError(f"the negative {self.name} needs a method `draw`, or `rearranges = True`.")

    def rearrange(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The numbers of one true B's sentences, in the order of the false B."""
        raise StudyError(f"the negative {self.name} needs a method `rearrange`.")

    def true_stop(self, cut: np.ndarray) -> np.ndarray:
        """The sentence after each true B."""
        if self.text.true_stop is None:
            raise StudyError(
                f"the negative {self.name} needs input.construction=controlled, since the papers' code "
                "chooses the true B's length at random and cuts its sentences."
            )
        return self.text.true_stop(cut)

    def document_of(self, sentences: np.ndarray) -> np.ndarray:
        return search(self.split.document_starts, sentences, "right") - 1

    def start_in(self, documents: np.ndarray, where: np.ndarray) -> np.ndarray:
        """Pick one of each document's starts, by a number from 0 up to 1."""
        return self.starts[
            self.starts_before[documents] + (where * self.start_counts[documents]).astype(np.int64)
        ]

    def require_two_documents(self) -> None:
        if not len(self.starts) or self.document_of(self.starts[0]) == self.document_of(self.starts[-1]):
            raise StudyError(f"input.negatives={self.name} needs at least two documents to draw pairs from.")

    def checked_draw(
        self, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int
    ) -> np.ndarray:
        """`draw` as [rows, tries], or an error that says what is wrong with its result."""
        drawn, said = np.asarray(self.draw(first, cut, rng, tries)), f"the negative {self.name} drew"
        if drawn.dtype.kind not in "iu" or drawn.ndim not in (1, 2) or len(drawn) != len(cut):
            raise StudyError(
                f"{said} {drawn.dtype} of shape {drawn.shape}, "
                f"not sentence numbers of shape {(len(cut), tries)}."
            )
        drawn, advice = drawn.reshape(len(cut), -1), "Its `usable` can leave such boundaries out."
        if drawn.min() < 0 or drawn.max() >= self.split.document_starts[-1]:
            raise StudyError(f"{said} a sentence outside the split. {advice}")
        if self._is_own(drawn, first, cut):
            raise StudyError(f"{said} the true B, or a sentence of A, as a false B. {advice}")
        return drawn

    def rearranged_tokens(self, cut: int, stop: int, rng: np.random.Generator) -> np.ndarray:
        """The token offsets of one false B, or an error that says what is wrong with `rearrange`'s result."""
        true, said = list(range(cut, stop)), f"the negative {self.name} must rearrange B"
        if len(true) < 2:
            raise StudyError(
                f"{said}, which is one sentence here. Its `usable` can leave such boundaries out."
            )
        order = np.asarray(self.rearrange(np.array(true), rng))
        if order.dtype.kind not in "iu" or np.sort(order, None).tolist() != true or order.tolist() == true:
            raise StudyError(f"{said}'s sentences {true} into another order, and gave {order.tolist()}.")
        starts = self.split.sentence_starts
        return np.concatenate([np.arange(starts[each], starts[each + 1]) for each in order.ravel()])

    def _is_own(self, drawn: np.ndarray, first: np.ndarray, cut: np.ndarray) -> bool:
        rows, tries = np.nonzero((first[:, None] <= drawn) & (drawn <= cut[:, None]))
        return bool((self.document_of(drawn[rows, tries]) == self.document_of(first[rows])).any())
