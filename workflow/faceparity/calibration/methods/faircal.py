"""FairCal (Salvador et al., 2022), on k-means or on a Gaussian mixture (Don et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Ints
from faceparity.calibration.maps import CalibrationMap, apply_each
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
        first, second = pairs.clusters()
        near, far = self.sizes.take(first), self.sizes.take(second)
        by_first, by_second = apply_each(self.maps, pairs.score, first, second)
        probability = (near * by_first + far * by_second) / np.maximum(near + far, 1)
        unseen = np.flatnonzero(near + far == 0)
        probability[unseen] = self.overall(pairs.score[unseen])
        return Prediction(probability, probability)
