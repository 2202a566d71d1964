"""Embeddings in NumPy's files. Nothing in them is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faceparity.arrays import Floats
from faceparity.datasets.dataset import Source
from faceparity.datasets.opening import IMAGES, open_table
from faceparity.datasets.table_files import limit_rows, limit_unpacked
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError

ARRAYS = (".npy", ".npz")
USUAL_KEYS = {
    "image": ("image", "images", "paths", "filenames", "files"),
    "embedding": ("embedding", "embeddings", "features"),
}
Arrays = dict[str, NDArray[Any]]


def read_arrays(path: Path, file: Path, source: Source) -> tuple[UserTable, Floats]:
    """A matrix with the images' names, a matrix in the image table's order, or a vector under each
    image's name."""
    arrays = _load(path, file)
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "fiu"}
    shapes = {array.squeeze().shape for array in numeric.values()}
    if len(numeric) == len(arrays) > 1 and len(shapes) == 1 and len(*shapes) == 1:
        vectors = np.stack([array.ravel() for array in arrays.values()]).astype(np.float32)
        return _names(path, np.array(list(arrays))), vectors

    # A model that is run on one image at a time leaves a batch of one in the shape.
    squeezed = {k: a[:, 0] if a.ndim == 3 and a.shape[1] == 1 else a for k, a in numeric.items()}
    matrices = {key: array for key, array in squeezed.items() if array.ndim == 2 and array.size}
    matrix = _chosen(path, arrays, matrices, "embedding", source)
    if matrix is None:
        raise FaceparityError(
            f"{path} holds no matrix of numbers with a row for each image, but {_listed(arrays)}."
        )
    limit_rows(path, len(matrix))
    lists = {key: array for key, array in arrays.items() if array.ndim == 1}
    # A list of whole numbers is more likely to be labels, unless its key says otherwise.
    texts = {key: array for key, array in lists.items() if array.dtype.kind in "US"}
    names = _chosen(path, lists, texts, "image", source)
    if names is not None:
        table, lister = _names(path, names), "its list of names"
    else:
        table, lister = _image_table(path, source), str(source.images)
    if len(table) != len(matrix):
        raise FaceparityError(
            f"{path} has {len(matrix):,} rows of {matrix.shape[1]:,} numbers, but {lister} has "
            f"{len(table):,} images. It needs one row for each, in the same order."
        )
    return table, np.array(matrix, np.float32, order="C")


def _load(path: Path, file: Path) -> Arrays:
    try:
        if file.suffix.lower() == ".npy":
            loaded = np.load(file, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            loaded.close()
        with zipfile.ZipFile(file) as archive:
            limit_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with np.load(file, allow_pickle=False) as loaded:
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (ValueError, MemoryError) as error:
        if "object" not in str(error).lower():
            raise FaceparityError(f"{path} is damaged, or is not NumPy's own format.") from error
        raise FaceparityError(
            f"{path} holds Python objects, which could run code. Save the embeddings as one "
            "matrix of numbers, and any names as np.array(names, dtype=str)."
        ) from error


def _chosen(
    path: Path, arrays: Arrays, fitting: Arrays, ours: str, source: Source
) -> NDArray[Any] | None:
    """The array that its key names, or else the only one that fits."""
    theirs = [name for key, name in source.columns.items() if key.casefold() == ours]
    allowed = fitting if ours == "embedding" else arrays
    by_key = {key.casefold(): array for key, array in allowed.items()}
    for key in (*theirs, *USUAL_KEYS[ours]):
        if key.casefold() in by_key:
            return by_key[key.casefold()]
    if ours == "image":  # names of people repeat
        fitting = {key: a for key, a in fitting.items() if len(np.unique(a)) > len(a) / 2}
    if len(fitting) > 1:
        raise FaceparityError(
            f"{path} holds {_listed(fitting)}. Choose one with --columns {ours}=KEY (`columns` in "
            "a config)."
        )
    return next(iter(fitting.values()), None)


def _listed(arrays: Arrays) -> str:
    shapes = [f"{key!r} of shape {array.shape}" for key, array in arrays.items()]
    return " and ".join(shapes[:5]) or "nothing"


def _names(path: Path, names: NDArray[Any]) -> UserTable:
    texts = np.char.decode(names, "utf-8") if names.dtype.kind == "S" else names.astype(str)
    return UserTable(path, pd.DataFrame({"image": texts}, range(1, len(texts) + 1)), "row")


def _image_table(path: Path, source: Source) -> UserTable:
    if source.images is None:
        raise FaceparityError(
            f"{path} has no names of images, so its rows must follow a table of images. Give that "
            "with --images (`images` in a config)."
        )
    images = open_table(source.images, IMAGES, source)
    images.refuse_repeats("image", images.image_names("image"))
    return _names(path, images.text("image").to_numpy(str))
