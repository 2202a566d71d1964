"""Benchmarks of detection, embedding and planning."""

import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import floors
from benchmarks.findings import Check, Finding, Timing
from benchmarks.material import Material
from benchmarks.processes import Cost, python
from benchmarks.study import Study
from faceparity import SNAKEFILE
from faceparity.data.dataset import Embeddings
from faceparity.faces.devices import usable_gpus

IMAGES, COMPARED, STUDIED, ON_GPU, PLANNED = 500, 2_000, 1_500, 20_000, 60_000
PLANNING_RUNS = 5


def _copy(images: Sequence[Path], folder: Path) -> pd.Series:
    names = [f"{n // 10:05d}/{n:06d}.jpg" for n in range(len(images))]
    for image, name in zip(images, names, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, folder / name)
    return pd.Series(names)


def _study(
    folder: Path, weights: Sequence[Path], precision: str = "float32", device: str = "cpu"
) -> Study:
    models = {
        f"net{number}": {"kind": "facenet", "weights": str(file), "precision": precision}
        for number, file in enumerate(weights)
    }
    dataset = {"format": "folders", "root": str(folder / "images")}
    return Study.write(folder, dataset, models, device=device, methods=["baseline"])


def _vectors(study: Study, model: int, names: pd.Series) -> np.ndarray:
    return Embeddings.load(study.cached(f"data/embeddings/net{model}/*/*.parquet"), names).vectors


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """1 where neither found a face."""
    return np.where(ours.any(axis=1) | theirs.any(axis=1), np.vecdot(ours, theirs), 1)


def faces(folder: Path, material: Material) -> Iterator[Finding]:
    names = _copy(material.images(COMPARED), folder / "images")
    for count, title in ((1, "one FaceNet"), (2, "two FaceNets")):
        weights = material.facenets[:count]
        plain = python(folder, "benchmarks.plain.faces", "images", "plain.npy", *weights)
        study, work = _study(folder, weights), f"{COMPARED:,} {material.kind}, {title}"
        yield Timing(work, study.run("embed"), plain)
        yield from floors.image_stages(folder / "results", material.images(COMPARED), weights)
        theirs = np.load(folder / "plain.npy")[-1]
        cosines = _cosines(_vectors(study, count - 1, names), theirs)
        yield Check(f"With {title}, 1 - the mean cosine", 1 - cosines.mean(), 1e-4)
        low = (cosines < 0.9999).sum()
        yield f"{low} cosines are under 0.9999; the lowest is {cosines.min():.6f}."


def whole_study(folder: Path, material: Material) -> Iterator[Finding]:
    """With the default methods and protocol, against plain code that only embeds."""
    for image in material.images(STUDIED):
        person = folder / "images" / image.parent.name
        person.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, person)
    weights = material.facenets[0]
    plain = python(folder, "benchmarks.plain.faces", "images", "plain.npy", weights)
    dataset = {"format": "folders", "root": str(folder / "images")}
    models = {"net": {"kind": "facenet", "weights": str(weights)}}
    study = Study.write(folder, dataset, models, protocol="strict")
    yield Timing(f"A whole study of {STUDIED:,} {material.kind}", study.run("report"), plain)
    yield from floors.image_stages(folder / "results", material.images(STUDIED), [weights])
    yield floors.starts(folder / "results")


def demos(folder: Path) -> Iterator[Finding]:
    yield Timing("Both demos", python(folder, "faceparity", "run"))
    yield floors.starts(folder / "results")
    verdicts = pd.read_csv(folder / "results/demo-faircal/verdicts.csv")
    gains = verdicts.query("dataset == 'demo-bfw' and against == 'baseline' and metric == 'auroc'")
    yield Check("demo-bfw, the most AUROC that FairCal may lose, in points", -gains.low.item(), 0)
    yield Timing("Both demos again, with nothing to do", python(folder, "faceparity", "run"))


def precision(folder: Path, material: Material) -> Iterator[Finding]:
    names, costs, vectors = _copy(material.images(IMAGES), folder / "images"), [], []
    for name in ("bfloat16", "float32"):
        study = _study(folder, material.facenets[:1], name)
        costs.append(study.run("embed"))
        vectors.append(_vectors(study, 0, names))
    yield Timing(f"{IMAGES} {material.kind} in bfloat16, against float32", costs[0], costs[1])
    yield Check("bfloat16, 1 - the mean cosine with float32", 1 - _cosines(*vectors).mean(), 1e-3)


def more_images(folder: Path, material: Material) -> Iterator[Finding]:
    costs = []
    for times in (1, 10):
        _copy(material.images(IMAGES) * times, folder / "images")
        costs.append(_study(folder, material.facenets[:1]).run("embed"))
    yield Timing("One FaceNet, ten times the images", costs[1], costs[0])


def on_gpu(folder: Path, material: Material) -> Iterator[Finding]:
    if not usable_gpus():
        yield "No GPU: the workflow was not timed on one."
        return
    _copy(list(islice(cycle(material.images(COMPARED)), ON_GPU)), folder / "images")
    cost = _study(folder, material.facenets[:1], device="auto").run("embed")
    yield Timing(f"{ON_GPU:,} {material.kind}, one FaceNet, on a GPU", cost)
    yield f"Through Snakemake, with every start: {ON_GPU / cost.seconds:.0f} images/s"


def planning(folder: Path) -> Iterator[Finding]:
    """The paper's study, with 20,000 of the images in BFW's place and the rest in RFW's."""
    Image.new("RGB", (8, 8)).save(image := folder / "image.jpg")
    for name, count, per_person in (("bfw", PLANNED // 3, 25), ("rfw", PLANNED * 2 // 3, 4)):
        for number in range(count):
            person = folder / "data" / name / str(number // per_person)
            person.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, person / f"{number}.jpg")
    (folder / "empty.smk").touch()
    os.sync()

    def median(*command: str) -> Cost:
        costs = [python(folder, *command, "--dry-run") for _ in range(PLANNING_RUNS)]
        return sorted(costs, key=lambda cost: cost.seconds)[PLANNING_RUNS // 2]

    empty = median("snakemake", "--snakefile", "empty.smk")
    ours = median("snakemake", "faircal", "--snakefile", str(SNAKEFILE))
    yield Timing(f"`snakemake -n` with {PLANNED:,} images", ours, empty)
