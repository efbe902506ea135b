"""Brings what an earlier release stored up to today's form. No other module knows an older one.

A migration works on the content as it is read and never writes, so originals stay as they are and read-only
folders open. Format version 1 has gained fields since its first release, and a file's fields show its age.
"""

from typing import Any

from analysis.absent import FILLED_IN, GOES_WITH, parts_of_its_shape

Content = dict[str, Any]


def migrate(content: Content) -> Content:
    """Any of our JSON files, in today's form."""
    if content.get("kind") == "sweep":
        return _manifest(content)
    if "measures" in content and isinstance(content.get("settings"), dict):
        return _record(content)
    if {"special", "tokenizer_digest"} <= content.keys() and isinstance(content.get("summary"), dict):
        return _corpus(content)
    return content


def checkpoint(state: Content) -> Content:
    """A training checkpoint, with the running sums of its losses by name. They used to go by position."""
    if "momenta" in (old := state.get("optimizer", {})):  # one class held both AdamW's state and Muon's
        muon = {at: {"momentum": each} for at, each in enumerate(old["momenta"])}
        optimizers = [{"state": old["state"]}, *([{"state": muon}] if muon else [])]
        state = state | {"optimizer": old | {"optimizers": optimizers, "groups": []}}
    if "window" not in state:
        return state
    averaged_over = {"token_loss": "predicted_tokens"}
    if any(name.startswith("pair_head.") for name in state["network"]):
        averaged_over |= {"pair_loss": "rows", "pair_accuracy": "rows"}
    sums = {name: state["sums"][at] for at, name in enumerate(averaged_over)}
    counts = {name: state["window"].get(unit, 0) for name, unit in averaged_over.items()}
    kept = {key: value for key, value in state.items() if key != "window"}
    return kept | {"sums": sums, "counts": counts, "objective": {}}


def network(description: Content) -> Content:
    """A saved model's network.json, with the facts that once held for every model."""
    return {"token_head": True, "weights_sha256": None, "pair_setup": None, "own_attention": []} | description


def _record(record: Content) -> Content:
    """Give a pretraining the settings that did not exist yet. None applies to an untrained encoder."""
    settings = record["settings"]
    if "train.tokens" not in settings:
        return record
    implied = parts_of_its_shape(settings) | {
        key: value if settings.get(GOES_WITH.get(key, "train.tokens")) else None
        for key, value in FILLED_IN.items()
    }
    record = record | {"settings": settings | {key: implied[key] for key in implied if key not in settings}}
    return withdrawn(record, fault) if (fault := _fault(record)) else record


def _fault(pretraining: Content) -> str:
    """What a pretraining is known to have got wrong, given the release that made it."""
    settings, details, provenance = (
        pretraining["settings"],
        pretraining.get("details"),
        pretraining.get("provenance"),
    )
    if pretraining.get("status") != "complete" or not (
        isinstance(details, dict) and isinstance(provenance, dict)
    ):
        return ""
    first_release = "source" not in provenance
    projected = settings.get("model.embedding_size") or "albert" in str(details.get("init")).lower()
    if first_release and projected and details.get("precision") == "bf16":
        return "with a narrow embedding, the release that made it kept the residual stream in bf16"
    return ""


def withdrawn(record: Content, reason: str) -> Content:
    """A finished record as one that failed. It keeps its scores, and nothing uses them."""
    return record | {"status": "failed", "details": record["details"] | {"error": reason, "withdrawn": True}}


def _corpus(corpus: Content) -> Content:
    """Say whether a store's text is confirmed to be what its source reads as today.

    The first release misread shards, scripts without spaces and most encodings; the second, some encodings.
    Neither looked for separators, a web archive's headers or a column of splits.
    """
    corpus = {"marks_sought": False} | corpus
    if "confirmed" in corpus:
        return corpus
    summary = {"lost": None, "assumed": []} | corpus["summary"]
    guessed = any(note.startswith("The encoding is") for note in summary["assumed"])  # stored only in words
    kept = {key: value for key, value in corpus.items() if key != "reader_revision"}
    return (
        {"cut_from_running_text": False, "topic_strength": None, "checksums": {}}
        | kept
        | {"summary": summary, "confirmed": corpus.get("reader_revision") == 2 and not guessed}
    )


def _manifest(manifest: Content) -> Content:
    """Give a sweep the defaults that it was launched with, and its components their titles."""
    factors = manifest.get("factors")
    if not (isinstance(factors, list) and all(isinstance(factor, dict) for factor in factors)):
        return manifest  # its reader names the damage
    defaults = _unrecorded_defaults(manifest.get("scale"))
    if any("titles" not in factor for factor in factors):  # the first release, which had only an exact search
        defaults["settings"] = defaults["settings"] | {"negatives.similar-document.search": "exact"}
    return {"defaults": defaults} | manifest | {"factors": [_titled(_with_parts(each)) for each in factors]}


def _with_parts(factor: Content) -> Content:
    """A factor that changed the shape, with the parts in which the first two shapes differ."""
    if factor.get("settings") != ["model.shape"] or factor.get("values") not in _FIRST_SHAPES:
        return factor
    return factor | {"settings": ["model.ffn", "model.norm_position", "model.positions", "model.shape"]}


def _titled(factor: Content) -> Content:
    known, values = _FIRST_TITLES.get(str(factor.get("name")), {}), factor.get("values")
    if factor.get("titles") or not isinstance(values, list):
        return factor
    return factor | {"titles": {name: title for name, title in known.items() if name in values}}


_FIRST_SHAPES = (["compact", "classic"], ["classic", "compact"])
_FIRST_TITLES = {
    "objective.pair": {"nsp": "NSP", "sop": "SOP"},
    "objective.token": {"mlm": "masked LM", "plm": "permutation LM"},
}


def _unrecorded_defaults(scale: object) -> Content:
    """The defaults in force until manifests began to hold them, as `study.config.defaults` notes them."""
    return {
        "settings": _SETTINGS.get(str(scale), {}),
        "continued": {"train.optimizer": "adamw", "train.learning_rate": 1e-4},
        "across_rows": {"train.pair_groups": 8 if scale == "base" else 1},
        "recipes": _BASE_RECIPES if scale == "base" else _SMALL_RECIPES,
    }


_TASKS = ["sst2", "mnli", "squad1", "squad2", "race"]
_SETTINGS: dict[str, Content] = {
    "demo": {"finetune.tasks": ["rotten-tomatoes"]},
    "small": {
        "model.layers": 4,
        "train.tokens": 12_000_000,
        "train.tokens_per_step": 6000,
        "train.warmup": 0.02,
        "objective.pair_weight": 1.0,
        "finetune.tasks": _TASKS,
    },
    "base": {
        "corpus.vocab_size": 30_000,
        "corpus.held_out": 0.001,
        "input.max_length": 512,
        "objective.pair_weight": 1.0,
        "model.shape": "classic",
        "model.layers": 12,
        "model.hidden_size": 768,
        "model.heads": 12,
        "model.pair_head": "cls",
        "model.dropout": 0.1,
        "train.tokens": 131_072_000_000,
        "train.tokens_per_step": 131_072,
        "train.optimizer": "adamw",
        "train.learning_rate": 1e-4,
        "train.beta2": 0.999,
        "train.warmup": 0.01,
        "train.decay": 0.99,
        "finetune.tasks": _TASKS,
        "finetune.pooling": "cls",
        "finetune.dropout": 0.1,
        "finetune.validation_examples": 5000,
        "finetune.validations": 10,
    },
}
_SMALL_RECIPES: dict[str, Content] = {
    "*": {
        "learning_rate": 2e-3,
        "batch_size": 32,
        "epochs": 1,
        "warmup": 0.1,
        "max_length": 512,
        "stride": 64,
        "train_examples": 0,
        "eval_examples": 3000,
    },
    "rotten-tomatoes": {"epochs": 1.5},
    "race": {"train_examples": 3000, "batch_size": 16},
    **{name: {"train_examples": 4000} for name in ("squad1", "squad2", "squad2-resplit")},
    **{name: {"epochs": 3} for name in ("cola", "mrpc", "stsb", "rte", "wnli")},
    **{name: {"train_examples": 30_000} for name in ("mnli", "mnli-mismatched", "qqp", "qnli")},
}
_BASE_RECIPES: dict[str, Content] = {
    "*": _SMALL_RECIPES["*"] | {"learning_rate": 2e-5, "epochs": 3, "stride": 128, "eval_examples": 0},
    "sst2": {"learning_rate": 1e-5, "epochs": 9.95, "warmup": 0.06},
    "squad1": {"learning_rate": 5e-5, "batch_size": 48, "epochs": 2, "max_length": 384},
    "race": {"epochs": 4.37, "warmup": 0.083},
    **{name: {"learning_rate": 3e-5, "batch_size": 48} for name in ("squad2", "squad2-resplit")},
    **{
        name: {"learning_rate": 3e-5, "batch_size": 128, "epochs": 3.26}
        for name in ("mnli", "mnli-mismatched")
    },
}
