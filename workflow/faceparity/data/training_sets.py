"""DebFace's data sets: those labelled by their files' names, insightface's packs of aligned
faces, and one spelling for their gender, age and race."""

import pickle
import re
import struct
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.data.dataset import Dataset, Source, outermost
from faceparity.data.table_files import reading
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS, list_files
from faceparity.metrics.pairs import GROUP

AGE_GROUPS = ("0-12", "13-18", "19-34", "35-44", "45-54", "55-100")
AGE_STARTS = (0, 13, 19, 35, 45, 55, float("inf"))
OTHER_COLUMNS = {"race": "ethnicity", "gender": "sex"}
SPELLINGS = {
    "gender": dict.fromkeys(("m", "male", "man"), "male")
    | dict.fromkeys(("f", "female", "woman"), "female"),
    "race": dict.fromkeys(("white", "caucasian"), "White")
    | dict.fromkeys(("black", "african"), "Black")
    | dict.fromkeys(("asian", "east asian"), "East Asian")
    | {"indian": "Indian"},
}
GENDERS = {"0": "male", "1": "female", "m": "male", "f": "female"}
UTKFACE_RACES = {"0": "White", "1": "Black", "2": "East Asian", "3": "Indian"}
FOLDS = 10
"""Of CACD-VS, and of a verification pack."""

RECORD_MAGIC = struct.pack("<I", 0xCED7230A)
RECORD_HEADER = struct.Struct("<IfQQ")
LENGTH_BITS = 29
WHOLE, LAST_PART = 0, 3
NUMPY_GLOBALS = {("numpy", "ndarray"), ("numpy", "dtype"), ("numpy._core.numeric", "_frombuffer")}
NUMPY_GLOBALS |= {("numpy._core.multiarray", "_reconstruct"), ("numpy._core.multiarray", "scalar")}


def age_groups(years: pd.Series) -> pd.Series:
    return pd.cut(years.astype(float), AGE_STARTS, right=False, labels=AGE_GROUPS).astype("str")


def given_labels(images: pd.DataFrame, attribute: str) -> pd.Series:
    """Each image's label as the data set gives it; missing where it gives none."""
    names = [GROUP + name for name in (attribute, OTHER_COLUMNS.get(attribute, attribute))]
    column = next((name for name in names if name in images), None)
    if column is None:
        return pd.Series(index=images.index, dtype="str")
    values = images[column].astype("str")
    if attribute != "age":
        return values.str.lower().map(SPELLINGS.get(attribute, {})).astype("str").fillna(values)
    labels = values.where(
        values.isin(AGE_GROUPS), age_groups(pd.to_numeric(values, errors="coerce"))
    )
    if (odd := values[values.notna() & labels.isna()]).size:
        raise FaceparityError(
            f"The age {odd.iloc[0]!r} is neither in years nor one of {', '.join(AGE_GROUPS)}. "
            "Correct it, or map it with the data set's `rename`."
        )
    return labels


def read_folders(source: Source) -> Dataset:
    return _dataset(_parse(source, "(?P<identity>[^/]+)/[^/]+", "<person>/<image>"))


def read_bupt(source: Source) -> Dataset:
    fields = _parse(source, "(?P<race>[^/]+)/(?P<identity>[^/]+)/[^/]+", "<Race>/<person>/<image>")
    return _dataset(fields, race=fields.race)


def read_fgnet(source: Source) -> Dataset:
    fields = _parse(source, r"(?P<identity>[0-9]{3})A(?P<age>[0-9]{2})[a-z]?\.\w+", "001A02.JPG")
    return _dataset(fields, age=age_groups(fields.age))


def read_agedb(source: Source) -> Dataset:
    pattern = r"[0-9]+_(?P<identity>[^/]+)_(?P<age>[0-9]{1,3})_(?P<gender>[mf])\.\w+"
    fields = _parse(source, pattern, "0_SomeName_35_f.jpg")
    gender = fields.gender.str.lower().map(GENDERS)
    return _dataset(fields, gender=gender, age=age_groups(fields.age))


def read_utkface(source: Source) -> Dataset:
    """A few names lack a field, and one race is "other". Those labels are unknown."""
    pattern = r"(?P<age>[0-9]{1,3})_(?P<gender>[0-9]?)_(?:(?P<race>[0-9]?)_)?[0-9]{2}[^/]*"
    fields = _parse(source, pattern, "25_0_1_20170116174525125.jpg.chip.jpg", one_folder=False)
    # A well-known archive holds every image twice, in different folders.
    fields = fields[~fields.image.str.rpartition("/")[2].duplicated()].reset_index(drop=True)
    gender, race = fields.gender.map(GENDERS), fields.race.map(UTKFACE_RACES)
    return _dataset(fields, gender=gender, age=age_groups(fields.age), race=race)


def read_cacd_vs(source: Source) -> Dataset:
    """Ten consecutive folds, each with its genuine pairs and then as many impostors."""
    fields = _parse(source, r"(?P<stem>(?P<pair>[0-9]{4})_[01])\.(?P<ending>\w+)", "0000_0.jpg")
    # The original .jpg of each image, or else its one copy in another format.
    is_original = fields.ending.str.lower() == "jpg"
    fields = fields[is_original | ~fields.stem.isin(fields.stem[is_original])]
    rivals = fields.image[fields.stem.duplicated(keep=False)]
    if len(rivals):
        first, second = (source.image_root / name for name in rivals.iloc[:2])
        raise FaceparityError(f"Both {first} and {second} could be the same image. Remove one.")
    count = int(fields.pair.astype(int).max()) + 1
    if count % (2 * FOLDS) or len(fields) != 2 * count:
        raise FaceparityError(
            f"{source.image_root} holds {len(fields):,} images, not two for each pair of ten "
            "equal folds (8,000 in the real set). Labels follow from the numbering, so restore "
            "the missing files."
        )
    labels = np.tile(np.repeat([True, False], count // (2 * FOLDS)), FOLDS)
    return Dataset(_dataset(fields.reset_index(drop=True)).images, _consecutive_pairs(labels))


def _parse(source: Source, pattern: str, example: str, *, one_folder: bool = True) -> pd.DataFrame:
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
    folders = fields.prefix.unique()
    if one_folder and len(folders) > 1:
        raise FaceparityError(
            f"Both {top / folders[0]} and {top / folders[1]} hold this format's images. Make one "
            "of them the root."
        )
    return fields.assign(image=names)


def _dataset(fields: pd.DataFrame, **attributes: pd.Series) -> Dataset:
    images = fields[["image"]].assign(identity=fields.get("identity", pd.Series(dtype="str")))
    groups = {GROUP + name: values.astype("category") for name, values in attributes.items()}
    return Dataset(images.assign(**groups))


def _consecutive_pairs(labels: Bools) -> pd.DataFrame:
    """Each two images in a row are a pair, and each tenth of the pairs is a fold."""
    rows = np.arange(len(labels))
    folds = rows * FOLDS // len(rows) + 1
    return pd.DataFrame({"first": 2 * rows, "second": 2 * rows + 1, "label": labels, "fold": folds})


def read_record(stream: BinaryIO, offset: int) -> tuple[tuple[float, ...], bytes]:
    """A RecordIO record's labels and image. A payload is split where it holds the magic number."""
    stream.seek(offset)
    parts = []
    while True:
        magic, word = struct.unpack("<4sI", stream.read(8))
        kind, length = divmod(word, 1 << LENGTH_BITS)
        if magic != RECORD_MAGIC or len(part := stream.read(length)) < length:
            raise ValueError(f"no whole record at byte {offset}")
        parts.append(part)
        if kind in (WHOLE, LAST_PART):
            break
    payload = RECORD_MAGIC.join(parts)
    count, label, _, _ = RECORD_HEADER.unpack_from(payload)
    labels = struct.unpack_from(f"<{count}f", payload, RECORD_HEADER.size) if count else (label,)
    return labels, payload[RECORD_HEADER.size + 4 * count :]


def read_recordio(source: Source) -> Dataset:
    """A training pack: train.rec and train.idx, in MXNet's RecordIO format."""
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
    images = pd.DataFrame({"image": names, "identity": identity})
    places = images[["image"]].assign(file=str(records), offset=index.offset, length=0)
    return Dataset(images, files=[index_file], places=places)


def _first_labels(records: Path, offsets: Ints) -> Floats:
    """Reads only the start of each record, so a pack of any size takes little memory."""
    labels = np.empty(len(offsets))
    start = struct.Struct(f"<II{RECORD_HEADER.format[1:]}f")
    with records.open("rb", buffering=0) as stream:
        read_record(stream, int(offsets.max()))
        for row, offset in enumerate(offsets):
            stream.seek(offset)
            _, word, count, label, _, _, listed = start.unpack(stream.read(start.size))
            if word >> LENGTH_BITS == WHOLE:
                labels[row] = listed if count else label
            else:
                labels[row] = read_record(stream, offset)[0][0]
    return labels


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        renamed = module.replace("numpy.core", "numpy._core")
        if (renamed, name) not in NUMPY_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(renamed, name)


def read_bin(source: Source) -> Dataset:
    """A verification pack, such as lfw.bin: a pickle of faces, and the labels of their pairs."""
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
            offset = content.find(data, cursor)
            cursor = max(cursor, offset)
            places.append((content.index(data) if offset < 0 else offset, len(data)))
    except Exception as error:  # a damaged pickle can raise almost anything
        raise FaceparityError(
            f"{path} is not an insightface verification pack: {error}."
        ) from error
    images = pd.DataFrame({"image": [f"{number:05d}" for number in range(len(encoded))]})
    spans = pd.DataFrame(places, columns=["offset", "length"])
    return Dataset(
        images.assign(identity=pd.Series(dtype="str")),
        _consecutive_pairs(labels),
        files=[path],
        places=spans.assign(image=images.image, file=str(path)),
    )
