"""A FairCal study's page, which opens with what was run, on what data, and which claims held."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from faceparity.auditing.audit import Audit
from faceparity.auditing.folds import CLAIMS, MIN_FOLDS, RIVALS, RULE, FoldMetrics
from faceparity.config.studies import Run
from faceparity.report import fold_tables
from faceparity.report.audit import page as audit_page
from faceparity.report.faircal.figures import FigureData, write_figures
from faceparity.report.faircal.tables import (
    PAPER_RUNS,
    SOURCE_OF_PROTOCOL,
    SOURCES,
    Seconds,
    agreement,
    is_stand_in,
    pair_counts,
    paper_tables,
    paper_title,
    stand_in_note,
    why_not_judged,
)
from faceparity.report.page import bullets, link, paragraph, render_page, table_block, table_blocks
from faceparity.report.tables import Column, Table, distinct, make_table, save_table

STATEMENTS = {
    "accuracy": "FairCal is more accurate than the baseline and its rivals",
    "calibration": "FairCal's probabilities are better calibrated across groups than theirs",
    "equal_fpr": "FairCal narrows the gap between the groups' false positive rates (FPRs)",
    "gmm": "a Gaussian mixture (GMM) serves FairCal as well as k-means does",
}
TABLES = {"accuracy": (2, 5), "calibration": (3, 6), "equal_fpr": (4, 7), "gmm": (2, 3, 4)}
"""The paper's tables that bear on each claim."""
OUTCOMES = {
    "supported": "held",
    "contradicted": "failed",
    "mixed": "had mixed results",
    "inconclusive": "was left open",
    "not tested": "was not tested",
}
LEGEND = {
    "supported": "Supported: the claim held, by a margin that chance does not explain.",
    "contradicted": "Contradicted: the method clearly did worse, so the claim failed.",
    "mixed": "Mixed: it clearly did better in one comparison and worse in another.",
    "inconclusive": "Inconclusive: the folds leave the claim open, which does not refute it.",
    "not tested": f"Not tested: a method was not run, or fewer than {MIN_FOLDS} folds had a value.",
}


def write_paper(
    audit: Audit, figures: Mapping[str, FigureData], seconds: Seconds, folder: Path
) -> str:
    """Writes the paper's tables and figures into the folder, and gives the study's page."""
    metrics = audit.metrics
    tables = []
    for name, table in paper_tables(metrics, seconds).items():
        save_table(folder, name, table.data, *table.shown)
        tables += table.shown
    shown = {
        "Verdicts": opening(metrics),
        audit_page.WARNINGS: audit_page.warnings(audit),
        "Tables": [table_block(table) for table in tables],
        "Figures": list(write_figures(metrics, figures, folder)),
    }
    evidence = table_blocks(fold_tables.verdict_tables(metrics)[1])
    folded = {
        "The evidence for each claim": [paragraph(RULE), *evidence] if evidence else [],
        "Libraries": table_blocks(fold_tables.libraries_table(metrics)),
        "Audit": audit_page.in_brief(audit),
        **fold_tables.closing_sections(metrics),
        "Provenance": audit_page.provenance(audit),
    }
    stand_in = stand_in_note(metrics.plan)
    if not stand_in:
        folded["Dropped images"].append(table_block(pair_counts(metrics)))
    title = f"FairCal: {metrics.plan.name} ({metrics.protocol} protocol)"
    banners = distinct([*audit_page.banners(audit), stand_in])
    return render_page(title, banners, shown | folded, folded=folded)


def opening(metrics: FoldMetrics) -> list[Markup]:
    """The page's first section."""
    runs = metrics.plan.available_runs
    real = [run for run in runs if not run.synthetic]
    return [
        paragraph(_what_was_run(metrics)),
        bullets(_datasets(metrics)),
        paragraph(Markup("<strong>{}</strong> {}").format(*_bearing(metrics, real))),
        bullets(_claims(metrics, real or runs)),
        *map(paragraph, _missing_rivals(metrics)),
        table_block(_claims_table(metrics)),
        *_reproduced(metrics),
    ]


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _what_was_run(metrics: FoldMetrics) -> str:
    return (
        "FairCal (Salvador et al., 2022) turns a face model's scores into probabilities, "
        "separately for each cluster of similar faces. This study follows its reproduction by Don "
        f"et al. (2023). It ran {_listed(metrics.method_titles.values())}, with K = "
        f"{metrics.plan.settings.clusters} clusters, under the “{metrics.protocol}” protocol. A "
        "run is one model on one data set."
    )


def _datasets(metrics: FoldMetrics) -> Iterator[str]:
    for dataset in distinct(run.dataset for run in metrics.plan.runs):
        runs = [run for run in metrics.plan.available_runs if run.dataset == dataset]
        if not runs:
            yield f"{dataset} is not on disk, so nothing was run on it."
            continue
        account = metrics.measures[runs[0].key].account
        groups = [f"{name} ({count} groups)" for name, count in account.groups.items()]
        line = f"{dataset} (synthetic)" if runs[0].synthetic else dataset
        line += f" has {account.pairs:,} pairs"
        line += f", labelled by {_listed(groups)}" if groups else ", with no group labels"
        models = _listed(run.model_title for run in runs)
        line += f". It was scored by {models}, and tested in {account.folds} folds."
        for run in runs:
            if is_stand_in(metrics, run) and not run.synthetic:
                line += f" {run.model_title} on {dataset} only stands in for {paper_title(run)}."
        yield line


def _bearing(metrics: FoldMetrics, real: Sequence[Run]) -> tuple[str, str]:
    """How far the verdicts bear on the paper: in short, and then what they do show."""
    if not real:
        return (
            "The data is synthetic, so nothing about the paper follows from this page.",
            "These verdicts describe made-up data, and only show that the workflow runs:",
        )
    counted = "The claims fared as follows:"
    if metrics.is_synthetic:
        counted = f"Nothing follows from the synthetic runs, which are not counted. {counted}"
    judged = [run for run in real if not why_not_judged(metrics, run)]
    if not judged:
        return (
            "No run is known to match the paper's data, weights and settings.",
            "So this page tests FairCal on what was run, and neither confirms nor refutes the "
            f"paper's own results. {counted}",
        )
    if len(real) > len(judged):
        others = "The counts include runs that are not the paper's, which the table tells apart."
        counted = f"{others} {counted}"
    repeated = distinct(map(paper_title, judged))
    lacking = [title for title in PAPER_RUNS.values() if title not in repeated]
    if lacking:
        return (
            f"Only part of the paper was repeated: {'; '.join(repeated)}.",
            f"Nothing follows about its results for {'; '.join(lacking)}. {counted}",
        )
    scope = "All four of the paper's runs were repeated, with its data, weights and settings."
    return scope, counted


def _claims(metrics: FoldMetrics, runs: Sequence[Run]) -> Iterator[Markup]:
    verdicts = fold_tables.verdicts_by_run(metrics).loc[[run.key for run in runs]]
    for claim, statement in STATEMENTS.items():
        counts = verdicts[claim].value_counts().reindex(OUTCOMES).dropna().rename(OUTCOMES)
        if len(runs) == 1:
            outcome = counts.index[0]
        elif len(counts) == 1:
            outcome = (
                f"{counts.index[0]} in {'both' if len(runs) == 2 else f'all {len(runs)}'} runs"
            )
        else:
            outcome = _listed(f"{words} in {count:.0f}" for words, count in counts.items())
            outcome += f" of the {len(runs)} runs"
        links = Markup(", ").join(link(f"Table {n}", f"table_{n}") for n in TABLES[claim])
        yield Markup("The claim that {} <strong>{}</strong> ({}).").format(
            statement, outcome, links
        )


def _missing_rivals(metrics: FoldMetrics) -> Iterator[str]:
    """A sentence for each rival that was not compared, without which a claim holds more easily."""
    tested = metrics.verdicts.query("claim in ['accuracy', 'calibration']").dropna(subset="against")
    against = tested.groupby(["dataset", "model"]).against.agg(set)
    for rival in RIVALS:
        without = sum(rival not in compared for compared in against)
        if without:
            where = "" if without == len(against) else f" in {without} of the runs"
            yield (
                f"FairCal's rival {rival.upper()} has no results{where}, so the first two claims "
                "were not tested against it."
            )


def _claims_table(metrics: FoldMetrics) -> Table:
    reasons = [why_not_judged(metrics, run) for run in metrics.plan.runs]
    rows = fold_tables.verdicts_by_run(metrics).assign(
        is_papers=[f"no: {reason}" if reason else "yes" for reason in reasons],
        **{f"{claim}_link": f"table_{TABLES[claim][0]}" for claim in CLAIMS},
    )
    given = set(metrics.verdicts.verdict)
    return make_table(
        rows,
        "FairCal's claims.",
        "Each verdict leads to the table of its numbers.",
        [
            *fold_tables.claim_columns(),
            Column("is_papers", "Is it the paper's run?", numeric=False),
        ],
        stub="Data set, model",
        notes=[" ".join(note for verdict, note in LEGEND.items() if verdict in given)],
    )


def _reproduced(metrics: FoldMetrics) -> list[Markup]:
    """How many printed values each run reproduces. One that two tables print counts once."""
    runs = [run for run in metrics.plan.runs if not why_not_judged(metrics, run)]
    if not runs:
        return [paragraph("No run is the paper's, so no number is judged against a published one.")]
    values = agreement(metrics).drop(columns="table").drop_duplicates()
    lines = []
    for run in runs:
        verdicts = values.verdict[(values.dataset == run.dataset) & (values.model == run.model)]
        lines.append(f"{run.title}: {(verdicts == 'reproduced').sum()} of {len(verdicts)} values.")
    source = SOURCES[SOURCE_OF_PROTOCOL[metrics.protocol]]
    heading = f"This many of the values that {source} published are reproduced, and marked ✓ below:"
    return [paragraph(heading), bullets(lines)]
