"""How an audit's numbers are put into words."""

import math
from collections.abc import Sequence

import numpy as np

from faceparity.metrics.rates import Rate
from faceparity.report.audit.view import Audit

ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}
WRONGLY = {"fmr": "wrongly accepted", "fnmr": "wrongly rejected"}
PAIRS = {"fmr": "pairs of different people", "fnmr": "pairs of the same person"}
NARROW = {
    "images": (
        "The data names no people, so pairs that share no image had to be treated as independent, "
        "and the intervals are too narrow."
    ),
    "pairs": (
        "The data names neither people nor images, so the pairs had to be treated as independent, "
        "and the intervals are too narrow."
    ),
}


def in_percent(value: float) -> str:
    """To three digits, and with no exponent however small it is."""
    return np.format_float_positional(100 * value, 3, fractional=False, trim="-")


def share(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{in_percent(value)}%" if value < 1 else f"{value:,.0%}"


def times(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    if math.isinf(value):
        return "unbounded"
    return "over a million" if value > 1e6 else f"{value:,.{2 if value < 2 else 1}f}"


def counted(rate: Rate) -> str:
    return f"{share(rate.value)} ({rate.errors:,} of {rate.pairs:,})"


def overall_rates(audit: Audit) -> str:
    return f"FMR is {counted(audit.whole('fmr'))} and the FNMR {counted(audit.whole('fnmr'))}"


def one_in(value: float) -> str:
    """A rate as a count, such as 1 in 105."""
    if math.isnan(value):
        return "unknown"
    if value in (0, 1):
        return "all" if value else "none"
    if value > 0.5:
        return f"{100 * value:.0f} in 100" if value < 0.995 else "nearly all"
    return f"1 in {1 / value:.2g}" if value > 0.1005 else f"1 in {1 / value:,.0f}"


def how_often(rate: Rate) -> str:
    """No error in a few pairs says less than none in many."""
    return one_in(rate.value) if 0 < rate.errors < rate.pairs else _extreme(rate)


def _extreme(rate: Rate) -> str:
    return f"{one_in(rate.value)} of {rate.pairs:,}" if rate.pairs else "no pairs"


def listing(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def at_point(audit: Audit, point: str) -> str:
    """An operating point, for a reader who does not know what an FMR is."""
    if not point.startswith("fmr@"):
        return f"at {audit.point_title(point)}"
    target = one_in(float(point.partition("@")[2]))
    return f"at a threshold set to wrongly accept {target} overall"


def impostor_mix(audit: Audit) -> str:
    parts = [
        f"by {attribute}, {1 - mix['across'] - mix['unknown']:.0%} are within a group, "
        f"{mix['across']:.0%} across groups and {mix['unknown']:.0%} unknown"
        for attribute, mix in audit.run["impostor_mix"].items()
    ]
    return (
        f"Of the {audit.whole('fmr').pairs:,} impostor pairs, "
        f"{'; '.join(parts) or 'the groups are unknown'}. People of one group tend to look more "
        "alike, so the overall FMR, and any threshold set from it, depends on this mix. A "
        "group's own rates use only pairs within it."
    )
