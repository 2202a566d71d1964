"""The papers' methods that train no network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.maps import CalibrationMap, apply_each, members_of
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.pairs import MIXED, has_both_classes
from faceparity.metrics.predictions import TARGETS, Prediction
from faceparity.metrics.roc import Roc

# The raw score, with one calibration map for everybody.


@dataclass(frozen=True)
class Baseline(Method):
    map: CalibrationMap
    ranks_by_probability: bool

    works_unfitted = True

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        by_probability = options.protocol["baseline_score"] == "probability"
        return cls(options.maps.fit(pairs.score, labels), by_probability)

    def predict(self, pairs: Pairs) -> Prediction:
        probability = self.map(pairs.score)
        return Prediction(probability if self.ranks_by_probability else pairs.score, probability)


# FairCal (Salvador et al., 2022), on k-means or on a Gaussian mixture (Don et al., 2023).


@dataclass(frozen=True)
class FairCal(Method):
    """One calibration map per cluster; a pair gets the mean of its two, weighted by size."""

    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    sizes: Ints

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        members = pairs.by_cluster()
        overall = options.maps.fit(pairs.score, labels)
        maps = [
            options.maps.fit_local(pairs.score[rows], labels[rows], overall) for rows in members
        ]
        return cls(overall, maps, np.array([len(rows) for rows in members]))

    def predict(self, pairs: Pairs) -> Prediction:
        first, second = pairs.clusters()
        near, far = self.sizes.take(first), self.sizes.take(second)
        by_first, by_second = apply_each(self.maps, pairs.score, first, second)
        probability = (near * by_first + far * by_second) / np.maximum(near + far, 1)
        unseen = np.flatnonzero(near + far == 0)
        probability[unseen] = self.overall(pairs.score[unseen])
        return Prediction(probability, probability)


# Oracle (Salvador et al., 2022): one calibration map per true group.


@dataclass(frozen=True)
class Oracle(Method):
    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    rejects_mixed_pairs: bool

    varies_by = ("attribute",)

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        members = members_of(pairs.groups(), max(int(pairs.groups().max()), -1) + 1)
        overall = options.maps.fit(pairs.score, labels)
        maps = [
            options.maps.fit_local(pairs.score[rows], labels[rows], overall) for rows in members
        ]
        return cls(overall, maps, options.protocol["oracle_mixed_pairs"] == "zero")

    def predict(self, pairs: Pairs) -> Prediction:
        groups, probability = pairs.groups(), np.zeros(len(pairs.score))
        outside = (groups < 0) | (groups >= len(self.maps))
        rest = np.flatnonzero(outside & (groups != MIXED) if self.rejects_mixed_pairs else outside)
        probability[rest] = self.overall(pairs.score[rest])
        for local, rows in zip(self.maps, members_of(groups, len(self.maps)), strict=True):
            probability[rows] = local(pairs.score[rows])
        return Prediction(probability, probability)


# Fair score normalisation (Terhörst et al., 2020), as the FairCal papers run it.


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


# Group-specific thresholds: FSN with the true groups in place of clusters.


class Gst(Fsn):
    varies_by = ("attribute", "target_fpr")

    @staticmethod
    def possible_shifts(shifts: Floats) -> Floats:
        """A pair in no group is not shifted."""
        return np.r_[shifts, 0]

    @staticmethod
    def subsets(pairs: Pairs) -> Iterable[Ints]:
        return members_of(pairs.groups(), max(int(pairs.groups().max()), -1) + 1)

    @staticmethod
    def shifted(pairs: Pairs, shifts: Floats) -> Floats:
        # A code below or past the fitted groups is clipped to one of the zeros.
        return pairs.score - np.r_[0, shifts, 0].take(pairs.groups() + np.intp(1), mode="clip")
