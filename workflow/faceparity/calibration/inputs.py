"""What a caller gives a `Calibrator`, checked against what it was fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, unit_length
from faceparity.calibration.method import Images, Pairs
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import UNKNOWN, shared_group

# The arrays that a caller gives a `Calibrator`, checked.

Groups = ArrayLike | Mapping[str, ArrayLike]
BAD_EMBEDDING = "An embedding is NaN or all zeros."


def _require(holds: object, message: str) -> None:
    if not holds:
        raise FaceparityError(message)


def _names(values: ArrayLike) -> pd.Series:
    names = pd.Series(np.asarray(values, object)).astype("str")
    return names.where(names != "")


@dataclass(frozen=True)
class GivenPairs:
    first: Ints
    second: Ints
    score: Floats
    from_embeddings: bool
    embeddings: Floats | None
    identities: pd.Series | None
    attributes: dict[str, list[pd.Series]]
    """The groups of each side, by attribute, the main one first. Its name may be empty."""

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        *,
        distance: bool,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
    ) -> Self:
        rows, vectors = np.asarray(X), None
        _require(rows.size, "There are no pairs.")
        if embeddings is None:
            _require(
                rows.ndim == 1 and scores is None,
                "Without `embeddings`, X must be one score per pair.",
            )
            scores, rows, identities = rows, np.zeros((len(rows), 2), np.int32), None
        else:
            vectors = checked_embeddings(embeddings)
            are_rows = (
                rows.shape[1:] == (2,)
                and rows.dtype.kind in "iu"
                and 0 <= rows.min() <= rows.max() < len(vectors)
            )
            _require(
                are_rows, "With `embeddings`, X must have shape (pairs, 2) and hold rows of them."
            )
            _require(np.take(vectors.any(axis=1), rows).all(), BAD_EMBEDDING)
            _require(
                identities is None or np.shape(identities) == (len(vectors),),
                "Give one identity per embedding.",
            )
        first, second = rows.astype(np.int64).T
        if scores is None:
            assert vectors is not None
            _require(
                not distance, "`distance` is for given scores, but these are cosines of embeddings."
            )
            score = exact_cosines(vectors, first, second)
        else:
            score = np.asarray(scores, np.float64) * (-1 if distance else 1)
            _require(
                score.shape == first.shape and np.isfinite(score).all(),
                "Give one finite score per pair.",
            )
        attributes = {}
        for name, values in by_attribute(groups).items():
            named = np.asarray(values, object)
            _require(
                named.shape in (first.shape, rows.shape),
                "Give one group per pair, or one for each side. With one group per embedding, "
                "that is `groups[X]`.",
            )
            attributes[name] = [_names(s) for s in (named.T if named.ndim == 2 else (named, named))]
        people = None if identities is None else _names(identities)
        return cls(first, second, score, scores is None, vectors, people, attributes)

    @property
    def used_embeddings(self) -> Floats:
        """Those that some pair names."""
        assert self.embeddings is not None
        return self.embeddings[np.unique([self.first, self.second])]

    def group_names(self, attribute: str | None = None) -> list[str]:
        """Of this attribute, or else the main one."""
        if not self.attributes:
            return []
        sides = self.attributes[attribute or next(iter(self.attributes))]
        return sorted(pd.concat(sides).dropna().unique())

    def coded(self, people: Sequence[str], groups: Sequence[str]) -> Pairs:
        """With people, and the main attribute's groups, as their places in these lists, and -1
        for any other."""
        vectors, pair_group, image_groups = self.embeddings, None, {}
        identity = None if self.identities is None else _places(self.identities, people)
        for attribute, sides in self.attributes.items():
            names = groups if pair_group is None else self.group_names(attribute)
            first, second = (_places(side, names) for side in sides)
            if pair_group is None:
                pair_group = shared_group(first, second)
            codes = np.full(1 if vectors is None else len(vectors), UNKNOWN)
            # A pair that is in no group must not undo what another pair says of an image.
            for rows, side in ((self.first, first), (self.second, second)):
                codes[rows[side >= 0]] = side[side >= 0]
            image_groups[attribute or "group"] = codes
        main = next(iter(image_groups.values()), None)
        load = None if vectors is None else lambda: vectors
        images = Images(load, identity, main, attributes=image_groups)
        return Pairs(images, self.first, self.second, self.score, pair_group)


def by_attribute(groups: Groups | None) -> Mapping[str, ArrayLike]:
    if isinstance(groups, Mapping):
        return groups
    return {} if groups is None else {"": groups}


def checked_embeddings(embeddings: ArrayLike) -> Floats:
    vectors = np.asarray(embeddings, np.float32)
    _require(vectors.ndim == 2 and vectors.size, "`embeddings` must have one row per image.")
    _require(np.isfinite(vectors).all(), BAD_EMBEDDING)
    return vectors


def _places(values: pd.Series, names: Sequence[str]) -> Ints:
    return pd.Index(names, dtype="str").get_indexer(values)


# Tell whether new embeddings or scores come from the model that a calibrator was fitted for.
#
# Other people, or only a few, must pass. So each test asks for a difference far beyond theirs.

MOST_IMAGES = 10_000
FEWEST_IMAGES = 20
SMALLEST_VARIANCE = 1e-4
"""As a share of the mean variance. Under it lies the rounding of stored embeddings."""
LEAST_RISE = float(np.log(2))
IMAGES_OF_ONE_PERSON = 25
FOREIGN_SHARE = 1 / 3

QUANTILES = np.linspace(0, 1, 201)
OUTSIDE_SHARE = 0.03
SQUEEZED, PAIRS_FOR_SPREAD = 0.1, 20
UNEXPLAINED, PAIRS_FOR_SHAPE = 0.7, 500
RESCALINGS = ((2, -1), (0.5, 0.5), (-1, 1), (-1, 0), (2, 0), (0.5, 0))
"""The slopes and shifts that undo common changes of scale which may stay inside the range."""


@dataclass(frozen=True)
class EmbeddingProfile:
    """A model uses some directions far more than others, and another model uses other ones.

    An embedding's strangeness is the log of its squared Mahalanobis distance from the mean.
    """

    mean: Floats
    axes: Floats
    """The principal directions as columns, each divided by the deviation along it."""
    usual: float
    spread: float
    foreign: float
    """The strangeness of a random direction, which is what another model's embedding is."""

    @classmethod
    def fit(cls, some: Floats, others: Floats) -> Self | None:
        """From the images of two sets of people: the axes of one, and the other's spread along
        them, since the first would understate its own. None if they are too few."""
        if min(len(some), len(others)) < FEWEST_IMAGES:
            return None
        some, others = _sample(some), _sample(others)
        mean = some.mean(axis=0)
        axes = np.linalg.eigh((some - mean).T @ (some - mean))[1]
        variances = np.square((others - mean) @ axes).mean(axis=0)
        if not variances.any():
            return None
        axes = (axes / np.sqrt(variances + SMALLEST_VARIANCE * variances.mean())).astype(np.float32)
        usual = _strangeness(others, mean, axes)
        random = unit_length(np.random.default_rng(0).normal(size=(256, len(mean))))
        foreign = np.median(_strangeness(random, mean, axes))
        return cls(mean, axes, float(np.median(usual)), float(usual.std()), float(foreign))

    @property
    def is_distinctive(self) -> bool:
        """Whether another model's embeddings would stand out."""
        return self.foreign - self.usual > max(LEAST_RISE, 3 * self.spread)

    def mismatch(self, vectors: Floats) -> str | None:
        people = max(len(vectors) / IMAGES_OF_ONE_PERSON, 1)
        by_chance = self.spread * (2 + 4 / people**0.5)
        limit = self.usual + max((self.foreign - self.usual) / 2, LEAST_RISE, by_chance)
        strange = _strangeness(_sample(vectors), self.mean, self.axes) > limit
        share = float(strange.mean())
        if share < FOREIGN_SHARE or strange.sum() < min(2, len(strange)):
            return None
        return f"{share:.0%} of the embeddings lie in directions that its model does not use"

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """Made-up embeddings with the same mean and covariance."""
        deviations = self.axes / np.square(self.axes).sum(axis=0)
        return self.mean + random.normal(size=(count, len(self.mean))) @ deviations.T


def _sample(vectors: Floats) -> Floats:
    if len(vectors) > MOST_IMAGES:
        vectors = np.random.default_rng(0).choice(vectors, MOST_IMAGES, replace=False)
    return unit_length(vectors.astype(np.float64))


def _strangeness(unit: Floats, mean: Floats, axes: Floats) -> Floats:
    return np.log(np.square((unit - mean) @ axes).mean(axis=1) + 1e-12)


@dataclass(frozen=True)
class ScoreProfile:
    """The `QUANTILES` of each class's scores. New pairs may mix the classes in any proportion."""

    impostor: Floats
    genuine: Floats
    pairs: int
    sign: int
    """-1 for distances. The profile holds them as they were given."""

    @classmethod
    def fit(cls, scores: Floats, labels: Bools, *, distance: bool) -> Self:
        sign = -1 if distance else 1
        impostor, genuine = (np.quantile(sign * scores[k], QUANTILES) for k in (~labels, labels))
        return cls(impostor, genuine, len(scores), sign)

    @property
    def range(self) -> tuple[float, float]:
        both = np.r_[self.impostor, self.genuine]
        return float(both.min()), float(both.max())

    def mismatch(self, scores: Floats) -> str | None:
        scores, (low, high) = self.sign * scores, self.range
        if self._lie_outside(scores) or self._are_squeezed(scores):
            how = "another range"
        elif self._have_another_shape(scores):
            how = "another distribution"
        else:
            return None
        return (
            f"the scores have {how}: they run from {scores.min():.3g} to {scores.max():.3g} with "
            f"a median of {np.median(scores):.3g}, and the fitted ones ran from {low:.3g} to "
            f"{high:.3g} with medians of {np.median(self.impostor):.3g} for impostors and "
            f"{np.median(self.genuine):.3g} for genuine pairs"
        )

    def _lie_outside(self, scores: Floats) -> bool:
        low, high = self.range
        room = (high - low) * (0.1 + 5 / self.pairs**0.5)
        lowest, highest = low - room, high + room
        # Two copies of one image get the perfect score, which no fitted pair may have had.
        if self.sign < 0:
            lowest = min(lowest, 0)
        elif high > 0:
            highest = max(highest, 1.001)
        outside = int(((scores < lowest) | (scores > highest)).sum())
        return outside > max(OUTSIDE_SHARE * len(scores), min(2, len(scores) / 2))

    def _are_squeezed(self, scores: Floats) -> bool:
        narrowest = min(np.ptp(np.quantile(k, [0.05, 0.95])) for k in (self.impostor, self.genuine))
        is_repeated = len(np.unique(scores.round(6))) < PAIRS_FOR_SPREAD
        return not is_repeated and bool(np.ptp(scores) < SQUEEZED * narrowest)

    def _have_another_shape(self, scores: Floats) -> bool:
        if len(scores) < PAIRS_FOR_SHAPE:
            return False
        points = np.quantile(scores, QUANTILES)
        misfit = self._misfit(points)
        rescaled = min(self._misfit(slope * points + shift) for slope, shift in RESCALINGS)
        return misfit > UNEXPLAINED or (rescaled < 0.06 and misfit > rescaled + 0.1)

    def _misfit(self, points: Floats) -> float:
        """The Kolmogorov distance from these quantiles to the nearest mix of the two classes."""
        own, impostor, genuine = (
            np.searchsorted(known, points, "right") / len(known)
            for known in (np.sort(points), self.impostor, self.genuine)
        )
        share = np.linspace(0, 1, 101)[:, None]
        return float(np.abs(share * genuine + (1 - share) * impostor - own).max(axis=1).min())
