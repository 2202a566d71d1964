"""Pair files as matchers and other tools write them, recognised by their columns."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.datasets import bfw, table
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.opening import IMAGES, PAIRS, noting, open_table
from faceparity.datasets.pair_files import open_pairs
from faceparity.datasets.quality import with_quality
from faceparity.datasets.sides import Sides, from_sides
from faceparity.datasets.table_files import column_names
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.store.columns import SIDES

BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")


def score_columns(path: Path, columns: Mapping[str, str] = {}) -> list[str]:
    """The columns to audit when none is named: `score`, or all of BFW's own."""
    header = column_names(path, PAIRS.known_names(Source(Path(), columns=columns)))
    if header is None or "score" in map(str.lower, [*header, *columns]):
        return ["score"]
    found = [name for name in header if name in BFW_SCORES]
    if not found:
        raise FaceparityError(
            f"{path} has no column `score`; its header reads: {', '.join(filter(None, header))}. "
            "Name yours with --score or --columns score=HEADER, or give --embeddings."
        )
    return found


def read(source: Source) -> Dataset:
    if source.pairs is None:
        raise FaceparityError("A data set of the format `scores` needs `pairs`.")
    pairs = open_pairs(source.pairs, source)
    described = open_table(source.images, IMAGES, source) if source.images else None
    images, people = None, described
    if pairs.has("p1", "p2", "att1"):
        dataset = bfw.from_table(pairs, source.attributes)
    elif not (pairs.has("image1") or pairs.has("image2")):
        dataset = _without_images(pairs, source, optional=described is not None)
    elif described and described.has("image"):
        images, people = described, None
        dataset = table.with_images(described, pairs, source)
    else:
        dataset = table.from_pairs(pairs, source, optional=described is not None)
    if people:
        dataset = table.with_people(dataset, people, source)
    if source.clusters and "cluster" not in dataset.images:
        raise FaceparityError(
            f"The clusters {source.clusters!r} must be a column of a table of images. Give one."
        )
    dataset = with_quality(noting(dataset, [pairs, described]), images, pairs, source.quality)
    return replace(dataset, scores={name: pairs.scores(name) for name in source.scores})


def _without_images(pairs: UserTable, source: Source, *, optional: bool) -> Dataset:
    """Each person stands in for their images. Without people, nothing links two pairs."""
    groups = table.side_attributes(pairs, source, optional)
    if pairs.has("id1") or pairs.has("id2"):
        people: Sides = pairs.people("id1"), pairs.people("id2")
        dataset = from_sides([pairs.path], table.labels_and_folds(pairs), people, people, groups)
        return replace(dataset, has_images=False)
    if optional:  # the table of people has nothing to attach to
        pairs.column("id1")
    rows = table.labels_and_folds(pairs).assign(first=np.int32(0), second=np.int32(0))
    sides = {
        prefix + name: side
        for name, both in groups.items()
        for prefix, side in zip(SIDES, both, strict=True)
    }
    images = pd.DataFrame({"image": ["unnamed"]}).assign(identity=pd.Series(dtype="str"))
    images = images.assign(**{f"group:{name}": pd.Series(dtype="str") for name in groups})
    return Dataset(images, rows.assign(**sides), [pairs.path], has_images=False)
