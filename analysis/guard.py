"""The guard: before any table is drawn, it names everything but the factor in which arms' records differ.

A plan cannot foresee these, since they come of records that were made at other times or elsewhere.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from analysis.arms import Arm, Factor
from analysis.comparability import NO_CONFOUND, Facts, differences, obstacle, show
from analysis.errors import StudyError
from analysis.measures import TOKEN_LOSS
from analysis.records import Record
from analysis.sweeps import Sweep

TOKEN_TOLERANCE, FLOPS_TOLERANCE = 0.01, 0.03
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
_CHANGE_TOKENS = ("train.tokens", "train.tokens_per_step")

Place = str  # an arm and a seed, as printed


def check_sweep(sweep: Sweep, allow_confounded: bool) -> list[str]:
    """Refuses a confounded sweep, or with the flag returns the warnings that its tables must carry."""
    differing = [*confounds(sweep.arms, sweep.factors), *_untrained_confounds(sweep), *_dragged_along(sweep)]
    wrong = [
        f"the records contradict their arm: {each}"
        for arm in sweep.arms
        for each in itertools.islice(_contradictions(arm), 1)
    ]
    found = list(dict.fromkeys([*differing, *wrong, *_one_run(sweep)]))
    if found and not allow_confounded:
        factors = " and ".join(factor.name for factor in sweep.factors)
        lead = f"its arms differ in more than {factors}" if differing else "it is no comparison"
        raise StudyError(
            f"sweep {sweep.name}: {lead}:\n"
            + "".join(f"  - {problem}\n" for problem in found)
            + "Run the sweep again, or pass --allow-confounded to draw its tables with a warning."
        )
    return found


def _dragged_along(sweep: Sweep) -> Iterator[str]:
    """The arms that change more than one of the factor's settings, which a launch refuses too."""
    if sweep.factorial:
        return
    free = {key for factor in sweep.factors for key in factor.settings}
    control, *others = (
        Facts(arm.name, {key: arm.settings.get(key) for key in free}, arm.implied) for arm in sweep.arms
    )
    yield from (f"{arm.title} {found}" for arm in others if (found := obstacle([control, arm])))


def _contradictions(arm: Arm) -> Iterator[str]:
    """The records that are not this arm's, and would put its name on another's scores."""
    expected = {
        key: value for name, level in arm.levels.items() for key, value in _recorded_as(name, level).items()
    }
    for run in arm.runs:
        own = run.folder.rpartition("/")[2]
        for step, record in run.records.items():
            if step != "shortcuts" and {record.run or own, run.paths[step].split("/")[-2]} != {own}:
                yield f"{arm.name}, seed {run.seed} lists {run.paths[step]}, which is of another run"
            wanted = {key: value for name, value in expected.items() for key in _keys_in(step, [name])}
            wanted |= arm.recorded.get(step, {})
            if "{seed}" in repr(arm.levels):  # the manifest has the first seed's alone
                wanted.pop("model.init", None)
            for key, value in wanted.items():
                if (found := record.settings.get(key)) is not None and not _means(found, value):
                    yield f"{arm.name} needs {key} {show(value)}, but {run.paths[step]} has {show(found)}"
    for run in arm.untrained_runs:
        if "pretrain" in run.records and run.records["pretrain"].settings.get("train.tokens"):
            yield f"the control of {arm.name} without pretraining lists {run.folder}, which was pretrained"


def _recorded_as(factor: str, level: Any) -> dict[str, Any]:
    """The settings that a level alone implies. They are none where a record holds it in another form."""
    if factor == "objective.pair":
        loss = {"none": False, "nsp": True, "sop": True}.get(level, level)
        return {"objective.pair_loss": loss} | ({"input.negatives": "swapped"} if level == "sop" else {})
    resolved = factor in ("model.init", "model.embedding_size") or factor.startswith("finetune.")
    hashed = factor.endswith((".train", ".dev"))
    return {} if resolved or hashed or level in (-1, "") or isinstance(level, list) else {factor: level}


def _means(recorded: Any, value: Any) -> bool:
    """Whether a recorded value is this one, with or without the hash that follows a plugin's name."""
    return bool(recorded == value or (isinstance(recorded, str) and re.sub(r"@\w+", "", recorded) == value))


def _one_run(sweep: Sweep) -> list[str]:
    """The first two arms that are one run. A plugin may repeat an arm as a check, and gets no verdict."""
    for first, second in itertools.combinations(sweep.arms, 2):
        keys = differences(first.settings, second.settings)
        by_plugin = any("@" in str(arm.settings[key]) for key in keys for arm in (first, second))
        if not by_plugin and first.is_one_run_with(second):
            return [f"the arms {first.name} and {second.name} are one run, so the factor changes nothing"]
    return []


def confounds(arms: Sequence[Arm], factors: Sequence[Factor]) -> list[str]:
    """Every way in which the arms' settings, code, examples, tokens or seeds differ beyond the factors."""
    tuned, found = _tuned_settings(arms)
    free = {key for factor in factors for key in (*factor.settings, *factor.follows)}
    for step in dict.fromkeys(step for arm in arms for run in arm.runs for step in run.steps):
        found += _setting_confounds(arms, step, factors, tuned) + _code_confounds(arms, step)
    comparable = [[arm] for arm in arms] if any(key.startswith(_CHANGE_EXAMPLES) for key in free) else [arms]
    for group in comparable:
        found += _example_confounds(group)
    for group in [[arm] for arm in arms] if free.intersection(_CHANGE_TOKENS) else [arms]:
        found += _token_confounds(group)
    return list(dict.fromkeys([*found, *_flops_confounds(arms), *_seed_confounds(arms)]))


def _recorded(arms: Iterable[Arm], step: str) -> Iterator[tuple[Arm, Place, Record]]:
    for arm in arms:
        for run in arm.runs:
            if record := run.records.get(step):
                yield arm, f"{arm.name}, seed {run.seed}", record


def _disagreement(what: str, values: Iterable[tuple[Place, Any]]) -> list[str]:
    """The first of some values that differs from the others, in words. None does not count."""
    given = [(place, value) for place, value in values if value is not None]
    for place, value in given[1:]:
        if value != given[0][1]:
            return [f"{what} differs: {show(given[0][1])} ({given[0][0]}) against {show(value)} ({place})"]
    return []


def _keys_in(step: str, keys: Collection[str]) -> set[str]:
    """Some settings' names in a step's record. A task's has `tasks.NAME.X` as `finetune.X` or `task.X`."""
    prefix = f"tasks.{step.removeprefix('task ')}."
    own = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
    return {*keys, *(form.format(x) for x in own for form in ("finetune.{}", "task.{}", "task.{}_digest"))}


def _setting_confounds(
    arms: Sequence[Arm], step: str, factors: Sequence[Factor], tuned: set[str]
) -> list[str]:
    """The settings that vary with anything but the factors that own them, or the arm if they were tuned."""
    groups: dict[tuple[str, str], list[tuple[Place, Any]]] = defaultdict(list)
    owners, tuned = defaultdict(list), _keys_in(step, tuned)
    for factor in factors:
        for key in _keys_in(step, [*factor.settings, *factor.follows]):
            owners[key].append(factor.name)
    for arm, place, record in _recorded(arms, step):
        for key, value in record.settings.items():
            level = repr([arm.levels.get(name, arm.key) for name in owners[key]])
            if key in tuned or (key == "train.tokens" and record.settings.get("train.flops")):
                level = arm.key
            if key == "model.init":  # each seed may have a checkpoint of its own
                level += str(record.settings.get("seed"))
            groups[key, level].append((place, value))
    where = "" if step == "pretrain" else f" of {step}"
    return [
        problem
        for (key, _), values in sorted(groups.items())
        if key not in NO_CONFOUND
        for problem in _disagreement(f"{_WORDS[key]} ({key})" if key in _WORDS else key + where, values)
    ]


def _code_confounds(arms: Sequence[Arm], step: str) -> list[str]:
    """Where the code of a step differs, or the content of a file or checkpoint that it read."""
    codes = ((place, record.code) for _, place, record in _recorded(arms, step))
    found = _disagreement("the training code" if step == "pretrain" else f"the code of {step}", codes)
    read = [(place, record.read or {}) for _, place, record in _recorded(arms, step)]
    for name in sorted({name for _, digests in read for name in digests}):
        found += _disagreement(f"the content of {name}", [(place, each.get(name)) for place, each in read])
    return found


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
            for key in sorted(_keys_in(step, [name]))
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
                on_pairs = (
                    rest
                    and kind != TOKEN_LOSS.name
                    and not {f"task {kind}", f"probe {kind}"} & run.steps.keys()
                )
                what = f"the {'/'.join(rest)} probe" if on_pairs else name
                label = f"{measure.scores.size} examples hashed {measure.examples}"
                seen[what].append((f"{arm.name}, seed {run.seed}", label))
    found = [_disagreement(f"the evaluation set of {what}", values) for what, values in sorted(seen.items())]
    return [problem for problems in found for problem in problems]


def _token_confounds(arms: Sequence[Arm]) -> list[str]:
    records = {place: record for _, place, record in _recorded(arms, "pretrain")}
    tokens = {place: n for place, each in records.items() if (n := each.details.get("tokens")) is not None}
    if all(_within_rounding(records[place]) for place in tokens):
        return []
    ranked = sorted(tokens.items(), key=lambda entry: entry[1])
    (poorest, least), (richest, most) = ranked[0], ranked[-1]
    if most - least <= TOKEN_TOLERANCE * most:
        return []
    return [f"the tokens consumed differ: {least:,} ({poorest}) against {most:,} ({richest})"]


def _within_rounding(record: Record) -> bool:
    """Whether a run missed its budget by at most half a row a step, as rows of even length always do."""
    tokens, steps = (record.details.get("tokens") or 0), (record.details.get("steps") or 0)
    keys = ("train.tokens", "train.tokens_per_step", "input.max_length")
    budget, per_step, row = (record.settings.get(key) or 0 for key in keys)
    return abs(tokens - budget) <= steps * row / 2 + per_step


def _flops_confounds(arms: Sequence[Arm]) -> Iterator[str]:
    """The runs that missed a budget in FLOPs by more than a step, and so are not at equal compute."""
    for _, place, record in _recorded(arms, "pretrain"):
        budget, spent = record.settings.get("train.flops"), record.details.get("flops")
        if (
            budget
            and spent
            and abs(spent / budget - 1) > FLOPS_TOLERANCE + 1 / (record.details.get("steps") or 1)
        ):
            yield f"{place} spent {spent:.3g} FLOPs, where train.flops is {budget:.3g}"


def _seed_confounds(arms: Sequence[Arm]) -> list[str]:
    return [
        f"{arm.name} lists a run of seed {record.settings['seed']} as seed {run.seed}"
        for arm in arms
        for run in arm.runs
        if (record := run.steps["pretrain"]) and record.settings.get("seed", run.seed) != run.seed
    ]


def _untrained_confounds(sweep: Sweep) -> Iterator[str]:
    """Where a control without pretraining lacks its arm's shape, recipe or examples, and so is no floor."""
    for arm in sweep.arms:
        if arm.untrained:
            pair = [arm, arm.untrained]
            free = {"train.tokens", *(arm.tuning.settings if arm.tuning else ())}
            for step in arm.untrained_runs[0].steps:
                yield from _setting_confounds(pair, step, [], free)
                if step != "pretrain":
                    yield from _code_confounds(pair, step)
            yield from _example_confounds(pair)
