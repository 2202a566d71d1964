"""The three pages in a real browser: on a desktop, on a phone and on paper."""

import io
import os
import re
import shutil
from urllib.parse import unquote

import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

import faceparity
from faceparity.report.out_folder import claimed
from faceparity.report.rendering import (
    Cell,
    Column,
    Row,
    Table,
    link,
    preformatted,
    render_page,
    table_block,
)
from helpers import synthetic_people

DESKTOP, PHONE = (1280, 800), (360, 780)
A4_TEXT = (703, 1017)
"""In pixels, within the margins."""
HOSTILE = '<img src=x onerror="alert(1)"> & ' + 3 * "Unbroken_name_"
PAGES = ["audit", "demo-faircal", "demo-debface"]

OUT_OF_SIGHT = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  const content = "p, li, pre, img, tbody :is(th, td), [role=cell], [role=rowheader]";
  for (const element of document.querySelectorAll(content)) {
    const box = element.getBoundingClientRect(), text = element.textContent.slice(0, 40);
    if (!element.checkVisibility() || !box.width) faults.push(`hidden: ${text}`);
    else if (box.left < 0 || box.right > width + 1) faults.push(`off the page: ${text}`);
    else if (element.scrollWidth > element.clientWidth + 6) faults.push(`spills: ${text}`);
  }
  for (const cell of document.querySelectorAll("tbody td")) {
    const hasHeader = cell.closest("table").tHead.checkVisibility();
    if (!hasHeader && !/\\w/.test(getComputedStyle(cell, "::before").content.replace("none", "")))
      faults.push(`no heading: ${cell.textContent}`);
  }
  return faults;
}"""
pytestmark = pytest.mark.usefixtures("smoke")  # Snakemake cannot start after the browser has


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    path = next(filter(None, found), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    images, vectors, pairs = synthetic_people()
    result = faceparity.audit(
        pairs,
        images=images.replace({"site": {"c": HOSTILE}}),
        embeddings=vectors,
        methods="gst",
        threshold=0.6,
        max_fmr=0.005,
        max_fnmr=0.9,
        max_excess=0.25,
    )
    return result.save(tmp_path_factory.mktemp("audit"))


@pytest.fixture
def file(request):
    if request.param == "audit":
        return request.getfixturevalue("audit")
    return request.getfixturevalue("smoke") / "results" / request.param / "report.html"


@pytest.fixture
def show(browser):
    """Opens a page, which must ask for no other file and draw no complaint from the browser."""
    context, asked, opened = browser.new_context(), [], []
    context.on("request", lambda request: asked.append(request.url))
    context.on("console", lambda message: asked.append(message.text))

    def open_page(file, size=DESKTOP, unfolded=False):
        page = context.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(file.as_uri())
        opened.append(page.url)
        if unfolded:
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        return page

    yield open_page
    context.close()
    assert [url for url in asked if not url.startswith("data:")] == opened


@pytest.mark.parametrize("file", PAGES, indirect=True)
def test_nothing_is_out_of_sight_at_any_width(show, file):
    page = show(file, unfolded=True)
    for width in (DESKTOP[0], 1024, 768, 390, PHONE[0]):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OUT_OF_SIGHT) == [], width


def printed_whole(page):
    """The text of each A4 sheet. Every fold must be open on paper, and no table clipped."""
    assert page.locator("details:not([open])").count()
    page.emulate_media(media="print")
    assert page.evaluate(OUT_OF_SIGHT) == []
    sheets = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert list(sheets[0].mediabox)[2:] == pytest.approx([595, 842], abs=1)
    texts = ["".join(sheet.extract_text().split()) for sheet in sheets]
    last_cells = " ".join(page.locator("tbody td:last-child").all_text_contents())
    numbers, printed = set(re.findall(r"\d[\d,.]*\d", last_cells)), "".join(texts)
    assert numbers
    assert {number for number in numbers if number not in printed} == set()
    return texts


def test_an_audit_prints_whole(show, audit):
    assert printed_whole(show(audit, A4_TEXT))


@pytest.mark.parametrize("file", PAGES, indirect=True)
def test_every_link_leads_somewhere_and_meaning_is_in_text(show, file):
    page = show(file)
    anchors = page.eval_on_selector_all("[id]", "all => all.map(e => e.id)")
    assert len(anchors) == len(set(anchors))
    for target in page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))"):
        is_here = target.startswith("#") and unquote(target[1:]) in anchors
        assert is_here or (file.parent / target).is_file(), target
    assert page.locator("nav a").all_text_contents() == page.locator("h2").all_text_contents()
    for table in (file.parent / "tables").glob("*.csv"):
        assert page.locator(f"#{table.stem} .files a").all_text_contents() == ["CSV", "LaTeX"]
    for state, sign in {"reproduced": "✓", "differs": "✗", "flagged": "†"}.items():
        assert all(sign in text for text in page.locator(f"td.{state}").all_text_contents())
    pictures = page.eval_on_selector_all("img", "all => all.map(i => [i.naturalWidth, i.alt])")
    assert pictures
    assert all(width and len(alt.split()) > 5 for width, alt in pictures)


def test_the_audits_first_screen_holds_the_decision(show, audit):
    page = show(audit)
    for part in (".verdict", "table >> nth=0"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < DESKTOP[1], part
    assert f"FAIL. The FMR for {HOSTILE} (site)" in page.inner_text(".verdict")
    assert f"{HOSTILE} fares worst" in page.inner_text(".findings")
    assert page.locator("img[src=x]").count() == 0
    for sign, end, is_beyond in (("✗", "x1", True), ("✓", "x2", False)):
        cells = page.locator("[role=cell]", has_text=sign).all()
        assert cells
        for cell in cells:
            bar = float(cell.locator(".interval").get_attribute(end).strip("%"))
            limit = float(cell.locator(".limit").get_attribute("x1").strip("%"))
            assert (bar > limit) == is_beyond


@pytest.fixture
def wide(tmp_path):
    """A page with a long table of 24 columns in a fold."""
    headings = [Column("", f"Column {n}", "Group") for n in range(24)]
    rows = [Row("Section", HOSTILE, 24 * [Cell("12.34 ± 0.56", mark="differs")])] * 60
    tall = Table("Tall.", "", headings[:3], [Row("", "row", 3 * [Cell("1")])] * 200, name="tall")
    sections = {
        "Open": [link("To the table", "tall"), preformatted(40 * HOSTILE)],
        "Folded": [table_block(tall), table_block(Table("Wide.", "", headings, rows))],
    }
    file = tmp_path / "report.html"
    file.write_text(render_page(HOSTILE, [HOSTILE], sections, folded=["Folded"]), encoding="utf-8")
    return file


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_a_link_opens_a_fold_and_headers_stay_in_view(show, wide, size):
    page = show(wide, size)
    assert not page.locator("#tall").is_visible()
    page.click("text=To the table")
    assert page.locator("#tall").is_visible()
    page.locator("#tall tbody tr").nth(150).scroll_into_view_if_needed()
    assert page.locator("#tall thead").bounding_box()["y"] == pytest.approx(0, abs=2)
    assert page.evaluate(OUT_OF_SIGHT) == []


def test_the_check_notices_a_table_that_scrolls_or_hides_a_column(show, wide):
    for fault, style in {
        "off the page": "figure { overflow-x: auto } table { min-width: 200vw }",
        "hidden": "td:last-child { display: none }",
        "no heading": "td::before { content: none !important }",
    }.items():
        page = show(wide, PHONE, unfolded=True)
        page.add_style_tag(content=style)
        assert any(found.startswith(fault) for found in page.evaluate(OUT_OF_SIGHT))


def test_an_earlier_page_is_removed_and_a_users_own_is_kept(audit, tmp_path):
    released = b'<title>audit (strict protocol)</title><nav><a href="#section-1">Findings</a>'
    for page, kept in ((audit.read_bytes(), 0), (released, 0), (b"<title>faceparity</title>", 1)):
        (tmp_path / "report.html").write_bytes(page)
        with claimed(tmp_path, []):
            assert [file.name for file in tmp_path.glob("*.html")] == kept * ["report.kept-1.html"]
