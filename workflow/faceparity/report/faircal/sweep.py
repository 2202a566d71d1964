"""Figure 5: accuracy against the number of clusters."""

from matplotlib.figure import Figure

from faceparity.report import style
from faceparity.report.metric_names import metric_title
from faceparity.report.results import Results, run_title

METRICS = ("auroc", "tpr@0.01", "tpr@0.001")


def draw(results: Results) -> Figure:
    summary = results.summary("clusters").sort_values("clusters")
    curves = dict(iter(summary.groupby(["dataset", "model", "metric", "method"])))
    swept = {key[:2] for key, rows in curves.items() if len(rows) > 1}
    runs = [run for run in results.runs if (run["dataset"], run["model"]) in swept]
    if not runs:
        return style.notice("No data: the sweep needs BFW on disk, FairCal, and values in `sweep`.")
    figure, panels = style.panels(len(runs) * len(METRICS), len(METRICS), 2.0)
    places = ((run, metric) for run in runs for metric in METRICS)
    for axes, (run, metric) in zip(panels, places, strict=True):
        for method, look in zip(("faircal", "faircal-gmm"), style.line_styles(), strict=False):
            rows = curves.get((run["dataset"], run["model"], metric, method))
            if rows is not None:
                mean, title = rows["mean"], results.about["methods"][method]
                axes.plot(rows.clusters, mean, marker="o", markersize=2.5, label=title, **look)
                band = mean - rows.sd, mean + rows.sd
                axes.fill_between(
                    rows.clusters, *band, color=look["color"], alpha=0.18, linewidth=0
                )
        axes.set(xlabel="Clusters, K", ylabel=f"{metric_title(metric)} (%)")
        if metric == METRICS[1]:
            axes.set_title(run_title(run))
    style.legend_below(figure)
    return figure
