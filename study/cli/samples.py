"""study samples: print training examples exactly as the model gets them."""

import argparse
import itertools
import logging
from typing import Any

from analysis.records import GENERATED
from study.cli.common import Command, Output, add_settings, config_from, positive
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.objectives.samples import PLAIN_VIEWS, describe, samples

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=positive, default=4, help="how many examples (default: 4)")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    corpus = prepare(config.corpus)
    batches = Batches(config, corpus)
    if corpus.generated:
        log.info(GENERATED)
    for note in batches.notes():
        log.info(note)
    drawn = list(itertools.islice(samples(batches, _objective(config, corpus)), arguments.n))
    if arguments.json:
        return Output("", drawn, json_lines=True)
    return Output(
        "\n\n".join(f"Example {index}: {describe(each, corpus)}" for index, each in enumerate(drawn, 1))
    )


def _objective(config: Config, corpus: Corpus) -> Any:
    """The run's objective, or None if its samples can be shown without torch."""
    if config.objective.token in PLAIN_VIEWS:
        return None
    from study.training.pretrain import build_objective

    return build_objective(config, corpus)


SAMPLES = Command(
    "study samples -n 2 --set objective.token=plm --set input.max_length=32", add_arguments, run
)
