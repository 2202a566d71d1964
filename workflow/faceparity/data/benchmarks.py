"""The papers' verification benchmarks: BFW, RFW, LFW and IJB."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.data.dataset import Dataset, Source, only_pair_file
from faceparity.data.pair_files import from_sides, with_quality
from faceparity.data.table_files import PAIRS, noting, open_table, read_user_table, reading
from faceparity.data.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, list_files

# The pair lines of LFW and RFW: `person n1 n2` is genuine, `person1 n1 person2 n2` an impostor.

Line = tuple[int, list[str]]
NUMBER = re.compile("[0-9]{1,9}")
SEPARATORS = "\t;,|"


def split_lines(path: Path) -> list[Line]:
    """The fields of each line, with its number, less blank lines and a spreadsheet's header."""
    lines: list[Line] = []
    with reading(path):
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        for number, line in enumerate(text.splitlines(), 1):
            fields = _fields(line)
            is_header = len(lines) < 2 and _is_header(fields)  # the counts may come first
            if fields and not is_header:
                lines.append((number, fields))
    return lines


def _fields(line: str) -> list[str]:
    line = line.strip()
    separator = next((mark for mark in SEPARATORS if mark in line), " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    # pandas saves a column of whole numbers that has gaps as decimals.
    fields = [re.sub(r"^([0-9]+)\.0$", r"\1", cell.strip()) for cell in cells]
    while fields and not fields[-1]:  # a spreadsheet pads each row to the longest
        fields.pop()
    return fields


def _is_header(fields: list[str]) -> bool:
    """Such as `name,imagenum1,imagenum2`. Every pair holds a number."""
    return len(fields) >= 3 and not any(map(NUMBER.fullmatch, fields))


def parse_pairs(path: Path, lines: list[Line]) -> pd.DataFrame:
    """`block` counts from 0, and grows wherever a genuine pair follows an impostor pair."""
    rows = []
    for number, fields in lines:
        genuine = len(fields) == 3
        both = [*fields[:2], fields[0], fields[2]] if genuine else fields
        if len(both) != 4 or not all(both) or not all(map(NUMBER.fullmatch, both[1::2])):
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


# Balanced Faces in the Wild: one datatable, and images under group and person folders.

CROPS_ARCHIVE = "bfw-faces-cropped.zip"
ATTRIBUTE_COLUMNS = {"intersection": "att", "ethnicity": "e", "gender": "g"}


def read_bfw(source: Source) -> Dataset:
    _refuse_packed_crops(source)
    path = source.pair_file("bfw.csv", "bfw*datatable*.csv", "datatable*.csv")
    table = open_table(path, PAIRS, source)
    dataset = noting(from_table(table, source.plain_attributes), [table])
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


# Racial Faces in the Wild: per group, a pair file of ten blocks and a folder of images.

BLOCKS = 10
ENDING = "_pairs.txt"
RACES = ("African", "Asian", "Caucasian", "Indian")


def read_rfw(source: Source) -> Dataset:
    files = _find_lists(source)
    if not files:
        raise FaceparityError(f"{source.root} holds no txts/<Race>/<Race>{ENDING}. Put RFW there.")
    pairs = pd.concat([_read_group(g, files[g]) for g in sorted(files)], ignore_index=True)
    return from_sides(
        list(files.values()),
        pairs[["label", "block"]].assign(fold=pairs.block // 2 + 1),
        # File names repeat between groups with different content.
        (pairs.group + "/" + pairs.image1, pairs.group + "/" + pairs.image2),
        (pairs.id1, pairs.id2),
        {"ethnicity": (pairs.group, pairs.group)},
    )


def _find_lists(source: Source) -> dict[str, Path]:
    """Each group's list. One that was saved as CSV serves where the original is gone."""
    originals, spreadsheets = defaultdict(list), defaultdict(list)
    for path in source.find("*" + ENDING, "*_pairs.csv"):
        group = path.name[: -len(ENDING)]
        if path.name.lower().endswith(ENDING):
            originals[group].append(path)
        elif group in (*RACES, path.parent.name):  # not a table such as all_pairs.csv
            spreadsheets[group].append(path)
    lists = spreadsheets | originals
    return {group: only_pair_file(paths, "Remove one.") for group, paths in lists.items()}


def _read_group(group: str, path: Path) -> pd.DataFrame:
    pairs = parse_pairs(path, split_lines(path))
    sizes = pairs.groupby("block").size()
    if len(sizes) != BLOCKS or sizes.nunique() != 1:
        raise FaceparityError(
            f"{path} should hold {BLOCKS} equal blocks of genuine and then impostor pairs, but its "
            f"blocks have {', '.join(map(str, sizes[:12]))} lines. Restore the original file."
        )
    return pairs.assign(group=group)


# Labeled Faces in the Wild: a list of pairs, and one folder of images per person.


def read_lfw(source: Source) -> Dataset:
    path = source.pair_file("pairs.txt") if source.pairs else _find_list(source)
    lines = split_lines(path)
    first = lines[0][1] if lines else []
    if len(first) in (1, 2) and all(map(NUMBER.fullmatch, first)):
        pairs = parse_pairs(path, lines[1:])
        folds = int(first[0]) if len(first) == 2 else 1
        per_class = int(first[-1])
        has_folds = len(first) == 2  # the development lists have none
        if len(pairs) != 2 * folds * per_class:
            raise FaceparityError(
                f"{path} announces {2 * folds * per_class:,} pairs but holds {len(pairs):,}. "
                "Restore the file, or correct its first line."
            )
    else:
        pairs = parse_pairs(path, lines)
        per_class = _pairs_per_class(path, pairs)
        has_folds = len(pairs) > 2 * per_class
    table = pairs[["label"]]
    if has_folds:
        table = table.assign(fold=pairs.index // (2 * per_class) + 1)
    return from_sides([path], table, (pairs.image1, pairs.image2), (pairs.id1, pairs.id2), {})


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


def _find_list(source: Source) -> Path:
    """The user's list, or else the downloaded one, the archive's own, or a development list."""
    for top in source.table_folders:
        for name in ("pairs.txt", "pairs.csv"):
            found = [path for path in Source(top).find(name) if not _came_with_images(path)]
            if found:
                return only_pair_file(found)
    if found := source.find("pairs.txt") or source.find("pairsdev*.txt", "pairsdev*.csv"):
        return only_pair_file(found)
    raise FaceparityError(
        f"{source.root} holds no pairs.txt. Put it there, or name the file as `pairs`."
    )


# IJB-A and IJB-B/C, which compare templates: sets of stills and video frames of one person.
#
# `images` has a row for each use of an image, with its `template` and `medium`. The pairs' `first`
# and `second` are templates.

BOX_COLUMNS = ("FACE_X", "FACE_Y", "FACE_WIDTH", "FACE_HEIGHT")
CONTEXT = 0.4
"""How much of a face's size to keep around its box, so that the detector can find it."""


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
    files = source.find("verify_metadata_*.csv")
    if not files:
        raise FaceparityError(
            f"{source.root} holds no IJB-A_11_sets/split<k>/verify_metadata_<k>.csv."
        )
    uses, count, sources = [], 0, []
    pairs: list[pd.DataFrame] = []
    warnings: list[str] = []
    for path in files:
        source.one_file(path.name.lower())  # a second copy would count its split twice
        table = read_user_table(path)
        warnings += table.warnings
        template, templates = pd.factorize(pd.Series(table.whole_numbers("TEMPLATE_ID")))
        boxes = np.stack([table.numbers(column) for column in BOX_COLUMNS], axis=1)
        table.refuse("FILE", ~np.isfinite(boxes).all(axis=1), "has no face box. Restore the file.")
        corner, size = boxes[:, :2], boxes[:, 2:]
        regions = np.c_[corner - CONTEXT * size, corner + (1 + CONTEXT) * size].round().astype(int)
        name, subject = table.image_names("FILE").astype("str"), table.text("SUBJECT_ID")
        image = name + ["#" + ",".join(map(str, region)) for region in regions]
        uses.append(
            pd.DataFrame(
                {"image": image, "identity": subject, "template": template + count}
            ).assign(medium=table.whole_numbers("MEDIA_ID"), name=name, region=list(regions))
        )
        listed = source.one_file(path.name.lower().replace("metadata", "comparisons"))
        sources += [path, listed]
        compared = _read_plain(listed, ",", [np.int64, np.int64])
        first, second = (_rows(templates, compared[side], listed) for side in (0, 1))
        person = subject.groupby(template).first().to_numpy()
        fold = int(re.sub(r"\D", "", path.stem) or len(pairs) + 1)
        sides = {"first": first + count, "second": second + count}
        pairs.append(pd.DataFrame(sides | {"label": person[first] == person[second], "fold": fold}))
        count += len(templates)
    images = pd.concat(uses, ignore_index=True)
    return Dataset(
        images[["image", "identity", "template", "medium"]],
        pd.concat(pairs, ignore_index=True),
        files=sources,
        places=images[["image", "name", "region"]].drop_duplicates("image"),
        warnings=warnings,
    )
