"""One pretraining, from its first weights or last checkpoint to its model folder and held-out scores."""

import dataclasses
import logging
import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from study import registry
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches
from study.model.network import Network, initialise, save_network, shape_of
from study.model.sizes import training_flops
from study.model.stock import read_checkpoint, read_stock_config, trained_on
from study.objectives.base import Objective
from study.records import StepResult
from study.training.data import FormatDataModule
from study.training.distributed import joined
from study.training.evaluation import calibrate_pair_head, cloze_loss, pair_scores
from study.training.progress import Diverged, OnPoint, Progress
from study.training.trainer import (
    compile_blocks,
    ddp_arguments,
    make_trainer,
    pick_device,
    pick_precision,
    tune_process,
)

log = logging.getLogger(__name__)


def build_objective(config: Config, corpus: Corpus) -> Objective:
    pair_head = None if config.objective.pair == "none" else config.model.pair_head
    if config.model.init:
        network = _continued_network(config, corpus, pair_head)
    else:
        network = Network(shape_of(config, corpus.vocab_size), pair_head)
        initialise(network, config.seed, corpus.token_counts)
    return registry.load("objectives", config.objective.token)(network, config)


def fit(config: Config, corpus: Corpus, folder: Path, on_point: OnPoint) -> tuple[Objective, Progress]:
    """The part of a pretraining that every process of a distributed run takes part in."""
    tune_process(config.runtime.threads)
    objective = build_objective(config, corpus)
    progress = Progress(objective, corpus, folder / "checkpoints", on_point)
    if progress.step < progress.steps:
        data = FormatDataModule(config, corpus, objective.view)
        data.first_step = progress.step
        compile_blocks(objective.network.encoder, config)
        with joined(config, corpus, folder, progress.step) as place:
            trainer = make_trainer(
                config,
                callbacks=[progress],
                max_epochs=1,
                accumulate_grad_batches=config.runtime.accumulate,
                **ddp_arguments(config, place),
            )
            with nullcontext() if place and place.rank else progress.stopping_at_a_checkpoint():
                trainer.fit(objective, data)
    return objective.to(pick_device(config)).eval(), progress


def pretrain(
    config: Config, corpus: Corpus, folder: Path, on_point: OnPoint = lambda point: None
) -> StepResult:
    """One process evaluates, so each example counts once however many devices trained."""
    objective, progress = fit(config, corpus, folder, on_point)
    validation = validate(objective, corpus)
    token_loss = cloze_loss(objective, corpus, "test", config.train.cloze_rows)
    if not math.isfinite(token_loss.value + sum(validation.values())):
        raise Diverged("the held-out loss is NaN or infinite")
    save_model(objective, corpus, folder)
    details = _details(objective, corpus, progress) | {"validation": validation}
    return StepResult({"token_loss": token_loss}, details, progress.curves)


def validate(objective: Objective, corpus: Corpus) -> dict[str, float]:
    """Scores on the validation split, after calibrating the pair head."""
    config = objective.config
    validation = {
        "token_loss": cloze_loss(objective, corpus, "validation", config.train.cloze_rows // 2).value
    }
    if objective.network.pair_head is not None:
        calibrate_pair_head(objective, Batches(config, corpus))
        validation |= _validation_pairs(objective, corpus)
    return validation


def save_model(objective: Objective, corpus: Corpus, folder: Path) -> None:
    config = objective.config
    facts = {
        "trained_length": config.input.max_length,
        "special": dataclasses.asdict(corpus.special),
        "trained_on": _describe(config, corpus),
    }
    save_network(objective.network, folder / "model", corpus.tokenizer_folder, facts)


def _continued_network(config: Config, corpus: Corpus, pair_head: str | None) -> Network:
    """The pair head starts fresh, since the checkpoint's own would favour the arm that it was trained for."""
    name = config.model.init
    checkpoint = read_checkpoint(name, read_stock_config(name))
    if checkpoint is None:
        raise StudyError(f"model.init: '{name}' is neither a BERT nor an ALBERT checkpoint.")
    shape = dataclasses.replace(checkpoint.shape, dropout=config.model.dropout)
    if config.input.max_length > shape.max_positions:
        raise StudyError(
            f"input.max_length={config.input.max_length} is past the {shape.max_positions} positions "
            f"of {name}."
        )
    if corpus.vocab_size > shape.vocab_size:
        raise StudyError(
            f"corpus.tokenizer has {corpus.vocab_size} tokens, but {name} has {shape.vocab_size}."
        )
    network = Network(shape, pair_head)
    initialise(network, config.seed, corpus.token_counts)
    kept = {key: tensor for key, tensor in checkpoint.weights.items() if not key.startswith("pair_head.")}
    network.load_state_dict(kept, strict=False)
    return network


def _validation_pairs(objective: Objective, corpus: Corpus) -> dict[str, float]:
    try:
        return pair_scores(objective, Batches(objective.config, corpus, "validation"))
    except StudyError as error:  # the few validation documents may all be too short for this kind of pair
        log.warning("No validation pairs: %s", error)
        return {}


def _describe(config: Config, corpus: Corpus) -> str:
    start = f"{trained_on(config.model.init)}; then " if config.model.init else ""
    if not config.train.tokens:
        return f"{start}no pretraining"
    pair = {"none": "no pair loss", "sop": "SOP"}.get(
        config.objective.pair, f"NSP ({config.input.negatives})"
    )
    return (
        f"{start}{config.objective.token.upper()} with {pair}, on {config.train.tokens:,} tokens of "
        f"{corpus.name} as {config.input.format}"
    )


def _details(objective: Objective, corpus: Corpus, progress: Progress) -> dict[str, Any]:
    config, totals, encoder = objective.config, progress.totals, objective.network.encoder
    rows, tokens, init = max(totals["rows"], 1), totals["tokens"], config.model.init
    pair_head = objective.network.pair_head is not None
    return {
        "corpus": corpus.name,
        "steps": progress.step,
        **{name: totals[name] for name in ("tokens", "predicted_tokens", "rows", "cut_sentences")},
        "flops": training_flops(
            vars(encoder.shape), totals, two_streams=totals["queries"] > 0, pair_head=pair_head
        ),
        "parameters": sum(weight.numel() for weight in encoder.parameters()),
        "tokens_per_row": tokens / rows,
        "padding_share": totals["padding"] / max(totals["slots"], 1),
        "cross_document_share": totals["cross_document_rows"] / rows,
        "false_pair_share": totals["false_pairs"] / rows if totals["false_pairs"] else None,
        "tokens_per_second": tokens / progress.seconds if tokens else None,
        "device": pick_device(config).type,
        "precision": pick_precision(config),
        "init": {"name": Path(init).name if Path(init).is_dir() else init, "trained_on": trained_on(init)}
        if init
        else None,
    }
