"""The model card. Every fact and score in it is read from the run's records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from analysis.measures import CONTINUOUS
from analysis.records import BEST_POSSIBLE, Measure, Record, read_record
from study.export.convert import Converted
from study.model.loading import PAIR_HEAD, TOKEN_HEAD, LoadedModel
from study.model.network import Network
from study.probes.summary import cell, score
from study.records import PRETRAIN_RECORD
from study.runs import SHORTCUTS

_TEMPLATE = """---
library_name: transformers
pipeline_tag: feature-extraction
tags: [encoder, ablation-study]
---

# Encoder {name}

An encoder of {layers} layers, width {width} and {parameters:,} parameters, trained with {trained_on}.
It is one run of a controlled ablation study, meant to be compared with the study's other runs.

## Use

```python
from transformers import AutoModel, AutoTokenizer

folder = "."  # or wherever this folder lies
tokenizer = AutoTokenizer.from_pretrained(folder{option})
model = AutoModel.from_pretrained(folder{option})
inputs = tokenizer("A first segment.", "And a second.", return_tensors="pt")
states = model(**inputs).last_hidden_state
```

{notes}

## Scores

Intervals are 95%, over the examples alone: they leave out how much runs with other seeds differ.
The floor of a probe is the best shortcut on the same pairs, and that of a task the best constant answer.

{scores}

## Limits

- It was trained on rows of up to {length} tokens.
- It has the biases of its training text, and was not tested for them.
- That text's terms of use may bind the weights.

## Settings

{settings}
"""


def model_card(run: Path, converted: Converted, network: Network, model: LoadedModel) -> str:
    record, shape = read_record(run / PRETRAIN_RECORD), network.encoder.shape
    settings = [(key, value) for key, value in record.settings.items() if value not in (None, "")]
    return _TEMPLATE.format(
        name=_text(record.run),
        layers=shape.layers,
        width=shape.hidden_size,
        parameters=sum(weight.numel() for weight in network.encoder.parameters()),
        trained_on=_text(model.trained_on),
        option=", trust_remote_code=True" if converted.code else "",
        notes="\n".join(f"- {note}" for note in _notes(converted, network, model)),
        scores=_table(("Measure", "Split", "Examples", "Score", "Floor"), _scores(run, record)),
        length=model.trained_length,
        settings=_table(("Setting", "Value"), settings),
    )


def _notes(converted: Converted, network: Network, model: LoadedModel) -> Iterator[str]:
    if converted.code:
        files = ", ".join(converted.code)
        yield f"No class of transformers has this shape, so the folder holds its code: {files}."
    else:
        yield f"`AutoModel` gives transformers' own `{converted.model_class}`."
        if not (converted.holds_pair_head or network.encoder.shape.modern):
            yield "The run trained no pooler, so any `pooler_output` is random. Do not read it."
    if network.token_head:
        yield "`AutoModelForMaskedLM` adds the token head."
    elif model.network and model.network.token_head:
        yield (
            "It is no masked LM: `AutoModelForMaskedLM` and `fill-mask` do not apply. Its objective reads "
            f"the token head in its own way, so that head is in {TOKEN_HEAD}, where `study probe` finds it."
        )
    else:
        yield "It has no token head."
    if "causal" in model.own_attention:
        yield "It was trained to predict the next token from the left, but here a token sees its whole row."
    if converted.holds_pair_head:
        yield "`AutoModelForPreTraining` adds the pair head too: class 0 is a true pair, 1 a false one."
    elif network.pair_head is not None or model.pair_setup:
        yield f"The trained pair head is in {PAIR_HEAD}, where `study probe` finds it."


def _scores(run: Path, pretrain: Record) -> Iterator[Sequence[object]]:
    for name, measure in pretrain.measures.items():
        yield name, measure.split, measure.size, f"{measure.value:.3f} {measure.unit}", ""
    corpus = pretrain.settings.get("corpus.digest")
    probes = [each for each in _finished(run, "probe") if each.settings["corpus.digest"] == corpus]
    probes = [each for each in probes if "probe.at" not in each.settings]  # those are of earlier weights
    shortcuts = _measures(_finished(run.resolve().parent / SHORTCUTS.name, "shortcuts"))
    # Of several records of one measure, the largest counts, and then the latest.
    by_size = sorted(_measures(probes + _finished(run, "task")), key=lambda pair: pair[1].size)
    for name, measure in sorted(dict(by_size).items()):
        if name.partition("/")[0] in CONTINUOUS.values():
            continue
        shown = (
            cell(score(measure.scores, measure.clusters))
            if measure.unit == "points"
            else f"{measure.value:.4g} {measure.unit}"
        )
        yield name, measure.split, measure.size, shown, _floor(name, measure, shortcuts)


def _floor(name: str, measure: Measure, shortcuts: list[tuple[str, Measure]]) -> str:
    floor = measure.trivial
    if name.startswith(("own/", "refit/")):
        same = [
            each.value
            for key, each in shortcuts
            if each.examples == measure.examples and not key.startswith(BEST_POSSIBLE)
        ]
        floor = max(same) if same and name.count("/") == 1 else None  # shortcuts meet no intervention
    return "" if floor is None else f"{floor:.1f}"


def _measures(records: list[Record]) -> list[tuple[str, Measure]]:
    return [pair for record in records for pair in record.measures.items()]


def _finished(folder: Path, step: str) -> list[Record]:
    records = [
        each for each in map(read_record, sorted(folder.glob(f"{step}-*.json"))) if each.status != "failed"
    ]
    return sorted(records, key=lambda record: record.provenance.finished)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: object) -> str:
    """Escapes a user's name for Markdown, and no further than it must, since a card is also read as text."""
    return re.sub(r"[\\`*<>|&$~]|(?<=\])\(|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(value).split()))
