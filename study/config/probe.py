"""Settings of the pair probes."""

from dataclasses import dataclass

from study.config.fields import setting
from study.config.pretraining import NEGATIVES, PARAGRAPHS

INTERVENTIONS = ("shuffle-words", "hide-shared")


@dataclass(frozen=True)
class ProbeSettings:
    boundaries: int = setting(
        2000, "Held-out sentence boundaries; each gives a true and a false pair. 0 skips probing.", minimum=0
    )
    negatives: tuple[str, ...] = setting(
        NEGATIVES, "The kinds of false pair that are scored. Fewer take less time.", choices=NEGATIVES
    )
    paragraphs: str = setting(
        "ignored", "As `input.paragraphs`, for the pairs that every arm is probed on.", choices=PARAGRAPHS
    )
    interventions: tuple[str, ...] = setting(
        (), "Changes to the probe's text that remove one cue.", choices=INTERVENTIONS
    )
