"""RoBERTa's sentence-pair: `[CLS] A [SEP] B [SEP]`, where A and B are one sentence each.

Rows are short, so a step takes more of them, and no token is trained on a long context.
"""

from study.formats.segment_pair import SegmentPair


class SentencePair(SegmentPair):
    title = "sentence-pair"
    single_sentences = True
    place = 2


FORMAT = SentencePair
