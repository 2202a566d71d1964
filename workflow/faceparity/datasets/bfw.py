"""Balanced Faces in the Wild: one datatable, and images under group and person folders."""

from dataclasses import replace

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.sides import from_sides
from faceparity.datasets.user_tables import read_user_table

ATTRIBUTE_COLUMNS = {"intersection": "att", "ethnicity": "e", "gender": "g"}


def read(source: Source) -> Dataset:
    table = read_user_table(source.pair_file("bfw.csv", "bfw*datatable*.csv", "datatable*.csv"))
    dataset = from_sides(
        [table.path],
        pd.DataFrame({"label": table.labels("label"), "fold": table.whole_numbers("fold")}),
        (table.image_names("p1"), table.image_names("p2")),
        (table.text("id1"), table.text("id2")),
        {
            attribute: (table.groups(column + "1"), table.groups(column + "2"))
            for attribute, column in ATTRIBUTE_COLUMNS.items()
        },
    )
    preferred = source.images.name if source.images else "bfw-cropped-aligned"
    return replace(dataset, picture_folder=preferred)
