"""The one training loop, its checkpoints and its recipes."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from faceparity.arrays import Bools, Ints
from faceparity.debface.losses import DebFaceObjective, DemoIdObjective, LossSettings
from faceparity.debface.networks import (
    IDENTITY,
    Architecture,
    FaceModel,
    decoder,
    load_model,
    load_tensors,
    save_tensors,
)
from faceparity.debface.samples import Balanced, ByPerson, Inputs, Order, Samples, Shuffled, Vectors
from faceparity.errors import FaceparityError
from faceparity.faces.devices import Inference
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.runtime import NOTICE, Progress

# The state from which a killed training resumes.

History = list[dict[str, Any]]
log = logging.getLogger(__name__)


def save_checkpoint(
    path: Path, objective: nn.Module, optimiser: Optimizer, step: int, history: History
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in objective.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, step=step, history=history)


def restore_checkpoint(
    path: Path | None, objective: nn.Module, optimiser: Optimizer
) -> tuple[int, History]:
    """The next step and the history so far: 0 and nothing if there is no checkpoint."""
    if path is None or not path.exists():
        return 0, []
    tensors, about = load_tensors(path)
    parts: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    objective.load_state_dict(parts.pop("model"))
    state = {int(index): values for index, values in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    log.log(NOTICE, "Resuming at step %d", about["step"])
    return about["step"], about["history"]


# The one training loop. Every random choice follows from the seed and the step, so on a CPU a
# resumed run is the same as an uninterrupted one.

LOG_EVERY = 50
CHECKPOINT_SECONDS = 300.0
MOMENTUM = 0.9


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    rate_drops: Sequence[int] | Literal["cosine"] = ()
    weight_decay: float = 0
    optimiser: Literal["sgd", "adam"] = "sgd"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    steps: int | None = None
    """The length of the run, instead of `epochs`."""

    def rate(self, epoch: int, share_done: float) -> float:
        if self.rate_drops == "cosine":
            return self.learning_rate * float(1 + np.cos(np.pi * share_done)) / 2
        return self.learning_rate * 0.1 ** sum(epoch >= drop for drop in self.rate_drops)


class _Batches(Dataset[tuple[Tensor, dict[str, Tensor]]]):
    """This process's share of each step's batch."""

    def __init__(self, samples: Samples, schedule: Schedule, rank: int, processes: int) -> None:
        self.samples, self.schedule, self.rank, self.processes = samples, schedule, rank, processes
        self.cached: tuple[int, Ints] | None = None
        self.per_epoch, self.size = self.epoch(0).shape

    def epoch(self, number: int) -> Ints:
        if self.cached is None or self.cached[0] != number:
            random = np.random.default_rng([self.schedule.seed, 0, number])
            self.cached = number, self.samples.order.epoch(self.schedule.batch_size, random)
        return self.cached[1]

    def __getitem__(self, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        epoch, position = divmod(step, self.per_epoch)
        rows = np.array_split(self.epoch(epoch)[position], self.processes)[self.rank]
        random = np.random.default_rng([self.schedule.seed, 1, step, self.rank])
        labels = {name: torch.as_tensor(v[rows]).long() for name, v in self.samples.labels.items()}
        return self.samples.inputs.load(rows, random), labels


def train(
    objective: nn.Module,
    samples: Samples,
    schedule: Schedule,
    device: torch.device,
    *,
    checkpoint: Path | None = None,
    workers: int = 0,
) -> list[dict[str, Any]]:
    """Minimise `objective(inputs, labels)["loss"]`, and return the history of its terms.

    Under torchrun, each batch is divided between the processes.
    """
    parallel = distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
    objective.to(device).train()
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    optimiser = _optimiser(objective, schedule)
    start, history = restore_checkpoint(checkpoint, objective, optimiser)
    model = nn.parallel.DistributedDataParallel(objective) if parallel else objective

    batches = _Batches(samples, schedule, rank, processes)
    steps = schedule.steps or schedule.epochs * batches.per_epoch
    on_gpu = device.type == "cuda"
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(start, steps),
        num_workers=workers,
        pin_memory=on_gpu,
    )
    mixed = schedule.precision == "bfloat16" or (
        schedule.precision == "auto" and on_gpu and torch.cuda.is_bf16_supported(False)
    )
    progress = Progress(steps * batches.size, "images", start * batches.size)
    pending: list[Tensor] = []
    saved = time.monotonic()
    for step, (inputs, labels) in enumerate(loader, start):
        torch.manual_seed(
            int(np.random.default_rng([schedule.seed, 2, step, rank]).integers(2**62))
        )
        rate = schedule.rate(step // batches.per_epoch, step / steps)
        for group in optimiser.param_groups:
            group["lr"] = rate
        on_device = {name: label.to(device, non_blocking=True) for name, label in labels.items()}
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            terms = model(inputs.to(device, non_blocking=True), on_device, step / steps)
        optimiser.zero_grad()
        terms["loss"].backward()
        optimiser.step()

        # Losses stay on the device between log lines, so that a GPU is not kept waiting.
        pending.append(torch.stack([term.detach().float() for term in terms.values()]))
        if step % LOG_EVERY and step + 1 < steps:
            continue
        means = dict(zip(terms, torch.stack(pending).mean(dim=0).tolist(), strict=True))
        if not np.isfinite(means["loss"]):
            raise FaceparityError(f"The loss is not finite at step {step}. Lower `learning_rate`.")
        if rank == 0:
            detail = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
            progress.advance(len(pending) * batches.size, detail)
            history.append(
                {"step": step + 1, "learning_rate": rate, "images_per_second": progress.rate}
                | means
            )
            if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                save_checkpoint(checkpoint, objective, optimiser, step + 1, history)
                saved = time.monotonic()
        pending = []
    objective.eval()
    return history


def _optimiser(objective: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    trainable = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    rate, decay = schedule.learning_rate, schedule.weight_decay
    if schedule.optimiser == "adam":
        return torch.optim.Adam(trainable, rate, weight_decay=decay)
    return torch.optim.SGD(trainable, rate, MOMENTUM, weight_decay=decay)


# From a training's settings and data to its model, objective and samples.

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


# A decoder that starts as the best linear one, so that even a short run gives sharp faces.

FACE = (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
MAX_IMAGES, AT_ONCE = 20_000, 500


class Decoder(nn.Module):
    """A ridge regression from the features to the pixels, and a network that learns the rest."""

    def __init__(self, features: Tensor, faces: Inputs, rows: Ints, width: int) -> None:
        super().__init__()
        self.linear = _ridge(features, faces, rows[:: -(-len(rows) // MAX_IMAGES)])
        self.rest = decoder(features.shape[1], width)
        last = [m for m in self.rest.modules() if isinstance(m, nn.ConvTranspose2d)][-1]
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).unflatten(1, FACE) + self.rest(features)


def _ridge(features: Tensor, faces: Inputs, rows: Ints) -> nn.Linear:
    mean = features[rows].mean(dim=0)
    layer = nn.Linear(len(mean), int(np.prod(FACE))).requires_grad_(False)
    products, total = torch.zeros_like(layer.weight.T), torch.zeros_like(layer.bias)
    for part in np.split(rows, range(AT_ONCE, len(rows), AT_ONCE)):
        pixels = faces.load(part).flatten(1) / 127.5 - 1
        products += (features[part] - mean).T @ pixels
        total += pixels.sum(dim=0)
    centred = features[rows] - mean
    # The penalty weighs as much as one image for each dimension.
    penalty = centred.square().sum(dim=1).mean().clamp(min=1e-12) * torch.eye(len(mean))
    slopes = torch.linalg.solve(centred.T @ centred + penalty, products)
    layer.weight.copy_(slopes.T)
    layer.bias.copy_(total / len(rows) - mean @ slopes)
    return layer
