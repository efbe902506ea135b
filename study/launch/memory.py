"""The main memory that a job needs on each node, which it asks Slurm for. See docs/clusters.md.

It errs on the high side, since a job that asks for too little is killed. The mapped corpus is not counted.
"""

import math

from study.config.micro_batches import micro_batch_tokens
from study.corpus.prepare import prepare
from study.model.starting import sizes_of
from study.runs import Job
from study.tasks.catalog import recipe_for

GIB = 2**30
LIBRARIES = 1.25 * GIB  # in each process
CUDA = 5 * GIB  # its kernels, NCCL, the compiler's workers and the loader's process
TASK_DATA = 3 * GIB  # a large task's examples and rows, in rank 0
BYTES_A_SENTENCE = 16  # while an arm's indexes are built
# A checkpoint holds 12 bytes a parameter, and is in memory up to four times as it is saved or read.
CHECKPOINT_BYTES, TRAINING_BYTES = 48, 16
# For each token of a micro-batch on a CPU: per unit of a layer's width, per head and key, and per piece.
STATE_BYTES, ATTENTION_BYTES, LOGIT_BYTES = 128, 16, 4


def gib_needed(job: Job) -> int:
    config = job.config
    corpus, on_gpu = prepare(config.corpus), config.runtime.accelerator == "cuda"
    sizes = sizes_of(config, corpus.vocab_size)
    layers, width, pieces = sizes["layers"], sizes["hidden_size"], sizes["vocab_size"]
    parameters = sizes.get("parameters") or width * (layers * (4 * width + 3 * sizes["ffn_size"]) + pieces)
    recipes = [recipe_for(run.config, name) for run in job.runs for name in run.tasks]
    rows = max((4 * recipe.batch_size * recipe.max_length for recipe in recipes), default=0)  # of 4 choices
    tokens = max(micro_batch_tokens(config), min(rows, config.runtime.tokens_per_pass or rows))
    layer = STATE_BYTES * width + ATTENTION_BYTES * sizes["heads"] * config.input.max_length
    training = TRAINING_BYTES * parameters + tokens * (layers * layer + LOGIT_BYTES * pieces)
    indexes = BYTES_A_SENTENCE * len(corpus.split("train").sentence_starts)
    each = LIBRARIES + indexes + CHECKPOINT_BYTES * parameters + (CUDA if on_gpu else training)
    processes = config.runtime.devices if config.train.tokens else 1
    return int(math.ceil((processes * each + TASK_DATA * bool(recipes)) / GIB))
