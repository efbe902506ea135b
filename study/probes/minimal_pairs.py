"""Does the model find the grammatical sentence of a pair likelier? As in BLiMP (Warstadt et al., 2020).

Nothing is fine-tuned. A pair is right only if its good sentence scores strictly higher. The floor judges each
sentence by how common its pieces are in the training text, which is the first thing that an encoder learns.
The accuracy is over all pairs, which is BLiMP's mean of paradigms where those are equally large.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from analysis.records import Measure
from study.config.fields import setting
from study.corpus.hub import recorded
from study.corpus.hub_copies import hub_split, hub_subsets
from study.corpus.sources import ABOUT_THE_DATA, loading, looks_like_hub_name
from study.errors import StudyError, suggestion
from study.files.tables import SUFFIX_FORMATS, TableRow, match_columns, numbered_rows, read_rows
from study.files.text import file_digest, plain_suffix, visible_files
from study.probes.base import Probe
from study.records import StepResult, digest

if TYPE_CHECKING:
    from study.model.loading import LoadedModel

FLOOR = "word frequency"
EQUIVALENT_MARGINS = 0.02  # log odds
SENTENCES, PARADIGM = ("sentence_good", "sentence_bad"), "UID"

log = logging.getLogger(__name__)


class MinimalPair(NamedTuple):
    good: str
    bad: str
    paradigm: str
    place: str  # to begin a message with


class MinimalPairs(Probe):
    title = "minimal pairs"

    class Settings:
        source: str = setting("nyu-mll/blimp", "A file, folder or Hub data set in BLiMP's layout.")
        paradigms: tuple[str, ...] = setting((), "The paradigms that are scored. Empty takes all.")
        pairs: int = setting(0, "Score the first so many pairs of each paradigm. 0 takes all.", minimum=0)

    @cached_property
    def pairs(self) -> list[MinimalPair]:
        return read_pairs(self.settings.source, self.settings.paradigms, self.settings.pairs)

    def defined_by(self) -> dict[str, Any]:
        return super().defined_by() | {
            "input.max_length": None,
            f"probes.{self.name}.source": source_identity(self.settings.source),
            f"probes.{self.name}.paradigms": sorted(set(self.settings.paradigms)),
        }

    @staticmethod
    def hub_commits(settings: Any) -> dict[str, str | None]:
        source = settings.source.strip()
        return {} if _files(source) else {source: recorded(source) or None}

    def check(self) -> None:
        _ = self.pairs

    def run(self, model: "LoadedModel") -> StepResult:
        from study.probes.word_scores import CannotScore, Pieces, WordScorer

        accuracy, margin = f"{self.name}/accuracy", f"{self.name}/margin"
        details = {"model": model.name, "title": self.title, "trained_on": model.trained_on}
        try:
            scorer = WordScorer(model, self.config)
        except CannotScore as reason:
            return StepResult({}, details | {"absent": dict.fromkeys((accuracy, margin), str(reason))})
        scores = scorer.log_probabilities([Pieces(*each) for each in self._tokenized(model)])
        margins, frequency = scores[0::2] - scores[1::2], self._frequency_scores()
        right, paradigms = 100.0 * (margins > 0), np.array([pair.paradigm for pair in self.pairs])
        # The paradigms are the benchmark, and no sample of others, so each pair counts as its own example.
        common = np.arange(len(right)), digest(pair[:2] for pair in self.pairs), "test"
        measures = {
            accuracy: Measure(right, *common, title="Minimal-pair accuracy", **_as_floor(frequency)),
            margin: Measure(
                margins,
                *common,
                unit="log odds",
                title="Minimal-pair margin",
                higher_is_better=True,
                margin=EQUIVALENT_MARGINS,
                basis=scorer.basis,
                **_as_floor(self._frequency_margins),
            ),
        }
        by_paradigm = {
            name: {
                "pairs": int((own := paradigms == name).sum()),
                "accuracy": round(float(right[own].mean()), 2),
                "margin": round(float(margins[own].mean()), 4),
                "word_frequency": round(float(frequency[own].mean()), 2),
            }
            for name in dict.fromkeys(paradigms.tolist())
        }
        facts = {"scored_as": scorer.method, "ties": int((margins == 0).sum()), "paradigms": by_paradigm}
        return StepResult(measures, details | facts, read=self.hub_commits(self.settings))

    @property
    def _sentences(self) -> list[str]:
        return [sentence for pair in self.pairs for sentence in (pair.good, pair.bad)]

    def _tokenized(self, model: "LoadedModel") -> list[tuple[tuple[int, ...], Any]]:
        """Each sentence's pieces, and their words. Cutting one could cut away what it is there to test."""
        encodings = model.tokenizer.encode_batch(self._sentences, add_special_tokens=False)
        for number, each in enumerate(encodings):
            place, size = self.pairs[number // 2].place, len(each.ids) + 2
            if not each.ids:
                raise StudyError(f"{place}: the tokenizer of '{model.name}' leaves nothing of a sentence.")
            if size > (most := model.max_positions or max(model.trained_length, 512)):
                raise StudyError(f"{place}: a sentence takes {size} tokens, and '{model.name}' reads {most}.")
        return [(tuple(each.ids), tuple(each.word_ids)) for each in encodings]

    @cached_property
    def _frequency_margins(self) -> np.ndarray:
        counts = self.corpus.token_counts + 1.0
        shares = np.log(counts / counts.sum())
        encodings = self.corpus.tokenizer.encode_batch(self._sentences, add_special_tokens=False)
        scores = np.array([shares[sorted(each.ids)].sum() for each in encodings])  # sorted, to tie exactly
        return scores[0::2] - scores[1::2]

    def _frequency_scores(self) -> np.ndarray:
        """The floor's score on each pair. Where frequency ties, as on word order, a guess gets half."""
        differ = np.array([pair.good != pair.bad for pair in self.pairs])
        return 50.0 * (np.sign(self._frequency_margins) + 1) * differ


def _as_floor(scores: np.ndarray) -> dict[str, Any]:
    return {"trivial": float(scores.mean()), "floor": FLOOR, "floor_scores": scores.round(4).tolist()}


def source_identity(source: str) -> str:
    """What names a source of pairs: the content of files, or the name of a Hub data set."""
    files = _files(source)
    return digest((_stem(path), file_digest(path)) for path in files) if files else source.strip()


def read_pairs(source: str, paradigms: Sequence[str] = (), most: int = 0) -> list[MinimalPair]:
    """Read the first `most` pairs of these paradigms, or all, from a file, a folder or the Hub."""
    files, pairs, counts = _files(source), [], Counter[str]()
    if (folder := Path(source.strip()).expanduser()).is_dir():
        for path in visible_files(folder):
            if path not in files and not ABOUT_THE_DATA.match(path.name):
                log.warning("%s is not named as a table, such as .jsonl or .csv, so it is not read.", path)
    for name, row in _file_rows(files) if files else _hub_rows(source.strip(), paradigms):
        good, bad = (_sentence(row, column) for column in SENTENCES)
        paradigm = str(row.values.get(PARADIGM) or "").strip() or name
        counts[paradigm] += 1
        if (not paradigms or paradigm in paradigms) and (not most or counts[paradigm] <= most):
            pairs.append(MinimalPair(good, bad, paradigm, row.place))
    if lacking := [name for name in paradigms if name not in counts]:
        raise StudyError(f"{source} has no paradigm '{lacking[0]}'.{suggestion(lacking[0], counts)}")
    if not pairs:
        raise StudyError(f"{source}: it holds no pairs.")
    return pairs


def _files(source: str) -> list[Path]:
    """The tables that a source names, which are none for a Hub data set."""
    given = source.strip()
    if not given:
        raise StudyError("The source of the minimal pairs is empty. It takes a file, a folder or a Hub name.")
    if (path := Path(given).expanduser()).is_dir():
        tables = [file for file in visible_files(path) if plain_suffix(file) in SUFFIX_FORMATS]
        if files := [file for file in tables if not ABOUT_THE_DATA.match(file.name)]:
            return files
        raise StudyError(f"{path}: this folder holds no minimal pairs: no JSON Lines, CSV, TSV or Parquet.")
    if not path.exists() and not looks_like_hub_name(given):
        raise StudyError(f"Minimal pairs: no such file or folder: {given}. A Hub data set is owner/name.")
    return [path] if path.exists() else []


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _file_rows(files: Sequence[Path]) -> Iterator[tuple[str, TableRow]]:
    """Each row, with its file's name, which stands in for a missing paradigm."""
    for path in files:
        try:
            rows = list(read_rows(path, SENTENCES, [PARADIGM]))
        except StudyError:
            if plain_suffix(path) == ".csv":
                raise
            # A spreadsheet quotes the cells of a TSV, but in one from a script a quotation mark is text.
            rows = list(read_rows(path, SENTENCES, [PARADIGM], quoting=False))
        if not rows:
            raise StudyError(f"{path}: it holds no pairs.")
        yield from ((_stem(path), row) for row in rows)


def _hub_rows(name: str, paradigms: Sequence[str]) -> Iterator[tuple[str, TableRow]]:
    """Each row of a Hub data set, with its configuration, which names its paradigm."""
    with loading(f"Minimal pairs: {name} is no file or folder, and cannot be loaded from the Hub"):
        known = hub_subsets(name)
        chosen = [each for each in known if each in paradigms] if set(paradigms) <= set(known) else known
        tables = {each: hub_split(name, each, "train", whole=True) for each in chosen or known}
    for subset, table in tables.items():
        columns = match_columns(f"{name}:{subset}", table.column_names, SENTENCES, [PARADIGM])
        yield from ((subset, row) for row in numbered_rows(f"{name}:{subset}", table, columns))


def _sentence(row: TableRow, column: str) -> str:
    value = row.values[column]
    if value is not None and not isinstance(value, str):
        raise StudyError(f"{row.place}: '{column}' must be text, not {value!r:.60}.")
    if not (value and value.strip()):
        raise StudyError(f"{row.place}: '{column}' is empty. A pair needs both of its sentences.")
    return " ".join(value.split())


PROBE = MinimalPairs
