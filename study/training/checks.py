"""Trial steps before an objective trains. They run on a spare one, which is narrow (narrow.py).

The main check is for leaks: does a prediction depend on the token that it predicts? It changes a target's
true token and nothing that the objective may show, and runs the objective again. Whatever the encoder or the
token head then computes for that target must be the same. It looks at what is computed and not at the view,
so it also finds a token that gets through by attention or by another route.

A plugin is then trained for a few steps, saved and loaded, as every run is at its end (reloading.py).
"""

import contextlib
import dataclasses
import logging
import random
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from study import registry
from study.config.identity import components
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches
from study.formats.examples import Examples
from study.model.encoder import Encoder
from study.model.packed import MicroBatch
from study.model.protocol import ABILITIES, Plugin, Unable
from study.model.starting import unable
from study.objectives.base import Objective
from study.objectives.losses import Encoded
from study.optimizers.checks import check_optimizer
from study.rng import stream
from study.training.building import build_objective, save_model
from study.training.data import MicroBatches
from study.training.evaluation import cloze_examples, cloze_rows
from study.training.narrow import narrow_copy
from study.training.progress import GRADIENT_NORM
from study.training.reloading import TOLERANCE, Unsound, check_reloaded, named
from study.training.trainer import make_trainer

TOKENS_AT_ONCE = 2048
ROUNDS = 3  # at each trial step. A round tries one target of each row, as targets may depend on one another
_REHEARSED = (registry.TOKEN, registry.PAIR, registry.OPTIMIZER, registry.ENCODER)
_ROUNDING = 1e-6
_TAKEN = ("step", "tokens", GRADIENT_NORM)  # in a curve's points

log = logging.getLogger(__name__)
Observe = Callable[[Examples], Tensor]  # [targets, anything]


def check_objective(config: Config, corpus: Corpus) -> None:
    """Refuse an objective whose classes are not its rows', that leaks, or that a saved run would lose."""
    check_optimizer(config)
    batches = Batches(config, corpus)
    try:
        if narrow := narrow_copy(config, corpus):
            return _try_out(narrow, batches)
    except Unsound:
        raise
    except Exception:  # a plugin may hold for one width alone. Any other fault shows again
        log.info("The trial steps fail on a narrow copy of the encoder, so they run at its full width.")
    return _try_out(build_objective(config, corpus), batches)


def _try_out(objective: Objective, batches: Batches) -> None:
    config, corpus = batches.config, batches.corpus
    plugins = {entry.kind for entry in components(config) if entry.is_plugin}
    check_classes(objective, batches)
    if not plugins and objective.network.source:  # all is ours or transformers', and a trial takes minutes
        return
    try:
        if registry.ENCODER in plugins:
            _check_rows_alone(objective, batches)
        check_for_leaks(objective, batches)
    except Unable as error:
        raise unable(config, ABILITIES[str(error)]) from None
    if plugins.intersection(_REHEARSED):
        with _on_trial(), tempfile.TemporaryDirectory() as folder:
            _rehearse(objective, batches)
            save_model(objective, corpus, Path(folder))
            check_saved(objective, batches, Path(folder))


@torch.no_grad()
def _check_rows_alone(objective: Objective, batches: Batches) -> None:
    """Refuse an encoder whose states depend on padding or on other rows, and so on how a step is shared."""
    encoder, length = objective.network.encoder.eval(), objective.config.input.max_length
    ids = torch.from_numpy(stream(0, "rows").integers(5, batches.corpus.vocab_size, (2, length)))
    attended = torch.arange(length) < torch.tensor([[length // 2], [length]])
    together = encoder(ids, 0 * ids, attended)[:1, : length // 2]
    alone = encoder(*(each[:1, : length // 2].contiguous() for each in (ids, 0 * ids, attended)))
    if not torch.allclose(together, alone, TOLERANCE, TOLERANCE):
        raise StudyError(
            f"{registry.get(registry.ENCODER, objective.config.model.encoder).path}: a row's states change "
            "with its padding or with the other rows, so scores would depend on the batch. Heed `mask`."
        )


def check_saved(objective: Objective, batches: Batches, folder: Path) -> None:
    """Refuse the run that `objective` saved in `folder` unless, once loaded, it gives the same outputs."""
    data = MicroBatches(objective.eval(), batches)
    objective.trainer = None  # type: ignore[assignment]  # it would refuse a `self.log` outside its loop
    with _on_trial():
        check_reloaded(objective, folder, _small_batch(data, len(data.steps)).packed)


def _rehearse(objective: Objective, batches: Batches) -> None:
    """A run in small, on the CPU, so that the objective's hooks do whatever they will."""
    config, data = objective.config, MicroBatches(objective, batches)
    steps: Any = [_small_batch(data, step) for step in _trial_steps(data)]
    runtime = dataclasses.replace(config.runtime, accelerator="cpu", precision="fp32")
    trainer = make_trainer(dataclasses.replace(config, runtime=runtime), max_epochs=1, limit_val_batches=0)
    trainer.fit(objective, DataLoader(steps, batch_size=None, collate_fn=lambda batch: batch))
    for weight in objective.parameters():  # as large as trained ones, or a changed block would hardly show
        weight.data.add_(torch.randn_like(weight), alpha=0.5 * max(weight.shape[-1:], default=1) ** -0.5)
    if objective.pair is not None:
        with torch.no_grad():
            encoded = Encoded(objective.eval(), data.micro_batch(*_first_rows(data, 0)[1:]).packed)
            objective.pair.calibrate(encoded.first, encoded.means, encoded.labels)


def _small_batch(data: MicroBatches, step: int) -> MicroBatch:
    _, examples, totals = _first_rows(data, step, TOKENS_AT_ONCE // 8)
    return data.micro_batch(examples, totals, step)


def check_classes(objective: Objective, batches: Batches) -> None:
    """Refuse a pair objective whose classes are not the labels of its rows."""
    if objective.pair is None:
        return
    config, classes = objective.config, objective.pair.classes
    labels = [batches.rows(step).labels for step in range(classes + 4)]
    found = sorted({label for each in labels if each is not None for label in each.tolist()})
    if found != list(range(classes)):
        raise StudyError(
            f"objective.pair={config.objective.pair} has {classes} classes, but the rows "
            f"of input.format={config.input.format} have the labels {found}. A format takes them from "
            "`draw.labels`, or else a pair objective of your own sets `classes`."
        )


def check_for_leaks(objective: Objective, batches: Batches) -> None:
    """Refuse an objective whose predictions depend on their answers, in training or on the cloze set."""
    data, corpus = MicroBatches(objective, batches), batches.corpus
    with _on_trial():
        for weight in objective.parameters():
            if not weight.any():  # a gate that starts shut would hide whatever it later lets through
                weight.data.normal_(std=0.02)
        for step in _trial_steps(data):
            _check_training(objective.train(), data, step)
        if objective.predicts_tokens:
            rows, positions = cloze_rows(corpus, "validation", 8, objective.config.input.max_length)
            examples = cloze_examples(corpus, "validation", rows, positions)

            def observe(shown: Examples) -> Tensor:
                return objective.token_logits(
                    data.micro_batch(shown, {}).to(objective.device).packed
                ).detach()

            _check_targets(objective.eval(), examples, examples.is_target, observe, "on the cloze set")


def _trial_steps(data: MicroBatches) -> list[int]:
    """The first, the middle and the last step, since an objective may change as it goes."""
    return np.unique(np.linspace(0, len(data.steps) - 1, 3).astype(int)).tolist()


def _first_rows(
    data: MicroBatches, step: int, tokens: int = TOKENS_AT_ONCE
) -> tuple[np.ndarray, Examples, dict[str, int]]:
    """For the start of a step: the tokens that masking hid, the objective's examples, and their counts."""
    rows = data.batches.rows(step)
    rows = rows.select((np.cumsum(rows.lengths) <= tokens) | (np.arange(len(rows)) < 4))
    masked = data.batches.examples(step, rows)
    examples = data.with_targets(masked)
    return masked.is_target, examples, data.count(rows, examples)


def _check_training(objective: Objective, data: MicroBatches, step: int) -> None:
    hidden, examples, totals = _first_rows(data, step)

    def predictions(shown: Examples) -> tuple[Tensor, Tensor]:
        return _predictions(objective, data.micro_batch(shown, totals, step).to(objective.device))

    _check_targets(objective, examples, hidden, lambda shown: predictions(shown)[0], "in training")
    if objective.pair is not None and examples.labels is not None:
        rotated = dataclasses.replace(examples, labels=(examples.labels + 1) % objective.pair.classes)
        first, again, other = (predictions(each)[1] for each in (examples, examples, rotated))
        if not _moved(first, again).any() and _moved(first, other).any():
            raise Unsound(
                f"objective.token={objective.config.objective.token} with objective.pair="
                f"{objective.config.objective.pair} leaks: what it predicts of a pair changes with the label."
            )


def _check_targets(
    objective: Objective, examples: Examples, hidden: np.ndarray, observe: Observe, when: str
) -> None:
    """Refuse the objective if changing a target's token moves what `observe` gives for that target.

    `hidden` are the tokens for which `masked_ids` stands in. Elsewhere it holds the token itself.
    """
    tokens, rng = examples.tokens, stream(0, "leaks")
    declared = objective.shown(examples) & objective.training
    eligible = np.flatnonzero(examples.is_target & tokens.is_text & ~declared)
    vocabulary = len(objective.network.words)
    others = (tokens.ids + 1 + rng.integers(vocabulary - 1, size=len(tokens.ids))) % vocabulary

    def changed(places: np.ndarray) -> Examples:
        ids = tokens.ids.copy()
        ids[places] = others[places]
        masked_ids = np.where(hidden, examples.masked_ids, ids)
        return dataclasses.replace(
            examples, tokens=dataclasses.replace(tokens, ids=ids), masked_ids=masked_ids
        )

    def leaking(places: np.ndarray) -> np.ndarray:
        return places[(_moved(before, _seeded(observe, changed(places))) & steady)[numbers[places]]]

    before, numbers = _seeded(observe, examples), np.cumsum(examples.is_target) - 1
    steady = ~_moved(before, _seeded(observe, examples))
    # A target whose own input follows its token goes first, so that even a rare slip of that kind is tried.
    follows = (
        _seeded(objective.view, changed(eligible)).input_ids != _seeded(objective.view, examples).input_ids
    )
    for _ in range(ROUNDS):
        order = eligible[np.argsort(rng.random(len(eligible)) - follows[eligible])]
        tried = order[np.unique(tokens.row[order], return_index=True)[1]]
        found = leaking(tried) if len(tried) else tried
        # Alone once more, in case it was another row's change that moved it.
        if any(len(leaking(at[None])) for at in found[:3]):
            entry = registry.get(registry.TOKEN, objective.config.objective.token)
            raise Unsound(
                f"{named(entry)} leaks: {when}, its "
                f"prediction of a token depends on that very token, for {len(found)} of the {len(tried)} "
                "targets tried. " + _advice(objective)
            )


def _advice(objective: Objective) -> str:
    if isinstance(objective.network.encoder, Plugin) and objective.needs:
        return f"The encoder {objective.config.model.encoder} may not heed `mask` in every layer."
    if objective.training:
        return (
            "Show the encoder `examples.masked_ids`, or declare what it is meant to see in a method `shown`."
        )
    return "If it cannot score a token without seeing it, set `predicts_tokens = False`."


def _predictions(objective: Objective, batch: MicroBatch) -> tuple[Tensor, Tensor]:
    """What a training step computes with a gradient: for each target, and in all of its heads and passes.

    A forward pass without a gradient is a teacher's, which may see what it likes.
    """
    packed, count = batch.packed, len(batch.packed.target_slots)
    by_target, everything = [torch.zeros(count, 1, device=objective.device)], []

    def at_attention(module: torch.nn.Module, inputs: Any, states: Tensor) -> None:
        if states.requires_grad and len(states) == len(packed.ids):
            by_target.append(states[packed.target_slots])

    def at_head(module: torch.nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad:
            everything.append(output.flatten())
            if module in token_layers and len(output) == count:
                by_target.append(output.flatten(1))

    head, encoder = objective.network.token_head, objective.network.encoder
    token_layers = [] if head is None else [getattr(head, "dense", head)]
    heads = [*token_layers, *([] if objective.pair is None else objective.pair.head.modules())]
    with contextlib.ExitStack() as stack:
        for layer in heads:
            stack.enter_context(layer.register_forward_hook(at_head))
        if isinstance(encoder, Encoder):  # after the last attention, no slot hears of another
            stack.enter_context(encoder.attentions[-1].register_forward_hook(at_attention))
        _check_losses(objective, _seeded(lambda each: objective.training_step(each, 0), batch))
    everything += map(torch.flatten, by_target)
    return torch.cat(by_target, 1).detach(), torch.cat(everything).detach()[None]


def _check_losses(objective: Objective, output: Any) -> None:
    name = objective.config.objective.token
    if not isinstance(output, dict) or not {"sums", "names"} <= output.keys():
        raise StudyError(
            f"the objective {name} must return its losses from `losses`, not from `training_step`."
        )
    names = [each for each, _ in output["names"]]
    if repeated := [each for each in names if names.count(each) > 1 or each in _TAKEN]:
        raise StudyError(f"the objective {name}: the name '{repeated[0]}' is taken. Give that loss another.")


def _moved(before: Tensor, after: Tensor) -> np.ndarray:
    """For each row, whether it changed by more than rounding."""
    if before.shape != after.shape:
        return np.ones(len(before), bool)
    return ((before - after).abs().amax(1) > _ROUNDING * before.abs().amax(1).clamp(min=1)).cpu().numpy()


def _seeded(function: Callable[[Any], Any], argument: Any) -> Any:
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    return function(argument)


@contextlib.contextmanager
def _on_trial() -> Iterator[None]:
    """Run an objective without a trainer, and leave every global random stream as it was."""
    states = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are trying to `self.log")
            torch.manual_seed(0)
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
