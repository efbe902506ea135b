"""How settings depend on one another: what follows from what, and what cannot go together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from analysis.absent import PARTS, SHAPES
from study import registry
from study.config.corpus import excluded
from study.config.micro_batches import fewest_micro_batches, is_grouped, micro_batches, rows_in_a_set
from study.config.pretraining import EVERY_BOUNDARY, NONE, InputSettings
from study.config.scales import SIZE_SETTINGS, SIZES, Defaults
from study.config.schema import FIELDS, Config, ProbeSettings
from study.errors import StudyError
from study.records import find_run
from study.starts import began_elsewhere, for_seed, tokenizer_of

SHAPE_SETTINGS = (
    *("model.shape", *PARTS, "model.global_every"),
    *(*SIZE_SETTINGS, "model.ffn_multiple", "model.embedding_size", "model.sharing"),
)


def is_paired(format_name: str) -> bool:
    return bool(registry.get(registry.FORMAT, format_name).declared.paired)


def pair_objective(config: Config) -> registry.Entry | None:
    return None if config.objective.pair == NONE else registry.get(registry.PAIR, config.objective.pair)


def required_by(pair: registry.Entry) -> dict[str, Any]:
    """The settings that a pair objective fixes."""
    kinds = pair.declared.negatives
    for kind in kinds or ():
        try:
            registry.get(registry.NEGATIVE, kind)
        except StudyError as error:
            raise StudyError(f"{pair.path}: in `negatives`, {error}") from None
    negatives = {} if kinds is None else {"input.negatives": "+".join(kinds) or NONE}
    return negatives | ({"input.segments": "apart"} if pair.declared.apart else {})


def boundaries_for(kinds: Iterable[str]) -> str:
    """The value of `input.boundaries` that suits all of these negatives."""
    entries = [registry.get(registry.NEGATIVE, kind) for kind in kinds]
    limits = {
        e.name if e.is_plugin else e.declared.boundaries for e in entries if e.declared.limits_boundaries
    }
    return "+".join(sorted(limits)) or EVERY_BOUNDARY


def shared_by(negatives: Iterable[str], probed: Iterable[str] = ProbeSettings.negatives) -> dict[str, Any]:
    """What runs on these negatives need in order to be compared: their boundaries, and a probe of each."""
    kinds = [kind for each in negatives for kind in InputSettings(negatives=each).kinds]
    return {
        "input.boundaries": boundaries_for(kinds),
        "probe.negatives": tuple(dict.fromkeys([*probed, *kinds])),
    }


def complete(defaults: Defaults, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what follows from the given values, so that equal runs get equal settings."""
    values: dict[str, Any] = {key: field.default for key, field in FIELDS.items()} | {**defaults.settings}
    if init := given.get("model.init"):
        given = {**given, "model.init": (init := for_seed(init, given.get("seed", 0)))}
    if init or given.get("model.config"):  # a run that we began keeps our rates in pretraining
        # A sweep from before `finetune.rate_by_width` also keeps its rates for a continued run's follower.
        follows = "finetune.rate_by_width" in defaults.continued
        from_elsewhere = init and (began_elsewhere(init) if follows else not find_run(init))
        values |= {k: v for k, v in defaults.continued.items() if from_elsewhere or k.startswith("finetune.")}
    values |= SHAPES[given.get("model.shape", values["model.shape"])] | _sized(given) | dict(given)
    if not is_paired(values["input.format"]):
        if given.get("objective.pair", NONE) != NONE:
            raise StudyError(
                f"objective.pair={given['objective.pair']} is impossible with input.format="
                f"{values['input.format']}, whose rows are not pairs. Use objective.pair=none."
            )
        values["objective.pair"] = NONE
    if values["objective.pair"] != NONE:
        values |= _following_the_pair_objective(values, given, defaults)
    needed = shared_by([values["input.negatives"]], values["probe.negatives"])
    values |= {key: value for key, value in needed.items() if key not in given}
    if {*needed["input.boundaries"].split("+")} - {EVERY_BOUNDARY, *values["input.boundaries"].split("+")}:
        raise StudyError(
            f"input.negatives={values['input.negatives']} needs "
            f"input.boundaries={needed['input.boundaries']}."
        )
    if values["model.embedding_size"] == values["model.hidden_size"]:
        values["model.embedding_size"] = 0
    if values["model.init"]:
        values["corpus.tokenizer"] = values["corpus.tokenizer"] or tokenizer_of(values["model.init"])
    _check_one_encoder(given)
    values["corpus.exclude"] = excluded(values)
    if not values["train.tokens"]:
        values |= {"objective.token": "mlm", "objective.pair": NONE}
    if not values["runtime.accumulate"]:
        values["runtime.accumulate"] = fewest_micro_batches(values)
    elif "runtime.tokens_per_pass" not in given:
        values["runtime.tokens_per_pass"] = 0
    return values


def _check_one_encoder(given: Mapping[str, Any]) -> None:
    """A checkpoint or an architecture leaves nothing of the encoder to be chosen."""
    choices = ("model.init", "model.config", "model.encoder", "model.size")
    chosen = [key for key in choices if given.get(key, FIELDS[key].default) != FIELDS[key].default]
    fixed = [*chosen[1:], *(key for key in SHAPE_SETTINGS if key in given)]
    if fixed and chosen and chosen[0] in choices[:2]:
        raise StudyError(f"{chosen[0]} fixes the encoder's shape, so {', '.join(fixed)} cannot be set.")


def _sized(given: Mapping[str, Any]) -> dict[str, Any]:
    """The depth, width and heads that `model.size` stands for."""
    size = given.get("model.size", NONE)
    if size == NONE:
        return {}
    shape = dict(zip(SIZE_SETTINGS, SIZES[size], strict=True))
    if clashing := [key for key, value in shape.items() if given.get(key, value) != value]:
        meant, found = (" and ".join(f"{key}={each[key]}" for key in clashing) for each in (shape, given))
        raise StudyError(
            f"model.size={size} means {meant}, which contradicts {found}. Take one or the other out of "
            "params.yaml, the sweep or --set."
        )
    return shape


def _following_the_pair_objective(
    values: Mapping[str, Any], given: Mapping[str, Any], defaults: Defaults
) -> dict[str, Any]:
    """The settings that the pair objective brings with it."""
    pair = registry.get(registry.PAIR, values["objective.pair"])
    required = required_by(pair)
    for key, value in required.items():
        if given.get(key, value) != value:
            other = " Use objective.pair=nsp with that kind of negative." if pair.plain else ""
            raise StudyError(
                f"objective.pair={pair.name} means {key}={value}, which contradicts "
                f"{key}={given[key]}.{other}"
            )
    if pair.declared.across_rows:
        required |= {key: value for key, value in defaults.across_rows.items() if key not in given}
    if pair.plain and not required:
        for other_pair in registry.built_in(registry.PAIR).values():
            if other_pair.plain and required_by(other_pair) == {"input.negatives": values["input.negatives"]}:
                return {"objective.pair": other_pair.name}
    return required


def check(config: Config) -> None:
    """Refuse settings that cannot go together, naming every problem at once."""
    if problems := [*_encoder_problems(config), *_step_problems(config), *_pair_problems(config)]:
        raise StudyError(" ".join(problems))


def _encoder_problems(config: Config) -> Iterator[str]:
    model = config.model
    if model.hidden_size % model.heads:
        yield f"model.heads={model.heads} does not divide model.hidden_size={model.hidden_size}."
    if model.positions != "learned" and model.hidden_size // model.heads % 2:
        yield f"model.positions={model.positions} needs model.hidden_size / model.heads to be even."
    # A shape's own window stays, so that `modern` is the same at every length.
    if model.window >= config.input.max_length - 1 and model.window != SHAPES[model.shape]["model.window"]:
        yield (
            f"model.window={model.window} changes nothing: it spans every row of input.max_length="
            f"{config.input.max_length}. Choose a narrower one, or 0 for none."
        )


def _step_problems(config: Config) -> Iterator[str]:
    train, rows, pair = config.train, config.input, pair_objective(config)
    parts, grouped = micro_batches(config), is_grouped(config.objective.pair, config.model.pair_head)
    rows_wanted = rows_in_a_set(rows.format, rows.negatives) * (train.pair_groups if grouped else parts)
    if train.tokens_per_step < rows_wanted * rows.max_length:
        yield (
            f"train.tokens_per_step={train.tokens_per_step} must hold at least {rows_wanted} rows of "
            f"input.max_length={rows.max_length}."
        )
    if pair and grouped and train.pair_groups % parts:
        if not pair.declared.has_own_head:
            cause, otherwise = "model.pair_head=segments standardises", ", or use model.pair_head=cls"
        else:
            cause, otherwise = f"objective.pair={pair.name} works", ""
        yield (
            f"{cause} over train.pair_groups={train.pair_groups} fixed parts of a step, which {parts} "
            f"devices and accumulation steps cannot share. Set train.pair_groups={parts} for every "
            f"arm{otherwise}."
        )
    if train.mix and train.mix.count("/") + 1 != len(config.corpus.sources):
        yield (
            f"train.mix={train.mix} needs as many corpus.sources as it has shares, and there are "
            f"{len(config.corpus.sources)}."
        )
    if train.warmup + train.decay > 1 + 1e-9:
        yield f"train.warmup={train.warmup} and train.decay={train.decay} add up to more than the run."


def _pair_problems(config: Config) -> Iterator[str]:
    rows, pair, probe = config.input, pair_objective(config), config.probe
    sentences = probe.for_source.get("corpus.sentences", config.corpus.sentences)
    if probe.speakers and sentences != "lines":
        yield "probe.speakers counts each line as one turn, so it needs corpus.sentences=lines."
    if rows.construction == "faithful" and rows.paragraphs != "ignored":
        yield (
            f"input.paragraphs={rows.paragraphs} needs input.construction=controlled, since the papers' "
            "code ignores paragraphs."
        )
    if rows.construction == "faithful" and is_paired(rows.format) and len(rows.kinds) != 1:
        yield (
            f"input.negatives={rows.negatives} needs input.construction=controlled, since the papers' code "
            "has one kind of false pair."
        )
    if pair and pair.plain and len(rows.kinds) != 1:
        yield (
            f"objective.pair={pair.name} has two classes, so it takes one kind of negative, not "
            f"input.negatives={rows.negatives}."
        )
    causal = registry.get(registry.TOKEN, config.objective.token).declared.causal
    reads_cls = pair and not pair.declared.has_own_head and config.model.pair_head == "cls"
    if reads_cls and (rows.segments == "apart" or causal):
        yield "model.pair_head=cls reads [CLS], which here never sees B. Use model.pair_head=segments."
