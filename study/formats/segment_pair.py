"""BERT's format, `[CLS] A [SEP] B [SEP]`, where a segment holds several sentences.

B follows A in its document, or is one of `input.negatives`. `input.construction` says how the two are cut: as
the papers' code does (faithful.py), or so that their lengths tell little (controlled.py).
"""

from study.corpus.store import Split
from study.errors import StudyError
from study.formats.controlled import ControlledPairs
from study.formats.faithful import FaithfulPairs
from study.formats.rows import Draw, Format, Rows, RowSettings


class SegmentPair(Format):
    title = "segment-pair"
    place = 1
    paired = True
    single_sentences = False

    def __init__(self, split: Split, settings: RowSettings, seed: int) -> None:
        super().__init__(split, settings, seed)
        if len(split.sentence_starts) == len(split.document_starts):
            raise StudyError(
                f"input.format={settings.format} needs documents of two sentences or more, and each of these "
                f"{len(split.document_starts) - 1:,} documents has one sentence. Check how the corpus marks "
                "the end of a document (corpus.layout), or use input.format=full-sentences."
            )
        self.pairs = (
            ControlledPairs(split, settings, single_sentences=self.single_sentences)
            if settings.construction == "controlled"
            else FaithfulPairs(split, settings, seed, single_sentences=self.single_sentences)
        )
        if not len(self.pairs) and settings.paragraphs != "ignored":
            raise StudyError(
                f"No document gives a pair with input.paragraphs={settings.paragraphs}. Check how the corpus "
                "marks the end of a paragraph, or use input.paragraphs=ignored."
            )
        if not len(self.pairs):
            raise StudyError(
                f"No document gives a pair at input.max_length={settings.max_length} with input.boundaries="
                f"{settings.boundaries}: same-document needs documents longer than a row, and a negative "
                "that rearranges B needs several sentences in both A and B."
            )

    def __len__(self) -> int:
        return len(self.pairs)

    def rows(self, draw: Draw) -> Rows:
        return self.pairs.rows(draw)

    def notes(self) -> list[str]:
        return self.pairs.notes()


FORMAT = SegmentPair
