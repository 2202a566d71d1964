"""A model's embeddings: the cache's tables of them, and a user's files."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceparity.arrays import Bools, Floats
from faceparity.data.dataset import InMemory, Input, Source, embeddings_input, sha256_of
from faceparity.data.table_files import column_names, limit_rows, limit_unpacked, opened, unpacked
from faceparity.data.user_tables import EMBEDDINGS, IMAGES, UserTable, open_table, table_of
from faceparity.errors import FaceparityError
from faceparity.storage import (
    column_vectors,
    read_arrow,
    read_notes,
    read_table,
    vector_column,
    write_table,
)

NO_EMBEDDING = "not in the embeddings table"
NUMPY_ENDINGS = (".npy", ".npz")
USUAL_KEYS = {
    "image": ("image", "images", "paths", "filenames", "files"),
    "embedding": ("embedding", "embeddings", "features"),
}
DIMENSION = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,9})\]?")

Arrays = dict[str, NDArray[Any]]
NamedVectors = tuple[UserTable, Floats]
"""A table with `image`, and its vectors. One that is all NaN is a failure to acquire."""


@dataclass(frozen=True)
class Devices:
    """What the faces were detected and embedded on; empty where that is not known."""

    detection: str = ""
    embedding: str = ""


@dataclass(frozen=True)
class Embeddings:
    """One model's vectors, with a row of zeros for each image that has none."""

    images: pd.DataFrame
    """For each vector: `image`, `problem` ("" for none), `width` and `height` (0 if unknown)."""
    vectors: Floats
    sha256: str | None = None
    """Of the model's weights, or of the user's file of embeddings."""
    devices: Devices = Devices()
    warnings: Sequence[str] = ()
    """What the reader left out of a user's file."""

    @property
    def names(self) -> pd.Series:
        return self.images.image

    @property
    def present(self) -> Bools:
        """Which images have a vector."""
        return (self.images.problem == "").to_numpy()

    def of(self, image_names: pd.Series) -> Self:
        """The embeddings of these images, in their order."""
        images, vectors = _in_order([(self.images, self.vectors)], image_names)
        return replace(self, images=images, vectors=vectors)

    def save(self, path: Path, **notes: Any) -> None:
        images = self.images[["image", "problem", "width", "height"]]
        table = pa.Table.from_pandas(
            images.astype({"image": str, "problem": str}), preserve_index=False
        )
        vectors = vector_column(self.vectors.astype(np.float32, copy=False))
        notes |= {
            "sha256": self.sha256,
            "device": self.devices.embedding,
            "detection_device": self.devices.detection,
            "warnings": list(self.warnings),
        }
        write_table(path, table.append_column("embedding", vectors), **notes)

    @classmethod
    def load(cls, shard_paths: Sequence[Path], image_names: pd.Series | None = None) -> Self:
        """The shards' rows in the order of `image_names`, or else in their own."""
        if image_names is None:
            image_names = pd.concat(read_table(path, ["image"]).image for path in shard_paths)
        images, vectors = _in_order(map(_read_shard, shard_paths), image_names)
        notes = [read_notes(path) for path in shard_paths]
        detection, embedding = (
            ", ".join(sorted({shard.get(key) or "" for shard in notes}))
            for key in ("detection_device", "device")
        )
        warnings = [warning for shard in notes for warning in shard.get("warnings", ())]
        return cls(images, vectors, notes[0].get("sha256"), Devices(detection, embedding), warnings)


def _read_shard(path: Path) -> tuple[pd.DataFrame, Floats]:
    table = read_arrow(path)
    return table.drop_columns("embedding").to_pandas(), column_vectors(table["embedding"])


def _in_order(
    shards: Iterable[tuple[pd.DataFrame, Floats]], names: pd.Series
) -> tuple[pd.DataFrame, Floats]:
    """Shard by shard, so that the vectors are never held twice."""
    index = pd.Index(names)
    images = pd.DataFrame({"image": index, "problem": NO_EMBEDDING, "width": 0, "height": 0})
    vectors: Floats | None = None
    for shard_images, shard_vectors in shards:
        if vectors is None:
            vectors = np.zeros((len(index), shard_vectors.shape[1]), np.float32)
        rows = index.get_indexer(shard_images.image)
        wanted = rows >= 0
        vectors[rows[wanted]] = shard_vectors[wanted]
        for column in ("problem", "width", "height"):
            images.loc[rows[wanted], column] = shard_images[column].to_numpy()[wanted]
    assert vectors is not None
    return images, vectors


def read_embeddings(embeddings: Any, source: Source | None = None) -> Embeddings:
    """A user's embeddings, from a path, a data frame or an array. An empty one is a failure to
    acquire. The source gives `columns`, and the `images` whose order a bare matrix follows."""
    path = embeddings_input(embeddings)
    with np.errstate(over="ignore"):
        table, vectors = _read_vectors(path, source or Source())
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    present = ~np.isnan(vectors).all(axis=1)
    if not present.any():
        raise FaceparityError(f"{path}: every embedding is empty.")
    vectors[~present] = 0
    remedy = "Correct it, or make the embedding empty or all NaN to count a failure to acquire."
    table.refuse("image", ~np.isfinite(vectors).all(axis=1), f"has a NaN or infinity. {remedy}")
    table.refuse("image", present & ~vectors.any(axis=1), f"has an embedding of zeros. {remedy}")
    problems = np.where(present, "", "empty embedding")
    images = pd.DataFrame({"image": names, "problem": problems, "width": 0, "height": 0})
    return Embeddings(images, vectors, sha256_of(path), warnings=table.warnings)


def has_header(embeddings: Input, header: str, source: Source) -> bool:
    """Whether a user's embeddings have this column, or an array under this key."""
    path = embeddings_input(embeddings)
    if isinstance(path, Path):
        with unpacked(path) as file:
            if file.suffix.lower() in NUMPY_ENDINGS:
                if not zipfile.is_zipfile(file):
                    return False
                with zipfile.ZipFile(file) as archive:
                    keys = [name.removesuffix(".npy").casefold() for name in archive.namelist()]
                return header.strip().casefold() in keys
    names = column_names(path, EMBEDDINGS.known_names(source))
    return names is None or header.strip().casefold() in map(str.casefold, names)


def _read_vectors(path: Input, source: Source) -> NamedVectors:
    if isinstance(path, InMemory) and isinstance(path.content, np.ndarray):
        return _from_arrays(path, {"array": path.content}, source)
    with opened(path) as content:
        if not isinstance(content, Path):
            return _from_arrow(path, content, source)
        if isinstance(path, Path) and content.suffix.lower() in NUMPY_ENDINGS:
            return _from_arrays(path, _load_arrays(path, content), source)
        table = _table_with_names(path, content, source)
    return _from_text_lists(table) if table.has("embedding") else _from_columns(table)


def _table_with_names(path: Input, content: pa.Table | Path, source: Source) -> UserTable:
    """The names may be the index that pandas saved, or the first column under no header."""
    table = table_of(path, content, EMBEDDINGS, source)
    if table.has("image"):
        return table
    if not table.has_header and table.frame.iloc[:, 0].str.fullmatch(r"[-+\d.eE]+").mean() < 0.5:
        return replace(table, frame=table.frame.rename(columns={"1": "image"}))
    if table.unnamed is not None and not table.unnamed.astype("str").str.isdigit().all():
        return replace(table, frame=table.frame.assign(image=table.unnamed))
    return table


def _from_arrow(path: Input, content: pa.Table, source: Source) -> NamedVectors:
    headers = {name.strip().casefold(): name for name in content.column_names}
    header = headers.get(source.header_of("embedding"), headers.get("embedding"))
    if header is None:
        return _from_columns(_table_with_names(path, content, source))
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
    table.column("image")  # raises if it is not there
    dimensions = _dimensions(table)
    vectors = np.empty((len(table), len(dimensions)), np.float32)
    for place, name in enumerate(dimensions):
        vectors[:, place] = table.numbers(name)
    return table, vectors


def _dimensions(table: UserTable) -> list[str]:
    """The longest series of numbered columns, such as `e0` to `e511`, in the numbers' order."""
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in table.frame:
        if match := DIMENSION.fullmatch(name):
            series[match["prefix"].casefold()].append((int(match["number"]), name))
    ranked = sorted((sorted(columns) for columns in series.values()), key=len, reverse=True)
    longest, rival = (*ranked, [], [])[:2]
    if len(longest) < 2:
        table.column("embedding")  # raises
    if 2 * len(rival) > len(longest):
        raise FaceparityError(
            f"{table.path}: the dimensions could be the columns from {longest[0][1]!r} on, or "
            f"those from {rival[0][1]!r} on. Remove the ones that are not."
        )
    start = min(longest[0][0], 2)  # the names may take up column 1
    for expected, (number, name) in enumerate(longest, start):
        if number != expected:
            raise FaceparityError(
                f"{table.path}: the dimensions' numbers skip or repeat at the column {name!r}. "
                "Give each dimension one column."
            )
    if not table.has_header:  # nothing else tells a dimension from a label or a count
        for _, name in longest:
            numbers = table.numbers(name)
            if (numbers == np.round(numbers)).all():
                raise FaceparityError(
                    f"{table.path} has no header, and its column {name} of whole numbers may not "
                    "be a dimension. Add a header, such as image,e0,e1."
                )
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


def _load_arrays(path: Path, file: Path) -> Arrays:
    """Nothing in the file is unpickled."""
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
        if not re.search("Object arrays|Python objects", str(error)):
            raise FaceparityError(f"{path} is damaged, or is not NumPy's own format.") from error
        raise FaceparityError(
            f"{path} holds Python objects, which could run code. Save the embeddings as one "
            "matrix of numbers, and any names as np.array(names, dtype=str)."
        ) from error


def _chosen(
    path: Input, arrays: Arrays, fitting: Arrays, ours: str, source: Source
) -> NDArray[Any] | None:
    """The array that its key names, or else the only one that fits."""
    allowed = fitting if ours == "embedding" else arrays
    by_key = {key.casefold(): array for key, array in allowed.items()}
    for key in (source.header_of(ours), *USUAL_KEYS[ours]):
        if key in by_key:
            return by_key[key]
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


def _names(path: Input, names: NDArray[Any]) -> UserTable:
    texts = np.char.decode(names, "utf-8") if names.dtype.kind == "S" else names.astype(str)
    return UserTable(path, pd.DataFrame({"image": texts}, range(1, len(texts) + 1)))


def _image_table(path: Input, source: Source) -> UserTable:
    if source.images is None:
        raise FaceparityError(
            f"{path} has no names of images, so its rows must follow a table of images. Give that "
            "with --images (`images` in a config)."
        )
    images = open_table(source.images, IMAGES, source)
    images.refuse_repeats("image", images.image_names("image"))
    return _names(path, images.text("image").to_numpy(str))
