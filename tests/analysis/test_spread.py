from pathlib import Path
from statistics import fmean, stdev, variance

import pytest

from analysis.report.detail_tables import spread_table
from tests.analysis.synthetic import Workspace, edit, measure, parsed


def rows(manifest):
    table = spread_table(parsed(manifest))
    return {row[0].text: dict(zip(table.columns, row, strict=True)) for row in table.rows}


def test_log_loss_stands_beside_accuracy_with_its_spread_noise_and_cost():
    manifest = Workspace(examples=30).pair_objective()
    losses = [[0.5, 0.6, 0.7], [0.9, 0.9, 1.2], [0.4, 0.3, 0.2]]
    for arm, values in zip(manifest["arms"], losses, strict=True):
        for run, value in zip(arm["runs"], values, strict=True):
            path, scores = Path(run["tasks"]["sst2"]), measure([value] * 30, "sst2", unit="nats")
            edit(path, lambda record, s=scores: record["measures"].update({"sst2/log-loss": s}))
            edit(path, lambda record, s=run["seed"]: record["provenance"].update(seconds=10 + s))
            edit(Path(run["probe"]), lambda r, s=scores: r["measures"].update({"own-log-loss/swapped": s}))
    found = rows(manifest)
    assert list(found).index("Order, own head log-loss") == list(found).index("Order, own head") + 1
    assert list(found)[-2:] == ["SST2 accuracy", "SST2 log-loss"]
    expected = stdev(map(fmean, losses)) / fmean(map(variance, losses)) ** 0.5
    assert found["SST2 log-loss"]["Spread over noise"].data[""] == pytest.approx(expected)
    assert found["SST2 log-loss"]["Seconds a run"].text == "11"
    assert found["Order, own head"]["Arms"].text == "2"  # one has no pair head


def test_what_does_not_compare_is_left_out_and_equal_seeds_divide_nothing():
    space = Workspace(examples=30)
    assert not rows(space.pair_objective(seeds=[0]))
    manifest = space.pair_objective()
    for arm, change in zip(manifest["arms"], ({}, {}, {"basis": "causal"}), strict=True):
        for run in arm["runs"]:
            given = change | {"scores": [9.0 if change else 5.1] * 30}
            edit(Path(run["pretrain"]), lambda record, g=given: record["measures"]["token_loss"].update(g))
    loss = rows(manifest)["Cloze loss"]
    assert [loss[name].text for name in ("Arms", "Spread", "Spread over noise")] == [
        "2",
        "0",
        "the seeds agree",
    ]
