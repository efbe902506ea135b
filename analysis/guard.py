"""Names everything but the factor in which the records of some arms differ."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from analysis.errors import StudyError
from analysis.manifests import Factor
from analysis.records import Record
from analysis.sweeps import Arm, Sweep

TOKEN_TOLERANCE = 0.01
_WORDS = {"corpus.digest": "the corpus", "corpus.tokenizer_digest": "the tokenizer"}
# A factor among these changes what is scored, so its arms rightly have different examples.
_CHANGE_EXAMPLES = (
    "corpus.",
    "probe.",
    "probes.",
    "negatives.",
    "tasks.",
    "finetune.",
    "input.max_length",
    "train.cloze_rows",
)
_NO_CONFOUND = ("seed", "probe.interventions")  # an intervention adds measures, and changes none
_CHANGE_TOKENS = ("train.tokens", "train.tokens_per_step")

Place = str  # an arm and a seed, as printed


def check_sweep(sweep: Sweep, allow_confounded: bool) -> list[str]:
    """The warnings that the sweep's tables must carry. Without the flag, a confound is an error."""
    found = confounds(sweep.arms, sweep.factors) + _untrained_confounds(sweep)
    wrong = [
        f"the records contradict their arm: {each}"
        for arm in sweep.arms
        for each in [*_contradictions(arm)][:1]
    ]
    same = [f"{arms}, so the factor changes nothing" for arms in filter(None, [_one_run(sweep)])]
    if not sweep.factorial:
        found += _double_changes(sweep)
    lead = (
        f"its arms differ in more than {' and '.join(f.name for f in sweep.factors)}"
        if found
        else "it is no comparison"
    )
    found = list(dict.fromkeys([*found, *wrong, *same]))
    if found and not allow_confounded:
        raise StudyError(
            f"sweep {sweep.name}: {lead}:\n"
            + "".join(f"  - {problem}\n" for problem in found)
            + "Run the sweep again, or pass --allow-confounded to draw its tables with a warning."
        )
    return found


def _contradictions(arm: Arm) -> Iterator[str]:
    """The tables would put one arm's name on another's scores."""
    expected = {
        key: value for name, level in arm.levels.items() for key, value in _recorded_as(name, level).items()
    }
    for run in arm.runs:
        for step, record in run.records.items():
            if step != "shortcuts" and {
                record.run or run.folder.rpartition("/")[2],
                run.paths[step].split("/")[-2],
            } != {run.folder.rpartition("/")[2]}:
                yield f"{arm.name}, seed {run.seed} lists {run.paths[step]}, which is of another run"
            wanted = {
                key: value for name, value in expected.items() for key in _as_recorded([name], step)
            } | arm.recorded.get(step, {})
            for key, value in wanted.items():
                if (found := record.settings.get(key)) is not None and not _means(found, value):
                    yield f"{arm.name} needs {key} {show(value)}, but {run.paths[step]} has {show(found)}"
    for run in arm.untrained.runs if arm.untrained else ():
        if "pretrain" in run.records and run.records["pretrain"].settings.get("train.tokens"):
            yield f"the control of {arm.name} without pretraining lists {run.folder}, which was pretrained"


def _recorded_as(factor: str, level: Any) -> dict[str, Any]:
    """What a factor's value alone says of the records, for a manifest that says no more."""
    if factor == "objective.pair":
        plain: dict[str, dict[str, Any]] = {
            "none": {"objective.pair_loss": False},
            "nsp": {"objective.pair_loss": True},
        }
        plain["sop"] = plain["nsp"] | {"input.negatives": "swapped"}
        return plain.get(level, {"objective.pair_loss": level})
    resolved = (
        factor in ("model.init", "model.embedding_size") or level in (-1, "") or isinstance(level, list)
    )
    return (
        {}
        if resolved or factor.startswith("finetune.") or factor.endswith((".train", ".dev"))
        else {factor: level}
    )


def _means(recorded: Any, value: Any) -> bool:
    """A plugin's name is recorded with its hash."""
    return bool(recorded == value or (isinstance(recorded, str) and re.sub(r"@\w+", "", recorded) == value))


def _one_run(sweep: Sweep) -> str:
    """A plugin may be meant to repeat another arm, as a check. It is reported, and gets no verdict."""
    for first, second in itertools.combinations(sweep.arms, 2):
        keys = differences(first.settings, second.settings)
        by_plugin = any("@" in str(arm.settings[key]) for key in keys for arm in (first, second))
        if not by_plugin and first.is_one_run_with(second):
            return f"the arms {first.name} and {second.name} are one run"
    return ""


def confounds(arms: Sequence[Arm], factors: Sequence[Factor]) -> list[str]:
    tuned, found = _tuned_settings(arms)
    free = {key for factor in factors for key in factor.settings}
    for step in dict.fromkeys(step for arm in arms for run in arm.runs for step in run.steps):
        found += _setting_confounds(arms, step, factors, tuned)
        codes = ((place, record.code) for _, place, record in _recorded(arms, step))
        found += _disagreement("the training code" if step == "pretrain" else f"the code of {step}", codes)
    comparable = [[arm] for arm in arms] if any(key.startswith(_CHANGE_EXAMPLES) for key in free) else [arms]
    for group in comparable:
        found += _example_confounds(group)
    for group in [[arm] for arm in arms] if free.intersection(_CHANGE_TOKENS) else [arms]:
        found += _token_confounds(group)
    return list(dict.fromkeys(found + _seed_confounds(arms)))


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The settings that apply to both, differ, and could confound."""
    both = (key for key in sorted(first) if None not in (first[key], second.get(key)))
    return [key for key in both if key not in _NO_CONFOUND and first[key] != second[key]]


def show(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _recorded(arms: Iterable[Arm], step: str) -> Iterator[tuple[Arm, Place, Record]]:
    for arm in arms:
        for run in arm.runs:
            if record := run.records.get(step):
                yield arm, f"{arm.name}, seed {run.seed}", record


def _disagreement(what: str, values: Iterable[tuple[Place, Any]]) -> list[str]:
    given = [(place, value) for place, value in values if value is not None]
    for place, value in given[1:]:
        if value != given[0][1]:
            return [f"{what} differs: {show(given[0][1])} ({given[0][0]}) against {show(value)} ({place})"]
    return []


def _as_recorded(keys: Collection[str], step: str) -> set[str]:
    """A task's record holds `tasks.NAME.X` as its recipe, `finetune.X`, or as its data, `task.X`."""
    prefix = f"tasks.{step.removeprefix('task ')}."
    own = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
    return {*keys, *(form.format(x) for x in own for form in ("finetune.{}", "task.{}", "task.{}_digest"))}


def _setting_confounds(
    arms: Sequence[Arm], step: str, factors: Sequence[Factor], tuned: set[str]
) -> list[str]:
    """A setting may follow the factors that own it, or the arm if it was tuned, and nothing else."""
    groups: dict[tuple[str, str], list[tuple[Place, Any]]] = defaultdict(list)
    owners, tuned = defaultdict(list), _as_recorded(tuned, step)
    for factor in factors:
        for key in _as_recorded(factor.settings, step):
            owners[key].append(factor.name)
    for arm, place, record in _recorded(arms, step):
        for key, value in record.settings.items():
            level = arm.key if key in tuned else repr([arm.levels.get(name, arm.key) for name in owners[key]])
            groups[key, level].append((place, value))
    where = "" if step == "pretrain" else f" of {step}"
    return [
        problem
        for (key, _), values in sorted(groups.items())
        if key not in _NO_CONFOUND
        for problem in _disagreement(f"{_WORDS[key]} ({key})" if key in _WORDS else key + where, values)
    ]


def _tuned_settings(arms: Sequence[Arm]) -> tuple[set[str], list[str]]:
    """The settings that one search chose for each arm, or else what is unfair about the tuning."""
    tunings = {arm: arm.tuning for arm in arms if arm.tuning}
    if not tunings:
        return set(), []
    found = [f"{arm.name} was not tuned, and other arms were" for arm in arms if arm not in tunings]
    for part in ("search", "space", "trials", "seeds"):
        found += _disagreement(
            f"the tuning's {part}", [(a.name, getattr(t, part)) for a, t in tunings.items()]
        )
    for arm, tuning in tunings.items():
        if reused := [run.seed for run in arm.runs if run.seed in tuning.seeds]:
            found.append(f"{arm.name} was tuned on seed {reused[0]}, which the comparison also uses")
        found += [
            f"{key} of {arm.name} is {show(record.settings[key])}, but its search chose {show(best)}"
            for run in arm.runs
            for step, record in run.records.items()
            for name, best in tuning.settings.items()
            for key in sorted(_as_recorded([name], step))
            if record.settings.get(key) not in (None, best)
        ]
    return {key for tuning in tunings.values() for key in tuning.settings}, found


def _example_confounds(arms: Sequence[Arm]) -> list[str]:
    seen: dict[str, list[tuple[Place, str]]] = defaultdict(list)
    for arm in arms:
        for run in arm.runs:
            for name, measure in run.measures.items():
                kind, *rest = name.split("/")
                # Heads and shortcuts are compared with one another, so they must share their boundaries.
                on_pairs = rest and not {f"task {kind}", f"probe {kind}"} & run.steps.keys()
                what = f"the {'/'.join(rest)} probe" if on_pairs else name
                label = f"{measure.scores.size} examples hashed {measure.examples}"
                seen[what].append((f"{arm.name}, seed {run.seed}", label))
    found = [_disagreement(f"the evaluation set of {what}", values) for what, values in sorted(seen.items())]
    return [problem for problems in found for problem in problems]


def _token_confounds(arms: Sequence[Arm]) -> list[str]:
    found = (
        (record.details.get("tokens"), place, record) for _, place, record in _recorded(arms, "pretrain")
    )
    counted = sorted(
        ((tokens, place, record) for tokens, place, record in found if tokens is not None),
        key=lambda entry: entry[0],
    )
    if not counted:
        return []
    (least, poorest, _), (most, richest, _) = counted[0], counted[-1]
    if most - least <= TOKEN_TOLERANCE * most or all(_within_rounding(record) for _, _, record in counted):
        return []
    return [f"the tokens consumed differ: {least:,} ({poorest}) against {most:,} ({richest})"]


def _within_rounding(record: Record) -> bool:
    """Each step ends within half a row of its budget. Rows of even length miss it the same way every time."""
    tokens, steps, settings = (
        record.details.get("tokens") or 0,
        record.details.get("steps") or 0,
        record.settings,
    )
    budget, each = settings.get("train.tokens") or 0, settings.get("train.tokens_per_step") or 0
    return abs(tokens - budget) <= steps * (settings.get("input.max_length") or 0) / 2 + each


def _seed_confounds(arms: Sequence[Arm]) -> list[str]:
    return [
        f"{arm.name} lists a run of seed {record.settings['seed']} as seed {run.seed}"
        for arm in arms
        for run in arm.runs
        if (record := run.steps["pretrain"]) and record.settings.get("seed", run.seed) != run.seed
    ]


def _double_changes(sweep: Sweep) -> list[str]:
    free = {key for factor in sweep.factors for key in factor.settings}
    found = []
    for arm in sweep.arms[1:]:
        implied = {*sweep.control.implied, *arm.implied}
        changed = [key for key in differences(sweep.control.settings, arm.settings) if key in free - implied]
        # Another corpus brings its own tokenizer, and a checkpoint does too: that is one change.
        if len([key for key in changed if not key.startswith("corpus.")]) > 1:
            found.append(f"{arm.name} changes {' and '.join(changed)} at once")
    return found


def _untrained_confounds(sweep: Sweep) -> list[str]:
    """The control without pretraining is a fair floor only with its arm's shape, recipe and examples."""
    found = []
    for arm in sweep.arms:
        if arm.untrained:
            pair = [arm, arm.untrained]
            free = {"train.tokens", *(arm.tuning.settings if arm.tuning else ())}
            for step in arm.untrained.runs[0].steps:
                found += _setting_confounds(pair, step, [], free)
                if step != "pretrain":
                    codes = ((place, record.code) for _, place, record in _recorded(pair, step))
                    found += _disagreement(f"the code of {step}", codes)
            found += _example_confounds(pair)
    return found
