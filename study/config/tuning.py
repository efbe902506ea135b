"""Settings of `study tune`. They are no part of any run's identity."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class TuningSettings:
    enabled: bool = setting(False, "Whether `dvc repro` tunes, and repeats each sweep under tuned settings.")
    spaces: tuple[str, ...] = setting(
        ("pretraining", "finetuning"),
        "Files in sweeps/tuning/, searched in turn, each from the last one's best.",
    )
    trials: int = setting(0, "Trials for each arm and space. 0 takes the space's `run_cap`.", minimum=0)
    seeds: int = setting(1, "Seeds that a trial's score is the mean of.", minimum=1, maximum=100)
