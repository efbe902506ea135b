import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from study.bench import EVERY_PEER as PEERS
from study.bench import time_to_result
from study.bench.steps import PeerStep
from study.bench.time_to_result import Trial, Trials, compare, unigram_loss
from study.cli.main import main
from study.config.resolve import read_params
from study.errors import StudyError
from study.training.evaluation import cloze_examples, cloze_rows
from tests.tiny import refusal, run_json


def made_up(ends, best_rate=4, asked=None):
    """Peers are best at half the rate. Our best loss is 1,024 / steps, and twice that on the last seed.

    Test losses rank the other way.
    """

    def train(side, seed, factor, steps):
        if asked is not None:
            asked.add((side, seed, factor, steps))
        if side == "ours":
            loss = (
                None if factor < 1 else 1024 / steps * (1 + abs(math.log(factor / best_rate))) * max(seed, 1)
            )
        else:
            loss = ends[side] and ends[side] + abs(math.log(2 * factor))
        return Trial(factor, steps, 10 * steps, steps * (1 if side == "ours" else 2), loss, loss and -loss)

    return train


ENDS = dict(zip(PEERS, (16, 4.1, 1.5), strict=True))


def test_validation_picks_the_rate_and_each_seeds_shortest_budget_that_is_as_good():
    result = compare(made_up(ENDS, asked=(asked := set())), 1024, PEERS)
    assert [trial["rate_factor"] for trial in result["whole_budget"].values()] == [0.5, 0.5, 0.5, 1]
    assert list(result["search"]["bert"]) == ["0.25", "0.5", "1", "2"]
    assert list(result["search"]["ours"]) == ["0.5", "1", "2", "4", "8"] and not result["best_at_an_edge"]
    assert [each["ours"]["steps"] for each in result["seeds"]["modernbert"]] == [256, 256, 512]
    assert list(result["share_of_time"].values()) == [pytest.approx(1 / 24), pytest.approx(1 / 6), None]
    assert result["best_peer"] == PEERS[2] and result["seeds"][PEERS[2]][2]["ours"] is None
    assert {factor for _, seed, factor, _ in asked if seed} == {0.5, 4}, "only the first seed is searched"


def test_a_search_that_never_turns_ends_and_says_so():
    assert compare(made_up(ENDS, best_rate=1e9), 1024, ["bert"])["best_at_an_edge"] == ["ours"]


def test_the_table_says_what_was_reached_and_what_was_not(tiny_workspace, capsys, monkeypatch):
    result = compare(made_up(ENDS), 1024, PEERS)
    monkeypatch.setattr(time_to_result, "measure", lambda *given: result | {"unigram_test_loss": 6.5})
    assert main(["bench", "time-to-result"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "ours, to reach modernbert 1 x4 2,560 4.000 -4.000 256.0 12.5%" in lines
    assert "ours, to reach modernbert-unigram 3 not reached" in lines
    assert [line.split()[-4] for line in lines if line.startswith("On average")] == ["4.2%", "16.7%"]


def test_a_seed_on_which_the_peer_diverges_gives_no_share():
    def train(side, seed, factor, steps):
        return made_up({"bert": None if seed == 1 else 16})(side, seed, factor, steps)

    result = compare(train, 1024, ["bert"])
    assert result["seeds"]["bert"][1]["ours"] is None and result["share_of_time"] == {"bert": None}


def test_a_side_that_always_diverges_is_named():
    with pytest.raises(StudyError, match="bert diverged at every learning rate"):
        compare(made_up({"bert": None}), 8, ["bert"])


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_a_peers_cloze_loss_is_that_of_each_row_alone(name, tiny_config, tiny_corpus):
    peer, losses = PeerStep(name, tiny_config(), tiny_corpus, pair_loss=False), []
    for weight in peer.model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    found = peer.cloze_loss("validation", 8)
    examples = cloze_examples(tiny_corpus, "validation", *cloze_rows(tiny_corpus, "validation", 8, 48))
    for row in range(8):
        at = examples.tokens.row == row
        logits = peer.model(input_ids=torch.from_numpy(examples.masked_ids[at])[None]).logits[0]
        every = functional.cross_entropy(logits, torch.from_numpy(examples.tokens.ids[at]), reduction="none")
        losses.append(every[examples.is_target[at]].item())
    assert found == pytest.approx(np.mean(losses), rel=1e-5)


def test_the_unigram_peer_starts_at_the_floor(tiny_config, tiny_corpus):
    peer = PeerStep("modernbert-unigram", config := tiny_config(), tiny_corpus)
    peer.model.head.norm.weight.data.zero_()
    assert peer.cloze_loss("test", 32) == pytest.approx(unigram_loss(config, tiny_corpus), rel=1e-5)


@pytest.fixture
def without_compiling():
    """It takes a minute for each peer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "compile", lambda model, **options: model)
        patch.setattr("study.bench.steps.STEPS_TO_COMPILE", 1)
        yield


def test_a_trial_owes_nothing_to_those_before_it(without_compiling, tiny_config, tiny_corpus):
    fresh = Trials(tiny_config(), tiny_corpus)
    alone = fresh.train("modernbert", 0, 1.0, 4)
    fresh.journal.unlink()
    used = Trials(tiny_config(), tiny_corpus)
    assert used.train("modernbert", 0, 3.0, 4).test_loss != alone.test_loss
    assert used.train("modernbert", 1, 1.0, 4).test_loss != alone.test_loss
    assert used.train("modernbert", 0, 1.0, 4).test_loss == alone.test_loss


def test_an_interrupted_benchmark_goes_on(without_compiling, tiny_workspace, capsys, monkeypatch):
    run, started = Trials._run, []

    def interrupted_once(self, *trial):
        started.append(trial)
        if len(started) == 3:
            raise KeyboardInterrupt
        return run(self, *trial)

    monkeypatch.setattr(Trials, "_run", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        time_to_result.measure(read_params() | {"train.tokens": 2400}, 0, ["bert"])
    words = ("bench", "time-to-result", "--peer", "bert", "--set", "train.tokens=2400")
    result = run_json(capsys, *words)["time-to-result"]
    assert (
        list(result["seeds"]) == ["bert"]
        and len({each["peer"]["test_loss"] for each in result["seeds"]["bert"]}) == 3
    )
    assert started[2] == started[3] and len(set(started)) == len(started) - 1
    assert len({trial["tokens"] for trial in result["whole_budget"].values()}) == 1
    assert result["ours_to_reach"]["bert"]["validation_loss"] <= min(result["search"]["bert"].values())
    assert not list(Path().glob(".bench-*"))


def test_it_needs_a_budget(tiny_workspace, capsys):
    assert "needs train.tokens" in refusal(capsys, "bench", "time-to-result", "--set", "train.tokens=0")
