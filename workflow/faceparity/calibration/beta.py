"""Beta calibration (Kull, Silva Filho and Flach, 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.logistic import SAMPLES_AT_ONCE, SAMPLES_COPIED, fit_logistic, sigmoid

Bounds = tuple[float, float]
COSINE: Bounds = (-1.0, 1.0)
SAMPLES_PER_BIN = 20
MAX_BINS = 4096


def to_unit_interval(scores: Floats, bounds: Bounds) -> Floats:
    epsilon = float(np.finfo(scores.dtype).eps)
    low, high = bounds
    unit = np.subtract(scores, low, dtype=np.float64)
    unit /= high - low
    return unit.clip(epsilon, 1 - epsilon, out=unit)


def beta_features(scores: Floats, bounds: Bounds) -> Floats:
    features = np.empty((2, len(scores)))
    for start in range(0, len(scores), SAMPLES_AT_ONCE):
        part = slice(start, start + SAMPLES_AT_ONCE)
        unit = to_unit_interval(scores[part], bounds)
        features[0, part], features[1, part] = np.log(unit), -np.log(1 - unit)
    return features


@dataclass(frozen=True)
class BetaMap:
    """p = sigmoid(a ln u - b ln(1 - u) + c), where u is the score's place between the bounds."""

    a: float
    b: float
    c: float
    bounds: Bounds

    def __call__(self, scores: Floats) -> Floats:
        return apply_betas([self], scores, [None])[0]


def apply_betas(maps: Sequence[BetaMap], scores: Floats, choices: Sequence[Ints | None]) -> Floats:
    """Maps with the same bounds share their features. A choice of None is the first map."""
    coefficients = np.array([(beta.a, beta.b, beta.c) for beta in maps]).T.copy()
    probabilities = np.empty((len(choices), len(scores)))
    for start in range(0, len(scores), SAMPLES_AT_ONCE):
        part = slice(start, start + SAMPLES_AT_ONCE)
        rising, falling = beta_features(scores[part], maps[0].bounds)
        for found, choice in zip(probabilities, choices, strict=True):
            a, b, c = coefficients.take(0 if choice is None else choice[part], axis=1)
            found[part] = sigmoid(a * rising + b * falling + c)
    return probabilities


def _binned(
    scores: Floats, targets: Floats | Bools, bounds: Bounds
) -> tuple[Floats, Floats, Floats] | None:
    """The features, mean target and size of each bin of scores. None unless three bins hold both
    classes, as the fit to the bins could then run off to infinity."""
    low, span = scores.min(), np.ptp(scores)
    if not span:
        return None
    last = min(len(scores) // SAMPLES_PER_BIN, MAX_BINS)
    sums = np.zeros((3, last + 1))
    for start in range(0, len(scores), SAMPLES_COPIED):
        part = slice(start, start + SAMPLES_COPIED)
        bins = ((scores[part] - low) / span * last).astype(np.intp)
        sums += [np.bincount(bins, of, last + 1) for of in (None, scores[part], targets[part])]
    counts, totals, hits = sums[:, sums[0] > 0]
    if np.count_nonzero((hits > 0) & (hits < counts)) < 3:
        return None
    return beta_features(totals / counts, bounds), hits / counts, counts


def fit_beta(
    scores: Floats, targets: Floats | Bools, bounds: Bounds, start: BetaMap | None = None
) -> BetaMap:
    """Maximum likelihood. A negative slope is set to zero and the rest refitted, once."""
    features, binned = beta_features(scores, bounds), _binned(scores, targets, bounds)

    def fit(used: slice, guess: Floats | None = None) -> Floats:
        if binned:
            # This lands so near the optimum that a pass or two over all the scores finish it.
            centres, rates, counts = binned
            guess = fit_logistic(centres[used], rates, start=guess, counts=counts)
        return fit_logistic(features[used], targets, start=guess)

    a, b, c = fit(slice(2), np.array([start.a, start.b, start.c]) if start else None)
    if a < 0:
        a, (b, c) = 0, fit(slice(1, 2))
    elif b < 0:
        b, (a, c) = 0, fit(slice(1))
    return BetaMap(float(a), float(b), float(c), bounds)


def are_cosines(scores: Floats) -> bool:
    """Rounding can take a cosine just past 1."""
    return bool(np.abs(scores).max() <= 1 + 1e-3)


def range_of(scores: Floats) -> Bounds:
    """Bounds for scores on any other scale, with room so that the extremes are no outliers."""
    low, high = float(scores.min()), float(scores.max())
    room = 0.01 * (high - low) or 1
    return low - room, high + room
