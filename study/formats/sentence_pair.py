"""RoBERTa's sentence-pair: segments of one sentence. Rows are short, so a step takes more of them."""

from study.formats.segment_pair import SegmentPair


class SentencePair(SegmentPair):
    single_sentences = True
