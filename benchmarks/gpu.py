"""Each path that can use a GPU: its speed there, and its agreement with the CPU."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from benchmarks import synthetic
from benchmarks.findings import Check, Finding
from benchmarks.material import Material
from faceparity.calibration.adversarial import TRAINING_SHARE, Recipe, learn_projection
from faceparity.calibration.methods.agenda import Agenda
from faceparity.errors import FaceparityError
from faceparity.faces.align import resized
from faceparity.faces.detect import Detector
from faceparity.faces.images import CHUNK
from faceparity.metrics.similarity import unit_length
from faceparity.models.debface import DebFace
from faceparity.models.device import choose_device, describe
from faceparity.models.embedder import Embedder
from faceparity.models.export import to_onnx
from faceparity.models.facenet import FaceNet
from faceparity.models.onnx_model import OnnxModel
from faceparity.models.weights import save_model
from faceparity.networks.debface import DebFaceObjective, LossSettings
from faceparity.networks.face_model import IDENTITY, Architecture, FaceModel
from faceparity.training.loop import Schedule, train
from faceparity.training.orders import Shuffled
from faceparity.training.samples import Samples, Vectors

Result = TypeVar("Result")
CLASSES = {"gender": ["a", "b"], "age": list("abcdef"), "race": list("abcd")}
PEOPLE = 85_742


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """After a first run, which loads kernels."""
    work()
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(1 - np.vecdot(unit_length(ours), unit_length(theirs)).min())


def _detection(images: Sequence[Image.Image], device: str) -> Iterator[Finding]:
    expected = Detector(choose_device("cpu")).detect(images)
    detector = Detector(choose_device(device))
    found, seconds = _timed(lambda: detector.detect(images))
    yield f"Detection: {len(images) / seconds:.0f} images/s"
    alike = [
        a.shape == b.shape and np.allclose(a, b, atol=0.5)
        for a, b in zip(found, expected, strict=True)
    ]
    # Candidates can tie in confidence, and then rounding decides between them.
    yield Check("Detection, the share of images with other faces", 1 - float(np.mean(alike)), 0.01)


def _embedders(folder: Path, material: Material) -> dict[str, Callable[..., Embedder]]:
    torch.manual_seed(0)
    model = FaceModel(Architecture("debface50", 512, [*CLASSES, IDENTITY], CLASSES))
    save_model(trained := folder / "model.safetensors", model)
    (exported := folder / "model.onnx").write_bytes(to_onnx(model, (3, 112, 112)))
    return {
        "FaceNet": partial(FaceNet, weights=material.facenets[0], margin=0, pixels="standardised"),
        "DebFace": partial(DebFace, weights=trained),
        "ONNX": partial(OnnxModel, weights=exported, channels="rgb", mean=0, std=1),
    }


def _embedding(
    name: str, make: Callable[..., Embedder], images: Sequence[Image.Image], device: str
) -> Iterator[Finding]:
    make = partial(make, face="centre")
    on_cpu = make(device="cpu")
    crops = np.stack([resized(image, on_cpu.crop.size) for image in images])
    expected = on_cpu.embed(crops[:CHUNK])
    variants: list[tuple[dict[str, str], float]] = [({}, 1e-4)]
    variants += [({"precision": "bfloat16"}, 1e-2)] * (name != "ONNX")
    for options, limit in variants:
        try:
            embedder = make(device=device, **options)
        except FaceparityError as error:
            yield f"{name}: not measured. {error}"
            continue
        chunks = np.split(crops, range(CHUNK, len(crops), CHUNK))
        found, seconds = _timed(partial(_embed_all, embedder, chunks))
        yield f"{name} on {embedder.device}: {len(crops) / seconds:.0f} images/s"
        yield Check(f"{name} on {embedder.device}, 1 - cosine", _gap(found[0], expected), limit)


def _embed_all(embedder: Embedder, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [embedder.embed(chunk) for chunk in chunks]


def _agenda(count: int, device: str) -> Iterator[Finding]:
    person = np.arange(count) // 2
    vectors = synthetic.embeddings(person, person % 4, seed=0)
    recipe = Recipe(1, 1, 1, 1, **Agenda.recipe)
    learn = partial(learn_projection, vectors, person, person % 4, recipe, 0)
    expected, *_ = learn(choose_device("cpu"))
    (found, *_), seconds = _timed(partial(learn, choose_device(device)))
    yield f"AGENDA: {4 * TRAINING_SHARE * count / seconds:.0f} embeddings/s"
    yield Check(
        "AGENDA after one episode, 1 - cosine", _gap(vectors @ found.T, vectors @ expected.T), 1e-3
    )


def _training(batch: int, steps: int, device: str) -> Iterator[Finding]:
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (batch, 3, 112, 112)).astype(np.float32)
    labels = {name: random.integers(len(c), size=batch) for name, c in CLASSES.items()}
    labels[IDENTITY] = random.integers(PEOPLE, size=batch)
    samples = Samples(Vectors(pixels), labels, Shuffled(np.arange(batch)))

    def history(where: str, schedule: Schedule) -> list[dict[str, Any]]:
        torch.manual_seed(0)
        model = FaceModel(Architecture("debface50", 512, [*CLASSES, IDENTITY], CLASSES))
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0  # each device draws its own masks
        objective = DebFaceObjective(model, PEOPLE, LossSettings())
        return train(objective, samples, schedule, choose_device(where))

    once = Schedule(1, min(batch, 16), 1e-3, 0, precision="float32", steps=1)
    expected, found = (history(where, once)[0]["identity"] for where in ("cpu", device))
    yield Check("DebFace, relative gap in the identity loss", abs(found / expected - 1), 1e-3)
    rate = history(device, Schedule(1, batch, 1e-3, 0, steps=steps))[-1]["images_per_second"]
    yield f"DebFace's training, 50 layers, batches of {batch}: {rate:.1f} images/s"


def gpu(folder: Path, material: Material, *, rehearse: bool) -> Iterator[Finding]:
    """A rehearsal runs the same code on the CPU, at a tiny size. Decoding is not timed."""
    if not (rehearse or torch.cuda.is_available()):
        yield "No GPU: its paths were not measured."
        return
    device, count, batch, steps = ("cpu", 2, 2, 1) if rehearse else ("cuda", 512, 256, 200)
    yield f"On {describe(choose_device(device))}:"
    images = [Image.open(file).convert("RGB") for file in material.images(count)]
    yield from _detection(images, device)
    for name, make in _embedders(folder, material).items():
        yield from _embedding(name, make, images, device)
    yield from _agenda(32 * count, device)
    yield from _training(batch, steps, device)
