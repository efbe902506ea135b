"""Keeps the report up with a workspace, in a thread of its own, so that the runs' states never wait for it.

A large study takes many seconds to judge. So while runs train, it keeps to a small share of one core.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from analysis.arms import Store
from analysis.choices import Choices, read_choices
from analysis.records import Record, stored
from analysis.report.build import Makers, block_files
from analysis.report.compose import QUESTION, compose
from analysis.report.document import Report
from analysis.report.page import Views
from analysis.sweeps import Sweep, load_study, manifest_files
from study.errors import StudyError
from study.files.text import read_text
from study.files.yaml_files import read_yaml
from study.launch.failures import cause_of
from study.launch.present import as_of_now
from study.launch.state import stamp

SHARE = 0.01  # of a core
_WATCHED = ("manifests/*.json", "notes/*", "runs/*/*.json", "runs/*/*.json.gz")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edition:
    """The report as the records stood at one time."""

    report: Report
    shown: dict[str, Any]  # its `html` and `data`
    files: Makers
    sweeps: list[Sweep] = field(default_factory=list)
    fault: str = ""  # why a later one could not be made
    checked: float | None = None  # when it was last set against the workspace; None for the stand-in

    @property
    def version(self) -> str:
        return str(self.shown["data"]["version"])


class Editions:
    def __init__(self, root: Path) -> None:
        self._root, self._store, self._choices = root, _FreshStore(root), Choices()
        self.latest = self._drawn(Report(QUESTION, scope="The report is being made."), "")
        self._thread, self._starting = threading.Thread(), threading.Lock()
        self._version, self._rested = "", 0.0
        self._cue: object = None

    def renew(self, under_way: Collection[str]) -> None:
        """Start on the next edition if it is due. An edit of the notes, or a sweep's end, never waits."""
        cue = (self._stamps("notes/*"), sorted(under_way))
        with self._starting:
            is_cued = cue != self._cue or not under_way
            if not self._thread.is_alive() and (is_cued or time.monotonic() > self._rested):
                self._cue, self._thread = cue, threading.Thread(target=self._renew, daemon=True)
                self._thread.start()

    def awaited(self, seconds: float | None) -> Edition:
        """The edition that is being made, or the latest if that takes longer."""
        if self._thread.is_alive():
            self._thread.join(seconds)
        return self.latest

    def _renew(self) -> None:
        began, edition = time.time(), self.latest
        version = hashlib.sha256(repr(self._stamps(*_WATCHED)).encode()).hexdigest()[:16]
        if version != self._version:
            edition, self._version = self._composed(version), version
        if self.latest.checked:  # the first also pays for imports, and for reading every record
            self._rested = time.monotonic() + time.thread_time() / SHARE
        self.latest = replace(edition, checked=began)

    def _composed(self, version: str) -> Edition:
        """A new edition. What cannot be read is said, and stays as it last was, since it may be mended."""
        fault = ""
        try:
            self._choices = read_choices(self._root, read_yaml)
        except (StudyError, OSError) as error:
            fault = self._said(error)
        try:
            if not manifest_files(self._root):
                return replace(self._drawn(Report(QUESTION, "No sweep has been run."), version), fault=fault)
            marked = as_of_now() if self._root.resolve() == Path.cwd().resolve() else None
            study = load_study(self._root, self._store)
            report, results = compose(study, read_text, self._choices, False, marked)
            return replace(self._drawn(report, version), sweeps=[each.sweep for each in results], fault=fault)
        except Exception as error:  # whatever it is, the runs are still worth watching
            if not isinstance(error, StudyError | OSError):
                log.exception("The report could not be made.")
            last = self.latest if self.latest.checked else self._drawn(Report(QUESTION), version)
            return replace(last, fault=self._said(error))

    def _drawn(self, report: Report, version: str) -> Edition:
        views = Views(self._choices)
        html = views.render("views.html", report=report, live=True)
        shown = {"html": html, "data": views.data | {"version": version}}
        return Edition(report, shown, block_files(report, self._choices))

    def _said(self, error: Exception) -> str:
        said = str(error) if isinstance(error, StudyError) else cause_of(error)
        return said.replace(f"{self._root}/", "").replace(f"{self._root}: ", "")

    def _stamps(self, *patterns: str) -> list[tuple[str, object]]:
        return sorted((str(path), stamp(path)) for pattern in patterns for path in self._root.glob(pattern))


class _FreshStore(Store):
    """A store that reads a record again once its file has changed."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._stamps: dict[str, object] = {}

    def record(self, path: str) -> Record | None:
        if (now := stamp(stored(self.root / path))) != self._stamps.get(path):
            self._records.pop(path, None)
            self._stamps[path] = now
        return super().record(path)
