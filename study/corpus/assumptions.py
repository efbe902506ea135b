"""What had to be assumed in reading one source, for `study prepare` to say."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from study.config.corpus import CorpusSettings
from study.corpus.layouts import DESCRIPTIONS, marked_layout
from study.corpus.separators import Separator
from study.corpus.sources import CorpusSource
from study.corpus.splits import ALL


class Assumptions:
    def __init__(self, source: CorpusSource, settings: CorpusSettings) -> None:
        self._source, self._settings = source, settings
        self.notes: dict[str, set[Path]] = defaultdict(set)  # with the files for which each holds
        self.reading: Sequence[Path] = ()
        self.has_marks = False  # separators, an archive's headers or a column of splits
        self.split = source.split  # if one was chosen by its name
        self.row_splits: set[str] = set()  # those that a column names

    def note(self, note: str) -> None:
        self.notes[note].update(self.reading)

    def note_layout(self, layout: str) -> None:
        description = DESCRIPTIONS[layout]
        self.note(f"{description[0].upper()}{description[1:]} ({layout}); corpus.layout changes that.")

    def note_separator(self, separator: Separator | None, head: Sequence[str]) -> None:
        self.has_marks |= marked_layout(head) in ("wiki40b", "conllu") or "_NEWLINE_" in "".join(head)
        if separator and any(map(separator.pattern.search, head)):
            self.has_marks = True
            if not self._settings.separator:
                advice = "corpus.separator or corpus.layout changes that"
                self.note(f"'{separator.example}' sets documents apart, and is no text; {advice}.")

    def sentences(self) -> list[str]:
        source, files = self._source, len(self._source.files)
        notes = [
            f"{note} This holds for {len(paths):,} of {files:,} files." if 0 < len(paths) < files else note
            for note, paths in self.notes.items()
        ]
        if self.split:
            read = "All splits are" if self.split == ALL else f"The split '{self.split}' is"
            notes.append(f"{read} read; corpus.split changes that.")
        elif self._settings.split != "train" and len(self.row_splits) < 2:
            notes.append("The source shows no splits, so corpus.split changes nothing.")
        if self._settings.subset and not (source.has_card or source.kind == "hub"):
            notes.append("No data set card declares configurations, so corpus.subset changes nothing.")
        left = {
            "Files of other splits, which are left out": source.other_splits,
            "Files that are not part of the text": source.skipped,
            "Files that are held out, for a task or a probe or by corpus.exclude": source.excluded,
        }
        for kind, paths in left.items():
            if names := [path.name for path in paths[:3]] + ["..."] * (len(paths) > 3):
                notes.append(f"{kind}: {len(paths):,} ({', '.join(names)}).")
        return notes
