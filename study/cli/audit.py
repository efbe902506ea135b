"""study audit: how far a pair task can be solved without understanding, before any pretraining."""

import argparse
from typing import Any

from analysis.records import FORMAT_VERSION
from study import registry
from study.cli.common import Output, add_settings, config_from, positive, table
from study.config.pretraining import CONSTRUCTIONS
from study.config.resolve import read_overrides
from study.config.rules import is_paired
from study.config.schema import ProbeSettings
from study.errors import StudyError

EXAMPLE = "study audit --set input.construction=faithful --set input.format=sentence-pair"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", type=positive, metavar="N", help="score up to 2N pairs of each kind (default: probe.boundaries)"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    from study.corpus.prepare import prepare
    from study.probes.audit import audit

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
    corpus = prepare(config.corpus)
    count = arguments.n or config.probe.boundaries or ProbeSettings.boundaries
    entries = list(audit(corpus, config, constructions, kinds, count))
    if all("note" in entry for entry in entries):
        raise StudyError(f"The corpus gives no pairs to audit. {entries[0]['note']}")
    data = {"format_version": FORMAT_VERSION, "kind": "audit", "corpus": corpus.name}
    data |= {name: getattr(config.input, name) for name in ("format", "max_length", "paragraphs")}
    return Output(_text(data, entries), data | {"results": entries})


def _text(data: dict[str, Any], entries: list[dict[str, Any]]) -> str:
    from study.probes.shortcuts import SHORTCUTS
    from study.probes.summary import cell

    rows = [
        [
            *(
                entry["construction"],
                entry["negatives"],
                f"{entry['pairs']:,}",
                f"{entry['false_share']:.1f}%",
            ),
            *(cell(entry["shortcuts"][name]) for name in SHORTCUTS),
        ]
        for entry in entries
        if "note" not in entry
    ]
    lines = [
        f"Shortcuts on held-out {data['format']} rows of {data['corpus']}, at length {data['max_length']}: "
        "accuracy, with 95% intervals over documents",
        table(["construction", "negatives", "pairs", "false", *SHORTCUTS], rows),
        *(f"No {e['construction']} {e['negatives']} pairs: {e['note']}" for e in entries if "note" in e),
        "A pair head shows understanding only where it beats the best score of its row.",
    ]
    return "\n".join(lines)
