"""What the page says, read in a real browser, on a study in which dropping NSP costs accuracy."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from analysis.papers.published import CLAIMS
from analysis.report.build import write_report
from tests.analysis.synthetic import Workspace, edit
from tests.analysis.test_page import go

MNLI = {"primary": {"measure": "mnli/accuracy"}}
NO_PAIR = {"objective.pair": "none"}


def mnli(settings):
    """NSP gains 20 points. On full sentences, all seeds but the last do as well without it."""
    if not settings["train.tokens"]:
        return 45
    took_off = settings["input.format"] == "full-sentences" and settings["seed"] != 7
    return 80 if settings["objective.pair_loss"] or took_off else 60


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root, seeds = tmp_path_factory.mktemp("records"), [1, 2, 7]
    space = Workspace(root, examples=900, tasks=("mnli",), task_score=mnli)
    pairs = space.sweep("pairs", "objective.pair", ["nsp", "none"], seeds=seeds, **MNLI)
    for run, seconds in zip(pairs["arms"][0]["runs"], (500, 600, 700), strict=True):
        edit(
            root / run["pretrain"],
            lambda record, seconds=seconds: record["provenance"].update(seconds=seconds),
        )
    space.sweep("formats", "input.format", ["segment-pair", "full-sentences"], NO_PAIR, seeds, **MNLI)
    topic = {"primary": {"measure": "own/random-document"}, "margins": {"points": 0.1, "nats": 0.02}}
    space.sweep("topic", "masking.unit", ["token", "span"], seeds=seeds, **topic)
    stages = {"measure": "token_loss", "seeds": [*seeds, 8, 9], "sizes": [3, 5]}
    staged = {"primary": {"measure": "token_loss"}, "stages": stages, "corpus": "news"}
    space.sweep("staged", "model.sharing", ["none", "all"], {"corpus.digest": "news"}, seeds, **staged)
    write_report(root, root / "report")
    return root / "report"


@pytest.fixture(scope="module")
def page(browser, report):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto((report / "index.html").as_uri())
    return page


def row(page, table, text):
    go(page, f"table_{table}")
    return page.locator(f"#table_{table} tbody tr", has_text=text).first


def numbers(locator):
    return [float(each.replace("−", "-")) for each in re.findall(r"[+−]\d+\.\d", locator.inner_text())]


def test_the_claims_on_nsp_name_both_arms_and_the_budget_in_one_direction(page):
    bert, roberta = (row(page, "claim-verdicts", says) for says in ("NSP helps", "Dropping NSP"))
    expect(bert).to_contain_text("segment-pair without NSP minus segment-pair with NSP")
    expect(roberta).to_contain_text("full-sentences without NSP minus segment-pair with NSP")
    expect(roberta).to_contain_text(re.compile("1.5M tokens of movie-reviews.*the input format changes too"))
    assert numbers(bert)[::3] == [pytest.approx(-20, abs=3), -0.5]  # BERT: 83.9 less 84.4
    ours, _, _, published = numbers(roberta)
    assert (ours, published) == (pytest.approx(-6.7, abs=3), 0.7)  # RoBERTa: 84.7 less 84.0
    roberta.get_by_role("link", name="Dropping NSP").click()
    expect(page.locator("#formats")).to_be_visible()
    assert numbers(page.locator("#table_roberta-steps tbody tr").last)[::3] == [ours, published]
    assert numbers(page.locator("#table_roberta-steps tbody tr").nth(-3))[::3] == numbers(bert)[::3]


def test_every_claim_has_a_line(page):
    expect(row(page, "claim-verdicts", "Dynamic masking")).to_contain_text("not tested")
    expect(page.locator("#table_claim-verdicts tbody tr")).to_have_count(len(CLAIMS))


def test_a_panel_of_the_input_formats_says_which_arms_have_nsp(page):
    go(page, "table_roberta-steps")
    titles = set()
    for step, control in ((-2, "segment-pair without NSP"), (-1, "segment-pair with NSP")):
        page.locator("#table_roberta-steps tbody tr").nth(step).locator("a.opens").last.click()
        expect(page.locator("dialog .seeds thead")).to_contain_text(control)
        assert "segment-pair rows" not in page.locator("dialog").inner_text()
        titles.add(page.locator("dialog h2").inner_text())
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()
    assert len(titles) == 2


@pytest.mark.parametrize("table", ["formats_primary", "claim-verdicts", "roberta-steps", "roberta"])
def test_a_caution_names_the_odd_seed_wherever_its_number_is_shown(table, page, report):
    go(page, f"table_{table}")
    shown = page.locator(f"#table_{table}").inner_text()
    (caution,) = re.findall(
        r"Seed 7 of full-sentences.*? reached only [56]\d\.\d on MNLI.*? about [78]\d\.\d", shown
    )
    assert caution in " ".join((report / f"tables/{table}.tex").read_text().split())


def test_where_no_arm_beats_the_floor_no_view_advises_seeds(page, report):
    expect(row(page, "next", "span masking minus token masking")).to_contain_text("longer training")
    for name in ("differences", "floors"):
        rows = json.loads((report / f"tables/topic_{name}.json").read_bytes())["rows"]
        reasons = [each["Verdict reason"] for each in rows if each["Measure"] == "NSP, own head"]
        assert reasons and not any("seeds" in reason for reason in reasons)
    verdict = row(page, "topic_primary", "span masking")
    expect(verdict).to_contain_text("unresolved")
    expect(verdict).not_to_contain_text("seeds")


def test_each_answer_names_its_measure_its_text_and_its_level(page):
    go(page, "findings")
    expect(page.locator("#findings .scope")).not_to_contain_text("95%")
    staged, plain = (
        page.locator("#findings li", has_text=name) for name in ("model.sharing", "objective.pair")
    )
    expect(staged).to_contain_text(
        re.compile(r"on cloze loss.*of news; 98\.2% intervals", re.S)
    )  # 5% × (3/5)²
    expect(plain).to_contain_text(re.compile(r"on MNLI accuracy.*of movie-reviews; 95% intervals", re.S))
    plain.locator(".answer a.opens").click()
    expect(page.locator("dialog h2")).to_contain_text("no pair loss against NSP")
    page.keyboard.press("Escape")


def test_what_to_run_next_gives_the_seeds_their_cost_and_the_command(page, report):
    line = row(page, "next", "Dropping NSP")
    further = int(re.search(r"(\d+) more seed", line.inner_text())[1])
    expect(line).to_contain_text(f"study sweep formats pairs --seeds {3 + further}")
    (stored,) = (
        r
        for r in json.loads((report / "tables/next.json").read_bytes())["rows"]
        if "Dropping" in r["Question"]
    )
    # A seed is three pretrainings, since the sweeps share one, and a control. Each has a probe and a task.
    assert stored["Time seconds"] == pytest.approx(further * (600 + 37.5 + 37.5 + 1 + 4 * 2))
    expect(row(page, "pairs_primary", "NSP")).to_contain_text(re.compile(r"10 min\s+1\.2e12 FLOPs"))


def test_no_two_downloads_share_a_name_and_the_main_caption_stands_alone(page, report):
    links = "[...document.querySelectorAll('a[download]')].map(a => [a.download, a.getAttribute('href')])"
    files = {href: name or Path(href).name for name, href in page.evaluate(links)}
    assert len(set(files.values())) == len(files) > 100
    caption = " ".join((report / "figures/pairs_primary.tex").read_text().split())
    assert "MNLI accuracy by pair loss" in caption and "1.5M tokens of movie-reviews" in caption
