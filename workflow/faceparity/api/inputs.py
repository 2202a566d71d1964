"""An audit's inputs, as a data set and its models: from tables, or from photographs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faceparity.config.load import by_name, name_from
from faceparity.data.dataset import (
    InMemory,
    Input,
    Source,
    embeddings_input,
    sha256_of,
    table_input,
)
from faceparity.data.image_files import image_table
from faceparity.data.tables import score_columns
from faceparity.errors import FaceparityError
from faceparity.jobs.photographs import Photographed, embed_photographs

Table: TypeAlias = str | PathLike[str] | pd.DataFrame | NDArray[Any]
Vectors: TypeAlias = Table | Sequence[Table] | Mapping[str, Table]
"""The embeddings of one model, or of several."""


@dataclass(frozen=True)
class Inputs:
    """What is to be audited, before any of it is read."""

    name: str
    source: Source
    models: dict[str, dict[str, Any]]
    """Their entries in a config."""
    embeddings: Mapping[str, Input] = field(default_factory=dict)
    """The user's, by model."""
    photographed: Mapping[str, Photographed] = field(default_factory=dict)
    """What the workflow made of photographs, by model."""
    warnings: Sequence[str] = ()
    sha256: Mapping[str, str] = field(default_factory=dict)

    def dataset_entry(self) -> dict[str, Any]:
        """The data set as a config would describe it."""
        source = self.source
        entry = {"format": "scores" if source.pairs else "table"}
        for key in ("pairs", "images", "impostors"):
            if table := getattr(source, key):
                entry[key] = str(table)
        keys = ("attributes", "columns", "missing", "bins", "quality", "clusters")
        return entry | {key: getattr(source, key) for key in keys}


def as_input(table: Table | None, name: str) -> Input | None:
    return None if table is None else _absolute(table_input(table, name))


def from_tables(
    source: Source, images: Table | None, vectors: Vectors | None, distance: bool
) -> Inputs:
    """The source has the pairs, and the names of any columns of scores."""
    if "image" not in source.columns:
        images = _numbered(images, vectors)
    source = replace(source, images=as_input(images, "images"))
    embeddings, main = _by_model(vectors), source.pairs or source.images
    if not main or (not source.pairs and (source.scores or source.impostors or not embeddings)):
        raise FaceparityError(
            "Give a file of pairs or scores, or a folder of photographs, or else both --images "
            "and --embeddings to have the pairs drawn."
        )
    if source.clusters and not source.images:
        raise FaceparityError("Given clusters are a column of a table of images. Add --images.")
    source = replace(source, embeddings=list(embeddings.values()), draw_pairs=not source.pairs)
    name = name_from(Path(main.name).stem)
    if embeddings and not source.scores:
        if distance:
            raise FaceparityError("--distance describes a column of scores. Name it with --score.")
        models = {m: {"kind": "precomputed", "embeddings": str(e)} for m, e in embeddings.items()}
        return Inputs(name, source, models, embeddings)

    if len(embeddings) > 1:
        raise FaceparityError("Compare several --embeddings, or several --score columns, not both.")
    columns = source.scores or score_columns(main, source.columns)
    by_model = {name_from(column): column for column in columns}
    if len(by_model) < len(columns):
        raise FaceparityError(f"The score columns {', '.join(columns)} need more distinct names.")
    entry: dict[str, Any] = {"kind": "scores", "distance": distance}
    if embeddings:
        (shared,) = embeddings.values()
        entry["embeddings"] = str(shared)
        embeddings = dict.fromkeys(by_model, shared)
    entries = {model: entry | {"column": column} for model, column in by_model.items()}
    return Inputs(name, replace(source, scores=sorted(columns)), entries, embeddings)


def from_photographs(
    folder: Path,
    source: Source,
    table: Input | None,
    models: Sequence[str],
    pixels: Mapping[str, Any],
    protocol: str,
) -> Inputs:
    """The workflow detects and embeds the faces, and keeps them for the next audit."""
    if not models:
        raise FaceparityError(
            f"{folder} is a folder. To audit its photographs, name a --model, such as webface."
        )
    images, warnings = image_table(folder, table, source.columns, source.missing)
    matched = InMemory(images, "photographs", f"{table or folder}, by photograph")
    source = replace(source, pairs=None, images=matched, columns={}, draw_pairs=True)
    photographed = embed_photographs(folder, images.image, models, pixels, protocol)
    entries = {
        name: model.entry.model_dump(exclude_defaults=True) for name, model in photographed.items()
    }
    hashes = {table.name: sha256_of(table)} if table else {}
    name = name_from(folder.resolve().name)
    return Inputs(name, source, entries, {}, photographed, warnings, hashes)


def _by_model(vectors: Any) -> dict[str, Input]:
    if not isinstance(vectors, Mapping):
        several = _as_several(vectors)
        numbers = [""] if len(several) == 1 else range(1, len(several) + 1)
        inputs = [
            _embeddings(one, f"embeddings{n}") for one, n in zip(several, numbers, strict=True)
        ]
        names = by_name([one if isinstance(one, Path) else Path(one.name) for one in inputs])
        return dict(zip(names, inputs, strict=True))
    if any(not isinstance(one, str | PathLike) and np.ndim(one) < 2 for one in vectors.values()):
        return _by_model(
            pd.DataFrame({"image": list(vectors), "embedding": list(vectors.values())})
        )
    named = {name_from(name): one for name, one in vectors.items()}
    if len(named) < len(vectors):
        raise FaceparityError(f"The models {', '.join(vectors)} need more distinct names.")
    return {name: _embeddings(one, f"embeddings-{name}") for name, one in named.items()}


def _embeddings(vectors: Table, name: str) -> Input:
    return _absolute(embeddings_input(vectors, name))


def _absolute(table: Input) -> Input:
    return table.absolute() if isinstance(table, Path) else table


def _numbered(images: Table | None, vectors: Any) -> Table | None:
    """Where arrays of embeddings come with no names, an image is called by its row number."""
    several = vectors.values() if isinstance(vectors, Mapping) else _as_several(vectors)
    arrays = [one for one in several if not isinstance(one, pd.DataFrame) and np.ndim(one) == 2]
    if arrays and images is None:
        return pd.DataFrame({"image": np.arange(len(arrays[0]))})
    if arrays and isinstance(images, pd.DataFrame) and len(images) == len(arrays[0]):
        headers = [str(name).casefold() for name in (*images, *images.index.names)]
        if "image" not in headers:
            return images.assign(image=np.arange(len(images)))
    return images


def _as_several(vectors: Any) -> list[Any]:
    """A list of rows of numbers is one model's embeddings."""
    if not isinstance(vectors, list | tuple):
        return [] if vectors is None else [vectors]
    return [vectors] if vectors and np.ndim(vectors[0]) == 1 else list(vectors)
