"""Figures 3, 5 and 7."""

from collections.abc import Mapping

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from faceparity.report import style
from faceparity.report.debface.labels import model_title, read_out, tick_labels
from faceparity.report.table import BLANK

COLOURS = matplotlib.colormaps["cividis"].with_extremes(bad="#eeeeee")
ENDS = ("lowest for", "highest for")


def _heatmaps(grids: Mapping[str, pd.DataFrame], label: str, digits: int = 1) -> Figure:
    """Panels on one colour scale, so that models can be compared by eye."""
    values = np.concatenate(
        [np.empty(0), *(grid.to_numpy(float).ravel() for grid in grids.values())]
    )
    if np.isnan(values).all():
        return style.notice("No cohort is large enough.")
    low, high = np.nanmin(values), np.nanmax(values)
    height = 1 + 0.25 * max(len(grid) for grid in grids.values())
    across = 3 if len(grids) == 3 else 2
    figure, panels = style.panels(len(grids), across, height)
    for axes, (title, grid) in zip(panels, grids.items(), strict=True):
        cells = grid.to_numpy(float)
        drawn = axes.imshow(cells, COLOURS, vmin=low, vmax=high, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            is_dark = value - low < 0.55 * (high - low) or value == high == low
            text = BLANK if np.isnan(value) else f"{value:.{digits}f}"
            axes.text(column, row, text, ha="center", va="center", color="w" if is_dark else "k")
        axes.set_xticks(range(grid.shape[1]), tick_labels(grid.columns))
        axes.set_yticks(range(grid.shape[0]), tick_labels(grid.index))
        title = title.replace(" (", "\n(") if across == 3 else title
        axes.set(title=title, xlabel=grid.columns.name, ylabel=grid.index.name)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    bar = figure.colorbar(drawn, ax=panels, label=label, location="bottom", shrink=0.5, aspect=40)
    bar.ax.ticklabel_format(useOffset=False)
    figure.set_label(" ".join([f"Heat maps of {label}.", *map(_extremes, grids.items())]))
    return figure


def _extremes(panel: tuple[str, pd.DataFrame]) -> str:
    title, grid = panel
    cells = grid.unstack().dropna()
    ends = cells[[cells.idxmin(), cells.idxmax()]] if len(cells) else cells
    names = [
        f"{end} {' and '.join(filter(None, c))}" for end, c in zip(ENDS, ends.index, strict=False)
    ]
    return f"{' '.join(title.split())}: {read_out(names, ends)}."


def _grid(rows: pd.DataFrame, everyone: pd.DataFrame, keys: list[str], value: str) -> pd.DataFrame:
    """Rows by the last of up to two keys and columns by the other, with every class shown."""
    across, down = [*[""] * (2 - len(keys)), *keys]
    levels = {
        key: sorted(everyone[key].dropna().unique()) if key else [""] for key in (across, down)
    }
    cells = rows.groupby([rows.get(key, pd.Series("", rows.index)) for key in (down, across)])
    grid = cells[value].first().unstack().reindex(index=levels[down], columns=levels[across])
    return grid.rename_axis(index=down.capitalize(), columns=across.capitalize())


def cohort_aucs(aucs: pd.DataFrame, attributes: list[str]) -> Figure:
    cells = aucs.query("scope == 'cell'")
    split, shown = attributes[:-2], attributes[-2:]
    grids = {}
    for (model, *others), rows in cells.groupby(["model", *split]):
        title = ", ".join([model_title(model), *(f"{split[0]} {group}" for group in others)])
        grids[title] = _grid(rows, cells, shown, "auc")
    return _heatmaps(grids, "AUC (%)")


def estimation(cells: pd.DataFrame, attributes: list[str]) -> Figure:
    grids = {}
    for (target, model), rows in cells.groupby(["target", "model"]):
        name = "DebFace" if model == "debface" else "Base" + target.capitalize()
        others = sorted((a for a in attributes if a != target), key=lambda a: a != "age")
        grids[f"{name}, estimating {target}"] = _grid(rows, cells, others, "accuracy")
    return _heatmaps(grids, "Accuracy (%)", digits=0)


def false_accepts(cells: pd.DataFrame) -> Figure:
    shown = cells[cells.attribute != "gender"] if cells.attribute.nunique() > 2 else cells
    grids = {}
    for (model, attribute), rows in shown.groupby(["model", "attribute"]):
        crossing = 100 - rows.share[rows.group1 == rows.group2].sum(min_count=1)
        grid = _grid(rows, rows, ["group1", "group2"], "share")
        grids[f"{model_title(model)}\n{crossing:.0f}% cross {attribute}"] = grid.rename_axis(
            index=f"One face's {attribute}", columns=f"The other face's {attribute}"
        )
    return _heatmaps(grids, "Share of false accepts (%)")
