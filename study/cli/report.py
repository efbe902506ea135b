"""`study report`: tables, figures and the page, from run records alone."""

import argparse
import logging
from pathlib import Path

from study.cli.common import Output

EXAMPLE = "study report results --out /tmp/report"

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
    from analysis.report.build import write_report
    from study.files.text import read_text
    from study.launch.launches import outdated
    from study.launch.manifest import mark_reported

    records: Path = arguments.records or Path()
    out: Path = arguments.out or records / "report"
    if arguments.from_wandb:
        from study.tracking.wandb.download import download_records

        download_records(arguments.from_wandb, records)
    here = records.resolve() == Path.cwd().resolve()
    changed = {name: cause for name, (cause, _) in outdated().items()} if here else {}
    report = write_report(records, out, arguments.allow_confounded, changed, read_text)
    if here:
        mark_reported(records)
    for why in report.refused.values():
        log.error("study: %s", why)
    page = str(out / "index.html")
    findings = [{"title": found.title, "sentences": found.sentences} for found in report.findings]
    lists = [(found.title, found.sentences) for found in report.findings] + [
        ("Read with care", report.cautions)
    ]
    parts = ["\n  - ".join([title, *sentences]) for title, sentences in lists if sentences]
    text = "\n\n".join([*parts, f"The report is in {page}."])
    return Output(
        text,
        {"page": page, "findings": findings, "cautions": report.cautions, "refused": report.refused},
        status=2 if report.refused else 0,
    )
