"""BERT's next-sentence prediction: does B follow A, or does it come from another document?

Two documents seldom share a topic, so the topic alone answers. `input.negatives` can give it a harder B.
"""

from study.objectives.pair import PairObjective


class NextSentence(PairObjective):
    title = "NSP"
    place = 1
    plain = True
    negatives = None  # input.negatives, which is random-document unless it is set


PAIR_OBJECTIVE = NextSentence
