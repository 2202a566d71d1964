"""Each way to use a GPU: its speed there, and its agreement with the CPU."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks import gpu_training
from benchmarks.findings import Check, Finding, cosine_gap
from benchmarks.material import Material
from benchmarks.processes import timed
from faceparity.arrays import slices
from faceparity.data.dataset import Embeddings
from faceparity.debface.networks import DebFace, save_model
from faceparity.errors import FaceparityError
from faceparity.faces.devices import choose_device, describe, usable_gpus
from faceparity.faces.embedders import Embedder, OnnxModel
from faceparity.faces.images import CHUNK, resized
from faceparity.faces.mtcnn import Detector
from faceparity.faces.torch_models import FaceNet, TorchModel, to_onnx
from faceparity.jobs.face_jobs import detect, embed
from faceparity.jobs.runner import Files, Job
from faceparity.runtime import usable_cores
from faceparity.storage import write_table

FACENET: dict[str, Any] = {"face": "centre", "margin": 0, "pixels": "standardised"}


def _stages(
    folder: Path, files: Sequence[Path], weights: Path, device: str
) -> tuple[np.ndarray, float, float]:
    """The embeddings, and the seconds of `detect` and of `embed`, which load their networks."""
    locations, faces, out = (folder / name / "0.parquet" for name in ("places", "faces", "vectors"))
    names = [str(number) for number in range(len(files))]
    table = pd.DataFrame({"image": names, "file": [str(file.absolute()) for file in files]})
    write_table(locations, table.assign(offset=0, length=0))

    def seconds(stage: Callable[..., None], result: Path, **own: Any) -> float:
        shutil.rmtree(result.parent, ignore_errors=True)  # with what the stage remembers
        inputs: Files = {"locations": locations, "faces": faces if stage is embed else []}
        settings = {"images": "", "shard": {"number": 0, "shards": 1}}
        outputs: Files = {"result": result}
        job = Job(stage.__name__, inputs, outputs, settings, {"root": folder}, usable_cores())
        return timed(lambda: stage(device=device, job=job, faces=faces, **own))[1]

    detecting = seconds(detect, faces)
    embedding = seconds(
        embed, out, kind="facenet", options=FACENET, weights=weights, embeddings=out
    )
    return Embeddings.load([out]).vectors, detecting, embedding


def _from_jpeg(
    folder: Path, files: Sequence[Path], weights: Path, count: int, device: str
) -> Iterator[Finding]:
    expected, found = (_stages(folder, files, weights, where)[0] for where in ("cpu", device))
    distances = np.linalg.norm(found - expected, axis=1)
    # A box that rounds the other way moves its crop by a pixel.
    yield Check(
        "From JPEG, the share of embeddings that moved by 0.001", (distances > 1e-3).mean(), 0.01
    )
    _, detecting, embedding = _stages(folder, list(islice(cycle(files), count)), weights, device)
    yield (
        f"From JPEG to embedding: {count / (detecting + embedding):.0f} images/s "
        f"(`detect` {count / detecting:.0f}, `embed` {count / embedding:.0f})"
    )


def _detection(images: Sequence[Image.Image], device: str) -> Iterator[Finding]:
    expected = Detector(choose_device("cpu")).detect(images)
    found = Detector(choose_device(device)).detect(images)
    alike = [
        a.shape == b.shape and np.allclose(a, b, atol=0.5)
        for a, b in zip(found, expected, strict=True)
    ]
    # Candidates can tie in confidence, and then rounding decides between them.
    yield Check("Detection, the share of images with other faces", 1 - float(np.mean(alike)), 0.01)


def _embedders(folder: Path, material: Material) -> dict[str, Callable[..., Embedder]]:
    torch.manual_seed(0)
    model = gpu_training.debface()
    trained, exported, users = (folder / f"model.{end}" for end in ("safetensors", "onnx", "pt"))
    save_model(trained, model)
    exported.write_bytes(to_onnx(model, (3, 112, 112)))
    torch.save(torch.nn.Conv2d(3, 8, 7, 7).state_dict(), users)
    return {
        "FaceNet": partial(FaceNet, weights=material.facenets[0], **FACENET),
        "DebFace": partial(DebFace, weights=trained),
        "ONNX": partial(OnnxModel, weights=exported, channels="rgb", mean=0, std=1),
        "A user's torch model": partial(
            TorchModel,
            weights=users,
            network="torch.nn:Conv2d",
            arguments={"in_channels": 3, "out_channels": 8, "kernel_size": 7, "stride": 7},
            size=112,
            channels="bgr",
            mean=127.5,
            std=128,
        ),
    }


def _embedding(
    name: str, make: Callable[..., Embedder], images: Sequence[Image.Image], device: str
) -> Iterator[Finding]:
    make = partial(make, face="centre")
    on_cpu = make(device="cpu")
    crops = np.stack([resized(image, on_cpu.crop.size) for image in images])
    expected = on_cpu.embed(crops[:CHUNK])
    variants: list[tuple[dict[str, str], float]] = [({}, 1e-4)]
    if name != "ONNX":
        variants.append(({"precision": "bfloat16"}, 1e-2))
    for options, limit in variants:
        try:
            embedder = make(device=device, **options)
        except FaceparityError as error:
            yield Check(f"{name} was not measured. {error} Refusals", 1, 0)
            continue
        chunks = [crops[part] for part in slices(len(crops), CHUNK)]
        found = _embed_all(embedder, chunks)  # a first run loads the kernels
        _, seconds = timed(partial(_embed_all, embedder, chunks))
        yield f"{name} on {embedder.device}: {len(crops) / seconds:.0f} images/s"
        yield Check(
            f"{name} on {embedder.device}, 1 - cosine", cosine_gap(found[0], expected), limit
        )


def _embed_all(embedder: Embedder, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [embedder.embed(chunk) for chunk in chunks]


def gpu(
    folder: Path, material: Material, *, rehearse: bool, is_required: bool = False
) -> Iterator[Finding]:
    """A rehearsal runs the same code on the CPU, at a tiny size."""
    if not (rehearse or usable_gpus()):
        message = "No usable GPU: its paths were not measured."
        yield Check(f"{message} GPUs missing", 1, 0) if is_required else message
        return
    device, compared, streamed = ("cpu", 2, 4) if rehearse else ("cuda", 512, 10_000)
    yield f"On {describe(choose_device(device))}:"
    files = material.images(compared)
    images = [Image.open(file).convert("RGB") for file in files]
    yield from _detection(images, device)
    yield from _from_jpeg(folder, files, material.facenets[0], streamed, device)
    for name, make in _embedders(folder, material).items():
        yield from _embedding(name, make, images, device)
    yield from gpu_training.agenda(32 * compared, device)
    yield from gpu_training.networks(folder, images, device)
