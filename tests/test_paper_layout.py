"""The papers' pages in a browser and on A4, and their tables in LaTeX.

The judged study has all four of FairCal's runs, with made-up values near the printed ones.
"""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from pypdf import PdfReader

from faceparity import Method
from faceparity.auditing.folds import FoldMetrics
from faceparity.report import faircal_page
from faceparity.report.rendering import Cell, Column, Row, Table
from faceparity.report.typesetting import as_latex
from test_faircal_paper import PRINTED, measured, plan_of
from test_pages import A4_TEXT, OUT_OF_SIGHT, PHONE, browser, printed_whole, show  # noqa: F401

RUNS = {"rfw": ["vggface2", "webface"], "bfw": ["webface", "arcface"]}
OWN = f"{__name__}:Own"
NOISE = np.array([0.02, -0.01, 0, 0.01, -0.02])
pytestmark = pytest.mark.usefixtures("smoke")  # Snakemake cannot start once the browser has


class Own(Method):
    title = "<b>Mine</b> at 5% & {more}"


def printed_for(dataset, model):
    """The values of Don et al. that are not known to be wrong, once each."""
    rows = PRINTED.query("source == 'ours' and flag == '' and table != '1'")
    rows = rows[(rows.dataset == dataset) & (rows.model == model)]
    return rows.drop_duplicates(["method", "metric"]).set_index(["method", "metric"]).value


def values_for(run):
    """As printed, but the baseline's are far off. The own method is a tenth above FairCal."""
    values = {key: float(value) + NOISE for key, value in printed_for(*run.key).items()}
    for (method, metric), folds in list(values.items()):
        if method == "baseline":
            values[method, metric] = 2 * folds + 1
        if method == "faircal":
            values[OWN, metric] = 1.1 * folds
    return values


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judged")
    methods = [*PRINTED.query("table == '5'").method, OWN]
    plan = plan_of([(method, "") for method in methods], RUNS)
    metrics = FoldMetrics.of(plan, [measured(run, values_for(run)) for run in plan.runs])
    audit, tested = SimpleNamespace(plan=plan, metrics=metrics), dict.fromkeys(metrics.measures, 1)
    of_the_audit = dict.fromkeys(["banners", "provenance"], lambda _: [])
    no_warnings = mock.patch.object(faircal_page.words, "warnings", lambda _: [])
    with mock.patch.multiple(faircal_page.audit_page, **of_the_audit), no_warnings:
        page = faircal_page.write_paper(audit, {}, {}, tested, folder)
    (folder / "report.html").write_text(page, encoding="utf-8")
    return folder


@pytest.fixture(params=["judged", "demo-faircal", "demo-debface"])
def study(request, judged, smoke):
    return judged if request.param == "judged" else smoke / "results" / request.param


def test_a_judged_page_shows_its_ticks_and_counts_the_loose_ones_on_rfw_apart(show, judged):  # noqa: F811
    page = show(judged / "report.html", PHONE, unfolded=True)
    assert page.evaluate(OUT_OF_SIGHT) == []
    assert page.locator("b").count() == 0
    for number in (2, 3, 4, 10):
        for method, marks in (("Baseline", {"✗"}), ("FairCal-GMM", {"✓"}), (Own.title, set())):
            label = page.get_by_text(method, exact=True)
            rows = page.locator(f"#table_{number} tbody tr", has=label).all_inner_texts()
            assert len(rows) >= 4
            assert set(re.findall("[✓✗]", "".join(rows))) == marks
    counts = page.locator("li", has_text="reproduces").all_inner_texts()
    runs = [(dataset, model) for dataset, models in RUNS.items() for model in models]
    for (dataset, model), text in zip(runs, counts, strict=True):
        cells = printed_for(dataset, model).reset_index()
        is_loose = cells.metric.str.match("fpr|fnr") & (dataset == "rfw")
        parts = (cells.method != "baseline").groupby(is_loose)
        assert re.findall(r"\d+ of \d+", text) == [f"{p.sum()} of {len(p)}" for _, p in parts]


def test_a_verdict_leads_to_the_intervals_that_decided_it(show, judged):  # noqa: F811
    page = show(judged / "report.html")
    verdicts = page.locator("#section-verdicts td a").all()
    assert len(verdicts) == 4 * (4 + 3)
    for verdict in verdicts:
        heading = page.locator(verdict.get_attribute("href") + " .section").text_content()
        claim, run = verdict.evaluate(
            "a => [a.parentNode.dataset.label, a.closest('tr').firstChild.textContent]"
        )
        assert heading.startswith(claim)
        assert heading.endswith(f"{run}: {verdict.inner_text().strip('✓✗').strip()}")
    verdicts[-1].click()
    assert 0 <= page.locator("tbody:target").bounding_box()["y"] < page.viewport_size["height"]


def test_the_contents_list_every_table_and_figure(show, study):  # noqa: F811
    links = show(study / "report.html").get_by_label("Tables and figures").locator("a").all()
    files = [*study.glob("tables/*.tex"), *study.glob("figures/*.pdf")]
    assert sorted(a.get_attribute("href") for a in links) == sorted(f"#{f.stem}" for f in files)


def test_a_paper_prints_whole_with_each_table_on_one_sheet(show, study):  # noqa: F811
    page = show(study / "report.html", A4_TEXT)
    tables = page.locator("figure.table", has=page.locator("strong", has_text="Table "))
    # Marks in the first and the last text of each, which the PDF's text then shows.
    tables.evaluate_all(
        """all => all.forEach((table, n) => {
          table.firstElementChild.prepend(`<${n}>`);
          [...table.querySelectorAll("th, .note")].pop().append(`<${n}>`);
        })"""
    )
    texts = printed_whole(page)
    assert tables.count() >= 9
    assert [n for n in range(tables.count()) if all(t.count(f"<{n}>") < 2 for t in texts)] == []


def typeset(folder, body):
    """The text of an A4 `article`, in which nothing may stick out or be defined twice."""
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not on the PATH")
    preamble = r"\documentclass[a4paper]{article}\usepackage{booktabs}\pagestyle{empty}"
    document = preamble + r"\begin{document}" + body + r"\end{document}"
    (folder / "all.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "all.tex"]
    for _ in range(2):  # the second pass knows the labels
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        log = done.stdout.decode(errors="replace")
        assert done.returncode == 0, log[-2000:]
    assert re.findall(r"Overfull.*|LaTeX Warning.*", log) == []
    return "".join(sheet.extract_text() for sheet in PdfReader(folder / "all.pdf").pages)


def test_the_latex_tables_have_labels_and_fit_an_a4_article_with_every_number(study, tmp_path):
    files = sorted(study.glob("tables/*.tex"))
    name = "s" if study.name.startswith("judged") else study.name
    references = "".join(rf"\ref{{tab:{name}:{file.stem[6:]}}} " for file in files)
    text = typeset(tmp_path, references + "".join(file.read_text("utf-8") for file in files))
    markdown = "".join(file.with_suffix(".md").read_text("utf-8") for file in files)
    numbers = re.findall(r"\d+\.\d\d\b", markdown)
    assert len(numbers) > 100
    text = "".join(text.split())
    assert [n for n in set(numbers) if text.count(n) < numbers.count(n)] == []


def test_a_table_of_any_size_goes_on_below_and_on_further_pages(tmp_path):
    long = "A name that goes on, " + 6 * "UNBROKEN_"
    columns = [Column("", f"Column {n}", long if n < 15 else "") for n in range(20)]
    rows = [
        Row(long if r < 70 else "", "row", [Cell(f"{r}.{c:02}x", "differs") for c in range(20)])
        for r in range(80)
    ]
    rows[3] = replace(rows[3], label=long)
    text = typeset(
        tmp_path, as_latex(Table("T.", 80 * "Words ", columns, rows, 40 * ["Note."]), "t")
    )
    assert len(set(re.findall(r"\d+\.\d\dx", text))) == 80 * 20
