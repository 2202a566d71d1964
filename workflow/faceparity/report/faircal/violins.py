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
OWN_THRESHOLD = "Threshold for an FPR of 5% in the group"
GLOBAL_THRESHOLD = "Threshold for an FPR of 5% over all pairs"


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
    figure, panels = style.panels(len(fold.panels), 2 if crowded else 3, 2.6)
    sides = (
        ("Impostor pairs (left half)", ~fold.labels, -1, style.ORANGE),
        ("Genuine pairs (right half)", fold.labels, 1, style.SKY),
    )
    largest = max(((rows & s[1]).sum() for rows in fold.groups.values() for s in sides), default=1)
    slanted = crowded or sum(map(len, fold.groups)) > 20
    look: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    findings = []
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        own = [nearest_threshold(scores[rows], fold.labels[rows]) for rows in fold.groups.values()]
        for place, rows in enumerate(fold.groups.values()):
            for label, kind, sign, colour in sides:
                if count := (rows & kind).sum():
                    width = sign * HALF_WIDTH * count / largest
                    _half_violin(axes, scores[rows & kind], place, width, color=colour, label=label)
            span = [place - HALF_WIDTH, place + HALF_WIDTH]
            axes.plot(span, [own[place]] * 2, color="#B2182B", linewidth=2, label=OWN_THRESHOLD)
        overall = nearest_threshold(scores, fold.labels)
        axes.axhline(overall, color="black", linewidth=0.9, dashes=(5, 2), label=GLOBAL_THRESHOLD)
        axes.set_xticks(range(len(fold.groups)), list(fold.groups), **(look if slanted else {}))
        axes.set(title=title, xlabel=f"Group, by {fold.attribute}" if fold.attribute else "Group")
        axes.set_ylabel("Cosine similarity" if title == RAW else "Probability of a match")
        if known := [threshold for threshold in own if not np.isnan(threshold)]:
            findings.append(f"{title}, {min(known):.3f} to {max(known):.3f} against {overall:.3f}")
    figure.suptitle(fold.title)
    style.legend_below(figure, 2)
    figure.set_label(
        f"Violins of the impostor and genuine scores of {', '.join(fold.groups)}. The groups' "
        f"thresholds for an FPR of 5%, against the global one: {'; '.join(findings)}."
    )
    return figure
