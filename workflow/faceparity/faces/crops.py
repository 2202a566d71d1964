"""Crops of a shard's images, cut on the fly a chunk ahead of their use."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Pixels
from faceparity.faces.align import FIELDS, Crop, choose_face, resized
from faceparity.faces.images import Unreadable, chunks_of, load_row

NO_FACE = "no face found"


def _cut(row: Any, crop: Crop) -> Pixels | str:
    if row.problem:
        return row.problem
    image = load_row(row)
    if isinstance(image, Unreadable):
        return image.reason
    if not hasattr(row, "faces"):
        return resized(image, crop.size)
    faces = np.reshape(row.faces, (-1, FIELDS))
    faces = faces[faces[:, 4] > crop.min_confidence]
    return crop.cut(image, choose_face(faces, image.size, crop.face)) if len(faces) else NO_FACE


def cut_chunks(faces: pd.DataFrame, crop: Crop, threads: int) -> Iterator[list[Pixels | str]]:
    """For each chunk of a table of faces, each image's crop or the reason it has none."""
    with ThreadPoolExecutor(threads) as pool:
        ready = None
        for chunk in chunks_of(faces):
            coming = pool.map(lambda row: _cut(row, crop), chunk.itertuples())
            if ready is not None:
                yield list(ready)
            ready = coming
        if ready is not None:
            yield list(ready)
