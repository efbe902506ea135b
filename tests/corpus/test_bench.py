from pathlib import Path

from study.bench.prepare import measure, measure_scaling
from study.config.corpus import CorpusSettings
from study.config.schema import Config
from tests.synthetic import documents, write_corpus

CONFIG = Config(corpus=CorpusSettings(source="corpus.jsonl", vocab_size=200))
WORDS = sum(len(text.split()) for text in documents(10))


def test_measure_sets_tokenizer_training_aside_and_leaves_nothing():
    write_corpus("corpus.jsonl", 10)
    result = measure(CONFIG)
    assert result["words"] == WORDS
    assert 0 < result["seconds_without_training"] < result["seconds"]
    assert 0.02 < result["peak_memory_gib"] < 2
    assert [path.name for path in Path().iterdir()] == ["corpus.jsonl"]


def test_copies_are_not_dropped_as_duplicates():
    write_corpus("corpus.jsonl", 10)
    result = measure_scaling(CONFIG, factor=3)
    assert result["repeated"]["words"] == 3 * result["once"]["words"] == 3 * (WORDS + 2 * 10)
