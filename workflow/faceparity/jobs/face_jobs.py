"""The jobs that look at images. torch is imported by those that need it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from faceparity.arrays import Ints
from faceparity.config.registry import embedder_of
from faceparity.data.dataset import Devices, Embeddings
from faceparity.data.image_files import read_locations
from faceparity.faces.embedders import embed_chunk, trial_crops
from faceparity.faces.images import DETECTED, LandmarkWarp, cut_chunks, shard_of
from faceparity.faces.memory import Memory
from faceparity.files import atomic, checked_sha256, files_of
from faceparity.files import sha256 as sha256_of
from faceparity.jobs.records import digest, recorded_results, spare_path
from faceparity.jobs.runner import Job
from faceparity.runtime import Progress, in_order, load_plugin
from faceparity.storage import column_vectors, read_notes, read_table, write_table


@dataclass(frozen=True)
class Shard:
    number: int
    shards: int

    def images(self, locations: Path, root: Path) -> pd.DataFrame:
        return shard_of(read_locations(locations, root), self.number, self.shards)

    def faces(self, locations: Path, root: Path, detected: Path | None) -> pd.DataFrame:
        """Its images with their faces. Without a detector's table, each is taken as it is."""
        images = self.images(locations, root).reset_index(drop=True)
        if detected:
            return images.assign(**read_table(detected, DETECTED.names))
        problem = np.where(images.file == "", "missing file", "")
        return images.assign(problem=problem, width=0, height=0)


def _memory(
    job: Job, shard: Shard, images: pd.DataFrame, device: str, weights: Sequence[str] = ()
) -> Memory:
    """A result is remembered under its job's code and settings, less those that list the images."""
    settings = {name: v for name, v in job.settings.items() if name not in ("shard", "images")}
    recipe = digest([settings, job.code, weights])
    locations = job.inputs["locations"]
    assert isinstance(locations, Path)
    listing = digest([recipe, job.settings["images"], sha256_of(locations), shard.shards])
    return Memory(
        job.result,
        images,
        recipe=recipe,
        listing=listing,
        shard=shard.number,
        device=device,
        threads=job.threads,
        starts_afresh=job.is_forced(),
    )


def _finish(memory: Memory, shards: int) -> None:
    memory.keep_result(shards)
    # If there were more shards before, the others would keep the faces of images that have gone.
    for result in recorded_results(memory.result.parent):
        if int(result.stem) >= shards:
            result.unlink(missing_ok=True)
            spare_path(result).unlink(missing_ok=True)


def detect(
    *,
    locations: Path,
    root: Path,
    folder: Path | None = None,
    shard: Shard,
    device: str,
    job: Job,
    faces: Path,
) -> None:
    from faceparity.faces.devices import choose_device, describe
    from faceparity.faces.mtcnn import Detector

    chosen = choose_device(device)
    logging.info("Device: %s", describe(chosen))
    detector, images = Detector(chosen), shard.images(locations, folder or root)
    memory = _memory(job, shard, images, describe(chosen))
    order, parts = [], [DETECTED.empty_table()]
    for rows, part in memory.results(lambda rows: detector.tables(images.iloc[rows], job.threads)):
        order += rows.tolist()
        parts.append(part.select(DETECTED.names).cast(DETECTED))
    table = pa.concat_tables(parts).take(np.argsort(np.array(order, int))).combine_chunks()
    write_table(faces, table.add_column(0, "image", pa.array(images.image)), device=memory.device)
    _finish(memory, shard.shards)


def pack(
    *,
    locations: Path,
    faces: Path | None = None,
    root: Path,
    folder: Path | None = None,
    shard: Shard,
    threads: int,
    table: Path,
    crops: Path,
) -> None:
    images = shard.faces(locations, folder or root, faces)
    progress = Progress(len(images), "images")
    files, ends = [], [0]
    with atomic(crops) as scratch, scratch.open("wb") as file:
        for crop in chain.from_iterable(cut_chunks(images, LandmarkWarp("centre"), threads)):
            files.append("" if isinstance(crop, str) else crops.name)
            if not isinstance(crop, str):
                Image.fromarray(crop).save(file, "JPEG", quality=95, subsampling=0)
            ends.append(file.tell())
            progress.advance()
    places = {"file": pd.array(files, "str"), "offset": ends[:-1], "length": np.diff(ends)}
    write_table(table, images[["image"]].assign(**places))


def embed(
    *,
    locations: Path,
    faces: Path | None = None,
    root: Path,
    folder: Path | None = None,
    shard: Shard,
    kind: str,
    options: dict[str, Any],
    weights: Path,
    sha256: str | None = None,
    device: str,
    job: Job,
    embeddings: Path,
) -> None:
    """The `options` are the keyword arguments of that kind of embedder."""
    hashes = [checked_sha256(weights, sha256)]
    embedder = load_plugin(embedder_of(kind))(weights=weights, device=device, **options)
    hashes += map(sha256_of, files_of(weights))
    logging.info("Device: %s", embedder.device)
    dimensions = embedder.embed(trial_crops(embedder.crop)[:1]).shape[1]
    images = shard.faces(locations, folder or root, faces)

    def work(rows: Ints) -> Iterator[pa.Table]:
        chunks = cut_chunks(images.iloc[rows], embedder.crop, job.threads)
        at_once = job.threads if embedder.device.startswith("cpu") else 1
        return in_order(partial(embed_chunk, embedder, dimensions), chunks, at_once)

    # The settings stand for trained weights by their recipe, but `-R train` can give others.
    memory = _memory(job, shard, images, embedder.device, hashes)
    problems = np.full(len(images), "", object)
    vectors = np.zeros((len(images), dimensions), np.float32)
    for rows, part in memory.results(work):
        problems[rows] = part["problem"].to_pylist()
        vectors[rows] = column_vectors(part["embedding"])
    devices = Devices(read_notes(faces)["device"] if faces else "", memory.device)
    embedded = Embeddings(images.assign(problem=problems), vectors, ", ".join(hashes), devices)
    embedded.save(embeddings, **getattr(embedder, "notes", {}))
    _finish(memory, shard.shards)


def project(
    *, base: Path, weights: Path, sha256: str | None, output: str | None, embeddings: Path
) -> None:
    from faceparity.debface.networks import DebFace

    weights_sha256 = checked_sha256(weights, sha256)
    # One linear layer is not worth a wait for a GPU.
    model = DebFace(weights=weights, device="cpu", output=output)
    source = Embeddings.load([base])
    vectors = model.project(source.vectors)
    vectors[~source.present] = 0
    devices = replace(source.devices, embedding=model.device)
    projected = replace(source, vectors=vectors, sha256=weights_sha256, devices=devices)
    projected.save(embeddings, **model.notes)
