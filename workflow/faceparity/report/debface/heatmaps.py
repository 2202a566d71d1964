"""Figures 3, 5 and 7."""

from collections.abc import Mapping

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from faceparity.report import style
from faceparity.report.debface.findings import TITLES

COLOURS = matplotlib.colormaps["cividis"].with_extremes(bad="#dddddd")


def _heatmaps(
    grids: Mapping[str, pd.DataFrame], across: int, label: str, digits: int = 1
) -> Figure:
    """Panels on one colour scale, so that models can be compared by eye."""
    values = np.concatenate(
        [np.empty(0), *(grid.to_numpy(float).ravel() for grid in grids.values())]
    )
    if np.isnan(values).all():
        return style.notice("No cohort is large enough.")
    low, high = np.nanmin(values), np.nanmax(values)
    height = 0.75 + 0.22 * max(len(grid) for grid in grids.values())
    figure, panels = style.panels(len(grids), across, height)
    for axes, (title, grid) in zip(panels, grids.items(), strict=True):
        cells = grid.to_numpy(float)
        drawn = axes.imshow(cells, COLOURS, vmin=low, vmax=high, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            if not np.isnan(value):
                ink = "white" if value - low < 0.55 * (high - low) or high == low else "black"
                axes.text(
                    column, row, f"{value:.{digits}f}", ha="center", va="center", color=ink, size=7
                )
        axes.set_xticks(range(grid.shape[1]), grid.columns)
        axes.set_yticks(range(grid.shape[0]), grid.index)
        axes.set_title(title)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.colorbar(drawn, ax=panels, label=label, shrink=0.6, aspect=30)
    return figure


def _grid(rows: pd.DataFrame, everyone: pd.DataFrame, keys: list[str], value: str) -> pd.DataFrame:
    """Rows by the last of up to two keys and columns by the other, with every class shown."""
    across, down = [*[""] * (2 - len(keys)), *keys]
    levels = {
        key: sorted(everyone[key].dropna().unique()) if key else [""] for key in (across, down)
    }
    cells = rows.groupby([rows.get(key, pd.Series("", rows.index)) for key in (down, across)])
    return cells[value].first().unstack().reindex(index=levels[down], columns=levels[across])


def cohort_aucs(aucs: pd.DataFrame, attributes: list[str]) -> Figure:
    cells = aucs.query("scope == 'cell'")
    split, shown = attributes[:-2], attributes[-2:]
    grids = {
        ", ".join([TITLES[model], *others]): _grid(rows, cells, shown, "auc")
        for (model, *others), rows in cells.groupby(["model", *split])
    }
    return _heatmaps(grids, 2, "AUC (%)")


def estimation(cells: pd.DataFrame, attributes: list[str]) -> Figure:
    grids = {
        f"{'DebFace' if model == 'debface' else 'Base' + target.capitalize()}: {target}": _grid(
            rows,
            cells,
            sorted((a for a in attributes if a != target), key=lambda a: a != "age"),
            "accuracy",
        )
        for (target, model), rows in cells.groupby(["target", "model"])
    }
    return _heatmaps(grids, 2, "Accuracy (%)", digits=0)


def false_accepts(cells: pd.DataFrame) -> Figure:
    shown = cells[cells.attribute != "gender"] if cells.attribute.nunique() > 2 else cells
    grids = {
        f"{TITLES[model]}: {100 - rows.share[rows.group1 == rows.group2].sum(min_count=1):.0f}% "
        f"cross {attribute}": (_grid(rows, rows, ["group1", "group2"], "share"))
        for (attribute, model), rows in shown.groupby(["attribute", "model"])
    }
    return _heatmaps(grids, 2, "Share of false accepts (%)")
