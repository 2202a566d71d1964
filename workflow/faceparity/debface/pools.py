"""Labelled images from several data sets in one table, and their embeddings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.data.embeddings import Embeddings
from faceparity.errors import FaceparityError
from faceparity.storage import read_notes, read_table

# Images from several data sets in one table, and their embeddings.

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
        Embeddings.load(shards[dataset], images.image).vectors
        for dataset, images in pool.groupby("dataset", sort=False)
    ]
    return np.concatenate(parts)


def people_of(pool: pd.DataFrame) -> pd.Series:
    """An id for each person that is unique across the data sets."""
    return pool.dataset + "/" + pool.identity


# Reading a model's logits back as labels.


def predicted_labels(logits: Floats, shard: Path, attribute: str) -> pd.Series:
    """Named by the classes noted in one of the logits' shards; missing where there was no face."""
    start = 0
    for name, classes in read_notes(shard)["architecture"]["classes"].items():
        if name == attribute:
            labels = pd.Series(
                np.array(classes)[logits[:, start : start + len(classes)].argmax(axis=1)]
            )
            return labels.astype("str").where(logits.any(axis=1))
        start += len(classes)
    raise FaceparityError(
        f"The model behind {shard.name} does not classify {attribute}. Name one that does."
    )


# Combine labelled data sets into one test set, as DebFace does.

PER_PERSON = ("gender", "race")


def comparable_names(identity: pd.Series) -> pd.Series:
    """A person's name without case or punctuation. An id with a digit means nothing elsewhere."""
    names = identity.str.casefold().str.replace(r"[\s_.'-]", "", regex=True)
    return names.where(~names.str.contains(r"\d", na=True))


def pool_datasets(
    tables: Mapping[str, pd.DataFrame],
    attributes: Sequence[str],
    limits: Mapping[str, int],
    seed: int,
) -> tuple[pd.DataFrame, int]:
    """The pool, and how many people were left out because an earlier data set has them."""
    parts, seen, repeated = [], set[str](), 0
    for dataset, table in tables.items():
        names = comparable_names(table.identity)
        repeated += names[names.isin(seen)].nunique()
        table = table[~names.isin(seen)]
        if dataset in limits:
            people = np.random.default_rng(seed).permutation(
                table.identity.dropna().unique().tolist()
            )
            table = table[table.identity.isin(people[: limits[dataset]])]
        seen |= set(names[table.index].dropna())
        parts.append(table.assign(dataset=dataset))
    pool = pd.concat(parts, ignore_index=True)
    pool["person"] = people_of(pool)
    for attribute in set(attributes) & set(PER_PERSON):
        votes = (
            pool.groupby(["person", attribute]).size().sort_values(ascending=False, kind="stable")
        )
        majority = votes.reset_index().drop_duplicates("person").set_index("person")[attribute]
        pool[attribute] = pool.person.map(majority).astype("str").fillna(pool[attribute])
    return pool, repeated
