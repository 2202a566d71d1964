"""Figure 2: each group's FPR against the global one, and how far they stray from one line."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from faceparity.arrays import Bools, Floats
from faceparity.metrics.roc import InterpolatedRoc, Roc
from faceparity.report import style
from faceparity.report.faircal.fold_scores import FoldScores

GLOBAL_LIMIT, GROUP_LIMIT = 0.1, 0.18


def fpr_curves(scores: Floats, labels: Bools, groups: Mapping[str, Bools]) -> dict[str, Floats]:
    """For each point of each group's ROC, the global FPR at its threshold and the group's own."""
    overall, curves = InterpolatedRoc(Roc.of(scores, labels), capped=True), {}
    for name, rows in groups.items():
        own = InterpolatedRoc(Roc.of(scores[rows], labels[rows]), capped=True)
        if own.roc.impostors:
            curves[name] = np.stack([overall.fpr_at(own.thresholds), own.roc.fpr])
    return curves


def fit_line(curves: Mapping[str, Floats]) -> tuple[float, float, float]:
    """The slope, intercept and sum of squared residuals over the points below the limit."""
    x, y = np.hstack([np.empty((2, 0)), *curves.values()])
    x, y = x[x < GLOBAL_LIMIT], y[x < GLOBAL_LIMIT]
    slope, intercept = np.linalg.lstsq(np.c_[x, np.ones_like(x)], y)[0]
    return slope, intercept, ((y - slope * x - intercept) ** 2).sum() if len(x) else np.nan


def draw(fold: FoldScores) -> Figure:
    figure, panels = style.panels(len(fold.panels), 3, 2.2, sharey=True)
    top = GROUP_LIMIT
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        curves = fpr_curves(scores, fold.labels, fold.groups)
        for (name, (x, y)), look in zip(curves.items(), style.line_styles(), strict=False):
            shown = slice(np.count_nonzero(x < GLOBAL_LIMIT) + 1)
            axes.plot(x[shown], y[shown], label=name, **look)
            top = max(top, y[x < GLOBAL_LIMIT].max(initial=0))
        slope, intercept, sse = fit_line(curves)
        ends = np.array([0, GLOBAL_LIMIT])
        axes.plot(ends, slope * ends + intercept, color="black", linewidth=0.7, label="Fitted line")
        axes.axvline(0.05, color="0.6", linestyle="--", linewidth=0.7)
        axes.set(title=f"{title}: SSE {sse:.3f}", xlim=ends, xlabel="Global FPR")
        axes.set_xticks([0, 0.05, GLOBAL_LIMIT])
    panels[0].set_ylim(0, top)
    figure.supylabel("Group's FPR", fontsize=8)
    figure.suptitle(fold.title)
    style.legend_below(figure, 5)
    return figure
