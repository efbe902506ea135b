"""The commands that score held-out pairs.

`study probe` scores one model, beside an untrained encoder and the shortcuts. `study released` probes the
released checkpoints for the report. `study audit` scores the shortcuts on training's pairs, with no encoder.
"""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from analysis.records import FORMAT_VERSION, GENERATED, read_json, read_record
from analysis.sweeps import ListedModel, ReleasedManifest, as_json
from study import registry
from study.cli.common import Command, Output, add_settings, config_from, positive, table
from study.config.pretraining import CONSTRUCTIONS
from study.config.resolve import read_overrides, read_params
from study.config.rules import is_paired
from study.config.schema import INTERVENTIONS, MINIMAL_PAIRS, Config, ProbeSettings
from study.corpus.mixture import first_source
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.probing import ModelProbes, finished_shortcuts, require_pairs
from study.probes.common_text import scored_on
from study.probes.minimal_pairs import source_identity
from study.probes.summary import (
    cell,
    continuous_scores,
    heads,
    minimal_pair_scores,
    score_rows,
    scores_by_kind,
    shortcut_scores,
)
from study.records import manifest_path
from study.runs import config_for_model

_TOLD = ("model", "trained_on", "text", "caveats", "generated")
RELEASED_MANIFEST = manifest_path("released")
CAUTION = (
    "Released checkpoints differ in more than their objective: in text, training length, tokenizer and "
    "architecture. A gap between them is no ablation."
)

log = logging.getLogger(__name__)


def _probe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a transformers folder or a Hub name")
    parser.add_argument(
        "-n", type=positive, metavar="N", help="sentence boundaries to draw (default: probe.boundaries)"
    )
    parser.add_argument(
        "--intervention",
        action="extend",
        nargs="+",
        default=[],
        choices=INTERVENTIONS,
        help="also score the pairs with one cue removed; repeats",
    )
    parser.add_argument(
        "--minimal-pairs",
        metavar="PATH",
        help="also score a file, folder or Hub data set in BLiMP's layout; alone with probe.boundaries=0",
    )
    parser.add_argument(
        "--skip-untrained",
        action="store_true",
        help="leave out the untrained encoder, which doubles the time",
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run code that the model ships")
    add_settings(parser)


def _probe(arguments: argparse.Namespace) -> Output:
    params, overrides = read_params(), _overrides(arguments)
    config = config_for_model(arguments.model, params, overrides)
    others = [name for name in config.probe.also if name != MINIMAL_PAIRS]
    with_pairs = arguments.minimal_pairs is not None or MINIMAL_PAIRS in config.probe.also
    if arguments.minimal_pairs is not None:
        source_identity(arguments.minimal_pairs)  # a mistyped path should not wait for the corpus
        others = others if config.probe.boundaries else []
    if not (config.probe.boundaries or with_pairs or others):
        raise StudyError("probe.boundaries=0 leaves nothing to score. Give -n, or --minimal-pairs.")
    scored = [*others, MINIMAL_PAIRS] if with_pairs else others
    for key in (key for key in overrides if key.startswith("probes.") and key.split(".")[1] not in scored):
        log.warning("%s changes nothing, since probe.also does not ask for that probe.", key)
    corpus = prepare(config.corpus)
    probes = ModelProbes(arguments.model, corpus, config, trust_remote_code=arguments.trust_remote_code)
    data: dict[str, Any] = {"corpus": corpus.name, "minimal_pairs": None}
    if with_pairs:
        path = probes.trained(MINIMAL_PAIRS).path
        record = read_record(path)
        data |= {key: record.details.get(key) for key in ("model", "trained_on")}
        data |= {"minimal_pairs": minimal_pair_scores(record) | {"record": str(path)}, "record": str(path)}
    data |= _others(probes, others, arguments.skip_untrained)
    if config.probe.boundaries:
        data |= _pairs(probes, arguments.skip_untrained)
    return Output(_probe_text(data), data)


def _pairs(probes: ModelProbes, skip_untrained: bool) -> dict[str, Any]:
    """The pair probe's part of the output."""
    path = probes.trained().path
    record = read_record(path)
    require_pairs(record)
    untrained = None if skip_untrained else read_record(probes.untrained().path)
    return {
        **{key: record.details.get(key) for key in ("model", "trained_on", "own_head", "notes")},
        **heads(record),
        "continuous": continuous_scores(record),
        "untrained": scores_by_kind(untrained, "refit"),
        "shortcuts": shortcut_scores(read_record(finished_shortcuts(probes.corpus, probes.config).path)),
        "interventions": {
            name: heads(record, name) | {"untrained": scores_by_kind(untrained, "refit", name)}
            for name in probes.config.probe.interventions
        },
        "record": str(path),
    }


def _others(probes: ModelProbes, names: Sequence[str], skip_untrained: bool) -> dict[str, Any]:
    """The measures of `probe.also`, and what their records say beside them."""
    found: dict[str, Any] = {"measures": {}, "absent": {}, "text": None, "caveats": []}
    for probe in names:
        path = probes.trained(probe).path
        record = read_record(path)
        floors = {} if skip_untrained else read_record(probes.untrained(probe).path).measures
        for name, measure in record.measures.items():
            found["measures"][name] = {
                "value": measure.value,
                "unit": measure.unit,
                "untrained": floors[name].value if name in floors else None,
                "trivial": measure.trivial,
            }
        found["absent"] |= record.details.get("absent", {})
        found |= {key: value for key, value in record.details.items() if key in _TOLD} | {"record": str(path)}
    return found


def _overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {
        "probe.boundaries": arguments.n,
        "probe.interventions": tuple(arguments.intervention),
        f"probes.{MINIMAL_PAIRS}.source": arguments.minimal_pairs,
    }
    return read_overrides(arguments.set) | {key: value for key, value in flags.items() if value}


def _probe_text(data: dict[str, Any]) -> str:
    numbers = ("value", "untrained", "trivial")
    others = [
        [name, each["unit"], *("" if each[key] is None else f"{each[key]:.4g}" for key in numbers)]
        for name, each in data["measures"].items()
    ]
    lines = [
        data["model"] + (f", trained with {data['trained_on']}" if data.get("trained_on") else ""),
        *(_pair_lines(data) if "refit" in data else []),
        *([table(("measure", "unit", *numbers), others)] if others else []),
        *(f"{name} does not apply: {why}." for name, why in data["absent"].items()),
        *data["caveats"],
        *([GENERATED] if data.get("generated") else []),
        *(_minimal_pair_lines(data["minimal_pairs"], data["corpus"]) if data["minimal_pairs"] else []),
        f"Record: {data['record']}",
    ]
    return "\n".join(lines)


def _pair_lines(data: dict[str, Any]) -> list[str]:
    titles = {"own": "own head", "refit": "refitted head", "untrained": "untrained, refitted"}
    rows = {title: data[key] for key, title in titles.items() if data[key] or key == "own"}
    rows |= {f"shortcut: {name}": scores for name, scores in data["shortcuts"].items()}
    for name, changed in data["interventions"].items():
        rows |= {f"{name}: {title}": changed[key] for key, title in titles.items() if changed[key]}
    header, body = score_rows(rows)
    body.append(["boundaries", *(f"{data['refit'][kind]['boundaries']:,}" for kind in header[1:])])
    return [
        f"Its own head is {data['own_head']}.",
        f"Accuracy on held-out pairs of {data['text'] or data['corpus']}, with 95% intervals over documents:",
        table(header, body),
        *data["notes"],
    ]


def _minimal_pair_lines(found: dict[str, Any], corpus: str) -> list[str]:
    def row(name: str, of: dict[str, Any], accuracy: str) -> list[str]:
        return [name, f"{of['pairs']:,}", accuracy, f"{of['word_frequency']:.1f}", f"{of['margin']:.3f}"]

    if found["absent"]:
        return [f"Minimal pairs do not apply: {found['absent']}."]
    rows = [row(name, each, f"{each['accuracy']:.1f}") for name, each in found["paradigms"].items()]
    rows.append(row("all", found, cell(found)))
    return [
        f"Minimal pairs, scored as {found['scored_as']} by word-l2r, with a 95% interval over pairs:",
        table(("paradigm", "pairs", "accuracy", "word frequency", "margin"), rows),
        f"Ties, which are wrong: {found['ties']:,}. The floor takes its frequencies from {corpus}.",
    ]


# study released


def _released_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--if-enabled", action="store_true", help="follow released.enabled; when it is off, drop the manifest"
    )
    add_settings(parser)


def _released(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    enabled = {"on": True, "off": False, "auto": config.scale != "demo"}[config.released.enabled]
    if arguments.if_enabled and not enabled:
        _remove_manifest()
        return Output("The released checkpoints are not probed; set released.enabled=on.", {"enabled": False})
    if not config.released.models:
        raise StudyError("released.models is empty. Name a checkpoint, or set released.enabled=off.")
    probe = dataclasses.replace(config.probe, boundaries=config.released.boundaries)
    return _probe_all(dataclasses.replace(config, probe=probe))


def _remove_manifest() -> None:
    """Take the released checkpoints out of the report. Their records stay, as does a sweep of that name."""
    if RELEASED_MANIFEST.exists() and read_json(RELEASED_MANIFEST).get("kind") == "released":
        RELEASED_MANIFEST.unlink()
        log.warning("The released checkpoints leave the report; their records stay.")


def _probe_all(config: Config) -> Output:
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
    write_json(RELEASED_MANIFEST, as_json(manifest), indent=1)
    floors = shortcut_scores(read_record(shortcuts))
    rows = {f"{model['name']}, {head} head": model[head] for model in scored for head in ("own", "refit")}
    text = [f"Accuracy on {name}, with 95% intervals", table(*score_rows(rows | floors)), *lines, CAUTION]
    return Output("\n".join(text), {"enabled": True, "corpus": name, "models": scored, "shortcuts": floors})


# study audit


def _audit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", type=positive, metavar="N", help="score up to 2N pairs of each kind (default: probe.boundaries)"
    )
    add_settings(parser)


def _audit(arguments: argparse.Namespace) -> Output:
    from study.probes.shortcuts import audit

    config, given = config_from(arguments), read_overrides(arguments.set)
    if not is_paired(config.input.format):
        raise StudyError(
            f"input.format={config.input.format} has no pairs to audit. Use --set input.format=segment-pair."
        )
    one_construction = "input.construction" in given or config.input.paragraphs != "ignored"
    constructions = [config.input.construction] if one_construction else CONSTRUCTIONS
    chosen = "input.negatives" in given or given.get("objective.pair", "none") != "none"
    kinds = config.input.kinds if chosen else list(registry.entries(registry.NEGATIVE))
    if not kinds:
        raise StudyError("These rows are all true pairs, so there is nothing to audit.")
    corpus = first_source(prepare(config.corpus))
    count = arguments.n or config.probe.boundaries or ProbeSettings.boundaries
    entries = list(audit(corpus, config, constructions, kinds, count))
    if all("note" in entry for entry in entries):
        raise StudyError(f"The corpus gives no pairs to audit. {entries[0]['note']}")
    data = {"format_version": FORMAT_VERSION, "kind": "audit", "corpus": corpus.name}
    data |= {name: getattr(config.input, name) for name in ("format", "max_length", "paragraphs")}
    return Output(_audit_text(data, entries), data | {"results": entries})


def _audit_text(data: dict[str, Any], entries: list[dict[str, Any]]) -> str:
    names = next(entry["shortcuts"] for entry in entries if "note" not in entry)
    rows = [
        [entry["construction"], entry["negatives"], f"{entry['pairs']:,}", f"{entry['false_share']:.1f}%"]
        + [cell(entry["shortcuts"][name]) for name in names]
        for entry in entries
        if "note" not in entry
    ]
    lines = [
        f"Shortcuts on held-out {data['format']} rows of {data['corpus']}, at length {data['max_length']}: "
        "accuracy, with 95% intervals over documents",
        table(["construction", "negatives", "pairs", "false", *names], rows),
        *(f"No {e['construction']} {e['negatives']} pairs: {e['note']}" for e in entries if "note" in e),
        "A pair head shows understanding only where it beats the best score of its row.",
    ]
    return "\n".join(lines)


PROBE = Command(
    "study probe google/bert_uncased_L-2_H-128_A-2 -n 300 --intervention shuffle-words",
    _probe_arguments,
    _probe,
)
RELEASED = Command("study released --set released.boundaries=100", _released_arguments, _released)
AUDIT = Command(
    "study audit --set input.construction=faithful --set input.format=sentence-pair", _audit_arguments, _audit
)
