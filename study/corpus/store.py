"""A prepared corpus on disk: a manifest, and flat little-endian arrays that all workers map into memory."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from analysis.errors import NewerFormat
from analysis.records import FORMAT_VERSION, read_json
from study.config.corpus import PLANTED_SOURCE
from study.errors import StudyError
from study.files.atomic import write_json
from study.files.text import file_digest, visible_files

MANIFEST = "corpus.json"
CONFIRMATION = ".confirmed.json"  # the manifest of a second preparation that gave the same bytes
INDEXES = "indexes"
MARKS = 2  # raise it when the reader learns new marks, so that the stores' sources are searched again
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class SpecialTokens:
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


@dataclass(frozen=True, eq=False)
class Split:
    """One split's documents, each source's in the order of their content hashes. No sentence is empty."""

    tokens: np.ndarray  # [tokens], without special tokens
    sentence_starts: np.ndarray  # [sentences + 1], offsets into tokens
    document_starts: np.ndarray  # [documents + 1], indices of sentences
    paragraph_starts: np.ndarray | None = None  # [sentences], bool; as far as the source's layout tells
    texts: Sequence[str] | None = None  # each sentence before tokenizing; held-out splits only
    # Where a store's training split keeps them. `dataclasses.replace` drops it, as a part needs its own.
    indexes: Path | None = field(default=None, init=False)


class _Texts(Sequence[str]):
    def __init__(self, content: np.ndarray, starts: np.ndarray) -> None:
        self._content, self._starts = content, starts

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self._content[self._starts[chosen] : self._starts[chosen + 1]].tobytes().decode()


class Corpus:
    """An open store. `study.corpus.prepare.prepare` finds or builds the one for some settings."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        try:
            manifest = _read_manifest(self.folder)
            self.name: str = manifest["name"]
            self.digest: str = manifest["digest"]  # of the sentences, documents and splits, before tokenizing
            self.tokenizer_digest: str = manifest["tokenizer_digest"]
            self.vocab_size: int = manifest["vocab_size"]
            self.special = SpecialTokens(**manifest["special"])
            self.summary: dict[str, Any] = manifest["summary"]
            self.cut_from_running_text: bool = manifest["cut_from_running_text"]
            self.topic_strength: float | None = manifest["topic_strength"]  # of planted text
            # Of a mixture, each source's documents in each split.
            self.sources: dict[str, dict[str, int]] = self.summary.get("sources", {})
            self.confirmed: bool = manifest["confirmed"]  # whether its source is known to give these bytes
            self.marks_sought: bool = manifest["marks_sought"] >= MARKS  # so it holds no separator or header
            self.checksums: dict[str, str] = manifest["checksums"]
        except NewerFormat:
            raise
        except (StudyError, OSError, KeyError, TypeError) as error:
            raise StudyError(
                f"{folder}: not a whole prepared corpus ({error}). Run `study prepare`."
            ) from error
        self.generated = self.topic_strength is not None or PLANTED_SOURCE in self.sources  # even in part
        self.tokenizer_folder = self.folder / "tokenizer"
        self._splits: dict[str, Split] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the folder alone, so that another process maps the same files."""
        return Corpus, (self.folder,)

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise StudyError(f"A corpus has the splits {', '.join(SPLITS)}, not '{name}'.")
        if name not in self._splits:
            texts = None
            if name != "train":
                texts = _Texts(self._map(f"{name}/texts", "u1"), self._map(f"{name}/text_starts", "<i8"))
            self._splits[name] = Split(
                np.memmap(self.folder / name / "tokens.bin", token_type(self.vocab_size), mode="r"),
                self._map(f"{name}/sentence_starts", "<i8"),
                self._map(f"{name}/document_starts", "<i8"),
                self._map(f"{name}/paragraph_starts", "?"),
                texts,
            )
            if name == "train":
                object.__setattr__(self._splits[name], "indexes", self.folder / INDEXES)
        return self._splits[name]

    @cached_property
    def word_start(self) -> np.ndarray:
        """For each piece, whether it begins a word."""
        return np.fromfile(self.folder / "word_start.bin", "?")

    @cached_property
    def token_counts(self) -> np.ndarray:
        """How often each piece occurs in the training split."""
        return np.fromfile(self.folder / "token_counts.bin", "<i8")

    @cached_property
    def paragraph_digest(self) -> str:
        """A hash of where paragraphs begin, which `digest` leaves out since some layouts cannot show it."""
        return "".join(file_digest(self.folder / name / "paragraph_starts.bin")[:8] for name in SPLITS)

    def note_no_marks(self) -> None:
        """Record that the source has nothing which this store could hold by mistake."""
        write_json(
            self.folder / CONFIRMATION, _read_manifest(self.folder) | {"marks_sought": MARKS}, indent=2
        )

    def decode(self, ids: Iterable[int]) -> str:
        text = self.tokenizer.decode([int(each) for each in ids], skip_special_tokens=False)
        return unicodedata.normalize("NFC", text).strip()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.tokenizer.id_to_token(int(each)) for each in ids]

    @cached_property
    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.tokenizer_folder / "tokenizer.json"))

    def _map(self, name: str, kind: str) -> np.ndarray:
        return np.asarray(np.memmap(self.folder / f"{name}.bin", kind, mode="r"))


def describe_loss(lost: dict[str, Any]) -> str:
    """The summary's `lost`, as a sentence."""
    named = ", ".join(
        f"{code} {unicodedata.name(chr(int(code[2:], 16)), 'unnamed').lower()} ({count:,})"
        for code, count in list(lost["code_points"].items())[:5]
    )
    if not named:
        return "no characters."
    amount = f"{lost['characters']:,} characters ({lost['share']:.3%})"
    return f"{amount} are unknown to the tokenizer or erased by it, most often for {named}."


def token_type(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


def write_manifest(
    folder: Path,
    name: str,
    digest: str,
    vocab_size: int,
    special: SpecialTokens,
    summary: Mapping[str, Any],
    *,
    cut_from_running_text: bool = False,
    topic_strength: float | None = None,
) -> None:
    """Complete a store whose other files are all written."""
    files = {file.relative_to(folder).as_posix(): file for file in visible_files(folder)}
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "digest": digest,
        "tokenizer_digest": file_digest(folder / "tokenizer"),
        "vocab_size": vocab_size,
        "special": asdict(special),
        "summary": summary,
        "cut_from_running_text": cut_from_running_text,
        "topic_strength": topic_strength,
        "confirmed": True,
        "marks_sought": MARKS,
        "files": {name: file.stat().st_size for name, file in files.items()},
        "checksums": {name: file_digest(file) for name, file in files.items()},
    }
    write_json(folder / MANIFEST, manifest, indent=2)


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Read a store's manifest, and check that its files have the sizes that it lists."""
    manifest = read_json(folder / CONFIRMATION if (folder / CONFIRMATION).exists() else folder / MANIFEST)
    for name, size in manifest["files"].items():
        if (folder / name).stat().st_size != size:
            raise StudyError(f"{name} is not the {size:,} bytes that were written")
    return manifest
