"""What an embedder is, and running one over a table of faces."""

from collections.abc import Iterable
from functools import partial
from typing import Protocol

import numpy as np

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import Crop
from faceparity.parallel import in_order
from faceparity.progress import Progress


class Embedder(Protocol):
    """Made with `weights`, `device` and its own options, all by keyword."""

    crop: Crop
    device: str
    """The device that really runs it."""

    def embed(self, crops: Pixels) -> Floats:
        """One row per crop, for RGB crops of shape (count, size, size, 3). On the CPU, several
        threads may call it at once."""


def _embed_chunk(embedder: Embedder, chunk: list[Pixels | str]) -> tuple[list[str], Floats | None]:
    crops = [crop for crop in chunk if not isinstance(crop, str)]
    found = embedder.embed(np.stack(crops)) if crops else None
    if found is not None and not (np.isfinite(found).all() and found.any(axis=1).all()):
        raise FaceparityError(
            "The model gave an embedding with NaN, or of all zeros. Check its weights and the "
            "scale of its input."
        )
    return [crop if isinstance(crop, str) else "" for crop in chunk], found


def embed_chunks(
    embedder: Embedder, chunks: Iterable[list[Pixels | str]], count: int, threads: int
) -> tuple[list[str], Floats]:
    """Each image's problem ("" for none) and its vector (zeros where it has a problem)."""
    size = embedder.crop.size
    dimensions = embedder.embed(np.full((1, size, size, 3), 128, np.uint8)).shape[1]
    problems: list[str] = []
    vectors, progress = np.zeros((count, dimensions), np.float32), Progress(count, "images")
    for reasons, found in in_order(partial(_embed_chunk, embedder), chunks, threads):
        if found is not None:
            vectors[[len(problems) + n for n, reason in enumerate(reasons) if not reason]] = found
        problems += reasons
        progress.advance(len(reasons))
    return problems, vectors
