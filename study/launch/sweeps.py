"""A sweep as planned: from its file to its arms, their runs, and the jobs that a launcher takes.

Settings come from the defaults, then params.yaml, then the sweep's file, then --set. A run is named after its
data, so an arm plans its runs only when they are asked for, and prepares a missing corpus then.
"""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from analysis.arms import Checkpoint, Tuning, control_name, run_label
from analysis.comparability import ENCODER_SETTINGS, Facts, changes, differences, obstacle
from analysis.measures import CONTINUOUS, HEADS
from analysis.sweeps import Sweep, read_manifest
from analysis.words import level_name
from study import registry
from study.config.corpus import CorpusSettings
from study.config.defaults import keeping
from study.config.identity import canonical, components, scoring_components
from study.config.pretraining import NONE
from study.config.resolve import resolve
from study.config.rules import pair_objective, required_by, shared_by
from study.config.scales import SIZE_SETTINGS
from study.config.schema import Config, peers_among, values_of
from study.corpus.prepare import find_prepared, prepare
from study.corpus.sources import source_of
from study.corpus.store import Corpus
from study.errors import NewerFormat, StudyError, suggestion
from study.launch.branches import check_branch_settings, rate_jumps
from study.launch.checkpoints import describe
from study.launch.sweep_files import MAX_RUNS, GridFile, find_sweep, naming, read_sweep, settings_of
from study.records import file_name, manifest_path
from study.runs import Job, PlannedRun, plan_run
from study.starts import require_folders

Settings = Mapping[str, Any]
Corpora = dict[CorpusSettings, Corpus]  # shared by a command's arms, since each look at a source hashes it

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PlannedArm:
    """One level of each factor, with the config and the run that it comes to on any seed."""

    name: str
    levels: Settings  # by factor
    given: Settings  # every setting that someone gave, before the defaults
    corpora: Corpora = field(repr=False)
    tuning: Tuning | None = None
    trunk: "PlannedArm | None" = field(default=None, repr=False)  # the control, if it branches from that
    _configs: dict[int, Config] = field(default_factory=dict, init=False, repr=False)
    _runs: dict[tuple[int, bool], PlannedRun] = field(default_factory=dict, init=False, repr=False)
    _checkpoints: dict[int, Checkpoint] = field(default_factory=dict, init=False, repr=False)

    def config(self, seed: int | None = None) -> Config:
        """Without `seed`, on the sweep's first."""
        seed = self.given.get("seed", 0) if seed is None else seed
        if seed not in self._configs:
            with naming(f"arm '{self.name}'"):
                trunk = self.trunk and self.trunk.config(seed)
                self._configs[seed] = resolve(self.given, self._on(seed), {"trunk": trunk})
        return self._configs[seed]

    def untrained(self, seed: int) -> Config:
        """The config of the same encoder without pretraining: the floor for probes and tasks."""
        return resolve(self.given, self._on(seed), {"train.tokens": 0})

    def checkpoint(self, seed: int) -> Checkpoint:
        if seed not in self._checkpoints:
            self._checkpoints[seed] = describe(self.config(seed).model.init)
        return self._checkpoints[seed]

    @property
    def is_checkpoint(self) -> bool:
        """Whether it is scored as it came from some other training, and so has no control without any."""
        return bool(self.config().model.init) and not self.config().train.tokens

    def _on(self, seed: int) -> Settings:
        """Where each seed has its own checkpoint, all read one store, made with the first one's tokenizer."""
        if "{seed}" not in self.given.get("model.init", "") or seed == self.given.get("seed", 0):
            return {"seed": seed}
        return {"seed": seed, "corpus.tokenizer": self.config().corpus.tokenizer}

    def run(self, seed: int, *, pretrained: bool = True) -> PlannedRun:
        if (seed, pretrained) not in self._runs:
            config = self.config(seed) if pretrained else self.untrained(seed)
            self._runs[seed, pretrained] = plan_run(config, self.corpus())
        return self._runs[seed, pretrained]

    def corpus(self) -> Corpus:
        settings = self.config().corpus
        if settings not in self.corpora:
            self.corpora[settings] = prepare(settings)
        return self.corpora[settings]

    def is_prepared(self) -> bool:
        """Whether its runs can be planned without preparing a corpus."""
        settings = self.config().corpus
        if settings not in self.corpora and (found := find_prepared(settings)):
            self.corpora[settings] = found
        return settings in self.corpora

    def facts(self) -> Facts:
        """Every setting that can change one of its scores, for the check of comparability."""
        config, later = self.config(), ("corpus.", "finetune.", "tasks.", "probe.")
        values = {key: value for key, value in values_of(config).items() if key.startswith(later)}
        if "finetune.rate_by_width" not in self.given:
            values["finetune.rate_by_width"] = None  # it comes with the encoder
        del values["probe.at"]  # it adds measures, and changes none
        values["corpus.exclude"] = self.given.get("corpus.exclude", ())  # the rest follows from others
        if config.model.init and not self.given.get("corpus.tokenizer"):
            values["corpus.tokenizer"] = None  # it comes with the checkpoint
        for entry in scoring_components(config):
            values |= entry.values(config.components)
        implied = [*_fixed_by_the_pair(config), *(SIZE_SETTINGS if config.model.size != NONE else ())]
        return Facts(self.name, values | canonical(config), implied)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannedSweep:
    """A sweep's file under the present settings. `manifest.manifest_of` gives it as it is recorded."""

    path: Path
    name: str
    description: str
    design: str
    factors: Mapping[str, Sequence[Any]]  # the levels of each, the control's first
    changes: Mapping[str, Sequence[str]]  # the recorded settings that each factor changes
    fixed: Sequence[str]  # the settings to which its file gives one value
    seeds: Sequence[int]
    listed_seeds: Sequence[int]  # the file's, which --set seed does not change
    arms: Sequence[PlannedArm]  # the control first
    primary: str  # a measure, or nothing
    defaults: Settings | None  # those that it keeps from its first launch; None stands for today's
    variant_of: str | None = None

    @property
    def control(self) -> Config:
        return self.arms[0].config(self.seeds[0])

    @property
    def changed_settings(self) -> set[str]:
        return {key for keys in self.changes.values() for key in keys}

    @property
    def varied(self) -> set[str]:
        """The settings that its factors name, those in the rows of `change` included."""
        return {key for arm in self.arms for key in settings_of(arm.levels)}

    def with_seeds(self, seeds: Iterable[int]) -> "PlannedSweep":
        return replace(self, seeds=list(dict.fromkeys(seeds)))

    def runs(self, arm: PlannedArm, *, pretrained: bool = True) -> list[PlannedRun]:
        seeds = self.seeds if pretrained or not arm.is_checkpoint else ()
        return [arm.run(seed, pretrained=pretrained) for seed in seeds]

    def checkpoints(self, arm: PlannedArm) -> dict[int, Checkpoint]:
        """By seed, what an arm starts from. There are none if the whole sweep has one start."""
        starts = {each.given.get("model.init", "") for each in self.arms}
        if not arm.config().model.init or (len(starts) == 1 and "{seed}" not in starts.pop()):
            return {}
        return {seed: arm.checkpoint(seed) for seed in self.seeds}

    def all_runs(self) -> list[PlannedRun]:
        """Every arm's runs, with and without pretraining."""
        return [run for arm in self.arms for run in self.runs(arm) + self.runs(arm, pretrained=False)]

    def is_prepared(self) -> bool:
        return all(arm.is_prepared() for arm in self.arms)

    def continues(self, manifest: Sweep) -> bool:
        """Whether a manifest is of this sweep: it has the same factors, and one of the same pretrainings."""
        if not manifest.seeds or [factor.name for factor in manifest.factors] != list(self.factors):
            return False
        ours = {arm.run(manifest.seeds[0]).pretrain.identity for arm in self.arms}
        return any(Path(run.folder).name.partition("-")[0] in ours for a in manifest.arms for run in a.runs)


def load_sweeps(
    names: Sequence[str], params: Settings, overrides: Settings, *, may_prepare: bool = True
) -> list[PlannedSweep]:
    """The sweeps that a command would launch: the named ones, or else those that params.yaml lists."""
    sweeps: dict[str, PlannedSweep] = {}
    corpora: Corpora = {}
    for name in names or resolve(params, overrides).sweeps:
        sweep = load_sweep(name, params, overrides, corpora)
        manifest = stored_manifest(sweep.name) if sweep.defaults else None
        if manifest and (may_prepare or sweep.is_prepared()) and not sweep.continues(manifest):
            # On other data or settings it is a new sweep, which takes today's defaults.
            with naming(sweep.path):
                sweep = _expand(sweep.path, read_sweep(sweep.path), params, overrides, corpora, None)
        other = sweeps.setdefault(file_name(sweep.name), sweep)
        if other.path.resolve() != sweep.path.resolve():
            raise StudyError(f"{other.path} and {sweep.path} are both named '{sweep.name}'. Rename one.")
    return list(sweeps.values())


def load_sweep(
    name: str, params: Settings, overrides: Settings, corpora: Corpora | None = None
) -> PlannedSweep:
    """One sweep, by its file or its name, under the defaults that it was launched with."""
    path = find_sweep(name)
    file = read_sweep(path)
    manifest = stored_manifest(file.name)
    with naming(path):
        return _expand(path, file, params, overrides, {} if corpora is None else corpora, manifest)


def stored_manifest(name: str) -> Sweep | None:
    """The workspace's manifest of a sweep with this name, unless it is missing or damaged."""
    try:
        found = read_manifest(manifest_path(name)) if manifest_path(name).exists() else None
    except NewerFormat:
        raise
    except StudyError:
        return None
    return found if isinstance(found, Sweep) else None


def _expand(
    path: Path,
    file: GridFile,
    params: Settings,
    overrides: Settings,
    corpora: Corpora,
    manifest: Sweep | None,
) -> PlannedSweep:
    levels = {key: parameter.grid() for key, parameter in file.entries().items()}
    listed = levels.pop("seed", [params.get("seed", 0)])
    seeds = [overrides["seed"]] if "seed" in overrides else listed
    factors = {key: values for key, values in levels.items() if len(values) > 1}
    _check_design(factors, file.design, overrides, len(seeds))
    fixed = settings_of({key: values[0] for key, values in levels.items() if key not in factors})
    if "corpus.source" in levels:  # in place of the workspace's mixture
        params = {key: value for key, value in params.items() if key not in ("corpus.sources", "train.mix")}
    shared, defaults = {**params, **fixed, **overrides, "seed": seeds[0]}, None
    if manifest and manifest.scale == shared.get("scale", "demo"):
        kept = keeping(manifest.defaults, manifest.scale)
        if kept and [factor.name for factor in manifest.factors] == list(factors):
            shared, defaults = kept | shared, manifest.defaults
    require_folders(factors.get("model.init", [shared.get("model.init", "")]), seeds)
    arms = _arms(factors, shared, corpora)
    changed = _changes(arms, factors)
    return PlannedSweep(
        path=path,
        name=file.name,
        description=file.description,
        design=file.design,
        factors=factors,
        changes=changed,
        fixed=list(fixed),
        seeds=seeds,
        listed_seeds=listed,
        arms=arms,
        primary=_primary(path, file.metric, arms[0].config()),
        defaults=defaults,
    )


def _check_design(factors: Mapping[str, list[Any]], design: str, overrides: Settings, seeds: int) -> None:
    if not factors:
        raise StudyError("no parameter besides seed has several `values`, so there is nothing to compare.")
    if len(factors) > 1 and design != "factorial":
        raise StudyError(
            f"this sweep changes {' and '.join(factors)} together, so no difference could be put down to "
            "one of them. Give all but one a single `value`, or cross them on purpose with "
            "`design: factorial`."
        )
    if len(factors) == 1 and design == "factorial":
        raise StudyError(f"a factorial design needs two factors, and only {min(factors)} varies.")
    for key in factors.keys() & overrides.keys():
        raise StudyError(f"{key} is this sweep's factor, so --set cannot fix it.")
    if (runs := math.prod(map(len, factors.values())) * seeds) > MAX_RUNS:
        raise StudyError(f"{runs:,} runs are more than the {MAX_RUNS:,} that one sweep may have.")


def _arms(factors: Mapping[str, list[Any]], shared: Settings, corpora: Corpora) -> list[PlannedArm]:
    """An arm for each combination of levels, with what all need in order to be scored alike."""
    arms = []
    for values in itertools.product(*factors.values()):
        levels = dict(zip(factors, values, strict=True))
        name = " / ".join(level_name("", value) for value in values)
        arms.append(PlannedArm(name, levels, {**shared, **settings_of(levels)}, corpora))
    configs = [arm.config() for arm in arms]
    needed = shared_by((each.input.negatives for each in configs), configs[0].probe.negatives)
    needed |= peers_among(configs)
    control, *others = (replace(arm, given={**needed, **arm.given}) for arm in arms)
    if not any(each.train.branch_at for each in configs):
        return [control, *others]
    for arm in others:
        check_branch_settings(control.config(), arm.config())
    return [control, *(replace(arm, trunk=control) for arm in others)]


def _changes(arms: Sequence[PlannedArm], factors: Mapping[str, list[Any]]) -> dict[str, list[str]]:
    """The recorded settings that each factor changes. A move from its control must be exactly one change."""
    facts = {tuple(arm.levels.values()): arm.facts() for arm in arms}
    found: dict[str, set[str]] = {factor: set() for factor in factors}
    for arm, (factor, (first, *_)) in itertools.product(arms, factors.items()):
        if arm.levels[factor] == first:
            continue
        sides = [facts[tuple(each.values())] for each in ({**arm.levels, factor: first}, arm.levels)]
        move = f"going from {factor}={level_name('', first)} to {level_name('', arm.levels[factor])}"
        if not changes(*sides):
            raise StudyError(
                f"{move} changes nothing: the setting does not apply here, or both mean the same."
            )
        if several := obstacle(sides):
            raise StudyError(f"{move} {several}. Fix all but one of them, or choose another control.")
        for key in differences(sides[0].settings, sides[1].settings, ignoring=()):
            found[factor].update(_recorded_as(key))
    return {factor: sorted(keys) for factor, keys in found.items()}


def _recorded_as(key: str) -> list[str]:
    """The keys of a record that change with a setting. A record knows its data by hashes."""
    if key.startswith("corpus."):
        return ["corpus.digest", "corpus.tokenizer_digest"]
    return [key, "corpus.tokenizer_digest"] if key == "model.init" else [key]


def _primary(path: Path, metric: str, config: Config) -> str:
    """The measure that `metric` names. It cannot be named again in time, so a misspelt one is refused."""
    heads = [*HEADS, *(CONTINUOUS.values() if config.probe.continuous else ())]
    mixed = source_of(config.corpus).parts if config.corpus.sources else ()

    def named(kinds: Iterable[str], probes: Iterable[str], tasks: Iterable[str]) -> list[str]:
        known = ["test/token_loss", *(f"probe/{head}/{kind}" for head in heads for kind in kinds)]
        known += [f"test/token_loss/{source.name}" for source in mixed]
        return known + [f"probe/{name}/*" for name in probes] + [f"task/{name}/*" for name in tasks]

    probed = config.probe.negatives if config.probe.boundaries else ()
    here = named(probed, config.probe.also, config.finetune.tasks)
    if not metric or any(fnmatchcase(metric, each) for each in here):
        return metric.partition("/")[2]
    hint = suggestion(metric, here) or f" It takes {', '.join(here)}."
    tasks = [*registry.entries(registry.TASK), *config.tasks]
    anywhere = named(registry.entries(registry.NEGATIVE), registry.entries(registry.PROBE), tasks)
    if not any(fnmatchcase(metric, each) for each in anywhere):
        raise StudyError(f"its metric, {metric}, is no measure.{hint}")
    log.warning(
        "%s: its metric, %s, is not measured here, so it has no primary measure.%s", path, metric, hint
    )
    return ""


def _fixed_by_the_pair(config: Config) -> list[str]:
    """The settings that its pair objective fixes. SOP's negative is none of them: it is what SOP is."""
    pair = pair_objective(config)
    return sorted(required_by(pair)) if pair and not pair.plain else []


def also_differs(control: Config, config: Config) -> list[str]:
    """In words, what an arm cannot help changing along with its factor."""
    before, after = canonical(control), canonical(config)
    implied = {*_fixed_by_the_pair(control), *_fixed_by_the_pair(config)}
    found = [
        f"{key} is {after[key]}, not {before[key]}" for key in differences(before, after) if key in implied
    ]
    as_they_came = all(each.model.init and not each.train.tokens for each in (control, config))
    if not as_they_came and any(before.get(key) != after.get(key) for key in ENCODER_SETTINGS):
        found.append("as another encoder, it has its own initialisation and token head")
    theirs, ours = components(control), components(config)
    for entry in (each for each in [*ours, *theirs] if (each in ours) != (each in theirs)):
        words = entry.declared.also_changes
        found += [f"{entry.name} {change}" for change in ([words] if isinstance(words, str) else words)]
    return found + rate_jumps(control, config)


def jobs_of(sweeps: Sequence[PlannedSweep]) -> list[Job]:
    """A job for each run's folder, which sweeps share.

    They go sweep after sweep and seed after seed, so that an interrupted launch has whole comparisons.
    """
    jobs: dict[Path, Job] = {}
    for sweep in sweeps:
        shared = len({run.folder for arm in sweep.arms for run in sweep.runs(arm, pretrained=False)[:1]}) == 1
        for arm in sweep.arms:
            for run in sweep.runs(arm) + sweep.runs(arm, pretrained=False):
                is_floor = not (run.config.train.tokens or arm.is_checkpoint)
                name = control_name(arm.name, shared) if is_floor else arm.name
                label = run_label(sweep.name, name, run.config.seed)
                job = jobs.setdefault(run.folder, Job(label, [], is_floor=is_floor))
                job.runs.append(run)
                if sweep.name not in job.sweeps:
                    job.sweeps.append(sweep.name)
    place = [sweep.name for sweep in sweeps].index
    return sorted(jobs.values(), key=lambda job: (place(job.sweeps[0]), job.is_floor, job.config.seed))
