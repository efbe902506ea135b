"""Word-l2r against one slow row at a time, and minimal pairs from their files to the report."""

import gzip
import json
import math
import shutil
from collections import Counter
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import pytest
import torch
from transformers import AlbertForMaskedLM, BertForMaskedLM, BertModel, DistilBertForMaskedLM

from analysis.arms import Arm, Run
from analysis.floors import over_floor
from analysis.measures import Metric
from analysis.records import Measure, Provenance, Record, read_record
from study.cli.main import main
from study.corpus.hub import pinned
from study.errors import StudyError
from study.files.atomic import write_json
from study.model.loading import load_model, load_run
from study.probes.base import make_probe
from study.probes.minimal_pairs import read_pairs
from study.training.pretrain import build_objective, save_model
from tests.hub import files_of
from tests.probes.builders import SET_CORPUS, jolt, make_stock, prepared, refusal, run_json
from tests.synthetic import documents
from tests.tiny import write_sweep

SENTENCES = [text.split(".")[0].split("\n")[0][:50] for text in documents(12, seed=3)]
PAIRS = [
    *zip(SENTENCES[:6], SENTENCES[6:], strict=True),
    ("Then the bakomuzi was.", "Then was the bakomuzi."),
    ("It is.", "It is."),
]
ALONE = ("--set", "probe.boundaries=0")
FLAT = """
import torch
from study.objectives.mlm import MaskedLM

class Flat(MaskedLM):
    def __init__(self, network, config):
        super().__init__(network, config)
        self.logits = torch.nn.Parameter(torch.zeros(len(network.words)))

    def token_logits(self, packed):
        return self.logits.expand(len(packed.target_ids), -1)

OBJECTIVE = Flat
"""


def write_pairs(path="pairs.jsonl", pairs=PAIRS):
    Path(path).parent.mkdir(exist_ok=True)
    rows = (json.dumps({"sentence_good": good, "sentence_bad": bad}) + "\n" for good, bad in pairs)
    Path(path).write_text("".join(rows))
    return path


def slow_margins(model, logits_at):
    """`logits_at(ids, place, hidden)` is for one whole row, and the places that word-l2r hides in it."""

    @torch.no_grad()
    def score(sentence):
        row = model.tokenizer.encode(sentence)
        ids, words, total = torch.tensor(row.ids), row.word_ids, 0.0
        for place in range(1, len(ids) - 1):
            hidden = torch.tensor([at >= place and word == words[place] for at, word in enumerate(words)])
            total += logits_at(ids, place, hidden).log_softmax(0)[ids[place]].item()
        return total

    assert len(model.tokenizer.encode("bakomuzi").ids) > 3  # or the pieces of a word would go untested
    return [score(good) - score(bad) for good, bad in PAIRS]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (BertForMaskedLM, {}),
        (BertForMaskedLM, {"tie_word_embeddings": False}),
        (AlbertForMaskedLM, {"embedding_size": 8}),
        (DistilBertForMaskedLM, {"hidden_dim": 24}),
    ],
)
def test_a_checkpoint_is_scored_as_transformers_scores_it(kind, options, capsys):
    corpus, _ = prepared()
    stock = make_stock("stock", kind, corpus.tokenizer_folder, **options)
    found = run_json(capsys, "probe", "stock", "--minimal-pairs", write_pairs(), *ALONE, *SET_CORPUS)

    def logits_at(ids, place, hidden):
        return stock(ids.masked_fill(hidden, corpus.special.mask)[None]).logits[0, place]

    expected = slow_margins(load_model("stock"), logits_at)
    assert read_record(Path(found["record"])).measures["minimal-pairs/margin"].scores == pytest.approx(
        expected, abs=1e-3
    )
    assert found["minimal_pairs"]["accuracy"] == 100 * np.mean(np.array(expected) > 0)
    assert found["minimal_pairs"]["ties"] == 1 and "refit" not in found


@pytest.mark.parametrize("token", ["mlm", "plm", "clm", "clm-then-mlm"])
def test_an_arm_is_scored_as_its_objective_predicts(token):
    """With one layer, what a state may not attend to can simply be left out of its row."""
    settings = {"objective.token": token, "model.layers": 1, "probes.minimal-pairs.source": write_pairs()}
    corpus, config = prepared(settings)
    network = (objective := jolt(build_objective(config, corpus))).network
    save_model(objective, corpus, Path("run"))

    def logits_at(ids, place, hidden):
        seen = {"plm": ~hidden, "clm": torch.arange(len(ids)) < place}.get(token, torch.ones_like(hidden))
        masked = ids.masked_fill(hidden, corpus.special.mask)[None]
        states = network.encoder(masked, torch.zeros_like(masked), seen[None])[0]
        return network.token_head(states[place - (token == "clm")], network.words)

    model = load_run(Path("run"))
    margin = make_probe("minimal-pairs", config, corpus).run(model).measures["minimal-pairs/margin"]
    assert margin.scores == pytest.approx(slow_margins(model, logits_at), abs=1e-3)
    assert bool(margin.basis) == (token == "clm")


def test_the_floor_prefers_common_words_and_guesses_at_their_order(capsys):
    corpus, _ = prepared()
    make_stock("stock", BertForMaskedLM, corpus.tokenizer_folder)
    counts = Counter(corpus.pieces(corpus.split("train").tokens))
    assert counts["the"] > counts["?"]
    pairs = [("of the", "of ?"), ("in the", "in ?"), ("?", "the"), ("of the", "the of"), ("the", "the")]
    found = run_json(
        capsys, "probe", "stock", "--minimal-pairs", write_pairs(pairs=pairs), *ALONE, *SET_CORPUS
    )
    assert found["minimal_pairs"]["word_frequency"] == (100 + 100 + 0 + 50 + 0) / 5
    margin = read_record(Path(found["record"])).measures["minimal-pairs/margin"]
    assert margin.trivial == pytest.approx(math.log((counts["the"] + 1) / (counts["?"] + 1)) / 5)


def test_an_arm_is_paired_with_its_floor_on_each_example():
    floor = np.random.default_rng(0).normal(0, 10, 50)
    about = {"unit": "log odds", "higher_is_better": True, "floor_scores": floor.tolist()}
    measure = Measure(floor + 0.5, range(50), trivial=floor.mean(), **about)
    done = {"code": "", "status": "complete", "details": {}, "provenance": Provenance("", 0.0)}
    run = Run(seed=0, pretrain="runs/a/pretrain.json", probe="runs/a/probe.json", tasks={})
    write_json(Path(run.pretrain), Record(settings={"train.tokens": 1}, measures={}, **done).as_json())
    write_json(Path(run.probe), Record(settings={}, measures={"m": measure}, **done).as_json())
    arm = Arm(name="a", levels={}, runs=[run], untrained_runs=[])
    found = over_floor(Metric("m", "m", "probes", "probe", baseline="word frequency"), arm, {})
    assert found.against == "word frequency"
    assert (found.estimate.mean, found.estimate.example_variance) == pytest.approx((0.5, 0))


def test_a_plugin_objective_scores_with_its_own_head():
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/flat.py").write_text(FLAT)
    corpus, config = prepared({"objective.token": "flat", "probes.minimal-pairs.source": write_pairs()})
    save_model(objective := jolt(build_objective(config, corpus)), corpus, Path("run"))
    model = load_run(Path("run"))
    margin = make_probe("minimal-pairs", config, corpus).run(model).measures["minimal-pairs/margin"]
    assert margin.scores == pytest.approx(slow_margins(model, lambda *_: objective.logits), abs=1e-3)


def test_a_checkpoint_without_a_token_head_says_so_and_a_long_sentence_is_never_cut(capsys):
    folder = prepared()[0].tokenizer_folder
    make_stock("bare", BertModel, folder)
    found = run_json(capsys, "probe", "bare", "--minimal-pairs", write_pairs(), *ALONE, *SET_CORPUS)
    assert found["minimal_pairs"]["accuracy"] is None and "no token head" in found["minimal_pairs"]["absent"]
    make_stock("short", BertForMaskedLM, folder, max_position_embeddings=8)
    long = write_pairs("long.jsonl", [("a", "the"), ("a", "the " * 7)])
    said = refusal(capsys, "probe", "short", "--minimal-pairs", long, *ALONE, *SET_CORPUS)
    assert "long.jsonl, line 2: a sentence takes 9 tokens" in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"sentence_good": "It is."}', "line 2: no column 'sentence_bad'"),
        ('{"sentence_good": "It is.", "sentence_bad": null}', "line 2: 'sentence_bad' is empty"),
        ('{"sentence_good": " ", "sentence_bad": "Is it."}', "line 2: 'sentence_good' is empty"),
        ('{"sentence_good": 1, "sentence_bad": "Is it."}', "line 2: 'sentence_good' must be text"),
    ],
)
def test_a_broken_pair_is_named_before_anything_trains(line, message, tiny_workspace, capsys):
    Path("pairs.jsonl").write_text(f'{{"sentence_good": "A.", "sentence_bad": "B."}}\n{line}\n')
    asked = ["--set", "probe.also=minimal-pairs", "--set", "probes.minimal-pairs.source=pairs.jsonl"]
    assert f"pairs.jsonl, {message}" in refusal(capsys, "sweep", "token-objective", *asked)
    assert not list(Path("runs").glob("*/pretrain.json"))


def test_a_folder_and_a_hub_data_set_give_the_same_paradigms(monkeypatch):
    parts = {"agreement": PAIRS[:3], "islands": PAIRS[3:6]}
    plain = Path(write_pairs("blimp/agreement.jsonl", parts["agreement"]))
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.rename("blimp/README.md")
    rows = [f"{bad}\t{good}\tislands\n" for good, bad in parts["islands"]]
    Path("blimp/more.tsv").write_text("".join(["Sentence bad\tSentence good\tUID\n", *rows]))

    def download(name, repo_type, revision, local_dir):
        downloads.append((name, revision))
        rows = {key: [{"sentence_good": g, "sentence_bad": b} for g, b in parts[key]] for key in parts}
        Path(local_dir).mkdir()
        for file, content in files_of({key: {"train": rows[key]} for key in rows}).items():
            Path(local_dir, file).write_bytes(content)

    downloads, commit = [], pinned("lab/pairs", otherwise="b" * 40)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    expected = [(good.strip(), bad.strip(), name) for name, pairs in parts.items() for good, bad in pairs]
    for source in ("blimp", "lab/pairs"):
        assert [pair[:3] for pair in read_pairs(source)] == expected
        assert [pair[:3] for pair in read_pairs(source, ["islands"], most=2)] == expected[3:5]
        with pytest.raises(StudyError, match="no paradigm 'island'. Did you mean 'islands'"):
            read_pairs(source, ["island"])
    assert downloads == [("lab/pairs", commit)]
    with pytest.raises(StudyError, match="no such file or folder: blimp.jsonl"):
        read_pairs("blimp.jsonl")


@pytest.mark.parametrize("cell", ['"No," he said.', '"""No,"" he said."'])
def test_a_tsv_may_quote_its_cells_or_not(cell):
    Path("pairs.tsv").write_text(f"sentence_good\tsentence_bad\n{cell}\tSaid he.\n")
    assert read_pairs("pairs.tsv")[0][:2] == ('"No," he said.', "Said he.")


def test_blimp_itself_is_read_whole(shared_data):
    pairs = read_pairs(str(shared_data / "minimal-pairs" / "blimp"))
    assert list(Counter(pair.paradigm for pair in pairs).values()) == [1000] * 67
    assert sum(pair.good == pair.bad for pair in pairs) == 7


def test_they_join_finished_runs_and_reach_the_report(tiny_workspace, capsys, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    make_stock("bert", BertForMaskedLM, next(Path("corpora").glob("*/tokenizer")))
    sweep = write_sweep(
        Path("tokens.yaml"), objective__token=["plm", "rtd"], model__shape="classic", probe__boundaries=0
    )
    asked = ["--set", "probe.also=minimal-pairs", "--set", f"probes.minimal-pairs.source={write_pairs()}"]
    run_json(capsys, "sweep", sweep, "--workers", 1)
    control = Path(json.loads(Path("manifests/tokens.json").read_text())["arms"][0]["runs"][0]["pretrain"])
    assert run_json(capsys, "plan", sweep, *asked)["flops"] == 0
    shutil.rmtree(control.parent / "model")
    plan = run_json(capsys, "plan", sweep, *asked)
    assert plan["flops"] == plan["arms"][0]["flops"]
    assert plan["without_verdict"][0]["measures"] == "cloze loss and minimal pairs"
    run_json(capsys, "sweep", sweep, "--workers", 1, *asked)
    found = run_json(capsys, "probe", control.parent, "--minimal-pairs", "pairs.jsonl", *ALONE)
    assert found["minimal_pairs"]["scored_as"] == "permutation LM"
    run_json(capsys, "export", control.parent, "exported")
    exported = run_json(capsys, "probe", "exported", "--minimal-pairs", "pairs.jsonl", *ALONE)
    assert exported["minimal_pairs"]["paradigms"] == found["minimal_pairs"]["paradigms"]
    run_json(capsys, "released", "--set", "released.models=bert", "--set", "released.boundaries=10", *asked)
    assert main(["report"]) == 0
    scores = Path("report/tables/tokens_scores.md").read_text()
    assert "accuracy does not apply to replaced-token detection: its encoder has no token head" in scores
    for table in ("tokens_scores", "released-minimal-pairs"):
        (floor,) = (
            row for row in Path(f"report/tables/{table}.md").read_text().splitlines() if "Word fr" in row
        )
        assert f"{found['minimal_pairs']['word_frequency']:.1f}" in floor
