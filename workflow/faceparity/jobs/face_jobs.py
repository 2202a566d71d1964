"""The jobs that look at images. torch is imported by those that need it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from faceparity.config.registry import embedder_of
from faceparity.data.dataset import Devices, Embeddings
from faceparity.data.image_files import read_locations
from faceparity.faces.images import LandmarkWarp, Unreadable, cut_chunks, load_ahead, shard_of
from faceparity.files import atomic, checked_sha256, files_of
from faceparity.files import sha256 as sha256_of
from faceparity.runtime import Progress, in_order, load_plugin
from faceparity.storage import read_notes, read_table, write_table

DETECTED = pa.schema(
    {
        "problem": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "faces": pa.list_(pa.float32()),
    }
)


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


def detect(
    *,
    locations: Path,
    root: Path,
    folder: Path | None = None,
    shard: Shard,
    device: str,
    threads: int,
    faces: Path,
) -> None:
    from faceparity.faces.devices import choose_device, describe
    from faceparity.faces.mtcnn import Detector

    chosen = choose_device(device)
    logging.info("Device: %s", describe(chosen))
    detector, images = Detector(chosen), shard.images(locations, folder or root)

    def rows_of(batch: Sequence[Image.Image | Unreadable]) -> list[dict[str, Any]]:
        found = iter(detector.detect([one for one in batch if not isinstance(one, Unreadable)]))
        rows = []
        for image in batch:
            if isinstance(image, Unreadable):
                values = (image.reason, 0, 0, list[float]())
            else:
                # As a list: small arrays that stay would pin the heap between the large ones.
                values = ("", *image.size, next(found).ravel().tolist())
            rows.append(dict(zip(DETECTED.names, values, strict=True)))
        return rows

    progress, rows = Progress(len(images), "images"), []
    at_once = threads if chosen.type == "cpu" else 1
    for batch_rows in in_order(rows_of, load_ahead(images, threads), at_once):
        rows += batch_rows
        progress.advance(len(batch_rows))
    table = pa.Table.from_pylist(rows, DETECTED).add_column(0, "image", pa.array(images.image))
    write_table(faces, table, device=describe(chosen))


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
    threads: int,
    embeddings: Path,
) -> None:
    """The `options` are the keyword arguments of that kind of embedder."""
    from faceparity.faces.embedders import embed_chunks

    hashes = [checked_sha256(weights, sha256)]
    embedder = load_plugin(embedder_of(kind))(weights=weights, device=device, **options)
    hashes += map(sha256_of, files_of(weights))
    logging.info("Device: %s", embedder.device)

    images = shard.faces(locations, folder or root, faces)
    chunks = cut_chunks(images, embedder.crop, threads)
    at_once = threads if embedder.device.startswith("cpu") else 1
    problems, vectors = embed_chunks(embedder, chunks, len(images), at_once)
    devices = Devices(read_notes(faces)["device"] if faces else "", embedder.device)
    embedded = Embeddings(images.assign(problem=problems), vectors, ", ".join(hashes), devices)
    embedded.save(embeddings, **getattr(embedder, "notes", {}))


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
