"""Figure 2: each group's FPR against the global one, and how far they stray from one line."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from faceparity.arrays import Bools, Floats
from faceparity.metrics.roc import InterpolatedRoc, Roc
from faceparity.report import style
from faceparity.report.faircal.fold_scores import FoldScores

GLOBAL_LIMIT, GROUP_LIMIT = 0.1, 0.18
MARKERS = "os^vDPX*"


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
    figure, panels = style.panels(len(fold.panels), 3, 2.4, sharey=True)
    top, findings = GROUP_LIMIT, []
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        curves = fpr_curves(scores, fold.labels, fold.groups)
        looks = zip(fold.groups, style.line_styles(), cycle(MARKERS))
        for name, look, marker in looks:
            if name in curves:
                x, y = curves[name]
                shown = 100 * curves[name][:, : np.count_nonzero(x < GLOBAL_LIMIT) + 1]
                axes.plot(*shown, label=name, marker=marker, markevery=0.2, markersize=3.5, **look)
                top = max(top, y[x < GLOBAL_LIMIT].max(initial=0))
        slope, intercept, sse = fit_line(curves)
        ends = np.array([0, GLOBAL_LIMIT])
        line = 100 * ends, 100 * (slope * ends + intercept)
        axes.plot(*line, color="black", linewidth=0.7, label="Line fitted to all groups")
        axes.axvline(5, color="0.6", linestyle="--", linewidth=0.7)
        axes.set(title=f"{title}: SSE {sse:.3f}", xlim=100 * ends)
        axes.set(xlabel="FPR over all pairs (%)", ylabel="FPR in the group (%)")
        axes.tick_params(labelleft=True)
        findings.append(f"{title} {sse:.3f}")
    panels[0].set_ylim(0, 100 * top)
    figure.suptitle(fold.title)
    style.legend_below(figure, 5 if max(map(len, fold.groups), default=0) < 16 else 3)
    figure.set_label(
        f"The false positive rates of {', '.join(fold.groups)} against the global one, up to 10%. "
        f"The smaller the SSE, the closer the groups' curves: {'; '.join(findings)}."
    )
    return figure
