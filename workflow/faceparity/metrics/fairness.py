"""Single-number fairness measures. Rates have the groups on their last axis, NaN where unknown."""

import warnings

import numpy as np

from faceparity.arrays import Floats

MEASURES = ("fdr", "inequity", "garbe", "werm", "ser")
WERM_FLOOR = 1e-5


def _comparable(rates: Floats) -> Floats:
    """One group cannot be compared with anything."""
    return np.where(np.isfinite(rates).sum(axis=-1, keepdims=True) > 1, rates, np.nan)


def _gini(rates: Floats) -> Floats:
    count, mean = np.isfinite(rates).sum(axis=-1), np.nanmean(rates, axis=-1)
    gaps = np.nansum(np.abs(rates[..., None] - rates[..., None, :]), axis=(-1, -2))
    return np.where(mean == 0, 0, gaps / (2 * count * (count - 1) * mean))


def fairness_measures(fmr: Floats, fnmr: Floats, error: Floats) -> dict[str, Floats]:
    """With alpha 0.5. `error` is 1 - accuracy. A ratio to a rate of 0 is infinite, and 0 / 0 NaN.

    `aad` is the FairCal papers' mean absolute deviation of the FMRs.
    """
    both, error = np.stack([_comparable(fmr), _comparable(fnmr)]), _comparable(error)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of the NaNs and infinities meant here
        highest, lowest = np.nanmax(both, axis=-1), np.nanmin(both, axis=-1)
        geometric_mean = np.exp(np.nanmean(np.log(both + WERM_FLOOR), axis=-1))
        return {
            "fdr": 1 - (highest - lowest).mean(axis=0),
            "inequity": np.sqrt((highest / lowest).prod(axis=0)),
            "garbe": _gini(both).mean(axis=0),
            "werm": np.sqrt((highest / geometric_mean).prod(axis=0)),
            "ser": np.nanmax(error, axis=-1) / np.nanmin(error, axis=-1),
            "aad": np.nanmean(
                np.abs(both[0] - np.nanmean(both[0], axis=-1, keepdims=True)), axis=-1
            ),
        }
