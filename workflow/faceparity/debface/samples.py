"""Training inputs, and the order in which they are visited."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from faceparity.arrays import Bools, Floats, Ints, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.images import TEMPLATE_SIZE, Unreadable, load_image, resized
from faceparity.files import atomic
from faceparity.storage import column_vectors, read_arrow

# The order in which training visits its samples.

IMAGES_PER_PERSON = 4


class Order(Protocol):
    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        """One epoch's batches, as rows. Every epoch has the same number of them."""


@dataclass(frozen=True)
class Shuffled:
    rows: Ints

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        size = min(size, len(self.rows))
        return random.permutation(self.rows)[: len(self.rows) // size * size].reshape(-1, size)


class _ByLabel:
    def __init__(self, rows: Ints, labels: Ints) -> None:
        self.rows = rows[np.argsort(labels[rows], kind="stable")]
        _, self.starts, self.counts = np.unique(
            labels[self.rows], return_index=True, return_counts=True
        )


class Balanced(_ByLabel):
    """The same number from each class in every batch."""

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        classes = np.tile(np.arange(size) % len(self.counts), (max(1, len(self.rows) // size), 1))
        return self.rows[self.starts[classes] + random.integers(self.counts[classes])]


class ByPerson(_ByLabel):
    """Several images each of distinct people, so that every batch holds triplets."""

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        count = min(max(2, size // IMAGES_PER_PERSON), len(self.counts))
        batches = max(1, len(self.rows) // size)
        people = np.stack(
            [random.choice(len(self.counts), count, replace=False) for _ in range(batches)]
        )
        counts = self.counts[people][..., None]
        shots = (random.integers(counts) + np.arange(IMAGES_PER_PERSON)) % counts
        return self.rows[self.starts[people][..., None] + shots].reshape(batches, -1)


# Training inputs that stay on disk, and are read a batch at a time.

KEPT_DECODED = 10_000
"""A set this small is decoded only once."""
Parts = Sequence[tuple[pd.Series, Sequence[Path]]]
"""For each data set, the names of its images and the shards that hold them."""


class Inputs(Protocol):
    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        """A batch. With `random`, it may be augmented."""


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    labels: Mapping[str, Ints]
    order: Order


@dataclass(frozen=True)
class PackedFaces:
    """Aligned faces, with only their places in memory."""

    files: pd.Index
    file: Ints
    offset: Ints
    length: Ints
    mirrors: bool = True
    _decoded: dict[int, Pixels] = field(default_factory=dict)

    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        faces = torch.from_numpy(np.stack([self._face(row) for row in rows.tolist()]))
        if random and self.mirrors:
            mirrored = torch.from_numpy(random.random(len(rows)) < 0.5)
            faces[mirrored] = faces[mirrored].flip(2)
        return faces.permute(0, 3, 1, 2)

    def _face(self, row: int) -> Pixels:
        if row in self._decoded:
            return self._decoded[row]
        path = self.files[self.file[row]]
        face = load_image(path, int(self.offset[row]), int(self.length[row]))
        if isinstance(face, Unreadable):
            raise FaceparityError(
                f"{path} has no readable image at byte {self.offset[row]}. Replace or remove it."
            )
        pixels = resized(face, TEMPLATE_SIZE)
        if len(self.file) <= KEPT_DECODED:
            self._decoded[row] = pixels
        return pixels


def packed_faces(
    names: Sequence[pd.Series], locations: Iterable[pd.DataFrame]
) -> tuple[PackedFaces, Bools]:
    """The named faces of several data sets in order, and which of them exist."""
    parts = zip(names, locations, strict=True)
    places = pd.concat(table.set_index("image").reindex(wanted) for wanted, table in parts)
    file, files = places.file.factorize()
    faces = PackedFaces(files, file, places.offset.to_numpy(), places.length.to_numpy())
    return faces, (places.file.fillna("") != "").to_numpy()


@dataclass(frozen=True)
class Vectors:
    vectors: Floats

    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        return torch.from_numpy(np.array(self.vectors[rows]))


def mapped_vectors(parts: Parts, scratch: Path) -> tuple[Vectors, Bools]:
    """The embeddings of all the parts in a memory-mapped file, and which of them exist."""
    count = sum(len(names) for names, _ in parts)
    if not scratch.exists():
        with atomic(scratch) as partial:
            mapped, start = None, 0
            for names, shards in parts:
                index = pd.Index(names)
                for shard in shards:
                    table = read_arrow(shard, ["image", "embedding"])
                    found, rows = (
                        column_vectors(table["embedding"]),
                        index.get_indexer(table["image"].to_pandas()),
                    )
                    if mapped is None:
                        mapped = np.lib.format.open_memmap(
                            partial, "w+", np.float32, (count, found.shape[1])
                        )
                    mapped[start + rows[rows >= 0]] = found[rows >= 0]
                start += len(names)
            assert mapped is not None
            mapped.flush()
    vectors = np.load(scratch, mmap_mode="r")
    return Vectors(vectors), vectors.any(axis=1)
