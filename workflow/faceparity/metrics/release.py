"""Turn groups' intervals into a decision: pass, fail or undecided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from faceparity.arrays import Floats
from faceparity.metrics.intervals import TAIL, Interval, Rate
from faceparity.metrics.roc import NAN

Outcome = Literal["pass", "fail", "undecided"]
GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)


def _ratio_lows(above: Sequence[Rate], below: Sequence[Rate], tail: float) -> Floats:
    """The lower end for each rate `above` (rows) over each rate `below` (columns).

    By the method of variance estimates recovery (Donner and Zou, 2012), it is the R at which
    p1 - R p2 = sqrt((p1 - low1)² + R² (high2 - p2)²).
    """
    p1, p2 = (np.array([rate.value for rate in rates]) for rates in (above, below))
    low = np.array([rate.interval(tail)[0] for rate in above])
    high = np.array([rate.interval(tail)[1] for rate in below])
    # The smaller root of a R² - 2 b R + c, in the form that holds for a rate of 0.
    a, b, c = high * (2 * p2 - high), np.outer(p1, p2), (low * (2 * p1 - low))[:, None]
    divisor = b + np.sqrt(np.maximum(b * b - a * c, 0))
    return np.divide(c, divisor, out=np.zeros_like(b), where=divisor > 0)


def ratio_interval(rates: Sequence[Rate]) -> Interval:
    """For the highest rate over the lowest.

    Among many groups some two will differ by chance, so the lower end allows for every comparison
    (Bonferroni). The upper end need not: it misses only if that of the truly widest gap does.
    """
    if len(rates) < 2:
        return NAN, NAN
    others = ~np.eye(len(rates), dtype=bool)
    low = _ratio_lows(rates, rates, TAIL / others.sum())[others].max()
    inverse = float(_ratio_lows(rates, rates, TAIL)[others].min())
    return max(1.0, float(low)), 1 / inverse if inverse else np.inf


def ratio(rates: Sequence[Rate]) -> float:
    values = np.array([rate.value for rate in rates])
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(values.max() / values.min()) if len(values) > 1 else NAN


def highest_interval(rates: Sequence[Rate]) -> Interval:
    """For the highest rate. As for a ratio, the lower end allows for the number of groups."""
    if not rates:
        return NAN, NAN
    low = max(rate.interval(TAIL / len(rates))[0] for rate in rates)
    return low, max(rate.interval()[1] for rate in rates)


def worst_excess(groups: Sequence[Rate], whole: Rate) -> tuple[float, float, float]:
    """The highest of group rate / overall rate - 1, with its 95% interval.

    `whole` holds the pairs of all the groups, and perhaps others. A group with a share w of them
    and R times the rate of the rest has an excess of 1 / (w + (1 - w) / R) - 1, so the interval
    is that of R. Without any error the excess is NaN, and the interval all that it could be.
    """
    groups = [group for group in groups if group.pairs]
    if not groups:
        return NAN, NAN, NAN
    # If the groups are the whole, one of them is at least as bad as it.
    lows = [0.0] if sum(group.pairs for group in groups) == whole.pairs else []
    highs = []
    for place, group in enumerate(groups):
        share = group.pairs / whole.pairs
        if share == 1:
            return (0.0 if whole.errors else NAN), 0.0, 0.0
        rest = _rest(whole, group, groups[:place] + groups[place + 1 :])
        least = _ratio_lows([group], [rest], TAIL / len(groups)).item()
        inverse_of_most = _ratio_lows([rest], [group], TAIL).item()
        lows.append(least / (share * least + 1 - share) - 1)
        highs.append(1 / (share + (1 - share) * inverse_of_most) - 1)
    if not whole.errors:
        return NAN, max(lows), max(highs)
    value = max(group.value for group in groups) / whole.value - 1
    # At either end of its range, rounding alone could put the value outside.
    return value, min(max(lows), value), max(*highs, value)


def _rest(whole: Rate, group: Rate, others: Sequence[Rate]) -> Rate:
    """The pairs outside a group. They clump as the whole does, or as the other groups do if that
    is more: the whole may take after the group alone."""
    effect = whole.pairs / whole.effective_pairs
    errors, pairs = whole.errors - group.errors, whole.pairs - group.pairs
    if errors:
        variance = sum(other.errors * other.pairs / other.effective_pairs for other in others)
        effect = max(effect, variance / errors)
    return Rate(errors, pairs, pairs / effect)


@dataclass(frozen=True)
class Check:
    limit: float
    value: float
    low: float
    high: float
    outcome: Outcome
    more_data: float = NAN
    """If undecided: how many times as many people would decide it, were the rates to stay."""
    unmeasured: str = ""
    """The groups that cannot be judged, which keep it from passing."""


def _estimate(kind: str, rates: Sequence[Rate], whole: Rate | None) -> tuple[float, float, float]:
    if kind == "max_ratio":
        return ratio(rates), *ratio_interval(rates)
    if kind == "max_excess":
        assert whole is not None
        return worst_excess(rates, whole)
    return max((rate.value for rate in rates), default=NAN), *highest_interval(rates)


def outcome_of(kind: str, rates: Sequence[Rate], limit: float, whole: Rate | None) -> Outcome:
    _, low, high = _estimate(kind, [rate for rate in rates if rate.pairs], whole)
    return "fail" if low > limit else "pass" if high <= limit else "undecided"


def check(groups: Mapping[str, Rate], limit: float, kind: str, whole: Rate | None = None) -> Check:
    """`kind` is `max_fmr`, `max_fnmr`, `max_ratio`, or `max_excess`, which needs the `whole`."""
    rates = [rate for rate in groups.values() if rate.pairs]
    unmeasured = ", ".join(name for name, rate in groups.items() if not rate.pairs)
    outcome, more = outcome_of(kind, rates, limit, whole), NAN
    for factor in GROWTH if outcome == "undecided" else ():
        grown = [rate.with_more_data(factor) for rate in rates]
        if outcome_of(kind, grown, limit, whole and whole.with_more_data(factor)) != "undecided":
            more = factor
            break
    if outcome == "pass" and unmeasured:
        outcome = "undecided"
    return Check(limit, *_estimate(kind, rates, whole), outcome, more, unmeasured)


def overall(outcomes: Sequence[str]) -> Outcome:
    return "fail" if "fail" in outcomes else "undecided" if "undecided" in outcomes else "pass"
