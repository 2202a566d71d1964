"""Cohort calibration, this project's own method. It uses identities, and no group label.

One logistic regression sees the cosine of whitened embeddings, how crowded each image's
neighbourhood in the cohort is, how far each image lies from the mean face, and where it lies.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.calibration.beta import COSINE, Bounds, beta_features, range_of
from faceparity.calibration.cohort import Cohort, calibration_people
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.calibration.offsets import fit_with_offsets
from faceparity.calibration.whitening import Whitening
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import cosines, dot_products

TOPS, SPREAD = (5, 30, 200), 100
MOST_PEOPLE = 2500
DIRECTIONS = 128
RIDGE, DIRECTION_RIDGE = 1e-4, 10.0
DECOY_SHARE, DECOY_TAIL = 0.003, 0.02
SHORTEST = 1e-6
"""A floor for the distance from the mean, whose logarithm is taken."""


@dataclass(frozen=True)
class WhitenedCohortCal(Method):
    cohort: Cohort
    given_bounds: Bounds | None
    """The range of the scores, if they are not the embeddings' cosines and so must be kept."""
    weights: Floats
    offset: Floats
    """Its dot product with each whitened embedding is added to the pair's score."""
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        identity, vectors = calibration_people(pairs)
        cohort = Cohort.of(pairs, Whitening.fit(vectors, identity), MOST_PEOPLE, options.seed)
        bounds = None if _are_own_cosines(pairs) else options.maps.bounds
        whitened, score, context = _describe(cohort, bounds, pairs)
        centres = cohort.centres.astype(np.float64)
        directions = np.linalg.eigh(centres.T @ centres)[1][:, -DIRECTIONS:]

        # A strong model has almost no genuine pairs near its impostors, which leaves the fit free
        # to give some faces more false matches there. A few decoys hold it level: impostor pairs
        # that count as genuine, with high impostor scores that do not depend on their faces.
        random, impostors = np.random.default_rng(options.seed), np.flatnonzero(~labels)
        decoys = random.choice(impostors, int(DECOY_SHARE * len(impostors)))
        decoy_scores = np.quantile(score[impostors], 1 - DECOY_TAIL * random.random(len(decoys)))
        rows = np.r_[np.arange(len(labels)), decoys]
        features = _features(np.r_[score, decoy_scores], context[:, rows])
        weights, slopes = fit_with_offsets(
            features,
            np.r_[labels, np.ones(len(decoys), bool)],
            whitened @ directions,
            (pairs.first[rows], pairs.second[rows]),
            RIDGE,
            DIRECTION_RIDGE,
        )
        offset = directions @ slopes
        scores = _scores(weights, features[:, : len(labels)], whitened @ offset, pairs)
        maps = replace(options.maps, bounds=range_of(scores))
        return cls(cohort, bounds, weights, offset, maps.fit(scores, labels))

    def predict(self, pairs: Pairs) -> Prediction:
        whitened, score, context = _describe(self.cohort, self.given_bounds, pairs)
        scores = _scores(self.weights, _features(score, context), whitened @ self.offset, pairs)
        return Prediction(scores, self.map(scores))


def depths(cohort: Cohort) -> tuple[list[int], int]:
    """`TOPS` and `SPREAD`, but no more than a third of the cohort.

    A mean over nearly all of it would show whether one person or two were left out, which is a
    calibration pair's label.
    """
    most = len(cohort.people) // 3
    return [min(top, most) for top in TOPS], min(SPREAD, most)


def _are_own_cosines(pairs: Pairs) -> bool:
    own = cosines(pairs.images.embeddings, pairs.first, pairs.second)
    return bool(np.allclose(pairs.score, own, atol=1e-3))


def _describe(cohort: Cohort, bounds: Bounds | None, pairs: Pairs) -> tuple[Floats, Floats, Floats]:
    """The whitened embeddings, each pair's score on the scale of a cosine, and its context."""
    assert cohort.whitening
    vectors = pairs.images.embeddings
    whitened = cohort.whitening(vectors)
    if bounds is None:
        score = dot_products(whitened, pairs.first, pairs.second).astype(np.float64)
    else:
        score = 2 * (pairs.score.astype(np.float64) - bounds[0]) / (bounds[1] - bounds[0]) - 1
    remoteness = np.log(np.linalg.norm(cohort.whitening.centred(vectors), axis=1).clip(SHORTEST))
    first, second = remoteness[pairs.first], remoteness[pairs.second]
    # A member's own entry lies far outside what was fitted on, and could make any pair match.
    crowding = np.add(*cohort.statistics(pairs, *depths(cohort), recognise=True))
    return whitened, score, np.vstack([crowding, first + second, np.abs(first - second)])


def _features(score: Floats, context: Floats) -> Floats:
    return np.vstack([beta_features(score, COSINE), context, context * score])


def _scores(weights: Floats, features: Floats, offsets: Floats, pairs: Pairs) -> Floats:
    return weights[:-1] @ features + weights[-1] + (offsets[pairs.first] + offsets[pairs.second])
