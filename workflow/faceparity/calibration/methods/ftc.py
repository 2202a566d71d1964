"""Fair template comparison (Terhörst et al., 2020): a network replaces the cosine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.calibration.beta import COSINE
from faceparity.calibration.logistic import sigmoid
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import unit_length

DROPOUT = 0.3
PAIRS_AT_ONCE = 2048


@dataclass(frozen=True)
class Comparator:
    parameters: Sequence[Floats]
    normalises: bool
    dropout: float
    """The original code leaves dropout on when it scores."""

    def scores(self, pairs: Pairs) -> Floats:
        vectors = (
            unit_length(pairs.images.embeddings) if self.normalises else pairs.images.embeddings
        )
        *hidden, (last, offset) = zip(self.parameters[::2], self.parameters[1::2], strict=True)
        random, scores = np.random.default_rng(0), np.empty(len(pairs.first), np.float32)
        for start in range(0, len(scores), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            x = np.abs(vectors[pairs.first[part]] - vectors[pairs.second[part]])
            for weights, bias in hidden:
                x = np.maximum(x @ weights.T + bias, 0)
                if self.dropout:
                    x *= (random.random(x.shape, np.float32) >= self.dropout) / (1 - self.dropout)
            scores[part] = sigmoid(x @ (last[1] - last[0]) + offset[1] - offset[0])
        return scores


@dataclass(frozen=True)
class Ftc(Method):
    comparator: Comparator
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        normalises = options.protocol["normalise_embeddings"]
        vectors = unit_length(pairs.images.embeddings) if normalises else pairs.images.embeddings
        rows = pairs.first, pairs.second, pairs.groups()

        # Only fitting needs torch.
        from faceparity.calibration.comparator import learn_comparator
        from faceparity.models.device import choose_device, describe

        device = choose_device(options.device)
        options.notes["device"] = describe(device)
        learned = learn_comparator(
            vectors, rows, labels, options.settings["epochs"], DROPOUT, options.seed, device
        )
        comparator = Comparator(
            learned, normalises, DROPOUT * options.protocol["ftc_scores_with_dropout"]
        )
        return cls(
            comparator, replace(options.maps, bounds=COSINE).fit(comparator.scores(pairs), labels)
        )

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.comparator.scores(pairs)
        return Prediction(scores, self.map(scores))
