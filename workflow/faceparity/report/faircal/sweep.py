"""Figure 5: accuracy against the number of clusters."""

from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from faceparity.report import style
from faceparity.report.metric_names import metric_title
from faceparity.report.results import Results, run_title

METRICS = ("auroc", "tpr@0.01", "tpr@0.001")
DESCRIBED = "tpr@0.001"
"""The metric whose values the text alternative gives."""
MARKERS = {"faircal": "o", "faircal-gmm": "s"}


def draw(results: Results) -> Figure:
    summary = results.summary("clusters").sort_values("clusters")
    summary = summary[summary.metric.isin(METRICS) & summary.method.isin(MARKERS)]
    by_run = dict(iter(summary.groupby(["dataset", "model"])))
    # Every run has the study's own K, and only some are swept.
    swept = {key for key, rows in by_run.items() if rows.clusters.nunique() > 1}
    runs = [run for run in results.runs if (run["dataset"], run["model"]) in swept]
    if not runs:
        return style.notice("No data: the sweep needs BFW on disk, FairCal, and values in `sweep`.")
    figure, panels = style.panels(len(runs) * len(METRICS), len(METRICS), 2.2)
    findings = []
    for axes, (run, metric) in zip(panels, product(runs, METRICS), strict=True):
        own = by_run[run["dataset"], run["model"]]
        for (method, marker), look in zip(MARKERS.items(), style.line_styles(), strict=False):
            rows = own[(own.metric == metric) & (own.method == method)].dropna(subset="mean")
            if rows.empty:
                continue
            mean, title = rows["mean"], results.about["methods"][method]
            axes.plot(rows.clusters, mean, marker=marker, markersize=3.5, label=title, **look)
            band = mean - rows.sd, mean + rows.sd
            axes.fill_between(rows.clusters, *band, color=look["color"], alpha=0.18, linewidth=0)
            if metric == DESCRIBED:
                findings.append(f"{run_title(run)}, {title}: {_course(rows)}.")
        axes.set(xlabel="Number of clusters, K", ylabel=f"{metric_title(metric)} (%)")
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        if metric == METRICS[1]:
            axes.set_title(run_title(run))
    style.legend_below(figure)
    figure.set_label(
        f"AUROC and two true positive rates against K. {metric_title(DESCRIBED)} is as follows. "
        + " ".join(findings)
    )
    return figure


def _course(rows: pd.DataFrame) -> str:
    """A curve in words: its two ends, and its highest point."""
    places = sorted({0, int(rows["mean"].argmax()), len(rows) - 1})
    points = rows.iloc[places]
    return ", ".join(f"{point.mean:.1f}% at K = {point.clusters}" for point in points.itertuples())
