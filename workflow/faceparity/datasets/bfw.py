"""Balanced Faces in the Wild: one datatable, and images under group and person folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.opening import PAIRS, noting, open_table
from faceparity.datasets.quality import with_quality
from faceparity.datasets.sides import from_sides
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.store.files import ARCHIVES, list_files

CROPS_ARCHIVE = "bfw-faces-cropped.zip"
ATTRIBUTE_COLUMNS = {"intersection": "att", "ethnicity": "e", "gender": "g"}


def read(source: Source) -> Dataset:
    _refuse_packed_crops(source)
    path = source.pair_file("bfw.csv", "bfw*datatable*.csv", "datatable*.csv")
    table = open_table(path, PAIRS, source)
    dataset = noting(from_table(table, source.attributes), [table])
    preferred = source.images.name if source.images else "bfw-cropped-aligned"
    return replace(with_quality(dataset, None, table, source.quality), image_folder=preferred)


def _refuse_packed_crops(source: Source) -> None:
    """The release has other images of the same names, which would be taken in their place."""
    if source.folder is None or source.images:
        return
    for name in list_files(source.folder, ARCHIVES):
        if PurePosixPath(name).name == CROPS_ARCHIVE:
            raise FaceparityError(
                f"{CROPS_ARCHIVE}, inside BFW's archive, could not be unpacked. Fetch BFW again, "
                f"or unpack it yourself into {source.root}."
            )


def from_table(table: UserTable, attributes: Sequence[str] | None) -> Dataset:
    """An attribute may also be asked for by its columns' own name, such as `e`."""
    columns = ATTRIBUTE_COLUMNS | {name: name for name in attributes or () if table.has(name + "1")}
    pairs = pd.DataFrame({"label": table.labels("label")})
    return from_sides(
        [table.path],
        pairs.assign(fold=table.folds()) if table.has("fold") else pairs,
        (table.image_names("p1"), table.image_names("p2")),
        (table.people("id1"), table.people("id2")),
        {
            name: (table.groups(column + "1", name), table.groups(column + "2", name))
            for name, column in columns.items()
        },
    )
