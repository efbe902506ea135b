"""One pretraining, from its first weights or last checkpoint to its model folder and held-out scores.

`fit` hands the parts to Lightning, which then takes each step in this order:

1. `Batches.rows` (formats/batches.py) picks the step's units, from the seed and the step alone. A unit is a
   place where a row can be made, such as a sentence boundary. The input format (formats/rows.py) makes a
   row of each, as spans of the corpus.
2. `Batches.examples` reads their tokens and draws their masks (formats/examples.py).
3. `MicroBatches` (training/data.py) lets the objective choose its targets, and deals the rows out to devices
   and micro-batches. The objective's view (formats/views.py) gives the input ids and the attention mask, and
   `pack` (model/packed.py) makes tensors of them.
4. `Objective.training_step` (objectives/base.py) runs the encoder (model/encoder.py), and adds up the token
   and pair losses. Lightning takes the gradient, over all micro-batches.
5. `Optimizer.step` (model/optimizer.py) clips it and moves the weights, at the schedule's rate.
6. `Progress` (training/progress.py) adds to the curves and writes checkpoints.
"""

import dataclasses
import logging
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch

from analysis.records import read_json
from study import registry
from study.config.micro_batches import micro_batch_tokens, out_of_memory_advice
from study.config.rules import pair_objective
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.files.text import file_digest
from study.formats.batches import Batches
from study.model.cpu_kernels import use_cpu_kernels
from study.model.huggingface import Checkpoint, read_checkpoint, read_config, trained_on
from study.model.network import (
    DESCRIPTION,
    Network,
    initialise,
    load_network,
    own_weights,
    save_network,
    shape_of,
)
from study.objectives.base import Objective
from study.records import StepResult, find_run
from study.rng import stream_seed
from study.starts import hub_snapshot, require_weights
from study.training.checkpoints import (
    CHECKPOINTS,
    SNAPSHOTS,
    reading_of,
    start_over_if_changed,
    start_over_if_past,
    step_at,
)
from study.training.checks import check_classes, check_for_leaks
from study.training.data import PretrainingData
from study.training.devices import chosen_gpu
from study.training.evaluation import NO_TOKEN_HEAD, cloze_loss, validate
from study.training.progress import OnPoint, Progress
from study.training.ranks import joined
from study.training.trainer import (
    StopOnDivergence,
    compile_blocks,
    make_trainer,
    pick_device,
    pick_precision,
    tune_process,
)

STEPS_BETWEEN_CHECKS = 10  # for divergence. The curve's points may be 20,000 steps apart

log = logging.getLogger(__name__)


def pretrain(
    config: Config,
    corpus: Corpus,
    folder: Path,
    on_point: OnPoint = lambda point: None,
    shares: Collection[str] = (),
) -> StepResult:
    """Train, score and save one run in `folder`, leaving a snapshot of the weights at each of `shares`.

    One process evaluates, so each example counts once however many devices trained.
    """
    require_weights(config.model.init)
    start_over_if_changed(reading_of(config), folder)
    start_over_if_past(shares, config, folder)
    objective, progress = fit(config, corpus, folder, on_point, shares)
    validation = validate(objective, corpus)
    details = _details(objective, corpus, progress) | {"validation": validation}
    measures = {}
    if objective.predicts_tokens:
        measures["token_loss"] = cloze_loss(objective, corpus, "test", config.train.cloze_rows)
    else:
        details["absent"] = {"token_loss": NO_TOKEN_HEAD}
    save_model(objective, corpus, folder)
    return StepResult(measures, details, progress.curves, read=progress.reading.so_far())


def fit(
    config: Config,
    corpus: Corpus,
    folder: Path,
    on_point: OnPoint | None,
    shares: Collection[str] = (),
    *,
    checked: bool = False,
) -> tuple[Objective, Progress]:
    """Take the steps that the run still lacks. Every rank runs this, and only rank 0 has `on_point`.

    An objective that is `checked` already skips the check for leaks.
    """
    tune_process(config.runtime.threads)
    objective = build_objective(config, corpus)

    def save_snapshots(step: int) -> None:
        for share in shares:  # two sweeps' shares may fall on one step
            if step_at(config, share) == step:
                save_model(objective, corpus, folder / SNAPSHOTS / share)

    progress = Progress(objective, corpus, folder / CHECKPOINTS, on_point, save_snapshots)
    steps = range(progress.step, progress.steps)
    if steps and on_point:
        _warn_of_a_large_micro_batch(config)
        if not (progress.step or checked):
            check_objective(config, corpus)
    if steps:
        data = PretrainingData(objective, Batches(config, corpus), steps)
        with joined(config, progress.step, partial(fit, config, corpus, folder, None)) as ddp:
            compile_blocks(objective.network.encoder, config)  # only now has each rank chosen its GPU
            trainer = make_trainer(
                config,
                callbacks=[StopOnDivergence(steps, STEPS_BETWEEN_CHECKS), progress],
                max_epochs=1,
                limit_val_batches=0,
                accumulate_grad_batches=config.runtime.accumulate,
                **ddp,
            )
            with progress.stopping_at_a_checkpoint():
                trainer.fit(objective, data)
    return objective.to(pick_device(config)).eval(), progress


def build_objective(config: Config, corpus: Corpus) -> Objective:
    """The run's Lightning module at its first weights, drawn from its seed or taken from `model.init`."""
    start = _starting_point(config, corpus) if config.model.init else None
    if start:
        shape = dataclasses.replace(start.shape, dropout=config.model.dropout)
    else:
        shape = shape_of(config, corpus.vocab_size)
    kind, pair = registry.get(registry.TOKEN, config.objective.token).load(), pair_objective(config)
    pair_head = config.model.pair_head if pair and pair.plain else None
    network = Network(shape, pair_head, token_head=kind.predicts_tokens)
    initialise(network, config.seed, corpus.token_counts)
    if start:  # its own pair head would favour the arm that it was trained for
        kept = {key: tensor for key, tensor in start.weights.items() if not key.startswith("pair_head.")}
        network.load_state_dict(kept, strict=False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(config.seed, "weights"))
        objective: Objective = kind(network, config)
    initialise(objective, config.seed, corpus.token_counts)
    use_cpu_kernels(objective)
    return objective


def check_objective(config: Config, corpus: Corpus) -> None:
    """Refuse an objective whose classes are not its rows', or that leaks."""
    objective, batches = build_objective(config, corpus), Batches(config, corpus)
    check_classes(objective, batches)
    check_for_leaks(objective, batches)


def save_model(objective: Objective, corpus: Corpus, folder: Path) -> None:
    """Write `folder`/model, with all that a probe needs to rebuild the heads."""
    config, network, pair = objective.config, objective.network, objective.pair
    attention = {"causal": objective.causal, "apart": config.input.segments == "apart"}
    facts = {
        "trained_length": config.input.max_length,
        "special": dataclasses.asdict(corpus.special),
        "trained_on": _describe(config, corpus),
        "pair_setup": dataclasses.asdict(pair.setup) if pair and network.pair_head is None else None,
        "own_attention": [name for name, applies in attention.items() if applies],
    }
    save_network(network, folder / "model", corpus.tokenizer_folder, facts, own_weights(objective, network))


def _warn_of_a_large_micro_batch(config: Config) -> None:
    tokens, limit = micro_batch_tokens(config), config.runtime.tokens_per_pass
    if limit and tokens > limit:
        advice = out_of_memory_advice(config)
        log.warning("A pass holds %s tokens, above runtime.tokens_per_pass. %s", f"{tokens:,}", advice)


def _starting_point(config: Config, corpus: Corpus) -> Checkpoint:
    """The weights that `model.init` names, once they are seen to suit the corpus and the rows."""
    name = config.model.init
    if run := find_run(name):
        network, _ = load_network(run / "model")
        its_own, ours = (
            each / "tokenizer.json" for each in (run / "model" / "tokenizer", corpus.tokenizer_folder)
        )
        if file_digest(its_own) != file_digest(ours):
            raise StudyError(f"model.init: {run} was trained with another tokenizer than corpus.tokenizer.")
        start: Checkpoint | None = Checkpoint(network.encoder.shape, network.state_dict(), None)
    else:
        start = read_checkpoint(name, read_config(name))
    if start is None:
        raise StudyError(
            f"model.init: '{name}' is neither a run of ours, nor a BERT or an ALBERT checkpoint."
        )
    if start.shape.longest_row and config.input.max_length > start.shape.longest_row:
        raise StudyError(
            f"input.max_length={config.input.max_length} is past the {start.shape.max_positions} positions "
            f"of {name}."
        )
    if corpus.vocab_size > start.shape.vocab_size:
        raise StudyError(
            f"corpus.tokenizer has {corpus.vocab_size} tokens, but {name} has {start.shape.vocab_size}."
        )
    return start


def _describe(config: Config, corpus: Corpus) -> str:
    """How the run was trained, in words."""
    start = f"{_earlier_training(config.model.init)}; then " if config.model.init else ""
    if not config.train.tokens:
        return f"{start}no pretraining"
    token, pair = registry.get(registry.TOKEN, config.objective.token), pair_objective(config)
    negatives = f" ({config.input.negatives})" if pair and pair.declared.negatives is None else ""
    return (
        f"{start}{token.title} with {pair.title if pair else 'no pair loss'}{negatives}, on "
        f"{config.train.tokens:,} tokens of {corpus.name} as {config.input.format}"
    )


def _earlier_training(init: str) -> str:
    run = find_run(init)
    return str(read_json(run / "model" / DESCRIPTION)["trained_on"]) if run else trained_on(init)


def _details(objective: Objective, corpus: Corpus, progress: Progress) -> dict[str, Any]:
    """What the run's record says beside its scores: its counts, its cost and its device."""
    config, totals, encoder = objective.config, progress.totals, objective.network.encoder
    rows, tokens, init = max(totals["rows"], 1), totals["tokens"], config.model.init
    name = Path(find_run(init) or init).name if find_run(init) or Path(init).is_dir() else init
    commit = {"commit": snapshot.name} if name == init and init and (snapshot := hub_snapshot(init)) else {}
    return {
        "corpus": corpus.name,
        **({"generated": True} if corpus.generated else {}),
        "steps": progress.step,
        **{count: totals[count] for count in ("tokens", "predicted_tokens", "rows", "cut_sentences")},
        "flops": objective.flops(vars(encoder.shape), totals),
        "parameters": sum(weight.numel() for weight in encoder.parameters()),
        "tokens_per_row": tokens / rows,
        "padding_share": totals["padding"] / max(totals["slots"], 1),
        "cross_document_share": totals["cross_document_rows"] / rows,
        "false_pair_share": totals["false_pairs"] / rows if totals["false_pairs"] else None,
        "tokens_per_second": tokens / progress.seconds if tokens else None,
        "device": pick_device(config).type,
        **({"card": gpu.card} if (gpu := chosen_gpu(config.runtime.accelerator)) else {}),
        "precision": pick_precision(config),
        "init": {"name": name, "trained_on": _earlier_training(init), **commit} if init else None,
        **({"started_from": progress.started_from} if init else {}),
    }
