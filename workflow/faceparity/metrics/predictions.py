"""A method's held-out predictions, and the thresholds from its calibration pairs."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from faceparity.arrays import Bools, Floats
from faceparity.storage import read_notes, read_numbers, read_table, write_table

TARGETS = (0.001, 0.01)
OPERATING_POINTS = ["accuracy", *(f"{rate}@{x}" for rate in ("fpr", "fnr") for x in TARGETS)]
POOLED = "all-attributes"
"""The attribute whose groups are those of every attribute together, overlapping."""


class Variant(NamedTuple):
    attribute: str | None = None
    target_fpr: float | None = None


class Prediction(NamedTuple):
    """A method's result, with one value of each field per pair."""

    score: Floats
    """What is ranked and thresholded."""
    probability: Floats


@dataclass(frozen=True)
class Occupancy:
    """How one fold's held-out images spread over the clusters."""

    fold: int
    occupied: int
    largest_share: float
    collapsed: bool


@dataclass(frozen=True)
class FitNotes:
    """What the report says of a method's fits."""

    left_out: str = ""
    """Why the data cannot support the method, if it cannot."""
    maps: dict[str, int] = field(default_factory=dict)
    """How many calibration maps there were of each kind."""
    occupancy: list[Occupancy] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    device: str = ""
    """Where it trained a network, if it did."""
    chosen: list[str] = field(default_factory=list)
    """For `auto`: the method of each fold."""
    choice: str = ""
    """For `auto`: why."""


@dataclass(frozen=True)
class Predictions:
    """Each variant's prediction for every tested pair, and its thresholds by fold.

    The first variant is the main one. Thresholds come from the fold's calibration pairs, and are
    keyed by operating point: `accuracy`, `fpr@X` or `fnr@X`. A method that was left out has no
    variant.
    """

    variants: dict[Variant, Prediction]
    thresholds: dict[tuple[Variant, int], dict[str, float]]
    notes: FitNotes = field(default_factory=FitNotes)

    def variant(self, attribute: str | None = None, target_fpr: float | None = None) -> Variant:
        """The variant made for this attribute or target, or else the main one."""
        main = next(iter(self.variants))
        if Variant(attribute, main.target_fpr) not in self.variants:
            attribute = main.attribute
        if Variant(attribute, target_fpr) not in self.variants:
            target_fpr = main.target_fpr
        return Variant(attribute, target_fpr)

    def of(self, attribute: str | None = None, target_fpr: float | None = None) -> Prediction:
        return self.variants[self.variant(attribute, target_fpr)]

    def parts(self, pairs: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The table of predictions for these scored pairs, one variant at a time."""
        tested = pairs.loc[pairs.tested, ["row", "fold"]]
        attributes = pd.Categorical(pd.array([v.attribute for v in self.variants], "str"))
        nothing = {Variant(): Prediction(np.empty(0), np.empty(0))}
        for place, (variant, prediction) in enumerate((self.variants or nothing).items()):
            rows = len(prediction.score)
            yield pd.DataFrame(
                {name: tested[name].to_numpy()[:rows] for name in tested}
                | prediction._asdict()
                | {"attribute": attributes[place : place + 1].repeat(rows)}
                | {"target_fpr": np.broadcast_to(np.array(variant.target_fpr, float), rows)},
                copy=False,
            )

    def threshold_table(self) -> pd.DataFrame:
        rows = [
            (*variant, fold, point, threshold)
            for (variant, fold), points in self.thresholds.items()
            for point, threshold in points.items()
        ]
        types = {"attribute": "str", "target_fpr": float, "fold": int}
        types |= {"operating_point": "str", "threshold": float}
        return pd.DataFrame(rows, columns=list(types)).astype(types)

    def save(self, predictions_path: Path, thresholds_path: Path, pairs: pd.DataFrame) -> None:
        write_table(predictions_path, self.parts(pairs))
        write_table(thresholds_path, self.threshold_table(), **asdict(self.notes))

    @classmethod
    def load(cls, predictions_path: Path, thresholds_path: Path) -> Self:
        saved = {name: note for name, note in read_notes(thresholds_path).items() if note}
        notes = TypeAdapter(FitNotes).validate_python(saved)
        thresholds: dict[tuple[Variant, int], dict[str, float]] = {}
        for row in read_table(thresholds_path).itertuples():
            variant = Variant(*(None if pd.isna(v) else v for v in (row.attribute, row.target_fpr)))
            thresholds.setdefault((variant, row.fold), {})[row.operating_point] = row.threshold
        variants = list(dict.fromkeys(variant for variant, _ in thresholds))
        columns = [
            read_numbers(predictions_path, name).reshape(len(variants) or 1, -1)
            for name in Prediction._fields
        ]
        return cls(dict(zip(variants, map(Prediction, *columns), strict=False)), thresholds, notes)


def allowed_errors(pairs: int, rate: float) -> int:
    """The most errors that keep to a rate. It divides, as `rate * pairs` can round either way."""
    nearest = round(rate * pairs)
    return nearest - 1 if nearest and nearest / pairs > rate else nearest


def operating_thresholds(scores: Floats, labels: Bools) -> dict[str, float]:
    """The threshold of each of the `OPERATING_POINTS`, for scores of both classes.

    Each class is sorted once, which takes a fraction of the time and memory of a whole curve.
    """
    impostors, genuine = (np.sort(scores[kind].astype(float)) for kind in (~labels, labels))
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
