"""The searches that a sweep asks for, and the sweep again under the settings that they chose."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from analysis.manifests import Tuning
from study import registry
from study.config.identity import identity
from study.config.schema import values_of
from study.errors import StudyError
from study.launch.sweeps import ArmDefinition, SweepDefinition
from study.launch.tuning.search import Search
from study.launch.tuning.space import Space, load_space

FIRST_SEED = 1_000_000
DEFAULT_TRIALS = 12


def searches_of(sweep: SweepDefinition, arms: Sequence[ArmDefinition]) -> list[list[Search]]:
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
        if problem := _problem(space, sweep, arm):
            raise StudyError(f"{space.path} does not suit {sweep.name}: {problem}")
    return [_arm_searches(sweep, arm, spaces) for arm in arms]


def at_edge(search: Search) -> list[str]:
    best = search.best().params
    return [key for key in search.recorded(best) if search.space.dimensions[key].at_edge(best[key])]


def tuned_variant(sweep: SweepDefinition) -> SweepDefinition:
    by_arm = searches_of(sweep, sweep.arms)
    for searches in by_arm:
        if not searches[-1].is_finished():
            raise StudyError(
                f"{searches[-1].label}: the search of {searches[-1].space.path} is not finished for these "
                "settings and this code. Run `study tune` with the same sweep and settings first."
            )
    arms = [_tuned_arm(arm, searches) for arm, searches in zip(sweep.arms, by_arm, strict=True)]
    lengths = sorted({arm.config(0).input.max_length for arm in arms})
    if len(lengths) > 1 and "input.max_length" not in sweep.factors:
        raise StudyError(
            f"{sweep.name}: its arms chose input.max_length {lengths}, so they would be scored on different "
            "examples. Put one length in params.yaml, and take it out of the space."
        )
    return dataclasses.replace(sweep, name=f"{sweep.name}-tuned", arms=arms, variant_of=sweep.name)


def _arm_searches(sweep: SweepDefinition, arm: ArmDefinition, spaces: Sequence[Space]) -> list[Search]:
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


def _problem(space: Space, sweep: SweepDefinition, arm: ArmDefinition) -> str:
    config = arm.config(0)
    for key in sorted(space.dimensions.keys() & sweep.factors.keys()):
        return f"{key} is the factor. Take it out of the space."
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


def _tuned_arm(arm: ArmDefinition, searches: Sequence[Search]) -> ArmDefinition:
    settings: dict[str, Any] = {}
    edges: dict[str, bool] = {}
    for search in searches:
        chosen, flagged = search.recorded(search.best().params), at_edge(search)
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
    return dataclasses.replace(arm, given=given, tuning=tuning)
