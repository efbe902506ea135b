from pathlib import Path

from study.bench.commands import preparing, scaling
from study.bench.near_duplicates import at_one_size
from tests.synthetic import documents, write_corpus
from tests.tiny import refusal

GIVEN = {"corpus.source": "corpus.jsonl", "corpus.vocab_size": 200}
WORDS = sum(len(text.split()) for text in documents(10))


def test_measure_sets_tokenizer_training_aside_and_leaves_nothing():
    write_corpus("corpus.jsonl", 10)
    result = preparing(GIVEN, 0)
    assert result["words"] == WORDS
    assert 0 < result["seconds_without_training"] < result["seconds"]
    assert 0.02 < result["peak_memory_gib"] < 2
    assert [path.name for path in Path().iterdir()] == ["corpus.jsonl"]


def test_copies_are_not_dropped_as_duplicates():
    write_corpus("corpus.jsonl", 10)
    result = scaling(GIVEN, 0, factor=3)
    assert result["repeated"]["words"] == 3 * result["once"]["words"] == 3 * (WORDS + 2 * 10)


def test_a_refusal_in_the_new_process_reaches_the_user(capsys):
    Path("corpus.jsonl").write_text('{"text": "One sentence."}\n{"text": \n')
    assert "corpus.jsonl, line 2" in refusal(
        capsys, "bench", "prepare", "--set", "corpus.source=corpus.jsonl"
    )


def test_the_benchmark_of_near_duplicates_finds_the_copies_that_it_planted():
    result = at_one_size(2500)
    assert (result["copies_found"], result["others_dropped"]) == (250, 0) and result["cpu_seconds"] > 0
