"""Figures 4 and 8, and the supplement's 1 and 2."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from faceparity.faces.align import TEMPLATE_SIZE
from faceparity.report import style
from faceparity.report.debface.findings import TITLES


def group_aucs(aucs: pd.DataFrame, attributes: list[str]) -> Figure:
    widths = [max(2, aucs[attribute].nunique()) for attribute in attributes]
    figure, panels = style.panels(len(attributes), 3, 2.2, sharey=True, width_ratios=widths)
    for axes, attribute in zip(panels, attributes, strict=True):
        models = aucs[aucs.scope == attribute].groupby("model")
        for (model, rows), colour, marker in zip(models, style.COLOURS, "os", strict=False):
            axes.plot(
                rows[attribute].tolist(),
                rows.auc,
                marker,
                color=colour,
                label=TITLES[model],
                alpha=0.85,
            )
        axes.set_title(attribute.capitalize())
        axes.margins(x=0.15)
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("AUC (%)")
    style.legend_below(figure)
    return figure


def reconstructions(rows: pd.DataFrame) -> Figure:
    first = {"original": 0, "identity": 1}
    rows = rows.sort_values("block", key=lambda blocks: blocks.map(first).fillna(2), kind="stable")
    strips = [
        np.frombuffer(pixels, np.uint8).reshape(TEMPLATE_SIZE, -1, 3) for pixels in rows.pixels
    ]
    figure, (axes,) = style.panels(1, 1, 0.75 * len(rows))
    axes.imshow(np.vstack(strips))
    names = [
        f"{TITLES[m]}: {b}" if m else "Original"
        for m, b in zip(rows.model, rows.block, strict=True)
    ]
    axes.set_yticks((np.arange(len(rows)) + 0.5) * TEMPLATE_SIZE, names)
    axes.tick_params(length=0, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def labellers(reports: dict[str, pd.DataFrame]) -> Figure:
    widths = [len(classes) for classes in reports.values()]
    figure, panels = style.panels(len(reports), 3, 2.0, sharey=True, width_ratios=widths)
    for axes, (attribute, classes) in zip(panels, reports.items(), strict=True):
        axes.bar(classes["class"], 100 * classes.right / classes.testing, 0.6, color=style.BLUE)
        if tested := classes.testing.sum():
            axes.axhline(100 * classes.right.sum() / tested, color=style.RED, linestyle="--")
        axes.set(title=f"{attribute.capitalize()}: {tested:,} images", ylim=(0, 102))
    panels[0].set_ylabel("Accuracy (%)")
    return figure


def impostors(counts: pd.DataFrame) -> Figure:
    models = counts.groupby("model")
    figure, panels = style.panels(len(models), 2, 2.5, sharey=True)
    for axes, (model, histograms) in zip(panels, models, strict=True):
        for (shared, rows), look in zip(
            histograms.groupby("shared", sort=False), style.line_styles(), strict=False
        ):
            if total := rows.pairs.sum():
                density = rows.pairs / total / rows.score.diff().mean()
                axes.plot(rows.score, density, label=f"Same: {shared}", **look)
        axes.set(title=TITLES[model], xlabel="Cosine similarity")
    panels[0].set_ylabel("Density")
    style.legend_below(figure, 4)
    return figure
