"""Intervals for how much one method gains on another, measured on the same people.

Each function takes the gain in every replicate of a bootstrap, with the gain itself first, and
returns the gain and the two ends of its 95% interval.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from faceparity.arrays import Floats
from faceparity.metrics.intervals import Rate, t_quantile
from faceparity.metrics.roc import NAN

MOST_UNDEFINED = 0.1
LARGEST_AAD = 0.5


def fnmr_gain(replicates: Floats, fnmr: Rate) -> tuple[float, float, float]:
    gain, reach = replicates[0], _reach(replicates, [fnmr])
    low, high = np.clip([gain - reach, gain + reach], -1, 1)
    return float(gain), float(low), float(high)


def rate_difference(replicates: Floats, rate: Rate, other: Rate) -> tuple[float, float, float]:
    """Between two models' rates on one group's pairs."""
    difference = replicates[0]
    reach = _reach(replicates, [min(rate, other, key=lambda own: own.effective_pairs)])
    low, high = np.clip([difference - reach, difference + reach], -1, 1)
    return float(difference), float(low), float(high)


def aad_gain(
    replicates: Floats, method: Sequence[Rate], reference: Sequence[Rate]
) -> tuple[float, float, float]:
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
