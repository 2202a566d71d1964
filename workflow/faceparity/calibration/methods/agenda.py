"""AGENDA (Dhar et al., 2020): compare embeddings after an adversarial projection."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.calibration.beta import COSINE
from faceparity.calibration.maps import CalibrationMap
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import cosines, unit_length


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
        from faceparity.calibration.adversarial import Recipe, learn_projection
        from faceparity.models.device import choose_device, describe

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
