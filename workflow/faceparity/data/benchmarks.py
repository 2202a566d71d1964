"""The papers' verification benchmarks: BFW, RFW, LFW and IJB.

LFW and RFW list `person n1 n2` for a genuine pair, and `person1 n1 person2 n2` for an impostor.
IJB compares templates, which are sets of stills and video frames of one person. Its `images` have
a row for each use of an image, with its `template` and `medium`, and its pairs are of templates.
"""

import csv
import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.data.dataset import Dataset, Source, only_pair_file
from faceparity.data.table_files import reading
from faceparity.data.tables import from_bfw_datatable, from_sides, with_quality
from faceparity.data.user_tables import PAIRS, Kind, UserTable, open_table, read_from
from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, list_files

BFW_CROPS = "bfw-faces-cropped.zip"
RFW_BLOCKS = 10
RFW_ENDING = "_pairs.txt"
RFW_RACES = ("African", "Asian", "Caucasian", "Indian")
DIGITS = re.compile("[0-9]{1,9}")
BOX_COLUMNS = ("FACE_X", "FACE_Y", "FACE_WIDTH", "FACE_HEIGHT")
CONTEXT = 0.4
"""How much of a face's size to keep around its box, so that the detector can find it."""

Line = tuple[int, list[str]]
"""A line's number and its fields."""


def read_bfw(source: Source) -> Dataset:
    """Balanced Faces in the Wild: one datatable, and images under group and person folders."""
    packed = list_files(source.folder, ARCHIVES) if source.folder and not source.images else []
    # The release has other images of the same names, which would be taken in their place.
    if any(PurePosixPath(name).name == BFW_CROPS for name in packed):
        raise FaceparityError(
            f"{BFW_CROPS}, inside BFW's archive, could not be unpacked. Fetch BFW again, or "
            f"unpack it yourself into {source.root}."
        )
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
    dataset = from_sides(
        next(iter(files.values())),
        pairs[["label", "block"]].assign(fold=pairs.block // 2 + 1),
        # File names repeat between groups with different content.
        (pairs.group + "/" + pairs.image1, pairs.group + "/" + pairs.image2),
        (pairs.id1, pairs.id2),
        {"ethnicity": (pairs.group, pairs.group)},
    )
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
        raise FaceparityError(
            f"{source.root} holds no txts/<Race>/<Race>{RFW_ENDING}. Put RFW there."
        )
    return {group: only_pair_file(paths, "Remove one.") for group, paths in lists.items()}


def _rfw_pairs(path: Path) -> pd.DataFrame:
    pairs = _parse_pairs(path, _split_lines(path))
    sizes = pairs.groupby("block").size()
    if len(sizes) != RFW_BLOCKS or sizes.nunique() != 1:
        raise FaceparityError(
            f"{path} should hold {RFW_BLOCKS} equal blocks of genuine and then impostor pairs, but "
            f"its blocks have {', '.join(map(str, sizes[:12]))} lines. Restore the original file."
        )
    return pairs


def read_lfw(source: Source) -> Dataset:
    """Labeled Faces in the Wild: a list of pairs, and one folder of images per person."""
    path = source.pair_file("pairs.txt") if source.pairs else _lfw_list(source)
    lines = _split_lines(path)
    counts = lines[0][1] if lines else []
    if len(counts) in (1, 2) and all(map(DIGITS.fullmatch, counts)):
        pairs = _parse_pairs(path, lines[1:])
        has_folds = len(counts) == 2  # the development lists have none
        per_class = int(counts[-1])
        announced = 2 * per_class * (int(counts[0]) if has_folds else 1)
        if len(pairs) != announced:
            raise FaceparityError(
                f"{path} announces {announced:,} pairs but holds {len(pairs):,}. Restore the "
                "file, or correct its first line."
            )
    else:
        pairs = _parse_pairs(path, lines)
        per_class = _pairs_per_class(path, pairs)
        has_folds = len(pairs) > 2 * per_class
    table = pairs[["label"]]
    if has_folds:
        table = table.assign(fold=pairs.index // (2 * per_class) + 1)
    dataset = from_sides(path, table, (pairs.image1, pairs.image2), (pairs.id1, pairs.id2), {})
    return replace(dataset, files=[path])


def _pairs_per_class(path: Path, pairs: pd.DataFrame) -> int:
    """Without the line of counts, only a regular order shows that no line is lost or moved."""
    runs = pairs.groupby(["block", "label"], sort=False).size()
    if runs.nunique() != 1 or len(runs) != 2 * pairs.block.nunique():
        raise FaceparityError(
            f"{path} has no line of counts, so each fold must be a run of genuine pairs and then "
            f"as many impostors. Its runs have {', '.join(map(str, runs.iloc[:20]))} lines. "
            "Restore the file, or start it with the number of folds and of pairs per class, such "
            "as `10 300`."
        )
    return int(runs.iloc[0])


def _came_with_images(path: Path) -> bool:
    """The funneled archive has a pairs.txt of its own, beside pairs_01.txt to pairs_10.txt."""
    return path.name == "pairs.txt" and (
        path.parent.name == "lfw_funneled" or path.with_name("pairs_01.txt").exists()
    )


def _lfw_list(source: Source) -> Path:
    """The user's list, or else the downloaded one, the archive's own, or a development list."""
    for top in source.table_folders:
        for name in ("pairs.txt", "pairs.csv"):
            lists = [path for path in Source(top).find(name) if not _came_with_images(path)]
            if lists:
                return only_pair_file(lists)
    if lists := source.find("pairs.txt") or source.find("pairsdev*.txt", "pairsdev*.csv"):
        return only_pair_file(lists)
    raise FaceparityError(
        f"{source.root} holds no pairs.txt. Put it there, or name the file as `pairs`."
    )


def _split_lines(path: Path) -> list[Line]:
    """The fields of each line, with its number, less blank lines and a spreadsheet's header."""
    lines: list[Line] = []
    with reading(path):
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        for number, line in enumerate(text.splitlines(), 1):
            fields = _fields(line)
            # Every pair holds a number. The line of counts may come before the header.
            is_header = len(fields) >= 3 and not any(map(DIGITS.fullmatch, fields))
            if fields and not (is_header and len(lines) < 2):
                lines.append((number, fields))
    return lines


def _fields(line: str) -> list[str]:
    line = line.strip()
    separator = next((mark for mark in "\t;,|" if mark in line), " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    # pandas saves a column of whole numbers that has gaps as decimals.
    fields = [re.sub(r"^([0-9]+)\.0$", r"\1", cell.strip()) for cell in cells]
    while fields and not fields[-1]:  # a spreadsheet pads each row to the longest
        fields.pop()
    return fields


def _parse_pairs(path: Path, lines: list[Line]) -> pd.DataFrame:
    """`block` counts from 0, and grows wherever a genuine pair follows an impostor pair."""
    rows = []
    for number, fields in lines:
        genuine = len(fields) == 3
        both = [*fields[:2], fields[0], fields[2]] if genuine else fields
        if len(both) != 4 or not all(both) or not all(map(DIGITS.fullmatch, both[1::2])):
            raise FaceparityError(
                f"{path}, line {number}: {' '.join(fields)[:200]!r} is not a pair. Write "
                "`person n1 n2` or `person1 n1 person2 n2`, separated by tabs or commas."
            )
        names = [f"{person}/{person}_{int(n):04d}.jpg" for person, n in (both[:2], both[2:])]
        rows.append((*names, both[0], both[2], genuine))
    if not rows:
        raise FaceparityError(f"{path} holds no pairs.")
    pairs = pd.DataFrame(rows, columns=["image1", "image2", "id1", "id2", "label"])
    return pairs.assign(block=(pairs.label & ~pairs.label.shift(fill_value=True)).cumsum())


def read_ijbc(source: Source) -> Dataset:
    """insightface's form of IJB-B and IJB-C, which gives each crop's landmarks."""
    files = [
        source.one_file(f"*_{n}.txt")
        for n in ("face_tid_mid", "template_pair_label", "name_5pts_score")
    ]
    uses = _read_plain(files[0], r"\s+", [str, np.int64, np.int64])
    compared = _read_plain(files[1], r"\s+", [np.int64, np.int64, np.int8])
    marks = _read_plain(files[2], r"\s+", [str] + [np.float32] * 11).drop_duplicates(0).set_index(0)
    template, templates = uses[1].factorize()
    if (unmarked := uses[0][~uses[0].isin(marks.index)]).size:
        raise FaceparityError(f"{files[2]} has no landmarks for {unmarked.iloc[0]}.")
    images = pd.DataFrame({"image": uses[0], "template": template, "medium": uses[2]})
    sides = {
        name: _rows(templates, compared[n], files[1]) for n, name in enumerate(("first", "second"))
    }
    points = marks.iloc[:, :10].to_numpy().reshape(-1, 5, 2)
    low, high = points.min(axis=1), points.max(axis=1)
    # A face's box reaches about half as far again beyond its landmarks.
    box = np.c_[low - (high - low) * 0.65, high + (high - low) * 0.6]
    faces = np.c_[box, np.ones(len(box)), points.reshape(-1, 10)].astype(np.float32)
    return Dataset(
        images.assign(identity=pd.Series(dtype="str")),
        pd.DataFrame(sides | {"label": compared[2] == 1, "fold": np.int32(1)}),
        files=files,
        image_folder="loose_crop",
        places=pd.DataFrame({"image": marks.index, "faces": list(faces)}),
    )


def read_ijba(source: Source) -> Dataset:
    """Each split is a fold. An image can show several people, so a face is a file and a box."""
    splits = source.find("verify_metadata_*.csv")
    if not splits:
        raise FaceparityError(
            f"{source.root} holds no IJB-A_11_sets/split<k>/verify_metadata_<k>.csv."
        )
    uses, pairs, files, count = [], [], [], 0
    warnings: list[str] = []
    for place, path in enumerate(splits, 1):
        source.one_file(path.name.lower())  # a second copy would count its split twice
        table = open_table(path, Kind(()), Source())
        template, templates = pd.factorize(pd.Series(table.whole_numbers("TEMPLATE_ID")))
        faces = _ijba_faces(table).assign(template=template + count)
        listed = source.one_file(path.name.lower().replace("metadata", "comparisons"))
        compared = _read_plain(listed, ",", [np.int64, np.int64])
        first, second = (_rows(templates, compared[side], listed) for side in (0, 1))
        person = faces.identity.groupby(template).first().to_numpy()
        fold = int(re.sub(r"\D", "", path.stem) or place)
        sides = {"first": first + count, "second": second + count}
        pairs.append(pd.DataFrame(sides | {"label": person[first] == person[second], "fold": fold}))
        uses.append(faces)
        files += [path, listed]
        warnings += table.warnings
        count += len(templates)
    images = pd.concat(uses, ignore_index=True)
    return Dataset(
        images[["image", "identity", "template", "medium"]],
        pd.concat(pairs, ignore_index=True),
        warnings=warnings,
        files=files,
        places=images[["image", "name", "region"]].drop_duplicates("image"),
    )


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


def _rows(templates: pd.Index, wanted: pd.Series, path: Path) -> Ints:
    rows = templates.get_indexer(wanted)
    if (rows < 0).any():
        raise FaceparityError(f"{path} compares the unknown template {wanted[rows < 0].iloc[0]}.")
    return rows.astype(np.int32)
