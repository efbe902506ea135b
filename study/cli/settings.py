"""study settings: every setting, with its value in this workspace; plugins' own included."""

import argparse
import textwrap

from study.cli.common import Command, Output, add_settings, config_from
from study.config.fields import about, spelling
from study.config.reference import every_field
from study.config.schema import values_of
from study.errors import StudyError, suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "word", nargs="?", default="", metavar="WORD", help="list only the names that hold it"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    values, fields = values_of(config_from(arguments)), every_field()
    listed = [
        {
            "setting": key,
            "value": values.get(key, field.default),
            "choices": list(about(field).listed),
            "help": about(field).help,
        }
        for key, field in fields.items()
        if spelling(arguments.word) in spelling(key)
    ]
    if not listed:
        raise StudyError(f"No setting's name holds '{arguments.word}'.{suggestion(arguments.word, fields)}")
    lines = []
    for each in listed:
        value = ", ".join(each["value"]) if isinstance(each["value"], tuple) else each["value"]
        takes = f" Takes {', '.join(each['choices'])}." if each["choices"] else ""
        lines += [
            f"{each['setting']} = {value}",
            *textwrap.wrap(each["help"] + takes, 96, initial_indent="    ", subsequent_indent="    "),
        ]
    return Output("\n".join(lines), listed)


SETTINGS = Command("study settings masking", add_arguments, run)
