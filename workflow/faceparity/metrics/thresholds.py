"""The thresholds that `Roc` gives, in a fraction of the time and memory of a whole curve."""

from bisect import bisect_right

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.metrics.predictions import TARGETS

OPERATING_POINTS = [
    "accuracy",
    *(f"{rate}@{target}" for rate in ("fpr", "fnr") for target in TARGETS),
]


def operating_thresholds(scores: Floats, labels: Bools) -> dict[str, float]:
    """For scores of both classes."""
    impostors, genuine = (
        scores.compress(kind).astype(float, copy=False) for kind in (~labels, labels)
    )
    impostors.sort()
    genuine.sort()
    found = [_most_accurate(impostors, genuine)]
    for target in TARGETS:
        highest_rejected = impostors[-1 - _allowed_errors(len(impostors), target)]
        found.append(_next_above(highest_rejected, impostors, genuine))
    for target in TARGETS:
        found.append(float(genuine[_allowed_errors(len(genuine), target)]))
    return dict(zip(OPERATING_POINTS, found, strict=True))


def _allowed_errors(pairs: int, rate: float) -> int:
    """By division, as a rate is reported. `rate * pairs` can round to the other side."""
    return bisect_right(range(pairs), rate, key=lambda errors: errors / pairs) - 1


def _next_above(score: float, *classes: Floats) -> float:
    higher = [own[np.searchsorted(own, score, "right")] for own in classes if own[-1] > score]
    return float(min(higher, default=np.nextafter(score, np.inf)))


def _most_accurate(impostors: Floats, genuine: Floats) -> float:
    """Halfway between the two scores that the best cut separates, and of equal cuts the highest."""
    # The pairs that are decided rightly, with each genuine score as the threshold.
    right = np.searchsorted(impostors, genuine) + np.arange(len(genuine), 0, -1)
    if right.max() <= len(impostors):  # as good as rejecting everything
        return _next_above(max(impostors[-1], genuine[-1]))
    upper = genuine[np.flatnonzero(right == right.max())[-1]]
    lower = [own[np.searchsorted(own, upper) - 1] for own in (impostors, genuine) if own[0] < upper]
    following = max(lower, default=upper)
    middle = (upper + following) / 2
    return float(middle if middle > following else upper)
