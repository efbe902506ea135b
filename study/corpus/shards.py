"""Files that are numbered as the parts of one, and how those parts fit together."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from study.files.text import read_lines

# A shard's name around its number, and what the first number must be. `chapter_01.txt`, `7.txt`,
# `part1.txt` and `data_01.txt` are as people name documents.
SHARD_NAMES = {
    r"(.*)(?<!\d)(\d+)(-of-\d+.*)": r"\d+",
    r"(.*(?<![a-z])shard[-_.]?)(\d+)(.*)": r"\d+",
    r"(.*\.(?:txt|text|jsonl?|csv|tsv)[-_.]?)(\d+)((?:\.\w+)?)": r"\d+",
    r"(.*(?<![a-z])(?:part|chunk|split)[-_.]?|x)(\d+)((?:[-.].*)?)": r"0\d*",
    r"(.*(?<![a-z])(?:corpus|train|data)[-_.]?)(\d+)((?:[-.].*)?)": r"0+",
}
SHARDS_COMPARED = 8


def group_shards(files: Sequence[Path]) -> list[tuple[Path, ...]]:
    """Each set of shards in the order of its numbers, and every other file alone."""
    series: dict[object, list[tuple[Path, re.Match[str] | None]]] = defaultdict(list)
    for path in files:
        match = next(filter(None, (re.fullmatch(name, path.name.lower()) for name in SHARD_NAMES)), None)
        series[(path.parent, match[1], match[3]) if match else path].append((path, match))
    groups: list[tuple[Path, ...]] = []
    for members in series.values():
        paths, (first, *_) = zip(
            *sorted(members, key=lambda each: int(each[1][2]) if each[1] else 0), strict=True
        )
        are_shards = first and re.fullmatch(SHARD_NAMES[first.re.pattern], first[2])
        groups += [paths] if are_shards else [(path,) for path in paths]
    return groups


def are_cut_by_bytes(shards: Sequence[Path]) -> bool:
    """As by `split -b`, which may cut inside a line or a character."""
    *sizes, last = (path.stat().st_size for path in shards)
    if len(sizes) < 2 or len(set(sizes)) > 1 or last >= sizes[0]:
        return False
    return not all(_ending(path).endswith((b"\n", b"PAR1")) for path in shards[:-1])


def _ending(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read()


def documents_run_on(shards: Sequence[Path], encoding: str) -> bool:
    """Whether text shards were cut anywhere, as by `split -l`, rather than written a document at a time.

    The latter often leave out the blank line after their last document, which must then be put back.
    """
    blanks = [bytes(map(str.isspace, read_lines(path, encoding))) for path in shards[:SHARDS_COMPARED]]
    full = blanks[:-1]
    if len(set(map(len, full))) == 1 and len(set(full)) > 1 and len(blanks[-1]) <= len(full[0]):
        return True
    marked = [any(before[-1:] + after[:1]) for before, after in itertools.pairwise(blanks)]
    return any(marked) and not all(marked)


def joined_lines(shards: Sequence[Path], encoding: str, between: Sequence[str] = ()) -> Iterator[str]:
    for index, path in enumerate(shards):
        yield from between if index else ()
        yield from (line if line.endswith("\n") else f"{line}\n" for line in read_lines(path, encoding))
