"""The ROC curve and the thresholds read from it. A pair is accepted when score >= threshold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.predictions import allowed_errors

NAN = float("nan")


def highest_rejected(impostors: Floats, errors: int) -> float:
    """The highest of these scores that must be rejected, if only so many may be accepted."""
    if errors >= len(impostors):
        return -np.inf
    return float(np.partition(impostors, -1 - errors)[-1 - errors])


def threshold_for_fmr(scores: Floats, labels: Bools, target: float) -> float:
    """The lowest score at which the FMR is at most the target; NaN without impostors."""
    return Roc.up_to(target, scores, labels).threshold_for_fpr(target)


@dataclass(frozen=True)
class Roc:
    """The origin, then one point per distinct score, descending. Ties move together."""

    thresholds: Floats
    false_accepts: Ints
    true_accepts: Ints

    @classmethod
    def of(cls, scores: Floats, labels: Bools) -> Self:
        scores = scores.astype(np.float64, copy=False)
        ordered = np.sort(scores)
        is_new = np.ones(len(ordered), bool)
        np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
        starts = np.flatnonzero(is_new)
        distinct = np.append(ordered[starts], np.inf)
        if len(ordered):
            distinct[-1] = np.nextafter(ordered[-1], np.inf)
        genuine = np.sort(scores.compress(labels))
        true = np.bincount(np.searchsorted(distinct, genuine), minlength=len(distinct))
        true = np.cumsum(true[::-1])
        return cls(distinct[::-1], np.append(len(scores) - starts, 0)[::-1] - true, true)

    @classmethod
    def weighted(cls, scores: Floats, labels: Bools, weights: Floats | None) -> Self:
        """Its counts are sums of weights, so only its rates and thresholds may be read."""
        if weights is None or not len(scores):
            return cls.of(scores, labels)
        order = np.argsort(-scores)
        scores, labels, weights = scores[order], labels[order], weights[order]
        last = np.r_[scores[1:] != scores[:-1], True]
        false, true = (np.r_[0, np.cumsum(weights * kind)[last]] for kind in (~labels, labels))
        return cls(np.r_[np.nextafter(scores[0], np.inf), scores[last]], false, true)

    @classmethod
    def up_to(cls, fpr: float, scores: Floats, labels: Bools) -> Self:
        """The curve until it has passed `fpr`, and then only its end. Few scores need sorting."""
        impostors = scores.compress(~labels)
        kept = scores >= highest_rejected(impostors, allowed_errors(len(impostors), fpr) + 1)
        start = cls.of(scores.compress(kept), labels.compress(kept))
        if kept.all():
            return start
        return cls(
            np.append(start.thresholds, scores.min()),
            np.append(start.false_accepts, len(impostors)),
            np.append(start.true_accepts, len(scores) - len(impostors)),
        )

    @property
    def impostors(self) -> int:
        return int(self.false_accepts[-1])

    @property
    def genuine(self) -> int:
        return int(self.true_accepts[-1])

    @cached_property
    def fpr(self) -> Floats:
        return self.false_accepts / (self.false_accepts[-1] or NAN)

    @cached_property
    def tpr(self) -> Floats:
        return self.true_accepts / (self.true_accepts[-1] or NAN)

    def auroc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr)) if len(self.fpr) > 1 else NAN

    def tpr_at(self, fpr: float) -> float:
        return float(np.interp(fpr, self.fpr, self.tpr)) if self.impostors else NAN

    def threshold_for_fpr(self, target: float) -> float:
        """The lowest threshold whose FPR is at most the target."""
        if not self.impostors:
            return NAN
        most = allowed_errors(self.impostors, target)
        return float(self.thresholds[np.searchsorted(self.false_accepts, most, "right") - 1])

    def threshold_for_fnr(self, target: float) -> float:
        """The highest threshold whose FNR is at most the target."""
        if not self.genuine:
            return NAN
        fewest = self.genuine - allowed_errors(self.genuine, target)
        return float(self.thresholds[np.searchsorted(self.true_accepts, fewest)])

    def errors_at(self, threshold: float) -> tuple[int, int]:
        """The false accepts and false rejects."""
        point = max(int(np.count_nonzero(self.thresholds >= threshold)) - 1, 0)
        return int(self.false_accepts[point]), self.genuine - int(self.true_accepts[point])

    def rates_at(self, threshold: float) -> dict[str, float]:
        """Counted rates, NaN where there is no pair to count or no threshold."""
        if np.isnan(threshold):
            return dict.fromkeys(("fpr", "fnr", "accuracy"), NAN)
        false_accepts, false_rejects = self.errors_at(threshold)
        pairs = self.impostors + self.genuine
        return {
            "fpr": false_accepts / (self.impostors or NAN),
            "fnr": false_rejects / (self.genuine or NAN),
            "accuracy": 1 - (false_accepts + false_rejects) / (pairs or NAN),
        }


@dataclass(frozen=True)
class InterpolatedRoc:
    """The FairCal papers' reading of a curve: straight lines between its points.

    A rate read this way is not a count. It exceeds the counted FPR by up to one impostor.
    """

    roc: Roc
    capped: bool
    """Whether scores are cosines or probabilities, whose thresholds the papers cap at 1."""

    @cached_property
    def thresholds(self) -> Floats:
        if not self.capped:
            return self.roc.thresholds
        return np.append(1.0, np.minimum(self.roc.thresholds[1:], 1.0))

    def threshold_for_fpr(self, target: float) -> float:
        if not self.roc.impostors:
            return NAN
        return float(np.interp(target, self.roc.fpr, self.thresholds))

    def threshold_for_fnr(self, target: float) -> float:
        if not self.roc.genuine:
            return NAN
        return float(np.interp(1 - target, self.roc.tpr, self.thresholds))

    def fpr_at(self, thresholds: Floats) -> Floats:
        return np.interp(thresholds, self.thresholds[::-1], self.roc.fpr[::-1])

    def rates_at(self, threshold: float) -> dict[str, float]:
        tpr = np.interp(threshold, self.thresholds[::-1], self.roc.tpr[::-1])
        return {"fpr": float(self.fpr_at(np.array([threshold]))[0]), "fnr": 1 - float(tpr)}
