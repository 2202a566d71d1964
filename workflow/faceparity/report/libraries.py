"""How far the libraries that the FairCal reproduction used move the results."""

import pandas as pd

from faceparity.report.results import KEYS, Results, run_title
from faceparity.report.tables import Row, Table, columns, metric_title, number, words

TITLES = {"betacal": "betacal", "pycave": "PyCave"}


def library_differences(results: Results) -> pd.DataFrame:
    """For each method and library, the mean in summary.csv that differs most, in points."""
    metric = ["attribute", "metric"]
    defaults = results.summary()[[*KEYS, *metric, "mean"]].rename(columns={"mean": "default"})
    others = results.summary("library").query("library != ''").rename(columns={"mean": "value"})
    both = others.merge(defaults, on=[*KEYS, *metric])
    both = both.assign(difference=both.value - both.default).dropna(subset="difference")
    largest = both.difference.abs().groupby([both[key] for key in (*KEYS, "library")]).idxmax()
    return both.loc[sorted(largest), [*KEYS, "library", *metric, "default", "value", "difference"]]


def libraries_table(results: Results) -> Table:
    runs = {(run["dataset"], run["model"]): run for run in results.runs}
    rows = []
    for row in library_differences(results).fillna({"attribute": ""}).itertuples():
        metric = metric_title(row.metric) + (f", by {row.attribute}" if row.attribute else "")
        label = f"{results.about['methods'][row.method]} on {TITLES[row.library]}"
        cells = [words(metric), *map(number, (row.default, row.value, row.difference))]
        rows.append(Row(run_title(runs[row.dataset, row.model]), label, cells))
    headings = columns("Metric", numeric=False) + columns("Default", "Library", "Difference")
    caption = "The largest difference from the defaults in any mean over folds, in points."
    notes = []
    if results.about["lacks_pycave"]:
        notes.append("PyCave was not run. It needs conda, and `--sdm conda` on the command line.")
    return Table("The paper's libraries.", caption, headings, rows, notes)
