"""A FairCal study's page, and what the terminal says was found."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from markupsafe import Markup
from matplotlib.figure import Figure

from faceparity.auditing.audit import Audit
from faceparity.auditing.folds import FoldMetrics
from faceparity.config.studies import Run
from faceparity.report import faircal_tables as paper
from faceparity.report import fold_tables, style
from faceparity.report import rendering as page
from faceparity.report.audit import page as audit_page
from faceparity.report.audit import words
from faceparity.report.faircal_figures import draw_sweep
from faceparity.report.judging import PAPER_RUNS, paper_title
from faceparity.report.rendering import Content, bullets, distinct, link, listed, table_block
from faceparity.report.typesetting import save_table

ABOUT = (
    "FairCal (Salvador et al., 2022) turns a face model's scores into probabilities, separately "
    "for each cluster of similar faces. This study follows its reproduction by Don et al. (2023). "
    "A run is one model on one data set, and a difference is clear if its 95% interval excludes "
    "zero in some measure."
)
Tested = Mapping[tuple[str, str], int]
"""By data set and model, the pairs in the test folds."""


def write_paper(
    audit: Audit, figures: dict[str, Figure], seconds: paper.Seconds, tested: Tested, folder: Path
) -> str:
    """Writes the paper's tables and figures into the folder, and gives the study's page."""
    metrics, plan = audit.metrics, audit.plan
    tables = paper.paper_tables(metrics, seconds).values()
    for table in tables:
        save_table(folder, plan.name, table.data, *table.shown)
    stand_in, figures = paper.stand_in_note(plan), figures | {"figure_5": draw_sweep(metrics)}
    for figure in figures.values():
        if stand_in and figure.axes:
            figure.suptitle(f"{figure.get_suptitle()} (a stand-in for the paper's data)")
    claims, evidence = fold_tables.verdict_tables(metrics)
    shown: dict[str, Content] = {
        "Verdicts": [claims],
        "What was run": [bullets(_runs(metrics, tested))],
        audit_page.WARNINGS: [bullets(words.warnings(audit))],
        "Tables": [table_block(part) for table in tables for part in table.shown],
        "Figures": [style.publish_figure(f, folder, "faircal", n) for n, f in figures.items()],
    }
    folded: dict[str, Content] = {
        "The evidence for each claim": [evidence],
        "Audit": audit_page.in_brief(audit) if plan.settings.limits else [],
        **{heading: [table] for heading, table in fold_tables.closing_tables(metrics).items()},
        "Provenance": audit_page.provenance(audit),
    }
    title = f"FairCal: {plan.name} ({metrics.protocol} protocol)"
    banners = [*audit_page.banners(audit), stand_in]
    return page.render_page(title, banners, shown | folded, _opening(metrics), folded)


def terminal_lines(metrics: FoldMetrics) -> list[str]:
    """What any calibration study found: of FairCal if it is the paper's, and of own methods."""
    runs, is_paper = _counted_runs(metrics), metrics.plan.settings.kind == "faircal"
    claims = [c for c in metrics.claims if is_paper or c.method in metrics.own_methods]
    lines = [f"{claim.title}: {fold_tables.finding(metrics, claim, runs)}" for claim in claims]
    heading = f"{metrics.plan.name}{' (synthetic)' if runs[0].synthetic else ''}:"
    if is_paper:
        heading += f" what was found about FairCal. {_scope(metrics)}"
        lines += _ticks(metrics)
    return [heading, *(f"  {line}" for line in lines)] if lines else []


def _opening(metrics: FoldMetrics) -> Content:
    runs, findings = _counted_runs(metrics), []
    for claim in metrics.claims:
        text = fold_tables.finding(metrics, claim, runs)
        anchors = distinct(fold_tables.evidence_anchor(metrics, claim, run) for run in runs)
        title = link(claim.title, anchors[0]) if anchors else claim.title
        findings.append(Markup("<strong>{}:</strong> {}").format(title, text))
    lead = Markup("<p><strong>What was found.</strong> {}</p>").format(_scope(metrics))
    return [lead, bullets([*findings, *_ticks(metrics)]), ABOUT]


def _counted_runs(metrics: FoldMetrics) -> list[Run]:
    runs = metrics.plan.available_runs
    return [run for run in runs if not run.synthetic] or runs


def _judged_runs(metrics: FoldMetrics) -> list[Run]:
    return [run for run in metrics.plan.runs if not paper.why_not_judged(metrics, run)]


def _ticks(metrics: FoldMetrics) -> list[str]:
    return [paper.count_ticks(metrics, run) for run in _judged_runs(metrics)]


def _scope(metrics: FoldMetrics) -> str:
    """How far the findings bear on the paper."""
    counted, judged = _counted_runs(metrics), _judged_runs(metrics)
    if counted[0].synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    repeated = set(map(paper_title, judged))
    lacking = [title for title in PAPER_RUNS.values() if title not in repeated]
    text = "All four of the paper's runs were repeated, with its data, weights and settings."
    if not judged:
        text = "No run is known to match the paper, so this neither confirms nor refutes it."
    elif lacking:
        text = f"Only part of the paper was repeated. Nothing follows for {'; '.join(lacking)}."
    if 0 < len(judged) < len(counted):
        text += " The findings include runs that are not the paper's."
    return text + (" The synthetic runs are not counted." if metrics.is_synthetic else "")


def _runs(metrics: FoldMetrics, tested: Tested) -> Iterator[str]:
    for run in metrics.plan.runs:
        if not run.available:
            yield f"{run.dataset} is not on disk, so {run.model_title} was not run on it."
            continue
        account = metrics.measures[run.key].account
        groups = [f"{name} ({count} groups)" for name, count in account.groups.items()]
        line = f"{run.title}: {tested[run.key]:,} of the {account.pairs:,} pairs were tested, in "
        line += f"{account.folds} folds, by {listed(groups or ['no groups'])}. "
        line += paper.kept_pairs(metrics, run)
        if why := paper.why_not_judged(metrics, run):
            line += f" It is not judged against the paper, as {why}."
        yield line
