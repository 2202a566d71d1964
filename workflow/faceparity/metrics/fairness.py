"""Single-number fairness measures. Rates have the groups on their last axis, NaN where unknown."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from faceparity.arrays import Floats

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
