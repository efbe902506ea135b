import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml

from study.export import convert
from study.model.huggingface import trained_on
from study.model.loading import load_model, load_run
from study.notebook import load_encoder
from tests.probes.builders import SET_CORPUS, make_run, padded_inputs, refusal, run_json

CLASSIC = {"model.shape": "classic", "model.pair_head": "cls"}


@pytest.mark.parametrize(
    ("settings", "model_class"),
    [
        (CLASSIC, "BertModel"),
        (CLASSIC | {"model.pair_head": "segments"}, "BertModel"),
        (CLASSIC | {"model.sharing": "all"}, "AlbertModel"),
        (CLASSIC | {"model.embedding_size": 8, "objective.pair": "none"}, "AlbertModel"),
        (CLASSIC | {"model.sharing": "ffn"}, "AblationModel"),
        ({"model.embedding_size": 8}, "AblationModel"),
    ],
)
@torch.no_grad()
def test_every_shape_loads_in_transformers_with_the_outputs_of_the_run(capsys, settings, model_class):
    run = make_run(settings)
    done = run_json(capsys, "export", run, "out/model")
    ships_code = model_class == "AblationModel"
    assert (done["class"], done["trust_remote_code"]) == (model_class, ships_code)
    assert any(Path("out/model").glob("*.py")) == ships_code
    loaded = transformers.AutoModel.from_pretrained("out/model", trust_remote_code=ships_code)
    inputs = padded_inputs()
    real = inputs["attention_mask"].bool()
    assert type(loaded).__name__ == model_class
    torch.testing.assert_close(
        loaded(**inputs).last_hidden_state[real], load_run(run).encoder(**inputs)[real]
    )
    layers = loaded(**inputs, output_hidden_states=True).hidden_states  # for a stock class, transformers' own
    ours = load_encoder(run)[0](**inputs, output_hidden_states=True)
    assert len(layers) == loaded.config.num_hidden_layers + 1 and loaded(**inputs).hidden_states is None
    torch.testing.assert_close([each[real] for each in ours.hidden_states], [each[real] for each in layers])
    assert torch.equal(ours.hidden_states[-1], ours.last_hidden_state)
    assert (load_model("out/model").pair_head is None) == ("objective.pair" in settings)


def test_hidden_states_can_be_asked_for_when_loading_and_beside_the_token_head(capsys):
    run_json(capsys, "export", make_run(), "out")
    options = {"trust_remote_code": True, "output_hidden_states": True}
    model = transformers.AutoModelForMaskedLM.from_pretrained("out", **options)
    output = model(**padded_inputs())
    assert [each.shape for each in output.hidden_states] == [(3, 12, 16)] * (model.config.layers + 1)
    output.hidden_states[1].sum().backward()
    first, second, *_ = (block.up.weight.grad for block in model.encoder.feed_forwards)
    assert first.any() and second is None


def test_an_export_probes_as_its_run_does_without_running_its_code(capsys):
    run = make_run()
    before = run_json(capsys, "probe", run, "-n", 60)
    run_json(capsys, "export", run, "out")
    Path("out/modeling.py").write_text("raise SystemExit('the shipped code ran')\n")
    after = run_json(capsys, "probe", "out", "-n", 60, *SET_CORPUS)
    assert before["own"] and trained_on("out") == before["trained_on"]
    assert all(after[key] == before[key] for key in ("own", "refit", "untrained", "trained_on"))


@pytest.mark.slow
def test_the_card_holds_the_records_and_its_example_runs_without_this_package(capsys):
    run = make_run()
    probed = run_json(capsys, "probe", run, "-n", 60)
    Path("out").mkdir()
    run_json(capsys, "export", run, "out")
    card = Path("out/README.md").read_text()
    floor = max(scores["nsp"]["accuracy"] for scores in probed["shortcuts"].values())
    (row,) = (line for line in card.splitlines() if line.startswith("| refit/random-document "))
    assert f"| {probed['refit']['nsp']['accuracy']:.1f} [" in row and row.endswith(f"| {floor:.1f} |")
    assert "6.500 nats" in card and r"\<b\>a\|b" in card and str(Path.cwd()) not in card
    assert yaml.safe_load(card.split("---\n")[1])["library_name"] == "transformers"
    example = card.split("```python\n")[1].split("```")[0]
    script = f"import sys; sys.modules['study'] = None\n{example}print(states.shape[-1])"
    shown = subprocess.run([sys.executable, "-c", script], cwd="out", capture_output=True, text=True)
    assert shown.stdout.strip() == "16", shown.stderr


def test_a_model_saved_again_by_transformers_loads_without_the_old_pair_head(capsys):
    run_json(capsys, "export", make_run(), "out")
    for auto in (transformers.AutoModel, transformers.AutoTokenizer):
        auto.from_pretrained("out", trust_remote_code=True).save_pretrained("again")
    model, inputs = load_model("again"), padded_inputs()
    assert model.pair_head is None
    assert torch.equal(model.encoder(**inputs), load_model("out").encoder(**inputs))


def test_a_wrong_conversion_is_caught_and_leaves_nothing(capsys, monkeypatch):
    run = make_run(CLASSIC)
    names = list(convert.module_names("bert", 2))
    monkeypatch.setattr(convert, "module_names", lambda *_: [(ours, parts[::-1]) for ours, parts in names])
    assert "hidden states differ" in refusal(capsys, "export", run, "out/model")
    assert not any(Path("out").iterdir())


@pytest.mark.parametrize("target", ["mine", "mine/notes.txt"])
def test_nothing_is_overwritten(capsys, target):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert "never overwrites" in refusal(capsys, "export", make_run(), target)
    assert [path.read_text() for path in Path("mine").iterdir()] == ["keep"]


def test_an_unknown_run_and_a_newer_export_are_refused(capsys):
    assert "not a finished run" in refusal(capsys, "export", "nothing", "out")
    run_json(capsys, "export", make_run(CLASSIC), "out")
    config = json.loads(Path("out/config.json").read_text())
    config["pretraining"]["format_version"] += 1
    Path("out/config.json").write_text(json.dumps(config))
    assert "newer release" in refusal(capsys, "probe", "out", *SET_CORPUS)
