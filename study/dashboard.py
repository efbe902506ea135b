"""`study dashboard --serve`: the report and the runs under way, in a browser.

It keeps up with the workspace on a small share of one core, so that training is not slowed.
"""

import contextlib
import errno
import hashlib
import json
import mimetypes
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from analysis.arms import Store
from analysis.caveats import if_generated
from analysis.choices import Choices, read_choices
from analysis.records import Record, stored
from analysis.report.build import Makers, block_files
from analysis.report.charts.curves import curve_names, learning_curves
from analysis.report.compose import QUESTION, compose
from analysis.report.document import Block, Cell, Figure, Prose, Report, Section, Table, slug
from analysis.report.page import Views, whole_page
from analysis.report.sweep_view import CURVES
from analysis.sweeps import Sweep, load_study
from analysis.words import counted
from study.errors import StudyError
from study.files.text import read_text
from study.files.yaml_files import read_yaml
from study.launch.estimate import Speed, duration
from study.launch.present import as_of_now
from study.launch.state import RunState, State, live_states

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost")  # under any other, a web site could read the page through its own DNS
SHARE = 0.007  # of a core, for the report and again for the runs
SAVED = 1.0  # the most processor seconds that either may save up
_WATCHED = ("manifests/*.json", "notes/*", "runs/*/*.json", "runs/*/*.json.gz")
_BY_URGENCY = (State.RUNNING, State.FAILED, State.INTERRUPTED, State.WAITING, State.DONE)
Value = TypeVar("Value")


class DashboardServer(ThreadingHTTPServer):
    """Serves the page on loopback. Every answer is made in memory, so no address leads to a file."""

    def __init__(self, root: Path, port: int) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
            raise StudyError(
                f"port {port} {cause}. Choose another with --port, or --port 0 for any."
            ) from None
        self.url = f"http://{HOST}:{self.server_port}/"
        self._watch, self._one_at_a_time = Watch(root), threading.Lock()

    def content(self, name: str) -> bytes | None:
        with self._one_at_a_time:
            edition = self._watch.edition.get()
            if name == "index.html":
                page = whole_page(
                    edition.report.title, edition.shown["html"], edition.shown["data"], live=True
                )
                return page.encode(errors="replace")
            if name == "report.json":
                return json.dumps(edition.shown).encode()
            if name == "live.json":
                return json.dumps(self._watch.runs.get() | {"version": edition.version}).encode()
            return edition.files[name]() if name in edition.files else None


class _Handler(BaseHTTPRequestHandler):
    server: DashboardServer

    def do_GET(self) -> None:
        if self.headers.get("Host", "").partition(":")[0].lower() not in _OWN_NAMES:
            return self.send_error(HTTPStatus.FORBIDDEN, f"Open it as {self.server.url}")
        name = urlsplit(self.path).path.removeprefix("/") or "index.html"
        if (content := self.server.content(name)) is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        kind = mimetypes.guess_type(name)[0] or "text/plain"
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8" if kind.startswith("text/") else kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # the reader has left
            self.wfile.write(content)
        return None

    def log_message(self, format: str, *arguments: Any) -> None:
        """Log nothing, since a line for each poll would bury the address."""


class Rationed(Generic[Value]):
    """A value that is made again on request, as far as its share of the time allows. The first is free."""

    def __init__(
        self,
        make: Callable[[], Value],
        now: Callable[[], float] = time.monotonic,
        spent: Callable[[], float] = time.thread_time,
    ) -> None:
        self._make, self._now, self._spent = make, now, spent
        self._value, self._credit, self._asked = make(), SAVED, now()

    def get(self) -> Value:
        now = self._now()
        self._credit, self._asked = min(SAVED, self._credit + SHARE * (now - self._asked)), now
        if self._credit > 0:
            before = self._spent()
            self._value = self._make()
            self._credit -= self._spent() - before
        return self._value


@dataclass(frozen=True)
class Edition:
    """The report as the records stood at one time."""

    version: str
    report: Report
    sweeps: list[Sweep]
    shown: dict[str, Any]  # its `html` and `data`
    files: Makers


class _FreshStore(Store):
    """A store that reads a record again once its file has changed."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._stamps: dict[str, object] = {}

    def record(self, path: str) -> Record | None:
        if (stamp := _stamp(stored(self.root / path))) != self._stamps.get(path):
            self._records.pop(path, None)
            self._stamps[path] = stamp
        return super().record(path)


class Watch:
    """Keeps the report and the view of the runs up with a workspace."""

    def __init__(self, root: Path) -> None:
        self._root, self._store = root, _FreshStore(root)
        self._last: Edition | None = None
        self.edition = Rationed(self._edition)
        self.runs = Rationed(self._runs)

    def _edition(self) -> Edition:
        paths = sorted(path for pattern in _WATCHED for path in self._root.glob(pattern))
        stamps = repr([(str(path), _stamp(path)) for path in paths])
        version = hashlib.sha256(stamps.encode()).hexdigest()[:16]
        if self._last is None or self._last.version != version:
            self._last = self._composed(version)
        return self._last

    def _composed(self, version: str) -> Edition:
        try:
            choices = read_choices(self._root, read_yaml)
            marked = as_of_now() if self._root.resolve() == Path.cwd().resolve() else None
            report, results = compose(load_study(self._root, self._store), read_text, choices, False, marked)
        except (StudyError, OSError) as error:  # the runs are still worth watching, and it may be mended
            why = str(error).replace(f"{self._root}/", "").replace(f"{self._root}: ", "")
            choices, results, report = Choices(), [], Report.refusing(QUESTION, why)
        views = Views(choices, self._store)
        html = views.render("views.html", report=report, live=True)
        shown = {"html": html, "data": views.data | {"version": version}}
        return Edition(
            version, report, [found.sweep for found in results], shown, block_files(report, choices)
        )

    def _runs(self) -> dict[str, Any]:
        assert self._last
        views = Views(Choices(), self._store)
        section = _runs_view(live_states(self._root), Speed(self._root), self._last)
        html = views.render("live.html", section=section)
        return {"html": html, "data": {"charts": views.data["charts"]}}


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


def _runs_view(runs: Sequence[RunState], speed: Speed, edition: Edition) -> Section:
    """Show each run by sweep, arm and seed, with its progress, its curves and any failure."""
    by_sweep: dict[str, list[RunState]] = defaultdict(list)
    for run in runs:
        by_sweep[run.listings[0].sweep].append(run)
    views = {view.label: view for view in edition.report.sections if view.answer}
    known = {sweep.name: sweep for sweep in edition.sweeps}
    blocks: list[Block] = []
    if runs and edition.report.warnings:
        blocks.append(Prose(bullets=edition.report.warnings, tone="care"))
    # Sweeps share runs, so the one that is really under way has the most of them running.
    for name in sorted(by_sweep, key=lambda name: [-count for count in _counts(by_sweep[name]).values()]):
        blocks += _sweep_blocks(name, by_sweep[name], speed, views.get(name), known.get(name))
    distinct = list({run.folder: run for run in runs}.values())
    said = _tally(distinct) if runs else "No sweep has started here. This page follows as soon as one does."
    uses = Counter(words for view in views.values() for words in view.opens)
    opens = {
        words: opened for view in views.values() for words, opened in view.opens.items() if uses[words] == 1
    }
    return Section("live", "Runs now", [said], blocks, opens=opens)


def _counts(runs: Sequence[RunState]) -> dict[State, int]:
    return {state: sum(run.state is state for run in runs) for state in _BY_URGENCY}


def _tally(runs: Sequence[RunState]) -> str:
    counts = (f"{count} {state}" for state, count in _counts(runs).items() if count)
    return f"{counted(len(runs), 'run')}: {', '.join(counts)}."


def _sweep_blocks(
    name: str, runs: Sequence[RunState], speed: Speed, view: Section | None, sweep: Sweep | None
) -> Iterator[Block]:
    """Show one sweep's runs. `view` and `sweep` are the last report's, which may not know it yet."""
    arms = sweep.arms if sweep else []
    titles = {arm.name: arm.title for arm in arms}
    running, failures, rows = [], [], []
    curves: dict[str, dict[int, list[dict[str, float]]]] = {}
    for run in runs:
        (listing,), left = run.listings, speed.seconds_left(run)
        title = titles.get(listing.arm, listing.arm)
        rows.append([Cell(title), Cell(str(listing.seed)), *_progress_cells(run, left)])
        if run.state is State.RUNNING:
            running.append(f"{title}, seed {listing.seed}: {_doing(run, left)}")
        if run.cause:
            cause = run.cause.strip().partition("\n")[0]
            failures.append(f"{title}, seed {listing.seed}, {run.state} in {run.doing}: {cause}")
        if not listing.untrained:
            curves.setdefault(title, {})[listing.seed] = list(run.progress.curve)
    answer = [f"{view.answer.question} {view.answer.sentence}"] if view and view.answer else []
    yield Prose(name, [*answer, " ".join([_tally(runs), *if_generated(arms)])], running)
    if failures:
        yield Prose(bullets=failures, tone="warning")
    if all(run.state is State.DONE for run in runs):  # its own view has them
        return
    folded = all(run.state in (State.DONE, State.WAITING) for run in runs)
    if curve_names(curves):
        yield Figure(f"live_{slug(name)}", "Curves", CURVES, learning_curves(curves, arms), folded=folded)
    columns = ["Arm", "Seed", "State", "Step", "Loss", "Time left"]
    yield Table(f"live_{slug(name)}", "Each run", columns, rows, folded=folded, grouped=1)


def _doing(run: RunState, seconds_left: float | None) -> str:
    words = run.doing or "work for another sweep"
    if run.is_pretraining and run.progress.steps:
        words += f", step {run.progress.step:,} of {run.progress.steps:,}"
    return words if seconds_left is None else f"{words}; {duration(seconds_left)} left"


def _progress_cells(run: RunState, seconds_left: float | None) -> list[Cell]:
    step, steps, (_, loss) = run.progress.step, run.progress.steps, run.progress.loss
    return [
        Cell(run.state, run.doing, tone=run.state),
        Cell("", f"{step:,} of {steps:,}", share=step / steps) if steps else Cell(""),
        Cell("" if loss is None else f"{loss:.3f}", tone="number"),
        Cell("" if seconds_left is None else duration(seconds_left), tone="number"),
    ]
