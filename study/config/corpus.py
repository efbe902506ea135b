"""Settings that say which text is prepared, and how."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any

from study import registry
from study.config.fields import setting
from study.errors import StudyError

PLANTED = "planted"
PLANTED_SOURCE = "planted-generated"  # its name in a mixture
LAYOUTS = (
    "auto",
    "blank-lines",
    "two-blank-lines",
    "lines",
    "files",
    "wikitext",
    "wikiextractor",
    "running-text",
)


@dataclass(frozen=True)
class CorpusSettings:
    source: str = setting(
        "movie-reviews", "A file, folder, glob or Hub data set, or `planted` for generated text."
    )
    sources: tuple[str, ...] = setting(
        (),
        "Several sources under one tokenizer, in place of `corpus.source`. `train.mix` gives their shares.",
    )
    text_column: str = setting("", "The column that holds the text. Empty takes `text` or a name like it.")
    layout: str = setting("auto", "What separates the documents of a plain text file.", choices=LAYOUTS)
    separator: str = setting(
        "", "A line that ends a document, such as `<|endoftext|>`. Empty looks for the usual ones."
    )
    sentences: str = setting(
        "auto", "`lines` takes each line as one sentence, instead of splitting.", choices=("auto", "lines")
    )
    language: str = setting("auto", "The language code for the sentence splitter. `auto` detects it.")
    exclude: tuple[str, ...] = setting(
        (), "Files, folders or globs that are not read. What a task or a probe scores on is always added."
    )
    near_duplicates: str = setting(
        "drop", "Whether documents that nearly repeat another are dropped.", choices=("drop", "keep")
    )
    encoding: str = setting("", "The files' encoding, such as cp1250. Empty guesses it.")
    subset: str = setting("", "The configuration of a Hub data set, or of a copy of one.")
    split: str = setting("train", "The split of a data set or a folder that is read. `all` pools them.")
    revision: str = setting("", "The commit, tag or branch of a Hub data set.")
    tokenizer: str = setting(
        "", "A tokenizer's folder, file or Hub name. Empty trains WordPiece on the corpus."
    )
    vocab_size: int = setting(4096, "Size of a trained tokenizer.", minimum=64, maximum=1_000_000)
    cased: bool = setting(False, "Whether a trained tokenizer keeps capital letters.")
    max_documents: int = setting(0, "Keep this many documents, chosen by content. 0 keeps all.", minimum=0)
    held_out: float = setting(
        0.05, "Share of documents for validation, and again for test.", minimum=0.0001, maximum=0.4
    )
    topic_strength: float = setting(
        1.0, "In `planted` text, the chance that a word keeps to its document's topic.", minimum=0, maximum=1
    )

    def __post_init__(self) -> None:
        if len(self.sources) == 1:  # so that one corpus has one name
            vars(self).update(source=self.sources[0], sources=())
        elif self.sources:
            vars(self)["source"] = ""
        is_planted = PLANTED in map(str.strip, self.sources) or self.generated
        if self.topic_strength != CorpusSettings.topic_strength and not is_planted:
            raise StudyError(
                f"corpus.topic_strength={self.topic_strength:g} needs corpus.source={PLANTED}, and would "
                f"change nothing in {self.source or 'corpus.sources'}."
            )

    @property
    def generated(self) -> bool:
        return self.source.strip() == PLANTED

    @property
    def named(self) -> tuple[str, ...]:
        return self.sources or (self.source,)


def one_corpus(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from one place. Their `corpus.source` replaces the `corpus.sources` of an earlier place."""
    if layer.get("corpus.source") and layer.get("corpus.sources"):
        raise StudyError("corpus.sources takes the place of corpus.source, so give only one of them.")
    return {"corpus.sources": (), **layer} if "corpus.source" in layer else dict(layer)


def place_of(source: str) -> Path:
    return Path(expanduser(source.strip())).resolve()  # noqa: PTH111 (pathlib raises on an unknown user)


def excluded(values: Mapping[str, Any]) -> tuple[str, ...]:
    """`corpus.exclude`, with the files that tasks and probes score on."""
    found = []
    for key, path in values.items():
        section, name, ending = (*key.split("."), "", "")[:3]
        is_own_task = section == "tasks" and name not in registry.built_in(registry.TASK)
        # A task without a dev file holds out part of its training file.
        gives_dev = is_own_task and ending == "train" and not values.get(f"tasks.{name}.dev")
        if (section, ending) in (("tasks", "dev"), ("probes", "source")) or gives_dev:
            found.append(path)
    if data := values["finetune.data"]:
        found += [f"{data}/*/{name}*" for name in ("dev", "*-dev", "validation")]
    # An arm's own corpus may be the common text, of which only held-out documents are scored.
    trained = [*(values["corpus.sources"] or [values["corpus.source"]])]
    trained += [source for peer in values.get("peers", ()) for source in peer.corpus.named]
    if (text := values["probe.source"]) and not any(_lies_in(source, text) for source in trained):
        found.append(text)
    local = (path for path in found if path and (re.search(r"[*?\[]", path) or place_of(path).exists()))
    return tuple(dict.fromkeys([*values["corpus.exclude"], *local]))


def _lies_in(source: str, other: str) -> bool:
    return place_of(source).is_relative_to(place_of(other))
