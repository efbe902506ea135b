"""A stand-in for the Hub's data sets on loopback, and the real `datasets` client run against it."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import yaml

COMMIT, LATER_COMMIT = "a" * 40, "b" * 40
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
sys.exit(max(main([*command.split(), "--json"]) for command in sys.argv[1:]))
"""


def run_against(data_sets, *commands, later=None, **more):
    """Runs `study` commands with --json. `data_sets` holds rows by repository, subset and split.

    `later` is what they hold after another commit.
    """
    with serving(data_sets, later, **more) as address:
        environment = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS")}
        environment |= {"HOME": str(Path.cwd()), "HF_ENDPOINT": address, "WANDB_MODE": "disabled"}
        environment |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        command = [sys.executable, "-c", CLIENT, *commands]
        return subprocess.run(command, env=environment, capture_output=True, text=True)


@contextlib.contextmanager
def serving(data_sets, later=None, models=(), on_request=lambda line: None):
    """`models` are folders, each served as lab/NAME."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        versions = {COMMIT: data_sets} | ({LATER_COMMIT: later} if later else {})
        server.commits = list(versions)
        server.files = {at: {name: files_of(sets[name]) for name in sets} for at, sets in versions.items()}
        for folder in map(Path, models):
            files = {path.name: path.read_bytes() for path in folder.iterdir()}
            server.files[COMMIT][f"lab/{folder.name}"] = files
        server.on_request = on_request
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def files_of(subsets):
    files, configs = {}, []
    for subset, splits in subsets.items():
        paths = {split: f"{subset}-{split}.jsonl" for split in splits}
        configs += [
            {"config_name": subset, "data_files": [{"split": s, "path": p} for s, p in paths.items()]}
        ]
        files |= {paths[s]: "".join(json.dumps(row) + "\n" for row in splits[s]).encode() for s in splits}
    return files | {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        self.server.on_request(f"{self.command} {path}")
        repository = re.match(r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)|", path)[1]
        name = path.rpartition("/")[2]
        head = self.server.commits[-1]
        self.commit = next((each for each in self.server.commits if each in path), head)
        files = self.server.files[self.commit].get(repository, {})
        entries = [
            {"type": "file", "path": key, "size": len(body), "oid": COMMIT} for key, body in files.items()
        ]
        if not files:
            self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/resolve/" in path and name in files:
            self.reply(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest()})
        elif "/resolve/" in path or ("/tree/" in path and name not in (self.commit, "main")):
            self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        elif "/paths-info/" in path:
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.reply(200, json.dumps([entry for entry in entries if entry["path"] in asked]).encode())
        elif "/tree/" in path:
            self.reply(200, json.dumps(entries).encode())
        else:
            info = {"id": repository, "sha": self.commit, "siblings": [{"rfilename": key} for key in files]}
            self.reply(200, json.dumps(info).encode())

    do_HEAD = do_POST = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        usual = {"Content-Length": len(body), "X-Repo-Commit": self.commit}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
