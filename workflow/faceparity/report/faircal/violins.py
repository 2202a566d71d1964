"""Figure 1: each group's genuine and impostor scores, and the thresholds for an FPR of 5%."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from faceparity.arrays import Bools, Floats
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc
from faceparity.report import style
from faceparity.report.faircal.fold_scores import RAW, FoldScores

TARGET = 0.05
BINS = 256
HALF_WIDTH = 0.45


def nearest_threshold(scores: Floats, labels: Bools) -> float:
    """That of the first ROC point whose FPR is nearest the target."""
    roc = Roc.of(scores, labels)
    if not roc.impostors:
        return NAN
    return float(InterpolatedRoc(roc, capped=True).thresholds[np.abs(roc.fpr - TARGET).argmin()])


def _half_violin(axes: Axes, scores: Floats, place: int, width: float, **look: Any) -> None:
    """A binned kernel density with Scott's bandwidth, cut at the range of the scores."""
    span = max(float(np.ptp(scores)), 1e-3)
    counts, edges = np.histogram(scores, BINS, (scores.min(), scores.min() + span))
    bandwidth = max(scores.std() * len(scores) ** -0.2 / span * BINS, 1)
    density = gaussian_filter1d(counts.astype(float), bandwidth, mode="constant")
    heights, reach = (edges[1:] + edges[:-1]) / 2, width * density / density.max()
    axes.fill_betweenx(heights, place, place + reach, linewidth=0.4, alpha=0.75, **look)
    quartiles = np.quantile(scores, [0.25, 0.5, 0.75])
    ends = place + np.interp(quartiles, heights, reach)
    for quartile, end, dashes in zip(quartiles, ends, (":", "--", ":"), strict=True):
        axes.plot([place, end], [quartile] * 2, dashes, color="0.15", linewidth=0.5)


def draw(fold: FoldScores) -> Figure:
    crowded = len(fold.groups) > 5
    figure, panels = style.panels(len(fold.panels), 2 if crowded else 3, 2.3)
    sides = (("Impostor", ~fold.labels, -1, style.ORANGE), ("Genuine", fold.labels, 1, style.SKY))
    largest = max(((rows & s[1]).sum() for rows in fold.groups.values() for s in sides), default=1)
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        for place, rows in enumerate(fold.groups.values()):
            for label, kind, sign, colour in sides:
                if count := (rows & kind).sum():
                    width = sign * HALF_WIDTH * count / largest
                    _half_violin(axes, scores[rows & kind], place, width, color=colour, label=label)
            own = [nearest_threshold(scores[rows], fold.labels[rows])] * 2
            span = [place - HALF_WIDTH, place + HALF_WIDTH]
            axes.plot(span, own, color="#B2182B", linewidth=1.6, label="Group's FPR is 5%")
        overall = nearest_threshold(scores, fold.labels)
        axes.axhline(overall, color="black", linewidth=0.9, label="Global FPR is 5%")
        slanted = crowded or max(map(len, fold.groups), default=0) > 6
        look: dict[str, Any] = (
            {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        )
        axes.set_xticks(range(len(fold.groups)), list(fold.groups), **look)
        axes.set(title=title, ylabel="Cosine similarity" if title == RAW else "Probability")
    figure.suptitle(fold.title)
    style.legend_below(figure)
    return figure
