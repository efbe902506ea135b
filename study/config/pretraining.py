"""Settings that define a pretraining run. Every one of them is part of its identity."""

from dataclasses import dataclass

from study.config.fields import setting

NEGATIVES = ("random-document", "similar-document", "same-document", "swapped")
CONSTRUCTIONS = ("controlled", "faithful")
PARAGRAPHS = ("ignored", "within", "between")


@dataclass(frozen=True)
class InputSettings:
    format: str = setting("segment-pair", "What one row holds.", plugin="formats")
    negatives: str = setting("random-document", "Where a false pair comes from.", choices=NEGATIVES)
    construction: str = setting(
        "controlled",
        "`faithful` follows the papers' code, leaks included; in `controlled`, length tells nothing.",
        choices=CONSTRUCTIONS,
    )
    boundaries: str = setting(
        "all",
        "`distant` keeps the sentence boundaries that also allow a `same-document` negative. "
        "A sweep that has such an arm sets it for every arm.",
        choices=("all", "distant"),
    )
    paragraphs: str = setting(
        "ignored",
        "In `controlled` pairs, `within` keeps A and B in one paragraph, and `between` cuts where one ends.",
        choices=PARAGRAPHS,
    )
    sop_fallback: bool = setting(
        True, "In `faithful` pairs, give a one-sentence chunk a random-document B, as ALBERT's code does."
    )
    max_length: int = setting(128, "Tokens in a row, separators included.", minimum=8, maximum=8192)


@dataclass(frozen=True)
class MaskingSettings:
    unit: str = setting(
        "token", "What is chosen for prediction.", choices=("token", "whole-word", "n-gram", "span")
    )
    rate: float = setting(0.15, "Share of a row that is predicted.", minimum=0.01, maximum=0.8)
    schedule: str = setting(
        "dynamic", "`static` hides the same tokens whenever a text returns.", choices=("dynamic", "static")
    )
    copies: int = setting(1, "Static masks for each text, used in turn, one for each epoch.", minimum=1)


@dataclass(frozen=True)
class ObjectiveSettings:
    token: str = setting("mlm", "Masked or permutation language modelling.", plugin="objectives")
    pair: str = setting(
        "nsp",
        "The pair loss. `none` keeps NSP's batches, and is the default for packed formats; "
        "`sop` is `nsp` with `swapped` negatives.",
        choices=("none", "nsp", "sop"),
    )
    pair_weight: float = setting(3.0, "Weight of the pair loss beside the token loss.", minimum=1e-6)


@dataclass(frozen=True)
class ModelSettings:
    shape: str = setting(
        "compact",
        "`classic` is BERT's; `compact` (LayerNorm first, rotary positions) learns sooner when small.",
        choices=("compact", "classic"),
    )
    layers: int = setting(2, "Depth.", minimum=1, maximum=128)
    hidden_size: int = setting(64, "Width.", minimum=8, maximum=16384)
    heads: int = setting(2, "Attention heads.", minimum=1, maximum=256)
    ffn_multiple: int = setting(4, "Width of the feed-forward block over the model's.", minimum=1, maximum=16)
    embedding_size: int = setting(0, "Width of the embeddings. 0 is the model's.", minimum=0, maximum=16384)
    sharing: str = setting(
        "none",
        "Which blocks use one set of weights at every depth.",
        choices=("none", "attention", "ffn", "all"),
    )
    pair_head: str = setting(
        "segments",
        "`cls` is the papers' head; `segments` reads the means of A and B.",
        choices=("segments", "cls"),
    )
    dropout: float = setting(0.0, "Dropout on embeddings, attention and blocks.", minimum=0, maximum=0.9)
    init: str = setting("", "A BERT or ALBERT checkpoint to continue from. It fixes the shape and tokenizer.")


@dataclass(frozen=True)
class TrainSettings:
    tokens: int = setting(
        1_500_000, "Non-padding tokens in a run. 0 leaves the encoder untrained.", minimum=0
    )
    tokens_per_step: int = setting(3000, "Non-padding tokens in a step, over all devices.", minimum=16)
    pair_groups: int = setting(
        1,
        "The `segments` head standardises over this many fixed parts of a step. "
        "Devices times accumulation must divide it.",
        minimum=1,
    )
    optimizer: str = setting(
        "muon", "`muon` uses Muon for the blocks' matrices and AdamW for the rest.", choices=("muon", "adamw")
    )
    learning_rate: float = setting(3e-3, "Peak rate of AdamW.", minimum=1e-12)
    muon_learning_rate: float = setting(1e-2, "Peak rate of Muon.", minimum=1e-12)
    beta2: float = setting(0.98, "AdamW's second beta.", minimum=0, maximum=0.99999)
    weight_decay: float = setting(0.01, "Decoupled decay of matrices.", minimum=0)
    warmup: float = setting(0.1, "Share of the run over which the rate rises.", minimum=0, maximum=1)
    decay: float = setting(
        0.4, "Last share of the run, over which the rate falls to 0.", minimum=0, maximum=1
    )
    clip: float = setting(1.0, "Largest global gradient norm. 0 does not clip.", minimum=0)
    cloze_rows: int = setting(4000, "Rows of the held-out cloze set, and validation pairs.", minimum=8)
