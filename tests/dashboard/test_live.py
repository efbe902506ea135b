"""`study dashboard --serve`: a real server, a real browser, and a sweep that is really training."""

import http.client
import json
import re
import threading
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from study.dashboard import SAVED, SHARE, DashboardServer, Rationed
from tests.analysis.synthetic import Workspace
from tests.launch.processes import start, status_of, wait_until
from tests.tiny import refusal, write_sweep

expect.set_options(timeout=120_000)
# Its last seed trains only as far as the file `gate` says, so that the test knows what the page should show.
GATED = """\
import time
from pathlib import Path

from study.objectives.mlm import OBJECTIVE as Masked
from study.training import progress

progress.SECONDS_BETWEEN_HEARTBEATS = 0


class Gated(Masked):
    title = "the <b>gated</b> loss"

    def losses(self, encoded):
        is_gated = self.config.seed == 2 and self.training
        while is_gated and self.global_step >= int(Path("gate").read_text() or 0):
            if Path("fail").exists():
                raise RuntimeError("<i>no luck</i>")
            time.sleep(0.02)
        return super().losses(encoded)


OBJECTIVE = Gated
"""


@pytest.fixture
def server(workspace, monkeypatch):
    monkeypatch.setattr("study.dashboard.SHARE", 1)  # a busy test machine must not wait for its ration
    with DashboardServer(workspace, 0) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def get(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


@pytest.mark.slow
def test_the_page_follows_a_running_sweep(tiny_workspace, server, browser):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/gated.py").write_text(GATED)
    Path("gate").write_text("3")
    write_sweep(
        Path("s.yaml"),
        objective__token=["mlm", "gated"],
        objective__pair="none",
        masking__rate=0.3,
        probe__boundaries=0,
        seed=[0, 1, 2],
    )
    Path("s.yaml").write_text(
        json.dumps(json.loads(Path("s.yaml").read_text()) | {"metric": {"name": "test/token_loss"}})
    )
    page = browser.new_page()
    page.goto(server.url)
    expect(page.locator("#live")).to_contain_text("No sweep has started here")

    sweep = start("sweep", "s.yaml", "--workers", "1", WANDB_MODE="disabled")
    try:
        rows = page.locator("#table_live_s tbody tr")
        last = rows.nth(5)
        expect(last).to_contain_text(re.compile(r"2\s*running pretraining\s*3 of 10\s*\d\.\d{3}\s*\d+ s"))
        assert rows.nth(3).locator("td").first.inner_text() == "the <b>gated</b> loss"
        expect(page.locator("#live_s")).to_contain_text("Unfinished: against masked LM")
        line = page.locator("#figure_live_s .concat_0_group .mark-line path").last
        expect(line).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){2}$"))
        page.locator("#figure_live_s select").last.select_option(label="2")

        Path("gate").write_text("7")
        expect(last).to_contain_text("7 of 10")
        expect(line).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){6}$"))
        assert page.locator("#figure_live_s .concat_0_group .mark-line path[opacity='1']").count() == 2

        page.locator("nav a", has_text=re.compile("^s$")).click()
        expect(page.locator("#table_s_primary")).to_contain_text("1 of 3 runs have yet to finish")
        page.locator("#table_s_runs summary").click()
    finally:
        Path("fail").touch()
        status_of(sweep)
    expect(page.locator("#table_s_primary")).to_contain_text("1 of 3 runs failed")
    expect(page.locator("#table_s_runs table")).to_be_visible()
    expect(page.locator("#live .warning")).to_contain_text(
        re.compile("seed 2, failed in pretraining: .*<i>no luck</i>")
    )
    assert page.locator("b, i").count() == 0


def test_it_only_reads_and_serves_nothing_but_the_report(workspace, server):
    manifest = Workspace(examples=30).pair_objective()
    Path("params.yaml").write_text("private: 1")
    before = {path: path.stat().st_mtime_ns for path in workspace.rglob("*")}
    port = server.server_port
    assert get(port, "/tables/pair-objective_scores.csv")[1].startswith(b"Arm,")
    assert get(port, "/figures/pair-objective_primary.pdf")[1].startswith(b"%PDF")
    assert b"12 runs: 12 done" in get(port, "/live.json")[1]
    for path in (
        "/params.yaml",
        "/tables/../params.yaml",
        "/tables/",
        f"/{manifest['arms'][0]['runs'][0]['pretrain']}",
    ):
        assert get(port, path)[0] == 404
    assert get(port, "/", "POST")[0] == 501 and get(port, "/", Host="another.name")[0] == 403
    assert {path: path.stat().st_mtime_ns for path in workspace.rglob("*")} == before


def test_a_damaged_file_is_named_on_the_page_until_it_is_mended(server):
    record = Path(Workspace(examples=30).pair_objective()["arms"][0]["runs"][0]["probe"])
    whole = record.read_bytes()
    record.write_bytes(whole[:50])
    assert f"{record} is damaged" in json.loads(get(server.server_port, "/report.json")[1])["html"]
    record.write_bytes(whole)
    assert "table_pair-objective_scores" in json.loads(get(server.server_port, "/report.json")[1])["html"]


def test_the_command_listens_on_loopback_alone_and_ends_on_ctrl_c():
    command = start("dashboard", "--serve", "--port", "0", "--json")
    try:
        url = json.loads(
            wait_until(lambda: Path("command.log").exists() and Path("command.log").read_text())
        )["url"]
        process = psutil.Process(command.pid)
        (listening,) = [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
        assert url == f"http://127.0.0.1:{listening.port}/" and listening.ip == "127.0.0.1"
        assert get(listening.port, "/live.json")[0] == 200
        process.send_signal(2)
        assert status_of(command) == 0
    finally:
        command.kill()


def test_flags_that_cannot_be_heeded_are_refused(server, capsys):
    assert "is in use" in refusal(capsys, "dashboard", "--serve", "--port", str(server.server_port))
    assert "Add --serve" in refusal(capsys, "dashboard", "--port", "8000")
    assert "neither --local nor --set" in refusal(capsys, "dashboard", "--serve", "--local")


@pytest.mark.parametrize("cost", [0.001, 0.05, 5])
def test_however_often_it_is_asked_it_keeps_to_its_share_of_a_core(cost):
    clock, made = [0.0], []
    value = Rationed(lambda: made.append(clock[0]), now=lambda: clock[0], spent=lambda: cost * len(made))
    for clock[0] in range(3600):
        value.get()
    allowed = SAVED + SHARE * 3600
    assert min(3600 * cost, allowed) - cost - 0.1 < cost * (len(made) - 1) <= allowed + cost
