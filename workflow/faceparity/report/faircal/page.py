"""What the FairCal page opens with."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd
from markupsafe import Markup

from faceparity.report.faircal.tables import (
    PAPER_RUNS,
    SOURCE_NOTES,
    SOURCE_OF_PROTOCOL,
    SOURCES,
    is_stand_in,
    paper_title,
    printed_pairs,
    why_not_judged,
)
from faceparity.report.page import bullets, link, paragraph, table_block
from faceparity.report.results import Results, Run, run_title
from faceparity.report.study_tables import verdict_tables
from faceparity.report.summary import Summary
from faceparity.report.tables import Cell, Column, Row, Table, as_frame, columns, distinct, number
from faceparity.report.verdicts import CLAIMS, MIN_FOLDS, RIVALS, RULE, verdicts

# The page's comparison of a run's numbers with the paper's.


def reproduction(results: Results, paper: Mapping[str, Table]) -> list[Markup]:
    """Counts each printed value once: Tables 5 to 7 repeat Tables 2 to 4."""
    runs = [run for run in results.runs if not why_not_judged(run, results.protocol)]
    if not runs:
        return [paragraph("No run is the paper's, so no number is judged against a published one.")]
    parts = []
    for place in range(2, 11):
        table = as_frame(paper[f"table_{place}"])
        keys = list(table.filter(regex="^(dataset|model|method|global_.*)$"))
        judged = table.melt(keys, list(table.filter(like="_verdict")))
        parts.append(judged.assign(table=place - 3 if place in (5, 6, 7) else place))
    marks = pd.concat(parts).query("value != ''").dropna(subset="value").drop_duplicates()
    lines = []
    for run in runs:
        own = marks[(marks.dataset == run["dataset"]) & (marks.model == run["model"])].value
        lines.append(f"{run_title(run)}: {(own == 'reproduced').sum()} of {len(own)} values.")
    source = SOURCES[SOURCE_OF_PROTOCOL[results.protocol]]
    heading = f"This many of the values that {source} published are reproduced, and marked ✓ below:"
    return [paragraph(heading), bullets(lines)]


def pair_counts(results: Results) -> Table:
    rows, apart = [], {}
    for run in results.runs:
        printed = [number(printed_pairs(run, source), digits=0) for source in SOURCES]
        if is_stand_in(run):
            apart[paper_title(run)] = Row("", paper_title(run), [*printed, number(None)])
            printed = [number(None)] * len(SOURCES)
        rows.append(Row("", run_title(run), [*printed, number(run.get("kept_pairs"), digits=0)]))
    return Table(
        "Pairs left after preprocessing.",
        " ".join(SOURCE_NOTES.values()),
        columns(*SOURCES.values(), "This run"),
        [*rows, *apart.values()],
        stub="Data set, model",
    )


# What the FairCal page opens with: what was run, on what data, and which claims held.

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


def opening(summary: Summary, tables: Mapping[str, Table]) -> list[Markup]:
    results = summary.results
    found = verdicts(results)
    real = [run for run in results.available_runs if not run["synthetic"]]
    return [
        paragraph(_what_was_run(results)),
        bullets(_data(results)),
        paragraph(Markup("<strong>{}</strong> {}").format(*_bearing(results))),
        bullets(_claims(found, real or results.available_runs)),
        *(paragraph(line) for line in _missing_rivals(results, found)),
        table_block(_claims_table(results, found)),
        *reproduction(results, tables),
    ]


def evidence(summary: Summary) -> list[Markup]:
    """The comparisons behind each verdict, and the rule that turns them into one."""
    table = verdict_tables(summary.results, verdicts(summary.results))[1]
    return [paragraph(RULE), table_block(table)] if table.rows else []


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _what_was_run(results: Results) -> str:
    about = results.about
    return (
        "FairCal (Salvador et al., 2022) turns a face model's scores into probabilities, "
        "separately for each cluster of similar faces. This study follows its reproduction by Don "
        f"et al. (2023). It ran {_listed(about['methods'].values())}, with K = {about['clusters']} "
        f"clusters, under the “{results.protocol}” protocol. A run is one model on one data set."
    )


def _data(results: Results) -> Iterator[str]:
    for dataset in distinct(run["dataset"] for run in results.runs):
        runs = [run for run in results.runs if run["dataset"] == dataset]
        first = runs[0]
        if not first["available"]:
            yield f"{dataset} is not on disk, so nothing was run on it."
            continue
        groups = [f"{name} ({count} groups)" for name, count in first["groups"].items()]
        line = f"{dataset}{' (synthetic)' * first['synthetic']} has {first['pairs']:,} pairs"
        line += f", labelled by {_listed(groups)}" if groups else ", with no group labels"
        models = _listed(run["model_title"] for run in runs)
        line += f". It was scored by {models}, and tested in {first['folds']} folds."
        for run in filter(is_stand_in, runs):
            if not run["synthetic"]:
                line += f" {run['model_title']} on {dataset} only stands in for {paper_title(run)}."
        yield line


def _bearing(results: Results) -> tuple[str, str]:
    """How far the verdicts bear on the paper: in short, and then what they do show."""
    real = [run for run in results.available_runs if not run["synthetic"]]
    if not real:
        return (
            "The data is synthetic, so nothing about the paper follows from this page.",
            "These verdicts describe made-up data, and only show that the workflow runs:",
        )
    counted = "The claims fared as follows"
    if results.is_synthetic:
        counted = f"Nothing follows from the synthetic runs, which are not counted. {counted}"
    papers = [run for run in real if not why_not_judged(run, results.protocol)]
    if not papers:
        return (
            "No run is known to match the paper's data, weights and settings.",
            "So this page tests FairCal on what was run, and neither confirms nor refutes the "
            f"paper's own results. {counted}:",
        )
    repeated = distinct(map(paper_title, papers))
    if len(repeated) == len(PAPER_RUNS):
        scope = "All four of the paper's runs were repeated, with its data, weights and settings."
        rest = ""
    else:
        scope = f"Only part of the paper was repeated: {'; '.join(repeated)}."
        lacking = [title for title in PAPER_RUNS.values() if title not in repeated]
        rest = f"Nothing follows about its results for {'; '.join(lacking)}. "
    if len(real) > len(papers):
        rest += "The counts include runs that are not the paper's, which the table tells apart. "
    return scope, f"{rest}{counted}:"


def _links(claim: str) -> Markup:
    return Markup(", ").join(link(f"Table {n}", f"table_{n}") for n in TABLES[claim])


def _verdict(found: pd.DataFrame, run: Run, claim: str) -> str:
    own = (found.dataset == run["dataset"]) & (found.model == run["model"])
    return found[own & (found.claim == claim)].verdict.iloc[0]


def _claims(found: pd.DataFrame, runs: Sequence[Run]) -> Iterator[Markup]:
    for claim, statement in STATEMENTS.items():
        counts = Counter(_verdict(found, run, claim) for run in runs)
        outcomes = [
            (words, counts[verdict]) for verdict, words in OUTCOMES.items() if counts[verdict]
        ]
        if len(runs) == 1:
            outcome = outcomes[0][0]
        elif len(outcomes) == 1:
            outcome = f"{outcomes[0][0]} in {'both' if len(runs) == 2 else f'all {len(runs)}'} runs"
        else:
            outcome = _listed(f"{words} in {count}" for words, count in outcomes)
            outcome += f" of the {len(runs)} runs"
        sentence = Markup("The claim that {} <strong>{}</strong> ({}).")
        yield sentence.format(statement, outcome, _links(claim))


def _missing_rivals(results: Results, found: pd.DataFrame) -> Iterator[str]:
    """A claim to be the best holds more easily without a rival."""
    tested = found[found.claim.isin(["accuracy", "calibration"])].dropna(subset="against")
    against = tested.groupby(["dataset", "model"]).against.agg(set)
    for rival in RIVALS:
        without = sum(rival not in compared for compared in against)
        if without:
            where = "" if without == len(against) else f" in {without} of the runs"
            yield (
                f"FairCal's rival {rival.upper()} has no results{where}, so the first two claims "
                "were not tested against it."
            )


def _claims_table(results: Results, found: pd.DataFrame) -> Table:
    table, rows = verdict_tables(results, found)[0], []
    for run, row in zip(results.runs, table.rows, strict=True):
        cells = zip(CLAIMS, row.cells, strict=True)
        linked = [replace(cell, link=f"table_{TABLES[claim][0]}") for claim, cell in cells]
        reason = why_not_judged(run, results.protocol)
        rows.append(replace(row, cells=[*linked, Cell(f"no: {reason}" if reason else "yes")]))
    return replace(
        table,
        caption="Each verdict leads to the table of its numbers.",
        columns=[*table.columns, Column("papers", "Is it the paper's run?", numeric=False)],
        rows=rows,
        notes=[" ".join(note for verdict, note in LEGEND.items() if verdict in set(found.verdict))],
    )
