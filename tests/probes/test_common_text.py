"""`probe.source`: one text for every arm, without what any of them trained on."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from analysis.records import read_record
from study.cli.main import main
from study.corpus.prepare import prepare
from study.launch.sweeps import load_sweep
from study.model.loading import load_run
from study.probes import pair_heads
from study.probes.base import make_probe
from study.probes.common_cloze import common_words
from study.probes.common_text import common_text
from study.runs import plan_run
from study.training.pretrain import build_objective, save_model
from tests.probes.builders import jolt, prepared, refusal, run_json
from tests.synthetic import documents, write_corpus
from tests.tiny import make_config, write_sweep

CLOZE = "common-cloze/bits-per-byte"


def write_texts(path, texts):
    Path(path).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def sentences_of(split):
    return [
        split.texts[first:stop]
        for first, stop in zip(split.document_starts, split.document_starts[1:], strict=False)
    ]


def arms_of(settings, **factor):
    """Each arm's config and corpus, as a sweep gives them."""
    sweep = load_sweep(write_sweep(Path("sweep.yaml"), **factor), settings, {})
    return [(config, prepare(config.corpus)) for config in (arm.config(0) for arm in sweep.arms)]


def model_of(config, corpus, change=jolt):
    objective = build_objective(config, corpus)
    change(objective)
    save_model(objective, corpus, folder := Path(f"model-{corpus.vocab_size}-{config.input.max_length}"))
    return load_run(folder)


@pytest.fixture
def settings():
    write_corpus("text.jsonl", 60)
    given = {"corpus.source": "text.jsonl", "corpus.vocab_size": 300, "corpus.held_out": 0.2}
    return given | {
        "input.max_length": 48,
        "model.hidden_size": 16,
        "finetune.tasks": (),
        "probe.boundaries": 30,
    }


def test_what_any_arm_trained_on_is_left_out_for_all(settings, monkeypatch):
    monkeypatch.setattr("study.corpus.overlap.TOKENS_AT_ONCE", 500)
    source = write_texts("held.jsonl", documents(40, seed=7))
    held = sentences_of(
        prepare(make_config({"corpus.source": source, "corpus.held_out": 0.4}).corpus).split("test")
    )
    copied, quoted, scattered, glimpsed = held[:4]
    short = [sentence for sentence in scattered if len(sentence.split()) < 18]
    assert len(" ".join(short)) > 0.6 * len(" ".join(scattered))
    leaks = [
        " ".join(copied).upper(),
        "Zuzu " + " ".join(" ".join(quoted).split()[3:23]) + " zuzu.",
        " Zuzu zuzu. ".join(short),
        min(glimpsed, key=len),
    ]
    # Several times over, since a document may fall into the arm's own held-out splits.
    write_texts(
        "leaky.jsonl", [*documents(60, seed=1), *(f"Copy {n}. {leak}" for leak in leaks for n in range(5))]
    )
    arms = arms_of(settings | {"probe.source": source}, corpus__source=["text.jsonl", "leaky.jsonl"])
    for config, corpus in arms:
        text = common_text(corpus, config)
        assert sentences_of(text.split("test")) == held[3:]
        assert text.decode(text.split("test").tokens[:1]).lower() in held[3][0].lower()
        assert "training text: 3 of the" in text.details()["caveats"][0]
    alone = make_config(settings | {"probe.source": source})
    assert sentences_of(common_text(arms[0][1], alone).split("test")) == held
    assert plan_run(alone, arms[0][1]).pretrain == plan_run(*arms[0]).pretrain
    assert plan_run(alone, arms[0][1]).probe.path != plan_run(*arms[0]).probe.path


@pytest.mark.parametrize("factor", [{"corpus__vocab_size": [600, 100]}, {"input__max_length": [48, 24]}])
def test_every_arm_reads_the_very_same_words(factor, settings, monkeypatch):
    encode, read, examples = pair_heads.encode, [], []

    def spy(model, rows, *others):
        assert max(len(a) + len(b) + 3 for a, b in rows) <= min(factor.get("input__max_length", [48]))
        read[-1].extend(model.tokenizer.decode(segment.tolist()) for row in rows for segment in row)
        return encode(model, rows, *others)

    monkeypatch.setattr(pair_heads, "encode", spy)
    for config, corpus in arms_of(
        settings | {"probe.source": "text.jsonl", "train.cloze_rows": 40}, **factor
    ):
        read.append([])
        model = model_of(config, corpus)
        results = [make_probe(name, config, corpus).run(model) for name in ("pairs", "common-cloze")]
        examples.append({name: each.examples for result in results for name, each in result.measures.items()})
    assert read[0] == read[1] and len(read[0]) > 300
    assert examples[0] == examples[1] and CLOZE in examples[0]


def test_a_model_that_guesses_pays_for_each_piece_of_the_word_and_is_counted_by_its_bytes(settings):
    """Every word here has six bytes, and under the small vocabulary a piece for each of its three letters."""
    rng, letters = np.random.default_rng(0), list("абвгдежзиклмнопрстуфхцчшэюя")
    words = ["".join(rng.choice(letters, 3)) for _ in range(60)]
    write_texts(
        "text.jsonl", ["\n".join(" ".join(rng.choice(words, 4)) for _ in range(6)) for _ in range(60)]
    )
    settings |= {"probe.source": "text.jsonl", "corpus.sentences": "lines", "train.cloze_rows": 200}

    @torch.no_grad()
    def guess(objective):
        for weight in objective.network.token_head.parameters():
            weight.zero_()

    for config, corpus in arms_of(settings, corpus__vocab_size=[300, 80]):
        loss = make_probe("common-cloze", config, corpus).run(model_of(config, corpus, guess)).measures[CLOZE]
        pieces = {len(corpus.tokenizer.encode(word, add_special_tokens=False)) for word in words}
        assert set(np.round(loss.scores * 6 / math.log2(corpus.vocab_size), 4)) == pieces
    assert 3 in pieces


def test_a_word_is_whole_to_every_tokenizer_and_known_to_each():
    def tokenizer(pieces, splitter):
        built = Tokenizer(models.WordLevel({piece: at for at, piece in enumerate(["?", *pieces])}, "?"))
        built.pre_tokenizer = splitter
        return built

    row = "it's a cat."
    fine = tokenizer(["it", "'", "s", "cat", "."], pre_tokenizers.BertPreTokenizer())
    coarse = tokenizer(["▁it's", "▁a", "▁cat."], pre_tokenizers.Metaspace())
    words, known = common_words(row, [fine.encode(row), coarse.encode(row)], [0, 0])
    assert [row[slice(*span)] for span in words] == ["it's ", "a ", "cat."]
    assert known == [words[0], words[2]]


def test_with_an_arms_own_text_the_pair_scores_are_those_without_a_source(settings):
    plain, config = make_config(settings), make_config(settings | {"probe.source": "./text.jsonl"})
    model = model_of(plain, corpus := prepare(plain.corpus))
    before, after = (make_probe("pairs", each, corpus).run(model).measures for each in (plain, config))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name].scores, after[name].scores) for name in before)


def test_generated_text_is_scored_at_full_strength_and_labelled():
    settings = {"corpus.source": "planted", "corpus.max_documents": 300, "probe.source": "planted"}
    texts = [
        common_text(corpus, config) for config, corpus in arms_of(settings, corpus__topic_strength=[0, 0.5])
    ]
    assert texts[0].digest == texts[1].digest and texts[0].topic_strength == 1 and texts[0].has_one_tokenizer
    assert texts[0].details()["text"] == "planted (generated)" and texts[0].details()["generated"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"probe__source": "txet.jsonl"}, "probe.source: no such file or folder: txet.jsonl. Did you mean"),
        ({"probe__source": "copy.jsonl", "corpus__held_out": 0.001}, "leaves too few"),
        ({"probe__source_settings": "layout=lines"}, "needs probe.source"),
        ({"probe__source": "copy.jsonl", "probe__source_settings": "text_column=body"}, "no column 'body'"),
        ({"probe__source": "copy.jsonl", "probe__source_settings": "layuot=lines"}, "Did you mean 'layout'"),
        ({"probe__also": "common-cloze"}, "needs probe.source"),
    ],
)
def test_a_source_that_cannot_serve_is_refused_before_training(given, message, settings, capsys):
    Path("params.yaml").write_text(json.dumps(settings))
    write_texts("copy.jsonl", [f"Again. {text}" for text in documents(60)[:12]])
    assert message in refusal(
        capsys, "sweep", write_sweep(Path("s.yaml"), objective__pair=["nsp", "sop"], **given)
    )
    assert not list(Path("runs").glob("*/pretrain.json"))


@pytest.mark.slow
def test_a_sweep_over_tokenizers_gets_verdicts_once_it_has_a_source(
    tiny_workspace, tiny_settings, capsys, monkeypatch
):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    sweep = write_sweep(
        Path("pieces.yaml"), corpus__vocab_size=[300, 150], seed=[0, 1], probe__negatives="random-document"
    )
    source = ["--set", f"probe.source={tiny_settings['corpus.source']}", "--set", "probe.continuous=true"]

    def reported(*flags):
        run_json(capsys, "sweep", sweep, "--workers", 1, *flags)
        assert main(["report"]) == 0
        return [Path(f"report/{name}.md").read_text() for name in ("report", "tables/pieces_scores")]

    assert "Set probe.source" in run_json(capsys, "plan", sweep)["without_verdict"][0]["reason"]
    report, scores = reported()
    assert "scored on different examples" in report and "log-loss" not in scores
    assert all(f"Shortcut: word overlap, for vocab size {size}" in scores for size in (300, 150))
    pretrained = {path: path.read_bytes() for path in Path("runs").glob("*/pretrain.json")}
    plan = run_json(capsys, "plan", sweep, *source)
    assert not plan["without_verdict"] and plan["flops"] == 0
    report, scores = reported(*source)
    assert pretrained == {path: path.read_bytes() for path in Path("runs").glob("*/pretrain.json")}
    assert "scored on different examples" not in report and "What still differs" in report
    assert (
        "Cloze loss on common text" in scores
        and "own head log-loss" in scores
        and ", for vocab" not in scores
    )
    manifest = json.loads(Path("manifests/pieces.json").read_text())
    paths = [
        run["probes"]["common-cloze"] for arm in manifest["arms"] for run in arm["runs"] + arm["untrained"]
    ]
    assert len({read_record(Path(path)).measures[CLOZE].examples for path in paths}) == 1


@pytest.mark.parametrize("pair", ["nsp", "three-way", "contrastive"])
def test_the_continuous_scores_are_the_heads_own(pair, monkeypatch):
    corpus, config = prepared({"objective.pair": pair, "probe.negatives": "random-document"})
    model, encode, features = model_of(config, corpus), pair_heads._features, []
    monkeypatch.setattr(
        pair_heads, "_features", lambda *given: features.append(dict(encode(*given))) or features[-1]
    )
    result = pair_heads.probe(model, corpus, config)
    accuracy, margin = (
        result.measures[f"{name}/random-document"].scores for name in ("refit", "refit-margin")
    )
    assert (
        (margin[accuracy == 100] > 0).all() and (margin[accuracy == 0] < 0).all() and (accuracy != 50).any()
    )
    if pair == "contrastive":
        assert "no probabilities" in result.details["absent"]["own-log-loss/random-document"]
        return
    own = pair_heads._pretraining_head(model)[0]
    logits = own.head(*features[1]["random-document"])[:, [0, -1]]
    labels = torch.arange(2).repeat_interleave(len(accuracy))
    expected = torch.nn.functional.cross_entropy(logits, labels).item()
    assert result.measures["own-log-loss/random-document"].value == pytest.approx(expected, abs=1e-5)
