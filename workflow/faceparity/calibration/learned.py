"""The methods that train a network: AGENDA, PASS and FTC. Only their fitting imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from faceparity.arrays import Bools, Floats, cosines, slices, unit_length
from faceparity.calibration.maps import COSINE, CalibrationMap, sigmoid
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.metrics.predictions import Prediction

PAIRS_AT_ONCE = 2048


def _inputs(embeddings: Floats, normalises: bool) -> Floats:
    return unit_length(embeddings) if normalises else embeddings


@dataclass(frozen=True)
class Projection:
    """One linear layer with a PReLU, after which embeddings are compared by their cosine."""

    weights: Floats
    bias: Floats
    slope: float
    normalises: bool

    def scores(self, pairs: Pairs) -> Floats:
        features = _inputs(pairs.images.embeddings, self.normalises) @ self.weights.T + self.bias
        features = np.where(features > 0, features, self.slope * features)
        return cosines(features.astype(np.float32), pairs.first, pairs.second)


@dataclass(frozen=True)
class Agenda(Method):
    """AGENDA (Dhar et al., 2020): a projection that keeps identity and hides the group."""

    projection: Projection
    map: CalibrationMap

    recipe: ClassVar[str] = "agenda"

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        images, rows = pairs.images, pairs.distinct_images()
        normalises = options.protocol["normalise_embeddings"]
        vectors = _inputs(images.embeddings[rows], normalises)
        if images.group is None or len(set(images.group[rows].tolist()) - {-1}) < 2:
            raise NotApplicable("it needs an attribute with two or more groups")
        if options.protocol["agenda_bfw_identity"] == "image":
            identity = np.arange(len(rows))
        elif images.identity is not None:
            identity = np.unique(images.identity[rows], return_inverse=True)[1]
        else:
            raise NotApplicable("it needs identities")

        from faceparity.calibration.networks import RECIPES, learn_projection

        learned = learn_projection(
            vectors, identity, images.group[rows], RECIPES[cls.recipe], options
        )
        projection = Projection(*learned, normalises)
        maps = replace(options.maps, bounds=COSINE)
        return cls(projection, maps.fit(projection.scores(pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.projection.scores(pairs)
        return Prediction(scores, self.map(scores))


class Pass(Agenda):
    """PASS (Dhar et al., 2021): AGENDA with an ensemble of deeper discriminators."""

    recipe = "pass"


@dataclass(frozen=True)
class Comparator:
    """A network that scores the absolute difference of two embeddings."""

    parameters: Sequence[Floats]
    """Each layer's weights and then its bias."""
    normalises: bool
    dropout: float
    """The original code leaves dropout on when it scores."""

    def scores(self, pairs: Pairs) -> Floats:
        vectors = _inputs(pairs.images.embeddings, self.normalises)
        *hidden, (last, offset) = zip(self.parameters[::2], self.parameters[1::2], strict=True)
        random = np.random.default_rng(0)
        scores = np.empty(len(pairs.first), np.float32)
        for part in slices(len(scores), PAIRS_AT_ONCE):
            x = np.abs(vectors[pairs.first[part]] - vectors[pairs.second[part]])
            for weights, bias in hidden:
                x = np.maximum(x @ weights.T + bias, 0)
                if self.dropout:
                    x *= (random.random(x.shape, np.float32) >= self.dropout) / (1 - self.dropout)
            scores[part] = sigmoid(x @ (last[1] - last[0]) + offset[1] - offset[0])
        return scores


@dataclass(frozen=True)
class Ftc(Method):
    """Fair template comparison (Terhörst et al., 2020): a network replaces the cosine."""

    comparator: Comparator
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        normalises = options.protocol["normalise_embeddings"]
        vectors, groups = _inputs(pairs.images.embeddings, normalises), pairs.groups()

        from faceparity.calibration.networks import DROPOUT, learn_comparator

        parameters = learn_comparator(vectors, pairs, groups, labels, options)
        dropout = DROPOUT if options.protocol["ftc_scores_with_dropout"] else 0.0
        comparator = Comparator(parameters, normalises, dropout)
        maps = replace(options.maps, bounds=COSINE)
        return cls(comparator, maps.fit(comparator.scores(pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.comparator.scores(pairs)
        return Prediction(scores, self.map(scores))
