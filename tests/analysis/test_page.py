"""The page in a real browser, with no other file beside it."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from analysis.report.page.explore import underway
from analysis.sweeps import load_study
from tests.analysis.synthetic import ODD_NAMES, ODD_TITLE
from tests.programs import needs

expect.set_options(timeout=60_000)
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 740}


@pytest.fixture(scope="module")
def tab(browser, full_report, tmp_path_factory):
    alone = shutil.copy(full_report / "index.html", tmp_path_factory.mktemp("alone") / "index.html")
    page, trouble = browser.new_page(), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", "blob:", alone.as_uri())) or trouble.append(request.url)
        ),
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.goto(alone.as_uri())
    return page, trouble


@pytest.fixture
def page(tab):
    page, trouble = tab
    page.emulate_media(media="screen", color_scheme="light")
    page.set_viewport_size(DESKTOP)
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = false)")
    go(page, "findings")
    yield page
    assert not trouble


def go(page, anchor):
    page.evaluate("anchor => { history.pushState(null, '', `#${anchor}`); return follow(); }", anchor)


def table(report, name):
    return json.loads((report / f"tables/{name}.json").read_bytes())["rows"]


def texts(rows):
    return [row.locator("td").all_inner_texts() for row in rows.all()]


def test_the_first_screen_has_the_question_a_figure_and_findings_with_floors_and_limits(page, full_report):
    assert page.locator("h1").inner_text() == "What does a pretraining objective really teach?"
    for part in ("#main-figure svg", "#headlines"):
        box = page.locator(part).bounding_box()
        assert box["height"] > 200 and box["y"] + box["height"] <= DESKTOP["height"]
    sop = table(full_report, "pair-objective_primary")[2]
    size = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(sop[f"Difference{end}"] for end in ("", " low", " high")))
    first = page.locator("#headlines li").first.inner_text()
    assert f"SOP beat NSP on order accuracy: {sop['Order, own head']:.1f} against" in first and size in first
    assert f"scored {sop['Floor']:.1f}" in first and "chosen after the runs" in first
    assert page.locator("#headlines li").nth(1).locator(".answer").inner_text().startswith("Confounded: ")


def test_every_link_has_a_target_and_every_score_opens(page):
    dead = """[...document.querySelectorAll('a[href^="#"]')].map(a => a.hash.slice(1))
        .filter(id => !document.getElementById(id) && !data.numbers[id])"""
    assert page.evaluate(dead) == []
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert len(ids) == len(set(ids))
    assert page.locator("td.number").count() > 1000 and page.locator("td.number:not(:has(a))").count() == 0


def test_a_number_opens_both_arms_their_seeds_settings_and_records_by_keyboard(page, full_report):
    page.locator("nav a", has_text=re.compile("^pair-objective$")).press("Enter")
    number = page.locator("#table_pair-objective_primary tbody tr").nth(2).locator("a.opens").last
    number.press("Enter")
    expect(page.locator("dialog h2")).to_have_text("Order, own head: SOP against NSP")
    seeds = {
        (row["Arm"], str(row["Seed"])): row["Order, own head"]
        for row in table(full_report, "pair-objective_seeds")
    }
    assert texts(page.locator("dialog .seeds tbody tr"))[:3] == [
        [seed, f"{sop:.1f}", f"{nsp:.1f}", f"{sop - nsp:+.1f}"]
        for seed in "012"
        for sop, nsp in [(seeds["sop", seed], seeds["nsp", seed])]
    ]
    assert texts(page.locator("dialog .settings tbody tr")) == [
        ["input.negatives", "pretrain", "swapped", "random-document"]
    ]
    paths = page.locator("dialog .records code div").all_inner_texts()
    assert len(set(paths)) == 12 and all((full_report.parent / path).is_file() for path in paths)
    expect(page.locator("dialog")).to_contain_text("In a published folder, each file's name ends in .json.gz")
    assert page.locator("dialog a[href^='https://wandb.ai/team/study/runs/']").count() == 6
    address = page.url
    page.keyboard.press("Escape")
    expect(number).to_be_focused()
    expect(page).to_have_url(re.compile("#sweep_pair-objective$"))  # the step back comes a moment later
    page.goto(address)
    page.reload()
    expect(page.locator("dialog h2")).to_have_text("Order, own head: SOP against NSP")


def test_back_returns_to_the_view_and_the_place(page):
    go(page, "claims")
    page.set_viewport_size(DESKTOP | {"height": 300})
    number = page.locator("#table_claim-verdicts a.opens").last
    number.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    number.click()
    page.locator("dialog .records a[href^='#']").first.click()
    expect(page.locator("#claims")).to_be_hidden()
    page.go_back()
    expect(page.locator("dialog")).to_be_visible()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.wait_for_function("top => scrollY === top", arg=top)
    assert top > 0 and page.locator("#claims").is_visible()


def test_the_difference_in_settings_keeps_those_that_one_arm_lacks(page):
    go(page, "table_packing_differences")
    page.locator("#table_packing_differences a.opens").first.click()
    expect(page.locator("dialog")).to_be_visible()
    assert ["input.negatives", "pretrain", "does not apply", "random-document"] in texts(
        page.locator("dialog .settings tbody tr")
    )


def test_a_term_is_explained_where_a_view_first_has_it(page):
    for view in ("findings", "sweep_pair-objective"):
        go(page, view)
        (term,) = page.locator(f"#{view} [href='#term_sop']").all()
        term.press("Enter")
        expect(page.locator(":popover-open")).to_contain_text("are segments A and B swapped?")
        page.keyboard.press("Escape")


def test_the_page_carries_each_form_of_its_tables_and_figures(page, full_report):
    go(page, "sweep_pair-objective")
    names = page.locator("a[download]").evaluate_all("links => links.map(a => [a.download, a.href])")
    assert len(dict(names)) == len({path for _, path in names})
    for link in (
        page.locator("#figure_pair-objective_primary, #table_pair-objective_primary")
        .locator("a[download]")
        .all()
    ):
        with page.expect_download() as download:
            link.click()
        got, path = download.value.path().read_bytes(), full_report / link.get_attribute("href")
        assert download.value.suggested_filename == link.get_attribute("download")
        if path.suffix == ".svg":  # the browser measures text for itself
            assert re.findall(rb">([^<]+)<", got) == re.findall(rb">([^<]+)<", path.read_bytes())
        else:
            assert got == path.read_bytes()


def test_users_text_stays_text_in_views_charts_and_what_a_number_opens(page):
    for view in ("figure_packing_forest", "figure_odd_curves"):
        go(page, view)
    assert page.locator("#figure_packing_forest svg text", has_text="</script><i>").count() >= 2
    assert page.locator("#figure_odd_curves .arm > label").all_inner_texts() == ODD_NAMES
    assert page.locator("#table_odd_primary td:first-child a:not(.term)").all_inner_texts() == ODD_NAMES
    page.locator("#figure_odd_primary .mark-symbol path[fill='#0072b2']").hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(ODD_NAMES[0])
    page.locator("#table_odd_primary a.opens").first.click()
    expect(page.locator("dialog h2")).to_contain_text(ODD_NAMES[0])
    assert ODD_TITLE in page.locator("#table_packing_scores thead").text_content()
    assert page.locator("b, i, a[href^=javascript]").count() == 0 and page.evaluate("window.ran") is None


def test_a_figure_shows_every_gap_with_its_interval_and_verdict(page, full_report):
    go(page, "figure_pair-objective_forest")
    said = page.locator("#figure_pair-objective_forest svg text").all_text_contents()
    for row in table(full_report, "pair-objective_primary")[1:]:
        if row["Difference"] is not None:
            gap = "{:+.1f} [{:+.1f}, {:+.1f}]".format(
                *(row[f"Difference{end}"] for end in ("", " low", " high"))
            )
            assert f"{gap}, {row['Verdict']}" in said
            return
    pytest.fail("the table has no gap")


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_the_figure_of_gaps_keeps_its_type_size_at_any_width(page, size):
    page.set_viewport_size(size)
    go(page, "figure_odd_gaps")
    figure = page.locator("#figure_odd_gaps svg")
    assert figure.bounding_box()["width"] > 0.97 * float(figure.get_attribute("width"))


def test_a_title_stands_in_a_figure_as_it_was_typed(page, full_report):
    go(page, "figure_packing_forest")
    drawn = page.locator("#figure_packing_forest svg text").evaluate_all(
        "texts => texts.map(t => [...t.childNodes].map(line => line.textContent).join(' '))"
    )
    assert drawn.count(ODD_TITLE) > 2
    assert not [path.name for path in full_report.glob("figures/*.svg") if "…" in path.read_text()]


HIDDEN_CELLS = """() => [...document.querySelectorAll(".view.shown td, dialog[open] td")].filter((cell) => {
    const [box, frame] = [cell, cell.closest(".scroll")].map((each) => each.getBoundingClientRect());
    return box.width && (box.right > frame.right + 1 || cell.scrollWidth > cell.clientWidth + 1);
}).map((cell) => cell.closest(".scroll").ariaLabel + ": " + cell.textContent)"""
OPEN_ALL = "document.querySelectorAll('.view.shown details:has(table)').forEach((each) => each.open = true)"


def test_on_a_phone_a_rows_name_numbers_and_verdict_are_in_sight_together(page):
    page.set_viewport_size(PHONE)
    go(page, "findings")
    expect(page.locator("#headlines .answer").first).to_be_in_viewport(ratio=1)
    for view in ("findings", "explore", "cues", "formats", "sweep_odd", "sweep_pair-objective", "claims"):
        go(page, view)
        page.evaluate(OPEN_ALL)
        assert page.locator(".view.shown").get_attribute("id") == view
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert page.evaluate(HIDDEN_CELLS) == []
    number = page.locator("#table_claim-verdicts a.opens").last
    assert number.locator("xpath=ancestor::tr/td").first.inner_text()
    label = number.evaluate("a => getComputedStyle(a.parentNode, '::before').content").strip('"')
    assert label in page.locator("#table_claim-verdicts th").all_text_contents()
    number.click()
    expect(page.locator("dialog .records")).to_be_visible()
    assert page.evaluate(HIDDEN_CELLS) == []


def test_on_a_phone_the_menu_stays_in_sight(page):
    page.set_viewport_size(PHONE)
    go(page, "table_pair-objective_seeds")
    expect(page.locator("#menu")).to_be_in_viewport()
    page.locator("#menu").click()
    page.locator("nav a", has_text="Claims").click()
    expect(page.locator("#table_claim-verdicts")).to_be_visible()
    expect(page.locator("#contents")).to_be_hidden()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_mark_stands_out_from_the_page_and_from_the_bar_behind_it(page, scheme):
    def contrast(*colours):
        """As WCAG defines it."""
        shares = np.array([re.findall(r"\d+", colour)[:3] for colour in colours], float) / 255
        light = ((shares + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05
        return light.max() / light.min()

    def colours(selector, part):
        return page.locator(selector).evaluate_all(
            "(all, part) => all.map(e => getComputedStyle(e)[part])", part
        )

    page.emulate_media(color_scheme=scheme)
    (paper,), bar = (
        colours("body", "backgroundColor"),
        colours("#main-figure line[stroke-width='14']", "stroke")[0],
    )
    marks = colours("#main-figure .mark-symbol path[stroke]", "stroke")
    marks += colours("#main-figure :is(text, .mark-symbol path[fill]):not([fill=transparent])", "fill")
    assert len(marks) > 20 and 1.1 < contrast(bar, paper) < 2
    assert min(contrast(mark, behind) for mark in marks for behind in (paper, bar)) > 2.5


@needs("pdftotext")
@pytest.mark.parametrize("view", ["claims", "table_pair-objective_seeds"])
def test_print_breaks_no_word_or_interval_and_seeks_no_missing_anchor(page, view):
    go(page, view)
    cells = page.locator(".view.shown td :is(a, span, small)").filter(visible=True).all_inner_texts()
    # Chromium searches the whole page for each such link, which is what makes printing slow.
    page.evaluate("""addEventListener("beforeprint", () => window.sought = [...document.links]
        .filter((link) => link.hash && !byId(link.hash.slice(1))).length, {once: true})""")
    page.emulate_media(media="print")
    page.pdf(path="printed.pdf", format="A4", margin=dict.fromkeys(("left", "right"), "1.5cm"))
    text = subprocess.run(["pdftotext", "-raw", "printed.pdf", "-"], capture_output=True, text=True).stdout
    whole = {part for cell in cells for part in re.findall(r"\[.*?\]|[\w.]+", cell)}
    assert len(whole) > 30 and not [part for part in whole if part not in text]
    assert page.evaluate("sought") == 0 and page.locator("a.opens:not([href])").count() == 0


def test_a_closed_panel_leaves_no_step_in_the_history(page):
    go(page, "claims")
    for number in page.locator("#table_claim-verdicts a.opens").all()[:2]:
        number.click()
        page.locator("dialog .close").click()
        expect(page).to_have_url(re.compile("#claims$"))
    page.go_back()
    expect(page.locator("#findings")).to_be_visible()


def test_a_reload_keeps_the_place_what_is_unfolded_and_the_theme(page):
    go(page, "sweep_pair-objective")
    page.locator("#theme").click()
    page.locator("#table_pair-objective_seeds summary").click()
    page.evaluate("scrollBy(0, 123)")
    top = page.evaluate("scrollY")
    page.reload()
    page.wait_for_function("top => scrollY === top", arg=top)
    assert top > 1000 and page.locator("#table_pair-objective_seeds table").is_visible()
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    page.evaluate("localStorage.clear(), document.documentElement.dataset.theme = ''")

    go(page, "claims")
    page.locator("#skip").press("Enter")
    expect(page.locator("#claims")).to_be_focused()
    assert page.evaluate("document.querySelector('a[href], button').id") == "skip"


def test_a_terms_meaning_goes_with_its_view(page):
    go(page, "claims")
    page.locator("#claims .term").first.click()
    expect(page.locator(":popover-open")).to_be_visible()
    page.go_back()
    expect(page.locator(":popover-open")).to_have_count(0)


@pytest.fixture
def explorer(page):
    page.evaluate("choices.clear()")
    go(page, "explore")
    return page.locator("#every-run")


def shown(explorer):
    """What Explore draws, as its own download gives it."""
    explorer.page.evaluate("drawCharts()")
    with explorer.page.expect_download() as download:
        explorer.get_by_role("button", name="CSV").click()
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def pretraining(report, sweep, arm, seed):
    return (
        next(a for s in load_study(report.parent).sweeps if s.name == sweep for a in s.arms if a.name == arm)
        .runs[seed]
        .records["pretrain"]
    )


def only(explorer, curve):
    for chip in explorer.locator(".curves label").all():
        chip.locator("input").set_checked(chip.inner_text() == curve)
    explorer.page.evaluate("drawCharts()")


def test_explore_overlays_runs_picked_across_sweeps_by_arm_seed_or_setting(explorer):
    def picked():
        return {(row["sweep"], row["arm"], row["seed"]) for row in shown(explorer)}

    only(explorer, "Training token loss")
    explorer.get_by_role("button", name="Pick none").click()
    expect(explorer.locator(".note")).to_have_text("Pick some runs.")
    explorer.locator(".runs").get_by_label("SOP", exact=True).first.check()
    explorer.get_by_label(ODD_NAMES[0], exact=True).check()
    explorer.get_by_label(f"{ODD_NAMES[0]}, seed 1").uncheck()
    assert picked() == {("odd", ODD_NAMES[0], s) for s in "02"} | {
        ("pair-objective", "SOP", s) for s in "012"
    }
    looks = explorer.locator(".mark-line path").evaluate_all(
        "paths => paths.map(p => p.getAttribute('stroke') + p.getAttribute('stroke-dasharray'))"
    )
    assert len(set(looks)) == len(looks) == 5
    expect(explorer.locator("svg")).to_contain_text("odd: confounded")

    explorer.get_by_label("Pick by a setting").select_option("model.sharing")
    explorer.get_by_label("The setting's value").select_option("all")
    explorer.locator("[name=seed]").select_option("2")
    assert picked() == {("crossed", f"{pair} / sharing all layers", "2") for pair in ("NSP", "SOP")}


def test_explore_draws_a_run_once_though_two_sweeps_share_it(explorer):
    only(explorer, "Training token loss")
    explorer.locator(".runs").get_by_label("crossed", exact=True).check()
    expect(explorer.locator(".note")).to_contain_text("drawn once")
    ends = [row["value"] for row in shown(explorer) if row["tokens"] == "1500000"]
    assert len(ends) == len(set(ends)) == 3 * 5  # NSP and SOP without sharing are in both


def test_explore_draws_a_records_curves_against_each_axis(explorer, full_report):
    record = pretraining(full_report, "pair-objective", "sop", 1)
    steps, tokens, losses = np.array([[p["step"], p["tokens"], p["token_loss"]] for p in record.curves]).T
    total = record.details
    expected = {
        "step": steps,
        "tokens": tokens,
        "flops": tokens / total["tokens"] * total["flops"],
        "seconds": tokens / total["tokens_per_second"],
    }

    def column(name):
        rows = (row for row in shown(explorer) if (row["arm"], row["seed"]) == ("SOP", "1"))
        return [float(row[name]) for row in rows]

    only(explorer, "Training token loss")
    for axis, values in expected.items():
        explorer.get_by_label("Against").select_option(axis)
        assert column(axis) == pytest.approx(values, rel=1e-4)
    explorer.get_by_label("Smoothing").fill("2")
    assert column("smoothed")[2:-2] == pytest.approx(np.convolve(losses, np.ones(5) / 5, "valid"), rel=1e-4)


def test_explore_zooms_reads_out_and_keeps_the_readers_choices_through_an_update(page, explorer, full_report):
    def places():
        path = explorer.locator(".mark-line path").first.get_attribute("d")
        return np.array(re.findall(r"[ML](-?[\d.]+)", path), float)

    only(explorer, "Training token loss")
    area = explorer.locator(".concat_0_group > g > .background").bounding_box()
    page.mouse.move(area["x"] + 0.2 * area["width"], area["y"] + 50)
    point = pretraining(full_report, "pair-objective", "sop", 1).curves[9]
    expect(page.locator("#readout")).to_contain_text(f"at {point['tokens']:,} tokens")
    expect(page.locator("#readout")).to_contain_text(f"SOP, seed 1{point['token_loss']:.5g}")
    page.mouse.down()
    page.mouse.move(area["x"] + 0.4 * area["width"], area["y"] + 50, steps=2)
    page.mouse.up()
    expect(explorer.get_by_role("button", name="Reset zoom")).to_be_enabled()
    page.evaluate("drawCharts()")
    assert 10 <= len(zoomed := places()) <= 13

    run = underway("new", "a", 7, "runs/a", [point | {"gradient_norm": 2.5}], 1)
    box = explorer.get_by_label("SOP, seed 1").first
    box.focus()
    top = page.evaluate("scrollY")
    page.evaluate("run => { data.underway = [run]; return drawCharts(); }", run)
    expect(box).to_be_focused()
    assert page.evaluate("scrollY") == top and places() == pytest.approx(zoomed)

    explorer.get_by_label("Log x").check()
    explorer.get_by_label("new", exact=True).check()
    assert [row["value"] for row in shown(explorer) if row["curve"] == "Gradient norm"] == ["2.5"]
    first, second, _, fourth = places()[:4]
    assert second - first == pytest.approx(fourth - second, abs=0.1)
    page.evaluate("delete data.underway")


def test_any_two_arms_stand_side_by_side_as_exploratory(page, explorer, full_report):
    for menu, arm in zip(
        page.locator("#pair select").all(), ("pair-objective/nsp", "crossed/sop / all"), strict=True
    ):
        menu.select_option(arm)
    settings = page.locator("#pair .settings")
    expect(settings).to_contain_text("model.sharing")
    assert texts(settings.locator("tbody tr")) == [
        ["input.negatives", "pretrain", "random-document", "swapped"],
        ["model.sharing", "pretrain", "none", "all"],
    ]
    means = json.loads((full_report / "metrics.json").read_bytes())
    gap = means["crossed"]["sop / all"]["own/swapped"] - means["pair-objective"]["nsp"]["own/swapped"]
    assert (
        page.locator("#pair tr", has_text="Order, own head").locator("td").last.inner_text() == f"{gap:+.1f}"
    )
    expect(page.locator("#explore")).to_contain_text("Exploratory")
