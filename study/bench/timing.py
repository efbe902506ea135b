"""Times contenders in alternating short rounds, so that a machine whose speed drifts treats them alike."""

import time
from collections.abc import Callable, Mapping

import torch

from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches, step_count
from study.model.optimizer import Optimizer, schedule
from study.model.packed import CPU_BLOCK_COST, GPU_BLOCK_COST, Batch
from study.training.data import Parts
from study.training.evaluation import cloze_loss
from study.training.pretrain import build_objective
from study.training.trainer import compile_blocks, pick_device, pick_precision

# Does the numbered step, and returns the amount of work in it, such as its non-padding tokens.
Contender = Callable[[int], float]
WARM_UP_STEPS = 4


def race(contenders: Mapping[str, Contender], seconds: float, steps_a_round: int = 4) -> dict[str, float]:
    """Work a second. Every contender does the same steps, in rounds, until `seconds` have passed."""
    for contender in contenders.values():
        for step in range(WARM_UP_STEPS):
            contender(step)
    work, spent = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0.0)
    step, now = WARM_UP_STEPS, cost_clock if torch.get_num_threads() == 1 else clock
    while sum(spent.values()) < seconds:
        for name, contender in contenders.items():
            start = now()
            work[name] += sum(map(contender, range(step, step + steps_a_round)))
            spent[name] += now() - start
        step += steps_a_round
    return {name: work[name] / spent[name] for name in contenders}


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def cost_clock() -> float:
    """Processor time, which other work on the machine disturbs less. On a GPU, the time that passes."""
    return clock() if torch.cuda.is_initialized() else time.process_time()


def autocast(config: Config) -> torch.autocast:
    return torch.autocast(pick_device(config).type, torch.bfloat16, enabled=pick_precision(config) == "bf16")


def rate_share(step: int, config: Config) -> float:
    """The run's schedule, from its start again if a race outlasts it."""
    steps = max(step_count(config), 1)
    return schedule(step % steps, steps, config.train)


class OurStep:
    """Our whole training step, from building the batch to updating the weights, without Lightning's loop."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.config, self.device = config, pick_device(config)
        self.objective = build_objective(config, corpus).to(self.device)
        compile_blocks(self.objective.network.encoder, config)
        self.data = Parts(self.objective, Batches(config, corpus))
        self.data.block_cost = CPU_BLOCK_COST if self.device.type == "cpu" else GPU_BLOCK_COST
        self.optimizer = Optimizer(self.objective, config.train)

    def __call__(self, step: int) -> float:
        return self.train_on(self.batches(step))

    def batches(self, step: int) -> list[Batch]:
        parts = self.config.runtime.accumulate
        return [self.data[step * parts + part] for part in range(parts)]

    def train_on(self, batches: list[Batch]) -> float:
        self.optimizer.scale_rates(rate_share(batches[0].step, self.config))
        for batch in batches:
            with autocast(self.config):
                loss = self.objective.training_step(batch.to(self.device), 0)["loss"]
            loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return batches[0].totals["tokens"]

    def cloze_loss(self, split: str, count: int) -> float:
        return cloze_loss(self.objective.eval(), self.data.batches.corpus, split, count).value
