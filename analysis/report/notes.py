"""The authors' own sections: text, and the saved `--json` output of `study audit` and `study tune`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from analysis import guard
from analysis.errors import StudyError
from analysis.measures import SHORTCUTS
from analysis.records import check_version, parse_json
from analysis.report import cells
from analysis.report.document import Cell, Section, Table, slug
from analysis.words import counted, listed

NOTES = "From the authors"
_METRICS = {
    "validation_pair_accuracy": ("Pair accuracy", "points"),
    "validation_pair_loss": ("Pair loss", "nats"),
    "validation_token_loss": ("Cloze loss", "nats"),
    "validation_score": ("Mean of tasks", "points"),
}


def note_sections(root: Path, read_text: Callable[[Path], str], corpora: Mapping[str, str]) -> list[Section]:
    """A section for each text in notes/, in the order of their names. A table joins the text before it."""
    sections: list[Section] = []
    for path in sorted((root / "notes").glob("[!.]*"), key=lambda path: (path.stem, path.suffix != ".txt")):
        if path.suffix.lower() == ".txt":
            sections.append(_section(path, read_text(path)))
        elif path.suffix.lower() == ".json":
            sections = sections or [Section("notes", "Audits and searches", [], group=NOTES)]
            sections[-1].blocks.extend(_tables(path, corpora))
    return sections


def _section(path: Path, text: str) -> Section:
    title, _, body = "\n".join(text.strip().splitlines()).partition("\n")
    paragraphs = [" ".join(part.split()) for part in re.split(r"\n\s*\n", body) if part.strip()]
    if not paragraphs:
        raise StudyError(f"{path}: a note needs a title on its first line, and text below it.")
    return Section(f"note_{slug(path.stem)}", title.strip(), paragraphs, group=NOTES)


def _tables(path: Path, corpora: Mapping[str, str]) -> Iterator[Table]:
    """A table for each audit and search in a file. Searches of one arm on one metric share a table."""
    content = parse_json(path)
    entries: dict[str, dict[str, Any]] = {}
    for number, entry in enumerate(content if isinstance(content, list) else [content]):
        if not isinstance(entry, dict) or entry.get("kind") not in ("audit", "search"):
            raise StudyError(f"{path}: not the output of `study audit --json` or `study tune --json`.")
        check_version(path, entry)
        if title := corpora.get(str(entry.get("corpus"))):
            entry["corpus"] = title
        shared = repr([entry.get(name) for name in ("corpus", "arm", "metric", "seeds")])
        first = entries.setdefault(shared if entry["kind"] == "search" else str(number), entry)
        if first is not entry:
            with _reading(path, "search"):
                first["trials"] += entry["trials"]
    for number, entry in enumerate(entries.values(), 1):
        with _reading(path, entry["kind"]):
            draw = _audit if entry["kind"] == "audit" else _search
            name = f"note_{slug(path.stem)}"
            yield draw(f"{name}_{number}" if len(entries) > 1 else name, entry)


@contextmanager
def _reading(source: Path, what: str) -> Iterator[None]:
    """Turn a missing or mistyped field into a message that names the file."""
    try:
        yield
    except KeyError as error:
        raise StudyError(f"{source}: this {what} lacks the field {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise StudyError(f"{source}: not a valid {what}: {error}.") from None


def _audit(name: str, audit: Mapping[str, Any]) -> Table:
    scored = [entry for entry in audit["results"] if "note" not in entry]
    shortcuts = [key for key in SHORTCUTS if all(key in entry["shortcuts"] for entry in scored)]
    rows = [
        [
            *(cells.label(str(entry[key])) for key in ("construction", "negatives")),
            cells.count_cell(entry["pairs"]),
            cells.value_cell(entry["false_share"]),
            *(_accuracy(entry["shortcuts"][key]) for key in shortcuts),
        ]
        for entry in scored
    ]
    columns = ["Construction", "Negatives", "Pairs", "False, %"]
    columns += [SHORTCUTS[key].capitalize() for key in shortcuts]
    title = f"Shortcuts on {audit['format']} rows of {audit['corpus']}, at length {audit['max_length']}"
    title += "" if audit["paragraphs"] == "ignored" else f", cut {audit['paragraphs']} paragraphs"
    notes = ["Accuracy on held-out pairs, with 95% intervals over documents."]
    for entry in audit["results"]:
        if "note" in entry:
            notes.append(f"No {entry['construction']} {entry['negatives']} pairs: {entry['note']}")
    return Table(name, title, columns, rows, notes, grouped=1)


def _accuracy(score: Mapping[str, float]) -> Cell:
    mean, low, high = (float(score[key]) for key in ("accuracy", "low", "high"))
    return Cell(
        f"{mean:.1f}", f"[{low:.1f}, {high:.1f}]", {"": mean, "low": low, "high": high}, tone="number"
    )


def _search(name: str, search: Mapping[str, Any]) -> Table:
    trials = search["trials"]
    keys = list(dict.fromkeys(key for trial in trials for key in trial["settings"]))
    varied = [key for key in keys if len({repr(trial["settings"].get(key)) for trial in trials}) > 1]
    scored = dict.fromkeys([search["metric"], *(key for trial in trials for key in trial.get("scores", ()))])
    metrics = {key: _METRICS.get(key, (key.partition("/")[2], "points")) for key in scored}
    rows = [
        [cells.label(guard.show(trial["settings"].get(key, "not searched"))) for key in varied]
        + [
            cells.value_cell(trial["scores"][key], unit)
            if trial.get("scores")
            else cells.blank(trial["state"])
            for key, (_, unit) in metrics.items()
        ]
        for trial in trials
    ]
    fixed = [f"{key} {guard.show(trials[0]['settings'][key])}" for key in keys if key not in varied]
    notes = [
        f"Validation scores on {search['corpus']}, with {counted(search['seeds'], 'seed')} a trial. "
        "The best of several noisy trials is optimistic.",
        *([f"In every trial: {listed(fixed)}."] if fixed else []),
    ]
    title = f"Every trial of the search, for the arm “{search['arm']}”"
    columns = [*varied, *(title for title, _ in metrics.values())]
    return Table(name, title, columns, rows, notes, folded=len(rows) > 16)
