"""An insightface training pack: train.rec and train.idx, of aligned faces."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.records import HEADER, read_record
from faceparity.datasets.table_files import reading
from faceparity.errors import FaceparityError


def read(source: Source) -> Dataset:
    records = source.one_file("train.rec")
    index_file = records.with_suffix(".idx")
    try:
        with reading(index_file):
            index = pd.read_csv(index_file, sep=r"\s+", names=["key", "offset"], dtype=np.int64)
        index = index.sort_values("key", ignore_index=True)
        with records.open("rb") as stream:
            labels, image = read_record(stream, int(index.offset[0]))
        if index.key[0] == 0 and len(labels) == 2 and not image:
            # Record 0 gives the end of the images. Those after it list each person's.
            index = index[(index.key > 0) & (index.key < labels[0])].reset_index(drop=True)
        people = _first_labels(records, index.offset.to_numpy())
    except (ValueError, KeyError, struct.error) as error:
        raise FaceparityError(
            f"{records} or its index is damaged or cut short ({error}). Fetch both again."
        ) from error
    names = index.key.astype("str")
    identity = pd.Series(people.astype(np.int64)).astype("str")
    places = pd.DataFrame(
        {"image": names, "file": str(records), "offset": index.offset, "length": 0}
    )
    images = pd.DataFrame({"image": names, "identity": identity})
    return Dataset(images, sources=[index_file], places=places)


def _first_labels(records: Path, offsets: Ints) -> Floats:
    """Reads only the start of each record, so a pack of any size takes little memory."""
    labels = np.empty(len(offsets))
    start = struct.Struct(f"<II{HEADER.format[1:]}f")
    with records.open("rb", buffering=0) as stream:
        read_record(stream, int(offsets.max()))
        for row, offset in enumerate(offsets):
            stream.seek(offset)
            _, word, count, label, _, _, listed = start.unpack(stream.read(start.size))
            is_split = word >> 29
            labels[row] = (
                read_record(stream, offset)[0][0] if is_split else listed if count else label
            )
    return labels
