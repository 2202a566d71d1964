"""Calibration maps other than this project's own beta fit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from faceparity.arrays import Floats
from faceparity.calibration.beta import BetaMap, Bounds, to_unit_interval

HISTOGRAM_BINS = 25


@dataclass(frozen=True)
class IsotonicMap:
    scores: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.interp(scores, self.scores, self.probabilities)


@dataclass(frozen=True)
class HistogramMap:
    edges: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return self.probabilities[np.searchsorted(self.edges, scores, "right")]


def fit_betacal(scores: Floats, targets: Floats, bounds: Bounds) -> BetaMap:
    """The betacal library's fit, which stops short of the optimum on recent scikit-learn."""
    unit, weights = to_unit_interval(scores, bounds), None
    if not np.isin(targets, (0, 1)).all():
        # It takes only labels, so a smoothed target becomes two weighted rows.
        unit, weights = np.tile(unit, 2), np.r_[targets, 1 - targets]
        targets = np.repeat([1.0, 0.0], len(scores))
    with warnings.catch_warnings():  # it silences every warning in the process
        from betacal import BetaCalibration

        fitted = BetaCalibration(parameters="abm").fit(unit, targets, weights).calibrator_
    a, b, _ = fitted.map_
    return BetaMap(float(a), float(b), float(fitted.lr_.intercept_[0]), bounds)


def fit_isotonic(scores: Floats, targets: Floats, bounds: Bounds) -> IsotonicMap:
    from sklearn.isotonic import IsotonicRegression  # slow to import

    fitted = IsotonicRegression(y_min=0, y_max=1).fit(scores.astype(np.float64), targets)
    return IsotonicMap(fitted.X_thresholds_, fitted.y_thresholds_)


def fit_histogram(scores: Floats, targets: Floats, bounds: Bounds) -> HistogramMap:
    """Bins of equal count. Each starts at a score that occurs, so that none is empty."""
    ordered = np.sort(scores)
    edges = np.unique(ordered[np.arange(HISTOGRAM_BINS) * len(scores) // HISTOGRAM_BINS])[1:]
    bins = np.searchsorted(edges, scores, "right")
    return HistogramMap(edges, np.bincount(bins, targets) / np.bincount(bins))


OTHER_CALIBRATORS: dict[str, Callable[[Floats, Floats, Bounds], Callable[[Floats], Floats]]] = {
    "betacal": fit_betacal,
    "isotonic": fit_isotonic,
    "histogram": fit_histogram,
}
