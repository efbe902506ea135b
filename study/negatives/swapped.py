"""ALBERT's negative: the same two segments in the other order, so that only their order tells."""

from study.negatives.base import Negative


class Swapped(Negative):
    title = "swapped"
    false_pair = "the two segments are swapped"
    column = "sop"
    swaps = True
    place = 4


NEGATIVE = Swapped
