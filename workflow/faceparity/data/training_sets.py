"""Data sets labelled by their files' names, and those packed into one file."""

import pickle
import re
import struct
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.data.attributes import age_groups
from faceparity.data.dataset import Dataset, Source, outermost
from faceparity.data.table_files import reading
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS, list_files
from faceparity.metrics.pairs import GROUP

# Data sets whose labels are in the names of their files and folders.

GENDERS = {"0": "male", "1": "female", "m": "male", "f": "female"}
UTKFACE_RACES = {"0": "White", "1": "Black", "2": "East Asian", "3": "Indian"}
CACD_VS_FOLDS = 10


def _parse(source: Source, pattern: str, example: str) -> pd.DataFrame:
    """Each image's path, and the pattern's named groups in the end of that path."""
    top = source.image_root
    names = pd.Series(outermost(list_files(top, IMAGE_ENDINGS)), dtype="str")
    if names.empty:
        raise FaceparityError(f"{top} holds no images. Unpack them there.")
    fields = names.str.extract(f"^(?P<prefix>|.*/){pattern}$", flags=re.IGNORECASE)
    if (odd := names[fields.prefix.isna()]).size:
        raise FaceparityError(
            f"{top / odd.iloc[0]} is not named like {example} ({len(odd):,} files in all). "
            "Move such files out of the data set."
        )
    return fields.assign(image=names)


def _in_one_folder(source: Source, fields: pd.DataFrame) -> pd.DataFrame:
    folders = fields.prefix.unique()
    if len(folders) > 1:
        first, second = (source.image_root / folder for folder in folders[:2])
        raise FaceparityError(
            f"Both {first} and {second} hold this format's images. Make one of them the root."
        )
    return fields


def _dataset(fields: pd.DataFrame, **attributes: pd.Series) -> Dataset:
    images = fields[["image"]].assign(identity=fields.get("identity", pd.Series(dtype="str")))
    return Dataset(
        images.assign(**{GROUP + n: v.astype("category") for n, v in attributes.items()})
    )


def read_folders(source: Source) -> Dataset:
    return _dataset(
        _in_one_folder(source, _parse(source, "(?P<identity>[^/]+)/[^/]+", "<person>/<image>"))
    )


def read_bupt(source: Source) -> Dataset:
    pattern = "(?P<race>[^/]+)/(?P<identity>[^/]+)/[^/]+"
    fields = _in_one_folder(source, _parse(source, pattern, "<Race>/<person>/<image>"))
    return _dataset(fields, race=fields.race)


def read_fgnet(source: Source) -> Dataset:
    pattern = r"(?P<identity>[0-9]{3})A(?P<age>[0-9]{2})[a-z]?\.\w+"
    fields = _in_one_folder(source, _parse(source, pattern, "001A02.JPG"))
    return _dataset(fields, age=age_groups(fields.age))


def read_agedb(source: Source) -> Dataset:
    pattern = r"[0-9]+_(?P<identity>[^/]+)_(?P<age>[0-9]{1,3})_(?P<gender>[mf])\.\w+"
    fields = _in_one_folder(source, _parse(source, pattern, "0_SomeName_35_f.jpg"))
    return _dataset(
        fields, gender=fields.gender.str.lower().map(GENDERS), age=age_groups(fields.age)
    )


def read_utkface(source: Source) -> Dataset:
    """A few names lack a field, and one race is "other". Those labels are unknown."""
    pattern = r"(?P<age>[0-9]{1,3})_(?P<gender>[0-9]?)_(?:(?P<race>[0-9]?)_)?[0-9]{2}[^/]*"
    fields = _parse(source, pattern, "25_0_1_20170116174525125.jpg.chip.jpg")
    # A well-known archive holds every image twice, in different folders.
    fields = fields[~fields.image.str.rpartition("/")[2].duplicated()].reset_index(drop=True)
    gender, race = fields.gender.map(GENDERS), fields.race.map(UTKFACE_RACES)
    return _dataset(fields, gender=gender, age=age_groups(fields.age), race=race)


def _one_file_each(source: Source, fields: pd.DataFrame) -> pd.DataFrame:
    """The original .jpg of each image, or else its one copy in another format."""
    is_original = fields.ending.str.lower() == "jpg"
    fields = fields[is_original | ~fields.stem.isin(fields.stem[is_original])]
    rivals = fields.image[fields.stem.duplicated(keep=False)]
    if len(rivals):
        first, second = (source.image_root / name for name in rivals.iloc[:2])
        raise FaceparityError(f"Both {first} and {second} could be the same image. Remove one.")
    return fields.reset_index(drop=True)


def read_cacd_vs(source: Source) -> Dataset:
    """Ten consecutive folds, each with its genuine pairs and then as many impostors."""
    pattern = r"(?P<stem>(?P<pair>[0-9]{4})_[01])\.(?P<ending>\w+)"
    fields = _one_file_each(source, _in_one_folder(source, _parse(source, pattern, "0000_0.jpg")))
    count = int(fields.pair.astype(int).max()) + 1
    if count % (2 * CACD_VS_FOLDS) or len(fields) != 2 * count:
        raise FaceparityError(
            f"{source.image_root} holds {len(fields):,} images, not two for each pair of ten "
            "equal folds (8,000 in the real set). Labels follow from the numbering, so restore "
            "the missing files."
        )
    rows = np.arange(count)
    fold, place = np.divmod(rows, count // CACD_VS_FOLDS)
    pairs = {
        "first": 2 * rows,
        "second": 2 * rows + 1,
        "label": place < count // (2 * CACD_VS_FOLDS),
    }
    return Dataset(_dataset(fields).images, pd.DataFrame(pairs | {"fold": fold + 1}))


# The records of an MXNet RecordIO file.

MAGIC = struct.pack("<I", 0xCED7230A)
LENGTH_BITS = 29
WHOLE, LAST_PART = 0, 3
HEADER = struct.Struct("<IfQQ")


def read_record(stream: BinaryIO, offset: int) -> tuple[tuple[float, ...], bytes]:
    """A record's labels and image. Where a payload holds the magic number, it is split there."""
    stream.seek(offset)
    parts = []
    while True:
        magic, word = struct.unpack("<4sI", stream.read(8))
        kind, length = divmod(word, 1 << LENGTH_BITS)
        if magic != MAGIC or len(part := stream.read(length)) < length:
            raise ValueError(f"no whole record at byte {offset}")
        parts.append(part)
        if kind in (WHOLE, LAST_PART):
            break
    payload = MAGIC.join(parts)
    count, label, _, _ = HEADER.unpack_from(payload)
    labels = struct.unpack_from(f"<{count}f", payload, HEADER.size) if count else (label,)
    return labels, payload[HEADER.size + 4 * count :]


# An insightface training pack: train.rec and train.idx, of aligned faces.


def read_recordio(source: Source) -> Dataset:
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
    return Dataset(images, files=[index_file], places=places)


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


# An insightface verification pack, such as lfw.bin: a pickle of aligned faces and pair labels.

FOLDS = 10
NUMPY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in NUMPY_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def read_bin(source: Source) -> Dataset:
    path = source.pair_file("*.bin")
    with reading(path):
        content = path.read_bytes()
    try:
        encoded, same = _ArraysOnly(BytesIO(content), encoding="bytes").load()
        labels = np.asarray(same, bool).ravel()
        if len(encoded) != 2 * len(labels):
            raise ValueError(f"{len(encoded)} images for {len(labels)} pairs")
        # The pickle holds each image's bytes as they are, so they can be read in place later.
        places, cursor = [], 0
        for image in encoded:
            data = memoryview(image).tobytes()
            found = content.find(data, cursor)
            cursor = max(cursor, found)
            places.append((content.index(data) if found < 0 else found, len(data)))
    except Exception as error:  # a damaged pickle can raise almost anything
        raise FaceparityError(
            f"{path} is not an insightface verification pack: {error}."
        ) from error
    names = [f"{number:05d}" for number in range(len(encoded))]
    rows = np.arange(len(labels))
    pairs = {
        "first": 2 * rows,
        "second": 2 * rows + 1,
        "label": labels,
        "fold": rows * FOLDS // len(rows) + 1,
    }
    return Dataset(
        pd.DataFrame({"image": names}).assign(identity=pd.Series(dtype="str")),
        pd.DataFrame(pairs),
        files=[path],
        places=pd.DataFrame(places, columns=["offset", "length"]).assign(
            image=names, file=str(path)
        ),
    )
