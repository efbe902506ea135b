"""From sweeps to jobs. Sweeps that ask for the same run share its job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from study.config.corpus import CorpusSettings
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.launch.sweeps import SweepDefinition
from study.runs import Job, PlannedRun, plan_run


@dataclass(frozen=True)
class ArmRuns:
    """One run for each seed."""

    trained: list[PlannedRun]
    untrained: list[PlannedRun]


@dataclass(frozen=True)
class SweepRuns:
    sweep: SweepDefinition
    arms: list[ArmRuns]


def plan_sweeps(
    sweeps: Sequence[SweepDefinition], corpus_for: Callable[[CorpusSettings], Corpus] = prepare
) -> list[SweepRuns]:
    """The runs of each sweep. A run is named after its data, so this prepares any missing corpus."""
    corpora: dict[CorpusSettings, Corpus] = {}

    def runs(configs: Iterable[Config]) -> Iterator[PlannedRun]:
        for config in configs:
            if config.corpus not in corpora:
                corpora[config.corpus] = corpus_for(config.corpus)
            yield plan_run(config, corpora[config.corpus])

    return [
        SweepRuns(
            sweep,
            [
                ArmRuns(list(runs(map(arm.config, sweep.seeds))), list(runs(map(arm.untrained, sweep.seeds))))
                for arm in sweep.arms
            ],
        )
        for sweep in sweeps
    ]


def jobs_of(planned: Sequence[SweepRuns]) -> list[Job]:
    """Sweep after sweep and seed after seed, so that an interrupted launch has whole comparisons."""
    jobs: dict[Path, Job] = {}
    for entry in planned:
        shared = len({runs.untrained[0].folder for runs in entry.arms}) == 1
        for arm, runs in zip(entry.sweep.arms, entry.arms, strict=True):
            for run in (*runs.trained, *runs.untrained):
                name = arm.name if run.config.train.tokens else control_name(arm.name, shared)
                job = jobs.setdefault(run.folder, Job(run_label(entry.sweep.name, name, run.config.seed), []))
                job.runs.append(run)
                if entry.sweep.name not in job.sweeps:
                    job.sweeps.append(entry.sweep.name)
    place = [entry.sweep.name for entry in planned].index
    return sorted(
        jobs.values(), key=lambda job: (place(job.sweeps[0]), not job.config.train.tokens, job.config.seed)
    )


def control_name(arm: str, shared: bool) -> str:
    """Arms with different encoders each have a control of their own, which takes the arm's name."""
    return "no pretraining" if shared else f"{arm} without pretraining"


def run_label(sweep: str, arm: str, seed: int) -> str:
    return f"{sweep}: {arm}, seed {seed}"
