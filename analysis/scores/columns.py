"""What the columns of a table of runs hold beside its scores, and whether its settings confound two arms."""

import re
from collections.abc import Collection, Mapping
from enum import Enum

from analysis.scores.directions import TIMES, of_metric, terms
from analysis.scores.words import quoted, words_of


class Role(Enum):
    """Its values are the words that list the columns."""

    SETTING = "settings"
    TIMING = "timings"
    OTHER = "neither"  # what names a run, or follows from it


_ABOUT_THE_RUN = re.compile(
    r"(run|job|trial|exp|experiment)?(id|name|type|dir)?|index(level\d+)?|idx|row|unnamed\d*|n|cluster|arm"
    r"|(model)?(n|num|total|trainable)?(params|parameters)|(n|num)?(examples|seeds)|best(steps?|epochs?)"
    r"|(total)?flop?s|(train)?gradnorm"
    r"|state|status|notes?|remarks?|comments?|description|user|tags|sweep|group|method|model|variant|label|host"
    r"(name)?|date|timestamp|created|updated|(start|end)time|rev|typ|parent|executor|.*(seed|dir|url)"
)
_BUDGETS = {"step", "steps", "epoch", "epochs", "tokens", "iterations", "iters", "updates"}
_SETTINGS = _BUDGETS | {"lr", "learning", "batch", "bs", "warmup", "decay", "wd", "dropout", "optimizer"}
_SETTINGS |= {"scheduler", "layers", "hidden", "heads", "vocab", "momentum"}
_COUNTING = {"n", "num", "max", "global", "input", "seen", "trained", "trainer", "training", "pretraining"}
_STARTS = {"checkpoint", "ckpt", "init", "pretrained", "path"}

Values = Mapping[str, set[str]]  # by column, those that an arm's runs have


def role_of(column: str, *, is_export: bool) -> Role | None:
    """What a column's name shows it to be, if that is no score. In a tracker's table, a time is no result."""
    words = terms(column)
    if _ABOUT_THE_RUN.fullmatch("".join(words_of(column))):
        return Role.OTHER
    if is_export and {*TIMES, "throughput"}.intersection(words):
        return Role.TIMING
    return Role.SETTING if _SETTINGS.intersection(words) and len(of_metric(column)) != 1 else None


def confound(ours: Values, theirs: Values, factor: Collection[str]) -> tuple[str, str]:
    """Why settings leave two arms without a verdict, or nothing; and a sentence on how they differ.

    `factor` names columns that are meant to differ. Without any, a lone change is taken for the factor.
    """
    meant = set(map(_quantity, factor))
    shared = (column for column in ours if ours[column] and theirs[column] and _quantity(column) not in meant)
    changed = [
        column
        for column in shared
        if ours[column] != theirs[column]
        and (len(ours[column]) == len(theirs[column]) == 1 or _SETTINGS.intersection(terms(column)))
    ]
    if not changed:
        return "", ""
    moves = "; ".join(f"'{c}' is {_listed(ours[c])} against {_listed(theirs[c])}" for c in changed)
    if starts := [column for column in changed if _STARTS.intersection(terms(column))]:
        said = f"All seeds of an arm share one {quoted(starts)}, so its luck cannot be told from its recipe."
        return "each arm is one pretraining", f"{said} To compare just those weights, give it after --factor."
    if len(set(map(_quantity, changed))) == 1 and not factor:
        return "", f"The arms differ in one setting, which is taken for the factor: {moves}."
    advice = "If these make up the one change under study, give them after --factor."
    return f"confounded by {', '.join(changed)}", f"More than one thing changes: {moves}. {advice}"


def _quantity(column: str) -> str:
    """Steps, epochs and tokens are one budget, and `Trainer` logs its rate again as `train/learning_rate`."""
    words = set(terms(column)) - _COUNTING
    return "budget" if words and words <= _BUDGETS else column.removeprefix("train/")


def _listed(values: Collection[str]) -> str:
    return " or ".join(sorted(values)[:4])
