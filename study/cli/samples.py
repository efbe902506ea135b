import argparse
import itertools
import logging

from study.cli.common import Output, add_settings, config_from, positive
from study.corpus.prepare import prepare
from study.formats.batches import Batches
from study.formats.samples import describe, samples

EXAMPLE = "study samples -n 2 --set objective.token=plm --set input.max_length=32"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=positive, default=4, help="how many examples (default: 4)")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    corpus = prepare(config.corpus)
    batches = Batches(config, corpus)
    for note in batches.format.notes():
        log.info(note)
    drawn = list(itertools.islice(samples(batches), arguments.n))
    if arguments.json:
        return Output("", drawn, json_lines=True)
    return Output(
        "\n\n".join(f"Example {index}: {describe(each, corpus)}" for index, each in enumerate(drawn, 1))
    )
