"""What a probe is: measures of a frozen encoder. Each says what it is, so the report can tabulate any.

Every command that plans a run reads a probe's file, so import torch inside `measure` if you need it.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

from analysis.records import Measure
from study import registry
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.records import StepResult, digest

if TYPE_CHECKING:
    from study.model.loading import LoadedModel

__all__ = ["Measure", "Probe"]


class Probe(registry.Component):
    """A plugin writes `measure`. A probe with more to record than measures writes `run` instead."""

    def __init__(self, entry: registry.Entry, config: Config, corpus: Corpus) -> None:
        self.name, self.config, self.corpus = entry.name, config, corpus
        self.settings, self._entry = entry.settings(config.components), entry

    def measure(self, model: "LoadedModel") -> dict[str, Measure]:
        """Each example's score, by the name of the measure. The examples must be the same for every model."""
        raise StudyError(f"the probe {self.name} needs a method `measure`.")

    def defined_by(self) -> dict[str, Any]:
        """All that its scores depend on, apart from the model and its own code."""
        return {
            "corpus.digest": self.corpus.digest,
            "corpus.tokenizer_digest": self.corpus.tokenizer_digest,
            "input.max_length": self.config.input.max_length,
            **self._entry.values(self.config.components),
        }

    @staticmethod
    def hub_commits(settings: Any) -> dict[str, str | None]:
        """The commit of each Hub data set that it reads, which is None until the workspace has pinned one."""
        return {}

    def check(self) -> None:
        """Raise a StudyError for bad input, before anything is trained."""

    def run(self, model: "LoadedModel") -> StepResult:
        """Score a model, for its record."""
        found = self.measure(model)
        if not (isinstance(found, dict) and found and all(isinstance(m, Measure) for m in found.values())):
            raise StudyError(f"{self._entry.path}: `measure` must return a dict of names to Measures.")
        measures = {
            f"{self.name}/{name}": dataclasses.replace(
                each, examples=each.examples or digest([self.defined_by(), name, each.clusters.tolist()])
            )
            for name, each in found.items()
        }
        return StepResult(measures, {"model": model.name, "title": self._entry.title})


def make_probe(name: str, config: Config, corpus: Corpus) -> Probe:
    entry = registry.get(registry.PROBE, name)
    return entry.load()(entry, config, corpus)
