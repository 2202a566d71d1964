"""Training inputs, read a batch at a time, and the order in which they are visited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from faceparity.arrays import Ints, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.pictures import Unreadable, load_picture
from faceparity.store.tables import read_table

KEPT_DECODED = 10_000
"""A set this small is decoded only once."""


class Inputs(Protocol):
    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        """A batch. With `random`, it may be augmented."""


@dataclass(frozen=True)
class PackedFaces:
    """Aligned faces that stay on disk, with only their places in memory."""

    files: Sequence[str]
    file: Ints
    offset: Ints
    length: Ints
    _decoded: dict[int, Pixels] = field(default_factory=dict)

    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        faces = torch.from_numpy(np.stack([self._face(row) for row in rows.tolist()]))
        if random:
            mirrored = torch.from_numpy(random.random(len(rows)) < 0.5)
            faces[mirrored] = faces[mirrored].flip(2)
        return faces.permute(0, 3, 1, 2)

    def _face(self, row: int) -> Pixels:
        if row in self._decoded:
            return self._decoded[row]
        path = self.files[self.file[row]]
        face = load_picture(path, int(self.offset[row]), int(self.length[row]))
        if isinstance(face, Unreadable):
            raise FaceparityError(f"{path} is damaged at byte {self.offset[row]}. Replace it.")
        pixels = np.asarray(face)
        if len(self.file) <= KEPT_DECODED:
            self._decoded[row] = pixels
        return pixels


def read_packs(tables: Sequence[Path], names: pd.Series) -> tuple[PackedFaces, pd.Series]:
    """The faces in the order of `names`, and each one's problem."""
    packs = pd.concat([read_table(path) for path in tables]).set_index("image").reindex(names)
    file, files = packs.file.factorize()
    faces = PackedFaces(list(files), file, packs.offset.to_numpy(), packs.length.to_numpy())
    return faces, packs.problem.reset_index(drop=True)


class Order(Protocol):
    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        """One epoch's batches, as rows. Every epoch has the same number of them."""


@dataclass(frozen=True)
class Shuffled:
    rows: Ints

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        size = min(size, len(self.rows))
        return random.permutation(self.rows)[: len(self.rows) // size * size].reshape(-1, size)


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    labels: Mapping[str, Ints]
    order: Order
