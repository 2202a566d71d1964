"""Words and marks that the figures share."""

import textwrap
from collections.abc import Iterable

from faceparity.report.debface.findings import ERASED, TITLES
from faceparity.report.table import is_missing

MARKERS = "os^Dv*PX"


def model_title(model: str) -> str:
    """A figure is also seen without its page, so it marks the extension itself."""
    return TITLES[model] + " (extension)" * (model == ERASED)


def tick_labels(groups: Iterable[str]) -> list[str]:
    return [textwrap.fill(group, 9, break_long_words=False) for group in groups]


def read_out(names: Iterable[str], values: Iterable[float], digits: int = 1) -> str:
    """Some values in words, for a figure's text alternative."""
    known = [f"{n} {v:.{digits}f}" for n, v in zip(names, values, strict=True) if not is_missing(v)]
    return "; ".join(known) or "no values"
