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
    from analysis.caveats import Concern, texts
    from analysis.choices import read_choices
    from analysis.report.build import write_report
    from analysis.report.next_steps import open_questions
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
    views = [*report.leading, *(view for view in report.sections if view not in report.leading)]
    answers = {view.label: view.answer for view in views if view.answer}
    to_run = [each for each in open_questions(report.results, report.evidence) if each.seeds]
    lists = [(answer.question, answer.lines) for answer in answers.values()]
    lists.append(("What to run next", list({each.command: each.advice for each in to_run}.values())))
    lists.append(("Read with care", texts(report.caveats, Concern.LEFT_OUT, Concern.UNUSED_CHOICE)))
    parts = ["\n  - ".join([title, *sentences]) for title, sentences in lists if sentences]
    data = {
        "page": page,
        "answers": [
            {"sweep": name, **_fields(answer, "question", "sentence", "floor", "limit")}
            for name, answer in answers.items()
        ],
        "next": [_fields(each, "title", "further_seeds", "seconds", "command") for each in to_run],
        "findings": [_fields(view, "title", "sentences") for view in report.findings],
        "cautions": report.cautions,
        "refused": report.refused,
    }
    return Output("\n\n".join([*parts, f"The report is in {page}."]), data, status=2 if report.refused else 0)


def _fields(found: object, *names: str) -> dict[str, object]:
    return {name: getattr(found, name) for name in names}


REPORT = Command("study report results --out /tmp/report", add_arguments, run)
