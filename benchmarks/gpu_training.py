"""What trains on a GPU: its speed there, and its agreement with the CPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from benchmarks import synthetic
from benchmarks.findings import Check, Finding, cosine_gap
from benchmarks.processes import timed
from faceparity.calibration.learned import TRAINING_SHARE, Agenda, learn_projection
from faceparity.calibration.method import Options
from faceparity.config.schema import Training
from faceparity.debface.losses import DebFaceObjective, Decoder, DemoIdObjective
from faceparity.debface.networks import IDENTITY, Architecture, FaceModel
from faceparity.debface.training import KEPT_DECODED, PackedFaces, Samples, Vectors, train
from faceparity.faces.devices import choose_device
from faceparity.faces.images import TEMPLATE_SIZE, resized

CLASSES = {"gender": ["a", "b"], "age": list("abcdef"), "race": list("abcd")}
PEOPLE, WIDTH, LOADERS = 85_742, 512, 7
DEFAULTS = Training(dataset=["drawn"])
FACES = 10 * KEPT_DECODED
"""So many that each is decoded whenever it is used, as in a real training set."""
STEP_GAP = 0.005
"""torch's two sets of CPU kernels, with and without oneDNN, differ by up to 0.0006."""


def debface(*, aggregated: bool = False) -> FaceModel:
    blocks = [*CLASSES, IDENTITY]
    return FaceModel(Architecture("debface50", WIDTH, blocks, CLASSES, aggregated=aggregated))


def agenda(count: int, device: str) -> Iterator[Finding]:
    person = np.arange(count) // 2
    vectors = synthetic.embeddings(person, person % 4, seed=0)
    once = {"episodes": 1, "identity_epochs": 1, "discriminator_epochs": 1, "episode_epochs": 1}
    learn = partial(learn_projection, vectors, person, person % 4, Agenda.recipe)
    expected, found = (learn(Options(settings=once, device=on))[0] for on in ("cpu", device))
    _, seconds = timed(partial(learn, Options(settings=once, device=device)))
    yield f"AGENDA: {4 * TRAINING_SHARE * count / seconds:.0f} embeddings/s"
    gap = cosine_gap(vectors @ found.T, vectors @ expected.T)
    yield Check("AGENDA after one episode, 1 - cosine", gap, 1e-3)


def _faces(folder: Path, images: Sequence[Image.Image]) -> Samples:
    """Small JPEG files, with labels drawn at random."""
    files = pd.Index([str(folder / f"{number}.jpg") for number in range(len(images))])
    for image, file in zip(images, files, strict=True):
        Image.fromarray(resized(image, TEMPLATE_SIZE)).save(file, quality=95)
    rows, random = np.arange(FACES), np.random.default_rng(0)
    labels = {name: random.integers(len(classes), size=FACES) for name, classes in CLASSES.items()}
    labels |= {IDENTITY: random.integers(PEOPLE, size=FACES), "row": rows % len(images)}
    whole_file = np.zeros(FACES, int)
    faces = PackedFaces(files, labels["row"], whole_file, whole_file)
    return Samples(faces, labels, rows)


def _comparable(objective: nn.Module) -> nn.Module:
    """Without dropout, whose masks each device draws for itself, and without kinks.

    At a kink, rounding decides which gradient a unit gets. That alone moves DebFace's step by 0.017
    between two sets of CPU kernels, which would hide a real fault.
    """
    for parent in list(objective.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
            elif isinstance(layer, nn.ReLU | nn.PReLU):
                setattr(parent, name, nn.SiLU())
            elif isinstance(layer, nn.MaxPool2d):
                setattr(parent, name, nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding))
    return objective


def _step(
    make: Callable[[], nn.Module], samples: Samples, batch: int, device: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """How one step in float32 changes all the weights, and its losses."""
    torch.manual_seed(0)
    objective = _comparable(make())
    before = nn.utils.parameters_to_vector(objective.parameters()).detach()
    settings = Training(
        dataset=["drawn"], batch_size=batch, steps=1, precision="float32", weight_decay=0
    )
    (losses,) = train(objective, samples, settings, 0, choose_device(device))
    after = nn.utils.parameters_to_vector(objective.parameters()).detach().cpu()
    return (after - before).double().numpy(), losses


def networks(folder: Path, images: Sequence[Image.Image], device: str) -> Iterator[Finding]:
    faces, rows = _faces(folder, images), np.arange(len(images))
    features = torch.randn(len(images) + 2, 4 * WIDTH, generator=torch.Generator().manual_seed(0))
    people = np.arange(len(features)) % 2
    pairs = Samples(Vectors(features.numpy()), {IDENTITY: people}, np.arange(len(people)))

    def classifier() -> nn.Module:
        model = FaceModel(Architecture("resnet18", WIDTH, ["race"], {"race": CLASSES["race"]}))
        return DebFaceObjective(model, 0, DEFAULTS)

    def decoder() -> nn.Module:
        return Decoder(features, faces.inputs.load, rows, 32)

    def whole_debface() -> nn.Module:
        return DebFaceObjective(debface(), PEOPLE, DEFAULTS)

    objectives = {
        "DebFace": (whole_debface, faces),
        "A labeller": (classifier, faces),
        "DemoID": (lambda: DemoIdObjective(debface(aggregated=True)), pairs),
        "A decoder": (decoder, faces),
    }
    for name, (make, samples) in objectives.items():
        batch = min(len(features), 16)
        expected, expected_losses = _step(make, samples, batch, "cpu")
        found, losses = _step(make, samples, batch, device)
        if IDENTITY in losses:
            loss_gap = abs(losses[IDENTITY] / expected_losses[IDENTITY] - 1)
            yield Check(f"{name}, relative gap in the identity loss", loss_gap, 1e-3)
        gap = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        yield Check(f"{name}, relative gap in one step of training", float(gap), STEP_GAP)

    batch, steps = (2, 2) if device == "cpu" else (256, 201)
    schedule = Training(dataset=["drawn"], batch_size=batch, steps=steps, learning_rate=1e-3)
    first, *_, last = train(
        whole_debface(), faces, schedule, 0, choose_device(device), workers=LOADERS
    )
    first_seconds, all_seconds = (
        line["step"] * schedule.batch_size / line["images_per_second"] for line in (first, last)
    )
    rate = (last["step"] - 1) * schedule.batch_size / (all_seconds - first_seconds)
    yield (
        f"DebFace's training from JPEG, 50 layers, batches of {schedule.batch_size}: {rate:.0f} "
        f"images/s, after a first step of {first_seconds:.0f} s"
    )
