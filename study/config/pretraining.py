"""Settings that define a pretraining run. Every one of them is part of its identity."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from analysis.absent import SHAPES
from study import registry
from study.config.fields import choose, items, setting
from study.config.scales import SIZES
from study.errors import StudyError

CONSTRUCTIONS = ("controlled", "faithful")
PARAGRAPHS = ("ignored", "within", "between")
NONE, EVERY_BOUNDARY = "none", "all"
OURS = "built-in"  # the value of `model.encoder` that names no plugin


def names_of(kind: registry.Kind, *others: str) -> Callable[[], list[str]]:
    return lambda: [*others, *registry.entries(kind)]


def boundary_sets() -> dict[str, registry.Entry]:
    """The negatives that may use only some boundaries, by the name of those."""
    negatives = registry.entries(registry.NEGATIVE).values()
    return {
        e.name if e.is_plugin else e.declared.boundaries: e
        for e in negatives
        if e.is_plugin or e.declared.boundaries
    }


def _joined(choices: Callable[[], list[str]], *, ordered: bool) -> dict[str, Any]:
    """For a setting that takes one name or several, as in `a+b`. The first choice stands for no names."""

    def read(key: str, given: Any) -> str:
        known = choices()
        names = list(dict.fromkeys(choose(key, name, known) for name in items(given, "+,") or [given]))
        if known[0] in names and len(names) > 1:
            raise StudyError(f"{key}={known[0]} cannot be joined with another value.")
        return "+".join(names if ordered else sorted(names))

    return {"choices": choices, "read": read}


def _shares(key: str, given: Any, counts: Container[int], wanted: str) -> str:
    try:
        shares = [float(str(share).rstrip("% ")) for share in items(given, "/,")]
    except ValueError:
        shares = []
    is_whole = any(math.isclose(sum(shares), whole) for whole in (1, 100))
    if len(shares) not in counts or min(shares) < 0 or not is_whole:
        raise StudyError(f"{key} takes {wanted}, not {given!r}.")
    return "/".join(f"{100 * share / sum(shares):g}" for share in shares)


def _read_shares(key: str, given: Any) -> str:
    return _shares(key, given, [3], "three shares that add up to 100, such as 80/10/10")


def _read_mix(key: str, given: Any) -> str:
    wanted = "a share for each source, adding up to 100, such as 70/30"
    return _shares(key, given, range(2, 1 << 16), wanted) if items(given) else ""


def read_moments(key: str, given: Any) -> tuple[str, ...]:
    """Shares of a run, in order and spelt one way, since they name records. Its end is measured anyway."""
    shares = set()
    for item in items(given):
        text = str(item).strip()
        try:
            share = round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 6)
        except ValueError:
            share = math.nan
        if not 0 < share <= 1:
            start = " The control without pretraining is the start of the run." if share == 0 else ""
            raise StudyError(
                f"{key} takes shares of the run above 0 and up to 1, such as 0.25,0.5 or 25%,50%, not "
                f"{item!r}.{start}"
            )
        shares.add(share)
    return tuple(f"{share:.6f}".rstrip("0") for share in sorted(shares - {1}))


@dataclass(frozen=True)
class InputSettings:
    format: str = setting("segment-pair", "What one row holds.", choices=names_of(registry.FORMAT))
    negatives: str = setting(
        "random-document",
        "Where a false pair comes from. With `a+b`, each kind is a class of its own.",
        **_joined(names_of(registry.NEGATIVE, NONE), ordered=True),
    )
    construction: str = setting(
        "controlled",
        "`faithful` follows the papers' code, leaks included; `controlled` matches lengths, so that they "
        "tell little.",
        choices=CONSTRUCTIONS,
    )
    boundaries: str = setting(
        "all",
        "Keeps the sentence boundaries that a negative can use: `distant` is `same-document`'s, and a "
        "plugin's go by its name. A sweep that has such an arm sets it for every arm.",
        **_joined(lambda: [EVERY_BOUNDARY, *boundary_sets()], ordered=False),
    )
    paragraphs: str = setting(
        "ignored",
        "In `controlled` pairs, `within` keeps A and B in one paragraph, and `between` cuts where one ends.",
        choices=PARAGRAPHS,
    )
    sop_fallback: bool = setting(
        True, "In `faithful` pairs, give a one-sentence chunk a random-document B, as ALBERT's code does."
    )
    length_tries: int = setting(
        64,
        "In `controlled` pairs, a false B is the nearest in length of this many draws. The probes use 64; "
        "with fewer, length begins to tell the label.",
        minimum=1,
        maximum=1024,
    )
    segments: str = setting(
        "together", "`apart` keeps A and B from attending to each other.", choices=("together", "apart")
    )
    max_length: int = setting(128, "Tokens in a row, separators included.", minimum=8, maximum=8192)

    @property
    def kinds(self) -> list[str]:
        """The negative of each class of false pair, from label 1 on."""
        return [] if self.negatives == NONE else self.negatives.split("+")

    @property
    def limited_by(self) -> list[registry.Entry]:
        """The negatives that every boundary must suit."""
        names = [] if self.boundaries == EVERY_BOUNDARY else self.boundaries.split("+")
        return [boundary_sets()[name] for name in names]


@dataclass(frozen=True)
class MaskingSettings:
    unit: str = setting(
        "token", "What is chosen for prediction.", choices=("token", "whole-word", "n-gram", "span")
    )
    rate: float = setting(0.15, "Share of a row that is predicted.", minimum=0.01, maximum=0.8)
    final_rate: float = setting(
        0.0, "The rate at the last step, reached linearly. 0 keeps `masking.rate`.", minimum=0, maximum=0.8
    )
    shares: str = setting(
        "80/10/10",
        "Of the targets, those shown as [MASK], as a random token, and as they are.",
        read=_read_shares,
    )
    schedule: str = setting(
        "dynamic", "`static` hides the same tokens whenever a text returns.", choices=("dynamic", "static")
    )
    copies: int = setting(1, "Static masks for each text, used in turn, one for each epoch.", minimum=1)

    def rate_at(self, step: float, steps: int) -> float:
        """The rate at a step of a run. Past the run, where validation draws its rows, it is `rate`."""
        if not self.final_rate or step >= steps:
            return self.rate
        return self.rate + (self.final_rate - self.rate) * step / max(steps - 1, 1)


@dataclass(frozen=True)
class ObjectiveSettings:
    token: str = setting("mlm", "The token objective.", choices=names_of(registry.TOKEN))
    pair: str = setting(
        "nsp",
        "The pair objective. `none` keeps NSP's batches, and is the default for packed formats; "
        "`sop` is `nsp` with `swapped` negatives.",
        choices=names_of(registry.PAIR, NONE),
    )
    pair_weight: float = setting(3.0, "Weight of the pair loss beside the token loss.", minimum=1e-6)


@dataclass(frozen=True)
class ModelSettings:
    shape: str = setting(
        "compact",
        "A preset of the block's parts, which may then be changed one by one. `classic` is BERT's, `modern` "
        "is ModernBERT's, and `compact` learns sooner when small.",
        choices=tuple(SHAPES),
    )
    ffn: str = setting(
        "relu",
        "The feed-forward block; a gated one is narrowed to equal parameters. Follows the shape.",
        choices=("relu", "gelu", "geglu", "swiglu"),
    )
    norm: str = setting("layer", "LayerNorm or RMSNorm, throughout.", choices=("layer", "rms"))
    norm_position: str = setting(
        "pre", "Before each block, or after its residual sum. Follows the shape.", choices=("pre", "post")
    )
    positions: str = setting(
        "mixed",
        "`mixed` is rotary with a distance penalty, on half of the heads. Follows the shape.",
        choices=("learned", "rotary", "mixed"),
    )
    bias: bool = setting(True, "Whether linear layers and LayerNorms have biases. Follows the shape.")
    window: int = setting(
        0, "Tokens seen on each side in a local layer; 0 is all. Follows the shape.", minimum=0
    )
    global_every: int = setting(
        3, "With a window, layers 0, N, 2N and so on see the whole row. 0 makes every layer local.", minimum=0
    )
    size: str = setting(
        NONE,
        "Depth, width and heads together, as one factor: "
        f"{', '.join(f'`{name}` is {shape}' for name, shape in SIZES.items())}.",
        choices=(NONE, *SIZES),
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
    init: str = setting(
        "",
        "A run, or any transformers masked LM, to continue from. It fixes the shape and tokenizer. `{seed}` "
        "in it gives each seed its own.",
    )
    config: str = setting("", "A transformers name or folder whose architecture is trained from scratch.")
    encoder: str = setting(
        OURS, "The encoder: ours, or a file in plugins/encoders/.", choices=names_of(registry.ENCODER, OURS)
    )


@dataclass(frozen=True)
class TrainSettings:
    tokens: int = setting(
        1_500_000, "Non-padding tokens in a run. 0 leaves the encoder untrained.", minimum=0
    )
    flops: float = setting(
        0.0, "A budget in FLOPs, in place of `train.tokens`: each arm gets the steps that it buys.", minimum=0
    )
    branch_at: float = setting(
        0.0,
        "The share of each run that a sweep's arms have in common. Up to there, all train as the control "
        "does, and that part is trained once.",
        minimum=0,
        maximum=0.9999,
    )
    mix: str = setting(
        "",
        "The shares of the tokens that `corpus.sources` get, such as `70/30`. Empty goes by their sizes.",
        read=_read_mix,
    )
    tokens_per_step: int = setting(3000, "Non-padding tokens in a step, over all devices.", minimum=16)
    pair_groups: int = setting(
        1,
        "The `segments` head and in-batch losses work on this many fixed parts of a step. "
        "Devices times accumulation must divide it.",
        minimum=1,
    )
    optimizer: str = setting(
        "muon",
        "`muon` uses Muon for the blocks' matrices and AdamW for the rest.",
        choices=names_of(registry.OPTIMIZER),
    )
    learning_rate: float = setting(3e-3, "Peak rate of AdamW.", minimum=1e-12)
    muon_learning_rate: float = setting(1e-2, "Peak rate of Muon.", minimum=1e-12)
    beta2: float = setting(0.98, "AdamW's second beta.", minimum=0, maximum=0.99999)
    weight_decay: float = setting(0.01, "Decoupled decay of matrices.", minimum=0)
    warmup: float = setting(0.1, "Share of the run over which the rate rises.", minimum=0, maximum=1)
    decay: float = setting(
        0.4, "Last share of the run, over which the rate falls to 0.", minimum=0, maximum=1
    )
    decay_shape: str = setting("linear", "How the rate falls.", choices=("linear", "cosine", "1-sqrt"))
    clip: float = setting(1.0, "Largest global gradient norm. 0 does not clip.", minimum=0)
    cloze_rows: int = setting(4000, "Rows of the held-out cloze set, and validation pairs.", minimum=8)
