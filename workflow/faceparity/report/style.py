"""How figures look."""

from collections.abc import Iterator
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceparity.files import atomic

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, "#000000", "#999999")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
WIDTH = 7.2
"""Inches: the width of a two-column page."""

matplotlib.rcParams.update(
    {
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "text.parse_math": False,  # a group's name is text, whatever it holds
    }
)


def line_styles() -> Iterator[dict[str, Any]]:
    """Lines differ in their dashes too, so that they survive printing in grey."""
    return ({"color": c, "linestyle": d} for c, d in zip(cycle(COLOURS), cycle(DASHES)))


def panels(count: int, across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels, each row `height` inches high."""
    across = min(across, count)
    rows = -(-count // across)
    figure = Figure((WIDTH, rows * height + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, across, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def legend_below(figure: Figure, across: int = 6) -> None:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=across)


def notice(text: str) -> Figure:
    """Stands in for a figure whose data is not there."""
    figure = Figure((WIDTH, 1))
    figure.text(0.5, 0.4, text, ha="center", va="center", wrap=True, fontsize=10)
    return figure


def as_png(figure: Figure, dpi: int = 150) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=dpi)
    return file.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=300, metadata=metadata)
