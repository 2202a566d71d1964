"""Adaptive symmetric cohort normalisation, as Linghu et al. (2024) apply it to faces."""

from dataclasses import dataclass, replace
from typing import Self

from faceparity.arrays import Bools, Floats
from faceparity.calibration.beta import range_of
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import cosines

TOP = 100


def _normalised(cohort: Cohort, pairs: Pairs) -> Floats:
    cosine = cosines(pairs.images.embeddings, pairs.first, pairs.second)
    first, second = ((cosine - mean) / sd for mean, sd in cohort.statistics(pairs, [TOP], TOP))
    return (first + second) / 2


@dataclass(frozen=True)
class AsNorm(Method):
    """The mean over both images of (s - m) / sd, from each one's 100 highest cohort scores."""

    cohort: Cohort
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        cohort = Cohort.of(pairs)
        scores = _normalised(cohort, pairs)
        return cls(cohort, replace(options.maps, bounds=range_of(scores)).fit(scores, labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = _normalised(self.cohort, pairs)
        return Prediction(scores, self.map(scores))
