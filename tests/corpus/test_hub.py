"""The real `datasets` client against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from tests.corpus.builders import json_lines, prepared
from tests.synthetic import documents

COMMIT = "a" * 40
TEXTS = documents(12)
CARD = "---\nconfigs:\n" + "".join(
    f"- config_name: {name}\n  data_files: [{{split: train, path: {name}.jsonl}}]\n" for name in ("en", "ko")
)
FILES = {
    "README.md": f"{CARD}---\n".encode(),
    "en.jsonl": "".join(json.dumps({"id": 1, "article": text}) + "\n" for text in TEXTS).encode(),
    "ko.jsonl": b'{"article": "."}\n',
}
# The client reads its address on import, hence a new process. It may reach nothing but the stand-in.
CLIENT = """
import sys
def only_loopback(event, details):
    if event == "socket.getaddrinfo" and details[0] != "127.0.0.1":
        raise SystemExit(f"tried to reach {details[0]}")
sys.addaudithook(only_loopback)
import datasets
from study.cli.main import main
datasets.config.USE_PARQUET_EXPORT = False  # served by another host
for settings in sys.argv[1:]:
    main(["prepare", "--json", *(f"--set=corpus.{each}" for each in settings.split())])
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        entries = [
            {"type": "file", "path": name, "size": len(body), "oid": COMMIT} for name, body in FILES.items()
        ]
        name = path.rpartition("/")[2]
        if "/lab/articles" not in path:
            self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/resolve/" in path and name in FILES:
            self.reply(200, FILES[name], {"ETag": hashlib.sha1(FILES[name]).hexdigest()})
        elif "/resolve/" in path or ("/tree/" in path and name not in (COMMIT, "main")):
            self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        elif "/paths-info/" in path:
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.reply(200, json.dumps([entry for entry in entries if entry["path"] in asked]).encode())
        elif "/tree/" in path:
            self.reply(200, json.dumps(entries).encode())
        else:
            info = {"id": "lab/articles", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
            self.reply(200, json.dumps(info).encode())

    do_HEAD = do_POST = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_hub_data_set_gives_the_store_of_its_documents_and_mistakes_are_named(hub):
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(Path.cwd()),
        "HF_ENDPOINT": hub,
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }
    commands = [
        "source=lab/articles subset=en",
        "source=lab/articles",
        "source=lab/articles subset=en split=dev",
        "source=lab/absent",
    ]
    done = subprocess.run(
        [sys.executable, "-c", CLIENT, *commands], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert (result["name"], result["digest"]) == ("lab/articles", prepared(json_lines(TEXTS)).digest)
    subset, split, absent = (line for line in done.stderr.splitlines() if line.startswith("study: "))
    assert "'en', 'ko'" in subset and "corpus.subset" in subset
    assert "no split 'dev'. Set corpus.split to: train" in split
    assert "no file or folder lab/absent" in absent
