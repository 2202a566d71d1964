"""FairCal's metrics of one method on each test fold, in percent."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.config.studies import Conventions
from faceparity.metrics.fairness import mean_absolute_deviation
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import POOLED, TARGETS, Predictions, Variant
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc

MEASURES = ("ks", "ece", "brier")
RATE_POINTS = [(rate, target) for rate in ("fpr", "fnr") for target in TARGETS]
COLUMNS = {"attribute": "str", "metric": "str", "fold": int, "value": float, "groups": "Int64"}


def calibration_errors(
    probabilities: Floats, labels: Bools, *, bins: int, average_ties: bool
) -> dict[str, float]:
    """KS, ECE and the Brier score.

    With pairs in order of probability and C_m the sum of (p - y) over the first m, KS is
    max |C_m| / n. ECE sums |C| over bins of equal count. With `average_ties`, tied pairs share
    their mean label, so that the order of the rows cannot matter.
    """
    count = len(labels)
    if not count or np.isnan(probabilities).any():
        return dict.fromkeys(MEASURES, NAN)
    order = np.argsort(probabilities, kind=None if average_ties else "stable")
    ordered, outcomes = probabilities[order], labels[order].astype(np.float64)
    if average_ties:
        tie = np.cumsum(np.r_[0, ordered[1:] != ordered[:-1]])
        outcomes = (np.bincount(tie, outcomes) / np.bincount(tie))[tie]
    cumulative = np.r_[0, np.cumsum(ordered - outcomes)] / count
    edges = np.r_[0, np.arange(1, bins + 1) * (count - 1) // bins + 1]
    return {
        "ks": float(np.abs(cumulative).max()),
        "ece": float(np.abs(np.diff(cumulative[edges])).sum()),
        "brier": float(np.mean((probabilities - labels) ** 2)),
    }


def deviations(values: Sequence[float], ddof: int) -> dict[str, float]:
    """The unweighted mean over groups, and how far they lie from it. One group has no spread."""
    known = np.array([value for value in values if not np.isnan(value)])
    mean = float(known.mean()) if len(known) else NAN
    if len(known) < 2:
        return {"mean": mean, "aad": NAN, "mad": NAN, "std": NAN}
    aad, widest = float(mean_absolute_deviation(known)), np.abs(known - mean).max()
    return {"mean": mean, "aad": aad, "mad": widest, "std": known.std(ddof=ddof)}


class _Fold:
    def __init__(
        self, fold: int, tested: ScoredPairs, predictions: Predictions, conventions: Conventions
    ) -> None:
        self.fold, self.tested = fold, tested
        self.predictions, self.conventions = predictions, conventions
        self.rows = np.flatnonzero(tested.pairs.fold == fold)
        self.curves = {variant: self.roc(variant, self.rows) for variant in predictions.variants}

    def roc(self, variant: Variant, rows: Ints) -> Roc:
        return Roc.of(self.predictions.variants[variant].score[rows], self.tested.labels[rows])

    def reading(self, roc: Roc) -> Roc | InterpolatedRoc:
        if self.conventions.group_rates == "counted":
            return roc
        return InterpolatedRoc(roc, capped=self.tested.cosines)

    def variant(self, attribute: str | None, rate: str, target: float) -> Variant:
        return self.predictions.variant(attribute, target if rate == "fpr" else None)

    def threshold(self, variant: Variant, rate: str, target: float) -> float:
        if self.conventions.thresholds == "calibration":
            return self.predictions.thresholds[variant, self.fold][f"{rate}@{target}"]
        curve = self.reading(self.curves[variant])
        return curve.threshold_for_fpr(target) if rate == "fpr" else curve.threshold_for_fnr(target)

    def global_metrics(self) -> Iterator[tuple[str, float]]:
        main = self.predictions.variant()
        yield "auroc", self.curves[main].auroc()
        for target in TARGETS:
            yield f"tpr@{target}", self.curves[self.variant(None, "fpr", target)].tpr_at(target)
        best = self.predictions.thresholds[main, self.fold]["accuracy"]
        yield "accuracy", self.curves[main].rates_at(best)["accuracy"]
        for rate, target in RATE_POINTS:
            variant = self.variant(None, rate, target)
            achieved = self.curves[variant].rates_at(self.threshold(variant, rate, target))
            yield f"achieved_{rate}@{target}", achieved[rate]

    def group_metrics(self, attribute: str, rows: Ints) -> Iterator[tuple[str, float]]:
        yield from calibration_errors(
            self.predictions.of(attribute).probability[rows],
            self.tested.labels[rows],
            bins=self.conventions.ece_bins,
            average_ties=self.conventions.ties == "averaged",
        ).items()
        curves: dict[Variant, Roc | InterpolatedRoc] = {}
        for rate, target in RATE_POINTS:
            variant = self.variant(attribute, rate, target)
            if variant not in curves:
                curves[variant] = self.reading(self.roc(variant, rows))
            rates = curves[variant].rates_at(self.threshold(variant, rate, target))
            yield f"{rate}@{target}", rates[rate]


def evaluate(
    tested: ScoredPairs, predictions: Predictions, conventions: Conventions
) -> pd.DataFrame:
    """Each fold's overall metrics, and how far its groups' metrics lie from their mean."""
    attributes = tested.attributes
    metrics: list[tuple[Any, ...]] = []
    for number in sorted(tested.pairs.fold.unique()) if predictions.variants else ():
        fold = _Fold(number, tested, predictions, conventions)
        metrics += [(None, name, number, 100 * v, None) for name, v in fold.global_metrics()]
        by_group: dict[tuple[str, str], list[float]] = {}
        for attribute in attributes:
            codes, names = tested.groups[attribute]
            codes = codes[fold.rows]
            for code in range(len(names)):
                for name, value in fold.group_metrics(attribute, fold.rows.compress(codes == code)):
                    by_group.setdefault((attribute, name), []).append(100 * value)
        if conventions.calibration_groups == "overlapping" and len(attributes) > 1:
            for name in MEASURES:
                by_group[POOLED, name] = [
                    v for a in attributes for v in by_group.get((a, name), [])
                ]
        for (attribute, name), values in by_group.items():
            used = int(np.isfinite(values).sum())
            for statistic, value in deviations(values, conventions.group_ddof).items():
                metrics.append((attribute, f"{name}_{statistic}", number, value, used))
    return pd.DataFrame(metrics, columns=list(COLUMNS)).astype(COLUMNS)


def summarise(folds: pd.DataFrame, keys: Sequence[str], ddof: int) -> pd.DataFrame:
    """Mean and deviation over the folds that have a value, with the number of those folds and
    the fewest groups that any of them used."""
    used = folds.assign(groups=folds.groups.where(folds.value.notna()))
    grouped = used.groupby([*keys, "attribute", "metric"], dropna=False, sort=False)
    count = grouped.value.count()
    return pd.DataFrame(
        {
            "mean": grouped.value.mean(),
            "sd": grouped.value.std(ddof=ddof).where(count > 1),
            "folds": count,
            "groups": grouped["groups"].min(),
        }
    ).reset_index()
