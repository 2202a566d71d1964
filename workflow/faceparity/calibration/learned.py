"""The methods that train a network. They predict without torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from faceparity.arrays import Bools, Floats, cosines, unit_length
from faceparity.calibration.maps import COSINE, CalibrationMap, sigmoid
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.metrics.predictions import Prediction

# AGENDA (Dhar et al., 2020): compare embeddings after an adversarial projection.


@dataclass(frozen=True)
class Projection:
    weights: Floats
    bias: Floats
    slope: float
    normalises: bool

    def scores(self, pairs: Pairs) -> Floats:
        vectors = pairs.images.embeddings
        features = (
            unit_length(vectors) if self.normalises else vectors
        ) @ self.weights.T + self.bias
        features = np.where(features > 0, features, self.slope * features)
        return cosines(features.astype(np.float32), pairs.first, pairs.second)


@dataclass(frozen=True)
class Agenda(Method):
    projection: Projection
    map: CalibrationMap

    recipe: ClassVar[dict[str, Any]] = {
        "discriminators": 1,
        "hidden": (128,),
        "identity_rate": 1e-3,
        "debiasing_rate": 1e-3,
        "accuracy_limit": 0.90,
    }

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        images, rows = pairs.images, pairs.distinct_images()
        normalises = options.protocol["normalise_embeddings"]
        vectors = unit_length(images.embeddings[rows]) if normalises else images.embeddings[rows]
        if images.group is None or len(set(images.group[rows].tolist()) - {-1}) < 2:
            raise NotApplicable("it needs an attribute with two or more groups")
        if options.protocol["agenda_bfw_identity"] == "image":
            identity = np.arange(len(rows))
        elif images.identity is not None:
            identity = np.unique(images.identity[rows], return_inverse=True)[1]
        else:
            raise NotApplicable("it needs identities")

        # Only fitting needs torch.
        from faceparity.calibration.networks import Recipe, learn_projection
        from faceparity.faces.devices import choose_device, describe

        device = choose_device(options.device)
        options.notes["device"] = describe(device)
        recipe = Recipe(**cls.recipe, **options.settings)
        learned = learn_projection(
            vectors, identity, images.group[rows], recipe, options.seed, device
        )
        projection = Projection(*learned, normalises)
        maps = replace(options.maps, bounds=COSINE)
        return cls(projection, maps.fit(projection.scores(pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.projection.scores(pairs)
        return Prediction(scores, self.map(scores))


# PASS (Dhar et al., 2021): AGENDA with an ensemble of deeper discriminators.


class Pass(Agenda):
    recipe: ClassVar[dict[str, Any]] = {
        "discriminators": 2,
        "hidden": (128, 64),
        "identity_rate": 1e-2,
        "debiasing_rate": 1e-4,
        "accuracy_limit": 0.95,
    }


# Fair template comparison (Terhörst et al., 2020): a network replaces the cosine.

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
        from faceparity.calibration.networks import learn_comparator
        from faceparity.faces.devices import choose_device, describe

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
