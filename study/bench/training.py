"""Benchmarks of the training step, each a ratio from one run."""

import contextlib
import gc
import importlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from study import registry
from study.bench import PEERS
from study.bench.commands import Given, scratch_workspace
from study.bench.steps import OurStep, PeerStep, autocast, clock, race
from study.config.resolve import read_params, resolve
from study.corpus.prepare import prepare
from study.formats.batches import step_count
from study.launch.workers import LIBRARIES
from study.model.cpu_kernels import product, suits_onednn
from study.model.starting import named_by
from study.runs import Job, plan_run
from study.tracking.wandb.sync import open_view
from study.training.pretrain import fit
from study.training.progress import CURVE_POINTS
from study.training.trainer import pick_device, tune_process

MATRIX_SIZE = 1024


def peers(
    given: Given, seconds: float, names: Sequence[str] = PEERS, *, tuned: bool = False
) -> dict[str, Any]:
    """Our speed over each peer's. Beside `tuned` ones, the `modern` shape races too."""
    ours = {"ours": (step := _ours(given))}
    if tuned and not named_by(step.config):
        ours["modern"] = _ours(given | {"model.shape": "modern"})
    rivals = {name: PeerStep(name, step.config, step.data.batches.corpus, tuned=tuned) for name in names}
    rates = race(
        {**ours, **{name: each.compiled() if tuned else each for name, each in rivals.items()}}, seconds
    )
    leads = {side: {name: rates[side] / rates[name] for name in names} for side in ours}
    return {
        "device": step.device.type,
        "threads": torch.get_num_threads(),
        "attention": {name: each.kernel for name, each in rivals.items()},
        "tokens_per_second": rates,
        "speedup": leads["ours"],
        **({"speedup_of_modern": leads["modern"]} if "modern" in leads else {}),
    }


tuned_peers = partial(peers, tuned=True)


def efficiency(given: Given, seconds: float) -> dict[str, Any]:
    """Useful FLOPs a second at width 256 and 4 layers, over those of a large matrix product.

    Useful are both passes on non-padding tokens. Muon's products take time and do not count.
    """
    ours = _ours(given | {"model.hidden_size": 256, "model.layers": 4, "model.heads": 4})
    shape, device = vars(ours.objective.network.encoder.shape), pick_device(ours.config)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, device=device)

    def train(step: int) -> float:
        batches = ours.batches(step)
        ours.train_on(batches)
        totals = batches[0].totals
        counts = totals | {"queries": totals["predicted_tokens"] if ours.objective.two_streams else 0}
        return ours.objective.flops(shape, counts)

    def multiply(kernel: Callable[[Tensor, Tensor], Tensor], step: int) -> float:
        with autocast(ours.config):
            return sum(2 * kernel(matrix, matrix).numel() * MATRIX_SIZE for _ in range(8))

    limits = {"torch": partial(multiply, torch.mm)}
    if suits_onednn(matrix, matrix):
        limits["onednn"] = partial(multiply, product)
    rates = race({"training": train, **limits}, seconds, steps_a_round=1)
    return {
        "gflops": {name: rate / 1e9 for name, rate in rates.items()},
        "share": {name: rates["training"] / rates[name] for name in limits},
    }


def products(given: Given, seconds: float) -> dict[str, Any]:
    """What oneDNN's products add to a step. Where they are not used, the two sides are the same."""
    plain = _ours(given)

    def without_onednn(step: int) -> float:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return plain(step)

    rates = race({"ours": _ours(given), "without_onednn": without_onednn}, seconds)
    return {"tokens_per_second": rates, "speedup": rates["ours"] / rates["without_onednn"]}


def formats(given: Given, seconds: float) -> dict[str, Any]:
    """Each input format's speed, all without a pair loss, which the packed formats cannot have."""
    steps = {
        name: _ours(given | {"input.format": name, "objective.pair": "none"})
        for name in registry.built_in(registry.FORMAT)
    }
    rates = race(steps, seconds)
    return {
        "tokens_per_second": rates,
        "share_of_fastest": {k: v / max(rates.values()) for k, v in rates.items()},
    }


def permutation(given: Given, seconds: float) -> dict[str, Any]:
    rates = race({name: _ours(given | {"objective.token": name}) for name in ("mlm", "plm")}, seconds)
    return {"tokens_per_second": rates, "cost": rates["mlm"] / rates["plm"]}


def overhead(given: Given, seconds: float) -> dict[str, Any]:
    """What a real run adds to a bare loop, which does the same steps while the run pauses at each point."""
    for name in LIBRARIES:  # as a sweep does, once for all of its runs
        importlib.import_module(name)
    gc.freeze()
    spent = Counter[str]()
    with scratch_workspace(given) as folder, contextlib.chdir(folder):
        bare = _ours(read_params())
        config, corpus = bare.config, bare.data.batches.corpus
        stretch = max(1, step_count(config) // CURVE_POINTS)
        job = Job("benchmark", [plan_run(config, corpus)])
        job.folder.mkdir(parents=True)
        start = clock()
        with open_view(job) as view:

            def on_point(point: dict[str, float]) -> None:
                view.log_point(point)
                paused = clock()
                ready = [bare.batches(int(point["step"]) - 1 - back) for back in range(stretch)]
                began = clock()
                work = sum(map(bare.train_on, ready))
                spent.update({"bare": clock() - began, "tokens": work, "paused": clock() - paused})

            _, progress = fit(config, corpus, Path(job.folder), on_point)
        whole = clock() - start - spent["paused"]
    alone = spent["bare"] * progress.totals["tokens"] / spent["tokens"]
    return {"seconds": {"run": whole, "bare_loop": alone}, "overhead": whole / alone - 1}


def _ours(given: Given) -> OurStep:
    config = resolve(given, {"runtime.devices": 1, "runtime.nodes": 1})
    corpus = prepare(config.corpus)
    tune_process(config.runtime.threads)
    return OurStep(config, corpus)
