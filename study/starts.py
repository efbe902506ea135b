"""The weights that a run starts from, known by their content: a run of ours, a folder or a Hub name."""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from analysis.records import Record
from analysis.words import listed
from study.errors import StudyError
from study.reads import content_digest
from study.records import PRETRAIN_RECORD, brief_record, digest, find_run, has_weights

_SNAPSHOT = re.compile(r"checkpoint-(\d+)")  # as transformers' Trainer names them in its output folder
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")

_say_once = functools.cache(logging.getLogger(__name__).info)


def for_seed(init: str, seed: int) -> str:
    """The model that `model.init` names for a seed."""
    name = init.replace("{seed}", str(seed))
    if Path(name, "config.json").exists() or not (last := last_snapshot(name)):
        return name
    _say_once(f"{name} holds no model of its own, so its last snapshot, {Path(last).name}, is read.")
    return last


def last_snapshot(name: str) -> str | None:
    saved = (each.parent for each in Path(name).glob("checkpoint-*/config.json"))
    steps = {int(match[1]): str(folder) for folder in saved if (match := _SNAPSHOT.fullmatch(folder.name))}
    return steps[max(steps)] if steps else None


def require_folders(inits: Sequence[str], seeds: Sequence[int]) -> None:
    """Refuses a name that is missing where its fellows are folders, and would be looked for on the Hub."""
    named = {init: [Path(for_seed(init, seed)) for seed in seeds] for init in inits if init}
    homes = {path.parent for paths in named.values() for path in paths if path.exists()} - {Path()}
    for paths in named.values():
        lacking = {str(path): None for path in paths if not (path.exists() or find_run(str(path)))}
        if lacking and any(path.exists() or path.parent in homes for path in paths):
            raise StudyError(
                f"model.init: there is no folder {listed(lacking, 'or')}. Every arm needs a checkpoint for "
                "each seed that is listed under `seed`."
            )


def by_content(name: str) -> str:
    """A model's name without any path. It outlasts the weights of a run, which `study clean` may remove."""
    if not (run := name and find_run(name)):
        return f"folder with content {content_digest(Path(name))}" if name and Path(name).is_dir() else name
    record = _record(run)
    if record.details.get("withdrawn"):
        raise StudyError(f"model.init: {run} is known to be wrong: {record.details['error']}")
    renamed = run.resolve().name != record.run
    return f"run with content {weights_digest(name)}" if renamed and has_weights(run) else f"run {record.run}"


def weights_digest(name: str) -> str | None:
    """A hash of a model's weights alone, which copies share. None if they are not on this machine."""
    run = find_run(name)
    folder = run / "model" if run else Path(name) if Path(name).is_dir() else hub_snapshot(name)
    files = [*folder.glob("*.safetensors")] or [*folder.glob("*model*.bin")] if folder else []
    return digest(sorted(map(content_digest, files))) if files else None


def lineage(name: str) -> list[str]:
    """The digest of every checkpoint that a model descends from, the oldest first, and then its own."""
    earlier: list[str] = []
    if run := find_run(name):
        earlier = _record(run).details.get("started_from", [])
    else:  # an export of ours says which run it is
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            config = (Path(name) if Path(name).is_dir() else hub_snapshot(name) or Path(name)) / "config.json"
            earlier = list(map(str, json.loads(config.read_bytes())["pretraining"]["lineage"]))
    return [*earlier, weights_digest(name) or name]


def began_elsewhere(name: str) -> bool:
    """Whether a model is no run of ours, or one that goes back to a folder or a Hub name."""
    if not (run := find_run(name)):
        return True
    kind, _, earlier = (_record(run).settings.get("model.init") or "run").partition(" ")
    return kind != "run" or bool(find_run(earlier) and began_elsewhere(earlier))


def width_of(name: str) -> int:
    """A model's hidden size, without its weights or torch."""
    if run := find_run(name):
        record = _record(run)
        return int(record.details.get("width") or record.settings.get("model.hidden_size") or 0)
    values = json.loads(config_file(name).read_bytes())
    return next(
        (int(values[key]) for key in ("hidden_size", "dim", "d_model", "emb_dim") if key in values), 0
    )


def config_file(name: str) -> Path:
    """The config.json of a folder or a Hub name, which is fetched unless the Hub's cache has it."""
    from huggingface_hub import hf_hub_download

    folder = Path(name) if Path(name).exists() else hub_snapshot(name)
    try:
        path = folder / "config.json" if folder else Path(hf_hub_download(name, "config.json"))
        json.loads(path.read_bytes())
    except Exception as error:  # the Hub's client has many kinds
        raise StudyError(
            f"'{name}' is neither a finished run, nor a transformers folder or Hub name with a config.json: "
            f"{str(error).splitlines()[0]}"
        ) from error
    return path


def hub_snapshot(name: str) -> Path | None:
    """The folder in the Hub's cache from which this name was last loaded. It is named after its commit."""
    from huggingface_hub import try_to_load_from_cache

    with contextlib.suppress(ValueError):  # it is no Hub name, which whatever loads it says
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            return Path(config).parent
    return None


def require_weights(name: str) -> None:
    if (run := find_run(name)) and not has_weights(run):
        raise StudyError(
            f"model.init: {run} has no weights: it is unfinished, or only its records were kept."
        )


def tokenizer_of(name: str) -> str:
    """Where a model's tokenizer is. A run whose weights are gone still has it in the corpus that it read."""
    if not (run := find_run(name)):
        if not Path(name, "config.json").is_file():
            return name
        if not (folder := tokenizer_folder(Path(name))):
            raise StudyError(
                f"model.init: {name} was saved without a tokenizer. Set corpus.tokenizer to the folder or "
                "Hub name of the one that it was trained with."
            )
        return name if folder == Path(name) else str(folder)
    if not has_weights(run):
        wanted = _record(run).settings.get("corpus.tokenizer_digest")
        for folder in sorted(Path("corpora").glob("*/tokenizer")):
            if content_digest(folder) == wanted:
                return str(folder)
        require_weights(name)
    return str(run / "model" / "tokenizer")


def tokenizer_folder(model: Path) -> Path | None:
    """A model's folder if that holds a vocabulary. A trainer's snapshot may have it in the folder above."""
    places = [model, model.parent] if _SNAPSHOT.fullmatch(model.name) else [model]
    return next((each for each in places if any(any(each.glob(file)) for file in _VOCABULARIES)), None)


def _record(run: Path) -> Record:
    record = brief_record(run / PRETRAIN_RECORD)
    assert record
    return record
