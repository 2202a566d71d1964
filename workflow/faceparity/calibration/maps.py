"""Fitting maps from scores to probabilities, and what to do where a fit is impossible."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.beta import COSINE, BetaMap, Bounds, apply_betas, fit_beta
from faceparity.calibration.other_maps import OTHER_CALIBRATORS

CalibrationMap = Callable[[Floats], Floats]
FEW_CODES = 16
"""Up to here, a pass for each code is quicker than sorting."""


def has_both_classes(labels: Bools) -> bool:
    return bool(labels.any() and not labels.all())


def _are_separable(scores: Floats, labels: Bools) -> bool:
    some = slice(None, None, 100)  # an overlap among these settles it
    if has_both_classes(labels[some]) and not _are_separable(scores[some], labels[some]):
        return False
    genuine, impostor = scores.compress(labels), scores.compress(~labels)
    return bool(impostor.max() <= genuine.min() or genuine.max() <= impostor.min())


def members_of(codes: Ints, count: int) -> Iterator[Ints]:
    """For each code from 0 to count - 1, the positions that hold it."""
    if count <= FEW_CODES:
        return (np.flatnonzero(codes == code) for code in range(count))
    small = codes.astype(np.int16 if count < 2**15 - 1 else np.int32)  # 16 bits sort in linear time
    order = np.argsort(small, kind="stable")
    edges = np.searchsorted(small, np.arange(count + 1, dtype=small.dtype), sorter=order)
    return (order[edges[code] : edges[code + 1]] for code in range(count))


def apply_each(maps: Sequence[CalibrationMap], scores: Floats, *choices: Ints) -> Floats:
    """For each array of choices, every score through the map that it chooses."""
    betas = [fitted for fitted in maps if isinstance(fitted, BetaMap)]
    if len(betas) == len(maps) and len({tuple(beta.bounds) for beta in betas}) == 1:
        return apply_betas(betas, scores, choices)
    probabilities = np.empty((len(choices), len(scores)))
    for found, choice in zip(probabilities, choices, strict=True):
        for fitted, rows in zip(maps, members_of(choice, len(maps)), strict=True):
            found[rows] = fitted(scores[rows])
    return probabilities


@dataclass(frozen=True)
class MapFitter:
    calibrator: str = "beta"
    bounds: Bounds = COSINE
    counts: Counter[str] = field(default_factory=Counter)
    """How many maps were `fitted`, were `separable`, or gave way to the `global` one."""

    def fit(
        self, scores: Floats, labels: Bools, start: CalibrationMap | None = None
    ) -> CalibrationMap:
        targets: Floats | Bools = labels
        if _are_separable(scores, labels):
            # The likelihood has no maximum, so aim at Platt's smoothed targets.
            self.counts["separable"] += 1
            genuine, impostors = np.count_nonzero(labels), np.count_nonzero(~labels)
            targets = np.where(labels, 1 - 1 / (genuine + 2), 1 / (impostors + 2))
        else:
            self.counts["fitted"] += 1
        if self.calibrator == "beta":
            return fit_beta(
                scores, targets, self.bounds, start if isinstance(start, BetaMap) else None
            )
        return OTHER_CALIBRATORS[self.calibrator](scores, targets.astype(float), self.bounds)

    def fit_local(self, scores: Floats, labels: Bools, overall: CalibrationMap) -> CalibrationMap:
        """A cluster's or group's map, or the overall one if it lacks a class."""
        if has_both_classes(labels):
            return self.fit(scores, labels, overall)
        self.counts["global"] += 1
        return overall
