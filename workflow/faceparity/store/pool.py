"""Images from several data sets in one table, and their embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.store.embeddings import read_embeddings
from faceparity.store.tables import read_notes, read_table

BY_MODEL = ":model-labelled"
"""Added to an attribute's name for the column that marks the labels a model gave."""
Shards = dict[str, list[Path]]
"""One model's embeddings, by data set."""


def sets_of_shards(files: Sequence[Path]) -> list[list[Path]]:
    """Split a list of several tables' shards. Each table's lie in a folder of their own."""
    sets: list[list[Path]] = []
    for file in files:
        if not sets or file.parent != sets[-1][0].parent or file in sets[-1]:
            sets.append([])
        sets[-1].append(file)
    return sets


def read_pool(
    pool: Path, files: Sequence[Path], models: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, Shards]]:
    """The files are listed model by model, and for each model in the pool's order of data sets."""
    sets, datasets = iter(sets_of_shards(files)), read_notes(pool)["datasets"]
    return read_table(pool), {model: {name: next(sets) for name in datasets} for model in models}


def pool_vectors(pool: pd.DataFrame, shards: Shards) -> Floats:
    """An image without a face has a row of zeros."""
    parts = [
        read_embeddings(shards[dataset], images.image)[1]
        for dataset, images in pool.groupby("dataset", sort=False)
    ]
    return np.concatenate(parts)


def people_of(pool: pd.DataFrame) -> pd.Series:
    """An id for each person that is unique across the data sets."""
    return pool.dataset + "/" + pool.identity
