"""FairCal's metrics of one method on each test fold, in percent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.pairs import attributes_of, pair_groups
from faceparity.metrics.predictions import POOLED, TARGETS, HeldOut, Variant
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc

# How far probabilities are from the frequencies that they claim.

MEASURES = ("ks", "ece", "brier")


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
        return dict.fromkeys(MEASURES, float("nan"))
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


# Every metric of one method on each test fold, in percent.

RATE_POINTS = [(rate, target) for rate in ("fpr", "fnr") for target in TARGETS]
METRIC_COLUMNS = ["attribute", "metric", "fold", "value", "groups"]
GROUP_COLUMNS = ["attribute", "group", "metric", "fold", "value"]


@dataclass(frozen=True)
class Conventions:
    calibration_groups: Literal["main", "overlapping"]
    group_ddof: int
    thresholds: Literal["calibration", "test"]
    group_rates: Literal["counted", "interpolated"]
    ties: Literal["averaged", "row_order"]
    ece_bins: int
    cosines: bool = True


def deviations(values: Sequence[float], ddof: int) -> dict[str, float]:
    """The unweighted mean over groups, and how far they lie from it. One group has no spread."""
    known = np.array([value for value in values if not np.isnan(value)])
    mean = float(known.mean()) if len(known) else NAN
    if len(known) < 2:
        return {"mean": mean, "aad": NAN, "mad": NAN, "std": NAN}
    gaps = np.abs(known - mean)
    return {"mean": mean, "aad": gaps.mean(), "mad": gaps.max(), "std": known.std(ddof=ddof)}


class _Fold:
    def __init__(
        self, fold: int, tested: pd.DataFrame, held_out: HeldOut, conventions: Conventions
    ) -> None:
        self.fold, self.held_out, self.conventions = fold, held_out, conventions
        self.rows = np.flatnonzero(tested.fold == fold)
        self.labels = tested.label.to_numpy()
        self.curves = {variant: self.roc(variant, self.rows) for variant in held_out.predictions}

    def roc(self, variant: Variant, rows: Ints) -> Roc:
        return Roc.of(self.held_out.predictions[variant].score[rows], self.labels[rows])

    def reading(self, roc: Roc) -> Roc | InterpolatedRoc:
        if self.conventions.group_rates == "counted":
            return roc
        return InterpolatedRoc(roc, capped=self.conventions.cosines)

    def variant(self, attribute: str | None, rate: str, target: float) -> Variant:
        return self.held_out.variant(attribute, target if rate == "fpr" else None)

    def threshold(self, variant: Variant, rate: str, target: float) -> float:
        if self.conventions.thresholds == "calibration":
            return self.held_out.thresholds[variant, self.fold][f"{rate}@{target}"]
        curve = self.reading(self.curves[variant])
        return curve.threshold_for_fpr(target) if rate == "fpr" else curve.threshold_for_fnr(target)

    def global_metrics(self) -> Iterator[tuple[str, float]]:
        main = self.held_out.variant()
        yield "auroc", self.curves[main].auroc()
        for target in TARGETS:
            yield f"tpr@{target}", self.curves[self.variant(None, "fpr", target)].tpr_at(target)
        best = self.held_out.thresholds[main, self.fold]["accuracy"]
        yield "accuracy", self.curves[main].rates_at(best)["accuracy"]
        for rate, target in RATE_POINTS:
            variant = self.variant(None, rate, target)
            achieved = self.curves[variant].rates_at(self.threshold(variant, rate, target))
            yield f"achieved_{rate}@{target}", achieved[rate]

    def group_metrics(self, attribute: str, rows: Ints) -> Iterator[tuple[str, float]]:
        yield from calibration_errors(
            self.held_out.predictions[self.held_out.variant(attribute)].probability[rows],
            self.labels[rows],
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
    tested: pd.DataFrame, held_out: HeldOut, conventions: Conventions
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The metrics by fold, and the groups' own values behind the deviations."""
    groups = {attribute: pair_groups(tested, attribute) for attribute in attributes_of(tested)}
    metrics: list[tuple[Any, ...]] = []
    by_group: list[tuple[Any, ...]] = []
    for number in sorted(tested.fold.unique()) if held_out.predictions else ():
        fold = _Fold(number, tested, held_out, conventions)
        metrics += [(None, name, number, 100 * v, None) for name, v in fold.global_metrics()]
        values: dict[tuple[str, str], list[float]] = {}
        for attribute, (codes, names) in groups.items():
            own = codes[fold.rows]
            for code, group in enumerate(names):
                for name, v in fold.group_metrics(attribute, fold.rows.compress(own == code)):
                    by_group.append((attribute, group, name, number, 100 * v))
                    values.setdefault((attribute, name), []).append(100 * v)
        if conventions.calibration_groups == "overlapping" and len(groups) > 1:
            for name in MEASURES:
                values[POOLED, name] = [v for a in groups for v in values.get((a, name), [])]
        for (attribute, name), found in values.items():
            used = int(np.isfinite(found).sum())
            for statistic, v in deviations(found, conventions.group_ddof).items():
                metrics.append((attribute, f"{name}_{statistic}", number, v, used))
    types = {"attribute": "str", "metric": "str", "fold": int, "value": float}
    return (
        pd.DataFrame(metrics, columns=METRIC_COLUMNS).astype(types | {"groups": "Int64"}),
        pd.DataFrame(by_group, columns=GROUP_COLUMNS).astype(types | {"group": "str"}),
    )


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
