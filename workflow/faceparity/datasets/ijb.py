"""IJB-A and IJB-B/C, which compare templates: sets of stills and video frames of one person.

`images` has a row for each use of an image, with its `template` and `medium`. The pairs' `first`
and `second` are templates.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.table_files import read_user_table, reading
from faceparity.errors import FaceparityError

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
        files,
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
        sources,
        places=images[["image", "name", "region"]].drop_duplicates("image"),
        warnings=warnings,
    )
