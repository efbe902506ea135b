"""The examples in docs/extending.md, run as they stand, and what else a plugin's author relies on."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from study import registry
from study.cli.main import main
from study.config.fields import about
from study.formats.batches import Batches
from study.model.sizes import predicted_share
from study.objectives.samples import PLAIN_VIEWS, samples
from study.training.data import MicroBatches
from study.training.evaluation import validate
from study.training.pretrain import build_objective, fit
from tests.tiny import refusal, run_json, write_sweep

DOCS = Path(__file__).parents[1] / "docs"
PAGE = "".join((DOCS / name).read_text("utf-8") for name in ("tutorial.md", "extending.md"))
EXAMPLES = dict(re.findall(r"```\w+\n# ((?:plugins|sweeps)/\S+)\n(.*?)```", PAGE, re.DOTALL))
HEADED = """
import torch
from study.formats.views import masked_view
from study.objectives.base import Objective

class Headed(Objective):
    view = staticmethod(masked_view)

    def __init__(self, network, config):
        super().__init__(network, config)
        self.types = torch.nn.Linear(network.encoder.shape.hidden_size, 2)

    def training_step(self, batch, index):
        output = super().training_step(batch, index)
        loss = torch.nn.functional.cross_entropy(self.types(self(batch.packed)), batch.packed.types)
        self.log("type_loss", loss)
        return output | {"loss": output["loss"] + loss}

OBJECTIVE = Headed
"""
COUNTED = """
from study.objectives.losses import Loss
from study.objectives.mlm import MaskedLM

class Counted(MaskedLM):
    def __init__(self, network, config):
        super().__init__(network, config)
        self.passes = []

    def forward(self, packed, wanted=None):
        self.passes.append("all" if wanted is None else "targets")
        return super().forward(packed, wanted)

    def losses(self, encoded):
        return {losses}

OBJECTIVE = Counted
"""
NEXT = """
from study.objectives.nsp import NextSentence

class Next(NextSentence):
    title = "next"

PAIR_OBJECTIVE = Next
"""


def write(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source)


def table(name):
    return json.loads(Path(f"report/tables/{name}.json").read_bytes())["rows"]


@pytest.fixture
def examples(tiny_workspace):
    for name, source in EXAMPLES.items():
        write(name, source.replace("[0, 1, 2]", "[0, 1]"))


def test_each_example_is_under_fifty_lines():
    assert len(EXAMPLES) >= 9 and max(source.count("\n") for source in EXAMPLES.values()) < 50


def test_a_negative_gets_its_samples_audit_probe_column_and_tables(examples, capsys):
    words = ["--set", "input.negatives=skip-ahead", "--set", "negatives.skip-ahead.sentences=3"]
    false = [row for row in run_json(capsys, "samples", "-n", "12", *words) if row["pair_label"]]
    text = " ".join(json.loads(line)["text"] for line in Path(make_source()).read_text().splitlines())
    sentences = re.split(r"(?<=[.!?])\s+", text.lower())
    assert len(false) == 6 and {row["negative"] for row in false} == {"skip-ahead"}
    for row in false:
        a, b = (re.split(r"(?<=[.!?])\s+", segment["text"].replace(" .", ".")) for segment in row["segments"])
        starts = [
            [n for n, whole in enumerate(sentences) if whole.startswith(part[:25])] for part in (a[-1], b[0])
        ]
        assert {first + 4 for first in starts[0]} & set(starts[1])
    audited = run_json(capsys, "audit", "-n", "20")["results"]
    assert all("shortcuts" in entry for entry in audited if entry["negatives"] == "skip-ahead")
    assert sum(entry["negatives"] == "skip-ahead" for entry in audited) == 2
    assert run_json(capsys, "plan", "skipping")["arms"][1]["differs"].keys() == {"input.negatives"}
    run_json(capsys, "sweep", "skipping")
    run_json(capsys, "report")
    assert all(row["Skip ahead, own head"] for row in table("skipping_scores")[:2])
    (row,) = [row for row in table("probe-matrix-own") if row["Trained on"] == "skip ahead"]
    assert row["Tested on skip ahead"] == table("skipping_scores")[1]["Skip ahead, own head"]


def make_source():
    return json.loads(Path("params.yaml").read_text())["corpus.source"]


def test_a_pair_objective_is_trained_swept_probed_and_exported(examples, capsys):
    run_json(capsys, "sweep", "margin")
    run_json(capsys, "report")
    assert [row["Arm"] for row in table("margin_scores")[:2]] == ["1.0", "0.1"]
    wide, narrow = (
        run_json(capsys, "train", "--set", "objective.pair=hinge", "--set", f"objective.hinge.margin={m}")
        for m in (1, 0.1)
    )
    assert wide["metrics"]["token_loss"] != narrow["metrics"]["token_loss"]
    assert run_json(capsys, "status")["counts"]["done"] == 6
    run_json(capsys, "export", wide["run_dir"], "out")
    probed = run_json(capsys, "probe", "out", "--skip-untrained")
    assert probed["own"]["sop"]["accuracy"] == pytest.approx(wide["metrics"]["own/swapped"], abs=2.6)
    Path("plugins/objectives/hinge.py").unlink()
    assert "lacks the pair objective" in run_json(capsys, "probe", "out", "-n", "9")["own_head"]


def test_a_components_setting_is_tuned_and_listed(examples, capsys):
    space = {
        "metric": {"name": "validation_pair_loss"},
        "parameters": {"objective.hinge.margin": {"min": 0.1, "max": 2}},
    }
    write("sweeps/tuning/margin.yaml", json.dumps(space))
    write_sweep(Path("sweeps/two.yaml"), objective__pair=["sop", "hinge"], seed=[0])
    words = ["--set", "tuning.spaces=margin", "--set", "tuning.trials=2", "--workers", "1", "--arm", "hinge"]
    (search,) = run_json(capsys, "tune", "two", *words)
    assert len({trial["settings"]["objective.hinge.margin"] for trial in search["trials"]}) == 2
    listed = {row["setting"]: row for row in run_json(capsys, "settings", "hinge")}
    assert listed["objective.hinge.margin"]["value"] == 1.0
    assert "at least 0" in refusal(capsys, "train", "--set", "objective.hinge.margin=-1")
    assert "objective.hinge.margin" in refusal(capsys, "train", "--set", "objective.hinge.margn=1")


@pytest.mark.slow
def test_a_probe_reaches_the_report_without_training_again(examples, capsys):
    run_json(capsys, "sweep", "order")
    trained = {path: path.stat().st_mtime_ns for path in Path().glob("runs/*/pretrain.json")}
    run_json(
        capsys, "sweep", "order", "--set", "probe.also=spread,length", "--set", "probes.spread.sentences=30"
    )
    run_json(capsys, "report")
    assert trained == {path: path.stat().st_mtime_ns for path in Path().glob("runs/*/pretrain.json")}
    scores = [row["Likeness of a sentence's tokens"] for row in table("order_scores")[:3]]
    assert all(0 < score < 1 for score in scores)
    difference, over_floor = (
        next(row for row in table(name) if row["Measure"].startswith("Likeness"))
        for name in ("order_differences", "order_floors")
    )
    assert difference["Difference"] == pytest.approx(scores[1] - scores[0], abs=1e-5)
    assert over_floor["Floor"] == "no pretraining"
    taus = [row["Norm against shortness"] for row in table("order_scores")[:2]]
    of_a_set = next(row for row in table("order_differences") if row["Measure"].startswith("Norm"))
    assert all(0 < tau < 1 for tau in taus)
    assert of_a_set["Difference"] == pytest.approx(taus[1] - taus[0], abs=1e-5)
    assert "is in cosine, and lower is better" in Path("report/index.html").read_text()


def test_a_head_on_an_objective_is_trained_saved_and_logged(tiny_workspace, tiny_config, tiny_corpus, capsys):
    write("plugins/objectives/headed.py", HEADED)
    settings = {"objective.token": "headed", "train.tokens": 60_000}
    run = Path(run_json(capsys, "train", *(f"--set={k}={v}" for k, v in settings.items()))["run_dir"])
    start = build_objective(tiny_config(settings), tiny_corpus).types.weight
    assert not torch.allclose(
        load_file(run / "model/objective.safetensors")["types.weight"], start, atol=0.02
    )
    record = json.loads((run / "pretrain.json").read_bytes())
    assert record["curves"][-1]["type_loss"] < record["curves"][0]["type_loss"] / 2
    assert record["settings"]["objective.trains_own_weights"]


def test_an_edit_to_what_a_plugin_imports_is_an_edit_to_the_plugin(tiny_workspace, capsys):
    source = EXAMPLES["plugins/negatives/skip_ahead.py"].replace("+ self.settings.sentences", "+ skip")
    write("plugins/negatives/far.py", f"from _near import skip\n{source}")
    write("plugins/negatives/_near.py", "from lib.numbers import skip\n")
    write_sweep(Path("far.yaml"), input__negatives=["swapped", "far"], seed=[0])
    names = []
    for text in ("skip = 2", '"""Words."""\nskip = (2)  # more words', "skip = 3"):
        write("lib/numbers.py", text)
        names.append(registry.get(registry.NEGATIVE, "far").recorded_name)
    assert names[0] == names[1] != names[2]


def test_a_version_above_one_joins_the_identity(tiny_workspace, capsys, monkeypatch):
    sop, nsp = (
        run_json(capsys, "train", "--set", f"objective.pair={name}")["run_dir"] for name in ("sop", "nsp")
    )
    monkeypatch.setattr(registry.get(registry.PAIR, "sop").declared, "version", 2)
    assert run_json(capsys, "train", "--set", "objective.pair=nsp")["run_dir"] == nsp
    assert run_json(capsys, "train", "--set", "objective.pair=sop")["run_dir"] != sop


def test_stray_files_and_unused_settings_are_mentioned(examples, capsys):
    for name in ("plugins/objective/a.py", "plugins/b.py", "plugins/probes/c.txt", "plugins/probes/_d.py"):
        write(name, "")
    assert main(["train", "--set", "objective.hinge.margin=2", "--set", "train.tokens=600"]) == 0
    said = capsys.readouterr().err
    assert re.findall(r"(\S+) is no plugin", said) == [
        "plugins/b.py",
        "plugins/objective",
        "plugins/probes/c.txt",
    ]
    assert "Did you mean 'objectives'" in said and "objective.hinge.margin does not apply" in said


@pytest.mark.parametrize(
    ("file", "old", "new", "setting", "said"),
    [
        (
            "objectives/hinge",
            "PAIR_OBJECTIVE",
            "OBJECTIVE",
            "objective.token=hinge",
            "`PAIR_OBJECTIVE = ...`",
        ),
        ("objectives/hinge", '"swapped",', '"swaped",', "objective.pair=hinge", "Did you mean 'swapped'"),
        (
            "objectives/hinge",
            ".relu()",
            ".rleu()",
            "objective.pair=hinge",
            "hinge.py, line 24: AttributeError",
        ),
        (
            "objectives/hinge",
            "negatives =",
            "classes = 3\n    negatives =",
            "objective.pair=hinge",
            "labels [0, 1]",
        ),
        ("objectives/hinge", "setting(1.0,", "setting(None,", "objective.pair=hinge", "Settings.margin"),
        (
            "negatives/skip_ahead",
            "return cut + self.settings.sentences\n",
            "return cut\n",
            "input.negatives=skip-ahead",
            "the true B",
        ),
        (
            "negatives/skip_ahead",
            "def draw",
            "def drawn",
            "input.negatives=skip-ahead",
            "needs a method `draw`",
        ),
        ("negatives/skip_ahead", "class Skip", "clas Skip", "input.negatives=skip-ahead", "skip_ahead.py"),
    ],
)
def test_a_slip_in_a_plugin_is_named_before_training(file, old, new, setting, said, examples, capsys):
    path = Path(f"plugins/{file}.py")
    path.write_text(path.read_text().replace(old, new))
    assert said in refusal(capsys, "train", "--set", setting)
    assert not list(Path().glob("runs/*/pretrain.json"))


def test_our_objectives_are_listed_and_costed_without_torch():
    script = """
import sys
from study import registry
from study.training.cost import planned_flops
from tests.tiny import make_config
assert len(registry.built_in(registry.TOKEN)) == 5 and len(registry.built_in(registry.PAIR)) == 4
for name in registry.built_in(registry.TOKEN):
    assert planned_flops(make_config({"objective.token": name, "objective.pair": "contrastive"}), 100)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=DOCS.parent)


@pytest.mark.parametrize("kind", [registry.TOKEN, registry.PAIR], ids=["token", "pair"])
def test_our_objectives_declare_what_their_classes_hold(kind):
    for entry in registry.built_in(kind).values():
        facts, real = dict(vars(entry.declared)), entry.load()
        settings = [vars(each.Settings) for each in [real] if hasattr(each, "Settings")]
        fields = {name: field for each in settings for name, field in each.items() if name[0] != "_"}
        assert [(name, field.default, about(field)) for name, field in fields.items()] == [
            (field.name, field.default, about(field)) for field in entry.fields.values()
        ]
        facts.pop("Settings", None)
        assert facts == {name: getattr(real, name) for name in facts} and len(facts) > 8


@pytest.mark.parametrize("name", registry.built_in(registry.TOKEN))
def test_our_objectives_do_as_they_declare(name, tiny_config, tiny_corpus):
    config = tiny_config({"objective.token": name, "objective.pair": "none", "train.tokens": 60_000})
    objective, batches = build_objective(config, tiny_corpus), Batches(config, tiny_corpus)
    assert objective.own_losses == ("losses" in vars(type(objective)))
    counts = [batch.totals for batch in map(MicroBatches(objective, batches).__getitem__, range(100))]
    predicted, tokens = (sum(each[key] for each in counts) for key in ("predicted_tokens", "tokens"))
    assert predicted / tokens == pytest.approx(predicted_share(config), rel=0.05)
    if name in PLAIN_VIEWS:
        assert next(samples(batches)) == next(samples(batches, objective))


@pytest.mark.parametrize(
    "losses",
    [
        "super().losses(encoded)",
        "super().losses(encoded) | {'size': Loss(encoded.states.square().sum(), 'tokens')}",
    ],
    ids=["nothing new", "reads the states last"],
)
def test_a_plugin_with_its_own_losses_runs_the_encoder_once_on_whole_rows(losses, tiny_config, tiny_corpus):
    write("plugins/objectives/counted.py", COUNTED.format(losses=losses))
    config = tiny_config({"objective.token": "counted", "objective.pair": "none"})
    objective, progress = fit(config, tiny_corpus, Path("run"), None)
    assert objective.passes == ["all"] * progress.steps
    assert ("size" in validate(objective, tiny_corpus)) == ("size" in losses)


def test_a_plugin_states_the_facts_in_its_runs_names_by_its_methods(examples):
    write(
        "plugins/negatives/any.py",
        EXAMPLES["plugins/negatives/skip_ahead.py"].replace("def usable", "def _usable"),
    )
    write("plugins/objectives/next.py", NEXT)
    hinge, following = (registry.get(registry.PAIR, name) for name in ("hinge", "next"))
    assert hinge.declared.has_own_head and not following.declared.has_own_head and not following.plain
    skip, anywhere = (registry.get(registry.NEGATIVE, name).declared for name in ("skip-ahead", "any"))
    assert skip.limits_boundaries and not anywhere.limits_boundaries


def test_our_components_import_only_what_a_plugin_may():
    public = set(
        re.findall(r"`(study\.[\w.]+)`", (Path(__file__).parents[1] / "docs/architecture.md").read_text())
    )
    entries = [e for kind in (registry.TOKEN, registry.PAIR) for e in registry.built_in(kind).values()]
    used = {
        name for entry in entries for name in re.findall(r"^from (study\S*)", entry.path.read_text(), re.M)
    }
    assert used <= public and len(used) > 5
