"""Single-number fairness measures, and their intervals."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from faceparity.arrays import Floats
from faceparity.metrics.rates import TAIL, Rate
from faceparity.metrics.roc import NAN

# Single-number fairness measures. Rates have the groups on their last axis, NaN where unknown.

MEASURES = ("fdr", "inequity", "garbe", "werm", "ser")
WERM_FLOOR = 1e-5


class Gaps(NamedTuple):
    """How far apart the groups are in one kind of error. Each grows with the gap."""

    difference: Floats
    ratio: Floats
    gini: Floats
    over_geometric_mean: Floats


@contextmanager
def _allowing_nan() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _comparable(rates: Floats) -> Floats:
    """One group cannot be compared with anything."""
    return np.where(np.isfinite(rates).sum(axis=-1, keepdims=True) > 1, rates, np.nan)


def _gini(rates: Floats) -> Floats:
    """The sum over i and j of |x_i - x_j|, over 2 n (n - 1) mean(x). In sorted order, the step
    above the k-th rate lies between k (n - k) pairs of groups."""
    count, mean = np.isfinite(rates).sum(axis=-1), np.nanmean(rates, axis=-1)
    steps, below = np.diff(np.sort(rates)), np.arange(1, rates.shape[-1])
    distance = np.nansum(steps * below * (count[..., None] - below), axis=-1)
    return np.where(mean == 0, 0, distance / (count * (count - 1) * mean))


def gaps(rates: Floats) -> Gaps:
    """A ratio to a rate of 0 is infinite, and 0 / 0 NaN."""
    rates = _comparable(rates)
    with _allowing_nan():
        highest, lowest = np.nanmax(rates, axis=-1), np.nanmin(rates, axis=-1)
        geometric_mean = np.exp(np.nanmean(np.log(rates + WERM_FLOOR), axis=-1))
        # No mean exceeds the highest rate: only the floor under the logarithm makes it seem to.
        over_mean = np.maximum(highest / geometric_mean, 1)
        return Gaps(highest - lowest, highest / lowest, _gini(rates), over_mean)


def fairness_measures(fmr: Gaps, fnmr: Gaps, error: Gaps) -> dict[str, Floats]:
    """With alpha 0.5. `error` is of 1 - accuracy."""
    return {
        "fdr": 1 - (fmr.difference + fnmr.difference) / 2,
        "inequity": np.sqrt(fmr.ratio * fnmr.ratio),
        "garbe": (fmr.gini + fnmr.gini) / 2,
        "werm": np.sqrt(fmr.over_geometric_mean * fnmr.over_geometric_mean),
        "ser": error.ratio,
    }


def mean_absolute_deviation(rates: Floats) -> Floats:
    """The FairCal papers' AAD."""
    rates = _comparable(rates)
    with _allowing_nan():
        return np.nanmean(np.abs(rates - np.nanmean(rates, axis=-1, keepdims=True)), axis=-1)


# Intervals for the fairness measures, from the groups' own rates.
#
# Chance moves every measure away from equality, in the sample and again in each replicate of a
# bootstrap, whose interval therefore never holds the truth for equal groups.

DRAWS = 4000


def fairness_intervals(
    fmr: Sequence[Rate], fnmr: Sequence[Rate]
) -> dict[str, tuple[float, float, float]]:
    """Each measure's value and 95% interval, from the two rates of each group.

    The fair end is the measure of the most equal rates that the groups' intervals allow. The
    unfair end is its 97.5th percentile over draws of the rates from their Jeffreys posteriors,
    Beta(x + 1/2, n - x + 1/2) for x effective errors in n effective pairs.
    """
    pairs = np.array([[rate.pairs for rate in rates] for rates in (fmr, fnmr)])

    def with_error(both: list[Floats]) -> list[Floats]:
        """Adds 1 - accuracy, the mean of the two rates over a group's pairs."""
        errors = np.nan_to_num(both[0]) * pairs[0] + np.nan_to_num(both[1]) * pairs[1]
        return [*both, errors / np.where(pairs.any(axis=0), pairs.sum(axis=0), NAN)]

    random = np.random.default_rng(0)  # the same rates always get the same interval
    seen = with_error([np.array([rate.value for rate in rates]) for rates in (fmr, fnmr)])
    limits = with_error([_limits(fmr), _limits(fnmr)])
    draws = with_error([_draws(fmr, random), _draws(fnmr, random)])
    values = fairness_measures(*map(gaps, seen))
    fairest = fairness_measures(*map(_smallest_gaps, limits))
    drawn = fairness_measures(*map(gaps, draws))

    found = {}
    for measure in MEASURES:
        value = float(values[measure])
        # FDR alone falls as the gaps grow.
        unfairest = np.quantile(drawn[measure], TAIL if measure == "fdr" else 1 - TAIL)
        ends = np.array([fairest[measure], value, unfairest])
        found[measure] = value, float(ends.min()), float(ends.max())
    return found


def _limits(rates: Sequence[Rate]) -> Floats:
    """The lows and the highs, so wide that those of equal groups overlap in 97.5% of samples.

    Two intervals of z / sqrt(2) standard errors part when the difference is z of its own, and z
    allows for every comparison (Bonferroni). None is narrower than the usual one.
    """
    groups = sum(rate.pairs > 0 for rate in rates)
    z = ndtri(TAIL / max(groups * (groups - 1), 1))
    tail = min(float(ndtr(z / 2**0.5)), TAIL)
    return np.array([rate.interval(tail) for rate in rates]).T


def _smallest_gaps(limits: Floats) -> Gaps:
    """Each gap is smallest with all rates as near as they can be to one of the limits."""
    low, high = limits
    candidates = gaps(np.clip(limits.reshape(-1, 1), low, high))
    return Gaps(*(np.fmin.reduce(gap) for gap in candidates))


def _draws(rates: Sequence[Rate], random: np.random.Generator) -> Floats:
    draws = np.full((DRAWS, len(rates)), NAN)
    for group, rate in enumerate(rates):
        if rate.pairs:
            right = rate.effective_pairs - rate.effective_errors
            draws[:, group] = random.beta(rate.effective_errors + 0.5, right + 0.5, DRAWS)
    return draws
