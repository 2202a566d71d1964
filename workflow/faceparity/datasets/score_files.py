"""Pair files as matchers and other tools write them, recognised by their columns."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.datasets import bfw, table
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.sides import Sides, from_sides
from faceparity.datasets.table_files import column_names, is_parquet, read_user_table, reading
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.store.columns import SIDES

BOB = ("bio_ref_", "probe_")
COLUMN_FILES = {4: ["id1", "id2", "probe", "score"], 5: ["id1", "model", "id2", "probe", "score"]}
BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")


def _plain_columns(path: Path) -> list[str] | None:
    """Those of a four- or five-column file, which has no header and ends each line on a number."""
    if is_parquet(path):
        return None
    with reading(path), path.open(encoding="utf-8-sig") as file:
        lines = iter(lambda: file.readline(2**20), "")
        fields = next(
            (line.split() for line in lines if line.strip() and not line.startswith("#")), [""]
        )
    try:
        float(fields[-1].replace(",", "."))
    except ValueError:
        return None
    return COLUMN_FILES.get(len(fields))


def open_pairs(path: Path) -> UserTable:
    if (names := _plain_columns(path)) is None:
        return read_user_table(path)
    try:
        with reading(path):
            frame = pd.read_csv(
                path,
                sep=r"\s+",
                header=None,
                dtype="category",
                na_filter=False,
                quoting=csv.QUOTE_NONE,
                skiprows=_leading_remarks(path),
            )
    except ValueError as error:
        raise FaceparityError(f"{path}: every line needs {len(names)} fields. {error}") from error
    pairs = UserTable(
        path, frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1)), "row"
    )
    pairs.refuse(
        "id1", pairs.column("score") == "", f"starts a line of fewer than {len(names)} fields."
    )
    return pairs


def _leading_remarks(path: Path) -> int:
    with path.open(encoding="utf-8-sig") as file:
        return next(n for n, line in enumerate(file) if line.strip() and not line.startswith("#"))


def score_columns(path: Path, columns: Mapping[str, str] = {}) -> list[str]:
    """The columns to audit when none is named: `score`, or all of BFW's own."""
    if _plain_columns(path):
        return ["score"]
    header = column_names(path)
    found = (
        ["score"]
        if "score" in map(str.lower, header)
        else [name for name in header if name in BFW_SCORES]
    )
    if not found:
        raise FaceparityError(
            f"{path} has no column `score`; its header reads: {', '.join(header)}. Name one with "
            "--score, or give --embeddings."
        )
    return found


def read(source: Source) -> Dataset:
    if source.pairs is None:
        raise FaceparityError("A data set of the format `scores` needs `pairs`.")
    pairs = open_pairs(source.pairs)
    described = read_user_table(source.images) if source.images else None
    if pairs.has("p1", "p2", "att1"):
        dataset = bfw.from_table(pairs, source.attributes)
    elif pairs.has("image1") or pairs.has("image2"):
        if described and described.has("image"):
            dataset, described = table.with_images(described, pairs, source), None
        else:
            dataset = table.from_pairs(pairs, source.attributes, optional=described is not None)
    else:
        dataset = _without_images(pairs, source.attributes, optional=described is not None)
    if described:
        dataset = table.with_people(dataset, described, source.attributes)
    if source.clusters and "cluster" not in dataset.images:
        raise FaceparityError(
            f"The clusters {source.clusters!r} must be a column of a table of images. Give one."
        )
    return replace(dataset, scores={name: pairs.numbers(name) for name in source.scores})


def _without_images(
    pairs: UserTable, attributes: Sequence[str] | None, *, optional: bool
) -> Dataset:
    """Each person stands in for their images. Without people, nothing links two pairs."""
    if pairs.has(*(prefix + "subject_id" for prefix in BOB)):
        names = {
            f"{prefix}{n}": f"{n.replace('subject_id', 'id')}{side}"
            for side, prefix in enumerate(BOB, 1)
            for n in _bob_fields(pairs)
        }
        pairs = replace(
            pairs, frame=pairs.frame.rename(columns=lambda name: names.get(name.lower(), name))
        )
    groups = table.side_attributes(pairs, attributes, optional)
    if pairs.has("id1") or pairs.has("id2"):
        people: Sides = pairs.coded("id1"), pairs.coded("id2")
        dataset = from_sides([pairs.path], table.labels_and_folds(pairs), people, people, groups)
        return replace(dataset, has_images=False)
    rows = table.labels_and_folds(pairs).assign(first=np.int32(0), second=np.int32(0))
    sides = {
        prefix + name: side
        for name, both in groups.items()
        for prefix, side in zip(SIDES, both, strict=True)
    }
    images = pd.DataFrame({"image": ["unnamed"]}).assign(identity=pd.Series(dtype="str"))
    images = images.assign(**{f"group:{name}": pd.Series(dtype="str") for name in groups})
    return Dataset(images, rows.assign(**sides), [pairs.path], has_images=False)


def _bob_fields(pairs: UserTable) -> list[str]:
    fields = [
        name.lower().removeprefix(BOB[1]) for name in pairs.frame if name.lower().startswith(BOB[1])
    ]
    bookkeeping = ("key", "template_id", "reference_id", "path", "id")
    return [field for field in fields if pairs.has(BOB[0] + field) and field not in bookkeeping]
