"""How numbers, differences and verdicts are printed."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from analysis.contrasts import Contrast, absence, combine, mean_of
from analysis.measures import Spec
from analysis.report.document import CUT, Cell, slug
from analysis.stats.crossed import Estimate
from analysis.stats.set_metrics import CORRELATION
from analysis.sweeps import Arm, Scores

SCALES = {"points": (0.0, 100.0), "nats": (0.0, math.inf), CORRELATION: (-100.0, 100.0)}


def number(value: float, unit: str, *, signed: bool = False) -> str:
    digits = 1 if SCALES.get(unit, (0, 0))[1] == 100 else 3
    rounded = round(value, digits) + 0.0  # adding zero removes the sign of -0.0
    return f"{rounded:{'+' if signed and rounded else ''}.{digits}f}".replace("-", "−")


def bounds(found: Estimate, unit: str, *, signed: bool = False) -> tuple[float, float]:
    """The interval, cut at the ends of its scale. Few seeds that disagree can put it beyond them."""
    least, most = SCALES.get(unit, (-math.inf, math.inf))
    least, most = (least - most, most - least) if signed else (least, most)
    low, high = found.interval
    return (max(low, least), min(high, most)) if least <= found.mean <= most else (low, high)


def interval(found: Estimate, unit: str, *, signed: bool = False) -> str:
    ends = bounds(found, unit, signed=signed)
    return "[{}, {}]".format(*(number(end, unit, signed=signed) for end in ends)) + CUT * (
        ends != found.interval
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded_count(count: float) -> str:
    """1,502,310 as 1.5M."""
    count = float(f"{count:.2g}")  # first, or 999,900 would be 1000k
    size, letter = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= pair[0]), (1, ""))
    return f"{count / size:g}{letter}"


def listed(items: Iterable[object]) -> str:
    *first, last = [str(item) for item in items]
    return f"{', '.join(first)} and {last}" if first else last


def runs_link(arm: Arm) -> str:
    return f"#runs_{slug(arm.key)}"


def label(text: str, detail: str = "", arm: Arm | None = None) -> Cell:
    data = {"": text, "note": detail} if detail else None
    return Cell(text, detail, data, link=runs_link(arm) if arm else "")


def blank(why: str = "") -> Cell:
    return Cell(why, data={"": None, "note": why} if why else {"": None}, tone="absent")


def value_cell(value: float | None, unit: str = "points", arm: Arm | None = None, detail: str = "") -> Cell:
    if value is None:
        return blank()
    data = {"": value, "note": detail} if detail else {"": value}
    return Cell(number(value, unit), detail, data, runs_link(arm) if arm else "", tone="number")


def published_cell(value: float | None) -> Cell:
    """To as many decimals as the paper printed."""
    return blank() if value is None else Cell(str(value), data={"": value}, tone="published")


def estimate_cell(
    found: Estimate, unit: str, link: str, *, signed: bool = False, fixed: bool = False
) -> Cell:
    """`fixed` is for one given model or shortcut, whose interval need cover the examples alone."""
    text = number(found.mean, unit, signed=signed)
    if found.seeds == 1 and not (fixed and found.clusters > 1):
        return Cell(text, "", {"": found.mean}, link, tone="number")
    data = dict(zip(("", "low", "high"), (found.mean, *bounds(found, unit, signed=signed)), strict=True))
    return Cell(text, interval(found, unit, signed=signed), data, link, tone="number")


def scores_cell(scores: Scores, unit: str = "points", arm: Arm | None = None, *, fixed: bool = False) -> Cell:
    if found := combine([(1, scores)]):
        return estimate_cell(found, unit, runs_link(arm) if arm else "", fixed=fixed)
    return value_cell(mean_of(scores), unit, arm)


def score_cell(arm: Arm | None, spec: Spec) -> Cell:
    if arm is None:
        return blank("not run")
    scores = arm.scores(spec.name)
    return scores_cell(scores, spec.unit, arm) if scores else blank(absence(arm, spec).partition(":")[0])


def difference_cell(row: Contrast | None) -> Cell:
    if row is None or row.estimate is None:
        return blank()
    return estimate_cell(row.estimate, row.spec.unit, runs_link(row.arm), signed=True)


def verdict_cell(row: Contrast | None, absent: str = "not run") -> Cell:
    if row is None or row.verdict is None:
        return blank(absent)
    verdict = row.verdict
    data = {"": verdict.word, "reason": verdict.reason, "corrected p": verdict.p}
    return Cell(verdict.word, verdict.reason, data, tone=verdict.word.replace(" ", "-"))


def count_cell(count: int, text: str = "") -> Cell:
    return Cell(text or f"{count:,}", data={"": count}, tone="number")


def mean_detail(arm: Arm, name: str) -> float | None:
    values = [record.details.get(name) for record in arm.records("pretrain")]
    known = [value for value in values if isinstance(value, int | float)]
    return fmean(known) if known else None


TRAINING_FACTS = {
    "tokens": ("Tokens", ",.0f"),
    "predicted_tokens": ("Predicted", ",.0f"),
    "flops": ("FLOPs", ".2e"),
    "parameters": ("Parameters", ",.0f"),
    "tokens_per_row": ("Tokens per row", ".1f"),
    "padding_share": ("Padding", ".1%"),
    "cross_document_share": ("Rows that cross documents", ".1%"),
    "false_pair_share": ("False pairs", ".1%"),
}


def fact_cells(arm: Arm | None, names: Sequence[str]) -> list[Cell]:
    values = [mean_detail(arm, name) if arm else None for name in names]
    return [
        Cell(format(value, TRAINING_FACTS[name][1]), data={"": value}, link=runs_link(arm), tone="number")
        if arm and value is not None
        else blank()
        for name, value in zip(names, values, strict=True)
    ]
