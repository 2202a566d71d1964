"""The forms that a user's embeddings come in: tables, and NumPy's arrays."""

import re
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceparity.arrays import Floats
from faceparity.data import table_files, user_tables
from faceparity.data.dataset import InMemory, Input, Source, table_input
from faceparity.data.table_files import Arrays, Content, shapes_of
from faceparity.data.user_tables import EMBEDDINGS, IMAGES, UserTable, open_table
from faceparity.errors import FaceparityError

NAME_KEYS = ("image", "images", "paths", "filenames", "files")
MATRIX_KEYS = ("embedding", "embeddings", "features")
DIMENSION = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,9})\]?")

NamedVectors = tuple[UserTable, Floats]
"""A table with `image`, and its vectors. One that is all NaN is a failure to acquire."""


def embeddings_input(embeddings: Any, name: str = "embeddings") -> Input:
    """A caller's path, data frame, or rows of numbers."""
    if isinstance(embeddings, str | PathLike | pd.DataFrame | InMemory):
        return table_input(embeddings, name)
    try:
        return InMemory(np.asarray(embeddings, np.float32), name)
    except (TypeError, ValueError, RuntimeError) as error:  # the last from a tensor with gradients
        raise FaceparityError(f"`{name}` needs a row of numbers for each image.") from error


def read_vectors(path: Input, source: Source) -> NamedVectors:
    with table_files.opened(path) as content:
        if isinstance(content, dict):
            return _from_arrays(path, content, source)
        headers = {name.strip().casefold(): name for name in getattr(content, "column_names", ())}
        if header := headers.get(source.header_of("embedding"), headers.get("embedding")):
            return _from_arrow(path, content, header, source)
        table = _table_with_names(path, content, source)
    return _from_text_lists(table) if table.has("embedding") else _from_columns(table)


def _table_with_names(path: Input, content: Content, source: Source) -> UserTable:
    """The names may be the index that pandas saved, or the first column under no header."""
    table = user_tables.table_of(path, content, EMBEDDINGS, source)
    if table.has("image"):
        return table
    if not table.has_header and table.frame.iloc[:, 0].str.fullmatch(r"[-+\d.eE]+").mean() < 0.5:
        table.frame = table.frame.rename(columns={"1": "image"})
    elif table.unnamed is not None and not table.unnamed.astype("str").str.isdigit().all():
        table.frame = table.frame.assign(image=table.unnamed)
    table.column("image")  # raises if it is not there
    return table


def _from_arrow(path: Input, content: pa.Table, header: str, source: Source) -> NamedVectors:
    element = getattr(content[header].type, "value_type", pa.null())
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise FaceparityError(f"{path} needs a column `embedding` that holds lists of numbers.")
    table = _table_with_names(path, content.drop_columns(header), source)
    return _from_lists(table, content[header])


def _from_text_lists(table: UserTable) -> NamedVectors:
    cells = table.text("embedding", required=False).fillna("").str.strip("[]() ")
    # In "0,5 0,25" the commas are decimal marks, and splitting at them would invent numbers.
    unclear = cells.str.contains(r"\d,\d") & cells.str.contains(r"\d[ ;]")
    table.refuse("embedding", unclear, "seems to hold decimal commas. Use decimal points.")
    vectors = []
    for row, cell in enumerate(cells):
        try:
            vectors.append(np.array(cell.replace(",", " ").split(), np.float32))
        except ValueError as error:
            table.fail(row, f"the embedding is not a whole list of numbers ({error}).")
    return _from_lists(table, pa.array(vectors, pa.large_list(pa.float32())))


def _from_lists(table: UserTable, lists: pa.Array | pa.ChunkedArray) -> NamedVectors:
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = sizes > 0
    size = int(np.bincount(sizes[present], minlength=1).argmax()) or 1
    problem = f"has an embedding of another size than the usual {size}. Use one model per table."
    table.refuse("image", present & (sizes != size), problem)
    vectors = np.full((len(table), size), np.nan, np.float32)
    vectors[present] = pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(-1, size)
    return table, vectors


def _from_columns(table: UserTable) -> NamedVectors:
    dimensions = _dimensions(table)
    vectors = np.empty((len(table), len(dimensions)), np.float32)
    for place, name in enumerate(dimensions):
        vectors[:, place] = numbers = table.numbers(name)
        if not table.has_header and (numbers == np.round(numbers)).all():
            raise FaceparityError(
                f"{table.path} has no header, and its column {name} of whole numbers may be a "
                "label or a count, not a dimension. Add a header, such as image,e0,e1."
            )
    return table, vectors


def _dimensions(table: UserTable) -> list[str]:
    """The longest series of numbered columns, such as `e0` to `e511`, in the numbers' order."""
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in table.frame:
        if match := DIMENSION.fullmatch(name):
            series[match["prefix"].casefold()].append((int(match["number"]), name))
    longest, rival, *_ = sorted([*map(sorted, series.values()), [], []], key=len, reverse=True)
    if len(longest) < 2:
        table.column("embedding")  # raises
    if 2 * len(rival) > len(longest):
        either = f"the columns from {longest[0][1]!r} on, or those from {rival[0][1]!r} on"
        raise FaceparityError(f"{table.path}: the dimensions could be {either}. Remove the others.")
    start = min(longest[0][0], 2)  # the names may take up column 1
    for expected, (number, name) in enumerate(longest, start):
        if number != expected:
            raise FaceparityError(f"{table.path}: the dimensions skip or repeat at {name!r}.")
    return [name for _, name in longest]


def _from_arrays(path: Input, arrays: Arrays, source: Source) -> NamedVectors:
    """A matrix with the images' names, a matrix in the image table's order, or a vector under each
    image's name."""
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "fiu"}
    shapes = {array.squeeze().shape for array in numeric.values()}
    if len(numeric) == len(arrays) > 1 and len(shapes) == 1 and len(*shapes) == 1:
        vectors = np.stack([array.ravel() for array in arrays.values()]).astype(np.float32)
        return _names(path, np.array(list(arrays))), vectors

    # A model that is run on one image at a time leaves a batch of one in the shape.
    squeezed = {k: a[:, 0] if a.ndim == 3 and a.shape[1] == 1 else a for k, a in numeric.items()}
    matrices = {key: array for key, array in squeezed.items() if array.ndim == 2 and array.size}
    matrix = _chosen(path, matrices, matrices, MATRIX_KEYS, source)
    if matrix is None:
        raise FaceparityError(f"{path} holds no matrix of numbers, but {shapes_of(arrays)}.")
    table_files.limit_rows(path, len(matrix))
    lists = {key: array for key, array in arrays.items() if array.ndim == 1}
    # Unless its key says otherwise, a list of numbers, or of names that repeat, is of people.
    texts = {key: array for key, array in lists.items() if array.dtype.kind in "US"}
    distinct = {key: array for key, array in texts.items() if 2 * len(set(array)) > len(array)}
    names = _chosen(path, lists, distinct, NAME_KEYS, source)
    lister = source.images if names is None else "its list of names"
    table = _names(path, _listed_images(path, source) if names is None else names)
    if len(table) != len(matrix):
        sizes = f"{len(matrix):,} rows of {matrix.shape[1]:,} numbers"
        problem = f"{path} has {sizes}, but {lister} has {len(table):,} images"
        raise FaceparityError(f"{problem}. It needs one row for each, in the same order.")
    return table, np.array(matrix, np.float32, order="C")


def _chosen(path: Input, among: Arrays, fits: Arrays, keys: Sequence[str], source: Source) -> Any:
    """The array under the user's key or a usual one, or else the only one that `fits`, or None."""
    by_key = {key.casefold(): array for key, array in among.items()}
    for key in (source.header_of(keys[0]), *keys):
        if key in by_key:
            return by_key[key]
    if len(fits) > 1:
        remedy = f"Choose one with --columns {keys[0]}=KEY (`columns` in a config)."
        raise FaceparityError(f"{path} holds {shapes_of(fits)}. {remedy}")
    return next(iter(fits.values()), None)


def _names(path: Input, names: NDArray[Any]) -> UserTable:
    texts = np.char.decode(names, "utf-8") if names.dtype.kind == "S" else names.astype(str)
    return UserTable(path, pd.DataFrame({"image": texts}, range(1, len(texts) + 1)))


def _listed_images(path: Input, source: Source) -> NDArray[Any]:
    if source.images is None:
        remedy = "Give the table that its rows follow with --images (`images` in a config)."
        raise FaceparityError(f"{path} has no names of images. {remedy}")
    images = open_table(source.images, IMAGES, source)
    images.refuse_repeats("image", images.image_names("image"))
    return images.text("image").to_numpy(str)
