"""FairCal's Figures 1 to 5."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter1d

from faceparity.arrays import Bools, Floats
from faceparity.faces.images import Unreadable, load_row
from faceparity.metrics.pairs import attributes_of, pair_groups
from faceparity.metrics.predictions import Predictions
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc
from faceparity.report import style
from faceparity.report.results import Results, run_title
from faceparity.report.tables import metric_title

# One test fold's scores under each method, as Figures 1 and 2 show them.

RAW = "Cosine"


def nearest_fold(folds: Collection[int], wanted: int) -> int:
    return int(min(folds, key=lambda fold: abs(fold - wanted)))


@dataclass(frozen=True)
class FoldScores:
    title: str
    labels: Bools
    attribute: str
    """The one whose groups are shown, or "" if the data has none."""
    groups: dict[str, Bools]
    panels: dict[str, Floats]
    """The cosine, and then each method's probability."""

    @classmethod
    def of(
        cls, subject: str, scored: pd.DataFrame, methods: Mapping[str, Predictions], wanted: int
    ) -> Self:
        """For methods by their titles, in the fold nearest the wanted one."""
        tested = scored[scored.tested]
        fold = nearest_fold(tested.fold.unique(), wanted)
        rows = (tested.fold == fold).to_numpy()
        panels = {RAW: tested.score.to_numpy()[rows]}
        for title, held_out in methods.items():
            if held_out.variants:
                panels[title] = held_out.of().probability[rows]
        groups = {"all": np.ones(rows.sum(), bool)}
        if attribute := next(iter(attributes_of(tested)), ""):
            codes, names = pair_groups(tested[rows], attribute)
            groups = {name: codes == code for code, name in enumerate(names) if code in codes}
        labels = tested.label.to_numpy()[rows]
        return cls(f"{subject}, fold {fold}", labels, attribute, groups, panels)


# Figure 1: each group's genuine and impostor scores, and the thresholds for an FPR of 5%.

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


def draw_violins(fold: FoldScores) -> Figure:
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


# Figure 2: each group's FPR against the global one, and how far they stray from one line.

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


def draw_group_curves(fold: FoldScores) -> Figure:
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


# Figures 3 and 4: the images in the first five clusters.

CLUSTERS, SIDE, TILE = 5, 10, 64


def _sheet(images: pd.DataFrame) -> Image.Image:
    sheet = Image.new("RGB", (SIDE * TILE,) * 2, "#eeeeee")
    for place, row in enumerate(images.head(SIDE**2).itertuples()):
        image = load_row(row)
        if not isinstance(image, Unreadable):
            sheet.paste(
                ImageOps.fit(image, (TILE, TILE)), (place % SIDE * TILE, place // SIDE * TILE)
            )
    return sheet


def draw_montage(
    subject: str,
    wanted_fold: int,
    *,
    clusters: pd.DataFrame,
    scored: pd.DataFrame,
    images: pd.DataFrame,
    locations: pd.DataFrame,
) -> Figure:
    fold = nearest_fold([int(name) for name in clusters], wanted_fold)
    images = images[["image"]].assign(cluster=clusters[str(fold)])
    used = images[images.index.isin(scored["first"]) | images.index.isin(scored["second"])]
    located = used.merge(locations).sort_values("image")
    first = list(located.groupby("cluster"))[:CLUSTERS]
    figure, panels = style.panels(len(first), 3, 2.45)
    for axes, (cluster, members) in zip(panels, first, strict=True):
        axes.imshow(_sheet(members))
        axes.set_title(f"Cluster {cluster + 1}: {len(members):,} images")
        axes.set_axis_off()
    figure.suptitle(f"{subject}, fold {fold}")
    sizes = "; ".join(axes.get_title() for axes in panels)
    figure.set_label(f"A grid of up to {SIDE**2} faces from each of these clusters. {sizes}.")
    return figure


# Figure 5: accuracy against the number of clusters.

METRICS = ("auroc", "tpr@0.01", "tpr@0.001")
DESCRIBED = "tpr@0.001"
"""The metric whose values the text alternative gives."""
SWEEP_MARKERS = {"faircal": "o", "faircal-gmm": "s"}


def draw_sweep(results: Results) -> Figure:
    summary = results.summary("clusters").sort_values("clusters")
    summary = summary[summary.metric.isin(METRICS) & summary.method.isin(SWEEP_MARKERS)]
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
        for (method, marker), look in zip(SWEEP_MARKERS.items(), style.line_styles(), strict=False):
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
