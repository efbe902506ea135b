"""Loads what `corpus.tokenizer` names: a transformers tokenizer, or the files that a trainer saves."""

import re
from pathlib import Path
from typing import Any

from study.corpus.sources import loading
from study.errors import StudyError
from study.files.json_files import read_json_file
from study.files.text import read_text

SUFFIXES = (".json", ".txt", ".model")
TRAINERS_FILES = ("*tokenizer.json", "*vocab.json", "*vocab.txt", "*.model", "*.json")  # the first is taken
MANY_CAPITALISED = 0.01  # of the pieces


def tokenizer_files(name: str) -> list[Path]:
    """The local files that decide what a tokenizer does."""
    path = Path(name).expanduser()
    if path.is_dir():
        return sorted(f for f in path.iterdir() if f.suffix in SUFFIXES and f.name != "trainer_state.json")
    return [file for file in dict.fromkeys([path, _merges(path)]) if file.is_file()]


def load_tokenizer(name: str) -> Any:
    """As a tokenizer of transformers, whose special tokens may not be named."""
    path = Path(name).expanduser()
    is_path = name.startswith((".", "/", "~")) or name.count("/") > 1 or path.suffix in SUFFIXES
    if is_path and not path.exists():
        raise StudyError(f"corpus.tokenizer: no such folder or file: {name}.")
    from transformers import AutoTokenizer

    with loading(f"corpus.tokenizer: cannot load {name}{'' if path.exists() else ' as a Hub name'}"):
        _check_sentencepiece(tokenizer_files(name))
        if path.exists() and not _is_from_transformers(path):
            return _as_saved(_only_file(path) if path.is_dir() else path)
        place = str(path) if path.exists() else name
        loaded = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
        # A vocabulary may have capitals that transformers would never use, though no file says so.
        is_said = not path.is_dir() or any(
            b"lower" in file.read_bytes() for file in path.glob("tokenizer*.json")
        )
        if not is_said and getattr(loaded, "do_lower_case", False) and _is_cased(loaded.get_vocab()):
            return AutoTokenizer.from_pretrained(place, trust_remote_code=False, do_lower_case=False)
        return loaded


def _check_sentencepiece(files: list[Path]) -> None:
    """Open a SentencePiece model that is all there is, since transformers blames any damage on tiktoken."""
    if not any(file.match(pattern) for file in files for pattern in TRAINERS_FILES[:3]):
        from sentencepiece import SentencePieceProcessor

        for file in (file for file in files if file.suffix == ".model"):
            SentencePieceProcessor(str(file))


def _is_from_transformers(folder: Path) -> bool:
    configs = [file for name in ("tokenizer_config.json", "config.json") if (file := folder / name).is_file()]
    names_a_class = any(
        re.search(rb"tokenizer_class|model_type|auto_map", file.read_bytes()) for file in configs
    )
    return names_a_class or bool(configs) and (folder / "tokenizer.json").is_file()


def _only_file(folder: Path) -> Path:
    found = (sorted(folder.glob(pattern)) for pattern in TRAINERS_FILES)
    files = [file for file in next(filter(None, found), []) if not file.match("*config.json")]
    if len(files) == 1:
        return files[0]
    held = f"{files[0].name} and {files[1].name}, so name one" if files else ""
    held = held or "no tokenizer.json, vocab.json with merges.txt, vocab.txt or SentencePiece .model"
    raise StudyError(f"corpus.tokenizer: {folder} holds {held}.")


def _as_saved(file: Path) -> Any:
    from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    if file.suffix == ".model":
        return PreTrainedTokenizerFast(
            **PreTrainedTokenizerFast.convert_to_native_format(vocab_file=str(file))
        )
    if (merges := _merges(file)) != file:
        if not merges.is_file():
            raise StudyError(f"corpus.tokenizer: {file} needs {merges.name} beside it.")
        pairs = [tuple(line.split()) for line in _lines(merges) if line.strip() and line[:8] != "#version"]
        found = ByteLevelBPETokenizer(read_json_file(file, "utf-8"), pairs)
        if found.token_to_id("Ġ") is None:
            raise StudyError(
                f"corpus.tokenizer: {file} is BPE but not byte-level, and does not say how text is cut into "
                "words. Save the whole tokenizer as tokenizer.json."
            )
    elif file.suffix == ".txt":
        pieces = {piece.rstrip(): number for number, piece in enumerate(_lines(file))}
        cased, accented = _is_cased(pieces), re.search("[À-ÅÈ-Ïà-åè-ïñ-öù-ü]", "".join(pieces))
        found = BertWordPieceTokenizer(pieces, lowercase=not cased, strip_accents=not (cased or accented))
    else:
        return PreTrainedTokenizerFast(tokenizer_file=str(file))
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(found.to_str()))


def _lines(file: Path) -> list[str]:
    return read_text(file, "utf-8").rstrip().split("\n")


def _merges(file: Path) -> Path:
    return file.parent / file.name.replace("vocab.json", "merges.txt")


def _is_cased(pieces: dict[str, int]) -> bool:
    return sum(piece.istitle() and piece.isascii() for piece in pieces) > MANY_CAPITALISED * len(pieces)
