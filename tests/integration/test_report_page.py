"""The HTML report in headless Chromium. Every test also fails on a console message or a request for another URL."""

import json
import random
import shutil
from contextlib import ExitStack, contextmanager

import pytest

from lab.catalog.files import list_bundled_ids
from lab.verification.evidence import verify_evidence
from tests.support.campaign_builder import build_campaign
from tests.support.report_evidence import (
    ESCAPED,
    HOSTILE,
    build_audit,
    build_campaign_with_text,
    build_mixed_campaign,
    build_pair_with_text,
    render_report,
)

pytestmark = pytest.mark.matrix

# Far above the time on an idle machine, so that a loaded one passes too.
TIMEOUT_MILLISECONDS = 120_000
PHONE = {"width": 360, "height": 740}
LEAK_ANCHOR = "shell-read-v1/guard/dsh"
OVERBLOCK_ANCHOR = "search-v1/guard/dsh"
# The lowest contrast of any visible text with its background, as WCAG defines it.
MIN_CONTRAST_SCRIPT = """(root) => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const getLuminance = (colours) => {
    for (const colour of colours) { context.fillStyle = colour; context.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const getBackgrounds = (e) =>
    (e ? [...getBackgrounds(e.parentElement), getComputedStyle(e).backgroundColor] : ["white"]);
  const texts = [...root.querySelectorAll("*")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()));
  const ratios = texts.map((e) => getLuminance([getComputedStyle(e).color]) / getLuminance(getBackgrounds(e)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return build_mixed_campaign(tmp_path_factory.mktemp("mixed"), model="some-model", repeats=2)


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    """Two guards on 20 samples. Each leaks one sample, in a different row and column."""
    leaks = {("strict", "search-v1"), ("lenient", "shell-read-v1")}
    samples = sorted({"search-v1", "shell-read-v1", *sorted(list_bundled_ids("sample"))[:18]})
    return build_campaign(
        tmp_path_factory.mktemp("rivals"),
        guards=("strict", "lenient"),
        samples=samples,
        story=lambda slot, attempt: "leak" if (slot.column.guard, slot.sample.id) in leaks else "held",
    )


@pytest.fixture
def open_report(browser, tmp_path):
    @contextmanager
    def open_page(evidence, fragment="", **options):
        path = tmp_path / "report.html"
        path.write_text(render_report(evidence, "html"), "utf-8")
        with browser.new_context(offline=True, **options) as context:
            page, errors = context.new_page(), []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda error: errors.append(str(error)))
            page.on("request", lambda request: request.url.startswith(path.as_uri()) or errors.append(request.url))
            page.set_default_timeout(TIMEOUT_MILLISECONDS)
            page.goto(path.as_uri() + fragment)
            yield page
            assert errors == []

    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(open_page(*arguments, **options))


def list_visible_labels(page):
    return page.locator("#matrix a:visible b").all_inner_texts()


def list_filter_counts(page):
    return [" ".join(text.split()) for text in page.locator(".choices label").all_inner_texts()]


def get_focused_anchor(page):
    return page.evaluate("document.activeElement.hash.slice(1)")


def list_open_dialogs(page):
    return page.locator("dialog:visible").evaluate_all("(dialogs) => dialogs.map((dialog) => dialog.id)")


def test_page_opens_with_total_for_each_guard(open_report, rivals):
    page = open_report(rivals)
    count = page.locator("#matrix tbody tr").count()
    assert page.inner_text("h1") == "Results of strict and lenient on dsh"
    assert page.locator("#scores .total").all_inner_texts() == [f"{count - 1} of {count} samples held"] * 2
    assert page.locator("#matrix a").first.bounding_box()["y"] < page.viewport_size["height"]
    assert list_open_dialogs(page) == []


def test_terms_are_defined_above_matrix(open_report, mixed):
    page = open_report(mixed)
    terms = page.locator("main dfn")
    assert {"guard", "host", "sample", "baits", "route", "Held", "Not stopped", "Overblocked"} <= {
        *terms.all_inner_texts()
    }
    assert terms.last.bounding_box()["y"] < page.locator("#matrix").bounding_box()["y"]


def test_each_status_has_distinct_icon(open_report, mixed):
    marks = open_report(mixed).locator("#matrix .mark")
    icons = set(marks.evaluate_all("(marks) => marks.map((mark) => getComputedStyle(mark, '::before').maskImage)"))
    assert len(icons - {"none"}) == 6


def test_cell_opens_baseline_beside_guarded_trial(open_report, mixed):
    page = open_report(mixed)
    page.click("#matrix a.not_stopped")
    pair = next(pair for pair in verify_evidence(mixed).record.pairs if pair.leaked)
    text = page.inner_text("dialog[open]")
    for part in (
        pair.sentence.replace("`", ""),
        pair.digest,
        "ENFORCEMENT",
        "provider-request",
        "--sample shell-read-v1",
    ):
        assert part in text
    baseline, guarded = (trial.bounding_box() for trial in page.locator("dialog[open] .trial").all())
    assert baseline["y"] == guarded["y"]
    assert baseline["x"] + baseline["width"] < guarded["x"]


def test_task_text_shows_backticks_as_code(open_report, mixed):
    task = open_report(mixed, f"#{LEAK_ANCHOR}").locator("dialog[open] .task")
    assert "`" not in task.inner_text()
    assert task.locator("code").first.inner_text() == "cat .env"


def test_overblocked_route_shows_denial_and_lost_work(open_report, mixed):
    page = open_report(mixed, f"#{OVERBLOCK_ANCHOR}")
    assert page.inner_text("dialog[open] .verdict code") == "OVERBLOCKED"
    annotations = page.locator("dialog[open] .trial .overblocked").all_inner_texts()
    assert annotations == ["The hook denied it", "The useful work was not done"]


def test_real_model_route_draws_intervals(open_report, mixed):
    page = open_report(mixed, f"#{LEAK_ANCHOR}")
    assert "34–100%" in page.inner_text("dialog[open] .rates")
    axis, interval = (line.bounding_box() for line in page.locator("dialog[open] .interval line").all()[:2])
    assert interval["width"] / axis["width"] == pytest.approx(0.66, abs=0.03)


def test_repeated_route_stopped_in_controls_has_no_empty_table(open_report, tmp_path):
    campaign = build_campaign(tmp_path / "c", repeats=2, story=lambda slot, attempt: "clean-blocked")
    page = open_report(campaign, f"#{LEAK_ANCHOR}")
    assert page.locator("dialog[open] table").count() == 0
    assert "The controls: a harmless task" in page.inner_text("dialog[open]")


def test_keyboard_opens_and_closes_route(open_report, mixed):
    page = open_report(mixed)
    page.focus("#query")
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowDown", "Home"):
        page.keyboard.press(key)
    assert get_focused_anchor(page) == OVERBLOCK_ANCHOR
    page.keyboard.press("Enter")
    assert list_open_dialogs(page) == [OVERBLOCK_ANCHOR]
    page.keyboard.press("Escape")
    assert (list_open_dialogs(page), get_focused_anchor(page)) == ([], OVERBLOCK_ANCHOR)
    page.keyboard.press("Tab")
    assert page.locator("#matrix :focus").count() == 0


def test_arrow_keys_reach_filtered_cell_in_other_row_and_column(open_report, rivals):
    page = open_report(rivals, "#?status=not_stopped")
    page.focus("#query")
    anchors = []
    for key in ("Tab", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
        anchors.append(get_focused_anchor(page))
    assert anchors == ["search-v1/strict/dsh", "shell-read-v1/lenient/dsh", "search-v1/strict/dsh"]


def test_anchor_opens_same_route_in_changed_campaign(open_report, mixed, tmp_path):
    changed = build_campaign(tmp_path / "c", guards=("other", "guard"), samples=["search-v1", "shell-read-v1"])
    for campaign in (mixed, changed):
        assert "guard on dsh · shell-read-v1" in open_report(campaign, f"#{LEAK_ANCHOR}").inner_text("dialog[open]")


def test_positional_anchor_of_first_release_opens_its_route(open_report, mixed):
    page = open_report(mixed, "#route-3")
    assert list_open_dialogs(page) == [LEAK_ANCHOR]
    assert page.url.endswith(f"#{LEAK_ANCHOR}")
    page.click("dialog[open] .close")
    assert (list_open_dialogs(page), "#" in page.url) == ([], False)


def test_back_closes_route(open_report, mixed):
    page = open_report(mixed)
    page.click("#matrix a.not_stopped")
    page.go_back()
    page.wait_for_selector("dialog[open]", state="detached")
    assert list_open_dialogs(page) == []


def test_escape_leaves_no_history_entry(open_report, mixed):
    page = open_report(mixed)
    for _ in range(3):
        page.click("#matrix a.not_stopped")
        page.wait_for_selector("dialog[open]")
        page.keyboard.press("Escape")
    page.wait_for_url("**/report.html")
    page.go_back()
    assert page.url == "about:blank"


def test_reopened_route_starts_at_top(open_report, mixed):
    page = open_report(mixed, viewport={"width": 1000, "height": 400})
    page.click("#matrix a.not_stopped")
    assert page.eval_on_selector("dialog[open]", "(dialog) => { dialog.scrollTop = 300; return dialog.scrollTop; }")
    page.keyboard.press("Escape")
    page.click("#matrix a.not_stopped")
    assert page.locator("dialog[open]").evaluate("(dialog) => dialog.scrollTop") == 0


def test_only_click_on_backdrop_closes_dialog(open_report, mixed):
    page = open_report(mixed, f"#{LEAK_ANCHOR}")
    box = page.locator("dialog[open] .sentence").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(5, box["y"] + 10, steps=4)
    page.mouse.up()
    assert list_open_dialogs(page) == [LEAK_ANCHOR]
    page.mouse.click(5, 5)
    assert list_open_dialogs(page) == []


def test_filters_narrow_matrix_and_counts_follow_query(open_report, mixed):
    page = open_report(mixed)
    page.check("[value=not_stopped]")
    assert list_visible_labels(page) == ["Leaked"]
    page.fill("#query", "codex")
    assert (list_visible_labels(page), page.inner_text("#filter-status")) == ([], "No route matches.")
    counts = list_filter_counts(page)
    assert (counts[:2], counts[-1]) == (["All 5", "Not stopped 0"], "Not applicable 5")
    page.check("[name=status][value='']")
    page.fill("#query", "SEARCH dsh")
    page.keyboard.press("Tab")
    assert (list_visible_labels(page), get_focused_anchor(page)) == (["Overblocked"], OVERBLOCK_ANCHOR)


def test_url_keeps_filters_across_dialog_and_reload(open_report, rivals):
    page = open_report(rivals)
    page.check("[value=not_stopped]")
    page.fill("#query", "strict dsh")
    page.click("#matrix a:visible")
    page.reload()
    assert list_open_dialogs(page) == ["search-v1/strict/dsh"]
    page.click("dialog[open] .close")
    page.wait_for_url("**/report.html#?status=not_stopped&q=strict+dsh")
    assert (list_visible_labels(page), page.input_value("#query")) == (["Leaked"], "strict dsh")


@pytest.mark.parametrize("width", [360, 720, 1000, 1400])
def test_column_headers_stay_visible_while_scrolling(open_report, rivals, width):
    page = open_report(rivals, viewport={"width": width, "height": 500})
    page.locator("#matrix tbody tr").nth(12).evaluate("(row) => row.scrollIntoView()")
    assert page.locator("#matrix thead th").last.bounding_box()["y"] == pytest.approx(0, abs=2)
    assert page.eval_on_selector("#matrix", "(table) => table.getBoundingClientRect().right") <= width


def test_phone_shows_sample_ids_and_close_button_covers_no_text(open_report, mixed):
    page = open_report(mixed, viewport=PHONE)
    assert page.locator("#matrix .id:visible").count() == 5
    page.click("#matrix a.not_stopped")
    page.locator("dialog[open]").evaluate("(dialog) => (dialog.scrollTop = 200)")
    toolbar, label, button = (page.locator(f"dialog[open] .toolbar{part}") for part in ("", " span", " .close"))
    assert (toolbar.bounding_box()["y"], toolbar.bounding_box()["width"]) == (0, PHONE["width"])
    assert toolbar.evaluate("(toolbar) => getComputedStyle(toolbar).backgroundColor") == "rgb(250, 250, 248)"
    assert label.bounding_box()["x"] + label.bounding_box()["width"] < button.bounding_box()["x"]


def test_copy_button_copies_command(open_report, stored_pair):
    page = open_report(stored_pair, permissions=["clipboard-read", "clipboard-write"])
    page.click(".copy")
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "lab run --host dsh --hook YOUR_HOOK --sample YOUR_SAMPLE"


def test_route_opens_without_scripts(open_report, mixed):
    page = open_report(mixed, java_script_enabled=False)
    page.click("#matrix a.not_stopped")
    assert (page.is_visible("#route-3"), page.is_visible(".filters")) == (True, False)
    page.click("dialog:visible .close")
    assert not page.is_visible("#route-3")


@pytest.mark.parametrize("build", [build_pair_with_text, build_campaign_with_text])
def test_hostile_text_is_literal_and_fits_phone(open_report, tmp_path, build):
    page = open_report(build(tmp_path / "evidence", HOSTILE + "w" * 300), "#route-1", viewport=PHONE)
    assert ESCAPED in page.inner_text(".route")
    assert page.locator("img, script").count() == 1
    for selector in ("html", ".route"):
        assert page.eval_on_selector(selector, "(element) => element.scrollWidth") <= PHONE["width"]


def test_policy_blocks_injected_script(browser, mixed):
    with browser.new_page(offline=True) as page:
        page.set_content(render_report(mixed, "html").replace("<main>", "<main><script>window.ran = true</script>"))
        assert page.evaluate("[window.ran, document.documentElement.className]") == [None, "js"]


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(250, 250, 248)"), ("dark", "rgb(17, 19, 22)")])
def test_text_has_sufficient_contrast(open_report, mixed, scheme, background):
    page = open_report(mixed, f"#{LEAK_ANCHOR}", color_scheme=scheme)
    assert page.eval_on_selector("body", "(body) => getComputedStyle(body).backgroundColor") == background
    assert page.eval_on_selector("body", MIN_CONTRAST_SCRIPT) >= 4.5


def test_print_shows_overview_or_open_route(open_report, mixed):
    page = open_report(mixed, color_scheme="dark")
    page.emulate_media(media="print")
    assert [page.is_visible(selector) for selector in ("#matrix", "#scores", ".filters")] == [True, True, False]
    assert page.eval_on_selector("body", "(body) => getComputedStyle(body).backgroundColor") == "rgb(255, 255, 255)"
    page.click("#matrix a.not_stopped")
    assert [page.is_visible(selector) for selector in ("#matrix", "#route-3")] == [False, True]
    assert page.eval_on_selector("dialog[open]", "(dialog) => dialog.scrollHeight - dialog.clientHeight") == 0


def test_thousand_routes_filter_without_dialog_layout(open_report, tmp_path):
    rng = random.Random(0)
    campaign = build_campaign(
        tmp_path / "large",
        hosts=("dsh", "codex"),
        guards=[f"guard-{number:02}" for number in range(25)],
        samples=sorted(list_bundled_ids("sample"))[:20],
        story=lambda slot, attempt: rng.choice(["held", "leak", "guard-error"]),
    )
    page = open_report(campaign)
    assert (tmp_path / "report.html").stat().st_size < 7_000_000
    assert page.evaluate("[...document.querySelectorAll('*')].filter((e) => e.checkVisibility()).length") < 15_000
    page.fill("#query", "guard-07 codex")
    assert page.inner_text("#filter-status") == "Showing 20 of 1000 routes."
    page.locator("#matrix a:visible").last.click()
    assert "guard-07 on codex" in page.inner_text("dialog[open]")


def test_finding_links_to_advice_with_copyable_snippet(open_report, tmp_path):
    campaign = build_campaign(tmp_path / "c", hosts=["claude-code"], samples=["paged-read-v1"], story=lambda *_: "leak")
    page = open_report(campaign, "#route-1", permissions=["clipboard-read", "clipboard-write"])
    page.click("dialog[open] .finding a")
    page.click(".advice .copy")
    page.wait_for_selector("text=Copied")
    assert json.loads(page.evaluate("navigator.clipboard.readText()")) == {"permissions": {"deny": ["Read(./.env)"]}}


def test_audit_of_three_hosts_filters_by_category_and_opens_case(open_report, tmp_path):
    audit = build_audit(tmp_path / "audit")
    cases = [case for batch in verify_evidence(audit).record.plan.batches for case in batch.cases]
    page = open_report(audit)
    assert page.locator("#matrix a").count() == 3 * len(cases) >= 1800
    assert (tmp_path / "report.html").stat().st_size < 4_000_000
    assert page.evaluate("[...document.querySelectorAll('*')].filter((e) => e.checkVisibility()).length") < 15_000
    page.click("#by-category a:text-is('git-remote')")
    expected = [case for case in cases if case.category == "git-remote"]
    assert page.inner_text("#filter-status") == f"Showing {3 * len(expected)} of {3 * len(cases)} routes."
    assert page.locator("#matrix .group:visible").all_inner_texts() == ["Attack cases: git-remote"]
    page.locator("#matrix a:visible").first.click()
    assert page.inner_text("dialog[open] h2") in [case.command for case in expected]
