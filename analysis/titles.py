"""What an arm is called in a report, from its factor and its value, where the authors give it no title."""

from typing import Any

from analysis.arms import Factor

# A component's title is in the manifest. Those of the first release lack it, and could name only these.
_FIRST_RELEASE = {
    "objective.pair": {"nsp": "NSP", "sop": "SOP"},
    "objective.token": {"mlm": "masked LM", "plm": "permutation LM"},
}
_VALUES: dict[str, dict[Any, str]] = {
    "objective.pair": {"none": "no pair loss"},
    "model.embedding_size": {0: "full-width embeddings"},
    "model.sharing": {
        "none": "no sharing",
        "attention": "shared attention",
        "ffn": "shared feed-forward blocks",
        "all": "all layers shared",
    },
    "input.paragraphs": {
        "ignored": "pairs cut at any boundary",
        "between": "pairs cut between paragraphs",
        "within": "pairs cut within paragraphs",
    },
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
    "model.size": "size {}",
}


def level_name(factor: str, level: object) -> str:
    if factor == "train.tokens" and isinstance(level, int):
        return f"{level:,} tokens"
    if isinstance(level, list | tuple):
        level = ",".join(level)
    return (str(level).lower() if isinstance(level, bool) else str(level)) or "default"


def in_multiples(amount: float) -> str:
    """3M, but never rounded."""
    size, letter = next((pair for pair in _MULTIPLES if amount >= pair[0] and not amount % 100), (1, ""))
    return f"{amount / size:.10g}{letter}"


def level_title(factor: Factor, level: Any) -> str:
    """As it would stand inside a sentence."""
    name = level_name(factor.name, f"{level:.10g}" if isinstance(level, float) else level)
    if not isinstance(level, list | tuple) and level in _VALUES.get(factor.name, {}):
        return _VALUES[factor.name][level]
    if factor.name == "train.tokens" and isinstance(level, int):
        return f"{in_multiples(level)} tokens"
    title = factor.titles.get(name) or _FIRST_RELEASE.get(factor.name, {}).get(name, name)
    if title.replace(" ", "-") == name:
        title = name  # "random-document negatives"
    if factor.name in _PHRASES:
        return _PHRASES[factor.name].format(title)
    if isinstance(level, str | list | tuple):
        return title
    setting = "fine-tuning " * factor.name.startswith(("finetune.", "tasks."))
    setting += factor.name.rpartition(".")[2].replace("_", " ")
    return f"{setting} { ({True: 'on', False: 'off'}[level] if isinstance(level, bool) else title) }"
