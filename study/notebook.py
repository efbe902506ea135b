"""What a notebook needs beyond `analysis.load`: a run's encoder, and examples' text. See docs/notebook.md.

Records hold no text, so it is read again from the workspace's data. A measure has a hash of its examples, and
text is given only if what was read has the same one.
"""

import contextlib
import dataclasses
import shlex
import warnings
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.measures import undated
from analysis.records import Measure, Record, read_record
from analysis.sweeps import read_sweeps
from study import registry
from study.config.finetune import TaskSettings
from study.config.resolve import parse_settings, read_params, resolve
from study.config.schema import MINIMAL_PAIRS, PAIR_PROBE, Config
from study.corpus.prepare import find_prepared
from study.errors import StudyError
from study.launch.launches import as_launched
from study.probes.common_text import scored_on
from study.probes.minimal_pairs import read_pairs
from study.probes.pair_sets import probe_pairs, segment_texts
from study.records import digest, find_run
from study.runs import CONFIG_FILE, config_for_model
from study.tasks.catalog import get_task, locate
from study.tasks.splits import read_split

Texts = list[dict[str, str]]  # for each example, by column
_NEEDED = ["example", "sweep", "measure", "record"]


def load_encoder(run: str | PathLike[str]) -> tuple[Any, Any]:
    """A run's encoder behind transformers' interface, on the CPU and in evaluation mode, and its tokenizer.

    `run` is a run's folder or, in its workspace, the start of its name.
    """
    if not (folder := find_run(str(Path(run).expanduser()))):
        raise StudyError(f"'{run}' is not a finished run. `analysis.load(...).runs.folder` lists the runs.")

    from transformers import AutoTokenizer

    from study.export.modeling import AblationConfig, AblationModel
    from study.model.adapter import HuggingFaceEncoder
    from study.model.loading import load_run
    from study.training.reloading import recorded_objective

    recorded_objective(folder)
    loaded = load_run(folder)
    assert loaded.network
    encoder = loaded.network.encoder
    if isinstance(encoder, HuggingFaceEncoder):
        model, typed = encoder.model, encoder.token_types
    else:
        config = AblationConfig(**dataclasses.asdict(encoder.shape), pad_token_id=loaded.special.pad)
        model, typed = AblationModel(config), True
        model.encoder = encoder
    longest = loaded.max_positions or loaded.trained_length
    tokenizer = AutoTokenizer.from_pretrained(folder / "model" / "tokenizer", model_max_length=longest)
    if not typed:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return model.eval(), tokenizer


def with_text(
    examples: pd.DataFrame,
    workspace: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Rows of `disagreements` with their text. Where the data is not at hand, it warns and leaves it empty.

    `workspace` has the data, if the records' own folder has not. `settings` are as for --set.

    A task gains `id`, `text`, `text_2` and so on, and `answer`. A pair probe gains `text`, `text_2`,
    `false_text` and `false_text_2`: whole sentences, before any intervention. Minimal pairs gain the good
    `text`, the bad `false_text` and `paradigm`.
    """
    if lacking := [name for name in _NEEDED if name not in examples]:
        raise StudyError(
            f"with_text takes rows of `disagreements`, and these lack the column '{lacking[0]}'."
        )
    if workspace is not None and not (workspace := Path(workspace).expanduser()).is_dir():
        raise StudyError(f"{workspace} is not a folder.")
    overrides = parse_settings((settings or {}).items(), "settings")
    rows: Texts = [{} for _ in range(len(examples))]
    for (sweep, measure, record), places in examples.groupby(_NEEDED[1:]).indices.items():
        try:
            with contextlib.chdir(workspace or Path(record).parents[2]):
                texts = _texts(sweep, measure, Path(record), overrides)
        except StudyError as error:
            warnings.warn(f"The text of {measure} is not at hand: {error}", stacklevel=2)
            continue
        for place in places:
            rows[place] = texts[examples["example"].iloc[place]]
    columns = dict.fromkeys([*(name for row in rows for name in row), "text"])
    joined = examples.assign(**{name: [row.get(name) for row in rows] for name in columns})
    return joined[[*(name for name in joined if name not in _NEEDED[1:]), *_NEEDED[1:]]]


def _texts(sweep: str, measure: str, path: Path, overrides: Mapping[str, Any]) -> Texts:
    record = read_record(path)
    readers = {
        "probe": _of_pairs,
        PAIR_PROBE: _of_pairs,
        "shortcuts": _of_pairs,
        MINIMAL_PAIRS: _of_minimal_pairs,
    }
    read = _of_task if record.step == "task" else readers.get(undated(record.name))
    if read is None:
        raise StudyError("only tasks, pair probes and minimal pairs have one.")
    causes = []
    for config in _configs(sweep, path.parent, overrides):
        try:
            return read(config, record, measure)
        except StudyError as error:
            causes.append(error)
    raise causes[0]


def _configs(sweep: str, run: Path, overrides: Mapping[str, Any]) -> Iterator[Config]:
    """The configs that may name the data: the sweep's as launched, the run's own, and the workspace's."""
    params = read_params()
    with contextlib.suppress(StudyError):  # its file may be gone
        arms, owners = as_launched(sweep, overrides).arms, _arms_of(run)
        yield from (arm.config(0) for arm in sorted(arms, key=lambda arm: (sweep, arm.name) not in owners))
    if (run / CONFIG_FILE).exists():
        with contextlib.suppress(StudyError):
            yield config_for_model(str(run), params, overrides)
    yield resolve(params, overrides)


def _arms_of(run: Path) -> set[tuple[str, str]]:
    return {
        (manifest.name, arm.name)
        for manifest in read_sweeps(run.parents[1], skip_damaged=True)
        for arm in manifest.arms
        if any(Path(each.folder).name == run.name for each in arm.runs + arm.untrained_runs)
    }


def _of_task(config: Config, record: Record, name: str) -> Texts:
    columns = {
        field.name: value
        for field in dataclasses.fields(TaskSettings)
        if field.name.endswith("_column") and (value := record.settings.get(f"task.{field.name}"))
    }
    own = dataclasses.replace(config.tasks.get(record.name, TaskSettings()), **columns)
    config = dataclasses.replace(config, tasks={**config.tasks, record.name: own})
    task = get_task(config, record.name)
    for split in ("train", "dev"):  # in this order; without a dev file, the scored ones are of the first
        if source := locate(config, task, split):
            by_id = {example.id: example for example in read_split(task, source, split).examples}
    facts: Mapping[str, Any] = record.details
    scored = [by_id[each] for each in facts.get("example_ids", ()) if each in by_id]
    measure, metric = record.measures[name], name.partition("/")[2]
    if measure.size < len(scored):
        scored = [example for example in scored if metric in task.score(example, "")]
    _check(measure, digest([example.texts, example.answers] for example in scored))
    return [
        {"id": each.id, **_numbered("text", each.texts), "answer": " | ".join(dict.fromkeys(each.answers))}
        for each in scored
    ]


def _of_pairs(config: Config, record: Record, name: str) -> Texts:
    if (prepared := find_prepared(config.corpus)) is None:  # preparing one may take hours, so it is not begun
        usual = vars(resolve(read_params()).corpus)
        changed = (
            f"corpus.{key}={value}" for key, value in vars(config.corpus).items() if value != usual[key]
        )
        command = shlex.join(["study", "prepare", *(word for each in changed for word in ("--set", each))])
        raise StudyError(f"its corpus is not prepared in {Path.cwd()}. Run `{command}` there.")
    drawn = dataclasses.replace(config.probe, paragraphs=record.settings["probe.paragraphs"])
    corpus, config = scored_on(prepared, dataclasses.replace(config, probe=drawn))
    kind = name.partition("@")[0].split("/")[1]
    pairs = probe_pairs(corpus.split("test"), config, kind, record.settings["probe.boundaries"])
    _check(record.measures[name], pairs.by_boundary(pairs.false, corpus).examples)
    true, false = np.array(segment_texts(pairs.split, pairs.segments), object).reshape(2, -1, 2).tolist()
    return [
        _numbered("text", one) | _numbered("false_text", other)
        for one, other in zip(true, false, strict=True)
    ]


def _of_minimal_pairs(config: Config, record: Record, name: str) -> Texts:
    asked = registry.get(registry.PROBE, MINIMAL_PAIRS).settings(config.components)
    pairs = read_pairs(asked.source, asked.paradigms, asked.pairs)
    _check(record.measures[name], digest(pair[:2] for pair in pairs))
    return [{"text": pair.good, "false_text": pair.bad, "paradigm": pair.paradigm} for pair in pairs]


def _numbered(column: str, texts: Any) -> dict[str, str]:
    return {f"{column}_{number}" if number > 1 else column: text for number, text in enumerate(texts, 1)}


def _check(measure: Measure, examples: str) -> None:
    if measure.examples != examples:
        raise StudyError("the data here holds other examples than those that were scored.")
