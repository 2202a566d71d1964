"""The plain cosine, of embeddings from which the groups have been erased."""

from dataclasses import dataclass, replace
from typing import Self

from faceparity.arrays import Bools, Floats
from faceparity.calibration.beta import COSINE
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import dot_products


def _cosines(erasure: Erasure, pairs: Pairs) -> Floats:
    return dot_products(erasure.transform(pairs.images.embeddings), pairs.first, pairs.second)


@dataclass(frozen=True)
class Erase(Method):
    erasure: Erasure
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        images, rows = pairs.images, pairs.distinct_images()
        erasure = Erasure.fit(
            images.embeddings[rows],
            [codes[rows] for codes in images.attributes.values()],
            None if images.identity is None else images.identity[rows],
            **options.settings,
        )
        maps = replace(options.maps, bounds=COSINE)
        return cls(erasure, maps.fit(_cosines(erasure, pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = _cosines(self.erasure, pairs)
        return Prediction(scores, self.map(scores))
