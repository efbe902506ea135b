"""How numbers, lists and a factor's levels are put in words."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from analysis.stats.set_metrics import CORRELATION

if TYPE_CHECKING:  # an arm takes its title from here
    from analysis.arms import Factor
    from analysis.stats.crossed import Estimate

CHANGE, NO_CHANGE = "change", "none"  # a factor whose values each change one setting, as model.ffn=gelu does
CUT = "†"  # marks an interval that is cut at the end of its scale
SCALES = {"points": (0.0, 100.0), "nats": (0.0, math.inf), CORRELATION: (-100.0, 100.0)}
_VALUES: dict[str, dict[Any, str]] = {
    CHANGE: {NO_CHANGE: "the base recipe"},
    "masking.final_rate": {0: "a constant masking rate"},
    "model.bias": {True: "biases", False: "no biases"},
    "model.norm": {"layer": "LayerNorm", "rms": "RMSNorm"},
    "model.window": {0: "full attention"},
    "model.global_every": {0: "no global layer"},
    "model.ffn": {
        name.lower(): f"a {name} feed-forward block" for name in ("ReLU", "GELU", "GeGLU", "SwiGLU")
    },
    "train.optimizer": {"adamw": "AdamW", "muon": "Muon"},
    "objective.pair": {
        "none": "no pair loss",
        "contrastive": "a contrastive loss",
        "three-way": "three-way order",
    },
    "input.negatives": {"none": "no negatives of its own"},
    "input.segments": {"apart": "A and B in separate rows", "together": "A and B in one row"},
    "model.embedding_size": {0: "full-width embeddings"},
    "model.sharing": {
        "none": "no sharing",
        "attention": "shared attention",
        "ffn": "shared feed-forward blocks",
        "all": "sharing all layers",
    },
    "input.paragraphs": {
        "ignored": "pairs cut at any boundary",
        "between": "pairs cut between paragraphs",
        "within": "pairs cut within paragraphs",
    },
}
_FACTORS = {
    "objective.pair": "pair loss",
    "objective.token": "token objective",
    "input.paragraphs": "where pairs are cut",
    "input.negatives": "kind of negative",
    "model.sharing": "weight sharing",
    "model.init": "checkpoint",
    "train.tokens": "training budget",
    "train.flops": "training budget",
}
_MULTIPLES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
_PHRASES = {
    "input.negatives": "{} negatives",
    "input.format": "{} rows",
    "input.construction": "the {} construction",
    "input.max_length": "rows of {} tokens",
    "masking.unit": "{} masking",
    "masking.schedule": "{} masking",
    "masking.rate": "masking rate {}",
    "model.embedding_size": "embeddings of width {}",
    "masking.final_rate": "a masking rate that moves to {}",
    "model.size": "size {}",
    "model.shape": "the {} shape",
    "model.norm_position": "{}-norm",
    "model.positions": "{} positions",
    "model.window": "a window of ±{}",
    "model.global_every": "a global layer in every {}",
    "train.decay_shape": "{} decay",
    "train.mix": "the mix {}",
}


def capitalised(text: str) -> str:
    """Starts a sentence. A name such as mLM, α or model.ffn stays as it was typed."""
    return text[0].upper() + text[1:] if re.match(r"[a-z][a-z-]*[,:.]?( |$)", text) else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], joint: str = "and") -> str:
    *first, last = [str(item) for item in items]
    return f"{', '.join(first)} {joint} {last}" if first else last


def joined(*parts: str, by: str = "; ") -> str:
    """Joins the parts that are not empty."""
    return by.join(filter(None, parts))


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def rounded_count(count: float) -> str:
    """Writes 1,502,310 as 1.5M."""
    return in_multiples(float(f"{count:.2g}"))


def in_multiples(amount: float) -> str:
    """Writes 3,000,000 as 3M, and never rounds."""
    size, letter = next((pair for pair in _MULTIPLES if amount >= pair[0] and not amount % 100), (1, ""))
    return f"{amount / size:.10g}{letter}"


def scientific(amount: float, digits: int = 3) -> str:
    """Writes a count of FLOPs, such as 1.5e12."""
    return f"{amount:.{digits}g}".replace("e+", "e")


def number(value: float, unit: str, *, signed: bool = False) -> str:
    digits = 1 if SCALES.get(unit, (0, 0))[1] == 100 else 3
    rounded = round(value, digits) + 0.0  # adding zero removes the sign of -0.0
    return f"{rounded:{'+' if signed and rounded else ''}.{digits}f}".replace("-", "−")


def bounds(found: "Estimate", unit: str, *, signed: bool = False) -> tuple[float, float]:
    """The interval, cut at the ends of its scale. Few seeds that disagree can put it beyond them."""
    least, most = SCALES.get(unit, (-math.inf, math.inf))
    least, most = (least - most, most - least) if signed else (least, most)
    low, high = found.interval
    return (max(low, least), min(high, most)) if least <= found.mean <= most else (low, high)


def interval(found: "Estimate", unit: str, *, signed: bool = False, if_cut: str = CUT) -> str:
    ends = bounds(found, unit, signed=signed)
    low, high = (number(end, unit, signed=signed) for end in ends)
    marks = ("" if ends == found.interval else if_cut) + (" over examples" if found.over_examples else "")
    return f"[{low}, {high}]{marks}"


def confidence(found: "Estimate") -> str:
    """The level of an interval, which is higher where a sweep looks after each stage."""
    from analysis.stats.crossed import ALPHA  # it needs scipy, which a GPU host may lack

    return percent(round(1 - ALPHA * found.error_share, 4 if found.error_share < 0.1 else 3))


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    amount = seconds / size
    return f"{amount:,.0f} {unit}" if amount >= 9.95 else f"{amount:.2g} {unit}"


def difference_in_words(found: "Estimate", unit: str, if_cut: str = ", cut at the end of the scale") -> str:
    """A difference with its interval, as a sentence or a figure gives it."""
    size = number(found.mean, unit, signed=True)
    return f"{size} {interval(found, unit, signed=True, if_cut=if_cut)}" if found.has_interval else size


def factor_title(factor: str) -> str:
    """A setting, as a heading names it."""
    return _FACTORS.get(factor) or re.sub(r"^(model|input|corpus|train)\.|[._]", " ", factor).strip()


def level_name(factor: str, level: object) -> str:
    """A factor's value, as it stands in an arm's name."""
    if factor == "train.tokens" and isinstance(level, int):
        return f"{level:,} tokens"
    if isinstance(level, list | tuple):
        level = ",".join(level)
    return (str(level).lower() if isinstance(level, bool) else str(level)) or "default"


def level_title(factor: "Factor", level: Any) -> str:
    """A factor's value, as it would stand inside a sentence."""
    if factor.name == CHANGE and "=" in level:
        key, value = level.split("=", 1)
        with suppress(ValueError):
            value = json.loads(value)
        title = level_title(replace(factor, name=key), value)
        return str(level) if title == value else title  # a bare value would not say what changes
    name = level_name(factor.name, f"{level:.10g}" if isinstance(level, float) else level)
    if not isinstance(level, list | tuple) and level in _VALUES.get(factor.name, {}):
        return _VALUES[factor.name][level]
    if factor.name == "train.tokens" and isinstance(level, int):
        return f"{in_multiples(level)} tokens"
    if factor.name == "train.flops":
        return f"{scientific(level, 6)} FLOPs"
    title = factor.titles.get(name) or name
    if title.replace(" ", "-") == name:
        title = name  # "random-document negatives"
    if factor.name in _PHRASES:
        return _PHRASES[factor.name].format(title)
    if isinstance(level, str | list | tuple):
        return title
    if isinstance(level, bool):
        title = "on" if level else "off"
    said = f"{factor.name.rpartition('.')[2].replace('_', ' ')} {title}"
    return f"fine-tuning {said}" if factor.name.startswith(("finetune.", "tasks.")) else said
