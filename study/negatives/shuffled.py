"""The true B with its sentences in another order, so that neither topic, words nor length tell.

The price: a B of one sentence has no other order, so its boundary is left out, and in training so is
that of an A of one sentence. How B opens may still tell.
"""

import numpy as np

from study.negatives.base import Negative


class Shuffled(Negative):
    title = "shuffled"
    false_pair = "the sentences of B are in another order"
    rearranges = True
    limits_boundaries = True
    boundaries = "shuffled"
    place = 5
    version = 2

    def usable(self, first: np.ndarray, cut: np.ndarray) -> np.ndarray:
        return self.true_stop(cut) - cut > 1

    def rearrange(self, sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        while ((order := rng.permutation(sentences)) == sentences).all():
            pass
        return order


NEGATIVE = Shuffled
