"""What the authors choose in notes/report.yaml: titles, a table's columns, and the findings that lead."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, StringConstraints, with_config

from analysis.arms import Arm
from analysis.errors import StudyError
from analysis.records import parse
from analysis.sweeps import Study, Sweep
from analysis.words import level_name, listed

FILE = Path("notes/report.yaml")
MOST_HEADLINES = 5


def _as_typed(given: Any) -> Any:
    """Turns back into text a name that YAML read as a number or a truth value, such as 32 or true."""
    return level_name("", given) if isinstance(given, int | float) else given


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_as_typed)]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Choices:
    question: Text | None = None
    lead: list[Text] = field(default_factory=list)  # sweeps
    arms: dict[Text, dict[Text, Text]] = field(default_factory=dict)  # by sweep, then by the arm's name
    measures: dict[Text, Text] = field(default_factory=dict)
    corpora: dict[Text, Text] = field(default_factory=dict)
    columns: dict[Text, list[Text]] = field(default_factory=dict)  # by table

    def __post_init__(self) -> None:
        if len(self.lead) > MOST_HEADLINES:
            raise ValueError(
                f"lead names {len(self.lead)} sweeps, and the first screen holds {MOST_HEADLINES}"
            )
        groups = {f"arms.{sweep}": titles for sweep, titles in self.arms.items()}
        for place, titles in (groups | {"measures": self.measures, "corpora": self.corpora}).items():
            if len(set(titles.values())) < len(titles):
                raise ValueError(f"{place} gives one title twice")


def read_choices(root: Path, read_yaml: Callable[[Path], Mapping[Any, Any]]) -> Choices:
    if (misnamed := (root / FILE).with_suffix(".yml")).exists():
        raise StudyError(f"{misnamed} is not read. Rename it to {FILE.name}.")
    if not (root / FILE).exists():
        return Choices()
    given = {key: value for key, value in read_yaml(root / FILE).items() if value is not None}
    if unknown := [key for key in given if key not in vars(Choices())]:
        raise StudyError(f"{root / FILE}: '{unknown[0]}' is none of its keys: {', '.join(vars(Choices()))}.")
    return parse(Choices, given, root / FILE, "choice of titles and columns")


def with_titles(sweep: Sweep, choices: Choices) -> Sweep:
    """The sweep with the authors' titles on its arms. Two arms of one title also show their names."""
    given = choices.arms.get(sweep.name) or choices.arms.get(sweep.variant_of or "", {})

    def chosen(name: str) -> str:
        return next((title for typed, title in given.items() if _is_named(name, typed)), "")

    def titled(arm: Arm) -> Arm:
        levels = {f: chosen(level_name("", arm.levels[f])) or title for f, title in arm.level_titles.items()}
        arm = replace(arm, measure_titles=choices.measures, corpus_titles=choices.corpora)
        return replace(arm, given_title=chosen(arm.name), level_titles=levels)

    arms = [titled(arm) for arm in sweep.arms]
    titles = Counter(arm.title for arm in arms)
    arms = [
        replace(arm, given_title=f"{arm.title} ({arm.name})") if titles[arm.title] > 1 else arm
        for arm in arms
    ]
    return replace(sweep, arms=arms)


def _is_named(name: str, typed: str) -> bool:
    return name in (typed, f"{typed}.0")


def unused_titles(choices: Choices, study: Study) -> Iterator[str]:
    """Names the titles that nothing takes. They are no error, since what they name may have yet to run."""
    sweeps, known = study.sweeps, {sweep.name: sweep for sweep in study.sweeps}
    if lacking := [name for name in dict.fromkeys([*choices.lead, *choices.arms]) if name not in known]:
        yield names_nothing(f"the sweep{'s' if lacking[1:] else ''} {listed(lacking)}", list(known))
    for name in (name for name in choices.arms if name in known):
        for arm in choices.arms[name]:
            names = (part for each in known[name].arms for part in (each.name, *each.name.split(" / ")))
            if not any(_is_named(each, arm) for each in names):
                yield names_nothing(f"the arm {arm} of {name}", [each.name for each in known[name].arms])
    measures = {name for sweep in sweeps for arm in sweep.arms for run in arm.runs for name in run.measures}
    for name in choices.measures:
        if name not in measures:
            yield names_nothing(f"the measure {name}", []) + " Their names are in metrics.json."
    used = {name for sweep in sweeps for arm in sweep.arms for name in (arm.corpus, sweep.corpus) if name}
    used |= {each.corpus for each in study.released}
    corpora = sorted(used.union(*(name.split("+") for name in used)))  # a mixture's sources too
    yield from (
        names_nothing(f"the corpus {name}", corpora) for name in choices.corpora if name not in corpora
    )


def names_nothing(what: str, known: Sequence[str]) -> str:
    others = f" It has: {'; '.join(known)}." if known else ""
    return f"{FILE.as_posix()} names {what}, which the report lacks.{others}"
