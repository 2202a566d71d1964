"""Take the groups out of embeddings, and compare what is left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # its parts load on first use

from faceparity.arrays import Bools, Floats, Ints, dot_products, unit_length
from faceparity.calibration.maps import COSINE, CalibrationMap
from faceparity.calibration.method import NotApplicable, Options, Pairs, ScoresAsItFits
from faceparity.metrics.predictions import Prediction

SMALLEST_EIGENVALUE = 1e-3
"""As a share of the largest. Whitening would blow up the noise in weaker directions."""
KEPT_VARIANCE = 0.95
INDEPENDENT = 1e-6
"""A difference of means that the others explain to within this share is no direction of its own."""


@dataclass(frozen=True)
class Erase(ScoresAsItFits):
    """The plain cosine, of embeddings from which the groups have been erased."""

    erasure: "Erasure"
    map: CalibrationMap

    @classmethod
    def fit_and_score(cls, pairs: Pairs, labels: Bools, options: Options) -> tuple[Self, Floats]:
        images = pairs.compact().images
        groups = list(images.attributes.values())
        erasure = Erasure.fit(images.embeddings, groups, images.identity, **options.settings)
        scores = erasure.scores(pairs)
        return cls(erasure, options.maps.within(COSINE).fit(scores, labels)), scores

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.erasure.scores(pairs)
        return Prediction(scores, self.map(scores))


@dataclass(frozen=True)
class Erasure:
    """LEACE (Belrose et al., 2023): a map to embeddings whose groups all have the same mean."""

    mean: Floats
    axes: Floats
    """The principal directions that are kept, as columns."""
    matchings: Sequence["Matching"]
    centre: Floats
    eraser: Floats
    """From the kept directions back to the embeddings' own."""

    @classmethod
    def fit(
        cls,
        embeddings: Floats,
        groups: Sequence[Ints],
        people: Ints | None = None,
        *,
        match_covariance: bool = False,
    ) -> Self:
        """Fit the map. Raises `NotApplicable` unless some attribute has two groups.

        Args:
            embeddings: One row per image.
            groups: For each attribute, each image's group, or -1 if it is unknown.
            people: Each image's person. Every person then counts the same.
            match_covariance: Also even out the groups' covariances, which costs accuracy.
        """
        groups = [codes for codes in groups if len(np.unique(codes[codes >= 0])) > 1]
        if not groups:
            raise NotApplicable("it needs an attribute with two or more groups")
        unit = unit_length(np.asarray(embeddings, np.float64))
        weights: Floats = np.ones(len(unit))
        if people is not None:
            _, person, images = np.unique(people, return_inverse=True, return_counts=True)
            weights = 1 / images[person]
        mean, covariance = _moments(unit, weights)
        variances, axes = _principal(covariance)
        if match_covariance:
            count = np.searchsorted(variances.cumsum(), KEPT_VARIANCE * np.trace(covariance)) + 1
            axes = axes[:, :count]
        points: Floats = (unit - mean) @ axes
        matchings = []
        if match_covariance:
            for codes in groups:
                matchings.append(Matching.fit(points, codes, weights))
                points = matchings[-1](points)
        centre, eraser = _leace(points, groups, weights)
        return cls(mean, axes, matchings, centre, eraser @ axes.T)

    def transform(self, embeddings: Floats) -> Floats:
        """The new embeddings: of unit length, and of the same size as the old."""
        points: Floats = (unit_length(np.asarray(embeddings, np.float64)) - self.mean) @ self.axes
        for matching in self.matchings:
            points = matching(points)
        # The mean is not added back, as a part that all faces share blunts the cosine.
        return unit_length((points - self.centre) @ self.eraser)

    def scores(self, pairs: Pairs) -> Floats:
        pairs = pairs.compact()
        return dot_products(self.transform(pairs.images.embeddings), pairs.first, pairs.second)


@dataclass(frozen=True)
class Matching:
    """Gives each group of one attribute the same mean and covariance.

    Each group has an affine map. A point gets their mean, weighted by a guess at its group.
    """

    slopes: Floats
    intercepts: Floats
    maps: Floats
    shifts: Floats

    @classmethod
    def fit(cls, points: Floats, codes: Ints, weights: Floats) -> Self:
        from sklearn.linear_model import LogisticRegression  # slow to import

        known = codes >= 0
        points, codes, weights = points[known], codes[known], weights[known]
        overall = _moments(points, weights)[1]
        scale = np.sqrt(np.trace(overall) / len(overall))
        guess = LogisticRegression(max_iter=1000).fit(points / scale, codes, weights)
        slopes, intercepts = guess.coef_.T / scale, guess.intercept_
        if len(guess.classes_) == 2:
            slopes, intercepts = np.c_[0 * slopes, slopes], np.r_[0, intercepts]
        maps, shifts = [], []
        for code in guess.classes_:
            inside = codes == code
            mean, covariance = _moments(points[inside], weights[inside])
            # A group with fewer images than dimensions has no covariance to invert.
            trust = inside.sum() / (inside.sum() + len(covariance))
            shrunk = trust * covariance + (1 - trust) * overall
            maps.append(_power(shrunk, -0.5) @ _power(overall, 0.5))
            shifts.append(-mean @ maps[-1])
        return cls(slopes, intercepts, np.array(maps), np.array(shifts))

    def __call__(self, points: Floats) -> Floats:
        shares = scipy.special.softmax(points @ self.slopes + self.intercepts, axis=1)
        matched = shares @ self.shifts
        for share, matrix in zip(shares.T, self.maps, strict=True):
            matched += share[:, None] * (points @ matrix)
        return matched


def _leace(points: Floats, groups: Sequence[Ints], weights: Floats) -> tuple[Floats, Floats]:
    """The mean, and a matrix that whitens, drops the groups' differences, and unwhitens."""
    centre, covariance = _moments(points, weights)
    variances, axes = _principal(covariance)
    whiten, unwhiten = axes / np.sqrt(variances), (axes * np.sqrt(variances)).T
    differences = []
    for codes in groups:
        means = [
            np.average(points[codes == code], axis=0, weights=weights[codes == code])
            for code in np.unique(codes[codes >= 0])
        ]
        differences += [(mean - means[0]) @ whiten for mean in means[1:]]
    _, strengths, directions = np.linalg.svd(differences, full_matrices=False)
    directions = directions[strengths > INDEPENDENT * strengths[0]]
    if len(directions) > len(variances) - 2:
        raise NotApplicable("there are so many groups that nothing would be left of the embeddings")
    return centre, (whiten - whiten @ directions.T @ directions) @ unwhiten


def _moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = np.average(points, axis=0, weights=weights)
    scaled = (points - mean) * np.sqrt(weights / weights.sum())[:, None]
    return mean, scaled.T @ scaled


def _principal(covariance: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are not negligible, descending, and their vectors as columns."""
    variances, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > SMALLEST_EIGENVALUE * variances[-1])[::-1]
    if len(kept) < 2:
        raise NotApplicable("the embeddings hardly differ")
    return variances[kept], axes[:, kept]


def _power(covariance: Floats, exponent: float) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return (axes * variances.clip(1e-12) ** exponent) @ axes.T
