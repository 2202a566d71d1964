"""The raw score, with one calibration map for everybody."""

from dataclasses import dataclass
from typing import Self

from faceparity.arrays import Bools
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction


@dataclass(frozen=True)
class Baseline(Method):
    map: CalibrationMap
    ranks_by_probability: bool

    works_unfitted = True

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        by_probability = options.protocol["baseline_score"] == "probability"
        return cls(options.maps.fit(pairs.score, labels), by_probability)

    def predict(self, pairs: Pairs) -> Prediction:
        probability = self.map(pairs.score)
        return Prediction(probability if self.ranks_by_probability else pairs.score, probability)
