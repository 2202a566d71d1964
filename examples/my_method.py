"""A method of one's own: damp the scores of faces that lie near the average face.

Copy this file beside your config.yaml, and name it in a study or an audit:

    methods: [baseline, faircal, "my_method:CentreDamping"]
    compare_with: [baseline, faircal]
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from faceparity import Method, Options, Pairs, Prediction


def features(pairs: Pairs, centre: NDArray[np.floating]) -> NDArray[np.floating]:
    embeddings = pairs.images.embeddings
    typical = embeddings @ centre / np.linalg.norm(embeddings, axis=1)
    return np.c_[pairs.score, typical[pairs.first] + typical[pairs.second]]


@dataclass(frozen=True)
class CentreDamping(Method):
    title = "Centre damping"  # in tables and figures

    centre: NDArray[np.floating]
    regression: LogisticRegression

    @classmethod
    def fit(cls, pairs: Pairs, labels: NDArray[np.bool_], options: Options) -> Self:
        # `pairs.images` covers the test fold too, so keep to the images of these pairs.
        centre = pairs.images.embeddings[pairs.distinct_images()].mean(axis=0)
        centre /= np.linalg.norm(centre)
        regression = LogisticRegression(C=options.settings.get("c", 100))
        return cls(centre, regression.fit(features(pairs, centre), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        values = features(pairs, self.centre)
        probability = self.regression.predict_proba(values)[:, 1]
        return Prediction(self.regression.decision_function(values), probability)
