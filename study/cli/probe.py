"""study probe: score one model on held-out pairs, beside an untrained encoder and the shortcuts."""

import argparse
from collections.abc import Sequence
from typing import Any

from analysis.records import read_record
from study.cli.common import Output, add_settings, positive, table
from study.config.resolve import read_overrides, read_params
from study.config.schema import INTERVENTIONS
from study.errors import StudyError
from study.launch.probing import ModelProbes, finished_shortcuts, require_pairs

EXAMPLE = "study probe google/bert_uncased_L-2_H-128_A-2 -n 300 --intervention shuffle-words"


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
        "--skip-untrained",
        action="store_true",
        help="leave out the untrained encoder, which doubles the time",
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run code that the model ships")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    from study.corpus.prepare import prepare
    from study.probes.summary import heads, scores_by_kind, shortcut_scores
    from study.runs import config_for_model

    config = config_for_model(arguments.model, read_params(), _overrides(arguments))
    if not config.probe.boundaries:
        raise StudyError("probe.boundaries=0 leaves nothing to score. Give -n.")
    corpus = prepare(config.corpus)
    probes = ModelProbes(arguments.model, corpus, config, trust_remote_code=arguments.trust_remote_code)
    path = probes.trained().path
    record = read_record(path)
    require_pairs(record)
    untrained = None if arguments.skip_untrained else read_record(probes.untrained().path)
    data = {
        **{key: record.details.get(key) for key in ("model", "trained_on", "own_head", "notes")},
        "corpus": corpus.name,
        **heads(record),
        "untrained": scores_by_kind(untrained, "refit"),
        "shortcuts": shortcut_scores(read_record(finished_shortcuts(corpus, config).path)),
        "interventions": {
            name: heads(record, name) | {"untrained": scores_by_kind(untrained, "refit", name)}
            for name in config.probe.interventions
        },
        "measures": _others(probes, config.probe.also, arguments.skip_untrained),
        "record": str(path),
    }
    return Output(_text(data), data)


def _others(probes: ModelProbes, names: Sequence[str], skip_untrained: bool) -> dict[str, Any]:
    """The measures of `probe.also`."""
    found = {}
    for probe in names:
        floors = {} if skip_untrained else read_record(probes.untrained(probe).path).measures
        for name, measure in read_record(probes.trained(probe).path).measures.items():
            untrained = floors[name].value if name in floors else None
            found[name] = {
                "value": measure.value,
                "unit": measure.unit,
                "untrained": untrained,
                "trivial": measure.trivial,
            }
    return found


def _overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {"probe.boundaries": arguments.n, "probe.interventions": tuple(arguments.intervention)}
    return read_overrides(arguments.set) | {key: value for key, value in flags.items() if value}


def _text(data: dict[str, Any]) -> str:
    from study.probes.summary import score_rows

    titles = {"own": "own head", "refit": "refitted head", "untrained": "untrained, refitted"}
    rows = {title: data[key] for key, title in titles.items() if data[key] or key == "own"}
    rows |= {f"shortcut: {name}": scores for name, scores in data["shortcuts"].items()}
    for name, changed in data["interventions"].items():
        rows |= {f"{name}: {title}": changed[key] for key, title in titles.items() if changed[key]}
    header, body = score_rows(rows)
    body.append(["boundaries", *(f"{data['refit'][kind]['boundaries']:,}" for kind in header[1:])])
    others = [
        [
            name,
            each["unit"],
            *("" if each[key] is None else f"{each[key]:.4g}" for key in ("value", "untrained", "trivial")),
        ]
        for name, each in data["measures"].items()
    ]
    lines = [
        f"{data['model']}, trained with {data['trained_on']}",
        f"Its own head is {data['own_head']}.",
        f"Accuracy on held-out pairs of {data['corpus']}, with 95% intervals over documents:",
        table(header, body),
        *data["notes"],
        *([table(("measure", "unit", "value", "untrained", "trivial"), others)] if others else []),
        f"Record: {data['record']}",
    ]
    return "\n".join(lines)
