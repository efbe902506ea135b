"""BERT's masked LM: targets are hidden in the input, and every token sees its whole row."""

from study.formats.views import masked_view
from study.objectives.base import Objective


class MaskedLM(Objective):
    view = staticmethod(masked_view)
