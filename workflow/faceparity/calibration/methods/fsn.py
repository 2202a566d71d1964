"""Fair score normalisation (Terhörst et al., 2020), as the FairCal papers run it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.maps import CalibrationMap, has_both_classes
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import TARGETS, Prediction
from faceparity.metrics.roc import Roc


def nearest_threshold(scores: Floats, labels: Bools, target: float) -> float | None:
    """The lowest corner of the ROC among those whose FPR is nearest the target.

    None if that is the origin, which accepts nothing.
    """
    # A corner beyond twice the target is further from it than the origin is.
    roc = Roc.up_to(2 * target, scores, labels)
    corner = np.ones(len(roc.thresholds), bool)
    corner[2:-1] = np.diff(roc.false_accepts[1:], 2) != 0
    corner[2:-1] |= np.diff(roc.true_accepts[1:], 2) != 0
    gap = np.abs(roc.fpr[corner] - target)
    chosen = np.flatnonzero(gap == gap.min())[-1]
    return float(roc.thresholds[corner][chosen]) if chosen else None


def threshold_shifts(
    scores: Floats, labels: Bools, subsets: Iterable[Ints], options: Options
) -> Floats:
    """How far each subset's threshold for the target lies above that of all the pairs."""
    # The papers inherit scikit-learn's old stand-in for "accept nothing": the top score plus 1.
    sentinel = options.protocol["fsn_unreachable"] == "sentinel"
    overall = nearest_threshold(scores, labels, options.target_fpr)
    if overall is None:
        overall = float(scores.max()) + sentinel
    shifts = []
    for rows in subsets:
        local = None
        if has_both_classes(labels[rows]):
            local = nearest_threshold(scores[rows], labels[rows], options.target_fpr)
            if local is None and sentinel:
                options.maps.counts["sentinel"] += 1
                local = float(scores[rows].max()) + 1
        options.maps.counts["global" if local is None else "fitted"] += 1
        shifts.append(0 if local is None else local - overall)
    return np.array(shifts, np.float64)


@dataclass(frozen=True)
class Fsn(Method):
    """Shift each score by its clusters' thresholds, so that one threshold suits them all."""

    shifts: Floats
    map: CalibrationMap

    varies_by: ClassVar[tuple[Literal["attribute", "target_fpr"], ...]] = ("target_fpr",)

    @classmethod
    def targets(cls, options: Options) -> tuple[float, ...]:
        return TARGETS if options.protocol["fsn_target"] == "column" else TARGETS[:1]

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        shifts = threshold_shifts(pairs.score, labels, cls.subsets(pairs), options)
        reach = cls.possible_shifts(shifts)
        low, high = options.maps.bounds
        maps = replace(options.maps, bounds=(low - reach.max(), high - reach.min()))
        return cls(shifts, maps.fit(cls.shifted(pairs, shifts), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.shifted(pairs, self.shifts)
        return Prediction(scores, self.map(scores))

    @staticmethod
    def possible_shifts(shifts: Floats) -> Floats:
        return shifts

    @staticmethod
    def subsets(pairs: Pairs) -> Iterable[Ints]:
        return pairs.by_cluster()

    @staticmethod
    def shifted(pairs: Pairs, shifts: Floats) -> Floats:
        first, second = pairs.clusters()
        return pairs.score - (shifts[first] + shifts[second]) / 2
