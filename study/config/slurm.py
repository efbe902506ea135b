"""Settings of `study sweep --launcher slurm`. They are no part of any identity."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class SlurmSettings:
    partition: str = setting("", "The partition. Empty takes the cluster's default.")
    account: str = setting("", "The account that is charged.")
    qos: str = setting("", "The quality of service.")
    constraint: str = setting("", "Features that the nodes must have.")
    exclude: str = setting("", "Nodes to keep away from.")
    gpu_type: str = setting("", "With `runtime.accelerator=cuda`, the kind of GPU, such as h100.")
    cpus: int = setting(
        0, "CPUs for each process. 0 is `runtime.threads`, and one more beside a GPU.", minimum=0
    )
    memory_gb: int = setting(0, "Memory on each node. 0 takes the cluster's default.", minimum=0)
    minutes: int = setting(240, "Time limit of a job. A run that needs longer is requeued.", minimum=5)
    requeues: int = setting(100, "Restarts after which a job no longer requeues itself.", minimum=0)
    wait: bool = setting(True, "Stay until the jobs end. If false, leave them in the queue.")
