"""Causal, two-stage, detection, three-way and contrastive: each against a slow and obvious version."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from study.corpus.prepare import prepare
from study.formats.batches import Batches
from study.model.loading import load_run
from study.probes.pair_heads import probe
from study.training.data import MicroBatches
from study.training.evaluation import cloze_rows
from study.training.pretrain import build_objective, pretrain
from tests.synthetic import documents
from tests.tiny import refusal, run_json, write_sweep

LATER = {
    "clm": {"objective.token": "clm"},
    "clm-then-mlm": {"objective.token": "clm-then-mlm", "objective.clm-then-mlm.causal_share": 0.5},
    "rtd": {"objective.token": "rtd"},
    "three-way": {"objective.pair": "three-way"},
    "contrastive": {"objective.pair": "contrastive"},
}


def alone(encoder, ids, types):
    """One unpadded row with full attention."""
    return encoder(ids[None], types[None], torch.ones_like(ids)[None])[0]


def rows_of(examples, *columns):
    for row in range(len(examples.tokens.lengths)):
        yield [torch.from_numpy(each[examples.tokens.row == row]) for each in columns]


def masked_loss(network, examples, apart=False):
    """Also the mean state of each row's two segments."""
    tokens, losses, means = examples.tokens, [], []
    columns = (tokens.ids, examples.masked_ids, tokens.types, examples.is_target, tokens.is_text)
    for ids, masked, types, is_target, is_text in rows_of(examples, *columns):
        parts = [types == 0, types == 1] if apart else [types >= 0]
        states = torch.cat([alone(network.encoder, masked[part], types[part]) for part in parts])
        logits = network.token_head(states, network.words)
        losses.append(functional.cross_entropy(logits, ids, reduction="none")[is_target])
        means.append(torch.stack([states[is_text & (types == side)].mean(0) for side in (0, 1)]))
    return torch.cat(losses).mean(), torch.stack(means)


def causal_loss(objective, examples):
    """With one layer, the last state of a prefix under full attention is its state under a causal mask."""
    network, losses = objective.network, []
    for ids, types in rows_of(examples, examples.tokens.ids, examples.tokens.types):
        states = torch.stack(
            [alone(network.encoder, ids[:end], types[:end])[-1] for end in range(1, len(ids))]
        )
        losses.append(
            functional.cross_entropy(network.token_head(states, network.words), ids[1:], reduction="none")
        )
    return torch.cat(losses).mean()


def detection_loss(objective, examples):
    tokens, generated, detected, unchanged = examples.tokens, [], [], 0
    hidden = examples.is_target & (examples.draw("kept") < 0.85)
    columns = (tokens.ids, tokens.types, examples.is_target, hidden, examples.draw("replacement"))
    for ids, types, is_target, masked, lots in rows_of(examples, *columns):
        states = alone(objective.generator, ids.masked_fill(masked, examples.mask_id), types)
        logits, shown = objective.generator_head(states, objective.network.words), ids.clone()
        generated.append(functional.cross_entropy(logits, ids, reduction="none")[is_target])
        for at in is_target.nonzero()[:, 0]:
            shown[at] = (logits[at].softmax(0).cumsum(0) < lots[at]).sum()
        unchanged += int((shown == ids)[is_target].sum())
        replaced = torch.sigmoid(objective.detector(alone(objective.network.encoder, shown, types))[:, 0])
        detected.append(-torch.where(shown != ids, replaced, 1 - replaced).log())
    assert unchanged, "no draw equals its original, so that rule is not tested"
    return torch.cat(generated).mean() + 50 * torch.cat(detected).mean()


def three_way_loss(objective, examples):
    loss, means = masked_loss(objective.network, examples)
    head = objective.pair.head
    mapped = torch.cat([means[:, side] @ head.maps[side].T for side in (0, 1)], dim=1)
    u, v = functional.batch_norm(mapped, None, None, training=True).chunk(2, dim=1)
    logits = head.classifier(torch.cat([u, v, u * v], dim=1))
    assert logits.shape[1] == 3
    return loss + 3 * functional.cross_entropy(logits, torch.from_numpy(examples.labels))


def contrastive_loss(objective, examples):
    loss, means = masked_loss(objective.network, examples, apart=True)
    maps, groups, losses = objective.pair.head.maps, objective.config.train.pair_groups, []
    for row in range(len(means)):
        rivals = range(row % groups, len(means), groups)
        scores = [
            torch.cosine_similarity(maps[0] @ means[row, 0], maps[1] @ means[b, 1], 0) / 0.1 for b in rivals
        ]
        losses.append(torch.stack(scores).logsumexp(0) - scores[rivals.index(row)])
    return loss + 3 * torch.stack(losses).mean()


ONE_LAYER = {"model.layers": 1, "objective.pair": "none"}


@pytest.mark.parametrize("shape", ["compact", "classic"])
@pytest.mark.parametrize(
    ("settings", "step", "plain"),
    [
        (LATER["clm"] | ONE_LAYER, 0, causal_loss),
        (LATER["clm-then-mlm"] | ONE_LAYER, 4, causal_loss),
        (
            LATER["clm-then-mlm"] | ONE_LAYER,
            5,
            lambda objective, examples: masked_loss(objective.network, examples)[0],
        ),
        (LATER["rtd"] | {"objective.pair": "none", "train.tokens_per_step": 3000}, 0, detection_loss),
        (LATER["three-way"], 0, three_way_loss),
        (LATER["contrastive"], 0, contrastive_loss),
        (LATER["contrastive"] | {"train.pair_groups": 2}, 0, contrastive_loss),
    ],
)
def test_the_loss_and_its_gradient_are_the_plain_ones(settings, step, plain, shape, tiny_config, tiny_corpus):
    objective = build_objective(tiny_config(settings | {"model.shape": shape}), tiny_corpus)
    generator, weights = torch.Generator().manual_seed(0), list(objective.parameters())
    for weight in weights:
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    data = MicroBatches(objective, Batches(objective.config, tiny_corpus))
    fast = objective.training_step(data[step], 0)["loss"]
    slow = plain(objective, data.batches.examples(step, data.batches.rows(step)))
    assert fast.item() == pytest.approx(slow.item(), rel=1e-4)
    for ours, theirs in zip(*(torch.autograd.grad(loss, weights) for loss in (fast, slow)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=2e-3)


def test_three_way_rows_are_next_previous_and_another_document(tiny_config, tiny_corpus):
    batches = Batches(tiny_config(LATER["three-way"]), tiny_corpus)
    split, seen = batches.format.split, []
    for rows in map(batches.rows, range(6)):
        first, last = (
            np.searchsorted(split.sentence_starts, ends).reshape(-1, 2) for ends in (rows.starts, rows.stops)
        )
        documents = np.searchsorted(split.document_starts, first, "right")
        follows, precedes = last[:, 0] == first[:, 1], last[:, 1] == first[:, 0]
        assert (
            np.select([documents[:, 0] != documents[:, 1], follows, precedes], [2, 0, 1], -1) == rows.labels
        ).all()
        seen += rows.labels.tolist()
    assert np.ptp(np.bincount(seen)) <= 3


@pytest.mark.parametrize("name", LATER)
@pytest.mark.slow
def test_it_learns(name, tiny_config, tiny_corpus):
    size = {
        "train.tokens": 400_000,
        "train.tokens_per_step": 1000,
        "model.hidden_size": 32,
        "train.cloze_rows": 400,
    }
    probed = {"probe.boundaries": 300, "probe.negatives": "random-document,swapped"}
    config = tiny_config({"objective.pair": "none"} | LATER[name] | size | probed)
    result = pretrain(config, tiny_corpus, Path("run"))
    if name == "rtd":
        # Knowing only how many tokens are replaced, at most 0.15 * 0.85 and a few, costs their entropy.
        validation = result.details["validation"]
        assert (
            validation["detection_loss"] < 0.39
            and validation["generator_loss"] < result.curves[0]["generator_loss"] - 0.1
        )
    elif "objective.pair" in LATER[name]:
        scores = probe(load_run(Path("run")), tiny_corpus, config).measures
        assert scores["own/random-document"].value > 70
    else:
        rows, positions = cloze_rows(tiny_corpus, "test", 400, 48)
        targets = tiny_corpus.split("test").tokens[rows.starts + positions - 1]
        unigram = -np.log((tiny_corpus.token_counts[targets] + 1) / tiny_corpus.token_counts.sum())
        gains = unigram - result.measures["token_loss"].scores
        assert gains.mean() > 3 * gains.std() / np.sqrt(len(gains))


@pytest.mark.slow
def test_three_way_learns_order_where_the_text_shows_it(tiny_config):
    ordinals = [
        "one",
        "two",
        "three",
        "four",
        "five",
        "six",
        "seven",
        "eight",
        "nine",
        "ten",
        "eleven",
        "twelve",
    ]
    texts = [
        " ".join(f"Step {word} says {text.split()[-1][:-1]} and {n}." for word in ordinals)
        for n, text in enumerate(documents(300))
    ]
    Path("steps.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    size = {
        "corpus.source": "steps.jsonl",
        "train.tokens": 200_000,
        "probe.boundaries": 200,
        "probe.negatives": "swapped",
    }
    config = tiny_config(LATER["three-way"] | size)
    pretrain(config, corpus := prepare(config.corpus), Path("run"))
    assert probe(load_run(Path("run")), corpus, config).measures["own/swapped"].value > 70


@pytest.mark.parametrize("name", LATER)
@pytest.mark.slow
def test_it_resumes_bit_for_bit_and_exports(name, tiny_workspace, tiny_config, tiny_corpus, capsys):
    settings = LATER[name] | {"model.dropout": 0.1}
    done = run_json(capsys, "train", *(f"--set={key}={value}" for key, value in settings.items()))
    unbroken, config = Path(done["run_dir"]), tiny_config(settings)
    with pytest.raises(SystemExit):
        pretrain(
            config,
            tiny_corpus,
            Path("run"),
            lambda point: point["step"] == 4 and os.kill(os.getpid(), signal.SIGTERM),
        )
    resumed = pretrain(config, tiny_corpus, Path("run"))
    assert resumed.curves == json.loads((unbroken / "pretrain.json").read_bytes())["curves"]
    for file in unbroken.glob("model/*.safetensors"):
        assert Path("run/model", file.name).read_bytes() == file.read_bytes()
    assert run_json(capsys, "export", str(unbroken), "out")["largest_difference"] < 1e-4
    own = run_json(capsys, "probe", "out", "--skip-untrained")["own"]
    assert own["nsp"]["accuracy"] == pytest.approx(done["metrics"]["own/random-document"], abs=2.6)
    assert ("AutoModelForMaskedLM" in Path("out/config.json").read_text()) == (name not in ("rtd", "clm"))


@pytest.mark.slow
def test_the_report_says_why_a_cloze_loss_is_absent_or_gets_no_verdict(tiny_workspace, capsys):
    write_sweep(Path("tokens.yaml"), objective__token=["mlm", "clm", "rtd", "clm-then-mlm"], seed=[0, 1])
    planned = {arm["name"]: arm for arm in run_json(capsys, "plan", "tokens.yaml")["arms"]}
    assert "rtd trains a generator too, whose FLOPs are counted" in planned["rtd"]["also_differs"]
    run_json(capsys, "sweep", "tokens.yaml", "--set", "probe.boundaries=0")
    (finding,) = [
        each for each in run_json(capsys, "report")["findings"] if "objective.token" in each["title"]
    ]
    rows = {
        row["Arm"]: row
        for row in json.loads(Path("report/tables/tokens_differences.json").read_bytes())["rows"]
        if row["Measure"] == "Cloze loss"
    }
    assert [row["Verdict"] == "no verdict" for row in rows.values()] == [True, True, False]
    assert "left" in rows["clm"]["Verdict reason"] and "no token head" in rows["rtd"]["Verdict reason"]
    assert "changes with causal LM. It predicts every token" in " ".join(finding["sentences"])
    for row in json.loads(Path("report/tables/tokens_training.json").read_bytes())["rows"]:
        assert row["FLOPs"] == pytest.approx(planned[row["Arm"]]["flops"], rel=0.1)


def test_a_pair_objective_may_fix_settings_and_the_plan_lists_them(tiny_workspace, capsys):
    write_sweep(Path("pairs.yaml"), objective__pair=["nsp", "contrastive", "three-way"], seed=[0])
    _, contrastive, three_way = run_json(capsys, "plan", "pairs.yaml")["arms"]
    assert "input.segments is apart, not together" in contrastive["also_differs"]
    assert "input.negatives is swapped+random-document, not random-document" in three_way["also_differs"]
    run_json(capsys, "sweep", "pairs.yaml")
    run_json(capsys, "report")
    assert "changes with a contrastive loss. It has" in Path("report/tables/pairs_scores.md").read_text()
    for words, said in {
        "objective.pair=three-way input.construction=faithful": "one kind of false pair",
        "objective.pair=contrastive input.segments=together": "contradicts",
        "objective.pair=nsp input.negatives=swapped+random-document": "two classes",
        "objective.token=clm model.pair_head=cls": "never sees B",
    }.items():
        assert said in refusal(capsys, "samples", *(f"--set={word}" for word in words.split()))


def test_the_shares_of_masking_are_a_setting(tiny_workspace, tiny_corpus, capsys):
    rows = run_json(capsys, "samples", "-n", "600", "--set", "masking.shares=0.5,0.2,0.3")
    shown, true = np.transpose(
        [(row["input_ids"][at], token) for row in rows for at, token in row["targets"]]
    )
    assert [(shown == tiny_corpus.special.mask).mean(), (shown == true).mean()] == pytest.approx(
        [0.5, 0.3], abs=0.03
    )
    assert "add up to 100" in refusal(capsys, "samples", "--set", "masking.shares=80/10/20")


def test_a_run_continues_from_one_of_ours(tiny_workspace, capsys):
    settings = json.loads(Path("params.yaml").read_text())
    first = run_json(capsys, "train", "--set", "train.tokens=60000")
    del settings["model.hidden_size"]
    Path("params.yaml").write_text(json.dumps(settings | {"model.init": Path(first["run_dir"]).name[:8]}))
    untouched = run_json(capsys, "train", "--set", "train.tokens=0")
    assert untouched["metrics"]["token_loss"] == pytest.approx(first["metrics"]["token_loss"], abs=1e-4)
    assert "own/swapped" not in untouched["metrics"]
    second = run_json(
        capsys, "train", "--set", "objective.token=rtd", "--set", f"model.init={first['run_dir']}"
    )
    assert second["run_dir"] == run_json(capsys, "train", "--set", "objective.token=rtd")["run_dir"]
    record = json.loads(Path(second["run_dir"], "pretrain.json").read_bytes())
    assert "masked LM with NSP" in record["details"]["init"]["trained_on"]
