"""XLNet's permutation LM, with two-stream attention and partial prediction.

The input keeps its tokens and their order. Masked LM's targets are predicted one after another in a random
order, each by a query-stream slot that sees the context and the earlier targets but never its own token.
XLNet's recurrence and relative attention are factors of their own, and are left out.
"""

from study.formats.examples import Examples
from study.formats.views import View, permuted_view
from study.objectives.base import Objective


class PermutationLM(Objective):
    title = "permutation LM"
    place = 2
    two_streams = True
    needs = ("two_streams", "causal")
    ignores = ("masking.shares",)

    def view(self, examples: Examples) -> View:
        return permuted_view(examples)


OBJECTIVE = PermutationLM
