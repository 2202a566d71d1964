"""Beta calibration (Kull, Silva Filho and Flach, 2017)."""

from dataclasses import dataclass

import numpy as np

from faceparity.arrays import Floats
from faceparity.calibration.logistic import fit_logistic, sigmoid

Bounds = tuple[float, float]
COSINE: Bounds = (-1.0, 1.0)


def to_unit_interval(scores: Floats, bounds: Bounds) -> Floats:
    epsilon = float(np.finfo(scores.dtype).eps)
    low, high = bounds
    return np.clip((scores.astype(np.float64) - low) / (high - low), epsilon, 1 - epsilon)


def beta_features(scores: Floats, bounds: Bounds) -> Floats:
    unit = to_unit_interval(scores, bounds)
    return np.stack([np.log(unit), -np.log(1 - unit)])


@dataclass(frozen=True)
class BetaMap:
    """p = sigmoid(a ln u - b ln(1 - u) + c), where u is the score's place between the bounds."""

    a: float
    b: float
    c: float
    bounds: Bounds

    def __call__(self, scores: Floats) -> Floats:
        rising, falling = beta_features(scores, self.bounds)
        return sigmoid(self.a * rising + self.b * falling + self.c)


def fit_beta(
    scores: Floats, targets: Floats, bounds: Bounds, start: BetaMap | None = None
) -> BetaMap:
    """Maximum likelihood. A negative slope is set to zero and the rest refitted, once."""
    features = beta_features(scores, bounds)
    guess = np.array([start.a, start.b, start.c]) if start else None
    a, b, c = fit_logistic(features, targets, start=guess)
    if a < 0:
        a, (b, c) = 0, fit_logistic(features[1:], targets)
    elif b < 0:
        b, (a, c) = 0, fit_logistic(features[:1], targets)
    return BetaMap(float(a), float(b), float(c), bounds)


def are_cosines(scores: Floats) -> bool:
    """Rounding can take a cosine just past 1."""
    return bool(np.abs(scores).max() <= 1 + 1e-3)


def range_of(scores: Floats) -> Bounds:
    """Bounds for scores on any other scale, with room so that the extremes are no outliers."""
    low, high = float(scores.min()), float(scores.max())
    room = 0.01 * (high - low) or 1
    return low - room, high + room
