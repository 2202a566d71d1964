"""FairCal (Salvador et al., 2022), on k-means or on a Gaussian mixture (Don et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Ints
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction


@dataclass(frozen=True)
class FairCal(Method):
    """One calibration map per cluster; a pair gets the mean of its two, weighted by size."""

    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    sizes: Ints

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        members = pairs.by_cluster()
        overall = options.maps.fit(pairs.score, labels)
        maps = [
            options.maps.fit_local(pairs.score[rows], labels[rows], overall) for rows in members
        ]
        return cls(overall, maps, np.array([len(rows) for rows in members]))

    def predict(self, pairs: Pairs) -> Prediction:
        weighted, weights = np.zeros((2, len(pairs.score)))
        for cluster, rows in enumerate(pairs.by_cluster()):
            weighted[rows] += self.sizes[cluster] * self.maps[cluster](pairs.score[rows])
            weights[rows] += self.sizes[cluster]
        probability = weighted / np.maximum(weights, 1)
        unseen = weights == 0
        probability[unseen] = self.overall(pairs.score[unseen])
        return Prediction(probability, probability)
