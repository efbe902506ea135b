import gzip
import json
import random
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from study.cli.main import main
from study.errors import StudyError
from study.tasks.catalog import get_task
from study.tasks.entities import ENTITY_METRICS, entities
from study.tasks.finetune import finetune
from study.tasks.rows import NO_TARGET, Layout, cut_shares
from study.tasks.splits import load_data, task_identity
from tests.tasks.builders import FILLER, config_for, layout, tiny_model, write_json
from tests.tiny import make_config

WORDS = [["#", "Ann", "Lee", "ran"], ["in", "Oakby", "#"]]
TAGS = [["O", "B-PER", "I-PER", "O"], ["O", "B-LOC", "O"]]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SCORE = ["score", "ner", "--gold", "a.conll", "--predictions", "p.json", "--set", "tasks.ner.kind=tagging"]
ENTITIES = [{("PER", 1, 2)}, {("LOC", 1, 1)}]


def conll(line="{word}\t{tag}", gap="\n", opening="", words=WORDS, tags=TAGS):
    return gap.join(
        opening + "".join(line.format(n=n, word=w, tag=t) + "\n" for n, (w, t) in enumerate(zip(*each), 1))  # noqa: B905
        for each in zip(words, tags, strict=True)
    )


def json_lines(words=WORDS, tags=TAGS, keys=("tokens", "ner_tags")):
    return "".join(
        json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in zip(words, tags, strict=True)
    )


def numbered(names):
    return [[names.index(tag) for tag in tags] for tags in TAGS]


def read(name, text=None, **settings):
    if text is not None:
        Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    config = make_config({f"tasks.ner.{key}": value for key, value in {"train": name, **settings}.items()})
    task = get_task(config, "ner")
    return task, task.read(Path(name), "train")


def found(task, examples):
    return [(each.texts[0].split("\t"), task.answer_value(each.answers[0])) for each in examples]


def sentences(count, seed, longest=9):
    """`good` opens a person, whom `gold` continues, and `bad` is a place."""
    rng = random.Random(seed)
    phrases = [[("good", "B-PER"), ("gold", "I-PER")], [("bad", "B-LOC")], *([(w, "O")] for w in FILLER[:8])]
    drawn = [sum(rng.choices(phrases, k=rng.randint(6, longest)), []) for _ in range(count)]
    return {
        name: [[pair[at] for pair in each] for each in drawn] for at, name in enumerate(("words", "tags"))
    }


FILES = {
    "CoNLL-2003": ("eng.train", "-DOCSTART- -X- -X- O\n\n" + conll("{word} NN B-NP {tag}"), {}),
    "WNUT": ("a.conll.gz", conll(gap="\t\n"), {}),
    "Windows": ("a.txt", "\ufeff" + conll("{word} {tag} ", "\n\n").replace("\n", "\r\n"), {}),
    "comments": ("a.txt", conll("{word} {tag}", opening="# newpar\n# id = 1\n"), {}),
    "MultiCoNER": ("a.conll", conll("{word} _ _ {tag}", opening="# id 7\tdomain=en x\n"), {}),
    "numbered words": ("a.iob2", conll("{n}\t{word}\t{tag}\t-", opening="# text = O\n1-2\tdu\t_\t-\n"), {}),
    "tags first": ("a.bio", conll("{tag}\t{word}"), {}),
    "a header": ("a.tsv", "Word\tTag\n" + conll(), {}),
    "two layers": ("a.tsv", conll("{word}\t{tag}\tB-X"), {"label_column": "2"}),
    "IOB1": ("a.txt", conll().replace("B-", "I-"), {}),
    "BIOES": ("a.txt", conll().replace("I-", "E-").replace("B-LOC", "S-LOC"), {}),
    "BILOU": ("a.txt", conll().replace("I-", "L-").replace("B-LOC", "U-LOC"), {}),
    "IO": ("a.conll", conll().replace("I-", "").replace("B-", ""), {}),
    "JSON Lines": ("a.jsonl", json_lines([*WORDS, []], [*TAGS, []], ("words", "labels")), {}),
    "numbers": ("a.json", json_lines(tags=numbered(NAMES[::-1])), {"labels": NAMES[::-1]}),
    "pandas": ("a.csv", f'tokens,tags\n"{WORDS[0]}","{TAGS[0]}"\n"{WORDS[1]}",O B-LOC O\n', {}),
    "quoted": ("a.txt", conll('"{word}"\t"{tag}"'), {}),
}


@pytest.mark.parametrize(("name", "text", "settings"), FILES.values(), ids=FILES)
def test_the_same_sentences_in_any_layout(name, text, settings):
    assert found(*read(name, text, **settings)) == list(zip(WORDS, ENTITIES, strict=True))


def test_parquet_brings_the_names_of_its_numbers():
    import datasets

    names = NAMES[::-1]
    tags = datasets.Sequence(datasets.ClassLabel(names=names))
    table = datasets.Dataset.from_dict({"tokens": WORDS, "pos_tags": TAGS, "ner_tags": numbered(names)})
    table.cast_column("ner_tags", tags).to_parquet("a.parquet")
    task, examples = read("a.parquet", labels=NAMES)
    assert found(task, examples) == list(zip(WORDS, ENTITIES, strict=True))
    assert task.parse_answer(numbered(names)[0], "") == examples[0].answers[0]


def test_unnamed_numbers_are_read_where_their_order_shows_what_they_are():
    task, examples = read("a.json", json_lines(tags=numbered(NAMES)))
    assert [each for _, each in found(task, examples)] == [{("1", 1, 2)}, {("2", 1, 1)}]
    assert task.written(examples[0].answers[0]) == [0, 1, 2, 0]


def test_a_table_of_classes_may_list_its_words():
    rows = [{"text": "a b", "tokens": ["a", "b"], "tags": ["O", "B"], "label": label} for label in "xy"]
    assert [each.answers for each in read(write_json("a.json", rows).name)[1]] == [("x",), ("y",)]


@pytest.mark.parametrize("header", ["text,label", "Word,Tag", "words,labels"])
def test_a_row_for_each_word_is_no_classification(header):
    with pytest.raises(StudyError, match="a row for each word is not supported"):
        read("a.csv", f"{header}\n" + conll("{word},{tag}", ""))


def test_a_type_that_training_lacks_is_an_error_and_is_named(caplog):
    task, _ = read("a.conll", conll())
    task.parse_answer(["I-LOC", "B-MISC"], "p.json")
    assert ["B-MISC" in each.message for each in caplog.records if each.levelname == "WARNING"] == [True]


def test_the_lookup_gives_a_word_its_commonest_tag_in_training():
    task, train = read("a.conll", conll() + "\nLee\tB-LOC\nLee\tB-LOC\n")
    _, dev = read("b.conll", "Ann\tO\nLee\tO\nsang\tB-PER\n")
    task.check(train, dev)
    assert task.written(task.shortcuts(dev)["word-lookup"][0]) == ["B-PER", "B-LOC", "O"]


def test_parts_of_speech_are_scored_word_by_word():
    tags = [["SYM", "PROPN", "PROPN", "VERB"], ["ADP", "PROPN", "SYM"]]
    text = conll("{n}\t{word}\t_\t{tag}" + "\t_" * 6, opening="# sent_id = 1\n", tags=tags)
    with pytest.raises(StudyError, match=r"label_column.*4 has SYM PROPN"):
        read("a.conllu", text)
    task, examples = read("a.conllu", label_column="4")
    assert [(words, len(each)) for words, each in found(task, examples)] == [(WORDS[0], 4), (WORDS[1], 3)]


REFUSED = {
    "line 3: the other lines have 2 columns": ("a.conll", conll().replace("\tI-PER", "")),
    "line 3: 'IPER' is no tag": ("a.conll", conll().replace("I-PER", "IPER")),
    "line 3: .* nested entities": ("a.conll", conll().replace("I-PER", "I-PER|B-ORG")),
    "marks after the type": ("a.conll", conll().replace("B-PER", "PER-B").replace("I-PER", "PER-I")),
    "in brackets": ("a.conll", conll().replace("B-PER", "(PER*").replace("I-PER", "*)")),
    "name the tags' column": ("a.conll", conll("{word}\t{tag}\tB-X")),
    "has one column": ("a.conll", conll("{word}")),
    "holds no words": ("a.conll", conll("\t{tag}")),
    "Write O outside": ("a.conll", "Ann PER\nran Other\naway Other\n"),
    "words without a tag": ("a.json", json_lines(tags=[[0, 0, 0, -100], [0, 1, 0]])),
    "has no entity": ("a.conll", conll("{word} O")),
    "the tags are numbers": ("a.json", json_lines(tags=numbered(["O", "B-LOC", "B-PER", "I-PER"]))),
    "line 1: 4 words and 3 tags": ("a.json", json_lines(tags=TAGS[::-1])),
    "by offsets": ("a.json", json_lines(tags=[[[0, 3, "PER"]]] * 2)),
    "a row for each word": ("a.csv", "sentence_id,word,tag\n1,Ann,B-PER\n1,ran,O\n"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause(message):
    with pytest.raises(StudyError, match=message):
        read(*REFUSED[message], kind="tagging")


@pytest.mark.parametrize(("documents", "clusters"), [(1, 24), (12, 12)])
def test_documents_are_the_clusters_if_there_are_enough(documents, clusters):
    parts = (conll(**sentences(24 // documents, seed)) for seed in range(documents))
    _, examples = read("a.conll", "".join(f"-DOCSTART-\tO\n\n{part}\n" for part in parts))
    assert [each.id for each in examples] == list(map(str, range(24)))
    assert len({each.passage for each in examples}) == clusters


def score(capsys, predictions):
    write_json("p.json", dict(enumerate(predictions)))
    status = main([*SCORE, "--json"])
    output = capsys.readouterr()
    return output.err if status else json.loads(output.out)


@pytest.mark.parametrize("marks", ["BI", "I", "BIES"])
def test_scores_equal_seqevals_on_random_tags(capsys, marks):
    metrics = pytest.importorskip("seqeval.metrics")
    rng = random.Random(0)
    tags = ["O"] * 3 + [f"{mark}-{kind}" for mark in marks for kind in ("PER", "creative-work")]
    gold = [rng.choices(tags, k=rng.randint(1, 12)) for _ in range(200)]
    given = [[rng.choice([*tags, "B-MISC"]) if rng.random() < 0.3 else tag for tag in each] for each in gold]
    Path("a.conll").write_text(conll(words=[rng.choices(FILLER, k=len(each)) for each in gold], tags=gold))
    scores = score(capsys, given)
    for name in ("f1", "precision", "recall"):
        assert scores[name] == pytest.approx(100 * getattr(metrics, f"{name}_score")(gold, given))


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (["O"], "has 4 words, and the prediction for its id '0' has 1"),
        ("O O O O", "a list"),
        ([0] * 4, "no tag"),
    ],
)
def test_bad_predictions(capsys, first, message):
    Path("a.conll").write_text(conll())
    assert message in score(capsys, [first, TAGS[1]])


@pytest.mark.parametrize("name", ENTITY_METRICS)
def test_the_sentences_values_vary_as_the_metric_does_under_a_bootstrap(name):
    rng, metric = np.random.default_rng(0), ENTITY_METRICS[name]
    gold = [rng.choice(NAMES, rng.integers(1, 15), p=[0.8] + [0.05] * 4) for _ in range(400)]
    given = [np.where(rng.random(len(each)) < 0.15, rng.choice(NAMES, len(each)), each) for each in gold]
    gold, given = (np.array([entities(each) for each in side]) for side in (gold, given))
    resampled = [metric.of(gold[drawn], given[drawn]) for drawn in rng.integers(400, size=(500, 400))]
    assert metric.by_example(gold, given).std() / 20 == pytest.approx(np.std(resampled), rel=0.1)


def test_windows_tag_every_word_once():
    rng = random.Random(0)
    drawn = sentences(20, 0, longest=60)
    odd = ["\u200b", "", "w1s", ".".join(FILLER), "w1 w2"]  # no piece, several, and more than a row holds
    drawn["words"] = [[rng.choice([word] * 9 + odd) for word in words] for words in drawn["words"]]
    task, examples = read("a.json", json_lines(**drawn))
    for length, stride in [(8, 1), (9, 64), (16, 5), (33, 8), (512, 64)]:
        items = task.encode(examples, layout(length, stride))
        perfect = [np.eye(len(task.labels))[np.maximum(item.target, 0)] for item in items]
        assert [task.written(each.answer) for each in task.decode(examples, items, perfect)] == drawn["tags"]
        assert all(len(item.target) == len(item.rows[0].ids) <= length for item in items)
        assert cut_shares(items)["cut_share"] == 0


@pytest.mark.parametrize(
    ("splitter", "normalizer"),
    [
        (pre_tokenizers.ByteLevel(add_prefix_space=False), None),
        (pre_tokenizers.ByteLevel(add_prefix_space=True), None),
        (pre_tokenizers.ByteLevel(add_prefix_space=False), normalizers.Prepend(" ")),
        (pre_tokenizers.Metaspace(), None),
    ],
    ids=range(4),
)
def test_words_have_the_pieces_of_running_text(splitter, normalizer):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    tokenizer.train_from_iterator(["a _ # Ann Lee ran"], trainers.BpeTrainer(show_progress=False))
    task, examples = read("a.conll", conll())
    (item,) = task.encode(examples[:1], Layout(tokenizer, 0, 0, 32, 8))
    assert item.rows[0].ids[1:-1] == tokenizer.encode("a # Ann Lee ran").ids[1:]
    assert item.target == (NO_TARGET, *map(task.labels.index, TAGS[0]), NO_TARGET)


def test_a_tiny_encoder_learns_to_tag_long_sentences(capsys):
    Path("train.conll").write_text(conll(**sentences(150, 0)))
    dev = sentences(12, 1, longest=70)
    Path("a.conll").write_text(conll(**dev))
    config, predictions = config_for("ner", "train.conll", "a.conll", max_length=12, epochs=8), {}
    result = finetune(tiny_model(), config, "ner", on_predictions=predictions.update)
    f1, tags = result.measures[result.details["primary"]], sum(dev["tags"], [])
    assert list(predictions.values()) == dev["tags"]
    assert (f1.value, score(capsys, predictions.values())["f1"]) == pytest.approx((100, 100))
    assert result.details["predictions"][0] == [sorted(NAMES[:4]).index(tag) for tag in dev["tags"][0]]
    # The best constant calls every word a place.
    places, people = tags.count("B-LOC"), tags.count("B-PER")
    assert f1.trivial == pytest.approx(200 * places / (places + people + len(tags)), abs=1e-3)
    assert task_identity(config, "ner")["task.kind"] == "tagging"


def test_a_rows_loss_does_not_depend_on_its_batch():
    import torch

    from study.tasks.heads import TaskModel, collate

    Path("a.conll").write_text(conll(**sentences(40, 0)))
    config = config_for("ner", "a.conll")
    data = load_data(config, "ner")
    items = data.task.encode(data.train.examples[:5], layout())
    model = TaskModel(tiny_model().encoder, data.task.head(16, config.finetune))
    batches = [collate(each, 0, torch.device("cpu")) for each in (items, *([item] for item in items))]
    whole, *alone = (model.head.loss(model(batch), batch.targets).item() for batch in batches)
    assert whole == pytest.approx(np.mean(alone), rel=1e-4)


def test_predictions_are_compared_over_seeds_and_sentences(capsys):
    rng, gold, f1, rows = random.Random(0), sentences(80, 0), {"a": [], "b": []}, ""
    Path("a.conll").write_text(conll(**gold))
    for arm, slips in (("a", 0.3), ("b", 0.05)):
        for seed in "012":
            given = [
                [rng.choice(NAMES) if rng.random() < slips else t for t in each] for each in gold["tags"]
            ]
            f1[arm].append(score(capsys, given)["f1"])
            main([*SCORE, "--rows", arm, seed])
            rows += capsys.readouterr().out
    Path("scores.jsonl").write_text(rows)
    assert main(["compare", "scores.jsonl", "--control", "a", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["difference"] == pytest.approx(np.mean(f1["b"]) - np.mean(f1["a"]))
    assert (row["verdict"], row["clusters"], row["margin"], row["cautions"]) == ("better", 80, 1, [])
