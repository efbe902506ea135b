"""A Lightning trainer that is quiet, and leaves logging, checkpoints and signals to us."""

import logging
import warnings
from typing import Any

import pytorch_lightning as lightning
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from study.config.schema import Config
from study.training.devices import pick_device, pick_precision
from study.training.ranks import Place


class _Ranks(LightningEnvironment):
    def __init__(self, place: Place, devices: int) -> None:
        super().__init__()
        self.place, self.devices = place, devices

    def local_rank(self) -> int:
        return self.place.local_rank

    def node_rank(self) -> int:
        return self.place.rank // self.devices

    def teardown(self) -> None:
        """Lightning's own removes torchrun's WORLD_SIZE."""


class _Joined(DDPStrategy):
    def _configure_launcher(self) -> None:
        """The processes are running and have met; see distributed.py."""


def ddp_arguments(config: Config, place: Place | None) -> dict[str, Any]:
    """What `make_trainer` needs for one of several processes."""
    if place is None:
        return {}
    strategy = _Joined(
        cluster_environment=_Ranks(place, config.runtime.devices),
        broadcast_buffers=False,
        # Besides allowing a plugin's unused weights, this stops DDP from regrouping the gradients after its
        # first step, which would change the order of their sums whenever a run resumes.
        find_unused_parameters=True,
    )
    return {
        "single_device": False,
        "strategy": strategy,
        "devices": config.runtime.devices,
        "num_nodes": config.runtime.nodes,
    }


def make_trainer(config: Config, *, single_device: bool = True, **arguments: Any) -> lightning.Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"pytorch_lightning\..*|lightning_fabric\..*")
    defaults: dict[str, Any] = {
        "accelerator": pick_device(config).type,
        "precision": "bf16-mixed" if pick_precision(config) == "bf16" else "32-true",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
    }
    if single_device:
        # Under SLURM, Lightning would otherwise take the job's other tasks for peers of this one.
        defaults |= {"devices": 1, "plugins": [LightningEnvironment()]}
    trainer = lightning.Trainer(**(defaults | arguments))
    # Lightning's own handler turns SIGTERM into exit status 0, so a pre-empted run would look finished.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer
