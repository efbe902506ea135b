"""`study report`: tables, figures and the page, from run records alone."""

import argparse
import logging
from pathlib import Path

from study.cli.common import Command, Output

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "records",
        nargs="?",
        type=Path,
        metavar="RECORDS",
        help="the folder that holds manifests/ and runs/ (default: this one)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: RECORDS/report)")
    parser.add_argument(
        "--allow-confounded",
        action="store_true",
        help="compare arms that differ in more than their factor; their tables then carry a warning",
    )
    parser.add_argument(
        "--from-wandb", metavar="ENTITY/PROJECT", help="first download that project's records into RECORDS"
    )


def run(arguments: argparse.Namespace) -> Output:
    from analysis.choices import read_choices
    from analysis.report.build import write_report
    from study.files.text import read_text
    from study.files.yaml_files import read_yaml
    from study.launch.present import as_of_now
    from study.launch.soundness import withdraw_unsound

    records: Path = arguments.records or Path()
    out: Path = arguments.out or records / "report"
    if arguments.from_wandb:
        from study.tracking.wandb.download import download_records

        download_records(arguments.from_wandb, records)
    here = records.resolve() == Path.cwd().resolve()
    if here:
        withdraw_unsound()
    marked = as_of_now() if here else None
    choices = read_choices(records, read_yaml)
    report = write_report(records, out, arguments.allow_confounded, marked, read_text, choices)
    for why in report.refused.values():
        log.error("study: %s", why)
    page = str(out / "index.html")
    findings = [{"title": found.title, "sentences": found.sentences} for found in report.findings]
    views = [*report.leading, *(view for view in report.sections if view not in report.leading)]
    answers = [view.answer for view in views if view.answer]
    lists = [
        (each.question, [each.sentence, f"{each.floor} Limit: {each.limit}".strip()]) for each in answers
    ]
    lists.append(("Read with care", [*report.warnings, *report.read_with_care]))
    parts = ["\n  - ".join([title, *sentences]) for title, sentences in lists if sentences]
    text = "\n\n".join([*parts, f"The report is in {page}."])
    return Output(
        text,
        {"page": page, "findings": findings, "cautions": report.cautions, "refused": report.refused}
        | {"answers": [{"sweep": view.label, **_answer(view.answer)} for view in views if view.answer]},
        status=2 if report.refused else 0,
    )


def _answer(found: object) -> dict[str, str]:
    return {name: getattr(found, name) for name in ("question", "sentence", "floor", "limit")}


REPORT = Command("study report results --out /tmp/report", add_arguments, run)
