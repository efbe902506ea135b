"""From generated text with a known answer to the report's verdict. See docs/planted.md."""

import csv
import json
from pathlib import Path

import pytest
import vl_convert

from analysis.records import GENERATED
from study.cli.main import main
from study.files.yaml_files import read_yaml
from study.launch.workspace import plot_templates
from tests.tiny import TINY, run_json

SHIPPED = Path(__file__).parents[1] / "sweeps" / "planted.yaml"


def write_planted(**parameters):
    sweep = read_yaml(SHIPPED)
    for key, value in parameters.items():
        sweep["parameters"][key.replace("__", ".")] = {
            "values" if isinstance(value, list) else "value": value
        }
    Path("sweeps").mkdir(exist_ok=True)
    Path("sweeps/planted.yaml").write_text(json.dumps(sweep))


def table(name):
    return json.loads(Path(f"report/tables/{name}.json").read_bytes())["rows"]


@pytest.mark.slow
def test_nsp_learns_the_topic_and_sop_the_order(capsys):
    write_planted(objective__pair=["nsp", "sop"], seed=[0, 1], probe__negatives="random-document,swapped")
    run_json(capsys, "sweep", "planted")
    run_json(capsys, "report")
    scores = {row["Arm"]: row for row in table("planted_scores")}
    nsp, sop, best = (
        [scores[arm][f"{kind}, own head"] for kind in ("NSP", "Order")]
        for arm in ("nsp", "sop", "Best possible")
    )
    assert nsp[0] > 95 and nsp[1] == pytest.approx(50, abs=3)
    assert 90 < sop[1] < best[1] + 1 < 99.5
    assert max(row["Order, own head"] for arm, row in scores.items() if arm.startswith("Shortcut")) < 57
    (order,) = (row for row in table("planted_differences") if row["Measure"] == "Order, own head")
    assert order["Verdict"] == "better" and order["Difference"] == pytest.approx(sop[1] - nsp[1])


@pytest.mark.slow
def test_generated_text_is_labelled_answered_first_and_tests_no_claim(tiny_workspace, capsys):
    write_planted(
        objective__pair=["nsp", "sop"],
        seed=[0, 1],
        train__tokens=TINY["train.tokens"],
        corpus__max_documents=200,
    )
    later = {"parameters": {"masking.rate": {"values": [0.15, 0.3]}, "seed": {"value": 0}}, "method": "grid"}
    Path("sweeps/later.yaml").write_text(json.dumps(later))
    assert main(["sweep", "planted", "later", "--workers", "1"]) == 0
    first, _, rest = capsys.readouterr().err.partition("planted is done.")
    assert "done: later" not in first and "done: planted" not in rest
    early = rest.partition("done: later")[0]

    findings = {each["title"]: each["sentences"] for each in run_json(capsys, "report")["findings"]}
    answer = findings[read_yaml(SHIPPED)["description"]][:3]
    assert "SOP" in answer[0] and "The best possible" in answer[0] and "generated text" in answer[1]
    assert GENERATED in early
    assert all(sentence in early for sentence in answer)
    assert not any("planted" in json.dumps(row) for row in table("claims"))
    assert {row["The claim"] for row in table("claims") if "SOP" in row["The paper says"]} == {None}
    files = [*Path("report").glob("tables/planted_*.md"), *Path("report").glob("figures/planted_*.svg")]
    assert {path.suffix for path in files} == {".md", ".svg"}
    assert all(GENERATED in path.read_text() for path in files)

    for name in ("scores", "token-loss"):
        rows = list(csv.DictReader(Path(f"report/plots/{name}.csv").read_text().splitlines()))
        assert {(row["sweep"], row["generated"]) for row in rows} == {("planted", "True"), ("later", "False")}
    template = plot_templates()[".dvc/plots/curves.json"].decode()
    spec = json.loads(template.replace("<DVC_METRIC_X>", "tokens").replace("<DVC_METRIC_Y>", "token_loss"))
    drawn = vl_convert.vegalite_to_svg(spec | {"data": {"values": rows}})
    assert ">planted (generated text)<" in drawn and ">later<" in drawn
