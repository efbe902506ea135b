"""How retrieval embeds a text: as a sentence-transformers checkpoint declares, or else by the mean."""

import logging
from pathlib import Path
from typing import Any

from analysis.records import read_json
from analysis.words import listed
from study.corpus.hub_copies import saved_json
from study.errors import StudyError
from study.records import find_run
from study.starts import hub_snapshot
from study.tasks.rows import Prompts

log = logging.getLogger(__name__)


def declared_pooling(name: str, task: str = "") -> tuple[str, Prompts, list[str]]:
    """A folder's or a Hub name's pooling and prompts, and what it declares that retrieval cannot follow."""
    paths = {each["type"].rpartition(".")[2]: each["path"] for each in saved_json(name, "modules.json") or ()}
    model = saved_json(name, "config_sentence_transformers.json") or {}
    pooling: dict[str, Any] = {"pooling_mode": "mean"}
    if "Pooling" in paths:
        pooling = saved_json(name, f"{paths['Pooling']}/config.json") or {}
    flags = [key.removeprefix("pooling_mode_") for key in pooling if "_mode_" in key and pooling[key]]
    modes = flags or pooling.get("pooling_mode") or "unknown"
    mode = "+".join(each.partition("_")[0] for each in ([modes] if isinstance(modes, str) else modes))
    given = {key.casefold(): text or "" for key, text in (model.get("prompts") or {}).items()}
    prompts = Prompts(_prompt(given, task, "query"), _prompt(given, task, "document", "passage", "corpus"))
    similarity = model.get("similarity_fn_name") or "cosine"
    like_cosine = ("cosine", "dot", "euclidean") if "Normalize" in paths else ("cosine",)
    lacking = {f"a {kind} module": kind not in ("Transformer", "Pooling", "Normalize") for kind in paths} | {
        f"{mode} pooling": mode not in ("mean", "cls", "max"),
        f"{similarity} similarity": similarity not in like_cosine,
        "a prompt with include_prompt false": any(prompts) and not pooling.get("include_prompt", True),
        "truncate_dim": model.get("truncate_dim"),
    }
    return mode, prompts, [part for part, is_declared in lacking.items() if is_declared]


def _prompt(given: dict[str, str], task: str, side: str, *synonyms: str) -> str:
    """MTEB's order, and then `encode_document`'s. Neither falls back on `default_prompt_name`."""
    names = (f"{task}-{side}", task, f"retrieval-{side}", "retrieval", side, *synonyms)
    return next((given[name] for name in map(str.casefold, names) if name in given), "")


def embedding_for(name: str, task: str) -> tuple[str, Prompts]:
    """The pooling and prompts of a model. A run has those of the checkpoint that it goes back to."""
    while (run := find_run(name)) and (run / "config.json").exists():
        name = read_json(run / "config.json")["settings"].get("model.init")
        if name and not (find_run(name) or Path(name).exists() or hub_snapshot(name)):
            log.warning(f"{run} began from {name}, which is gone, so retrieval takes its mean state.")
        if not name:
            return "mean", Prompts()
    pooling, prompts, lacking = declared_pooling(name, task)
    if lacking:
        raise StudyError(
            f"{name} declares {listed(lacking, 'and')}, which retrieval does not support. Rank with "
            f"sentence-transformers, and give the rankings to `study score {task} --predictions`. Or, for "
            "the bare encoder's mean state and cosine, use a copy of the model without modules.json and "
            "config_sentence_transformers.json."
        )
    return pooling, prompts
