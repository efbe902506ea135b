"""BERT's masked LM: the targets are hidden in the input, and every token sees its whole row.

`masking.` says which tokens are targets and what stands in their place. Each is predicted from its own
position, independently of the others. The price: only about 15% of the tokens give a loss, and the encoder
is trained on a [MASK] that no task will show it.
"""

from study.formats.examples import Examples
from study.formats.views import View, masked_view
from study.objectives.base import Objective


class MaskedLM(Objective):
    title = "masked LM"
    place = 1

    def view(self, examples: Examples) -> View:
        return masked_view(examples)


OBJECTIVE = MaskedLM
