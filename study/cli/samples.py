import argparse
import itertools
import logging
from typing import Any

from analysis.records import GENERATED
from study import registry
from study.cli.common import Output, add_settings, config_from, positive
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.objectives.samples import describe, samples

EXAMPLE = "study samples -n 2 --set objective.token=plm --set input.max_length=32"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=positive, default=4, help="how many examples (default: 4)")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    corpus = prepare(config.corpus)
    batches = Batches(config, corpus)
    for note in [GENERATED] * corpus.generated + list(batches.format.notes()):
        log.info(note)
    drawn = list(itertools.islice(samples(batches, _objective(config, corpus)), arguments.n))
    if arguments.json:
        return Output("", drawn, json_lines=True)
    return Output(
        "\n\n".join(f"Example {index}: {describe(each, corpus)}" for index, each in enumerate(drawn, 1))
    )


def _objective(config: Config, corpus: Corpus) -> Any:
    entry = registry.get(registry.TOKEN, config.objective.token)
    if not entry.is_plugin:
        return entry.declared.without_weights(config)
    from study.training.pretrain import build_objective  # its view may need what its `__init__` sets

    return build_objective(config, corpus)
