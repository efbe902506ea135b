"""XLNet's permutation LM, with two-stream attention and partial prediction.

The input keeps its tokens and their order. Targets are predicted one after another in a random order, each by
a query-stream slot that sees the context and the earlier targets but never its own token. XLNet's recurrence
and relative attention are factors of their own, and are left out.
"""

from study.formats.views import permuted_view
from study.objectives.base import Objective


class PermutationLM(Objective):
    view = staticmethod(permuted_view)
