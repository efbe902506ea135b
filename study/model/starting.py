"""The encoder that a config asks for, as a plan meets it: its sizes, and whether it can be trained so.

For our own encoder, new or continued from a run, neither needs torch.
"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from analysis import migrations
from analysis.records import read_record
from study import registry
from study.config.rules import SHAPE_SETTINGS
from study.config.schema import Config, build
from study.corpus.store import Corpus, SpecialTokens
from study.errors import StudyError
from study.files.text import file_digest
from study.model.sizes import shape_fields
from study.records import PRETRAIN_RECORD, brief_record, find_run, has_weights
from study.starts import config_file, require_weights

OUR_SPECIAL = SpecialTokens(pad=0, unk=1, cls=2, sep=3, mask=4)  # as in a tokenizer that we train

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    sizes: dict[str, Any]  # the fields of its `Shape` and, unless it is ours, what a token costs
    has_token_head: bool = True
    pieces: dict[str, int] | None = None  # a checkpoint's tokenizer, if it has one
    unable: dict[str, str] | None = None  # what it cannot do, by name and in words


_starts: dict[tuple[object, ...], Start] = {}


def named_by(config: Config) -> str:
    """The setting that chooses another encoder than a new one of ours, as it is typed. Empty if none does."""
    model, plugins = config.model, registry.entries(registry.ENCODER)
    chosen = {
        "init": model.init,
        "config": model.config,
        "encoder": model.encoder * (model.encoder in plugins),
    }
    return next((f"model.{key}={value}" for key, value in chosen.items() if value), "")


def sizes_of(config: Config, vocab_size: int) -> dict[str, Any]:
    """What `training_flops` takes of the encoder that a run trains. `vocab_size` is the corpus's."""
    if (run := find_run(config.model.init)) and not has_weights(run):  # cleaned, once its followers were done
        recorded = read_record(run / PRETRAIN_RECORD).settings
        own = {key: value for key, value in recorded.items() if key in SHAPE_SETTINGS and value is not None}
        return shape_fields(build(own), vocab_size)
    return start_of(config, vocab_size).sizes if named_by(config) else shape_fields(config, vocab_size)


def check_start(config: Config, corpus: Corpus | None = None) -> None:
    """Refuse an encoder that cannot be trained by this objective, on these rows or on this corpus."""
    if not (name := named_by(config)):
        return
    start = start_of(config, corpus.vocab_size if corpus else config.corpus.vocab_size)
    sizes, length, token = start.sizes, config.input.max_length, config.objective.token
    learned = sizes["positions"] == "learned" if "positions" in sizes else sizes["classic"]
    if learned and length > sizes["max_positions"]:
        raise StudyError(
            f"input.max_length={length} is past the {sizes['max_positions']} positions of {name}."
        )
    for need in registry.get(registry.TOKEN, token).declared.needs:
        if start.unable and need in start.unable:
            raise unable(config, start.unable[need])
    if corpus and corpus.vocab_size > sizes["vocab_size"]:
        raise StudyError(
            f"corpus.tokenizer has {corpus.vocab_size} tokens, but {name} has {sizes['vocab_size']}."
        )
    if corpus and start.pieces and start.pieces != _pieces(corpus.tokenizer_folder):
        raise StudyError(
            f"{name} was trained with another tokenizer than {config.corpus.tokenizer}. All the seeds of an "
            "arm must share one, which is corpus.tokenizer if that is set."
        )


def unable(config: Config, what: str) -> StudyError:
    return StudyError(
        f"objective.token={config.objective.token} needs an encoder that can {what}, and that of "
        f"{named_by(config)} cannot. Use an objective that attends to whole rows, such as mlm."
    )


def note_missing_head(config: Config) -> None:
    if config.model.init and not start_of(config, 0).has_token_head:
        log.warning("%s has no masked-LM head, so that head starts untrained.", config.model.init)


def fills_masks(config: Config) -> bool:
    """Whether `model.init` has a token head that was trained to be read at a [MASK]."""
    if run := find_run(config.model.init):
        trained = read_record(run / PRETRAIN_RECORD).settings.get("objective.token")
    else:
        facts = json.loads(config_file(config.model.init).read_bytes()).get("pretraining")  # an export's
        trained = facts.get("token_objective") if isinstance(facts, dict) else None
    entry = registry.entries(registry.TOKEN).get(str(trained).partition("@")[0])
    return start_of(config, 0).has_token_head and not (
        entry and (entry.declared.causal or entry.declared.two_streams)
    )


def start_of(config: Config, vocab_size: int) -> Start:
    """The facts of a config's encoder. They are found again only once its files have changed."""
    model = config.model
    require_weights(model.init)
    run = find_run(model.init)
    if run and (record := brief_record(run / PRETRAIN_RECORD)) and record.status == "failed":
        raise StudyError(f"model.init: the run {run} failed: {record.details.get('error')}")
    folder = run / "model" if run else Path(model.init or model.config or registry.PLUGINS / "encoders")
    files = [*folder.glob("*"), *(each.path for each in registry.entries(registry.ENCODER).values())]
    stamp = tuple((path.absolute(), path.stat().st_mtime_ns) for path in sorted(files))
    given = model.init or repr((model, config.components, vocab_size))
    if (key := (stamp, given, config.input.max_length)) not in _starts:
        _starts[key] = (run and _of_our_run(folder)) or _by_building(config, vocab_size)
    return _starts[key]


def _of_our_run(folder: Path) -> Start | None:
    try:
        found = migrations.network(json.loads((folder / "network.json").read_bytes()))
        if found["weights_sha256"] not in (None, file_digest(folder / "weights.safetensors")):
            raise ValueError("its weights are not those that were saved")
        pieces = _pieces(folder / "tokenizer")
    except (OSError, ValueError) as error:
        raise StudyError(f"model.init: {folder} is damaged or incomplete: {error}") from error
    return None if found.get("source") else Start(found["shape"], found["token_head"], pieces)


def _by_building(config: Config, vocab_size: int) -> Start:
    from study.model.first import first_network, sizes, starting_network
    from study.model.loading import own_pieces
    from study.model.protocol import ABILITIES, abilities

    pieces = None
    if name := config.model.init:
        network, run = starting_network(name), find_run(name)
        pieces = _pieces(run / "model" / "tokenizer") if run else own_pieces(name)
    else:
        network = first_network(config, np.ones(vocab_size), OUR_SPECIAL)
    return Start(
        sizes(network, config.input.max_length),
        network.token_head is not None,
        pieces,
        {name: words for name, words in ABILITIES.items() if name not in abilities(network.encoder)},
    )


def _pieces(folder: Path) -> dict[str, int]:
    from tokenizers import Tokenizer

    return dict(Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8")).get_vocab())
