"""A FairCal study's report: its page, the terminal's lines, and the paper's Figures 1 to 5."""

import math
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit

from faceparity.arrays import Bools, Floats
from faceparity.auditing.audit import Audit
from faceparity.auditing.folds import FoldMetrics
from faceparity.config.registry import method_titles
from faceparity.config.studies import FAIRCALS, PAPER_RUNS, Run, paper_title
from faceparity.data.splits import images_in
from faceparity.faces.images import Unreadable, load_row
from faceparity.metrics.pairs import ScoredPairs, pair_groups
from faceparity.metrics.predictions import Predictions
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc
from faceparity.report import faircal_tables as paper
from faceparity.report import fold_tables, style
from faceparity.report import rendering as page
from faceparity.report.audit import page as audit_page
from faceparity.report.audit import words
from faceparity.report.fold_tables import metric_title
from faceparity.report.rendering import Content, bullets, distinct, link, listed, table_block
from faceparity.report.typesetting import save_table

ABOUT = (
    "FairCal (Salvador et al., 2022) turns a face model's scores into probabilities, separately "
    "for each cluster of similar faces. This study follows its reproduction by Don et al. (2023). "
    "A run is one model on one data set, and a difference is clear if its 95% interval excludes "
    "zero in some measure."
)
Tested = Mapping[tuple[str, str], int]
"""By data set and model, the pairs in the test folds."""

RAW = "Raw score"
TARGET = 0.05
"""The FPR whose thresholds Figure 1 shows."""
BINS, HALF_WIDTH = 256, 0.45
FEW_GENUINE = 0.1
"""Below this share of the pairs, the genuine ones would vanish and every threshold lie at 0."""
OWN_THRESHOLD = "Threshold for an FPR of 5% in the group"
GLOBAL_THRESHOLD = "Threshold for an FPR of 5% over all pairs"
GLOBAL_LIMIT, GROUP_LIMIT = 0.1, 0.18
"""Of Figure 2's axes."""
CLUSTERS, SIDE, TILE = 5, 10, 64
"""A montage's clusters, its faces in a row, and their size in pixels."""
SWEEP_METRICS = ("auroc", "tpr@0.01", "tpr@0.001")
TITLE_WIDTH = 26


def write_paper(
    audit: Audit, figures: dict[str, Figure], seconds: paper.Seconds, tested: Tested, folder: Path
) -> str:
    """Writes the paper's tables and figures into the folder, and gives the study's page."""
    metrics, plan = audit.metrics, audit.plan
    tables = paper.paper_tables(metrics, seconds).values()
    for table in tables:
        save_table(folder, plan.name, table.data, *table.shown)
    stand_in, figures = paper.stand_in_note(plan), figures | {"figure_5": draw_sweep(metrics)}
    for figure in figures.values():
        if stand_in and figure.axes:
            figure.suptitle(f"{figure.get_suptitle()} (a stand-in for the paper's data)")
    claims, evidence = fold_tables.verdict_tables(metrics)
    shown: dict[str, Content] = {
        "Verdicts": [claims],
        "What was run": [bullets(_runs(metrics, tested))],
        audit_page.WARNINGS: [bullets(words.warnings(audit))],
        "Tables": [table_block(part) for table in tables for part in table.shown],
        "Figures": [style.publish_figure(f, folder, "faircal", n) for n, f in figures.items()],
    }
    folded: dict[str, Content] = {
        "The evidence for each claim": [evidence],
        "Audit": audit_page.in_brief(audit) if plan.settings.limits else [],
        **{heading: [table] for heading, table in fold_tables.closing_tables(metrics).items()},
        "Provenance": audit_page.provenance(audit),
    }
    title = f"FairCal: {plan.name} ({metrics.protocol} protocol)"
    banners = [*audit_page.banners(audit), stand_in]
    return page.render_page(title, banners, shown | folded, _opening(metrics), folded)


def terminal_lines(metrics: FoldMetrics) -> list[str]:
    """What any calibration study found: of FairCal if it is the paper's, and of own methods."""
    runs, is_paper = _counted_runs(metrics), metrics.plan.settings.kind == "faircal"
    claims = [c for c in metrics.claims if is_paper or c.method in metrics.own_methods]
    lines = [f"{claim.title}: {fold_tables.finding(metrics, claim, runs)}" for claim in claims]
    heading = f"{metrics.plan.name}{' (synthetic)' if runs[0].synthetic else ''}:"
    if is_paper:
        heading += f" what was found about FairCal. {_scope(metrics)}"
        lines += _ticks(metrics)
    return [heading, *(f"  {line}" for line in lines)] if lines else []


def _opening(metrics: FoldMetrics) -> Content:
    runs, findings = _counted_runs(metrics), []
    for claim in metrics.claims:
        text = fold_tables.finding(metrics, claim, runs)
        anchors = distinct(fold_tables.evidence_anchor(metrics, claim, run) for run in runs)
        title = link(claim.title, anchors[0]) if anchors else claim.title
        findings.append(Markup("<strong>{}:</strong> {}").format(title, text))
    lead = Markup("<p><strong>What was found.</strong> {}</p>").format(_scope(metrics))
    return [lead, bullets([*findings, *_ticks(metrics)]), ABOUT]


def _counted_runs(metrics: FoldMetrics) -> list[Run]:
    runs = metrics.plan.available_runs
    return [run for run in runs if not run.synthetic] or runs


def _judged_runs(metrics: FoldMetrics) -> list[Run]:
    return [run for run in metrics.plan.runs if not paper.why_not_judged(metrics, run)]


def _ticks(metrics: FoldMetrics) -> list[str]:
    return [paper.count_ticks(metrics, run) for run in _judged_runs(metrics)]


def _scope(metrics: FoldMetrics) -> str:
    """How far the findings bear on the paper."""
    counted, judged = _counted_runs(metrics), _judged_runs(metrics)
    if counted[0].synthetic:
        return "The data is synthetic, so nothing about the paper follows."
    repeated = set(map(paper_title, judged))
    lacking = [title for title in PAPER_RUNS.values() if title not in repeated]
    text = "All four of the paper's runs were repeated, with its data, weights and settings."
    if not judged:
        text = "No run is known to match the paper, so this neither confirms nor refutes it."
    elif lacking:
        text = f"Only part of the paper was repeated. Nothing follows for {'; '.join(lacking)}."
    if 0 < len(judged) < len(counted):
        text += " The findings include runs that are not the paper's."
    return text + (" The synthetic runs are not counted." if metrics.is_synthetic else "")


def _runs(metrics: FoldMetrics, tested: Tested) -> Iterator[str]:
    for run in metrics.plan.runs:
        if not run.available:
            yield f"{run.dataset} is not on disk, so {run.model_title} was not run on it."
            continue
        account = metrics.measures[run.key].account
        groups = [f"{name} ({count} groups)" for name, count in account.groups.items()]
        line = f"{run.title}: {tested[run.key]:,} of the {account.pairs:,} pairs were tested, in "
        line += f"{account.folds} folds, by {listed(groups or ['no groups'])}. "
        line += paper.kept_pairs(metrics, run)
        if why := paper.why_not_judged(metrics, run):
            line += f" It is not judged against the paper, as {why}."
        yield line


@dataclass(frozen=True)
class FoldScores:
    """One test fold's pairs under each method, for Figures 1 and 2."""

    fold: int
    labels: Bools
    attribute: str
    """The one whose groups are shown, or "" if the data has none."""
    groups: dict[str, Bools]
    panels: dict[str, Floats]
    """The raw score, and then each method's probability."""

    @classmethod
    def of(cls, fold: int, scored: ScoredPairs, methods: Mapping[str, Predictions]) -> Self:
        """The tested fold nearest to `fold`."""
        tested = scored.only_tested().pairs
        fold = _nearest(tested.fold.unique(), fold)
        rows = (tested.fold == fold).to_numpy()
        pairs = tested[rows]
        panels = {RAW: pairs.score.to_numpy()}
        for method, title in method_titles(methods).items():
            if methods[method].variants:
                panels[title] = methods[method].of().probability[rows]
        attribute = next(iter(scored.attributes), "")
        groups = {"all": np.ones(len(pairs), bool)}
        if attribute:
            codes, names = pair_groups(pairs, attribute)
            groups = {name: codes == code for code, name in enumerate(names) if code in codes}
        return cls(fold, pairs.label.to_numpy(), attribute, groups, panels)


def _nearest(folds: Collection[int], wanted: int) -> int:
    return int(min(folds, key=lambda fold: abs(fold - wanted)))


def nearest_threshold(scores: Floats, labels: Bools) -> float:
    """The threshold of the first ROC point whose FPR is nearest the target."""
    roc = Roc.of(scores, labels)
    if not roc.impostors:
        return NAN
    return float(InterpolatedRoc(roc, capped=True).thresholds[np.abs(roc.fpr - TARGET).argmin()])


def _log_odds(probabilities: Floats) -> Floats:
    return np.asarray(logit(np.clip(probabilities, 1e-12, 1 - 1e-12)))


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
    """Figure 1: each group's genuine and impostor scores, and the thresholds for an FPR of 5%."""
    figure, panels = style.panels(len(fold.panels), 2 if len(fold.groups) > 5 else 3, 2.7)
    impostors = "Impostor pairs (left half)", ~fold.labels, -1, style.ORANGE
    genuine = "Genuine pairs (right half)", fold.labels, 1, style.SKY
    names = [f"{name} ({rows.sum():,})" for name, rows in fold.groups.items()]
    xlabel = f"Group, by {fold.attribute} (pairs)" if fold.attribute else "Group (pairs)"
    look: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        is_log = fold.labels.mean() < FEW_GENUINE and title != RAW
        scale: Callable[[Any], Any] = _log_odds if is_log else np.asarray
        measure = "Log-odds of a match" if is_log else "Probability of a match"
        axes.set_ylabel("Similarity" if title == RAW else measure)
        for place, rows in enumerate(fold.groups.values()):
            for label, kind, sign, colour in (impostors, genuine):
                if (rows & kind).any():
                    half = scale(scores[rows & kind])
                    _half_violin(axes, half, place, sign * HALF_WIDTH, color=colour, label=label)
            threshold = scale(nearest_threshold(scores[rows], fold.labels[rows]))
            span = [place - HALF_WIDTH, place + HALF_WIDTH]
            axes.plot(span, [threshold] * 2, color="#B2182B", linewidth=2, label=OWN_THRESHOLD)
        overall = scale(nearest_threshold(scores, fold.labels))
        axes.axhline(overall, color="black", linewidth=0.9, dashes=(5, 2), label=GLOBAL_THRESHOLD)
        axes.set_xticks(range(len(fold.groups)), names, **look)
        axes.set(title=textwrap.fill(title, TITLE_WIDTH), xlabel=xlabel)
    figure.suptitle(f"fold {fold.fold}")
    return style.legend_below(figure, 2)


def fpr_curves(scores: Floats, labels: Bools, groups: Mapping[str, Bools]) -> dict[str, Floats]:
    """For each point of each group's ROC, the global FPR at its threshold and the group's own."""
    overall = InterpolatedRoc(Roc.of(scores, labels), capped=True)
    curves = {}
    for name, rows in groups.items():
        group = InterpolatedRoc(Roc.of(scores[rows], labels[rows]), capped=True)
        if group.roc.impostors:
            curves[name] = np.stack([overall.fpr_at(group.thresholds), group.roc.fpr])
    return curves


def fit_line(curves: Mapping[str, Floats]) -> tuple[float, float, float]:
    """The slope, intercept and sum of squared residuals over the points below the limit."""
    x, y = np.hstack([np.empty((2, 0)), *curves.values()])
    x, y = x[x < GLOBAL_LIMIT], y[x < GLOBAL_LIMIT]
    slope, intercept = np.linalg.lstsq(np.c_[x, np.ones_like(x)], y)[0]
    return slope, intercept, ((y - slope * x - intercept) ** 2).sum() if len(x) else np.nan


def draw_group_curves(fold: FoldScores) -> Figure:
    """Figure 2: each group's FPR against the global one, and how far they stray from one line."""
    figure, panels = style.panels(len(fold.panels), 3, 2.4, sharey=True)
    top = GROUP_LIMIT
    for axes, (title, scores) in zip(panels, fold.panels.items(), strict=True):
        curves = fpr_curves(scores, fold.labels, fold.groups)
        for name, look in zip(fold.groups, style.marked_lines(), strict=False):
            if name in curves:
                x, y = curves[name]
                shown = 100 * curves[name][:, : np.count_nonzero(x < GLOBAL_LIMIT) + 1]
                axes.plot(*shown, label=name, markevery=0.2, **look)
                top = max(top, y[x < GLOBAL_LIMIT].max(initial=0))
        slope, intercept, sse = fit_line(curves)
        ends = np.array([0, GLOBAL_LIMIT])
        line = 100 * ends, 100 * (slope * ends + intercept)
        axes.plot(*line, color="black", linewidth=0.7, label="Line fitted to all groups")
        axes.axvline(5, color="0.6", linestyle="--", linewidth=0.7)
        axes.set(title=f"{textwrap.fill(title, TITLE_WIDTH)}\nSSE {sse:.3f}", xlim=100 * ends)
        axes.set(xlabel="FPR over all pairs (%)", ylabel="FPR in the group (%)")
        axes.tick_params(labelleft=True)
    panels[0].set_ylim(0, 100 * top)
    figure.suptitle(f"fold {fold.fold}")
    return style.legend_below(figure, 5 if max(map(len, fold.groups), default=0) < 16 else 3)


def draw_montage(
    fold: int, scored: ScoredPairs, clusters: pd.DataFrame, places: pd.DataFrame
) -> Figure:
    """Figures 3 and 4: the first five clusters' images, in the tested fold nearest to `fold`."""
    fold = _nearest([int(name) for name in clusters], fold)  # a column for each fold
    images = scored.images[["image"]].assign(cluster=clusters[str(fold)])
    used = images[images_in(scored.pairs, len(images))].merge(places).sort_values("image")
    first = list(used.groupby("cluster"))[:CLUSTERS]
    rows = min(SIDE, math.ceil(max(len(members) for _, members in first) / SIDE))
    figure, panels = style.panels(len(first), 3, 0.25 + 0.22 * rows)
    for axes, (cluster, members) in zip(panels, first, strict=True):
        sheet = Image.new("RGB", (SIDE * TILE, rows * TILE), "#eeeeee")
        for place, image in enumerate(map(load_row, members.head(SIDE**2).itertuples())):
            if not isinstance(image, Unreadable):
                corner = place % SIDE * TILE, place // SIDE * TILE
                sheet.paste(ImageOps.fit(image, (TILE, TILE)), corner)
        axes.imshow(sheet)
        axes.set_title(f"Cluster {cluster + 1}: {len(members):,} images")
        axes.set_axis_off()
    figure.suptitle(f"fold {fold}")
    return figure


def draw_sweep(metrics: FoldMetrics) -> Figure:
    """Figure 5: accuracy against the number of clusters."""
    summary = metrics.summary("clusters").sort_values("clusters")
    summary = summary[summary.metric.isin(SWEEP_METRICS)]
    # Every run has the study's own K, and only some are swept.
    swept = dict(iter(summary.groupby(["dataset", "model"])))
    runs = [r for r in metrics.plan.runs if r.key in swept and swept[r.key].clusters.nunique() > 1]
    if not runs:
        lacks = "No data: the sweep needs FairCal, values in `sweep`, and its data set on disk."
        return style.notice(lacks)
    figure, panels = style.panels(len(runs) * len(SWEEP_METRICS), len(SWEEP_METRICS), 2.2)
    for axes, (run, metric) in zip(panels, product(runs, SWEEP_METRICS), strict=True):
        points = swept[run.key].dropna(subset="mean")
        methods = [*FAIRCALS, *metrics.own_methods]
        for method, look in zip(methods, style.marked_lines(), strict=False):
            rows = points[(points.metric == metric) & (points.method == method)]
            if len(rows):
                axes.plot(rows.clusters, rows["mean"], label=metrics.method_titles[method], **look)
                spread = axes.fill_between if len(rows) > 1 else axes.vlines
                band = rows["mean"] - rows.sd, rows["mean"] + rows.sd
                spread(rows.clusters, *band, color=look["color"], alpha=0.2 if len(rows) > 1 else 1)
        axes.set(xlabel="Number of clusters, K", ylabel=f"{metric_title(metric)} (%)")
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.set_title(run.title if metric == SWEEP_METRICS[1] else "")
    figure.suptitle("Accuracy against K")
    return style.legend_below(figure)
