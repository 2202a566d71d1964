"""Single-number fairness measures and one method's gain on another, with their intervals.

Arrays of rates have the groups on their last axis, and NaN where a rate is unknown.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from faceparity.arrays import Floats
from faceparity.metrics.rates import TAIL, Rate, t_quantile
from faceparity.metrics.roc import NAN

MEASURES = ("fdr", "inequity", "garbe", "werm", "ser")
WERM_FLOOR = 1e-5
DRAWS = 4000
MOST_UNDEFINED = 0.1
"""The share of a bootstrap's replicates that may lack a value."""
LARGEST_AAD = 0.5
Estimate = tuple[float, float, float]
"""A value, and the two ends of its 95% interval."""


class Gaps(NamedTuple):
    """How far apart the groups are in one kind of error. Each grows with the gap."""

    difference: Floats
    ratio: Floats
    gini: Floats
    over_geometric_mean: Floats


def _gini(rates: Floats) -> Floats:
    """The sum over i and j of |x_i - x_j|, over 2 n (n - 1) mean(x). In sorted order, the step
    above the k-th rate lies between k (n - k) pairs of groups."""
    count, mean = np.isfinite(rates).sum(axis=-1), np.nanmean(rates, axis=-1)
    steps, below = np.diff(np.sort(rates)), np.arange(1, rates.shape[-1])
    distance = np.nansum(steps * below * (count[..., None] - below), axis=-1)
    return np.where(mean == 0, 0, distance / (count * (count - 1) * mean))


def gaps(rates: Floats) -> Gaps:
    """One group has none. A ratio to a rate of 0 is infinite, and 0 / 0 NaN."""
    rates = np.where(np.isfinite(rates).sum(axis=-1, keepdims=True) > 1, rates, np.nan)
    rates = np.asfortranarray(rates)  # a few groups of many draws reduce far quicker that way
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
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
    """The FairCal papers' AAD, which one group does not have."""
    groups = np.isfinite(rates).sum(axis=-1)
    groups = np.where(groups > 1, groups, NAN)
    mean = np.nansum(rates, axis=-1) / groups
    return np.nansum(np.abs(rates - mean[..., None]), axis=-1) / groups


def fairness_intervals(fmr: Sequence[Rate], fnmr: Sequence[Rate]) -> dict[str, Estimate]:
    """Each measure's value and 95% interval, from the two rates of each group.

    Chance moves every measure away from equality, in the sample and again in each replicate of a
    bootstrap, whose interval would therefore never hold the truth for equal groups.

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

    estimates = {}
    for measure in MEASURES:
        value = float(values[measure])
        # FDR alone falls as the gaps grow.
        unfairest = np.quantile(drawn[measure], TAIL if measure == "fdr" else 1 - TAIL)
        ends = np.array([fairest[measure], value, unfairest])
        estimates[measure] = value, float(ends.min()), float(ends.max())
    return estimates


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


def rate_difference(replicates: Floats, rate: Rate) -> Estimate:
    """From the difference of two rates in every replicate of a bootstrap, with the difference
    itself first. The `rate` says how many errors could go unseen."""
    difference, reach = replicates[0], _reach(replicates, [rate])
    low, high = np.clip([difference - reach, difference + reach], -1, 1)
    return float(difference), float(low), float(high)


def aad_gain(replicates: Floats, method: Sequence[Rate], reference: Sequence[Rate]) -> Estimate:
    """Chance adds to an AAD, which a bootstrap does not undo. What it may have added to the
    reference's comes off the lower end, and what it may have added to the method's goes on top."""
    method, reference = ([rate for rate in rates if rate.pairs] for rates in (method, reference))
    gain, reach = replicates[0], _reach(replicates, method)
    if np.isnan(reach):
        return float(gain), NAN, NAN
    ends = [gain - reach - _added_by_chance(reference), gain + reach + _added_by_chance(method)]
    low, high = np.clip(ends, -LARGEST_AAD, LARGEST_AAD)
    return float(gain), float(low), float(high)


def _reach(replicates: Floats, rates: Sequence[Rate]) -> float:
    """t times the replicates' standard deviation. No replicate holds an error that the sample
    lacks, so it is at least the rate of errors that could go unseen, averaged over the groups as
    independent errors are."""
    if np.isnan(replicates[0]) or np.isnan(replicates).mean() > MOST_UNDEFINED:
        return NAN
    people = sum(rate.people or rate.pairs for rate in rates)
    seen = t_quantile(people) * np.nanstd(replicates[1:])
    unseen = np.mean([Rate(0, rate.pairs, rate.effective_pairs).interval()[1] for rate in rates])
    return float(max(seen, unseen / len(rates) ** 0.5))


def _added_by_chance(rates: Sequence[Rate]) -> float:
    """The mean over groups of E|d + s Z| - d = 2 s (phi(d / s) - d / s Phi(-d / s)), for a normal
    Z. A group has a standard error s, and is at least d from the mean: two s less than it seems."""
    values = np.array([rate.value for rate in rates])
    if not values.any():
        return 0.0
    error = np.sqrt(np.maximum(values, values.mean()) / [rate.effective_pairs for rate in rates])
    distance = np.maximum(np.abs(values - values.mean()) / error - 2, 0)
    density = np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.mean(2 * error * (density - distance * ndtr(-distance))))
