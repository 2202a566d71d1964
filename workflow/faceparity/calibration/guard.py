"""Tell whether new embeddings or scores come from the model that a calibrator was fitted for.

Other people, or only a few, must pass. So each test asks for a difference far beyond theirs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.metrics.similarity import unit_length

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
