"""How figures look, and how they get into files and pages. Importing this loads matplotlib."""

import base64
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from faceparity.files import atomic
from faceparity.report.rendering import BLANK, Block, distinct, listed, read_caption

# Okabe and Ito's palette, which stays distinct under colour blindness.
ORANGE, SKY = "#E69F00", "#56B4E9"
COLOURS = ("#0072B2", ORANGE, "#009E73", "#CC79A7", SKY, "#D55E00", "#000000", "#999999")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^vDPX*"
WIDTH = 7.2
"""Inches: the width of a two-column page."""
PRINT_DPI = 300
HEAT = matplotlib.colormaps["cividis"].with_extremes(bad="#eeeeee")
CHARACTERS_ACROSS = 100
"""Of ticks' labels, that fit side by side in a figure."""
SHORT_TICK, LONGEST_TICK = 9, 24

matplotlib.rc("font", size=8)
matplotlib.rc("axes", titlesize=8.5)
matplotlib.rc("axes.spines", top=False, right=False)
matplotlib.rc("legend", frameon=False)
matplotlib.rc("lines", linewidth=1.2)
matplotlib.rc("pdf", fonttype=42)  # publishers refuse Type 3 fonts
matplotlib.rc("text", parse_math=False)  # a group's name is text, whatever it holds


def line_styles() -> Iterator[dict[str, Any]]:
    """Lines differ in their dashes too, so that they survive printing in grey."""
    return ({"color": c, "linestyle": d} for c, d in zip(cycle(COLOURS), cycle(DASHES)))


def marked_lines() -> Iterator[dict[str, Any]]:
    for look, marker in zip(line_styles(), cycle(MARKERS)):
        yield look | {"marker": marker, "markersize": 3.5}


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels, each row `height` inches high."""
    across = min(across, count)
    rows = -(-count // across)
    figure = Figure((WIDTH, rows * height + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, across, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def legend_below(figure: Figure, across: int = 6) -> Figure:
    entries: dict[str, Any] = {}
    for handles, labels in (axes.get_legend_handles_labels() for axes in figure.axes):
        entries.update(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=across)
    return figure


def notice(text: str) -> Figure:
    """Stands in for a figure whose data is not there."""
    figure = Figure((WIDTH, 1))
    figure.text(0.5, 0.4, text, ha="center", va="center", wrap=True, fontsize=10)
    return figure


def tick_labels(names: Iterable[str], width: int = SHORT_TICK) -> list[str]:
    """Names wrapped at their spaces. A very long one loses its middle."""
    short = (name if len(name) <= LONGEST_TICK else f"{name[:11]}…{name[-12:]}" for name in names)
    return [textwrap.fill(name, width, break_long_words=False) for name in short]


def heat_maps(grids: Mapping[str, pd.DataFrame], label: str, digits: int = 1) -> Figure:
    """A panel for each grid, by its title, on one colour scale that is called `label`."""
    values = pd.Series([x for grid in grids.values() for x in grid.to_numpy(float).ravel()])
    if not values.count():
        return notice("No cohort is large enough.")
    low = values.min()
    high = values.max() if values.max() > low else low + 1e-3
    across = 3 if len(grids) == 3 else min(len(grids), 2)
    longest = max(len(grid) for grid in grids.values())
    figure, all_axes = panels(len(grids), across, 1 + longest * (0.4 if across == 1 else 0.25))
    for axes, (title, grid) in zip(all_axes, grids.items(), strict=True):
        cells = grid.to_numpy(float)
        image = axes.imshow(cells, HEAT, vmin=low, vmax=high, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            text = BLANK if np.isnan(value) else f"{value:.{digits}f}"
            colour = "white" if value - low < 0.55 * (high - low) else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour)
        _label_grid(axes, grid, CHARACTERS_ACROSS // across)
        axes.set_title(title.replace(" (", "\n(") if across == 3 else title)
    bar = figure.colorbar(image, ax=all_axes, label=label, location="bottom", shrink=0.5, aspect=40)
    bar.ax.ticklabel_format(useOffset=False)
    figure.set_label(" ".join([f"Heat maps of {label}.", *map(_extremes, grids, grids.values())]))
    return figure


def _label_grid(axes: Axes, grid: pd.DataFrame, room: int) -> None:
    """Slants the columns' names if they need more than `room` characters."""
    names = tick_labels(grid.columns)
    widest = max((len(line) for name in names for line in name.split("\n")), default=0)
    is_slanted = widest * len(names) > room
    width = LONGEST_TICK if is_slanted else SHORT_TICK
    look: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_slanted else {}
    axes.set_xticks(range(len(names)), tick_labels(grid.columns, width), **look)
    axes.set_yticks(range(len(grid)), tick_labels(grid.index, width))
    axes.set(xlabel=grid.columns.name, ylabel=grid.index.name)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _extremes(title: str, grid: pd.DataFrame) -> str:
    """For the text alternative."""
    cells = grid.unstack().dropna()
    ends = {"lowest": cells.idxmin(), "highest": cells.idxmax()} if len(cells) else {}
    parts = [f"{end} for {listed(at)} {cells[at]:.1f}" for end, at in ends.items()]
    return f"{' '.join(title.split())}: {'; '.join(parts) or 'no values'}."


def figure_block(figure: Figure, title: str, caption: str, *, name: str = "") -> Markup:
    """A figure on a page, with its text alternative. `name` is its anchor."""
    anchor = Markup(' id="{}"').format(name) if name else ""
    alt, png = f"{title} {text_alternative(figure)}", base64.b64encode(as_png(figure)).decode()
    heading = Markup("<figcaption><strong>{}</strong> {}</figcaption>").format(title, caption)
    image = Markup('<img alt="{}" src="data:image/png;base64,{}">').format(alt, png)
    return Block.of(Markup("<figure{}>{}{}</figure>").format(anchor, heading, image), name, title)


def publish_figure(figure: Figure, folder: Path, paper: str, name: str) -> Markup:
    """Writes a paper's figure as `figures/NAME.pdf` and `.png`, and gives its block for a page."""
    # Each of the three saves would otherwise lay it out again, which doubles their time.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    for ending, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
        with atomic(folder / f"figures/{name}.{ending}") as scratch:
            figure.savefig(scratch, dpi=PRINT_DPI, metadata=metadata)
    return figure_block(figure, *read_caption(paper, name), name=name)


def _read_out(axes: Axes) -> str:
    """A panel in words: its title, its axes, and what it names, with the range of each line."""
    drawn = list(zip(*axes.get_legend_handles_labels(), strict=True))
    parts = [axes.get_title(), " against ".join(distinct([axes.get_ylabel(), axes.get_xlabel()]))]
    for name in distinct(label for _, label in drawn):
        lines = [line for line, label in drawn if label == name and isinstance(line, Line2D)]
        heights = pd.Series([y for line in lines for y in np.ravel(line.get_ydata())], dtype=float)
        ends = distinct(f"{y:.4g}" for y in heights.agg(["min", "max"]).dropna())
        parts.append(f"{name} {' to '.join(ends)}".strip())
    return "; ".join(distinct(parts)).replace("\n", " ") + "."


def text_alternative(figure: Figure) -> str:
    """What a figure shows, in words: its title or notice, and then its label or its panels."""
    texts = [f"{text.get_text().rstrip('.')}." for text in figure.texts]
    label = str(figure.get_label()) or " ".join(map(_read_out, figure.axes))
    return " ".join(distinct([*texts, label]))


def as_png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return file.getvalue()
