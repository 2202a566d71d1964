"""Cohort calibration, this project's own method. It uses identities, and no group label.

One logistic regression sees the score, how crowded each image's neighbourhood in the cohort is,
and which broad regions of the embedding space the images lie in. Crowding brings the accuracy.
The regions' offsets take up what is left of the differences between groups; they are shrunk
towards zero by an amount chosen on held-out calibration people.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.beta import Bounds, beta_features
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.kmeans import fit_centres
from faceparity.calibration.logistic import fit_logistic, sigmoid
from faceparity.calibration.maps import has_both_classes
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import unit_length

TOPS, SPREAD = (5, 30, 200), 100
RIDGE = 1e-4
REGIONS, PEOPLE_PER_REGION = 30, 10
SHARPNESS = 2
"""An image's share in a region grows by e to this power per standard deviation of similarity."""
REGION_RIDGES = (1e6, 100.0, 10.0, 1.0)
INNER_FOLDS, INNER_PAIRS = 3, 150_000


@dataclass(frozen=True)
class Features:
    cohort: Cohort
    bounds: Bounds
    regions: Floats
    """Their centres, scaled so that a dot product with one is a logit."""

    def of(self, pairs: Pairs) -> Floats:
        crowding = np.add(*self.cohort.statistics(pairs, TOPS, SPREAD))
        logits = unit_length(pairs.images.embeddings) @ self.regions.T
        shares = np.exp(logits - logits.max(axis=1, keepdims=True)).T
        shares /= shares.sum(axis=0)
        # On the scale of a cosine, whatever the scores' own, so that one ridge suits them all.
        score = 2 * (pairs.score - self.bounds[0]) / (self.bounds[1] - self.bounds[0]) - 1
        places = shares[:, pairs.first] + shares[:, pairs.second]
        return np.vstack(
            [beta_features(pairs.score, self.bounds), crowding, crowding * score, places]
        )

    def ridges(self, region_ridge: float) -> Floats:
        return np.r_[
            np.full(2 + 2 * (len(TOPS) + 1), RIDGE), np.full(len(self.regions), region_ridge)
        ]


@dataclass(frozen=True)
class CohortCal(Method):
    features: Features
    weights: Floats

    @property
    def cohort(self) -> Cohort:
        return self.features.cohort

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        cohort = Cohort.of(pairs)
        unit = unit_length(pairs.images.embeddings[pairs.distinct_images()])
        count = min(REGIONS, len(cohort.people) // PEOPLE_PER_REGION)
        centres = unit_length(fit_centres(unit, count, options.seed))
        scale = SHARPNESS / max(float((unit @ centres.T).std(axis=1).mean()), 1e-6)
        features = Features(cohort, options.maps.bounds, centres * scale)
        assert pairs.images.identity is not None
        people = pairs.images.identity[pairs.first], pairs.images.identity[pairs.second]
        values = features.of(pairs)
        ridge, start = _choose_ridge(features, values, labels, people, options.seed)
        options.notes.setdefault("region_ridge", []).append(ridge)
        return cls(
            features, fit_logistic(values, labels.astype(np.float64), features.ridges(ridge), start)
        )

    def predict(self, pairs: Pairs) -> Prediction:
        logits = self.weights[:-1] @ self.features.of(pairs) + self.weights[-1]
        return Prediction(logits, sigmoid(logits))


def _choose_ridge(
    features: Features, values: Floats, labels: Bools, people: tuple[Ints, Ints], seed: int
) -> tuple[float, Floats | None]:
    """The ridge with the least log loss on people left out of the fit, and weights to start
    from."""
    random = np.random.default_rng(seed)
    part = random.integers(INNER_FOLDS, size=int(np.max(people)) + 1)
    losses, weights = np.zeros(len(REGION_RIDGES)), None
    for fold in range(INNER_FOLDS):
        first, second = (part[person] == fold for person in people)
        fitting, testing = np.flatnonzero(~first & ~second), first & second
        share = min(1, INNER_PAIRS / max(len(fitting), 1))
        fitting = fitting[random.random(len(fitting)) < share]
        if has_both_classes(labels[fitting]):
            seen, targets = values[:, fitting], labels[fitting].astype(np.float64)
            for index, ridge in enumerate(REGION_RIDGES):
                weights = fit_logistic(seen, targets, share * features.ridges(ridge), weights)
                logits = weights[:-1] @ values[:, testing] + weights[-1]
                losses[index] += (np.logaddexp(0, logits) - labels[testing] * logits).sum()
    return REGION_RIDGES[int(losses.argmin())], weights
