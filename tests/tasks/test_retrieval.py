"""Retrieval, against trec_eval, scikit-learn, BM25's formula and a search written out in full."""

import dataclasses
import gzip
import json
import math
import random
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score

from analysis.results import judge_alone
from analysis.stats.verdicts import UNINFORMATIVE, WORSE
from study.errors import StudyError
from study.tasks import dual_encoder
from study.tasks.finetune import check_task, finetune
from study.tasks.pooling import embedding_for
from study.tasks.splits import load_data, task_identity
from tests.analysis.synthetic import Workspace, edit, parsed
from tests.synthetic import documents as pretraining_documents
from tests.tasks.builders import CLS, FILLER, SEP, tiny_model, write_json, write_table
from tests.tiny import make_config, refusal, run_json, write_sweep

MEASURE = "find/ndcg-at-10"


def beir(documents, queries, folder="beir", **judgements):
    """A folder, and the settings that name it. `judgements` are (query, document, grade) by split."""
    Path(folder, "qrels").mkdir(parents=True, exist_ok=True)
    for name, texts in (("corpus", documents), ("queries", queries)):
        rows = (
            {"_id": id} | (text if isinstance(text, dict) else {"text": text}) for id, text in texts.items()
        )
        Path(folder, f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"tasks.find.kind": "retrieval", "finetune.max_length": 32}
    for split, rows in judgements.items():
        path = write_table(f"{folder}/qrels/{split}.tsv", ("query-id", "corpus-id", "score"), rows, "\t")
        settings[f"tasks.find.{split}"] = str(path)
    return settings


def flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def run(settings, model=None):
    config = make_config(settings)
    check_task(config, "find")
    return finetune(model or tiny_model(), config, "find")


def jumbled(documents=60, queries=25, seed=0):
    """Random texts with graded judgements, some of them 0 or below, and of documents that do not exist."""
    rng = random.Random(seed)
    corpus = {f"d{n}": " ".join(rng.choices(FILLER, k=rng.randint(2, 12))) for n in range(documents)}
    asked = {f"q{n}": " ".join(rng.choices(FILLER, k=3)) for n in range(queries)}
    judged = [
        (query, f"d{n}", rng.choice([-1, 0, 1, 1, 2, 3]) if query != "q0" else 0)
        for query in asked
        for n in rng.sample(range(documents + 3), rng.randint(1, 22))
    ]
    return corpus, asked, judged


def grades_of(judged):
    grades = {}
    for query, document, grade in judged:
        grades.setdefault(query, {})[document] = grade
    return grades


def scored(settings, predictions):
    data = load_data(make_config(settings), "find")
    answers = {id: data.task.parse_answer(given, "") for id, given in predictions.items()}
    return {each.id: data.task.score(each, answers[each.id])["ndcg-at-10"] for each in data.dev.examples}


def test_the_score_is_trec_evals_with_grades_and_ties(capsys):
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for this platform")
    corpus, asked, judged = jumbled()
    settings, rng = beir(corpus, asked, dev=judged), random.Random(1)
    results = {query: {id: rng.randint(0, 4) for id in rng.sample(list(corpus), 30)} for query in asked}
    found = pytrec_eval.RelevanceEvaluator(grades_of(judged), {"ndcg_cut.10"}).evaluate(results)
    expected = {query: 100 * each["ndcg_cut_10"] for query, each in found.items()}
    assert scored(settings, results) == pytest.approx(expected)
    output = run_json(
        capsys, "score", "find", f"--predictions={write_json('p.json', results)}", *flags(settings)
    )
    assert output["ndcg-at-10"] == pytest.approx(np.mean(list(expected.values())))


def test_the_score_is_scikit_learns_without_ties():
    corpus, asked, judged = jumbled(seed=1)
    ids, rng = [f"d{n}" for n in range(63)], random.Random(2)
    rankings = {query: rng.sample(ids, len(ids)) for query in asked}
    expected = {
        query: 100
        * ndcg_score([[max(grades.get(id, 0), 0) for id in rankings[query]]], [-np.arange(63)], k=10)
        for query, grades in grades_of(judged).items()
    }
    assert scored(beir(corpus, asked, dev=judged), rankings) == pytest.approx(expected)


def declaring(pooling, *modules, **declared):
    """A tiny model with the files that sentence-transformers saves beside one."""
    Path("model/1_Pooling").mkdir(parents=True)
    kinds = {"Transformer": "", "Pooling": "1_Pooling"} | {kind: f"2_{kind}" for kind in modules}
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in kinds.items()]
    write_json("model/modules.json", listed)
    write_json("model/1_Pooling/config.json", pooling)
    write_json("model/config_sentence_transformers.json", declared)
    return dataclasses.replace(tiny_model(), name="model")


@pytest.mark.parametrize(
    ("at_once", "declared", "pool"),
    [
        (7, None, lambda states: states.mean(0)),
        (2048, {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        (2048, {"pooling_mode": "max"}, lambda states: states.amax(0)),
    ],
)
def test_a_streamed_search_ranks_as_a_whole_one_with_the_declared_pooling(
    monkeypatch, at_once, declared, pool
):
    monkeypatch.setattr(dual_encoder, "DOCUMENTS_AT_ONCE", at_once)
    model, (corpus, asked, judged) = declaring(declared) if declared else tiny_model(), jumbled()

    @torch.no_grad()
    def vector(text):
        ids = torch.tensor([[CLS, *model.tokenizer.encode(text).ids, SEP]])
        pooled = pool(model.encoder(ids, 0 * ids, ids >= 0)[0])
        return pooled / pooled.norm()

    result = run(beir(corpus, asked, dev=judged), model)
    vectors = {id: vector(text) for id, text in corpus.items()}
    for query, ranking in zip(asked.values(), result.details["predictions"], strict=True):
        cosines = {id: float(each @ vector(query)) for id, each in vectors.items()}
        assert [cosines[id] for id in ranking] == pytest.approx(sorted(cosines.values())[:-11:-1], abs=1e-5)
    assert (result.details["train_size"], result.curves) == (0, [])


@pytest.mark.parametrize(
    ("pooling", "modules", "declared", "words"),
    [
        ({}, ["Dense"], {"similarity_fn_name": "dot"}, "a Dense module and dot similarity"),
        ({}, ["Normalize"], {"similarity_fn_name": "manhattan"}, "manhattan similarity"),
        ({"pooling_mode_lasttoken": True}, [], {}, "lasttoken pooling"),
        ({"include_prompt": False}, [], {"prompts": {"query": "w1 "}}, "a prompt with include_prompt false"),
        ({}, [], {"truncate_dim": 4}, "truncate_dim"),
    ],
)
def test_what_a_checkpoint_declares_and_retrieval_lacks_is_refused(pooling, modules, declared, words):
    settings = beir({"x": "w1"}, {"q": "w1"}, dev=[("q", "x", 1)])
    model = declaring({"pooling_mode": "mean"} | pooling, *modules, **declared)
    with pytest.raises(StudyError, match=f"model declares {words}, which .*study score find"):
        run(settings, model)
    write_json("model/config.json", {"hidden_size": 16})
    model.tokenizer.save("model/tokenizer.json")
    with pytest.raises(StudyError, match=words):  # before a sweep pretrains
        check_task(make_config(settings | {"model.init": "model"}), "find")
    for file in ("modules.json", "config_sentence_transformers.json"):
        Path("model", file).unlink()
    assert run(settings, model).measures == run(settings).measures


def test_another_module_in_place_of_pooling_is_refused():
    write_json("modules.json", [{"type": "sentence_transformers.SpladePooling", "path": "1"}])
    with pytest.raises(StudyError, match="a SpladePooling module"):
        embedding_for(".", "find")


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        ({"query": "q", "corpus": "c", "passage": "p"}, ("q", "p")),
        ({"query": None, "passage": "p", "document": ""}, ("", "")),
        ({"query": "q", "document": "d", "Retrieval": "r", "Retrieval-document": "rd"}, ("r", "rd")),
        ({"Retrieval-query": "rq", "SciFact": "s", "SciFact-document": "sd"}, ("s", "sd")),
        ({}, ("", "")),
    ],
)
def test_prompts_are_chosen_in_mtebs_order_and_never_by_default(prompts, expected):
    declared = {"prompts": prompts | {"STS": "x"}, "default_prompt_name": "STS", "similarity_fn_name": "dot"}
    declaring({"pooling_mode": "cls", "include_prompt": any(expected)}, "Normalize", **declared)
    assert embedding_for("model", "scifact") == ("cls", expected)


@pytest.mark.parametrize("epochs", [0, 1])
def test_declared_prompts_score_and_train_as_texts_that_begin_with_them(epochs):
    corpus, asked, judged = jumbled(30, 40)
    train, dev = ([row for row in judged if (int(row[0][1:]) < 30) == side] for side in (True, False))
    prompts = {"query": "w1 ", "document": "w2 w3 "}
    prefixed = [
        {id: prompt + text for id, text in texts.items()}
        for prompt, texts in ((prompts["document"], corpus), (prompts["query"], asked))
    ]
    recipe = {"finetune.epochs": epochs, "finetune.validations": 1}
    settings = beir(corpus, asked, train=train, dev=dev) | recipe
    bare, declared = run(settings), run(settings, declaring({"pooling_mode": "mean"}, prompts=prompts))
    by_hand = run(beir(*prefixed, "prefixed", train=train, dev=dev) | recipe)
    assert declared.details["predictions"] == by_hand.details["predictions"] != bare.details["predictions"]
    assert declared.curves == by_hand.curves and declared.details["prompts"] == prompts


@pytest.mark.parametrize(
    ("name", "line"),
    [("qrels.txt", "{} 0 {}  {}\r\n"), ("dev.tsv", "{}\tQ0\t{}\t{}\n"), ("a.tsv", "{}\t{}\t{}\n")],
)
def test_judgements_without_a_header_are_trecs(name, line):
    corpus, asked, judged = jumbled(20, 5)
    settings = beir(corpus, asked, dev=judged)
    Path("beir", name).write_text("".join(line.format(*row) for row in judged) + "\n")
    read = (
        load_data(make_config(each), "find")
        for each in (settings, settings | {"tasks.find.dev": f"beir/{name}"})
    )
    with_header, without = ([(each.id, each.grades) for each in data.dev.examples] for data in read)
    assert without == with_header


def test_ties_go_by_id_and_never_by_the_order_of_the_file():
    corpus = {f"d{n:02}": "w1 w2" for n in random.Random(0).sample(range(90), 90)}
    result = run(beir(corpus, {"q": "w1"}, dev=[("q", "d87", 1)]))
    assert result.details["predictions"] == [[f"d{n}" for n in range(89, 79, -1)]]
    assert result.measures[MEASURE].shortcuts == {"BM25": [50.0]}  # third place


def test_bm25_ranks_as_its_formula_does():
    corpus, asked, judged = jumbled(seed=3)
    settings, counts = (
        beir(corpus, asked, dev=judged),
        {id: Counter(each.split()) for id, each in corpus.items()},
    )
    usual = np.mean([each.total() for each in counts.values()])

    def formula(query, own):
        holders = {word: sum(word in each for each in counts.values()) for word in query.split()}
        idf = {word: math.log(1 + (60 - n + 0.5) / (n + 0.5)) for word, n in holders.items()}
        length = 1.2 * (0.25 + 0.75 * own.total() / usual)
        return sum(idf[word] * own[word] / (own[word] + length) for word in query.split())

    data = load_data(make_config(settings), "find")
    for query, answer in zip(asked.values(), data.task.shortcuts(data.dev.examples)["BM25"], strict=True):
        best = sorted(filter(None, (formula(query, own) for own in counts.values())), reverse=True)[:10]
        assert [formula(query, counts[id]) for id in json.loads(answer)] == pytest.approx(best, abs=1e-5)


def test_the_trivial_score_is_the_best_constant_ranking():
    judged = [("a", "x", 1), ("b", "x", 1), ("c", "y", 1), ("d", "z", 1)]
    measure = run(beir(dict.fromkeys("xyz", "w1"), dict.fromkeys("abcd", "w2"), dev=judged)).measures[MEASURE]
    assert measure.trivial == pytest.approx(100 * (1 + 1 + 1 / math.log2(3) + 0.5) / 4, abs=1e-3)
    assert measure.clusters.tolist() == [0, 0, 1, 2]


def test_a_query_does_not_find_itself_but_finds_a_document_that_only_shares_its_id():
    corpus = {1: {"title": "w9", "text": "w1 w2"}, 2: "w3 w4 w5", 3: "w1 w2 w6", 4: "w7"}
    result = run(beir(corpus, {"1": "w1 w2", "2": "w5 w3", "4": "w7"}, dev=[(1, 3, 1), (2, 2, 1), (4, 4, 1)]))
    assert [sorted(each) for each in result.details["predictions"]] == [
        list("234"),
        list("1234"),
        list("1234"),
    ]
    assert result.measures[MEASURE].shortcuts == {"BM25": [100, 100, 100]}


def test_titles_count_and_other_forms_of_a_folder_read_alike():
    corpus, asked, judged = jumbled(20, 5)
    plain = run(beir(corpus, asked, dev=judged)).measures
    empty = {"d1": "", "d2": None, "d3": math.nan}
    rows = {
        id: {"title": empty[id], "text": text}
        if id in empty
        else dict(zip(("title", "text"), text.split(" ", 1), strict=True))
        for id, text in corpus.items()
    }
    settings = beir(rows, asked, "other", dev=[(*pair, f"{grade}.0") for *pair, grade in judged * 2])
    for path in map(Path, ("other/corpus.jsonl", "other/queries.jsonl")):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.rename(f"{path}.dvc")
    assert run(settings).measures == plain


def test_empty_documents_half_an_emoji_and_a_query_of_stop_words_are_scored():
    corpus = {"empty": "", "cut": "w1 \ud83d", "han": "東京の天気", "stem": "running dogs"}
    asked = {"a": "the of", "b": "w1", "c": "天気", "d": "Dog runs"}
    result = run(beir(corpus, asked, dev=[(*pair, 1) for pair in zip(asked, corpus, strict=True)]))
    assert result.measures[MEASURE].shortcuts == {"BM25": [0, 100, 100, 100]}


def test_the_corpus_and_the_queries_name_the_work():
    corpus, asked, judged = jumbled(20, 5)
    folders = [
        (corpus, asked),
        (corpus, asked),
        (corpus | {"new": "w1"}, asked),
        (corpus, asked | {"q1": "w1"}),
    ]
    names = [
        str(task_identity(make_config(beir(*texts, f"f{n}", dev=judged)), "find"))
        for n, texts in enumerate(folders)
    ]
    assert names[0] == names[1] and len(set(names)) == 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dev": [("q", "x", 1), ("q", "x", 2)]}, "dev.tsv, line 3.*earlier line"),
        ({"dev": [("q", "x", "high")]}, "line 2: a score must be a number"),
        ({"dev": [("q", "x", 0)]}, "no score is above 0"),
        ({"dev": [("q", "x", 1), ("other", "x", 1)]}, "line 3.*no text for the query 'other'"),
        ({"dev": [("q", "X", 1)]}, "the ids do not match"),
        ({"documents": {"x": "w1", 7: "w2", "7": "w3"}}, "line 3: the id '7' is also at .*line 2"),
        ({"documents": {"x": {"text": ["w1"]}}}, "line 1: 'text' must be text"),
        ({"tasks.find.dev": "beir"}, "Name one file of judgements"),
        ({"tasks.find.epochs": 1}, "train is not set"),
        ({"tasks.find.train": "beir/qrels/dev.tsv"}, "repeats a reported one"),
    ],
)
def test_bad_input_is_named_before_any_training(change, words):
    files = {"documents": {"x": "w1"}, "queries": {"q": "w1"}, "dev": [("q", "x", 1)]}
    settings = beir(**{key: change.get(key, value) for key, value in files.items()})
    with pytest.raises(StudyError, match=words):
        check_task(make_config(settings | {key: change[key] for key in change.keys() - files.keys()}), "find")


def test_only_retrieval_is_scored_without_training(capsys):
    write_table("t.csv", ("text", "label"), [("a", 0), ("b", 1)])
    words = flags({"tasks.mine.train": "t.csv", "finetune.epochs": 0})
    assert "epochs must be at least" in refusal(capsys, "finetune", "any", "--task=mine", *words)


# Fine-tuning


def translation(**recipe):
    """A query holds two words, and its document the two that stand 20 places later. None is in both."""
    pairs = random.Random(0).sample([(a, b) for a in range(20) for b in range(a)], 190)
    corpus = {f"d{a}-{b}": f"w{a + 20} w{b + 20}" for a, b in pairs}
    judged = [(f"q{a}-{b}", f"d{a}-{b}", 1) for a, b in pairs]
    settings = beir(corpus, {f"q{a}-{b}": f"w{a} w{b}" for a, b in pairs}, train=judged[30:], dev=judged[:30])
    recipe = {"learning_rate": 0.01, "batch_size": 32, "epochs": 10} | recipe
    return settings | {f"finetune.{key}": value for key, value in recipe.items()}


def test_fine_tuning_learns_what_neither_the_encoder_nor_bm25_knows():
    before, after = (run(translation(epochs=epochs)).measures[MEASURE] for epochs in (0, 10))
    assert before.value < 15 and after.value > 50
    assert before.examples == after.examples and after.shortcuts == {"BM25": [0] * 30}


def test_micro_batches_change_no_negative():
    whole, parts = (
        run(translation(epochs=1, validations=5) | {"runtime.tokens_per_pass": tokens})
        for tokens in (9000, 48)
    )
    assert [each["loss"] for each in parts.curves] == pytest.approx(
        [each["loss"] for each in whole.curves], rel=1e-3
    )


def test_a_relevant_document_is_no_negative_and_a_judgement_of_zero_is_no_positive():
    """Every training query has all three documents, or copies of them, so that nothing is left to lose to."""
    corpus = {f"{id}{n}": text for id, text in zip("abc", FILLER, strict=False) for n in range(20)} | {
        "z": "bad"
    }
    asked = {f"q{n}": f"w{n + 10}" for n in range(20)}
    judged = [(f"q{n}", f"{id}{n}", 1) for n in range(19) for id in "abc"] + [("q1", "z", 0)]
    result = run(beir(corpus, asked, train=judged, dev=[("q19", "a0", 1)]))
    assert {point["loss"] for point in result.curves} == {0.0}
    assert result.details["finetuned_share"] == 1


def test_a_training_query_that_repeats_a_reported_one_is_left_out():
    corpus, asked, judged = jumbled(20, 12)
    asked["again"] = asked["q1"].upper() + "?"
    train = [("again", "d1", 1), ("q2", "d1", 1), *((f"q{n}", f"d{n}", 1) for n in range(3, 12))]
    data = load_data(
        make_config(beir(corpus, asked, train=train, dev=[("q1", "d1", 1), ("q2", "d2", 1)])), "find"
    )
    assert {each.id for each in [*data.train.examples, *data.validation.examples]} == {
        f"q{n}" for n in range(3, 12)
    }
    assert [each.id for each in data.dev.examples] == ["q1", "q2"]


def test_training_on_one_collection_searches_the_other():
    corpus, asked, judged = jumbled(20, 5)
    result = run(translation(epochs=1) | beir(corpus, asked, "other", dev=judged))
    assert {id for ranking in result.details["predictions"] for id in ranking} <= corpus.keys()


def test_memory_holds_no_more_than_a_hash_of_each_document(monkeypatch):
    monkeypatch.setattr(dual_encoder, "DOCUMENTS_AT_ONCE", 100)
    peaks = []
    for number, size in enumerate((10, 300, 1500)):  # the first pays for the imports
        corpus = {n: f"w{n % 40} {n:0150}" for n in range(size)}
        settings, model = beir(corpus, {"q": "w1"}, f"f{number}", dev=[("q", 1, 1)]), tiny_model()
        tracemalloc.start()
        run(settings, model)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 1200 < 100


# The report


def test_an_arm_below_bm25_may_still_have_learned():
    manifest = Workspace(examples=300).sweep("s", "input.format", ["segment-pair", "sentence-pair"])
    for path in Path().glob("runs/*/task-*.json"):
        edit(path, lambda record: record["measures"]["sst2/accuracy"].update(shortcuts={"BM25": [95] * 300}))
    results = judge_alone(parsed(manifest))
    floors, differences = (
        [r for r in rows if r.metric.group == "tasks"] for rows in (results.floors, results.differences)
    )
    assert {(row.against, row.outcome) for row in floors} == {("BM25", WORSE)}
    assert differences[0].outcome is WORSE
    for run in (run for arm in manifest["arms"] for run in arm["untrained"]):
        edit(
            Path(run["tasks"]["sst2"]),
            lambda record: record["measures"]["sst2/accuracy"].update(scores=[90] * 300),
        )
    assert [r.outcome for r in judge_alone(parsed(manifest)).differences if r.metric.group == "tasks"] == [
        UNINFORMATIVE
    ]


@pytest.mark.slow
def test_a_sweep_reports_bm25_and_documents_that_pretraining_read(tiny_workspace, tiny_corpus, capsys):
    held_out = " ".join(tiny_corpus.split("test").texts) + " ".join(tiny_corpus.split("validation").texts)
    read = [text for text in pretraining_documents() if text[:30] not in held_out][:3]
    corpus = dict(enumerate([*read, *pretraining_documents(9, seed=5)]))
    asked = {f"q{id}": " ".join(text.split()[:30:3]) for id, text in corpus.items()}
    settings = beir(corpus, asked, dev=[(f"q{id}", id, 1) for id in corpus]) | {"finetune.tasks": "find"}
    sweep = write_sweep(Path("s.yaml"), masking__rate=[0.15, 0.3], seed=[0, 1])
    run_json(capsys, "sweep", sweep, *flags(settings | {"probe.boundaries": 0}))
    run_json(capsys, "report")
    rows = json.loads(Path("report/tables/s_scores.json").read_bytes())["rows"]
    assert next(row for row in rows if row["Arm"] == "BM25")["find nDCG@10"] > 80
    records = [json.loads(path.read_bytes()) for path in Path().glob("runs/*/task-find-*.json")]
    assert {each["details"].get("pretrained_share") for each in records} == {0.25, None}
