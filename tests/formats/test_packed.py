import numpy as np
import pytest

from study.formats.doc_sentences import DocSentences
from study.formats.examples import assemble
from study.formats.full_sentences import FullSentences
from study.formats.rows import Draw, RowSettings
from tests.tiny import SPECIAL, random_split


def packed_one_sentence_at_a_time(split, length, crossing):
    rows, previous = [], None
    for document in range(len(split.document_starts) - 1):
        for sentence in range(*split.document_starts[document : document + 2]):
            ids = split.tokens[slice(*split.sentence_starts[sentence : sentence + 2])].tolist()
            new_document = document != previous
            if (
                not rows
                or len(rows[-1]) + new_document + len(ids) + 1 > length
                or (new_document and not crossing)
            ):
                rows.append([SPECIAL.cls, *ids[: length - 2]])
            else:
                rows[-1] += [SPECIAL.sep] * new_document + ids
            previous = document
    return [[*row, SPECIAL.sep] for row in rows]


@pytest.mark.parametrize("kind", [FullSentences, DocSentences])
@pytest.mark.parametrize("length", [16, 40, 128])
def test_packing_matches_the_slow_way(kind, length):
    split = random_split(sentences=(1, 6))
    built = kind(split, RowSettings(max_length=length), 0)
    rows = built.rows(Draw(np.arange(len(built)), np.zeros(len(built), bool), np.random.default_rng(0)))
    tokens = assemble(rows, split.tokens, SPECIAL)
    found = [row.tolist() for row in np.split(tokens.ids, tokens.row_starts[1:])]
    assert found == packed_one_sentence_at_a_time(split, length, kind is FullSentences)
    assert not tokens.types.any() and rows.labels is None
    assert rows.cut.sum() == (np.diff(split.sentence_starts) > length - 2).sum()
