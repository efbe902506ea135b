import random

import numpy as np
import pytest

from study.tasks.base import Example
from study.tasks.squad import best_windows, decode_spans, make_windows, window_spans
from tests.tasks.builders import FILLER, layout, words


def question(context, answer=None, text="where"):
    return Example(
        "0", "", (text, context), (answer,) if answer else (), "", start=context.find(answer or "")
    )


def peaked(window, start, end):
    logits = np.zeros((len(window.rows[0].ids), 2))
    logits[start, 0] = logits[end, 1] = 5
    return logits


def test_the_stride_is_a_step_and_never_skips_tokens():
    assert window_spans(10, 4, 3) == [(0, 4), (3, 7), (6, 10)]
    assert window_spans(9, 4, 128) == [(0, 4), (4, 8), (8, 9)]
    assert window_spans(4, 4, 1) == [(0, 4)]
    assert window_spans(0, 4, 2) == [(0, 0)]


def test_each_token_belongs_to_the_window_with_most_context():
    rng = random.Random(0)
    for _ in range(100):
        spans = window_spans(rng.randint(1, 300), rng.randint(1, 150), rng.randint(5, 60))
        for token, owner in enumerate(best_windows(spans)):
            scores = [
                round(min(token - first, stop - 1 - token) + 0.01 * (stop - first), 2)
                if first <= token < stop
                else -1
                for first, stop in spans
            ]
            assert owner == scores.index(max(scores))


def test_only_windows_with_the_whole_answer_point_at_it():
    windows = make_windows([question("w0 w1 w2 w3 w4 w5 w6 w7", "w3 w4")], layout(8, 2))
    assert [(words(window.rows[0].ids), window.target) for window in windows] == [
        ("[CLS] where [SEP] w0 w1 w2 w3 [SEP]", (0, 0)),
        ("[CLS] where [SEP] w2 w3 w4 w5 [SEP]", (4, 5)),
        ("[CLS] where [SEP] w4 w5 w6 w7 [SEP]", (0, 0)),
    ]


@pytest.mark.parametrize(("max_length", "kept"), [(384, 64), (33, 15)])
def test_a_long_question_leaves_room_for_the_paragraph(max_length, kept):
    (window,) = make_windows([question("w1", text="w0 " * 100)], layout(max_length))
    assert window.rows[0].second_start == kept + 2


def test_the_answer_keeps_its_spacing_case_and_accents():
    example = question("w1 😀 w2  GÖLDs,\tw3 w4", "GÖLDs,\tw3")
    windows = make_windows([example], layout())
    (guess,) = decode_spans([example], windows, [peaked(window, *window.target) for window in windows])
    assert guess == ("GÖLDs,\tw3", -10)


def test_doubt_takes_the_lowest_null_score_of_any_window():
    example = question(" ".join(FILLER[:8]))
    windows = make_windows([example], layout(8, 4))
    assert decode_spans([example], windows, [peaked(windows[0], 0, 0), peaked(windows[1], 4, 4)]) == [
        ("w5", -10)
    ]


def test_an_empty_paragraph_gives_an_empty_answer():
    windows = make_windows([question("")], layout())
    assert decode_spans([question("")], windows, [peaked(windows[0], 0, 0)]) == [("", np.inf)]


def slow_decode(paragraph, windows, logits):
    spans = [(window.first, window.first + len(window.may_start)) for window in windows]
    found = []
    for number, ((first, stop), scores) in enumerate(zip(spans, logits, strict=True)):
        starts, ends = (sorted(range(len(scores)), key=lambda at, s=side: -s[at])[:20] for side in scores.T)
        for start in starts:
            for end in ends:
                begin, last = start - 3 + first, end - 3 + first
                if first <= begin <= last < min(stop, begin + 30) and best_windows(spans)[begin] == number:
                    found.append((scores[start, 0] + scores[end, 1], " ".join(paragraph[begin : last + 1])))
    return max(found)[1]


def test_decoding_agrees_with_trying_every_pair():
    rng = np.random.default_rng(0)
    for _ in range(30):
        paragraph = list(rng.choice(FILLER, rng.integers(5, 150)))
        example = question(" ".join(paragraph))
        windows = make_windows([example], layout(64, 25))
        logits = [rng.normal(size=(len(window.rows[0].ids), 2)) for window in windows]
        assert decode_spans([example], windows, logits)[0].answer == slow_decode(paragraph, windows, logits)
