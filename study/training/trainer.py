"""A Lightning trainer that is quiet, and leaves logging, checkpoints and signals to us."""

import logging
import warnings
from typing import Any

import pytorch_lightning as lightning
from pytorch_lightning.plugins.environments import LightningEnvironment

from study.config.schema import Config
from study.training.devices import pick_device, pick_precision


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
