"""The probe that every run gets: does B follow A, against each kind of negative?

It scores the model's own pair head, if it has one, and a linear head refitted to its frozen states.
"""

from typing import TYPE_CHECKING, Any

from study import registry
from study.probes.base import Probe
from study.records import StepResult

if TYPE_CHECKING:
    from study.model.loading import LoadedModel


class PairProbe(Probe):
    title = "pairs"

    def defined_by(self) -> dict[str, Any]:
        asked = self.config.probe
        kinds = [
            entry for entry in registry.entries(registry.NEGATIVE).values() if entry.name in asked.negatives
        ]
        return super().defined_by() | {
            "corpus.paragraph_digest": self.corpus.paragraph_digest
            if asked.paragraphs != "ignored"
            else None,
            "probe.boundaries": asked.boundaries,
            "probe.paragraphs": asked.paragraphs,
            "probe.negatives": [entry.recorded_name for entry in kinds],
            "probe.interventions": sorted(set(asked.interventions)),
            **{key: value for entry in kinds for key, value in entry.values(self.config.components).items()},
        }

    def run(self, model: "LoadedModel") -> StepResult:
        from study.probes.pair_heads import probe

        return probe(model, self.corpus, self.config)


PROBE = PairProbe
