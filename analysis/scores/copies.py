"""Tells one run pasted as several seeds from seeds that tie by chance, as rounded accuracies often do."""

import itertools
from collections.abc import Collection

from analysis.scores.tasks import ScoredTask

BEYOND_CHANCE = 3  # two runs that agree on this many scores, and on all that they have, are one

Pair = tuple[str, str]


def without_copies(
    tasks: Collection[ScoredTask], task: ScoredTask, arms: Pair, seeds: list[str]
) -> tuple[list[str], list[str]]:
    """The seeds that are distinct runs in both arms, and the cautions."""
    pairs = list(itertools.combinations(seeds, 2))
    ties = {arm: [pair for pair in pairs if _tie(task, arm, pair)] for arm in arms}
    ties_are_shared = ties[arms[0]] == ties[arms[1]]  # a tie in one arm alone shows that chance makes them
    copies: dict[str, str] = {}
    cautions = []
    for arm in arms:
        for pair in ties[arm]:
            agreed = _scores_in_agreement(tasks, arm, pair)
            throughout = len(ties[arm]) == len(pairs) and len(seeds) > 2
            if ties_are_shared and (agreed or throughout):
                copies.setdefault(pair[1], f"seed {pair[1]} repeats seed {pair[0]} in both arms")
            elif agreed >= BEYOND_CHANCE or agreed and throughout:
                copies.setdefault(pair[1], f"seed {pair[1]} repeats seed {pair[0]} in '{arm}'")
            elif agreed or len(task.examples) > 1:
                cautions.append(f"{pair[0]} and {pair[1]} of '{arm}'")
    if cautions:
        cautions = [f"Seeds with the same scores are taken to tie by chance: {'; '.join(cautions)}."]
    if copies:
        cautions.append(
            f"Copies are one seed: {'; '.join(copies.values())}. If they are separate runs, or a method "
            "that draws nothing at random, give --keep-copies."
        )
    return [seed for seed in seeds if seed not in copies], cautions


def _tie(task: ScoredTask, arm: str, pair: Pair) -> bool:
    return task.arms[arm][pair[0]].scores == task.arms[arm][pair[1]].scores


def _scores_in_agreement(tasks: Collection[ScoredTask], arm: str, pair: Pair) -> int:
    """How many scores two runs have in common, over all tasks; none if they differ anywhere."""
    shared = [task for task in tasks if set(pair) <= task.arms.get(arm, {}).keys()]
    return sum(len(task.examples) for task in shared) * all(_tie(task, arm, pair) for task in shared)
