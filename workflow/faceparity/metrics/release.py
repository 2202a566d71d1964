"""Turn groups' intervals into a decision: pass, fail or undecided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from faceparity.metrics.intervals import Z95, Rate
from faceparity.metrics.roc import NAN

Outcome = Literal["pass", "fail", "undecided"]
Interval = tuple[float, float]
GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)


def ratio_interval(rates: Sequence[Rate]) -> Interval:
    """For the highest rate over the lowest, from the groups' own intervals.

    Among many groups some two will differ by chance, so the lower end allows for every comparison.
    A bootstrap would not do here: its ratio is above 1 in every replicate, even for equal groups.
    """
    comparisons = len(rates) * (len(rates) - 1) / 2
    if not comparisons:
        return NAN, NAN
    z = max(Z95, NormalDist().inv_cdf(1 - 0.025 / comparisons) / 2**0.5)
    wide, usual = (np.array([rate.interval(level) for rate in rates]) for level in (z, Z95))
    others = ~np.eye(len(rates), dtype=bool)
    with np.errstate(divide="ignore"):
        highest = (usual[:, 1, None] / usual[:, 0])[others].max()
    return max(1.0, float(wide[:, 0].max() / wide[:, 1].min())), float(highest)


def ratio(rates: Sequence[Rate]) -> float:
    values = np.array([rate.value for rate in rates])
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(values.max() / values.min()) if len(values) > 1 else NAN


def highest_interval(rates: Sequence[Rate]) -> Interval:
    low, high = np.max([rate.interval() for rate in rates], axis=0) if rates else (NAN, NAN)
    return float(low), float(high)


@dataclass(frozen=True)
class Check:
    limit: float
    value: float
    low: float
    high: float
    outcome: Outcome
    more_data: float
    """If undecided: how many times as many people would decide it, were the rates to stay."""
    unmeasured: str
    """The groups without impostor pairs, which keep it from passing."""


def _outcome(interval: Interval, limit: float) -> Outcome:
    return "fail" if interval[0] > limit else "pass" if interval[1] <= limit else "undecided"


def check(groups: Mapping[str, Rate], limit: float, kind: Literal["max_fmr", "max_ratio"]) -> Check:
    rates = [rate for rate in groups.values() if rate.pairs]
    unmeasured = ", ".join(name for name, rate in groups.items() if not rate.pairs)
    interval: Callable[[Sequence[Rate]], Interval] = (
        highest_interval if kind == "max_fmr" else ratio_interval
    )
    value = max((rate.value for rate in rates), default=NAN) if kind == "max_fmr" else ratio(rates)
    outcome, more = _outcome(interval(rates), limit), NAN
    if outcome == "undecided":
        grown = ((f, interval([rate.with_more_data(f) for rate in rates])) for f in GROWTH)
        more = next(
            (factor for factor, bounds in grown if _outcome(bounds, limit) != "undecided"), NAN
        )
    if outcome == "pass" and unmeasured:
        outcome = "undecided"
    return Check(limit, value, *interval(rates), outcome, more, unmeasured)


def overall(outcomes: Sequence[str]) -> Outcome:
    return "fail" if "fail" in outcomes else "undecided" if "undecided" in outcomes else "pass"
