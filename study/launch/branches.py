"""Which arms can branch. Under `train.branch_at` an arm takes over its control's weights, optimizer and place
in the text, so its factor must leave those usable, and must still act after the branch."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.comparability import differences
from study.config.identity import canonical
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches, branch_step, step_count
from study.training.checkpoints import step_at

if TYPE_CHECKING:
    from study.objectives.base import Objective

STEPS_COMPARED = 32
_CUT_THE_TEXT = (
    "input.format",
    "input.construction",
    "input.boundaries",
    "input.paragraphs",
    "input.max_length",
)
_CANNOT_CHANGE = {
    "the arms share one branch point": ("train.branch_at",),
    "it acts only before the branch": ("model.init",),
    "the control's weights would not fit": ("model.", "encoders.", "objective.pair_loss"),
    "the control's optimizer state would not fit": ("train.optimizer",),
    "the arm would lose its place in the text": (*_CUT_THE_TEXT, "formats.", "train.tokens_per_step"),
    "the arms would differ in length": ("train.tokens", "train.flops"),
}
_HAVE_NO_WEIGHTS = ("model.dropout", "model.window", "model.global_every")
_SCHEDULE = {"train.decay", "train.decay_shape"}
_ONLY_CHOOSE_AND_SHOW = {"targets", "view", "shown", "Settings"}


def check_branch_settings(control: Config, arm: Config) -> None:
    """Refuses an arm whose settings cannot take over from the control's."""
    changed = differences(canonical(control), canonical(arm))
    if control.corpus != arm.corpus and "model.init" not in changed:
        raise _refusal("the corpus", "the arm would lose its place in the text. `train.mix` can change there")
    for cause, keys in _CANNOT_CHANGE.items():
        for key in (key for key in changed if key.startswith(keys) and key not in _HAVE_NO_WEIGHTS):
            raise _refusal(key.removesuffix("_loss"), cause)


def check_branch(arm: Config, corpus: Corpus) -> None:
    """Refuses a planned run that cannot branch, or that would go on just as its control does."""
    control, steps, step = arm.trunk or arm, step_count(arm), branch_step(arm)
    if not arm.train.branch_at or not steps:
        return
    if step_count(control) != steps:
        raise _refusal("what a step costs", "under train.flops, the arms would differ in length")
    if not 0 < step < steps:
        end = "end" if step else "start"
        raise StudyError(f"in a run of {steps:,} steps, train.branch_at={arm.train.branch_at} is its {end}.")
    for share in (share for share in arm.probe.at if step_at(arm, share) <= step):
        raise StudyError(f"probe.at={share} is not after train.branch_at, so every arm would score the same.")
    changed = differences(canonical(control), canonical(arm))
    if changed == ["train.warmup"] and max(control.train.warmup, arm.train.warmup) * steps <= step + 1:
        raise _refusal("train.warmup", "it acts only before the branch")
    own = any(key.startswith("objective.") and key != "objective.pair_weight" for key in changed)
    if own or len(arm.input.kinds) != len(control.input.kinds):
        _check_objectives(control, arm, corpus, changed)


def _check_objectives(control: Config, arm: Config, corpus: Corpus, changed: list[str]) -> None:
    from study.training.building import build_objective

    objectives = [build_objective(each, corpus) for each in (control, arm)]
    ours, theirs = ([(name, t.shape) for name, t in each.state_dict().items()] for each in objectives)
    if ours != theirs:
        raise _refusal(changed[0], "the control's weights would not fit")
    if all(key.startswith("objective.") for key in changed) and all(map(_only_chooses_and_shows, objectives)):
        first, second = (_shown(each, corpus, compared_steps(arm)) for each in objectives)
        if first == second:
            raise _refusal(changed[0], "it acts only before the branch")


def compared_steps(config: Config) -> list[int]:
    """Steps from all through a run after its branch, at which two arms' batches are compared."""
    steps = np.linspace(branch_step(config), step_count(config) - 1, STEPS_COMPARED)
    return sorted({*map(int, steps)})


def _only_chooses_and_shows(objective: "Objective") -> bool:
    """Whether its targets and its view are all that sets it apart from any other objective."""
    from study.objectives.base import Objective

    classes = type(objective).__mro__
    own = {name: value for each in classes[: classes.index(Objective)] for name, value in vars(each).items()}
    methods = {name for name, value in own.items() if callable(value) and hasattr(Objective, name)}
    return methods <= _ONLY_CHOOSE_AND_SHOW


def _shown(objective: "Objective", corpus: Corpus, steps: list[int]) -> list[Any]:
    batches, found = Batches(objective.config, corpus), []
    for step in steps:
        examples = batches.examples(step, batches.rows(step))
        examples = dataclasses.replace(examples, is_target=objective.targets(examples))
        parts = (examples.is_target, *vars(objective.view(examples)).values())
        found.append([part.tobytes() if isinstance(part, np.ndarray) else repr(part) for part in parts])
    return found


def rate_jumps(control: Config, arm: Config) -> list[str]:
    """In words, that an arm joins its own decay midway, if it does."""
    under_way = 1 - max(control.train.decay, arm.train.decay) < arm.train.branch_at - 1e-9
    if not (under_way and _SCHEDULE.intersection(differences(canonical(control), canonical(arm)))):
        return []
    return ["its decay has begun by the branch, so its rate jumps there from the control's to its own"]


def _refusal(what: str, cause: str) -> StudyError:
    return StudyError(
        f"{what} cannot change at train.branch_at: {cause}. Take train.branch_at out of this sweep."
    )
