"""`study dashboard --serve`: a real server, a real browser, and a sweep that is really training."""

import http.client
import json
import os
import re
import shutil
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from study.dashboard import DashboardServer, editions
from study.files.atomic import locked
from study.launch.launchers import amend, noted
from study.training.checkpoints import Heartbeat, write_heartbeat
from tests.analysis.synthetic import Workspace
from tests.launch.processes import start, status_of, wait_until
from tests.tiny import refusal, run_json, write_sweep

expect.set_options(timeout=120_000)
# Its last seed trains as far as the name `gate-N` says, so that the test knows what the page should show.
GATED = """\
import os
import time
from pathlib import Path

from study.objectives.mlm import OBJECTIVE as Masked
from study.training import progress

progress.SECONDS_BETWEEN_HEARTBEATS = 0


class Gated(Masked):
    title = "the <b>gated</b> loss"

    def losses(self, encoded):
        is_gated = self.config.seed == 1 and self.training
        while is_gated and self.global_step >= int(next(Path().glob("gate-*"), Path("gate-0")).name[5:]):
            if os.path.exists("fail"):
                raise FileNotFoundError("<i>no luck</i>\\nwith words.txt")
            time.sleep(0.02)
        return super().losses(encoded)


OBJECTIVE = Gated
"""


@pytest.fixture
def server(workspace, monkeypatch):
    monkeypatch.setattr(
        "study.dashboard.editions.SHARE", 1
    )  # a busy test machine must not wait for its ration
    with DashboardServer(workspace, 0) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def get(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(viewport={"width": 1200, "height": 500}), []
    opened.on("pageerror", lambda error: errors.append(error))
    yield opened
    opened.close()
    assert errors == []


def live(server):
    return json.loads(get(server.server_port, "/live.json")[1])


def place(page, selector):
    return round(page.locator(selector).bounding_box()["y"])


def unfinish(manifest, *arms):
    """Takes the last seed's records from these arms, and gives their folders."""
    folders = [Path(manifest["arms"][arm]["runs"][-1]["pretrain"]).parent for arm in arms]
    for folder in folders:
        folder.rename(folder.name)
    return folders


def beat(folder, step):
    curve = [{"step": at, "tokens": 100 * at, "token_loss": 9 - at / 2} for at in range(1, step + 1)]
    write_heartbeat(folder / "checkpoints", Heartbeat(step, 10, 60.0 * step, {}, curve))


@pytest.mark.slow
def test_the_page_follows_a_sweep_that_fails_is_mended_is_killed_and_resumes(tiny_workspace, server, page):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/gated.py").write_text(GATED)
    Path("gate-3").touch()
    fixed = {"objective__pair": "none", "masking__rate": 0.3, "probe__boundaries": 0}
    write_sweep(Path("s.yaml"), objective__token=["mlm", "gated"], seed=[0, 1], **fixed)
    page.goto(server.url)
    expect(page.locator("#live")).to_contain_text("No sweep has started here")
    shown, last = page.locator("#live_s"), page.locator("#table_live_s tbody tr").nth(3)

    def launch():
        return start("sweep", "s.yaml", "--workers", "1", WANDB_MODE="disabled")

    sweep = launch()
    try:
        expect(last).to_contain_text(re.compile(r"1\s*running pretraining\s*3 of 10\s*\d\.\d{3}\s*\d+ s"))
        expect(last.locator("td").first).to_have_text("the <b>gated</b> loss")
        page.locator("#figure_live_s [name=seed]").select_option("1")
        lines = page.locator("#figure_live_s .concat_0_group .mark-line path")
        expect(lines.last).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){2}$"))
        Path("gate-3").rename("gate-7")
        expect(lines.last).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){6}$"))
        assert lines.count() == 2
    finally:
        Path("fail").touch()
        status_of(sweep)
    failure = shown.locator(".warning")
    cause = "seed 1, failed in pretraining: .*FileNotFoundError: <i>no luck</i>\nwith words.txt"
    expect(failure).to_contain_text(re.compile(cause))
    assert "Traceback" in Path(failure.locator("code").inner_text()).read_text()
    assert page.locator("b, i").count() == 0

    Path("fail").unlink()
    sweep = launch()
    try:
        expect(last).to_contain_text("running")
    finally:
        sweep.kill()
    expect(shown.locator("summary")).to_contain_text("Stopped")
    expect(last).to_contain_text("stopped")
    expect(shown.locator(".care")).to_contain_text("To resume: study sweep s.yaml --workers 1")
    assert failure.count() == 0

    Path("gate-7").rename("gate-99")
    assert status_of(launch()) == 0
    expect(shown.locator("summary")).to_contain_text("Done")
    expect(lines.last).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){9}$"))


def test_scroll_choice_and_focus_stay_between_runs_and_after_the_last(server, page):
    first, second = unfinish(Workspace(examples=30).pair_objective(), 0, 1)
    state, seed = page.locator("#live_pair-objective summary"), page.locator("#live [name=seed]")
    lines, table = page.locator("#live .concat_0_group .mark-line path"), "#table_live_pair-objective"
    with noted("study sweep pair-objective", ["pair-objective"]) as starting:
        starting(["pair-objective"])
        with locked(first):
            beat(first, 4)
            page.goto(server.url)
            expect(lines).to_have_count(8)
            seed.select_option("2")
            seed.focus()
            expect(lines).to_have_count(2)
            page.locator(table).evaluate("table => scrollBy(0, table.getBoundingClientRect().top - 20)")
        shutil.copytree(first.name, first, dirs_exist_ok=True)
        expect(state).to_contain_text(re.compile("Waiting.*11 done, 1 waiting"))
        assert place(page, table) == 20
    expect(state).to_contain_text(re.compile("Stopped.*11 done, 1 not started"))
    assert place(page, table) == 20
    shutil.copytree(second.name, second)
    expect(state).to_contain_text("Done")
    expect(lines).to_have_count(3)
    expect(seed).to_be_focused()
    assert (place(page, table), seed.input_value()) == (20, "2")


def test_a_run_under_way_is_drawn_against_flops_and_time(server):
    (folder,) = unfinish(Workspace(examples=30).pair_objective(), 0)
    with locked(folder):
        beat(folder, 4)
        wait_until(lambda: live(server)["report_age"])
        ((curves,),) = (run["curves"] for run in live(server)["underway"])
    assert (curves["flops"], curves["seconds"]) == (1.2e12 / 1_500_000, 4 * 60 / 400)


def test_on_a_phone_no_runs_row_spills_into_the_next(server, page):
    Workspace(examples=30).pair_objective()
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(server.url)
    rows = page.locator("#table_live_pair-objective tbody tr")
    expect(rows).to_have_count(12)
    assert not rows.evaluate_all("rows => rows.filter(row => row.scrollHeight > row.offsetHeight + 1).length")


def test_a_table_in_a_panel_keeps_its_focus_while_the_report_changes(server, page):
    Workspace(examples=30).pair_objective()
    page.goto(f"{server.url}#sweep_pair-objective")
    page.locator("#sweep_pair-objective a.opens").first.click()
    table = page.locator("dialog .scroll").first
    table.focus()
    Path("notes").mkdir()
    Path("notes/report.yaml").write_text("question: Is it new?")
    expect(page.locator("h1")).to_have_text("Is it new?")
    expect(table).to_be_focused()


def test_sweeps_keep_their_order_and_show_their_time_left_beside_a_refusal(
    tiny_workspace, server, page, capsys
):
    made = Workspace(examples=30)
    unfinish(made.pair_objective(registration=1), 2)
    (running,) = unfinish(made.sweep("sharing", "model.sharing", ["none", "all"], registration=2), 1)
    write_sweep(Path("same.yaml"), masking__rate=[0.15, 0.15])
    why = refusal(capsys, "sweep", "same.yaml").removeprefix("study: ").strip()
    page.goto(server.url)
    names = page.locator("#live summary strong")
    expect(names).to_have_text(["pair-objective", "sharing"])
    with noted("study sweep sharing", ["sharing"]) as starting, locked(running):
        starting(["sharing"])
        amend(ends={"sharing": time.time() + 7200})
        expect(page.locator("#live_sharing summary")).to_contain_text(
            re.compile(r"Running, about [\d.]+ h left")
        )
        expect(page.locator("#live-notices")).to_contain_text(f"study sweep same.yaml{why}")
        expect(names).to_have_text(["pair-objective", "sharing"])
        assert run_json(capsys, "status")["to_resume"] == {"pair-objective": "study sweep pair-objective"}
    with noted("study sweep same.yaml", ["same.yaml"]):
        assert "Refused" not in live(server)["html"]


def test_a_file_that_cannot_be_read_is_named_over_the_last_good_page(server, page):
    record = Path(Workspace(examples=30).pair_objective()["arms"][0]["runs"][0]["probe"])
    page.goto(f"{server.url}#sweep_pair-objective")
    view, message = page.locator("#sweep_pair-objective"), page.locator("#heard [role=alert]")
    expect(view).to_be_visible()
    Path("notes").mkdir()
    Path("notes/report.yaml").write_text("questoin: Why?")
    expect(message).to_contain_text(re.compile("notes/report.yaml.*questoin"))
    Path("notes/report.yaml").unlink()
    whole = record.read_bytes()
    record.write_bytes(whole[:50])
    expect(message).to_contain_text(f"{record} is damaged")
    expect(message).to_be_in_viewport()
    expect(view).to_be_visible()
    record.write_bytes(whole)
    expect(message).to_be_hidden()


def test_a_runs_state_never_waits_for_the_report(server, monkeypatch):
    (folder,) = unfinish(Workspace(examples=30).pair_objective(), 0)
    released, compose = threading.Event(), editions.compose
    monkeypatch.setattr(editions, "compose", lambda *given: released.wait() and compose(*given))
    with locked(folder):
        for step in (3, 4):
            beat(folder, step)
            assert f"{step} of 10" in live(server)["html"]
    assert "1 stopped" in (now := live(server))["html"] and now["report_age"] is None
    released.set()
    wait_until(lambda: live(server)["report_age"])


def test_while_runs_train_the_report_keeps_to_its_share_unless_it_is_cued(workspace, monkeypatch):
    """Each edition costs a second here, so the next is due after 100."""
    clock = SimpleNamespace(time=time.time, thread_time=lambda: 1.0)
    monkeypatch.setattr(editions, "time", clock)
    watch = editions.Editions(workspace)

    def is_renewed(at, under_way):
        clock.monotonic, before = lambda: at, watch.latest
        watch.renew(under_way)
        return watch.awaited(None) is not before

    assert [is_renewed(at, ["a", "b"]) for at in (1, 2, 50, 101, 103)] == [True, True, False, False, True]
    assert is_renewed(104, ["b"]) and not is_renewed(105, ["b"])
    assert is_renewed(106, []) and is_renewed(107, [])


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


def test_the_command_listens_on_loopback_alone_is_missed_when_suspended_and_ends_on_ctrl_c(page):
    command = start("dashboard", "--serve", "--port", "0", "--json")
    try:
        url = json.loads(
            wait_until(lambda: Path("command.log").exists() and Path("command.log").read_text())
        )["url"]
        process = psutil.Process(command.pid)
        (listening,) = [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
        assert url == f"http://127.0.0.1:{listening.port}/" and listening.ip == "127.0.0.1"
        page.clock.install()
        page.goto(url)
        expect(page.locator("#live")).to_contain_text("No sweep has started here")
        page.evaluate("document.body.style.height = '3000px', scrollTo(0, 2000)")
        os.kill(command.pid, signal.SIGSTOP)
        page.clock.fast_forward("10:00")
        expect(page.locator("#heard")).to_contain_text("Not live: last heard from the server 10 min ago")
        expect(page.locator("#heard")).to_be_in_viewport()
        os.kill(command.pid, signal.SIGCONT)
        expect(page.locator("#heard")).to_contain_text("Live: last heard")
        process.send_signal(2)
        assert status_of(command) == 0
    finally:
        command.kill()


def test_flags_that_cannot_be_heeded_are_refused(server, capsys):
    assert "is in use" in refusal(capsys, "dashboard", "--serve", "--port", str(server.server_port))
    assert "Add --serve" in refusal(capsys, "dashboard", "--port", "8000")
    assert "neither --local nor --set" in refusal(capsys, "dashboard", "--serve", "--local")
