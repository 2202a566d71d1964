"""The page's comparison of a run's numbers with the paper's."""

from collections.abc import Mapping

import pandas as pd
from markupsafe import Markup

from faceparity.report.faircal.published import (
    SOURCE_NOTES,
    SOURCE_OF_PROTOCOL,
    SOURCES,
    is_stand_in,
    paper_title,
    printed_pairs,
    why_not_judged,
)
from faceparity.report.page import bullets, paragraph
from faceparity.report.render import as_frame
from faceparity.report.results import Results, run_title
from faceparity.report.table import Row, Table, columns, number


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
