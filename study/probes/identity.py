"""What defines a probe, apart from the model."""

from typing import Any

from study.config.pretraining import NEGATIVES
from study.config.schema import Config
from study.corpus.store import Corpus


def probe_settings(config: Config, corpus: Corpus) -> dict[str, Any]:
    by_paragraph = config.probe.paragraphs != "ignored"
    return {
        "corpus.digest": corpus.digest,
        "corpus.tokenizer_digest": corpus.tokenizer_digest,  # it decides how many sentences fill a segment
        "corpus.paragraph_digest": corpus.paragraph_digest if by_paragraph else None,
        "input.max_length": config.input.max_length,
        "probe.boundaries": config.probe.boundaries,
        "probe.paragraphs": config.probe.paragraphs,
        "probe.negatives": [kind for kind in NEGATIVES if kind in config.probe.negatives],
        "probe.interventions": sorted(set(config.probe.interventions)),
    }
