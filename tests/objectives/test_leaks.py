import dataclasses
from pathlib import Path

import pytest

from study import registry
from study.errors import StudyError
from study.training import checks
from study.training.pretrain import check_objective
from tests.probes.builders import make_run, prepared
from tests.tiny import make_config, refusal, write_sweep

OPENING = """
import dataclasses
import numpy as np
import torch
from study.formats.views import View, causal_view, masked_view, permuted_view
from study.objectives.base import Objective

class Mine(Objective):
    def view(self, examples):
        ids, masked, positions = examples.tokens.ids, examples.masked_ids, examples.tokens.positions
"""
BASE = {"model.shape": "classic", "model.layers": 12, "model.hidden_size": 768, "model.heads": 12}
LEAKS = {
    "shows its targets": "return View(ids)",
    "shows one in fifty": "return View(np.where(examples.draw('slip') < 0.02, ids, masked))",
    "shows them in the second half": "return View(ids if 0.4 < examples.progress < 1 else masked)",
    "shows them only on the cloze set": "return View(masked if self.training else ids)",
    "copies them next door": "return View(np.where(np.roll(examples.is_target, 1), np.roll(ids, 1), masked))",
    "shows their parity": "return View(np.where(examples.is_target, 5 + ids % 2, masked))",
    "reads a causal prediction late": "return View(ids, positions, np.flatnonzero(examples.is_target))",
    "predicts tokens that were never hidden": """return View(masked)
    def targets(self, examples):
        return examples.tokens.is_text""",
    "puts them back after the view": """return View(masked)
    def losses(self, encoded):
        encoded.show(encoded.packed.ids.index_put((encoded.packed.target_slots,), encoded.packed.target_ids))
        return super().losses(encoded)""",
    "adds them behind a gate that starts shut": """return View(masked)
    def __init__(self, network, config):
        super().__init__(network, config)
        self.gate = torch.nn.Parameter(torch.zeros(()))
    def forward(self, packed, wanted=None):
        hint = self.gate * self.network.words[packed.target_ids]
        states = super().forward(packed).index_add(0, packed.target_slots, hint)
        return states if wanted is None else states[wanted]""",
    "declares everything, and still claims a cloze loss": """return View(ids)
    def shown(self, examples):
        return examples.is_target""",
    "shows the label": """label = 0 if examples.labels is None else examples.labels[examples.tokens.row]
        return View(masked + (positions == 0) * label)""",
}
SOUND = {
    "shows what masking shows": "return View(masked)",
    "hides them by order": "return View(ids, permuted_view(examples).ranks * examples.tokens.is_text)",
    "draws from numpy": "return View(np.where(np.random.random(len(ids)) < 0.1, examples.mask_id, masked))",
    "declares what it shows": """return View(np.where(self.shown(examples) & self.training, ids, masked))
    def shown(self, examples):
        return examples.draw('kept') < 0.5""",
    "has a teacher that sees everything": """return View(masked)
    def losses(self, encoded):
        packed = encoded.packed
        with torch.no_grad():
            whole = packed.ids.index_put((packed.target_slots,), packed.target_ids)
            self(dataclasses.replace(packed, ids=whole))
        return super().losses(encoded)""",
}


def write_objective(body):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/mine.py").write_text(f"{OPENING}        {body}\n\nOBJECTIVE = Mine\n")


@pytest.mark.parametrize("model", [{}, {"model.shape": "classic"}, BASE], ids=["compact", "classic", "base"])
@pytest.mark.parametrize("name", LEAKS)
def test_an_objective_is_refused_if_it(name, model, tiny_config, tiny_corpus):
    write_objective(LEAKS[name])
    with pytest.raises(StudyError, match="leaks"):
        check_objective(tiny_config(model | {"objective.token": "mine"}), tiny_corpus)


def test_a_leak_that_takes_three_layers_to_arrive_is_found_at_base(tiny_config, tiny_corpus):
    write_objective("return View(np.where(np.roll(examples.is_target, 3), np.roll(ids, 3), masked))")
    neighbours = BASE | {"objective.token": "mine", "model.window": 1, "model.global_every": 0}
    check_objective(tiny_config(neighbours | {"model.layers": 2}), tiny_corpus)
    with pytest.raises(StudyError, match="leaks"):
        check_objective(tiny_config(neighbours | {"model.layers": 3}), tiny_corpus)


@pytest.mark.parametrize("continued", [False, True])
def test_at_base_the_check_runs_on_a_narrow_copy(continued, monkeypatch):
    settings, tried = BASE | {"model.embedding_size": 128, "model.sharing": "all"}, []
    corpus, config = prepared(settings)
    if continued:
        model = dataclasses.replace(make_config().model, init=str(make_run(settings)))
        config = dataclasses.replace(config, model=model)
    monkeypatch.setattr(checks, "check_for_leaks", lambda objective, batches: tried.append(objective))
    check_objective(config, corpus)
    (encoder,) = (each.network.encoder for each in tried)
    assert (encoder.shape.layers, encoder.shape.sharing, encoder.shape.norm_position) == (12, "all", "post")
    assert sum(weight.numel() for weight in encoder.parameters()) < 9_000


def test_a_plugin_that_needs_its_width_is_tried_at_that(tiny_config, tiny_corpus):
    write_objective("""return View(ids)
    def __init__(self, network, config):
        super().__init__(network, config)
        assert network.encoder.shape.hidden_size == 72""")
    with pytest.raises(StudyError, match="leaks"):
        check_objective(tiny_config({"objective.token": "mine", "model.hidden_size": 72}), tiny_corpus)


@pytest.mark.parametrize("name", SOUND)
def test_an_objective_passes_if_it(name, tiny_config, tiny_corpus):
    write_objective(SOUND[name])
    check_objective(tiny_config({"objective.token": "mine", "model.dropout": 0.1}), tiny_corpus)


@pytest.mark.parametrize("token", registry.built_in(registry.TOKEN))
@pytest.mark.parametrize("pair", ["none", *registry.built_in(registry.PAIR)])
def test_ours_pass_in_every_combination(token, pair, tiny_config, tiny_corpus):
    check_objective(tiny_config({"objective.token": token, "objective.pair": pair}), tiny_corpus)


def test_detection_would_be_refused_without_its_declaration(tiny_config, tiny_corpus):
    source = registry.get(registry.TOKEN, "rtd").path.read_text().replace("shown", "kept")
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/undeclared.py").write_text(source)
    with pytest.raises(StudyError, match="leaks"):
        check_objective(tiny_config({"objective.token": "undeclared"}), tiny_corpus)


@pytest.mark.parametrize("command", ["plan", "sweep"])
def test_a_sweep_with_a_leak_trains_nothing(command, tiny_workspace, capsys):
    write_objective(LEAKS["shows its targets"])
    sweep = write_sweep(Path("leak.yaml"), objective__token=["mlm", "mine"], seed=[0, 1])
    assert "plugins/objectives/mine.py: the objective mine leaks" in refusal(capsys, command, sweep)
    assert not list(Path().glob("runs/*/pretrain.json"))
