import random

import pytest

from study.tasks.squad import normalised_words, read_squad, score_v1, score_v2


def test_normalising_deletes_punctuation_before_articles():
    assert normalised_words("The U.S. Army!") == ("us", "army")
    assert normalised_words("a-the an\u00a0theory") == ("athe", "theory")


@pytest.mark.parametrize(
    ("answer", "golds", "f1", "exact"),
    [
        ("the red car", ["red sports car"], 80, 0),
        ("red red", ["red"], 200 / 3, 0),
        ("Car.", ["bus", "a car"], 100, 100),
        ("", ["car"], 0, 0),
        ("the", ["a"], 0, 100),
    ],
)
def test_version_one(answer, golds, f1, exact):
    assert score_v1(answer, golds) == pytest.approx({"f1": f1, "exact": exact})


@pytest.mark.parametrize(
    ("answer", "golds", "score"),
    [
        ("", [], 100),
        ("the .", [], 100),
        ("car", [], 0),
        ("", ["car"], 0),
        ("", ["the"], 100),
        ("", ["the", "car"], 0),
        ("car", [".", "car"], 100),
    ],
)
def test_version_two_on_empty_answers(answer, golds, score):
    assert score_v2(answer, golds) == {"f1": score, "exact": score}


def imperfect_answer(example, rng):
    """The gold span with each end moved by up to 12 characters, sometimes in capitals."""
    begin = max(0, example.start + rng.randint(-12, 12) * rng.randrange(2))
    end = example.start + len(example.answers[0]) + rng.randint(-12, 12) * rng.randrange(2)
    return rng.choice([str, str.upper])(example.texts[1][begin : max(end, 0)])


def test_every_dev_question_agrees_with_torchmetrics(shared_data):
    from torchmetrics.functional.text import squad

    examples = read_squad(shared_data / "tasks/squad1/dev-v1.1.json.gz")
    rng, partial, both_empty = random.Random(0), 0, 0
    for example in examples:
        answer = imperfect_answer(example, rng)
        theirs = squad(
            {"id": "0", "prediction_text": answer}, {"id": "0", "answers": {"text": list(example.answers)}}
        )
        ours = score_v1(answer, example.answers)
        assert ours["exact"] == theirs["exact_match"].item()
        if not normalised_words(answer) and not all(map(normalised_words, example.answers)):
            both_empty += 1  # torchmetrics follows 2.0's script here, and we follow 1.1's
        else:
            assert ours["f1"] == pytest.approx(theirs["f1"].item(), abs=1e-3), example.place
        partial += 0 < ours["f1"] < 100
    assert (len(examples), both_empty) == (10_570, 0)
    assert partial > 3000
