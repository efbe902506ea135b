"""Settings of where and how work runs, and of the pipeline. They are no part of any identity."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class RuntimeSettings:
    accelerator: str = setting("auto", "Where to train.", choices=("auto", "cpu", "cuda"))
    devices: int = setting(1, "Processes for one run on each node.", minimum=1, maximum=64)
    nodes: int = setting(1, "Nodes for one run.", minimum=1, maximum=1024)
    accumulate: int = setting(
        1, "Parts in which a device takes its share of a step.", minimum=1, maximum=4096
    )
    threads: int = setting(
        1, "CPU threads for one process. Results are exact only at equal threads.", minimum=1
    )
    precision: str = setting("auto", "`auto` is bf16 on a GPU that has it.", choices=("auto", "fp32", "bf16"))
    compile: str = setting(
        "auto", "`torch.compile`; `auto` compiles on a GPU.", choices=("auto", "on", "off")
    )
    checkpoint_seconds: float = setting(20.0, "Time between checkpoints.", minimum=0)
    keep_stale: bool = setting(
        False, "Use runs made by older code instead of redoing them. The report says so."
    )


@dataclass(frozen=True)
class ReportSettings:
    margin: float = setting(1.0, "Scores within this many points are equivalent.", minimum=0)
    loss_margin: float = setting(0.02, "Token losses within this many nats are equivalent.", minimum=0)


@dataclass(frozen=True)
class ReleasedSettings:
    enabled: str = setting(
        "auto", "Probe released checkpoints; `auto` does above the demo scale.", choices=("auto", "on", "off")
    )
    models: tuple[str, ...] = setting(
        ("google-bert/bert-base-uncased", "albert/albert-base-v2"), "The checkpoints to probe."
    )
    boundaries: int = setting(300, "Sentence boundaries for each of them.", minimum=10)
