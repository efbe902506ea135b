"""study released: probe the released checkpoints, and write the manifest that puts them in the report."""

import argparse
import dataclasses
import logging
from typing import Any

from analysis.manifests import ListedModel, ReleasedManifest, as_json
from analysis.records import read_json, read_record
from study.cli.common import Output, add_settings, config_from, table
from study.config.schema import MINIMAL_PAIRS, Config
from study.errors import StudyError
from study.files.atomic import write_json
from study.records import manifest_path

EXAMPLE = "study released --set released.boundaries=100"
MANIFEST = manifest_path("released")
CAUTION = (
    "Released checkpoints differ in more than their objective: in text, training length, tokenizer and "
    "architecture. A gap between them is no ablation."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--if-enabled", action="store_true", help="follow released.enabled; when it is off, drop the manifest"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    enabled = config.released.enabled == "on" or (
        config.released.enabled == "auto" and config.scale != "demo"
    )
    if arguments.if_enabled and not enabled:
        _remove_manifest()
        return Output("The released checkpoints are not probed; set released.enabled=on.", {"enabled": False})
    if not config.released.models:
        raise StudyError("released.models is empty. Name a checkpoint, or set released.enabled=off.")
    probe = dataclasses.replace(config.probe, boundaries=config.released.boundaries)
    return _probe_all(dataclasses.replace(config, probe=probe))


def _remove_manifest() -> None:
    """The records stay. So does a sweep's manifest of the same name."""
    if MANIFEST.exists() and read_json(MANIFEST).get("kind") == "released":
        MANIFEST.unlink()
        logging.getLogger(__name__).warning("The released checkpoints leave the report; their records stay.")


def _probe_all(config: Config) -> Output:
    from study.corpus.prepare import prepare
    from study.launch.probing import ModelProbes, finished_shortcuts, require_pairs
    from study.probes.common_text import scored_on
    from study.probes.summary import cell, heads, minimal_pair_scores, score_rows, shortcut_scores

    corpus = prepare(config.corpus)
    shortcuts, name = finished_shortcuts(corpus, config).path, scored_on(corpus, config)[0].name
    require_pairs(read_record(shortcuts))
    listed, scored, lines = [], [], []
    for given in dict.fromkeys(config.released.models):
        probes = ModelProbes(given, corpus, config)
        pairs = probes.trained(MINIMAL_PAIRS).path if MINIMAL_PAIRS in config.probe.also else None
        record = read_record(path := probes.trained().path)
        model: dict[str, Any] = {"name": record.details["model"], "probe": path.as_posix()}
        listed.append(ListedModel(**model, minimal_pairs=pairs.as_posix() if pairs else None))
        found = minimal_pair_scores(read_record(pairs)) if pairs else None
        scored.append(model | heads(record) | {"minimal_pairs": found})
        if found:
            said = found["absent"] or f"{cell(found)}; word frequency {found['word_frequency']:.1f}"
            lines.append(f"{model['name']} on minimal pairs: {said}")
    manifest = ReleasedManifest(name="released", corpus=name, shortcuts=shortcuts.as_posix(), models=listed)
    write_json(MANIFEST, as_json(manifest), indent=1)
    floors = shortcut_scores(read_record(shortcuts))
    rows = {f"{model['name']}, {head} head": model[head] for model in scored for head in ("own", "refit")}
    text = [f"Accuracy on {name}, with 95% intervals", table(*score_rows(rows | floors)), *lines, CAUTION]
    return Output("\n".join(text), {"enabled": True, "corpus": name, "models": scored, "shortcuts": floors})
