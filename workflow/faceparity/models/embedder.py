"""What an embedder is, and running one over a table of faces."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import Crop


class Embedder(Protocol):
    """Made with `weights`, `device` and `threads`, and then its own options, all by keyword."""

    crop: Crop
    device: str
    """The device that really runs it."""

    def embed(self, crops: Pixels) -> Floats:
        """One row per crop, for RGB crops of shape (count, size, size, 3)."""


def embed_chunks(
    embedder: Embedder, chunks: Iterable[list[Pixels | str]], count: int
) -> tuple[list[str], Floats]:
    """Each image's problem ("" for none) and its vector (zeros where it has a problem)."""
    size = embedder.crop.size
    dimensions = embedder.embed(np.full((1, size, size, 3), 128, np.uint8)).shape[1]
    problems: list[str] = []
    vectors = np.zeros((count, dimensions), np.float32)
    for chunk in chunks:
        crops = {len(problems) + i: c for i, c in enumerate(chunk) if not isinstance(c, str)}
        problems += [crop if isinstance(crop, str) else "" for crop in chunk]
        if crops:
            found = embedder.embed(np.stack(list(crops.values())))
            if not (np.isfinite(found).all() and found.any(axis=1).all()):
                raise FaceparityError(
                    "The model gave an embedding with NaN, or of all zeros. Check its weights and "
                    "the scale of its input."
                )
            vectors[list(crops)] = found
    return problems, vectors
