"""From a training's settings and data to its model, objective and samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from faceparity.arrays import Bools
from faceparity.errors import FaceparityError
from faceparity.models.device import Inference
from faceparity.models.weights import load_model
from faceparity.networks.debface import DebFaceObjective, LossSettings
from faceparity.networks.face_model import IDENTITY, Architecture, FaceModel
from faceparity.networks.objectives import DemoIdObjective
from faceparity.training.orders import Balanced, ByPerson, Order, Shuffled
from faceparity.training.samples import Inputs, Samples, Vectors

EVALUATED_AT_ONCE = 256


def subset(kind: Any, settings: Mapping[str, Any]) -> Any:
    """A dataclass, from those of the settings that it has fields for."""
    return kind(**{f.name: settings[f.name] for f in fields(kind) if f.name in settings})


@dataclass(frozen=True)
class Recipe:
    model: FaceModel
    objective: nn.Module
    samples: Samples


def make_recipe(
    settings: Mapping[str, Any], table: pd.DataFrame, inputs: Inputs, rows: Bools, base: Path | None
) -> Recipe:
    """`table` has each sample's identity and attributes, and `rows` marks those to train on."""
    kind, attributes = settings["objective"], settings["attributes"]
    labels, classes = {}, {}
    for attribute in attributes:
        labels[attribute], names = table[attribute].factorize(sort=True)
        classes[attribute] = names.tolist()
        if len(set(labels[attribute][rows].tolist()) - {-1}) < 2:
            raise FaceparityError(
                f"The training set has fewer than two classes of {attribute}. Label it, name a "
                "labeller for it, or remove it from `attributes`."
            )
    people: Sequence[Any] = ()
    if kind == "classifier":
        rows = rows & (labels[attributes[0]] >= 0)
    else:
        labels[IDENTITY], people = table.identity.where(rows).factorize()
        if (labels[IDENTITY][rows] < 0).any() or len(people) < 2:
            raise FaceparityError(
                "The training set needs an identity for every image, and two or more people."
            )
    chosen = np.flatnonzero(rows)

    if kind == "demoid":
        assert base
        model = _with_aggregator(load_model(base))
        return Recipe(
            model,
            DemoIdObjective(model),
            Samples(inputs, labels, ByPerson(chosen, labels[IDENTITY])),
        )
    blocks = [*attributes, IDENTITY] if kind != "classifier" else attributes
    size = inputs.vectors.shape[1] if isinstance(inputs, Vectors) else 0
    model = FaceModel(
        Architecture(settings["backbone"], settings["dimensions"], blocks, classes, size)
    )
    order: Order = (
        Balanced(chosen, labels[attributes[0]]) if settings["balanced"] else Shuffled(chosen)
    )
    objective = DebFaceObjective(model, len(people), subset(LossSettings, settings))
    return Recipe(model, objective, Samples(inputs, labels, order))


def _with_aggregator(base: FaceModel) -> FaceModel:
    if IDENTITY not in base.architecture.blocks or not base.architecture.classes:
        raise FaceparityError("The `base` of a DemoID training must be a DebFace model.")
    model = FaceModel(replace(base.architecture, aggregated=True))
    model.encoder, model.classifiers = base.encoder, base.classifiers
    return model


def class_report(
    recipe: Recipe, trained: Bools, tested: Bools, device: torch.device
) -> list[dict[str, Any]]:
    """For a classifier: each class's images in training and in the test, and how many were
    right."""
    ((attribute, classes),) = recipe.model.architecture.classes.items()
    labels = recipe.samples.labels[attribute]
    rows = np.flatnonzero(tested & (labels >= 0))
    right = np.zeros(len(labels), bool)
    for start in range(0, len(rows), EVALUATED_AT_ONCE):
        batch = rows[start : start + EVALUATED_AT_ONCE]
        logits = Inference(device).run(
            recipe.model, recipe.samples.inputs.load(batch), EVALUATED_AT_ONCE
        )
        right[batch] = logits.argmax(axis=1) == labels[batch]
    counted = {"training": trained, "testing": tested, "right": right}
    return [
        {"class": name}
        | {key: int((members & (labels == code)).sum()) for key, members in counted.items()}
        for code, name in enumerate(classes)
    ]
