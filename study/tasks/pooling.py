"""How retrieval pools a text: as a sentence-transformers checkpoint declares, or else by the mean."""

import logging
from pathlib import Path

from analysis.records import read_json
from analysis.words import listed
from study.corpus.hub_copies import saved_json
from study.errors import StudyError
from study.records import find_run
from study.starts import hub_snapshot

log = logging.getLogger(__name__)


def declared_pooling(name: str) -> tuple[str, list[str]]:
    """A folder's or a Hub name's pooling, and whatever else it declares that would change a ranking."""
    paths = {each["type"].rpartition(".")[2]: each["path"] for each in saved_json(name, "modules.json") or ()}
    if "Pooling" not in paths:
        return "mean", []
    pooling = saved_json(name, f"{paths['Pooling']}/config.json") or {}
    flags = [key.removeprefix("pooling_mode_") for key in pooling if "_mode_" in key and pooling[key]]
    modes = flags or pooling.get("pooling_mode") or "unknown"
    rest = [f"{kind} module" for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")]
    model = saved_json(name, "config_sentence_transformers.json") or {}
    rest += ["prompts"] * any((model.get("prompts") or {}).values())
    if (similarity := model.get("similarity_fn_name")) not in (None, "cosine") and "Normalize" not in paths:
        rest.append(f"{similarity} similarity")
    return "+".join(mode.partition("_")[0] for mode in ([modes] if isinstance(modes, str) else modes)), rest


def pooling_for(name: str) -> str:
    """The pooling of a model. A run has that of the checkpoint that it goes back to."""
    while (run := find_run(name)) and (run / "config.json").exists():
        name = read_json(run / "config.json")["settings"].get("model.init")
        if name and not (find_run(name) or Path(name).exists() or hub_snapshot(name)):
            log.warning(f"{run} began from {name}, which is gone, so retrieval takes its mean state.")
        if not name:
            return "mean"
    pooling, rest = declared_pooling(name)
    if pooling not in ("mean", "cls", "max"):
        raise StudyError(f"{name} declares the pooling '{pooling}'. Retrieval supports mean, cls and max.")
    if rest:
        log.warning(f"{name}: retrieval scores its encoder by the cosine, without its {listed(rest, 'or')}.")
    return pooling
