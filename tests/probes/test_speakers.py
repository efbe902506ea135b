import numpy as np
import pytest

from study.errors import StudyError
from study.probes.shortcuts import shortcuts
from study.runs import plan_run
from tests.probes.builders import prepared

DIALOGUES = {"corpus.sentences": "lines", "corpus.language": "en", "probe.boundaries": 2000}


def dialogues(words_in_a_turn):
    rng, words = np.random.default_rng(0), ["red", "green", "blue", "black", "white", "brown"]
    return ["\n".join(" ".join(rng.choice(words, words_in_a_turn)) for _ in range(21)) for _ in range(200)]


def test_with_one_turn_a_side_speakers_tell_half_of_the_random_pairs_and_no_order():
    """A random B has A's speaker half of the time. Two swapped turns still alternate."""
    kinds = {"probe.speakers": 2, "probe.negatives": ["random-document", "swapped"]}
    measures = shortcuts(*prepared(DIALOGUES | kinds, dialogues(15))).measures
    assert measures["speakers/random-document"].value == pytest.approx(75, abs=3)
    assert measures["speakers/swapped"].value == 50


def test_a_swap_shows_exactly_where_the_pair_has_an_odd_number_of_turns():
    """Two turns fit a side, so only the first and the last of a dialogue's 20 boundaries have three."""
    kinds = {"probe.speakers": 2, "probe.negatives": ["swapped"]}
    measures = shortcuts(*prepared(DIALOGUES | kinds, dialogues(10))).measures
    assert measures["speakers/swapped"].value == pytest.approx(50 + 50 * 2 / 20)


def test_speakers_rename_the_shortcuts_alone_and_need_a_turn_on_each_line():
    plain, told = (
        plan_run(*prepared(DIALOGUES | {"probe.speakers": n}, dialogues(10))[::-1]) for n in (0, 2)
    )
    assert (plain.pretrain.path, plain.probe.path) == (told.pretrain.path, told.probe.path)
    assert plain.shortcuts.path != told.shortcuts.path
    with pytest.raises(StudyError, match=r"corpus\.sentences=lines"):
        prepared({"probe.speakers": 2})
