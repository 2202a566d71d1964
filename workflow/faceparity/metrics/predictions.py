"""A method's held-out predictions, which may differ by attribute or by target FPR."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Floats

TARGETS = (0.001, 0.01)
POOLED = "all-attributes"
"""The attribute whose groups are those of every attribute together, overlapping."""


class Variant(NamedTuple):
    attribute: str | None = None
    target_fpr: float | None = None


class Prediction(NamedTuple):
    score: Floats
    """What is ranked and thresholded."""
    probability: Floats


@dataclass(frozen=True)
class HeldOut:
    """Each variant's prediction for every tested pair, and its thresholds by fold.

    The first variant is the main one. Thresholds come from the fold's calibration pairs, and are
    keyed by operating point: `accuracy`, `fpr@X` or `fnr@X`.
    """

    predictions: dict[Variant, Prediction]
    thresholds: dict[tuple[Variant, int], dict[str, float]]

    def variant(self, attribute: str | None = None, target_fpr: float | None = None) -> Variant:
        """The variant made for this attribute or target, or else the main one."""
        return max(
            self.predictions,
            key=lambda v: (
                (v.attribute is not None and v.attribute == attribute)
                + (v.target_fpr is not None and v.target_fpr == target_fpr)
            ),
        )

    def to_tables(self, tested: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        variants, rows = list(self.predictions), len(tested)
        attributes = pd.Categorical(pd.array([v.attribute for v in variants], "str"))
        predictions = pd.DataFrame(
            {name: np.tile(tested[name], len(variants)) for name in ("row", "fold")}
            | {
                name: np.concatenate([np.empty(0), *(p[i] for p in self.predictions.values())])
                for i, name in enumerate(Prediction._fields)
            }
            | {"attribute": attributes.repeat(rows)}
            | {"target_fpr": np.array([v.target_fpr for v in variants], float).repeat(rows)}
        )
        thresholds = pd.DataFrame(
            [
                (*variant, fold, point, threshold)
                for (variant, fold), points in self.thresholds.items()
                for point, threshold in points.items()
            ],
            columns=[*Variant._fields, "fold", "operating_point", "threshold"],
        )
        return predictions, thresholds.astype({"attribute": "str", "target_fpr": float})

    @classmethod
    def from_tables(cls, predictions: pd.DataFrame, thresholds: pd.DataFrame) -> Self:
        points: dict[tuple[Variant, int], dict[str, float]] = {}
        for row in thresholds.itertuples():
            variant = Variant(*(None if pd.isna(v) else v for v in (row.attribute, row.target_fpr)))
            points.setdefault((variant, row.fold), {})[row.operating_point] = row.threshold
        variants = list(dict.fromkeys(variant for variant, _ in points))
        if not variants:
            return cls({}, {})
        columns = [np.split(predictions[n].to_numpy(), len(variants)) for n in Prediction._fields]
        return cls(dict(zip(variants, map(Prediction, *columns), strict=True)), points)
