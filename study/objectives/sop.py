"""ALBERT's sentence-order prediction: are A and B in their order, or swapped?

It is NSP's head and loss on another negative. Both classes hold the same two segments, so no topic tells.
"""

from study.objectives.pair import PairObjective


class SentenceOrder(PairObjective):
    title = "SOP"
    place = 2
    plain = True
    negatives = ("swapped",)


PAIR_OBJECTIVE = SentenceOrder
