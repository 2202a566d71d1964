"""`faceparity fit` and `faceparity apply`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.selection import check_direction
from faceparity.datasets import score_files
from faceparity.datasets.attributes import with_attributes
from faceparity.datasets.dataset import Source
from faceparity.datasets.precomputed import read_precomputed
from faceparity.datasets.table_files import is_parquet
from faceparity.errors import FaceparityError
from faceparity.store.atomic import atomic
from faceparity.store.columns import SIDES
from faceparity.store.spreadsheet import write_csv

MOST_FAILED = 0.2


@dataclass(frozen=True)
class Files:
    pairs: Path
    images: Path | None
    embeddings: Path | None
    score: str | None
    attribute: str | None


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {message}", file=sys.stderr)


def _read(files: Files, *, labelled: bool) -> tuple[pd.DataFrame, Bools, dict[str, Any]]:
    """Every pair, which of them could be compared, and a `Calibrator`'s arguments for those."""
    column = files.score or (None if files.embeddings else "score")
    attributes = {
        "attributes": [files.attribute] if files.attribute else [],
        "scores": [column] if column else [],
    }
    source = Source.from_settings(
        {"root": ".", "pairs": files.pairs, **attributes}
        | ({"images": files.images} if files.images else {})
    )
    dataset = with_attributes(score_files.read(source), source)
    images, pairs = dataset.images, dataset.pairs
    if labelled and "label" not in pairs:
        raise FaceparityError(
            f"{files.pairs} has no column `label`. Add it, with 1 for a genuine pair."
        )
    usable, rows = np.ones(len(pairs), bool), pairs[["first", "second"]].to_numpy()
    given: dict[str, Any] = {}
    if files.embeddings:
        about, vectors = read_precomputed(files.embeddings)
        place = pd.Index(about.image).get_indexer(images.image)
        usable &= ((place >= 0) & (about.problem == "").to_numpy()[place])[rows].all(axis=1)
        given["embeddings"] = vectors[place]
        given["identities"] = images.identity if images.identity.notna().all() else None
    if column:
        usable &= np.isfinite(dataset.scores[column])
        given["scores" if files.embeddings else "X"] = dataset.scores[column][usable]
    if not usable.any() or (labelled and files.embeddings and 1 - usable.mean() > MOST_FAILED):
        raise FaceparityError(
            f"{(~usable).sum():,} of the {len(usable):,} pairs in {files.pairs} have no score or "
            "lack an embedding. Check that both files name the images alike."
        )
    if not usable.all():
        print(
            f"{(~usable).sum():,} of {len(usable):,} pairs could not be compared.", file=sys.stderr
        )
    if files.attribute:
        given["groups"] = pairs[[side + files.attribute for side in SIDES]].to_numpy(object)[usable]
    if dataset.has_images:
        pairs = pairs.assign(
            image1=images.image.array[rows[:, 0]], image2=images.image.array[rows[:, 1]]
        )
    return pairs, usable, {"X": rows[usable]} | given


def fit(files: Files, calibrator: Calibrator, out: Path) -> None:
    pairs, usable, given = _read(files, labelled=True)
    labels = pairs.label.to_numpy()[usable]
    if (scores := given.get("scores", None if files.embeddings else given["X"])) is not None:
        check_direction(
            -scores if calibrator.distance else scores, labels, distance=calibrator.distance
        )
    with _plain_warnings():
        calibrator.fit(y=labels, **given).save(out)
    print(
        f"Wrote {out}. Its threshold gives an FMR of {calibrator.fitted_fmr_:.3g} on these pairs."
    )


def apply(saved: Path, files: Files, out: Path) -> None:
    calibrator = Calibrator.load(saved)
    pairs, usable, given = _read(files, labelled=False)
    table = pairs.filter(["image1", "image2"]).assign(score=np.nan, probability=np.nan, match=0)
    with _plain_warnings():
        # Both at once, where the public methods would each do all the work.
        table.loc[usable, ["score", "probability"]] = np.c_[*calibrator._predict(**given)]
    table["match"] = (table.score >= calibrator.threshold_).astype(int)
    table = table.rename_axis("row").reset_index()
    if is_parquet(out):
        with atomic(out) as scratch:
            table.to_parquet(scratch)
    else:
        write_csv(out, table)
    print(f"Wrote {out}: {table.match.sum():,} of {len(table):,} pairs match.")
