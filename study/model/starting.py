"""The checkpoint that `model.init` names: whether it can be trained, and its sizes.

For a run of ours neither needs torch, so planning stays quick.
"""

import json
import logging
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis import migrations
from analysis.records import read_record
from study.config.rules import SHAPE_SETTINGS
from study.config.schema import Config, build
from study.corpus.store import Corpus
from study.errors import StudyError
from study.files.text import file_digest
from study.model.sizes import shape_fields
from study.records import PRETRAIN_RECORD, brief_record, find_run, has_weights
from study.starts import require_weights

if TYPE_CHECKING:
    from study.model.network import Network

log = logging.getLogger(__name__)


def starting_network(name: str) -> "Network":
    """The checkpoint's encoder, with the heads that it holds."""
    from study.model.loading import read_network
    from study.model.network import load_network

    if run := find_run(name):
        return load_network(run / "model")[0]
    if (network := read_network(name)) is None:
        raise StudyError(
            f"model.init: '{name}' is neither a run of ours, nor a BERT or an ALBERT checkpoint."
        )
    return network


def sizes_of(config: Config, vocab_size: int) -> dict[str, Any]:
    """The shape of the encoder that a run trains. `vocab_size` is the corpus's."""
    if (run := find_run(config.model.init)) and not has_weights(run):  # cleaned, once its followers were done
        recorded = read_record(run / PRETRAIN_RECORD).settings
        own = {key: value for key, value in recorded.items() if key in SHAPE_SETTINGS and value is not None}
        return shape_fields(build(own), vocab_size)
    return _facts(config.model.init)["shape"] if config.model.init else shape_fields(config, vocab_size)


def check_start(config: Config, corpus: Corpus | None = None) -> None:
    """Refuse a `model.init` that cannot be trained on these rows or, if it is given, on this corpus."""
    name, length = config.model.init, config.input.max_length
    if not name:
        return
    facts = _facts(name)
    shape, pieces = facts["shape"], facts["pieces"]
    learned = shape["positions"] == "learned" if "positions" in shape else shape["classic"]
    if learned and length > shape["max_positions"]:
        raise StudyError(
            f"input.max_length={length} is past the {shape['max_positions']} positions of {name}."
        )
    if corpus is None:
        return
    if corpus.vocab_size > shape["vocab_size"]:
        raise StudyError(
            f"corpus.tokenizer has {corpus.vocab_size} tokens, but {name} has {shape['vocab_size']}."
        )
    if pieces and pieces != _pieces(corpus.tokenizer_folder):
        raise StudyError(f"model.init: {name} was trained with another tokenizer than corpus.tokenizer.")


def note_missing_head(config: Config) -> None:
    if config.model.init and not _facts(config.model.init)["token_head"]:
        log.warning("%s has no masked-LM head, so that head starts untrained.", config.model.init)


def _facts(name: str) -> dict[str, Any]:
    """Its `shape`, whether it has a `token_head`, and its tokenizer's `pieces` if it has one."""
    require_weights(name)
    run = find_run(name)
    folder = run / "model" if run else Path(name)
    stamp = tuple((path.absolute(), path.stat().st_mtime_ns) for path in sorted(folder.glob("*")))
    if run and (record := brief_record(run / PRETRAIN_RECORD)) and record.status == "failed":
        raise StudyError(f"model.init: the run {run} failed: {record.details.get('error')}")
    return _read_facts(name, run, stamp)


@lru_cache(maxsize=64)
def _read_facts(name: str, run: Path | None, stamp: object) -> dict[str, Any]:
    """`stamp` changes with the folder's files, so that they are then read again."""
    if run is None:
        from study.model.loading import own_pieces

        network = starting_network(name)
        found = {"shape": vars(network.encoder.shape), "token_head": network.token_head is not None}
        return found | {"pieces": own_pieces(name)}
    folder = run / "model"
    try:
        found = migrations.network(json.loads((folder / "network.json").read_bytes()))
        if found["weights_sha256"] not in (None, file_digest(folder / "weights.safetensors")):
            raise ValueError("its weights are not those that were saved")
        return found | {"pieces": _pieces(folder / "tokenizer")}
    except (OSError, ValueError) as error:
        raise StudyError(f"model.init: {folder} is damaged or incomplete: {error}") from error


def _pieces(folder: Path) -> dict[str, int]:
    from tokenizers import Tokenizer

    return dict(Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8")).get_vocab())
