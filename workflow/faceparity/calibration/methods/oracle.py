"""Oracle (Salvador et al., 2022): one calibration map per true group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools
from faceparity.calibration.maps import CalibrationMap, members_of
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.store.columns import MIXED


@dataclass(frozen=True)
class Oracle(Method):
    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    rejects_mixed_pairs: bool

    varies_by = ("attribute",)

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        members = members_of(pairs.groups(), max(int(pairs.groups().max()), -1) + 1)
        overall = options.maps.fit(pairs.score, labels)
        maps = [
            options.maps.fit_local(pairs.score[rows], labels[rows], overall) for rows in members
        ]
        return cls(overall, maps, options.protocol["oracle_mixed_pairs"] == "zero")

    def predict(self, pairs: Pairs) -> Prediction:
        groups, probability = pairs.groups(), np.zeros(len(pairs.score))
        outside = (groups < 0) | (groups >= len(self.maps))
        rest = np.flatnonzero(outside & (groups != MIXED) if self.rejects_mixed_pairs else outside)
        probability[rest] = self.overall(pairs.score[rest])
        for local, rows in zip(self.maps, members_of(groups, len(self.maps)), strict=True):
            probability[rows] = local(pairs.score[rows])
        return Prediction(probability, probability)
