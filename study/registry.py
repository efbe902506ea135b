"""Objectives, formats and tasks by name: ours, and those in the workspace's plugins/ folder.

A sweep can only name code. The code itself is ours or sits in the user's own workspace, so a sweep from
someone else runs nothing of theirs.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from study.errors import StudyError, suggestion

BUILT_IN: dict[str, dict[str, str]] = {
    "objectives": {
        "mlm": "study.objectives.masked:MaskedLM",
        "plm": "study.objectives.permutation:PermutationLM",
    },
    "formats": {
        "segment-pair": "study.formats.segment_pair:SegmentPair",
        "sentence-pair": "study.formats.sentence_pair:SentencePair",
        "full-sentences": "study.formats.packed:FullSentences",
        "doc-sentences": "study.formats.packed:DocSentences",
    },
    "tasks": {
        "sst2": "study.tasks.glue:Sst2",
        "mnli": "study.tasks.glue:Mnli",
        "squad1": "study.tasks.squad:Squad1",
        "squad2": "study.tasks.squad:Squad2",
        "squad2-resplit": "study.tasks.squad:Squad2Resplit",
        "race": "study.tasks.race:Race",
        "rotten-tomatoes": "study.tasks.rotten_tomatoes:RottenTomatoes",
    },
}
_EXPORTED_AS = {"objectives": "OBJECTIVE", "formats": "FORMAT", "tasks": "TASK"}


def plugin_files(kind: str) -> dict[str, Path]:
    """plugins/objectives/left_to_right.py supplies the objective `left-to-right`."""
    found = {path.stem.replace("_", "-"): path for path in sorted(Path("plugins", kind).glob("[!_.]*.py"))}
    for name in found.keys() & BUILT_IN[kind].keys():
        raise StudyError(f"{found[name]}: '{name}' is built in; give the file another name.")
    return found


def names(kind: str) -> list[str]:
    return [*BUILT_IN[kind], *plugin_files(kind)]


def load(kind: str, name: str) -> Any:
    if name in BUILT_IN[kind]:
        module_name, attribute = BUILT_IN[kind][name].split(":")
        return getattr(importlib.import_module(module_name), attribute)
    path = plugin_files(kind).get(name)
    if path is None:
        known = names(kind)
        raise StudyError(f"'{name}' is not among the {kind}: {', '.join(known)}.{suggestion(name, known)}")
    return _load_plugin(path, _EXPORTED_AS[kind])


def _load_plugin(path: Path, attribute: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"study_plugin_{attribute}_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise StudyError(f"{path}: cannot be imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        raise StudyError(f"{path}: must end with a line such as `{attribute} = MyClass`.")
    return getattr(module, attribute)
