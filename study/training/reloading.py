"""What is scored is what was trained: compares an objective with its run as probes and exports load it.

They rebuild the encoder from its shape and weights alone, and never run the token objective's code on it. So
whatever else a plugin does to the encoder would be lost in silence.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from analysis.records import read_record
from study import registry
from study.config.pretraining import NONE
from study.config.schema import FIELDS, Config, build
from study.corpus.store import SpecialTokens
from study.errors import StudyError
from study.formats.examples import Examples
from study.model.loading import LoadedModel, load_model, load_run
from study.model.network import Network, OtherWeights, own_weights
from study.model.packed import Packed, pack
from study.objectives.base import Objective
from study.objectives.losses import Encoded
from study.objectives.pair import PairObjective
from study.records import PRETRAIN_RECORD, find_run
from study.training.cost import made_up_examples

TOLERANCE = 1e-3  # float32 sums in another order; a misplaced weight shows as tenths


class Unsound(StudyError):
    """An objective whose scores would mislead: it leaks, or its run is loaded as another network."""


@torch.no_grad()
def check_reloaded(objective: Objective, folder: Path, packed: Packed) -> None:
    """Refuse the objective unless the run that it saved in `folder` computes the same on these rows."""
    try:
        model = load_run(folder)
    except OtherWeights as error:
        raise _changes(objective, "which weights the encoder or its heads have") from error
    assert model.network
    network, packed = model.network.to(objective.device), packed.to(objective.device)
    config, pair = objective.config, objective.eval().pair
    logits, encoded = _logits(objective, packed), Encoded(objective, packed)
    answers = _answers(pair, encoded) if pair else []
    _check_encoder(objective, network, packed)
    if pair:
        if not _agree(encoded.states, packed.through(network.encoder)):
            raise _changes(objective, "the states that the pair head reads")
        loaded = pair.setup.build(model.hidden_size, network.pair_head).to(objective.device)
        loaded.load_state_dict(model.pair_weights, strict=False)
        if not all(map(_agree, answers, _answers(loaded.eval(), encoded))):
            raise _forgets(registry.get(registry.PAIR, config.objective.pair))
    again = objective_around(model, config.objective.token, config).to(objective.device)
    if not _agree(logits, _logits(again.eval(), packed)):
        raise _forgets(registry.get(registry.TOKEN, config.objective.token))


def _check_encoder(objective: Objective, loaded: Network, packed: Packed) -> None:
    """Refuse an objective that gets other states from its encoder than the loaded one gives.

    It may add layers after them, and its losses may show the encoder other inputs.
    """
    encoder, passes = objective.network.encoder, []
    encode = encoder.encode

    def noting(*arguments: Any, **options: Any) -> Tensor:
        states = encode(*arguments, **options)
        passes.append((states.clone(), loaded.encoder.encode(*arguments, **options)))
        return states

    expected = packed.through(loaded.encoder)
    with patch.object(encoder, "encode", noting):
        sound = _agree(objective(packed), expected) or any(_agree(each, expected) for each, _ in passes)
        for use in (lambda: objective.losses(Encoded(objective, packed)), lambda: _logits(objective, packed)):
            passes.clear()
            use()
            sound &= not passes or any(_agree(*each) for each in passes)
    if not sound:
        raise _changes(objective, "what the encoder computes")


def _logits(objective: Objective, packed: Packed) -> Tensor:
    return _drawing_alike(objective.token_logits, packed) if objective.predicts_tokens else torch.zeros(0)


def _answers(pair: PairObjective, encoded: Encoded) -> list[Tensor]:
    """All that a probe asks of a pair objective."""
    kinds = pair.setup.negatives or ["random-document"]
    questions = (pair.calls_false, pair.log_odds_false)
    found = (_drawing_alike(ask, encoded.first, encoded.means, kind) for kind in kinds for ask in questions)
    return [torch.zeros(0) if each is None else each for each in found]


def _drawing_alike(function: Callable[..., Any], *arguments: Any) -> Any:
    torch.manual_seed(0)
    np.random.seed(0)
    return function(*arguments)


def _agree(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first.float(), second.float(), TOLERANCE, TOLERANCE, equal_nan=True
    )


def _changes(objective: Objective, what: str) -> Unsound:
    entry = registry.get(registry.TOKEN, objective.config.objective.token)
    if not entry.is_plugin and (
        encoder := registry.entries(registry.ENCODER).get(objective.config.model.encoder)
    ):
        return _forgets(encoder)
    return Unsound(
        f"{named(entry)} changes {what}. Probes, "
        "tasks and exports load the encoder without that change, so they would score another network than "
        "it trains. Leave `network` as it is here, and make the change in a file under plugins/encoders/."
    )


def _forgets(entry: registry.Entry) -> Unsound:
    return Unsound(
        f"{named(entry)} answers otherwise once it is saved and loaded, as probes meet it. Keep all that it "
        "learns or calibrates in parameters and buffers."
    )


def named(entry: registry.Entry) -> str:
    """An objective or an encoder with a plugin's file, to start a message with."""
    return f"{f'{entry.path}: ' * entry.is_plugin}the {entry.kind.noun.split()[-1]} {entry.name}"


def objective_around(model: LoadedModel, name: str, config: Config) -> Objective:
    """The token objective `name` around a loaded model's network, with the weights of its own."""
    assert model.network
    chosen = dataclasses.replace(config.objective, token=name, pair=NONE)
    with torch.random.fork_rng(devices=[]):  # the caller may be in the middle of training
        built: Objective = registry.get(registry.TOKEN, name).load()(
            model.network, dataclasses.replace(config, objective=chosen)
        )
    own, saved = own_weights(built, model.network), model.objective_weights
    if any(key not in saved or saved[key].shape != each.shape for key, each in own.items()):
        raise StudyError(f"'{model.name}' lacks the weights that the objective {name} now has of its own.")
    built.load_state_dict({key: saved[key] for key in own}, strict=False)
    return built


def load_sound_model(name: str, *, trust_remote_code: bool = False) -> LoadedModel:
    """`load_model`, for a model that a user names. A run may be older than the checks of a pretraining."""
    if run := find_run(name):
        recorded_objective(run)
    return load_model(name, trust_remote_code=trust_remote_code)


@torch.no_grad()
def recorded_objective(run: Path) -> Objective | None:
    """A finished run's token objective, once it is seen to leave the encoder as probes load it.

    It is None for a plugin that the workspace no longer has in that form.
    """
    record = read_record(run / PRETRAIN_RECORD)
    if record.status == "failed":
        raise StudyError(f"{run} failed, so it is not scored: {record.details.get('error')}")
    model = load_run(run)
    entry = registry.entries(registry.TOKEN).get(model.token_objective)
    if entry is None or entry.recorded_name != (record.settings.get("objective.token") or entry.name):
        return None
    settings = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in record.settings.items()
        if value is not None and (key in entry.fields or key in FIELDS)
    }
    objective = objective_around(model, entry.name, build(settings)).eval()
    if entry.is_plugin and not record.details.get("reloaded"):
        plain, examples = load_run(run).network, _one_hidden_in_each_row(objective, model.special)
        assert plain
        _check_encoder(objective, plain, pack(examples, objective.view(examples), model.special))
    return objective


@torch.no_grad()
def fills_masks(objective: Objective, network: Network, special: SpecialTokens) -> bool:
    """Whether the loaded network is a masked LM: at a [MASK], its head gives the objective's own answer."""
    if network.token_head is None:
        return False
    examples = _one_hidden_in_each_row(objective, special)
    rows = (len(examples.tokens.lengths), -1)
    ids, types = (torch.from_numpy(each).view(rows) for each in (examples.masked_ids, examples.tokens.types))
    states = network.encoder(ids, types, torch.ones_like(ids))[ids == special.mask]
    packed = pack(examples, objective.view(examples), special)
    slots = packed.target_slots
    in_place = packed.positions[slots].tolist() == examples.tokens.positions[examples.is_target].tolist()
    whole_rows = packed.query_ranks is None  # untrained, attention hardly shows in the logits
    logits = network.token_head(states, network.words)
    return in_place and whole_rows and _agree(objective.token_logits(packed), logits)


def _one_hidden_in_each_row(objective: Objective, special: SpecialTokens) -> Examples:
    """Two rows of random tokens, each with one hidden, as in the cloze set."""
    examples = made_up_examples(objective.config, len(objective.network.words), special)
    examples = examples.select(np.arange(len(examples.tokens.lengths)) < 2)
    hidden = examples.tokens.positions == 2
    ids = np.where(hidden, special.mask, examples.tokens.ids)
    return dataclasses.replace(examples, is_target=hidden, masked_ids=ids, order=hidden * 1.0, progress=1.0)
