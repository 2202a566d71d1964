"""A data set's tables, a model's embeddings, and the source that they are read from."""

import filecmp
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity import storage
from faceparity.arrays import Bools, Floats
from faceparity.data.names import as_listed
from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, TABLES, list_files, sha256
from faceparity.storage import read_notes, read_table, write_table

INTERSECTION = "+"
NOTED = ("warnings", "doubts", "reviews", "attacks", "sha256")
NOTED_FLAGS = ("drawn", "lists_genuine", "has_images")
DROPPED, SIDE = "dropped", "side"
ABSENT = {"problem": "not in the embeddings table", "width": 0, "height": 0}
"""What is said of an image that the embeddings lack."""
NO_PAIRS = pd.DataFrame(columns=["first", "second", "label"], dtype=int).astype({"label": bool})


@dataclass(frozen=True)
class Dataset:
    """Images, and pairs of them.

    `images` has `image`, `identity` and a `group:` column per attribute. `pairs` has `first` and
    `second` (rows of `images`), `label` and `fold`, in the order of the pair file, and its own
    `group1:`, `group2:`, `quality:` and `score:` columns.

    `images` may also have `dropped`, for the people whom a review took out; and `side`, if only
    some images meet others: 1 for a first image, 2 for a second, 3 for both and 0 for neither.
    """

    images: pd.DataFrame
    pairs: pd.DataFrame = field(default_factory=NO_PAIRS.copy)
    has_images: bool = True
    """Otherwise the rows of `images` only stand in for people."""
    drawn: bool = False
    """Whether it came without a list of impostors. Its rates are then those of every pair, and
    the drawn `pairs` serve only to fit and test the methods."""
    lists_genuine: bool = False
    """Whether, though `drawn`, it came with a list of the genuine pairs."""
    warnings: Sequence[str] = ()
    """What the reader left out or doubts."""
    sha256: dict[str, str] = field(default_factory=dict)
    """Of each file that it was read from, by name."""
    attacks: int = 0
    """The rows of the pair file that are presentation attacks, and so are not in `pairs`."""
    doubts: Sequence[str] = ()
    """What can be read in two ways, so that nothing passes or fails. Each completes "It cannot be
    decided, as ..."."""
    reviews: Sequence[Sequence[str]] = ()
    """The `identity`, `action` and `into` of each review. The tables follow them already."""

    # The rest comes from a format's reader, and is not saved.
    files: Sequence["Input"] = ()
    renamed: Collection[str] = ()
    """The source's `columns` that one of the files had."""
    image_folder: str = ""
    """The end of the folder's path to prefer, where several folders hold these images."""
    places: pd.DataFrame | None = None
    """By `image`, where the format says that a face is: the `file`, `offset` and `length` in a
    pack; the `name` of an image and a `region` in it; or its `faces`, in the detector's form."""

    def save(self, images_path: Path, pairs_path: Path) -> None:
        write_table(images_path, self.images)
        notes = {key: getattr(self, key) for key in NOTED + NOTED_FLAGS}
        write_table(pairs_path, self.pairs, pairs=len(self.pairs), **notes)

    @classmethod
    def load(cls, images_path: Path, pairs_path: Path) -> Self:
        notes = read_notes(pairs_path)
        noted = {key: notes[key] for key in NOTED + NOTED_FLAGS if key in notes}
        return cls(read_table(images_path), read_table(pairs_path), **noted)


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
        return self._in_order([self.vectors], image_names)

    def _in_order(self, shards: Iterable[Floats], names: pd.Series) -> Self:
        """With the vectors of its rows taken shard by shard, so that they are never held twice."""
        respelt, warnings = as_listed(names, self.names, "The embeddings")
        rows, start = pd.Index(respelt).get_indexer(self.names), 0
        for shard in shards:
            if not start:
                vectors = np.zeros((len(names), shard.shape[1]), np.float32)
            places = rows[start : start + len(shard)]
            vectors[places[places >= 0]] = shard[places >= 0]
            start += len(shard)
        images = pd.DataFrame({"image": names.array, **ABSENT})
        for column in ABSENT:
            images.loc[rows[rows >= 0], column] = self.images[column].to_numpy()[rows >= 0]
        return replace(self, images=images, vectors=vectors, warnings=[*self.warnings, *warnings])

    def save(self, path: Path, **notes: Any) -> None:
        images = self.images[["image", *ABSENT]].astype({"image": str, "problem": str})
        table = pa.Table.from_pandas(images, preserve_index=False)
        vectors = storage.vector_column(self.vectors.astype(np.float32, copy=False))
        notes |= {"sha256": self.sha256, "warnings": list(self.warnings)}
        notes |= {"device": self.devices.embedding, "detection_device": self.devices.detection}
        write_table(path, table.append_column("embedding", vectors), **notes)

    @classmethod
    def load(cls, shard_paths: Sequence[Path], image_names: pd.Series | None = None) -> Self:
        """The shards' rows in the order of `image_names`, or else in their own."""
        images = pd.concat(read_table(path, ["image", *ABSENT]) for path in shard_paths)
        notes = [read_notes(path) for path in shard_paths]
        keys = ("detection_device", "device")
        devices = Devices(*(", ".join(sorted({n.get(key) or "" for n in notes})) for key in keys))
        warnings = [warning for shard in notes for warning in shard.get("warnings", ())]
        listed = cls(images, np.empty(0), notes[0].get("sha256"), devices, warnings)
        shards = (storage.column_vectors(storage.read_arrow(p)["embedding"]) for p in shard_paths)
        return listed._in_order(shards, images.image if image_names is None else image_names)


class InMemory:
    """A data frame, or a matrix of embeddings, in place of a file. Messages use its `title`."""

    def __init__(self, content: pd.DataFrame | Floats, name: str, title: str = "") -> None:
        self.content = _as_table(content, name) if isinstance(content, pd.DataFrame) else content
        self.name = name
        self.title = title or f"`{name}`"

    def __str__(self) -> str:
        return self.title


Input: TypeAlias = Path | InMemory


def table_input(table: Any, name: str) -> Input:
    """A caller's path or data frame. Pairs may also be an array of two images and a label."""
    if isinstance(table, InMemory):
        return table
    if isinstance(table, str | PathLike):
        path = Path(table).expanduser()
        if not path.exists():
            raise FaceparityError(f"There is no file {table}.")
        return path
    wrong_type = FaceparityError(
        f"`{name}` is a {type(table).__name__} without named columns. Give a path or a data frame; "
        "or, for pairs, an array of scores, or of two images and perhaps a label."
    )
    try:
        frame = pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise wrong_type from error
    if not isinstance(table, pd.DataFrame) and isinstance(frame.columns, pd.RangeIndex):
        is_scores = frame.shape[1] == 1 and frame.dtypes[0].kind in "fiu"
        if name not in ("pairs", "impostors") or not (is_scores or frame.shape[1] in (2, 3)):
            raise wrong_type
        frame.columns = ["score"] if is_scores else ["image1", "image2", "label"][: frame.shape[1]]
    return InMemory(frame, name)


def _as_table(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """With a named index among the columns, text for headers, and one type in each column."""
    is_data = all(level is not None and level not in frame for level in frame.index.names)
    frame = frame.reset_index(drop=not is_data).rename(columns=str)
    if frame.columns.has_duplicates:
        raise FaceparityError(f"`{name}` has two columns of one name. Rename one.")
    for column in frame.select_dtypes(include=object, exclude="str"):
        try:
            pa.array(frame[column], from_pandas=True)
        except (pa.ArrowException, OverflowError):  # text among numbers, or very long ids
            frame[column] = frame[column].astype("str")
    for column in frame.select_dtypes(include="category"):
        if isinstance(frame[column].cat.categories, pd.IntervalIndex):  # bands from pd.cut
            frame[column] = frame[column].cat.rename_categories(str)
    return frame


def sha256_of(file: Input) -> str:
    if isinstance(file, Path):
        return sha256(file)
    if isinstance(file.content, pd.DataFrame):
        return hashlib.sha256(file.content.to_parquet(index=False)).hexdigest()
    return hashlib.sha256(np.ascontiguousarray(file.content).data).hexdigest()


@dataclass(frozen=True)
class Source:
    """Where a data set's files are, and how to read them. Most fields are keys of the config."""

    __pydantic_config__ = {"arbitrary_types_allowed": True}  # so that it can be read from JSON

    root: Path = Path()
    images: Input | None = None
    pairs: Input | None = None
    impostors: Input | None = None
    """Where it is given, `pairs` holds the genuine pairs."""
    people: Input | None = None
    folder: Path | None = None
    """Where the workflow drew or unpacked the images, if it did."""
    attributes: Sequence[str] | None = None
    """Those to report on, intersections included; None for all that the tables have."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's header for each of our column names."""
    missing: Sequence[str] = ()
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    quality: Sequence[str] = ()
    clusters: str | None = None
    reviewed: Input | None = None
    between: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """At most one column of the image table, with its values for first and for second images."""
    scores: Sequence[str] = ()
    """The pair file's columns of scores."""
    embeddings: Sequence[Input] | None = None
    """The embeddings, whose headers `columns` may name too; None if they are not known."""
    draw_pairs: bool = False
    """Whether to draw pairs if the data set lists none."""
    seed: int = 0

    @property
    def plain_attributes(self) -> list[str] | None:
        """The attributes that a reader must give: an intersection stands for its parts."""
        if self.attributes is None:
            return None
        parts = (part for name in self.attributes for part in name.split(INTERSECTION))
        return list(dict.fromkeys(parts))

    def header_of(self, column: str) -> str:
        """The user's header for one of our columns, in lower case."""
        theirs = {ours.casefold(): header for ours, header in self.columns.items()}
        return theirs.get(column, column).strip().casefold()

    @property
    def image_root(self) -> Path:
        return self.folder or self.root

    @property
    def has_own_root(self) -> bool:
        """The default root is the working folder, which also holds other data sets' tables."""
        return self.root != Path()

    @property
    def table_folders(self) -> list[Path]:
        """The folders that may hold tables, the one that wins first."""
        tops = (self.root, self.folder) if self.has_own_root else (self.folder, self.root)
        return [top for top in tops if top and top.is_dir()]

    def find(self, *patterns: str) -> list[Path]:
        """The files that match a lower-case pattern, at any depth. One under the root hides those
        of its name in the generated folder."""
        files: list[Path] = []
        for top in self.table_folders:
            hidden = {path.name.lower() for path in files}
            by_name = defaultdict(list)
            for name in list_files(top, TABLES):
                path = PurePosixPath(name.lower())
                if path.name not in hidden and any(map(path.match, patterns)):
                    by_name[path.name].append(name)
            for names in by_name.values():
                files += [top / name for name in outermost(names)]
            if files and not self.has_own_root:
                break
        return sorted(files)

    def one_file(self, pattern: str) -> Path:
        files = self.find(pattern)
        if not files:
            raise FaceparityError(f"{self.root} holds no {pattern}. Add it, or correct `root`.")
        if len(files) > 1:
            raise FaceparityError(f"Both {files[0]} and {files[1]} exist. Keep one under the root.")
        return files[0]

    def pair_file(self, usual_name: str, *patterns: str) -> Path:
        if isinstance(self.pairs, InMemory):
            raise FaceparityError(f"For this format, {self.pairs} must be a file.")
        files = [self.pairs] if self.pairs else self.find(usual_name, *patterns)
        if not files:
            raise FaceparityError(f"{self.root} holds no {usual_name}. Add it, or set `pairs`.")
        return only_pair_file(files)


def only_pair_file(files: Sequence[Path], remedy: str = "Name one as `pairs`.") -> Path:
    """Copies of one file are no rivals."""
    for other in files[1:]:
        if not filecmp.cmp(files[0], other, shallow=False):
            raise FaceparityError(f"Both {files[0]} and {other} could be the pair file. {remedy}")
    return files[0]


def outermost(names: Sequence[str]) -> list[str]:
    """The paths that lie inside the fewest inner archives, whose folders keep their names."""
    depths = [sum(name.lower().count(ending + "/") for ending in ARCHIVES) for name in names]
    least = min(depths, default=0)
    return [name for name, depth in zip(names, depths, strict=True) if depth == least]
