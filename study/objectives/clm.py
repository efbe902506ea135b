"""Causal LM, as GPT's: a token sees only those before it, and every token after [CLS] is predicted.

Probes with a refitted head, and fine-tuning, give the encoder full attention, as they do for every arm.
"""

import numpy as np

from study.formats.examples import Examples
from study.formats.views import View, causal_view
from study.objectives.base import Objective


class CausalLM(Objective):
    title = "causal LM"
    place = 3
    causal = True
    needs = ("causal",)
    dense_share = 1.0
    ignores = ("masking.",)
    also_changes = ("predicts every token, not a share of them", "never attends to the right")

    def targets(self, examples: Examples) -> np.ndarray:
        return examples.tokens.positions > 0

    def view(self, examples: Examples) -> View:
        return causal_view(examples)


OBJECTIVE = CausalLM
