"""Reads what a trainer saved beside a checkpoint, for `analysis.checkpoints` to compare. It needs no torch.

transformers' `Trainer` keeps its arguments in a pickle, which could run any code. Here every class and
function that it names is replaced by an empty one, so nothing is imported or called.
"""

import contextlib
import io
import json
import math
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from analysis.arms import Checkpoint, Saved
from analysis.records import read_record
from study.corpus.hub_copies import saved_file, saved_json
from study.reads import content_digest
from study.records import PRETRAIN_RECORD, digest, find_run
from study.starts import config_file, last_snapshot, lineage, tokenizer_folder, weights_digest
from study.tasks.pooling import declared_pooling

STATE = "trainer_state.json"
LARGEST_PICKLE = 2**20  # bytes; a Trainer's has about 5,000
DEEPEST_VALUE = 3
# What a run logs and where it saves change no weight. A manifest is shared, so it must hold no credential.
_NOT_OF_THE_RECIPE = re.compile(
    r"^(_|log(ging)?_|save_|hub_|push_|report_|trackio_|ddp_|do_|include_|dataloader_(?!drop)|pretraining\.lineage)"
    r"|(^|_)eval(uation)?(_|$)|(_dir|_path|token|_token_id|api_key|secret|password)$"
    r"|^(run_name|project|disable_tqdm|local_rank|resume_from_checkpoint|use_cache)$"
)
_PROGRESS = ("global_step", "best_global_step", "max_steps", "epoch")


def describe(name: str) -> Checkpoint:
    """A run of ours has its record in place of a trainer's files."""
    if run := find_run(name):
        settings = read_record(run / PRETRAIN_RECORD).settings
        return Checkpoint(name, lineage(name), {Saved.SETTINGS: _recipe(settings | {"model.init": None})})
    config, arguments = json.loads(config_file(name).read_bytes()), _arguments(name)
    state = _json(name, STATE)
    if not state and (last := last_snapshot(name)) and weights_digest(last) == weights_digest(name):
        state = _json(last, STATE)  # `save_model` leaves it out
    parts = {
        Saved.CONFIG: _recipe(config) | {"pooling": declared_pooling(name)[0]},
        Saved.TOKENIZER: _tokenizer(name),
        Saved.ARGUMENTS: _recipe(arguments),
        Saved.STATE: {key: _plain(state[key]) for key in _PROGRESS if key in state},
    }
    training = digest([parts[Saved.ARGUMENTS], str(arguments.get("output_dir"))]) if arguments else ""
    return Checkpoint(name, lineage(name), {part: found for part, found in parts.items() if found}, training)


def _json(name: str, file: str) -> dict[str, Any]:
    return content if isinstance(content := saved_json(name, file), dict) else {}


def _tokenizer(name: str) -> dict[str, Any]:
    """Its pieces, as a hash that does not depend on the kind of file, and how it prepares a text."""
    place = str(tokenizer_folder(Path(name)) or name)
    whole = _json(place, "tokenizer.json")
    pieces = whole.get("model", {}).get("vocab") or _json(place, "vocab.json")
    if not pieces and (lines := saved_file(place, "vocab.txt")):
        pieces = lines.read_text("utf-8", "replace").removesuffix("\n").split("\n")
    if not pieces:
        model = min(Path(place).glob("*.model"), default=None)  # SentencePiece's own file
        return {"vocabulary": f"a file hashed {content_digest(model)[:8]}"} if model else {}
    pieces = sorted(pieces, key=pieces.__getitem__) if isinstance(pieces, dict) else pieces
    steps: dict[str, Any] = {
        key: _plain(whole[key]) for key in ("normalizer", "pre_tokenizer") if key in whole
    }
    return {"vocabulary": f"{len(pieces):,} pieces hashed {digest(pieces)[:8]}"} | dict(_flat(steps))


class _Inert:
    """Stands in for whatever a pickle names. It keeps what it is given, and does nothing."""

    given: tuple[Any, ...] = ()

    def __init__(self, *given: Any) -> None:
        self.given = given


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return {"OrderedDict": dict, "set": list}.get(name) or type(name, (_Inert,), {})


def _arguments(name: str) -> dict[str, Any]:
    """The attributes of the saved `TrainingArguments`. There are none if they cannot be read."""
    if path := saved_file(name, "training_args.bin"):
        # A damaged archive or pickle fails in many ways.
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
            with archive.open(next(each for each in archive.namelist() if each.endswith("data.pkl"))) as file:
                saved = _InertUnpickler(io.BytesIO(file.read(LARGEST_PICKLE))).load()
            found = dict(saved if isinstance(saved, dict) else vars(saved))
            if processes := getattr(found.get("distributed_state"), "num_processes", 0):
                found["devices"] = processes * max(found.get("_n_gpu", 1), 1)  # they multiply the batch
            return found
    return _json(name, "training_args.json")


def _recipe(values: dict[str, Any]) -> dict[str, Any]:
    """The values that can change the weights. Objects other than an enum's members are left out."""
    plain = {key: _plain(each) for key, each in values.items() if not _is_object(each)}
    return {key: each for key, each in _flat(plain) if not _NOT_OF_THE_RECIPE.search(key)}


def _is_object(value: Any) -> bool:
    return isinstance(value, _Inert) and not value.given


def _plain(value: Any, depth: int = DEEPEST_VALUE) -> Any:
    """A value as JSON, without any folder of this machine."""
    if isinstance(value, _Inert) and value.given:
        value = value.given[-1]  # an enum's member is rebuilt from its value
    if isinstance(value, dict) and depth:
        return {str(key): _plain(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list | tuple) and depth:
        return [_plain(each, depth - 1) for each in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return PurePath(value).name if value.startswith("/") else value
    return value if value is None or isinstance(value, int) else type(value).__name__


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
