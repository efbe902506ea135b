"""What a task's scores are measured in: whether all share one scale, and the margin that suits it."""

import itertools
import math
from dataclasses import dataclass
from statistics import fmean, median

from analysis.errors import StudyError
from analysis.scores.cells import words_of
from analysis.scores.tasks import ScoredRun, ScoredTask

LOSS_MARGIN = 0.02  # nats, as in the report; on a perplexity that is 2%
LARGEST_LOSS = 12  # about that of guessing among 160,000 tokens
MIXED_RATIO = 10  # from here on, a ratio is nearer to 100 than to 1
ODD_RATIO = 5
_PERPLEXITIES = {"perplexity", "ppl", "pppl"}
_LOSSES = {"loss", "nll", "xent", "entropy", "bpb", "bpc", "mse", "rmse", "mae", "squared", "absolute"}
_ERROR_RATES = {"error", "err", "wer", "cer"}
_ACCURACIES = {"accuracy", "acc", "bleu", "rouge", "auc", "recall", "precision"}


@dataclass(frozen=True)
class Margin:
    size: float
    basis: str


def default_margin(task: ScoredTask, control: str, higher_is_better: bool) -> Margin:
    """One point where the scores look like points. Elsewhere a point may be all that there is to differ."""
    words = set(words_of(task.name))
    size = max(abs(run.mean) for run in task.runs)
    largest = max(run.largest for run in task.runs)
    is_loss = _named_a_loss(task) or not (higher_is_better or task.in_percent or words & _ERROR_RATES)
    if not is_loss:
        if size >= 10 and largest <= 100:
            return Margin(1.0, "one point in 100")
        if size >= 0.1 and largest <= 1:
            return Margin(0.01, "one point on a scale of 0 to 1")
    level = abs(fmean(run.mean for run in task.arms[control].values())) or size
    if is_loss and not words & _PERPLEXITIES and 1 <= level <= LARGEST_LOSS:
        return Margin(LOSS_MARGIN, "that of a loss in nats")
    return Margin(float(f"{LOSS_MARGIN * level:.2g}"), "2% of the control's mean")


def _named_a_loss(task: ScoredTask) -> bool:
    return bool(set(words_of(task.name)) & (_LOSSES | _PERPLEXITIES))


def option_cautions(task: ScoredTask, margin: float, higher_is_better: bool) -> list[str]:
    """Where the direction or the margin does not seem meant for this task."""
    words, cautions = set(words_of(task.name)), []
    costs = _named_a_loss(task) or words & _ERROR_RATES
    if higher_is_better and costs:
        cautions.append(f"Higher is taken as better on '{task.name}'. If it is not, give --lower-is-better.")
    if not higher_is_better and not costs and words & _ACCURACIES:
        cautions.append(
            f"Lower is taken as better on '{task.name}'. If it is not, list tasks after --lower-is-better."
        )
    if 0 < (size := max(abs(run.mean) for run in task.runs)) <= 2 * margin:
        cautions.append(
            f"A margin of {margin:g} is wide for '{task.name}', whose runs reach only {size:.3g}."
        )
    return cautions


def check_scale(task: ScoredTask) -> list[str]:
    """Refuses fractions beside percentages, and gives a caution for what may be another mix of units."""
    if task.in_percent:
        return []
    runs = sorted((run for run in task.runs if run.mean), key=lambda run: abs(run.mean))  # 0 fits any scale
    small, large = [run for run in runs if run.largest <= 1], [run for run in runs if run.largest > 1]
    if small and large and not _named_a_loss(task):
        fraction, percentage = (median(abs(run.mean) for run in group) for group in (small, large))
        if percentage >= MIXED_RATIO * fraction and all(run.largest <= 100 for run in large):
            raise StudyError(
                f"{small[-1].first.place}: task '{task.name}' mixes two scales, 0 to 1 and 0 to 100: "
                f"{_described(small[-1])}, but {_described(large[-1])} ({large[-1].first.place}). Put them "
                "on one scale, or give --same-scale if they are."
            )
    return [
        f"Task '{task.name}' may mix two scales: {_described(low)}, but {_described(high)}."
        for low, high in itertools.pairwise(runs)
        if abs(high.mean) >= ODD_RATIO * abs(low.mean) or _is_perplexity_of(high.mean, low.mean, task)
    ][:1] or _mixed_examples(task)


def _is_perplexity_of(high: float, low: float, task: ScoredTask) -> bool:
    return _named_a_loss(task) and high > 2 * low > 0 and math.isclose(math.log(high), low, rel_tol=0.2)


def _mixed_examples(task: ScoredTask) -> list[str]:
    """Scores that truly spread over 0 to 100, and reach below 1, leave no gap just above it."""
    scores = [(run.scores[example], cell) for run in task.runs for example, cell in run.cells.items()]
    small = max((scored for scored in scores if 0 < scored[0] <= 1), default=None)
    large = min((scored for scored in scores if scored[0] > 1), default=None)
    if not (small and large and large[0] >= ODD_RATIO) or _named_a_loss(task):
        return []
    return [
        f"Task '{task.name}' may mix two scales, 0 to 1 and 0 to 100: no score lies between {small[0]:g} "
        f"({small[1].place}) and {large[0]:g} ({large[1].place})."
    ]


def _described(run: ScoredRun) -> str:
    return f"'{run.first.arm}' scores {run.mean:.4g} on seed {run.first.seed}"
