"""Ladders, numeric factors and timelines, against effects that are planted in made-up records."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from analysis.ladders import level_lines, time_lines
from analysis.measures import TOKEN_LOSS, pair_metric
from analysis.report import ladders
from analysis.report.answers import answer_of, further
from analysis.report.build import write_report
from analysis.report.charts.curves import scores_along
from analysis.results import judge_study
from analysis.sweeps import load_study
from tests.analysis.synthetic import Workspace, digest, edit, generator, measure

PAIRS, SIZES = ["nsp", "sop"], ["xs", "s", "m"]
PRIMARY = {"primary": {"measure": "token_loss"}}


class Planted(Workspace):
    """SOP's cloze loss is `effect(settings, share)` above NSP's. Only seeds are noisy, so t-tests apply."""

    def __init__(self, effect, noise=0.002, shares=(), root="."):
        super().__init__(root, examples=30, tasks=())
        self.effect, self.noise, self.shares = effect, noise, shares

    def loss(self, settings, share):
        level = 6 - share - 0.3 * SIZES.index(settings.get("model.size") or "xs")
        level += self.effect(settings, share) * (settings["input.negatives"] == "swapped")
        level += generator(settings, share, str(self.root)).normal(0, self.noise)
        return measure(np.full(self.examples, level if settings["train.tokens"] else 8), "cloze", unit="nats")

    def pretrain(self, path, settings):
        self.record(path, "pretrain", settings, {"token_loss": self.loss(settings, 1)}, {})

    def run(self, settings):
        entry = super().run(settings) | {"probes": {}}
        for share in self.shares if settings["train.tokens"] else ():
            entry["probes"][f"token_loss-at-{share}"] = path = (
                f"runs/{digest(settings)}-code1/probe-{share}.json"
            )
            self.record(path, "probe", {}, {f"token_loss@{share}": self.loss(settings, share)}, {})
        return entry

    def ladder(self, name="ladder", **options):
        return self.sweep(name, ["objective.pair", "model.size"], [PAIRS, SIZES], **PRIMARY | options)


def by_size(*effects):
    return lambda settings, share: dict(zip(SIZES, effects, strict=True)).get(settings.get("model.size"), 0)


def results(root="."):
    return judge_study(load_study(Path(root)))


def said(found):
    return " ".join([answer_of(found).sentence, *further(found, None)])


@pytest.mark.parametrize(
    ("effects", "noise", "verdicts", "agreement", "words"),
    [
        ((-0.3, -0.3, -0.3), 0.001, ["better"] * 3, "agree", "The gap is the same at every size"),
        ((-0.3, 0, 0.3), 0.001, ["better", "equivalent", "worse"], "differ", "The gap changes with the size"),
        ((-0.3, -0.3, -0.6), 0.001, ["better"] * 3, "differ", "at size m: "),
        ((-2, -2, -2), 0.05, ["better"] * 3, "not settled", "cannot tell whether the gap changes"),
    ],
)
def test_each_rung_gets_its_effect_and_their_agreement_is_tested(effects, noise, verdicts, agreement, words):
    Planted(by_size(*effects), noise).ladder(seeds=range(5))
    (found,) = results()
    climb = found.ladder.climbs[0]
    assert (climb.metric, climb.arm, climb.control_title, list(climb.effects)) == (
        TOKEN_LOSS,
        "sop",
        "NSP",
        SIZES,
    )
    assert [row.estimate.mean for row in climb.effects.values()] == pytest.approx(effects, abs=3 * noise)
    assert [row.outcome for row in climb.effects.values()] == verdicts
    assert climb.agreement == agreement and words in said(found)


@pytest.mark.parametrize(("at_the_top", "is_told"), [(-0.3, True), (0, False)])
def test_a_secondary_measure_is_told_if_some_rung_shows_an_effect(at_the_top, is_told):
    Planted(by_size(0, 0, at_the_top)).ladder(primary={"measure": "own/swapped"})
    text = said(results()[0])
    assert ("SOP beat NSP on cloze loss at size m: " in text) == is_told


def set_losses(manifest, by_arm):
    for arm in manifest["arms"]:
        for run, loss in zip(arm["runs"], by_arm[arm["name"]], strict=True):
            scores = {"scores": [loss] * 30}
            edit(
                Path(run["pretrain"]), lambda record, new=scores: record["measures"]["token_loss"].update(new)
            )


def test_an_effect_shown_at_one_rung_alone_is_no_disagreement_and_the_gap_is_a_paired_t_test():
    low, high = np.array([5.49, 5.5, 5.52]), np.array([5.5, 5.7, 5.9])
    manifest = Planted(by_size(0, 0, 0)).sweep(
        "budget", ["train.tokens", "objective.pair"], [[1000, 4000], PAIRS], **PRIMARY
    )
    set_losses(
        manifest, {"1000 / nsp": [6] * 3, "1000 / sop": low, "4000 / nsp": [6] * 3, "4000 / sop": high}
    )
    climb = results()[0].ladder.climbs[0]
    assert {rung: row.outcome for rung, row in climb.effects.items()} == {
        "1,000 tokens": "better",
        "4,000 tokens": "unresolved",
    }
    (gap,), reference = climb.gaps, stats.ttest_rel(high, low)
    assert gap.estimate.interval == pytest.approx(tuple(reference.confidence_interval()))
    assert gap.verdict.p == pytest.approx(reference.pvalue) and climb.agreement == "not settled"


def test_a_contrast_has_one_verdict_in_every_table_and_sweep():
    space = Planted(by_size(-0.06, -0.1, 0.03), noise=0.02)
    space.ladder(registration=1)
    space.sweep("plain", "objective.pair", PAIRS, {"model.size": "s"}, registration=2, **PRIMARY)
    ladder, plain = results()
    climb = ladder.ladder.climbs[0]
    elsewhere = {row.key: row.verdict for row in [*ladder.differences, *ladder.effects, *plain.differences]}
    shared = [row for row in [*climb.effects.values(), *climb.gaps] if row.key in elsewhere]
    assert len(shared) == 4 and all(row.verdict == elsewhere[row.key] for row in shared)
    assert climb.effects["s"].verdict.p > climb.effects["s"].estimate.p_different


def test_one_seed_or_a_failed_rung_never_gives_agreement():
    Planted(by_size(0, 0, 0), root="one").ladder(seeds=[0])
    assert results("one")[0].ladder.climbs[0].agreement == "untested"
    manifest = Planted(by_size(0, 0, 0), noise=0.0005).ladder()
    edit(Path(manifest["arms"][-1]["runs"][0]["pretrain"]), lambda record: record.update(status="failed"))
    climb = results()[0].ladder.climbs[0]
    assert [gap.outcome for gap in climb.gaps] == ["equivalent", "no verdict", "no verdict"]
    assert climb.agreement == "not settled"


def test_a_factorial_without_a_rung_is_no_ladder_and_has_no_axis():
    Workspace(examples=30).sweep("crossed", ["objective.pair", "model.sharing"], [PAIRS, ["none", "all"]])
    (found,) = results()
    assert found.ladder is None and not list(ladders.blocks(found))


@pytest.mark.parametrize(
    ("effects", "onset", "words"),
    [
        ((0, -0.5, -0.5, -0.5), 0.5, "SOP led from 50% of the run onwards"),
        ((-0.5, -0.5, -0.5, -0.5), 0.25, "SOP led from 25%"),
        ((0.5, 0, 0, -0.5), 1, "SOP led only at the end. SOP trailed at 25% of the run"),
        ((-0.5, 0, 0, 0), None, "SOP led at 25% of the run"),
        ((0, 0, 0, 0), None, "SOP matched NSP"),
    ],
)
def test_the_timeline_finds_when_an_effect_appears(effects, onset, words):
    planted = dict(zip((0.25, 0.5, 0.75, 1), effects, strict=True))
    space = Planted(lambda settings, share: planted[share], 0.001, shares=(0.5, 0.25, 0.75))
    space.sweep("when", "objective.pair", PAIRS, **PRIMARY)
    (found,) = results()
    (course,) = found.timeline
    assert {share: row.estimate.mean for share, row in course.effects.items()} == pytest.approx(
        planted, abs=0.01
    )
    assert course.onset == onset and words in said(found)
    assert course.effects[1].verdict == found.differences[0].verdict
    assert not [metric for metric in found.metrics if metric.group == "probes"]
    line = time_lines(found.sweep, TOKEN_LOSS)["NSP"]
    assert [each.scores[0].value for each in line] == pytest.approx([5.75, 5.5, 5.25, 5], abs=0.01)


@pytest.mark.parametrize(
    ("factor", "values", "ticks"),
    [
        ("masking.rate", [0.15, 0.4, 0.05], ["0.05", "0.15", "0.4"]),
        ("train.tokens", [1_500_000, 250_000], ["250k", "1.5M"]),
        ("model.embedding_size", [0, 32, 16], ["16", "32", "64"]),
        ("train.clip", [0, 0.5, 2], ["0.5", "2", "no limit"]),
        ("input.sop_fallback", [True, False], None),
        ("finetune.epochs", [-1, 2, 3], None),
        ("objective.mine.bias", [0, 1, -1], ["-1", "0", "1"]),
        ("model.size", ["none", "xs"], None),
    ],
)
def test_a_numeric_factor_is_drawn_in_the_order_of_its_meaning(factor, values, ticks):
    Workspace(examples=30, tasks=()).sweep("dose", factor, values, {"model.hidden_size": 64}, seeds=[0])
    sweep = load_study(Path()).sweeps[0]
    lines = level_lines(sweep, sweep.factors[0], TOKEN_LOSS)
    assert [[each.tick for each in line] for line in lines.values()] == ([ticks] if ticks else [])


def test_a_numeric_factors_figure_holds_each_seed_the_mean_its_interval_and_the_floor():
    space = Planted(lambda settings, share: settings["masking.rate"] or 0, noise=0.05)
    space.sweep("dose", "masking.rate", [0.5, 0.1, 0.9], {"objective.pair": "sop"})
    sweep, topic = load_study(Path()).sweeps[0], pair_metric("own", "random-document")
    panels = {metric: level_lines(sweep, sweep.factors[0], metric) for metric in (TOKEN_LOSS, topic)}
    loss, pairs = scores_along(panels, "masking.rate")["datasets"].values()
    seeds = np.array([[run.measures["token_loss"].value for run in sweep.arms[at].runs] for at in (1, 0, 2)])
    assert [(point["at"], point["_x"], point["floor"]) for point in loss] == [
        ("0.1", 0, 8),
        ("0.5", 0.5, 8),
        ("0.9", 1, 8),
    ]
    pooled = stats.t.ppf(0.975, 6) * np.sqrt(seeds.var(axis=1, ddof=1).mean() / 3)
    for values, point in zip(seeds, loss, strict=True):
        half = max(stats.t.ppf(0.975, 2) * stats.sem(values), pooled)
        expected = [*values, values.mean(), values.mean() - half, values.mean() + half]
        assert [*point["score"], point["mean"], point["low"], point["high"]] == pytest.approx(
            expected, abs=1e-4
        )
    assert pairs[0]["floor"] == pytest.approx(
        sweep.control.scores("overlap/random-document")[0].value, abs=1e-3
    )


def test_the_report_holds_a_ladders_findings_tables_and_figures():
    Planted(by_size(-0.3, 0, 0.3), shares=(0.5,)).ladder(seeds=[0, 1, 2])
    report = write_report(Path(), Path("report"))
    assert {f"ladder_{name}" for name in ("rungs", "rung-agreement", "timeline")} <= {
        b.name for b in report.blocks
    }
    (timeline,) = [each for each in report.blocks if each.name == "ladder_timeline" and hasattr(each, "rows")]
    assert len({row[4].drill_down.name for row in timeline.rows}) == len(timeline.rows) == 6
    sentence = report.leading[0].answer.sentence
    assert sentence.startswith("SOP beat NSP on cloze loss at size xs: ")
    assert re.search(r"SOP at size m \(\+0\.[^)]+\) did worse.* The gap changes with the size", sentence)
    assert "SOP at size xs led from 50% of the run" in sentence
    assert "sop / m" in Path("report/tables/ladder_timeline.csv").read_text()


def test_a_ladder_without_a_primary_measure_does_not_average_opposite_effects():
    Planted(by_size(-0.3, 0, 0.3)).ladder(primary=None)
    sentence = answer_of(results()[0]).sentence
    assert "SOP beat NSP on cloze loss at size xs" in sentence and "did worse" in sentence
