"""Imports that libraries put off until first use, made once here so that no worker pays for them."""

import gc
import importlib

for _name in ("torch._dynamo", "wandb", "tokenizers", "study.probes.pair_heads", "study.tasks.training"):
    try:
        importlib.import_module(_name)
    except ImportError:  # a run without W&B installed says so itself
        continue

gc.freeze()  # a collection in a worker would otherwise copy every page that these imports filled
