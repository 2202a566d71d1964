"""Beta calibration (Kull, Silva Filho and Flach, 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.logistic import SAMPLES_AT_ONCE, SAMPLES_COPIED, fit_logistic, sigmoid

Bounds = tuple[float, float]
COSINE: Bounds = (-1.0, 1.0)
SAMPLES_PER_BIN = 20
MAX_BINS = 4096
MANY_SAMPLES, NARROW_BINS, LARGEST_STEP = 2**20, 50_000, 0.01
"""Beyond the papers' sizes, a fit to narrow bins stands if its logit rises this little in each."""
FULLEST_BIN = 0.01
"""A bin with a larger share of the scores could hide a steep rise from that fit."""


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


@dataclass(frozen=True)
class _Bins:
    features: Floats
    rates: Floats
    counts: Floats

    def fit(self, used: slice, guess: Floats | None) -> Floats:
        return fit_logistic(self.features[used], self.rates, start=guess, counts=self.counts)


def _binned(scores: Floats, targets: Floats | Bools, bounds: Bounds, most: int) -> _Bins | None:
    """None unless three bins hold both classes, as a fit could otherwise run off to infinity."""
    low, span = scores.min(), np.ptp(scores)
    if not span:
        return None
    last = min(len(scores) // SAMPLES_PER_BIN, most)
    sums = np.zeros((3, last + 1))
    for start in range(0, len(scores), SAMPLES_COPIED):
        part = slice(start, start + SAMPLES_COPIED)
        bins = ((scores[part] - low) / span * last).astype(np.intp)
        sums += [np.bincount(bins, of, last + 1) for of in (None, scores[part], targets[part])]
    counts, totals, hits = sums[:, sums[0] > 0]
    if np.count_nonzero((hits > 0) & (hits < counts)) < 3:
        return None
    return _Bins(beta_features(totals / counts, bounds), hits / counts, counts)


def fit_beta(
    scores: Floats, targets: Floats | Bools, bounds: Bounds, start: BetaMap | None = None
) -> BetaMap:
    """Maximum likelihood. A negative slope is set to zero and the rest refitted, once."""
    is_large = len(scores) > MANY_SAMPLES
    bins = _binned(scores, targets, bounds, NARROW_BINS if is_large else MAX_BINS)
    if bins and is_large and bins.counts.max() < FULLEST_BIN * len(scores):
        fitted = _without_negative_slopes(bins.fit, bounds, start)
        if _largest_step(fitted, scores) < LARGEST_STEP:
            return fitted
    features = beta_features(scores, bounds)

    def fit_scores(used: slice, guess: Floats | None) -> Floats:
        # The bins' fit lands so near the optimum that a pass or two over all the scores finish it.
        return fit_logistic(features[used], targets, start=bins.fit(used, guess) if bins else guess)

    return _without_negative_slopes(fit_scores, bounds, start)


def _without_negative_slopes(
    fit: Callable[[slice, Floats | None], Floats], bounds: Bounds, start: BetaMap | None
) -> BetaMap:
    a, b, c = fit(slice(2), np.array([start.a, start.b, start.c]) if start else None)
    if a < 0:
        a, (b, c) = 0, fit(slice(1, 2), None)
    elif b < 0:
        b, (a, c) = 0, fit(slice(1), None)
    return BetaMap(float(a), float(b), float(c), bounds)


def _largest_step(fitted: BetaMap, scores: Floats) -> float:
    """The most that the logit changes across one of the narrow bins."""
    edges = np.linspace(float(scores.min()), float(scores.max()), NARROW_BINS + 1)
    logits = np.array([fitted.a, fitted.b]) @ beta_features(edges, fitted.bounds)
    return float(np.abs(np.diff(logits)).max())


def are_cosines(scores: Floats) -> bool:
    """Rounding can take a cosine just past 1."""
    return bool(np.abs(scores).max() <= 1 + 1e-3)


def range_of(scores: Floats) -> Bounds:
    """Bounds for scores on any other scale, with room so that the extremes are no outliers."""
    low, high = float(scores.min()), float(scores.max())
    room = 0.01 * (high - low) or 1
    return low - room, high + room
