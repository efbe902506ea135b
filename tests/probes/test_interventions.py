import numpy as np
import pytest
from tokenizers import Tokenizer

from study.corpus.store import Split
from study.corpus.vocabulary import train_wordpiece
from study.probes.pair_sets import (
    distinct,
    function_words,
    hide_shared,
    probe_set,
    segment_texts,
    segments_of,
    shuffle_words,
)
from tests.probes.builders import prepared
from tests.synthetic import COMMON


def as_segments(texts, size):
    vocabulary = train_wordpiece([texts], size, False)
    starts = np.arange(len(texts) + 1)
    split = Split(starts[:-1], starts, starts, texts=texts)
    return vocabulary, segments_of(segment_texts(split, starts[:-1, None]), vocabulary.tokenizer, 99)


def test_shuffling_keeps_every_word_whole_and_in_its_segment():
    texts = ["the quick brown foxes jumped over seven lazy dogs", "then all of them slept until morning came"]
    vocabulary, segments = as_segments(texts, 80)
    assert len(segments[0].ids) > len(segments[0].words)
    true, swapped = shuffle_words(segments, np.array([[0, 1], [1, 0]]))
    for ids, text, again in zip(true, texts, swapped[::-1], strict=True):
        words = vocabulary.tokenizer.decode(ids.tolist()).split()
        assert words != text.split() and sorted(words) == sorted(text.split())
        assert np.array_equal(ids, again)


def test_hiding_masks_shared_content_words_and_as_many_in_a_false_b():
    texts = ["The Otter ate the fish.", "The otter slept well.", "The market fell."]
    vocabulary, segments = as_segments(texts, 200)
    rows = hide_shared(segments, np.array([[0, 1], [0, 2], [1, 0]]), {"the"}, vocabulary.special.mask)
    true, false, swapped = (
        [" ".join(map(vocabulary.tokenizer.id_to_token, ids)) for ids in row] for row in rows
    )
    assert true == swapped[::-1] == ["the [MASK] ate the fish .", "the [MASK] slept well ."]
    assert false[0] == true[0] and false[1] in ("the [MASK] fell .", "the market [MASK] .")


@pytest.mark.parametrize("kind", ["random-document", "similar-document", "same-document", "swapped"])
def test_neither_shared_words_nor_the_number_of_masks_tell_the_label_afterwards(kind):
    corpus, config = prepared({"probe.boundaries": 10**6})
    sets = probe_set(corpus, config, 10).test
    once, common = distinct(sets.values()), function_words(corpus.split("validation"))
    assert set(COMMON) <= common and len(common) < 40
    tokenizer = Tokenizer.from_file(str(corpus.tokenizer_folder / "tokenizer.json"))
    segments = segments_of(segment_texts(corpus.split("test"), once.segments), tokenizer, 22)
    rows = hide_shared(segments, once.pairs, common, corpus.special.mask)
    masks = []
    for number in once.of_kind[list(sets).index(kind)]:
        left = [
            {segments[each].words[word] for word in segments[each].word_of[ids != corpus.special.mask]}
            for each, ids in zip(once.pairs[number], rows[number], strict=True)
        ]
        assert left[0] & left[1] <= common | set(".!?")
        masks.append(sum((ids == corpus.special.mask).sum() for ids in rows[number]))
    true, false = np.reshape(masks, (2, -1))
    assert true.mean() > 1 and (true == false).mean() > 0.97
