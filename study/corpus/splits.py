"""Which of a folder's files belong to which split: by its data set card, or else by their names.

The names follow the convention of `datasets`. Its own patterns miss `wiki.test` and `Test.csv`, and take a
folder of articles for a test split if one is called `blood_test.txt`.
"""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from analysis.scores.words import words_of
from study.errors import StudyError

ALL = "all"
SPLIT_COLUMNS = ("split", "data_split", "split_name", "partition", "subset", "set")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "heldout"), "test"),
}
_FILLERS = {"data", "set", "split", "of"}


def split_named(label: object) -> str:
    """The one split that a label such as `dev`, `testset` or `train_0.csv` stands for, if any."""
    splits = {_SPLITS.get(word.removesuffix("set"), "") for word in words_of(str(label))} - {""}
    return splits.pop() if len(splits) == 1 else ""


def choose_split(splits: Collection[str], wanted: str, place: str) -> str:
    """The one of these splits that is read. It is `ALL` if there is no choice, or nothing for training."""
    if found := next(filter(splits.__contains__, (wanted, split_named(wanted))), ""):
        return found
    if wanted in (ALL, "train") or len(splits) < 2:
        return ALL
    raise StudyError(f"{place} has no split '{wanted}'. Set corpus.split to: {', '.join([*splits, ALL])}.")


def splits_by_name(files: Sequence[Path]) -> dict[str, set[Path]]:
    """Files that name no split are for training, unless most files name one and some name `train`."""
    paths = [os.path.abspath(file) for file in files]  # noqa: PTH100 (pathlib is slow on a million files)
    top = len(os.path.commonpath([os.path.dirname(path) for path in paths]))  # noqa: PTH120
    if not re.search("|".join(_SPLITS), "\n".join(path[top:] for path in paths).lower()):
        return {"train": set(files)}
    names = {file: _name(path[top:].lstrip("/").split("/")) for file, path in zip(files, paths, strict=True)}
    are_named = 2 * sum(bool(split) for split, _ in names.values()) > len(files)
    alike = defaultdict(set)
    for split, rest in names.values():
        alike[rest].add(split)
    found = defaultdict(set)
    for file, (split, rest) in names.items():
        # Among other files, `test.txt` and `wiki_test.txt` beside `wiki.txt` count, and `blood_test.txt` not.
        found[split if are_named or not rest or len(alike[rest]) > 1 else ""].add(file)
    unnamed = found.pop("", set())
    if unnamed and not (are_named and "train" in found and len(found) > 1):
        found["train"] |= unnamed
    return found


def _name(parts: Sequence[str]) -> tuple[str, frozenset[str]]:
    """The split that a path's outermost such part names, and that part's other words."""
    part = next(filter(split_named, parts), parts[0])
    words = words_of(part.partition(".")[0])
    return split_named(part), frozenset(w for w in words if w.isalpha() and not split_named(w)) - _FILLERS


def splits_by_card(folder: Path, files: Sequence[Path], subset: str) -> dict[str, set[Path]]:
    """The splits of one configuration, if this is a copy of a Hub data set whose card declares them."""
    card = folder / "README.md"
    if not (card.is_file() and re.match(rb"\s*---.*?\nconfigs:\s*-[^\n]*:", card.read_bytes(), re.DOTALL)):
        return {}
    from datasets.data_files import sanitize_patterns
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    def splits_of(config: dict[str, str]) -> dict[str, set[Path]]:
        top, found = folder / config.get("data_dir", ""), {}
        for split, patterns in sanitize_patterns(config.get("data_files") or "**").items():
            names = (name for each in patterns for name in glob.glob(each, root_dir=top, recursive=True))  # noqa: PTH207
            found[split] = {top / name for name in names}.intersection(files)
        found = {split: paths for split, paths in found.items() if paths}  # a copy may be partial
        return found if "data_files" in config or not found else splits_by_name(list(found["train"]))

    declared = MetadataConfigs.from_dataset_card_data(DatasetCard.load(card).data)
    at_hand = {name: splits for name, config in declared.items() if (splits := splits_of(config))}
    name = subset or (next(iter(at_hand)) if len(at_hand) == 1 else declared.get_default_config_name())
    if at_hand and name not in at_hand:
        raise StudyError(f"{card} declares configurations. Set corpus.subset to: {', '.join(at_hand)}.")
    return at_hand.get(name, {})
