"""`study dashboard --serve`: the report and the runs under way, in a browser.

The runs' states are read at every request. The report follows in its own time, and the page gives both ages.
"""

import contextlib
import errno
import json
import mimetypes
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from analysis.report.page import whole_page
from study.dashboard.editions import Editions
from study.dashboard.runs import RunsNow
from study.errors import StudyError

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost")  # under any other, a web site could read the page through its own DNS
SECONDS_OF_PATIENCE = 2  # for a report that is being made, before the page opens without it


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
        self._runs, self._editions = RunsNow(root), Editions(root)
        self._looking, self._drawing = threading.Lock(), threading.Lock()

    def content(self, name: str) -> bytes | None:
        with self._looking:
            self._runs.look()
            self._editions.renew(self._runs.under_way)
            edition = self._editions.latest
            if name == "live.json":
                age = time.time() - edition.checked if edition.checked else None
                about = {"version": edition.version, "fault": edition.fault, "report_age": age}
                return json.dumps(self._runs.view(edition) | about).encode()
        if name == "report.json":
            return json.dumps(edition.shown).encode()
        if name == "index.html":
            edition = self._editions.awaited(SECONDS_OF_PATIENCE)
            page = whole_page(edition.report.title, edition.shown["html"], edition.shown["data"], live=True)
            return page.encode(errors="replace")
        files = (edition if edition.checked else self._editions.awaited(None)).files
        with self._drawing:
            return files[name]() if name in files else None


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
