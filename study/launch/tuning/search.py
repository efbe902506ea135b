"""Tuning: each arm's search of a space, and the sweep again under the settings that the searches chose.

Trials go in rounds. Proposing and pruning look at earlier rounds alone, so a search ends the same however
many workers shared it and wherever it was interrupted. Its folder holds a description, and an Optuna journal
with one study for each arm.
"""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from analysis.arms import Tuning
from analysis.records import FORMAT_VERSION, read_json
from study import registry
from study.config.identity import canonical, identity
from study.config.resolve import resolve
from study.config.schema import Config, values_of
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.files.atomic import Busy, locked, write_json
from study.launch.sweeps import PlannedArm, PlannedSweep
from study.launch.tuning.space import Space, load_space
from study.records import RUNS, file_name
from study.runs import plan_run
from study.tasks.catalog import recipe_for
from study.training.budget import within_budget
from study.versions import VERSIONS

TUNING = RUNS / "tuning"
ROUND = 4
FIRST_SEED = 1_000_000
DEFAULT_TRIALS = 12
_GUIDED_ATTEMPTS, _ATTEMPTS, _LISTED_ATTEMPTS = 5, 100, 20_000

Choices = dict[str, Any]
DESCRIPTION = "search.json"
JOURNAL = "journal.log"


@dataclass(frozen=True)
class Search:
    """One arm's search of one space: which trial comes next, which is pruned, and which is best."""

    sweep: str
    arm: str
    space: Space
    given: Mapping[str, Any]  # the arm's settings
    seeds: Sequence[int]
    budget: int

    @property
    def label(self) -> str:
        return f"{self.sweep}: {self.arm}"

    @property
    def at_once(self) -> int:
        """How many trials can run together. Where no score guides or prunes another, rounds are needless."""
        return ROUND if self.space.method == "bayes" or self.space.rungs else self.budget

    @cached_property
    def description(self) -> dict[str, Any]:
        """What all arms' searches share. The budget is no part of it, so raising that continues them."""
        space = self.space
        return {
            "method": space.method,
            "metric": space.metric,
            "goal": space.goal,
            "parameters": space.parameters(),
            "pruning": {"rungs": list(space.rungs), "eta": space.eta},
            "tuning_seeds": list(self.seeds),
            "code": VERSIONS["pretrain"] + (VERSIONS["task"] if space.finetunes else ""),
        }

    @cached_property
    def folder(self) -> Path:
        return TUNING / f"{file_name(self.space.path.stem)}-{identity(self.description)}"

    @cached_property
    def study_name(self) -> str:
        """A hash of the arm's settings and data, so that sweeps share the searches of equal arms."""
        config = self.config({}, self.seeds[0])
        steps = plan_run(config, prepare(config.corpus)).steps()
        return identity({step.name: step.identity + step.code for step in steps})

    def config(self, point: Choices, seed: int) -> Config:
        """A trial's config, without the probes and tasks that it has no use for."""
        unused: dict[str, Any] = {"probe.boundaries": 0, "probe.also": (), "probe.at": ()}
        unused |= {"probe.source": "", "probe.source_settings": ()}
        if not self.space.finetunes:
            unused["finetune.tasks"] = ()
        config = resolve(self.given, point, unused, {"seed": seed})
        return within_budget(config, prepare(config.corpus)) if config.train.flops else config

    def recorded(self, point: Choices) -> Choices:
        """The searched settings as a record would hold them, without those that do not apply to this arm."""
        config = self.config(point, self.seeds[0])
        values = canonical(config)
        for key in self.space.dimensions if self.space.finetunes else ():
            name = key.removeprefix("finetune.")
            by_task = {getattr(recipe_for(config, task), name) for task in config.finetune.tasks}
            values[key] = by_task.pop() if len(by_task) == 1 else None
        return {key: values[key] for key in self.space.dimensions if values.get(key) is not None}

    def study(self) -> AbstractContextManager[optuna.Study]:
        return open_study(self.folder, self.study_name, self.description)

    def trials(self) -> list[FrozenTrial]:
        if not self.folder.exists():
            return []
        with self.study() as study:
            return study.trials[: self.budget]

    def trial_folder(self, number: int) -> Path:
        return self.folder / "trials" / f"{self.study_name}-{number}"

    def is_finished(self) -> bool:
        trials = self.trials()
        if not all(trial.state.is_finished() for trial in trials):
            return False
        return len(trials) == self.budget or self._propose(trials) is None

    def best(self) -> FrozenTrial:
        complete = [trial for trial in self.trials() if trial.state == TrialState.COMPLETE]
        if not complete:
            raise StudyError(f"{self.label}: every trial failed. Change the ranges in {self.space.path}.")
        return (max if self.space.goal == "maximize" else min)(complete, key=lambda trial: trial.values[0])

    def at_edge(self) -> list[str]:
        """The settings whose best values lie at the edge of their ranges."""
        best = self.best().params
        return [key for key in self.recorded(best) if self.space.dimensions[key].at_edge(best[key])]

    def claim(self, holding: ExitStack) -> FrozenTrial | None:
        """A trial whose worker died, or else a new one. It is this process's until `holding` closes."""
        with self.study() as study:
            trials = study.trials[: self.budget]
            for trial in trials:
                if trial.state == TrialState.RUNNING and self._hold(trial.number, holding):
                    return trial
            earlier = trials[: len(trials) // self.at_once * self.at_once]
            waiting = not all(trial.state.is_finished() for trial in earlier)
            if len(trials) == self.budget or waiting or (point := self._propose(trials)) is None:
                return None
            self._hold(len(trials), holding)
            trial = create_trial(
                state=TrialState.RUNNING,
                params=point,
                distributions=self._distributions,
                user_attrs={"arm": self.label},
            )
            study.add_trial(trial)
            return study.trials[-1]

    def report(self, number: int, validation: int, score: float) -> bool:
        """Note a trial's score at one of its validations, and say whether it should stop there."""
        with self.study() as study:
            if validation not in (running := study.trials[number]).intermediate_values:  # unless it resumed
                optuna.Trial(study, running._trial_id).report(score, validation)
            earlier = _earlier_rounds(study.trials, number)
        if validation not in self.space.rungs:
            return False
        pruner = optuna.pruners.PercentilePruner(100 / self.space.eta, n_startup_trials=2)
        trial = create_trial(state=TrialState.RUNNING, intermediate_values={validation: score})
        return pruner.prune(self._replay(earlier, seed=0), trial)

    @cached_property
    def _distributions(self) -> dict[str, Any]:
        return {key: each.distribution() for key, each in self.space.dimensions.items()}

    def _hold(self, number: int, holding: ExitStack) -> bool:
        try:
            holding.enter_context(locked(self.trial_folder(number), wait=False))
        except Busy:
            return False
        return True

    def _propose(self, trials: Sequence[FrozenTrial]) -> Choices | None:
        """The first candidate that makes a run, and a new one. None once the space is used up.

        So an impossible or repeated point costs none of the budget, while a pruned or diverged trial does.
        """
        tried, problem = [self.recorded(trial.params) for trial in trials], None
        for point in self._candidates(trials):
            try:
                if self.recorded(point) not in tried:
                    return point
            except StudyError as error:
                problem = error
        if not trials:
            raise StudyError(f"{self.space.path}: no point of it suits {self.label}: {problem}")
        return None

    def _candidates(self, trials: Sequence[FrozenTrial]) -> Iterator[Choices]:
        """Points to try, drawn alike for every arm. The shared settings come first if the space has them."""
        dimensions, shared = self.space.dimensions, self.recorded({})
        earlier = _earlier_rounds(trials, len(trials)) if self.space.method == "bayes" else []
        for attempt in range(0 if self.space.method == "grid" else _ATTEMPTS):
            guides = earlier if attempt < _GUIDED_ATTEMPTS else []
            study = self._replay(guides, len(trials) * _ATTEMPTS + attempt)
            drawn = study.ask(self._distributions).params
            point = {key: dimensions[key].rounded(value) for key, value in drawn.items()}
            if not trials and all(dimensions[key].holds(value) for key, value in shared.items()):
                yield point | shared
            yield point
        if grid := self.space.grid():
            for values in itertools.islice(itertools.product(*grid), _LISTED_ATTEMPTS):
                yield dict(zip(dimensions, values, strict=True))

    def _replay(self, trials: Sequence[FrozenTrial], seed: int) -> optuna.Study:
        """A study in memory that knows these trials alone. A failed one counts as the worst."""
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=ROUND)
        study = optuna.create_study(direction=StudyDirection[self.space.goal.upper()], sampler=sampler)
        for trial in trials:
            if trial.state == TrialState.FAIL:
                trial = create_trial(
                    state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions
                )
            study.add_trial(trial)
        return study


def _earlier_rounds(trials: Sequence[FrozenTrial], number: int) -> list[FrozenTrial]:
    return list(trials[: number // ROUND * ROUND])


optuna.logging.set_verbosity(optuna.logging.WARNING)


@contextmanager
def open_study(folder: Path, name: str, description: dict[str, Any]) -> Iterator[optuna.Study]:
    """One arm's study in a search's journal, which nobody else reads or writes within the block.

    The lock is one that the system frees, where Optuna's own would hold everyone up after a kill.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock: Any = FileLock(folder / ".lock")
    with lock:
        if (folder / DESCRIPTION).exists():
            read_json(folder / DESCRIPTION)  # refuses a newer format
        else:
            write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **description}, indent=2)
        storage = _read(folder / JOURNAL, lock)
        if name not in optuna.get_all_study_names(storage):
            optuna.create_study(storage=storage, study_name=name, direction=description["goal"])
        yield optuna.load_study(storage=storage, study_name=name, sampler=optuna.samplers.RandomSampler())


def _read(path: Path, lock: Any) -> JournalStorage:
    content = path.read_bytes() if path.exists() else b""
    if content and not content.endswith(b"\n"):  # cut short by a kill or a full disk
        os.truncate(path, content.rfind(b"\n") + 1)
    try:
        for last in content.split(b"\n")[-2:-1]:
            json.loads(last)  # Optuna passes over a bad last line, and fails once another follows it
        return JournalStorage(JournalFileBackend(str(path), lock))
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise StudyError(
            f"{path} is damaged ({error!r}). Restore it, or remove its folder to search again."
        ) from error


def searches_of(sweep: PlannedSweep, arms: Sequence[PlannedArm]) -> list[list[Search]]:
    """Each arm's searches so far. One starts from the best of the last, so they end at an unfinished one."""
    config = sweep.control
    spaces = [
        each for each in map(load_space, config.tuning.spaces) if config.finetune.tasks or not each.finetunes
    ]
    if not spaces:
        raise StudyError(
            "tuning.spaces names no file in sweeps/tuning/, or only one for tasks, and there are none."
        )
    for earlier, later in itertools.combinations(spaces, 2):
        if earlier.finetunes and not later.finetunes:
            raise StudyError(f"tuning.spaces: {later.path} tunes pretraining, so it goes before fine-tuning.")
    for space, arm in itertools.product(spaces, arms):
        if problem := _unsuited(space, sweep, arm):
            raise StudyError(f"{space.path} does not suit {sweep.name}: {problem}")
    return [_arm_searches(sweep, arm, spaces) for arm in arms]


def tuned_variant(sweep: PlannedSweep) -> PlannedSweep:
    """The sweep again, with each arm under the settings that its searches chose."""
    by_arm = searches_of(sweep, sweep.arms)
    for searches in by_arm:
        if not searches[-1].is_finished():
            raise StudyError(
                f"{searches[-1].label}: the search of {searches[-1].space.path} is not finished for these "
                "settings and this code. Run `study tune` with the same sweep and settings first."
            )
    arms = [_tuned_arm(arm, searches) for arm, searches in zip(sweep.arms, by_arm, strict=True)]
    lengths = sorted({arm.config().input.max_length for arm in arms})
    if len(lengths) > 1 and "input.max_length" not in sweep.varied:
        raise StudyError(
            f"{sweep.name}: its arms chose input.max_length {lengths}, so they would be scored on different "
            "examples. Put one length in params.yaml, and take it out of the space."
        )
    return replace(sweep, name=f"{sweep.name}-tuned", arms=arms, variant_of=sweep.name)


def _arm_searches(sweep: PlannedSweep, arm: PlannedArm, spaces: Sequence[Space]) -> list[Search]:
    tuning, given, searches = sweep.control.tuning, dict(arm.given), []
    unused = (seed for seed in itertools.count(FIRST_SEED) if seed not in sweep.seeds)
    seeds = list(itertools.islice(unused, tuning.seeds))
    for space in spaces:
        wanted = (
            tuning.trials or space.run_cap or (space.size() if space.method == "grid" else DEFAULT_TRIALS)
        )
        search = Search(sweep.name, arm.name, space, given, seeds, int(min(wanted, space.size())))
        searches.append(search)
        if not search.is_finished():
            break
        given = given | search.best().params
    return searches


def _unsuited(space: Space, sweep: PlannedSweep, arm: PlannedArm) -> str:
    """Why an arm cannot be searched over a space, if it cannot."""
    config = arm.config()
    for key in sorted(space.dimensions.keys() & sweep.varied):
        return f"{key} is the factor. Take it out of the space."
    if not space.finetunes and config.train.branch_at:
        return "under train.branch_at the arms share their first steps. Tune the control in another sweep."
    if not space.finetunes and not config.train.tokens:
        return f"arm '{arm.name}' has no pretraining to tune."
    if "pair" in space.metric and config.objective.pair == "none":
        return f"arm '{arm.name}' has no pair loss, so no {space.metric}. Choose others with --arm."
    token = registry.get(registry.TOKEN, config.objective.token)
    if space.metric == "validation_token_loss" and not token.declared.predicts_tokens:
        return f"arm '{arm.name}' has no cloze loss. Search it on one of its own losses, as validation_NAME."
    values = values_of(config)
    for key, task in itertools.product(space.dimensions, config.finetune.tasks if space.finetunes else ()):
        if values.get(own := key.replace("finetune.", f"tasks.{task}."), -1) != -1:
            return f"{own} would override the {key} that is searched. Remove one of them."
    return ""


def _tuned_arm(arm: PlannedArm, searches: Sequence[Search]) -> PlannedArm:
    settings: dict[str, Any] = {}
    edges: dict[str, bool] = {}
    for search in searches:
        chosen, flagged = search.recorded(search.best().params), search.at_edge()
        settings |= chosen
        edges |= {key: key in flagged for key in chosen}
    tuning = Tuning(
        search=identity({search.folder.name: search.budget for search in searches}),
        space={key: each for search in searches for key, each in search.space.parameters().items()},
        trials=sum(search.budget for search in searches),
        seeds=list(searches[0].seeds),
        settings=settings,
        at_edge=[key for key, flagged in edges.items() if flagged],
    )
    given = {**searches[-1].given, **searches[-1].best().params}
    return replace(arm, given=given, tuning=tuning)
