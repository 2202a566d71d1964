"""`cohortcal` as version 1 saved it, with k-means regions and no whitening. It only predicts."""

from dataclasses import dataclass

import numpy as np

from faceparity.arrays import Floats
from faceparity.calibration.beta import Bounds, beta_features
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.logistic import sigmoid
from faceparity.calibration.method import Method, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import unit_length

TOPS, SPREAD = (5, 30, 200), 100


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
        score = 2 * (pairs.score - self.bounds[0]) / (self.bounds[1] - self.bounds[0]) - 1
        places = shares[:, pairs.first] + shares[:, pairs.second]
        return np.vstack(
            [beta_features(pairs.score, self.bounds), crowding, crowding * score, places]
        )


@dataclass(frozen=True)
class CohortCal(Method):
    features: Features
    weights: Floats

    @property
    def cohort(self) -> Cohort:
        return self.features.cohort

    def predict(self, pairs: Pairs) -> Prediction:
        logits = self.weights[:-1] @ self.features.of(pairs) + self.weights[-1]
        return Prediction(logits, sigmoid(logits))
