"""The probe that every run gets: does B follow A, against each kind of negative?

It scores the model's pretraining head, if it has one, and a linear probe of its frozen states.
"""

from typing import TYPE_CHECKING, Any

from study import registry
from study.probes.base import Probe
from study.probes.common_text import common_text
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
        common = common_text(self.corpus, self.config) if asked.source else None
        return super().defined_by() | {
            **(common.settings() if common else {}),
            "corpus.paragraph_digest": (common or self.corpus).paragraph_digest
            if asked.paragraphs != "ignored"
            else None,
            **({"probe.continuous": True} if asked.continuous else {}),
            "probe.boundaries": asked.boundaries,
            "probe.paragraphs": asked.paragraphs,
            "probe.negatives": [entry.recorded_name for entry in kinds],
            "probe.interventions": sorted(set(asked.interventions)),
            **{
                key: value
                for entry in kinds
                for key, value in entry.values(self.config.components).items()
                if key.rpartition(".")[2] not in entry.declared.training_only
            },
        }

    def run(self, model: "LoadedModel") -> StepResult:
        from study.probes.pair_heads import probe

        return probe(model, self.corpus, self.config)


PROBE = PairProbe
