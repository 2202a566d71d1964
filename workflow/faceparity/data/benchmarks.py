"""The papers' data sets as they are published, and one spelling for gender, age and race."""

import pickle
import re
import struct
import unicodedata
from collections import defaultdict
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from faceparity.arrays import Bools
from faceparity.data.dataset import Dataset, Source, only_pair_file, outermost
from faceparity.data.table_files import reading
from faceparity.data.tables import from_bfw_datatable, from_sides, with_quality
from faceparity.data.text_tables import split_line
from faceparity.data.user_tables import PAIRS, Kind, UserTable, open_table, read_from
from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, IMAGE_ENDINGS, list_files
from faceparity.metrics.pairs import GROUP

BFW_CROPS = "bfw-faces-cropped.zip"
RFW_BLOCKS = 10
RFW_ENDING = "_pairs.txt"
RFW_RACES = ("African", "Asian", "Caucasian", "Indian")
DIGITS = re.compile("[0-9]{1,9}")
IJBC_FILES = ("face_tid_mid", "template_pair_label", "name_5pts_score")
BOX_COLUMNS = ("FACE_X", "FACE_Y", "FACE_WIDTH", "FACE_HEIGHT")
CONTEXT = 0.4
"""How much of a face's size to keep around its box, so that the detector can find it."""

AGE_GROUPS = ("0-12", "13-18", "19-34", "35-44", "45-54", "55-100")
AGE_STARTS = (0, 13, 19, 35, 45, 55, float("inf"))
OTHER_COLUMNS = {"race": "ethnicity", "gender": "sex"}
SEXES = {"m": "male", "male": "male", "man": "male"}
SEXES |= {"f": "female", "female": "female", "woman": "female"}
RACES = {"white": "White", "caucasian": "White", "black": "Black", "african": "Black"}
RACES |= {"asian": "East Asian", "east asian": "East Asian", "indian": "Indian"}
SPELLINGS = {"gender": SEXES, "race": RACES}
GENDERS = {"0": "male", "1": "female", "m": "male", "f": "female"}
UTKFACE_RACES = {"0": "White", "1": "Black", "2": "East Asian", "3": "Indian"}
UTKFACE_NAME = r"(?P<age>[0-9]{1,3})_(?P<gender>[0-9]?)_(?:(?P<race>[0-9]?)_)?[0-9]{2}[^/]*"
AGEDB_NAME = r"[0-9]+_(?P<identity>[^/]+)_(?P<age>[0-9]{1,3})_(?P<gender>[mf])\.\w+"
NAMES = {
    "folders": ("(?P<identity>[^/]+)/[^/]+", "<person>/<image>"),
    "bupt": ("(?P<race>[^/]+)/(?P<identity>[^/]+)/[^/]+", "<Race>/<person>/<image>"),
    "fgnet": (r"(?P<identity>[0-9]{3})A(?P<age>[0-9]{2})[a-z]?\.\w+", "001A02.JPG"),
    "agedb": (AGEDB_NAME, "0_SomeName_35_f.jpg"),
    "utkface": (UTKFACE_NAME, "25_0_1_20170116174525125.jpg.chip.jpg"),
    "cacd-vs": (r"(?P<stem>(?P<pair>[0-9]{4})_[01])\.(?P<ending>\w+)", "0000_0.jpg"),
}
"""By format, how an image's path ends, and an example."""
FOLDS = 10
"""Of CACD-VS, and of a verification pack."""

RECORD_MAGIC = struct.pack("<I", 0xCED7230A)
RECORD_HEADER = struct.Struct("<IfQQ")
LENGTH_BITS = 29
WHOLE, LAST_PART = 0, 3
NUMPY_GLOBALS = {("numpy", "ndarray"), ("numpy", "dtype"), ("numpy._core.numeric", "_frombuffer")}
NUMPY_GLOBALS |= {("numpy._core.multiarray", "_reconstruct"), ("numpy._core.multiarray", "scalar")}

Line = tuple[int, list[str]]
"""A line's number and its fields."""


def read_bfw(source: Source) -> Dataset:
    """Balanced Faces in the Wild: one datatable, and images under group and person folders."""
    packed = list_files(source.folder, ARCHIVES) if source.folder and not source.images else []
    # The release has other images of the same names, which would be taken in their place.
    if any(PurePosixPath(name).name == BFW_CROPS for name in packed):
        remedy = f"Fetch BFW again, or unpack it yourself into {source.root}."
        raise FaceparityError(f"{BFW_CROPS}, inside BFW's archive, could not be unpacked. {remedy}")
    path = source.pair_file("bfw.csv", "bfw*datatable*.csv", "datatable*.csv")
    table = open_table(path, PAIRS, source)
    dataset = with_quality(read_from(from_bfw_datatable(table, source), table), None, table, source)
    preferred = source.images.name if source.images else "bfw-cropped-aligned"
    return replace(dataset, image_folder=preferred)


def read_rfw(source: Source) -> Dataset:
    """Racial Faces in the Wild: per group, a pair file of ten blocks and a folder of images."""
    files = _rfw_lists(source)
    lists = [_rfw_pairs(files[group]).assign(group=group) for group in sorted(files)]
    pairs = pd.concat(lists, ignore_index=True)
    table = pairs[["label", "block"]].assign(fold=pairs.block // 2 + 1)
    # File names repeat between groups with different content.
    names = pairs.group + "/" + pairs.image1, pairs.group + "/" + pairs.image2
    groups = {"ethnicity": (pairs.group, pairs.group)}
    dataset = from_sides(source.root, table, names, (pairs.id1, pairs.id2), groups)
    return replace(dataset, files=list(files.values()))


def _rfw_lists(source: Source) -> dict[str, Path]:
    """Each group's list. One that was saved as CSV serves where the original is gone."""
    originals, spreadsheets = defaultdict(list), defaultdict(list)
    for path in source.find("*" + RFW_ENDING, "*_pairs.csv"):
        group = path.name[: -len(RFW_ENDING)]
        if path.name.lower().endswith(RFW_ENDING):
            originals[group].append(path)
        elif group in (*RFW_RACES, path.parent.name):  # not a table such as all_pairs.csv
            spreadsheets[group].append(path)
    lists = spreadsheets | originals
    if not lists:
        raise FaceparityError(f"{source.root} holds no txts/<Race>/<Race>_pairs.txt. Add RFW.")
    return {group: only_pair_file(paths, "Remove one.") for group, paths in lists.items()}


def _rfw_pairs(path: Path) -> pd.DataFrame:
    pairs = _parse_pairs(path, _split_lines(path))
    sizes = pairs.groupby("block").size()
    if len(sizes) != RFW_BLOCKS or sizes.nunique() != 1:
        wanted = f"{RFW_BLOCKS} equal blocks of genuine and then impostor pairs"
        found = f"its blocks have {', '.join(map(str, sizes[:12]))} lines"
        raise FaceparityError(f"{path} should hold {wanted}, but {found}. Restore the original.")
    return pairs


def read_lfw(source: Source) -> Dataset:
    """Labeled Faces in the Wild: a list of pairs, and one folder of images per person."""
    path = source.pair_file("pairs.txt") if source.pairs else _lfw_list(source)
    lines = _split_lines(path)
    counts = lines[0][1] if lines else []
    has_counts = len(counts) in (1, 2) and all(map(DIGITS.fullmatch, counts))
    pairs = _parse_pairs(path, lines[1:] if has_counts else lines)
    per_fold = 2 * int(counts[-1]) if has_counts else _pairs_per_fold(path, pairs)
    announced = per_fold * int(counts[0]) if len(counts) == 2 else per_fold
    if has_counts and len(pairs) != announced:
        problem = f"{path} announces {announced:,} pairs but holds {len(pairs):,}"
        raise FaceparityError(f"{problem}. Restore the file, or correct its first line.")
    table = pairs[["label"]]
    if len(counts) == 2 or len(pairs) > per_fold:  # the development lists have no folds
        table = table.assign(fold=pairs.index // per_fold + 1)
    dataset = from_sides(path, table, (pairs.image1, pairs.image2), (pairs.id1, pairs.id2), {})
    return replace(dataset, files=[path])


def _pairs_per_fold(path: Path, pairs: pd.DataFrame) -> int:
    """Without the line of counts, only a regular order shows that no line is lost or moved."""
    runs = pairs.groupby(["block", "label"], sort=False).size()
    if runs.nunique() != 1 or len(runs) != 2 * pairs.block.nunique():
        raise FaceparityError(
            f"{path} has no line of counts, such as `10 300`, so each fold must be a run of genuine"
            f" pairs and as many impostors. Its runs have {runs.tolist()[:20]} lines. Restore it."
        )
    return 2 * int(runs.iloc[0])


def _lfw_list(source: Source) -> Path:
    """The user's list, or else the downloaded one, the archive's own, or a development list."""
    for top, name in product(source.table_folders, ("pairs.txt", "pairs.csv")):
        if lists := [path for path in Source(top).find(name) if not _came_with_lfw(path)]:
            return only_pair_file(lists)
    others = () if source.find("pairs.txt") else ("pairsdev*.txt", "pairsdev*.csv")
    return source.pair_file("pairs.txt", *others)


def _came_with_lfw(path: Path) -> bool:
    is_funneled = path.parent.name == "lfw_funneled" or path.with_name("pairs_01.txt").exists()
    return path.name == "pairs.txt" and is_funneled


def _split_lines(path: Path) -> list[Line]:
    """The fields of each line, with its number, less blank lines and a spreadsheet's header."""
    lines: list[Line] = []
    with reading(path):
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        for number, line in enumerate(text.splitlines(), 1):
            fields = _fields(line.strip())
            # Every pair holds a number. The line of counts may come before the header.
            is_header = len(fields) >= 3 and not any(map(DIGITS.fullmatch, fields))
            if fields and not (is_header and len(lines) < 2):
                lines.append((number, fields))
    return lines


def _fields(line: str) -> list[str]:
    cells = split_line(line, next((mark for mark in "\t;,|" if mark in line), " "))
    # pandas saves a column of whole numbers that has gaps as decimals.
    fields = [re.sub(r"^([0-9]+)\.0$", r"\1", cell) for cell in cells]
    while fields and not fields[-1]:  # a spreadsheet pads each row to the longest
        fields.pop()
    return fields


def _parse_pairs(path: Path, lines: list[Line]) -> pd.DataFrame:
    """The lines of LFW and RFW. `block` grows from 0 wherever a genuine pair follows impostors."""
    rows = []
    for number, fields in lines:
        genuine = len(fields) == 3
        both = [*fields[:2], fields[0], fields[2]] if genuine else fields
        if len(both) != 4 or not all(both) or not all(map(DIGITS.fullmatch, both[1::2])):
            problem = f"{path}, line {number}: {' '.join(fields)[:200]!r} is not a pair"
            forms = "`person n1 n2` or `person1 n1 person2 n2`"
            raise FaceparityError(f"{problem}. Write {forms}, separated by tabs or commas.")
        names = [f"{person}/{person}_{int(n):04d}.jpg" for person, n in (both[:2], both[2:])]
        rows.append((*names, both[0], both[2], genuine))
    if not rows:
        raise FaceparityError(f"{path} holds no pairs.")
    pairs = pd.DataFrame(rows, columns=["image1", "image2", "id1", "id2", "label"])
    return pairs.assign(block=(pairs.label & ~pairs.label.shift(fill_value=True)).cumsum())


def read_ijbc(source: Source) -> Dataset:
    """insightface's form of IJB-B and IJB-C, which gives each crop's landmarks.

    IJB compares templates, which are sets of stills and video frames of one person. `images` has a
    row for each use of an image, with its `template` and `medium`, and the pairs are of templates.
    """
    files = [source.one_file(f"*_{name}.txt") for name in IJBC_FILES]
    uses = _read_plain(files[0], r"\s+", [str, np.int64, np.int64])
    compared = _read_plain(files[1], r"\s+", [np.int64, np.int64, np.int8])
    marks = _read_plain(files[2], r"\s+", [str] + [np.float32] * 11).drop_duplicates(0).set_index(0)
    template, templates = uses[1].factorize()
    if (unmarked := uses[0][~uses[0].isin(marks.index)]).size:
        raise FaceparityError(f"{files[2]} has no landmarks for {unmarked.iloc[0]}.")
    images = pd.DataFrame({"image": uses[0], "template": template, "medium": uses[2]})
    pairs = _template_pairs(templates, compared, files[1])
    points = marks.iloc[:, :10].to_numpy().reshape(-1, 5, 2)
    low, high = points.min(axis=1), points.max(axis=1)
    # A face's box reaches about half as far again beyond its landmarks.
    box = np.c_[low - (high - low) * 0.65, high + (high - low) * 0.6]
    faces = np.c_[box, np.ones(len(box)), points.reshape(-1, 10)].astype(np.float32)
    places = pd.DataFrame({"image": marks.index, "faces": list(faces)})
    images = images.assign(identity=pd.Series(dtype="str"))
    pairs = pairs.assign(label=compared[2] == 1, fold=np.int32(1))
    return Dataset(images, pairs, files=files, image_folder="loose_crop", places=places)


def read_ijba(source: Source) -> Dataset:
    """Each split is a fold. An image can show several people, so a face is a file and a box."""
    splits = source.find("verify_metadata_*.csv")
    if not splits:
        raise FaceparityError(f"{source.root} holds no split<k>/verify_metadata_<k>.csv.")
    uses, pairs, files, count = [], [], [], 0
    warnings: list[str] = []
    for place, path in enumerate(splits, 1):
        source.one_file(path.name.lower())  # a second copy would count its split twice
        listed = source.one_file(path.name.lower().replace("metadata", "comparisons"))
        table = open_table(path, Kind(()), Source())
        template, templates = pd.factorize(pd.Series(table.whole_numbers("TEMPLATE_ID")))
        uses.append(_ijba_faces(table).assign(template=template + count))
        sides = _template_pairs(templates, _read_plain(listed, ",", [np.int64] * 2), listed)
        person = uses[-1].identity.groupby(template).first().to_numpy()
        label = person[sides["first"]] == person[sides["second"]]
        fold = int(re.sub(r"\D", "", path.stem) or place)
        pairs.append((sides + count).assign(label=label, fold=fold))
        files += [path, listed]
        warnings += table.warnings
        count += len(templates)
    faces = pd.concat(uses, ignore_index=True)
    places = faces[["image", "name", "region"]].drop_duplicates("image")
    images = faces[["image", "identity", "template", "medium"]]
    compared = pd.concat(pairs, ignore_index=True)
    return Dataset(images, compared, warnings=warnings, files=files, places=places)


def _ijba_faces(table: UserTable) -> pd.DataFrame:
    boxes = np.stack([table.numbers(column) for column in BOX_COLUMNS], axis=1)
    table.refuse("FILE", ~np.isfinite(boxes).all(axis=1), "has no face box. Restore the file.")
    corner, size = boxes[:, :2], boxes[:, 2:]
    regions = np.c_[corner - CONTEXT * size, corner + (1 + CONTEXT) * size].round().astype(int)
    name = table.image_names("FILE").astype("str")
    image = name + ["#" + ",".join(map(str, region)) for region in regions]
    faces = pd.DataFrame({"image": image, "name": name, "region": list(regions)})
    return faces.assign(identity=table.text("SUBJECT_ID"), medium=table.whole_numbers("MEDIA_ID"))


def _read_plain(path: Path, separator: str, types: list[type]) -> pd.DataFrame:
    with reading(path):
        try:
            table = pd.read_csv(path, sep=separator, header=None, dtype=dict(enumerate(types)))
        except ValueError as error:
            raise FaceparityError(f"{path} is not in the benchmark's format: {error}") from error
    if table.shape[1] != len(types) or table.isna().any(axis=None):
        raise FaceparityError(f"{path} must have {len(types)} fields on each line. Restore it.")
    return table


def _template_pairs(templates: pd.Index, compared: pd.DataFrame, path: Path) -> pd.DataFrame:
    sides = {}
    for side, column in (("first", compared[0]), ("second", compared[1])):
        sides[side] = templates.get_indexer(column).astype(np.int32)
        if (unknown := column[sides[side] < 0]).size:
            raise FaceparityError(f"{path} compares the unknown template {unknown.iloc[0]}.")
    return pd.DataFrame(sides)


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
    years = pd.to_numeric(values, errors="coerce")
    labels = values.where(values.isin(AGE_GROUPS), age_groups(years))
    if (odd := values[values.notna() & labels.isna()]).size:
        problem = f"The age {odd.iloc[0]!r} is neither in years nor one of {', '.join(AGE_GROUPS)}"
        raise FaceparityError(f"{problem}. Correct it, or map it with the data set's `rename`.")
    return labels


def _read_names(layout: str, source: Source) -> Dataset:
    """A data set whose people and labels are all in its images' paths."""
    return _dataset(_parse(source, layout))


read_folders, read_bupt = partial(_read_names, "folders"), partial(_read_names, "bupt")
read_fgnet, read_agedb = partial(_read_names, "fgnet"), partial(_read_names, "agedb")


def read_utkface(source: Source) -> Dataset:
    """A few names lack a field, and one race is "other". Those labels are unknown."""
    fields = _parse(source, "utkface")
    # A well-known archive holds every image twice, in different folders.
    fields = fields[~fields.image.str.rpartition("/")[2].duplicated()]
    return _dataset(fields.assign(race=fields.race.map(UTKFACE_RACES)))


def read_cacd_vs(source: Source) -> Dataset:
    """Ten consecutive folds, each with its genuine pairs and then as many impostors."""
    fields = _parse(source, "cacd-vs")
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
            f"{source.image_root} holds {len(fields):,} images, not two for each pair of ten equal "
            "folds (8,000 in the real set). Restore the missing files: labels follow their numbers."
        )
    labels = np.tile(np.repeat([True, False], count // (2 * FOLDS)), FOLDS)
    return Dataset(_dataset(fields).images, _consecutive_pairs(labels))


def _parse(source: Source, layout: str) -> pd.DataFrame:
    """Each image's path, and the layout's named groups in the end of that path."""
    top, (pattern, example) = source.image_root, NAMES[layout]
    names = pd.Series(outermost(list_files(top, IMAGE_ENDINGS)), dtype="str")
    if names.empty:
        raise FaceparityError(f"{top} holds no images. Unpack them there.")
    fields = names.str.extract(f"^(?P<prefix>|.*/){pattern}$", flags=re.IGNORECASE)
    if (odd := names[fields.prefix.isna()]).size:
        problem = f"{top / odd.iloc[0]} is not named like {example} ({len(odd):,} files in all)"
        raise FaceparityError(f"{problem}. Move such files out of the data set.")
    if layout != "utkface" and fields.prefix.nunique() > 1:
        one, other = (top / folder for folder in fields.prefix.unique()[:2])
        raise FaceparityError(f"Both {one} and {other} hold such images. Make one the root.")
    return fields.assign(image=names)


def _dataset(fields: pd.DataFrame) -> Dataset:
    """From `image`, and any of `identity`, `gender`, `age` and `race`."""
    images = fields[["image"]].assign(identity=fields.get("identity", pd.Series(dtype="str")))
    read = {"gender": lambda codes: codes.str.lower().map(GENDERS), "age": age_groups}
    for name in fields.filter(["gender", "age", "race"]):
        images[GROUP + name] = read.get(name, pd.Series)(fields[name]).astype("category")
    return Dataset(images.reset_index(drop=True))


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
    index = _read_plain(index_file, r"\s+", [np.int64] * 2).set_axis(["key", "offset"], axis=1)
    index = index.sort_values("key", ignore_index=True)
    try:
        with records.open("rb") as stream:
            labels, image = read_record(stream, int(index.offset[0]))
            if index.key[0] == 0 and len(labels) == 2 and not image:
                # Record 0 gives the end of the images. Those after it list each person's.
                index = index[(index.key > 0) & (index.key < labels[0])].reset_index(drop=True)
            people = [int(read_record(stream, offset)[0][0]) for offset in index.offset]
    except (ValueError, OverflowError, OSError, struct.error) as error:
        problem = f"{records} or its index is damaged or cut short ({error})"
        raise FaceparityError(f"{problem}. Fetch both again.") from error
    if not people:
        raise FaceparityError(f"{records} holds no images. Fetch it again.")
    images = pd.DataFrame({"image": index.key, "identity": people}).astype("str")
    places = images[["image"]].assign(file=str(records), offset=index.offset, length=0)
    return Dataset(images, files=[index_file], places=places)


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
        raise FaceparityError(f"{path} is not a verification pack: {error}.") from error
    names = [f"{number:05d}" for number in range(len(encoded))]
    spans = pd.DataFrame(places, columns=["offset", "length"]).assign(image=names, file=str(path))
    return Dataset(_dataset(spans).images, _consecutive_pairs(labels), files=[path], places=spans)
