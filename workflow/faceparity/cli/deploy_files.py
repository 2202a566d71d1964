"""A user's files, as the arguments of a `Calibrator`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.data.dataset import Dataset, Source
from faceparity.data.embeddings import read_embeddings
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import SCORE, SIDES, attributes_of

MOST_FAILED = 0.2


@dataclass(frozen=True)
class Files:
    pairs: Path
    images: Path | None
    embeddings: Path | None
    score: str | None
    attributes: Sequence[str] | None
    """None for all that the tables have."""
    reading: Mapping[str, Any]
    """A data set's `columns`, `missing` and `bins`."""
    impostors: Path | None = None

    @property
    def paths(self) -> dict[str, Path]:
        named = {
            name: getattr(self, name) for name in ("pairs", "images", "embeddings", "impostors")
        }
        return {name: path for name, path in named.items() if path}


class Read(NamedTuple):
    dataset: Dataset
    usable: Bools
    """Which of its pairs could be compared."""
    given: dict[str, Any]
    """A `Calibrator`'s arguments for those."""


def read_vectors(path: Path, source: Source) -> tuple[pd.DataFrame, Floats]:
    embeddings = read_embeddings(path, source)
    for message in embeddings.warnings:
        warnings.warn(message, stacklevel=1)
    return embeddings.images, embeddings.vectors


def read_pairs(files: Files, *, labelled: bool) -> Read:
    column = files.score or (None if files.embeddings else "score")
    source = Source(
        pairs=files.pairs,
        images=files.images,
        impostors=files.impostors,
        attributes=files.attributes,
        scores=[column] if column else [],
        embeddings=[files.embeddings] if files.embeddings else [],
        **files.reading,
    )
    dataset = read_dataset("scores", source, labels=labelled, folds=False)
    for message in dataset.warnings:
        warnings.warn(message, stacklevel=1)
    images, pairs = dataset.images, dataset.pairs
    usable, rows = np.ones(len(pairs), bool), pairs[["first", "second"]].to_numpy()
    given: dict[str, Any] = {}
    if files.embeddings:
        about, vectors = read_vectors(files.embeddings, source)
        place = pd.Index(about.image).get_indexer(images.image)
        usable &= ((place >= 0) & (about.problem == "").to_numpy()[place])[rows].all(axis=1)
        given["embeddings"] = vectors[place]
        given["identities"] = images.identity if images.identity.notna().all() else None
    if column:
        usable &= np.isfinite(pairs[SCORE + column].to_numpy())
        given["scores" if files.embeddings else "X"] = pairs[SCORE + column].to_numpy()[usable]
    if not usable.any() or (labelled and files.embeddings and 1 - usable.mean() > MOST_FAILED):
        raise FaceparityError(
            f"{(~usable).sum():,} of the {len(usable):,} pairs in {files.pairs} have no score or "
            "lack an embedding. Check that both files name the images alike."
        )
    if not usable.all():
        message = f"{(~usable).sum():,} of {len(usable):,} pairs could not be compared."
        warnings.warn(message, stacklevel=1)
    given["groups"] = {
        name: pairs[[side + name for side in SIDES]].to_numpy(object)[usable]
        for name in attributes_of(pairs)
    }
    return Read(dataset, usable, {"X": rows[usable]} | given)
