"""Causal LM for the first steps and masked LM for the rest (Gisserot-Boukhlef et al., arXiv:2507.00994).

One schedule of the learning rate spans both stages, and the text comes in the order that masked LM's does.
"""

import numpy as np

from study.config.fields import setting
from study.formats.examples import Examples
from study.formats.views import View, causal_view, masked_view
from study.objectives.base import Objective


class CausalThenMasked(Objective):
    title = "causal-then-masked LM"
    place = 4
    needs = ("causal",)
    dense_share = "causal_share"
    also_changes = ("predicts every token while it is causal",)

    class Settings:
        causal_share: float = setting(0.25, "Share of the steps that are causal.", minimum=0.01, maximum=0.95)

    def targets(self, examples: Examples) -> np.ndarray:
        return examples.tokens.positions > 0 if self._is_causal(examples) else examples.is_target

    def view(self, examples: Examples) -> View:
        return causal_view(examples) if self._is_causal(examples) else masked_view(examples)

    def _is_causal(self, examples: Examples) -> bool:
        return examples.progress < self.settings.causal_share


OBJECTIVE = CausalThenMasked
