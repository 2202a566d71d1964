"""The page's comparison of a run with the paper."""

from collections.abc import Mapping

import pandas as pd
from markupsafe import Markup

from faceparity.report.faircal.published import SOURCES, printed_pairs, why_not_judged
from faceparity.report.page import (
    bullets,
    paragraph,
)
from faceparity.report.render import as_frame
from faceparity.report.results import Results, run_title
from faceparity.report.table import Row, Table, columns, number


def reproduction(results: Results, paper: Mapping[str, Table]) -> list[Markup]:
    """Counts each printed value once: Tables 5 to 7 repeat Tables 2 to 4."""
    parts = []
    for place in range(2, 11):
        table = as_frame(paper[f"table_{place}"])
        keys = list(table.filter(regex="^(dataset|model|method|global_.*)$"))
        judged = table.melt(keys, list(table.filter(like="_verdict")))
        parts.append(judged.assign(table=place - 3 if place in (5, 6, 7) else place))
    marks = pd.concat(parts).query("value != ''").drop_duplicates()
    lines = []
    for run in results.runs:
        own = marks[(marks.dataset == run["dataset"]) & (marks.model == run["model"])].value
        reason = why_not_judged(run, results.protocol)
        outcome = f"{(own == 'reproduced').sum()} of {len(own)} judged values are reproduced"
        lines.append(f"{run_title(run)}: {f'not judged, as {reason}' if reason else outcome}.")
    return [paragraph("Against the values that the paper prints:"), bullets(lines)]


def pair_counts(results: Results) -> Table:
    rows = [
        Row("", run_title(run), [number(n, digits=0) for n in counts])
        for run in results.runs
        if (counts := [*(printed_pairs(run, source) for source in SOURCES), run.get("kept_pairs")])
    ]
    headings = columns(*SOURCES.values(), "This run")
    return Table("Pairs left after preprocessing.", "", headings, rows, stub="Data set, model")
