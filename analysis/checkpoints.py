"""What the files beside some checkpoints show of their training: what differs, and what cannot be known.

The guard proves from records that our own arms differ in one factor. Of runs from elsewhere there is only
what their trainer saved, so the differences are listed and the reader judges them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from analysis.arms import Arm, Checkpoint, Saved
from analysis.comparability import show, snapshots
from analysis.words import listed

MOST_NAMED = 12  # differences in a sentence; `study plan --json` has them all
UNSET = "unset"
_SEEDS = ("seed", "data_seed")
_EXPLAIN_ABSENT_KEYS = ("model_type", "transformers_version")


@dataclass(frozen=True)
class Difference:
    part: Saved
    name: str
    values: dict[str, list[Any]]  # by arm, each value that its seeds have

    def __str__(self) -> str:
        shown = (" or ".join(map(show, values)) or "unknown" for values in self.values.values())
        return f"{self.name} ({' against '.join(shown)})"


@dataclass(frozen=True)
class Compared:
    differences: list[Difference]  # between the arms, or between one arm's seeds
    repeats: list[list[str]]  # checkpoints of one arm that are copies, or snapshots of one training
    same_seed: list[list[str]]  # those of one arm that were trained apart, but under one seed
    unsaved: dict[Saved, list[str]]  # the arms or checkpoints that lack a part
    from_elsewhere: bool  # some are no runs of ours, whose records say all

    def what_differs(self) -> list[str]:
        arms = dict.fromkeys(arm for each in self.differences for arm in each.values)
        said = []
        for part in Saved:
            if found := [str(each) for each in self.differences if each.part is part]:
                more = [f"{len(found) - MOST_NAMED} more"] if len(found) > MOST_NAMED else []
                said.append(f"in the {part}, {listed(found[:MOST_NAMED] + more)}")
        return [
            f"What differs, as {' against '.join(arms)}: {'; '.join(said)}."
            if said
            else "The files saved with the checkpoints show no difference between their recipes.",
            *(f"{listed(names)} are one pretraining, and no independent seeds." for names in self.repeats),
            *(
                f"{listed(names)} were given one seed, so no interval covers the order of their data."
                for names in self.same_seed
            ),
        ]

    def what_is_unknown(self) -> list[str]:
        if not self.from_elsewhere:
            return []
        lacking = defaultdict(list)
        for part, names in self.unsaved.items():
            lacking[listed(names)].append(part)
        return [
            "The checkpoints do not show what text they read, or whether it held the text that scores them; "
            "their objective, masking and code; whether they began from the same weights; or whether they "
            "were picked from more runs. A difference may be due to any of these.",
            *(f"No {listed(parts, 'or')} could be read for {names}." for names, parts in lacking.items()),
        ]


def compare(arms: Mapping[str, Sequence[Checkpoint]]) -> Compared | None:
    """Compares the arms' checkpoints, given one for each seed. None if all arms start from the same ones."""
    if len({tuple(each.name for each in own) for own in arms.values() if own}) < 2:
        return None
    arms = {arm: [*{each.name: each for each in own}.values()] for arm, own in arms.items() if own}
    repeats = [names for own in arms.values() for names in _repeats(own)]
    unsaved: dict[Saved, list[str]] = defaultdict(list)
    for part in (part for part in Saved if part is not Saved.SETTINGS):
        for arm, own in arms.items():
            if names := [each.name for each in own if each.parts.keys().isdisjoint({part, Saved.SETTINGS})]:
                unsaved[part] += names if len(names) < len(own) else [arm]
    return Compared(
        [found for part in Saved for found in _differences(part, arms)],
        repeats,
        [names for own in arms.values() for names in _same_seed(own) if names not in repeats],
        dict(unsaved),
        any(Saved.SETTINGS not in each.parts for own in arms.values() for each in own),
    )


def compare_arms(arms: Sequence[Arm]) -> Compared | None:
    return compare({arm.title: arm.checkpoints for arm in arms})


def _repeats(checkpoints: Sequence[Checkpoint]) -> list[list[str]]:
    copies = defaultdict(list)
    for each in checkpoints:
        copies[each.lineage[-1]].append(each.name)
    return [names for names in (*copies.values(), *snapshots(checkpoints).values()) if names[1:]]


def _same_seed(checkpoints: Sequence[Checkpoint]) -> list[list[str]]:
    seeded = defaultdict(list)
    for each in checkpoints:
        if each.get(Saved.ARGUMENTS, "seed") is not None:
            seeded[repr([each.get(Saved.ARGUMENTS, name) for name in _SEEDS])].append(each.name)
    return [names for names in seeded.values() if names[1:]]


def _differences(part: Saved, arms: Mapping[str, Sequence[Checkpoint]]) -> Iterator[Difference]:
    """A key that only some have counts, unless they are other architectures or other releases' files."""
    having = [each for own in arms.values() for each in own if part in each.parts]
    kinds = {repr([each.get(Saved.CONFIG, key) for key in _EXPLAIN_ABSENT_KEYS]) for each in having}
    names = {name for each in having for name in each.parts[part]} - {*_SEEDS}
    for name in sorted(names, key=lambda name: (name != "model_type", name)):
        found = [each.parts[part].get(name, UNSET) for each in having]
        if len(_distinct(found)) > 1 and (len(kinds) == 1 or UNSET not in found):
            values = {
                arm: _distinct([each.parts[part].get(name, UNSET) for each in own if part in each.parts])
                for arm, own in arms.items()
            }
            yield Difference(part, name, values)


def _distinct(values: Sequence[Any]) -> list[Any]:
    return [value for at, value in enumerate(values) if value not in values[:at]]
