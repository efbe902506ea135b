"""What `analysis.load` gives: a folder's records as DataFrames, and comparisons on request.

It reads once, and writes nothing. See docs/notebook.md.
"""

import difflib
import json
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.arms import Arm, Run, control_name, distinct_untrained
from analysis.caveats import MARKS
from analysis.comparability import CORPUS_DIGESTS, Facts, Obstacle, Reason, changes, differences
from analysis.contrasts import Contrast, difference, mean_of
from analysis.errors import StudyError
from analysis.ladders import at_each_share
from analysis.learning import require_learning, unlearned_measures
from analysis.ledger import Ledger, apply_rules
from analysis.measures import HEADS, Metric, measure_names, pair_metric, probed_kinds
from analysis.results import Results, judge_study
from analysis.sweeps import Study, Sweep, load_study

ArmName = str | int | float | tuple[str, str]  # an arm, or a sweep and its arm
MOST_LISTED = 20  # of the names that a mistyped one could have been
PASS_MARK = 50  # a pair probe's boundary scores this when only one of its two pairs is judged rightly
_RUN = ["sweep", "arm", "seed"]
_COSTS = ["steps", "tokens", "parameters", "flops", "tokens_per_second", "device", "precision"]
_CONTRAST = ["measure", "arm", "against", "mean", "difference", "low", "high", "p", "verdict", "reason"]
_CONTRAST += ["seeds", "unit"]


def _as_of_now(study: Study) -> Study:
    """Marks the sweeps that are stale. That runs the workspace's plugins, so it is done only from inside."""
    root = study.store.root.resolve()
    if not (Path.cwd().is_relative_to(root) and (root / "runs/.launches").is_dir()):
        return study
    command = [sys.executable, "-P", "-m", "study", "status", "--json"]
    asked = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if asked.returncode:
        warnings.warn(f"The records may be stale, for `study status` fails: {asked.stderr}", stacklevel=4)
        return study
    causes = json.loads(asked.stdout)["outdated"]
    marked = [replace(s, outdated=causes.get(s.variant_of or s.name, s.outdated)) for s in study.sweeps]
    return replace(study, sweeps=marked)


class LoadedStudy:
    def __init__(self, folder: str | PathLike[str], *, allow_confounded: bool = False) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._study = _as_of_now(load_study(self.folder))
        self._results = judge_study(self._study, allow_confounded)
        self.refused = {
            name: reason.replace("--allow-confounded", "allow_confounded=True")
            for name, reason in self._study.refused.items()
        }
        if self.refused and not (self._results or self._study.released):
            raise StudyError("\n".join(self.refused.values()))
        for name, reason in self.refused.items():
            warnings.warn(f"{name} is left out. {reason}", stacklevel=3)

    def __repr__(self) -> str:
        sweeps = (f"  {each.sweep.name}: {list(_named_arms(each.sweep))}" for each in self._results)
        return "\n".join([f"The sweeps in {self.folder}, with their arms:", *sweeps])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each sweep, arm, seed and measure."""
        rows = (
            place | {"measure": name, "value": measure.value}
            for place, _, _, run in self._runs()
            for name, measure in run.measures.items()
        )
        return _frame(rows, [*_RUN, "measure", "value"])

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each arm less its sweep's control, and a factorial's effects, with the report's verdicts.

        For those effects `against` is "main effect" or "interaction". `generated` marks planted text.
        """
        return _contrasts({found: [*found.differences, *found.effects] for found in self._results})

    @cached_property
    def floors(self) -> pd.DataFrame:
        """Each arm less the best shortcut, the encoder without pretraining, or the trivial answer."""
        return _contrasts({found: found.floors for found in self._results}).drop(columns="primary")

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each point of each finished pretraining, and a column for each loss."""
        rows = (
            place | point | place  # a plugin may log a value under any name
            for place, _, _, run in self._runs()
            if "pretrain" in run.records
            for point in run.records["pretrain"].curves
        )
        return _frame(rows, [*_RUN, "step", "tokens"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each sweep, arm and seed, with the run's folder, state, cost and settings.

        A `state` is done, unfinished, failed, or diverged if a fine-tuning did.
        """
        rows = []
        for place, found, arm, run in self._runs():
            record = run.records.get("pretrain")
            facts = {
                "run": Path(run.folder).name,
                "folder": str(self.folder / run.folder),
                "state": _state(run),
                "stale": run.stale or bool(found.sweep.outdated),
                "generated": arm.generated,
                "confounded": bool(found.confounds),
                "seconds": record.provenance.seconds if record else None,
                **{name: record.details.get(name) if record else None for name in _COSTS},
                "wandb": run.store.wandb(run.folder)[1] or None,
            }
            rows.append(place | facts | (record.settings if record else {}) | place)
        return _frame(rows, [*_RUN, "run", "folder", "state"])

    @cached_property
    def released(self) -> pd.DataFrame:
        """The scores of the checkpoints that `study released` probed."""
        rows = (
            {"corpus": each.corpus, "model": model, "measure": name, "value": measure.value}
            for each in self._study.released
            for model, record in (*each.models.items(), *each.minimal_pairs.items())
            if record
            for name, measure in record.measures.items()
        )
        return _frame(rows, ["corpus", "model", "measure", "value"])

    def compare(
        self, arm: ArmName, against: ArmName, measure: str | Sequence[str] = (), *, sweep: str | None = None
    ) -> pd.DataFrame:
        """`arm` less `against`, paired by seed and example, on the report's measures unless some are named.

        A contrast that some sweep holds keeps its verdict. Any other is corrected within this call alone.
        `sweep` may be left out if only one has both arms.
        """
        first, second = both = _find_arms(self._results, (arm, against), sweep)
        names = [measure] if isinstance(measure, str) else list(measure)
        names = names or [metric.name for each in both for metric in each.results.metrics]
        rows = [_asked(_find_metric(name, both), first, second) for name in dict.fromkeys(names)]
        about = {
            "arm": first.name,
            "against": second.name,
            "differs_in": ", ".join(_differing(first, second)),
            "generated": first.arm.generated or second.arm.generated,
        } | {mark: any(each.results.marks[mark] for each in both) for mark in MARKS.values()}
        Ledger(row for found in self._results for row in found.contrasts).judge_exploratory(rows)
        listed = (_contrast_row(row) | {"planned_in": row.owner} | about for row in rows)
        return _frame(listed, [*_CONTRAST, "planned_in", "differs_in", "generated", *MARKS.values()])

    def disagreements(
        self,
        right: ArmName,
        wrong: ArmName,
        measure: str,
        *,
        sweep: str | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The examples that the first arm gets right in most seeds, and the second wrong; the clearest first.

        `right_in` and `wrong_in` count those seeds, and `seed` takes one alone. A pair probe's boundary is
        right only if both of its pairs are. `study.notebook.with_text` adds their text.
        """
        first, second = both = _find_arms(self._results, (right, wrong), sweep)
        return _disagreements(first, second, _find_metric(measure, both), seed)

    def _runs(self) -> Iterator[tuple[dict[str, Any], Results, Arm, Run]]:
        """Each run of each sweep, after the columns that name it."""
        for found in self._results:
            for name, arm in _named_arms(found.sweep).items():
                for run in arm.runs:
                    yield {"sweep": found.sweep.name, "arm": name, "seed": run.seed}, found, arm, run


def _frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """A frame with these columns even if it has no rows, and after them any others that the rows have."""
    listed = list(rows)
    return pd.DataFrame(listed, columns=list(dict.fromkeys([*columns, *(k for row in listed for k in row)])))


def _contrasts(by_sweep: Mapping[Results, Sequence[Contrast]]) -> pd.DataFrame:
    rows = []
    for found, contrasts in by_sweep.items():
        about = {"sweep": found.sweep.name, "generated": found.sweep.generated, **found.marks}
        rows += [_contrast_row(row) | about | {"primary": row.metric == found.primary} for row in contrasts]
    return _frame(rows, ["sweep", *_CONTRAST, "primary", "generated", *MARKS.values()])


def _contrast_row(row: Contrast) -> dict[str, Any]:
    found, verdict, nan = row.estimate, row.verdict, float("nan")
    low, high = found.interval if found and found.has_interval else (nan, nan)
    mean = mean_of(row.arm.scores(row.metric.name)) if row.label == row.arm.name else None
    return {
        "measure": row.metric.name,
        "arm": row.label,
        "against": row.against,
        "mean": nan if mean is None else mean,
        "difference": found.mean if found else nan,
        "low": low,
        "high": high,
        "p": nan if verdict.p is None else verdict.p,
        "verdict": verdict.outcome.value,
        "reason": verdict.reason,
        "seeds": found.seeds if found else 0,
        "unit": row.metric.unit,
    }


def _state(run: Run) -> str:
    statuses = {run.status(step) for step in run.steps if step != "shortcuts"}
    worst = next((status for status in ("failed", "missing", "diverged") if status in statuses), "done")
    return "unfinished" if worst == "missing" else worst


def _named_arms(sweep: Sweep) -> dict[str, Arm]:
    """A sweep's arms by name, and then its controls without pretraining, one for each shape of encoder."""
    arms, controls = (
        {arm.name: arm for arm in sweep.arms},
        [each for _, each in distinct_untrained(sweep.arms)],
    )
    for arm in sweep.arms:
        if arm.untrained and arm.untrained in controls:
            arms.setdefault(control_name(arm.name, shared=len(controls) == 1), arm.untrained)
    return arms


@dataclass(frozen=True)
class NamedArm:
    results: Results
    name: str
    arm: Arm


def _find_arms(results: Sequence[Results], names: Sequence[ArmName], sweep: str | None) -> list[NamedArm]:
    """Finds arms by the names that a user typed. Those without a sweep must all be in exactly one."""
    by_name = {found.sweep.name: found for found in results}
    bare = [str(name) for name in names if not isinstance(name, tuple)]
    if sweep is None and bare:
        arms = {name: _named_arms(found.sweep) for name, found in by_name.items()}
        for name in bare:
            _known(name, [*dict.fromkeys(each for own in arms.values() for each in own)], "an arm")
        holding = [name for name, own in arms.items() if own.keys() >= {*bare}]
        if len(holding) != 1:
            where = f"The sweeps {', '.join(holding)} each have" if holding else "No one sweep has"
            raise StudyError(
                f"{where} {' and '.join(map(repr, bare))}. Give sweep=, or name an arm as (sweep, arm)."
            )
        (sweep,) = holding
    found = []
    for given in names:
        owner, arm = map(str, given if isinstance(given, tuple) else (sweep, given))
        own = _named_arms(by_name[_known(owner, by_name, "a sweep")].sweep)
        found.append(NamedArm(by_name[owner], arm, own[_known(arm, own, f"an arm of {owner}")]))
    return found


def _find_metric(measure: str, arms: Sequence[NamedArm]) -> Metric:
    """Finds a measure by name, as the report describes it if it does, since the ledger knows that one."""
    for found in (each.results for each in arms):
        for metric in (
            dated for last in found.metrics for dated in at_each_share(found.sweep, last).values()
        ):
            if metric.name == measure:
                return metric
    _known(measure, measure_names([each.arm for each in arms]), "a measure of these arms")
    head, _, kind = measure.partition("/")
    if head in HEADS and kind in probed_kinds([each.arm for each in arms]):
        return pair_metric(head, kind)
    step, scored = next(
        (step, record.measures[measure])
        for each in arms
        for run in each.arm.runs
        for step, record in run.records.items()
        if measure in record.measures
    )
    return Metric.of(scored, measure, scored.title or measure, "probes", step)


def _known(name: str, known: Collection[str], what: str) -> str:
    """Gives the name back if it is known, and otherwise raises an error that suggests one."""
    if name in known:
        return name
    close = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, known, n=1))
    listed = ", ".join([*[*known][:MOST_LISTED], "..."] if len(known) > MOST_LISTED else known)
    raise StudyError(f"{name!r} is not {what}.{close} There are: {listed or 'none'}.")


def _asked(metric: Metric, first: NamedArm, second: NamedArm) -> Contrast:
    """One arm less another, under every rule that holds for the report's own comparisons."""
    row = difference(metric, first.arm, second.arm, first.results.sweep.margins)
    if first.results is not second.results and len(changed := _changed(first, second)) > 1:
        row.withheld = Obstacle(Reason.SEVERAL_CHANGES, f"the arms differ in {' and '.join(changed)}").verdict
    is_floor = any(each.arm not in each.results.sweep.arms for each in (first, second))
    for found in (first.results, second.results):
        sweep, reported = found.sweep, metric.undated_name in {each.name for each in found.metrics}
        if not is_floor:  # a comparison with no pretraining is itself the test of learning
            unlearned = (
                found.unlearned if reported else unlearned_measures([metric], sweep.arms, sweep.margins)
            )
            require_learning(row, [*sweep.arms, first.arm, second.arm], unlearned)
        apply_rules(row, sweep)
    return row


def _changed(first: NamedArm, second: NamedArm) -> list[str]:
    """The settings that differ, with those that one choice fixes counted once, as a corpus's hashes are."""
    keys = _differing(first, second)
    own = changes(*(Facts(each.name, each.arm.settings, each.arm.implied) for each in (first, second)))
    own = [key for key in own if key in keys]  # the seed is no change
    later = [key for key in keys if key not in first.arm.settings]
    return list(dict.fromkeys([*own, *later, *[key for key in keys if key in CORPUS_DIGESTS][:1]]))


def _differing(first: NamedArm, second: NamedArm) -> list[str]:
    """The settings that differ in any step that both arms have, since sweeps may probe differently."""
    found = []
    for step in dict.fromkeys(step for run in first.arm.runs for step in run.records):
        if theirs := second.arm.records(step):
            found += differences(first.arm.records(step)[0].settings, theirs[0].settings)
    return list(dict.fromkeys(found))


def _disagreements(right: NamedArm, wrong: NamedArm, metric: Metric, seed: int | None) -> pd.DataFrame:
    sides = [each.arm.scores(metric.name) for each in (right, wrong)]
    seeds = [each for each in sorted(sides[0].keys() & sides[1].keys()) if seed in (None, each)]
    both = f"{right.name!r} and {wrong.name!r}"
    if not seeds:
        which = "in any one seed" if seed is None else f"in seed {seed}"
        raise StudyError(f"{both} do not both have scores on {metric.name} {which}.")
    measures = [side[each] for side in sides for each in seeds]
    if len({(measure.examples, measure.size) for measure in measures}) > 1:
        raise StudyError(f"{both} were scored on different examples of {metric.name}.")
    ours, theirs = scores = np.array([measure.scores for measure in measures]).reshape(2, len(seeds), -1)
    if metric.unit != "points" or not metric.higher_is_better or scores.min() < 0 or scores.max() > 100:
        raise StudyError(
            f"{metric.name} does not score each example from 0 to 100, so none is right or wrong on it. "
            "Choose an accuracy or an F1."
        )
    run = next(run for run in right.arm.runs if run.seed == seeds[0])
    listed = pd.DataFrame(
        {
            "example": np.arange(ours.shape[1]),
            "right_in": (ours > PASS_MARK).sum(0),
            "wrong_in": (theirs <= PASS_MARK).sum(0),
            "seeds": len(seeds),
            "score": ours.mean(0),
            "other_score": theirs.mean(0),
            "sweep": right.results.sweep.name,
            "measure": metric.name,
            "record": str(run.store.root / run.paths[metric.step]),
        }
    )
    listed = listed[(2 * listed.right_in > len(seeds)) & (2 * listed.wrong_in > len(seeds))]
    return listed.iloc[np.argsort(listed.other_score - listed.score, kind="stable")].reset_index(drop=True)
