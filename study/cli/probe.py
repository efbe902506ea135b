"""study probe: score one model on held-out pairs, beside an untrained encoder and the shortcuts."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from analysis.records import GENERATED, read_record
from study.cli.common import Output, add_settings, positive, table
from study.config.resolve import read_overrides, read_params
from study.config.schema import INTERVENTIONS, MINIMAL_PAIRS
from study.errors import StudyError
from study.launch.probing import ModelProbes, finished_shortcuts, require_pairs

EXAMPLE = "study probe google/bert_uncased_L-2_H-128_A-2 -n 300 --intervention shuffle-words"
_TOLD = ("model", "trained_on", "text", "caveats", "generated")

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(arguments: argparse.Namespace) -> Output:
    from study.corpus.prepare import prepare
    from study.probes.pair_files import source_identity
    from study.probes.summary import minimal_pair_scores
    from study.runs import config_for_model

    params, overrides = read_params(), _overrides(arguments)
    config = config_for_model(arguments.model, params, overrides)
    others = [name for name in config.probe.also if name != MINIMAL_PAIRS]
    with_pairs = arguments.minimal_pairs is not None or MINIMAL_PAIRS in config.probe.also
    if arguments.minimal_pairs is not None:
        source_identity(arguments.minimal_pairs)  # a mistyped path should not wait for the corpus
        others *= bool(config.probe.boundaries)
    if not (config.probe.boundaries or with_pairs or others):
        raise StudyError("probe.boundaries=0 leaves nothing to score. Give -n, or --minimal-pairs.")
    scored = {*others, *[MINIMAL_PAIRS] * with_pairs}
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
    return Output(_text(data), data)


def _pairs(probes: ModelProbes, skip_untrained: bool) -> dict[str, Any]:
    from study.probes.summary import continuous_scores, heads, scores_by_kind, shortcut_scores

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


def _text(data: dict[str, Any]) -> str:
    others = [
        [
            name,
            each["unit"],
            *("" if each[key] is None else f"{each[key]:.4g}" for key in ("value", "untrained", "trivial")),
        ]
        for name, each in data["measures"].items()
    ]
    lines = [
        data["model"] + (f", trained with {data['trained_on']}" if data.get("trained_on") else ""),
        *(_pair_lines(data) if "refit" in data else []),
        *([table(("measure", "unit", "value", "untrained", "trivial"), others)] if others else []),
        *(f"{name} does not apply: {why}." for name, why in data["absent"].items()),
        *data["caveats"],
        *[GENERATED] * bool(data.get("generated")),
        *(_minimal_pair_lines(data["minimal_pairs"], data["corpus"]) if data["minimal_pairs"] else []),
        f"Record: {data['record']}",
    ]
    return "\n".join(lines)


def _pair_lines(data: dict[str, Any]) -> list[str]:
    from study.probes.summary import score_rows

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
    from study.probes.summary import cell

    if found["absent"]:
        return [f"Minimal pairs do not apply: {found['absent']}."]
    rows = [
        [
            name,
            f"{each['pairs']:,}",
            f"{each['accuracy']:.1f}",
            f"{each['word_frequency']:.1f}",
            f"{each['margin']:.3f}",
        ]
        for name, each in found["paradigms"].items()
    ]
    rows.append(
        [
            "all",
            f"{found['pairs']:,}",
            cell(found),
            f"{found['word_frequency']:.1f}",
            f"{found['margin']:.3f}",
        ]
    )
    return [
        f"Minimal pairs, scored as {found['scored_as']} by word-l2r, with a 95% interval over pairs:",
        table(("paradigm", "pairs", "accuracy", "word frequency", "margin"), rows),
        f"Ties, which are wrong: {found['ties']:,}. The floor takes its frequencies from {corpus}.",
    ]
