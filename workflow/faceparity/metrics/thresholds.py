"""Thresholds for a target rate. A pair is accepted when its score is at least the threshold."""

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.metrics.predictions import TARGETS

OPERATING_POINTS = [
    "accuracy",
    *(f"{rate}@{target}" for rate in ("fpr", "fnr") for target in TARGETS),
]


def allowed_errors(pairs: int, rate: float) -> int:
    """The most errors that keep to a rate. It divides, as `rate * pairs` can round either way."""
    nearest = round(rate * pairs)
    return nearest - 1 if nearest and nearest / pairs > rate else nearest


def highest_rejected(impostors: Floats, errors: int) -> float:
    """The highest of these scores that must be rejected, if only so many may be accepted."""
    if errors >= len(impostors):
        return -np.inf
    return float(np.partition(impostors, -1 - errors)[-1 - errors])


def threshold_for_fmr(scores: Floats, labels: Bools, target: float) -> float:
    """The lowest score at which the FMR is at most the target; NaN without impostors."""
    impostors = scores.compress(~labels)
    if not len(impostors):
        return np.nan
    rejected = highest_rejected(impostors, allowed_errors(len(impostors), target))
    accepted = scores.compress(scores > rejected)
    return float(accepted.min() if len(accepted) else np.nextafter(rejected, np.inf))


def operating_thresholds(scores: Floats, labels: Bools) -> dict[str, float]:
    """The threshold of each of the `OPERATING_POINTS`, for scores of both classes.

    Each class is sorted once, which takes a fraction of the time and memory of a whole curve.
    """
    impostors, genuine = (
        scores.compress(kind).astype(float, copy=False) for kind in (~labels, labels)
    )
    impostors.sort()
    genuine.sort()
    thresholds = [_most_accurate(impostors, genuine)]
    for target in TARGETS:
        rejected = impostors[-1 - allowed_errors(len(impostors), target)]
        thresholds.append(_next_above(rejected, impostors, genuine))
    for target in TARGETS:
        thresholds.append(float(genuine[allowed_errors(len(genuine), target)]))
    return dict(zip(OPERATING_POINTS, thresholds, strict=True))


def _next_above(score: float, *classes: Floats) -> float:
    higher = [kind[np.searchsorted(kind, score, "right")] for kind in classes if kind[-1] > score]
    return float(min(higher, default=np.nextafter(score, np.inf)))


def _most_accurate(impostors: Floats, genuine: Floats) -> float:
    """Halfway between the two scores that the best cut separates, and of equal cuts the highest."""
    # The pairs that are decided rightly, with each genuine score as the threshold.
    right = np.searchsorted(impostors, genuine) + np.arange(len(genuine), 0, -1)
    if right.max() <= len(impostors):  # as good as rejecting everything
        return _next_above(max(impostors[-1], genuine[-1]))
    upper = genuine[np.flatnonzero(right == right.max())[-1]]
    classes = impostors, genuine
    lower = [kind[np.searchsorted(kind, upper) - 1] for kind in classes if kind[0] < upper]
    following = max(lower, default=upper)
    middle = (upper + following) / 2
    return float(middle if middle > following else upper)
