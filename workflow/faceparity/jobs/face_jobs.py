"""The jobs that look at images. torch is imported by those that need it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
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


def _images(job: Job) -> pd.DataFrame:
    """Its shard's images with their faces. Without a detector's table, each is taken as it is."""
    root = job.input("folder") or Path(job.untracked["root"])
    images = shard_of(read_locations(job.input("locations"), root), **job.settings["shard"])
    images = images.reset_index(drop=True)
    if detected := job.input("faces"):
        return images.assign(**read_table(detected, DETECTED.names))
    return images.assign(problem=np.where(images.file == "", "missing file", ""), width=0, height=0)


def _memory(job: Job, images: pd.DataFrame, device: str, weights: Sequence[str] = ()) -> Memory:
    """A result is remembered under its job's code and settings, less those that list the images."""
    settings = dict(job.settings)
    shard, listed = settings.pop("shard"), settings.pop("images")
    recipe = digest([settings, job.code, weights])
    listing = digest([recipe, listed, sha256_of(job.input("locations")), shard["shards"]])
    afresh = job.is_forced()
    return Memory(job.result, images, recipe, listing, shard["number"], device, job.threads, afresh)


def _finish(job: Job, memory: Memory) -> None:
    shards = job.settings["shard"]["shards"]
    memory.keep_result(shards)
    # If there were more shards before, the others would keep the faces of images that have gone.
    for result in recorded_results(memory.result.parent):
        if int(result.stem) >= shards:
            result.unlink(missing_ok=True)
            spare_path(result).unlink(missing_ok=True)


def detect(*, device: str, job: Job, faces: Path) -> None:
    from faceparity.faces.devices import choose_device, describe
    from faceparity.faces.mtcnn import Detector

    chosen = choose_device(device)
    logging.info("Device: %s", describe(chosen))
    detector, images = Detector(chosen), _images(job)
    memory = _memory(job, images, describe(chosen))
    order, parts = [], [DETECTED.empty_table()]
    for rows, part in memory.results(lambda rows: detector.tables(images.iloc[rows], job.threads)):
        order += rows.tolist()
        parts.append(part.select(DETECTED.names).cast(DETECTED))
    table = pa.concat_tables(parts).take(np.argsort(np.array(order, int))).combine_chunks()
    write_table(faces, table.add_column(0, "image", pa.array(images.image)), device=memory.device)
    _finish(job, memory)


def pack(*, job: Job, table: Path, crops: Path) -> None:
    images = _images(job)
    progress = Progress(len(images), "images")
    files, ends = [], [0]
    with atomic(crops) as scratch, scratch.open("wb") as file:
        for crop in chain.from_iterable(cut_chunks(images, LandmarkWarp("centre"), job.threads)):
            files.append("" if isinstance(crop, str) else crops.name)
            if not isinstance(crop, str):
                Image.fromarray(crop).save(file, "JPEG", quality=95, subsampling=0)
            ends.append(file.tell())
            progress.advance()
    places = {"file": pd.array(files, "str"), "offset": ends[:-1], "length": np.diff(ends)}
    write_table(table, images[["image"]].assign(**places))


def embed(
    *,
    faces: Path | None = None,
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
    images = _images(job)

    def work(rows: Ints) -> Iterator[pa.Table]:
        chunks = cut_chunks(images.iloc[rows], embedder.crop, job.threads)
        at_once = job.threads if embedder.device.startswith("cpu") else 1
        return in_order(partial(embed_chunk, embedder, dimensions), chunks, at_once)

    # The settings stand for trained weights by their recipe, but `-R train` can give others.
    memory = _memory(job, images, embedder.device, hashes)
    problems = np.full(len(images), "", object)
    vectors = np.zeros((len(images), dimensions), np.float32)
    for rows, part in memory.results(work):
        problems[rows] = part["problem"].to_pylist()
        vectors[rows] = column_vectors(part["embedding"])
    devices = Devices(read_notes(faces)["device"] if faces else "", memory.device)
    embedded = Embeddings(images.assign(problem=problems), vectors, ", ".join(hashes), devices)
    embedded.save(embeddings, **getattr(embedder, "notes", {}))
    _finish(job, memory)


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
