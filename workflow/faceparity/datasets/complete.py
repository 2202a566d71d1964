"""What every format's tables go through: attributes, folds and checks."""

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.table import attribute_columns
from faceparity.datasets.user_tables import read_user_table
from faceparity.errors import FaceparityError, suggest
from faceparity.store.columns import GROUP, NO_FOLD, SIDES, attributes_of


def complete(dataset: Dataset, source: Source) -> tuple[Dataset, list[str]]:
    """The finished tables, and warnings about them."""
    images = _with_people(dataset.images, source) if source.people else dataset.images
    present = attributes_of(images)
    attributes = present if source.attributes is None else list(source.attributes)
    for name in attributes:
        if name not in present:
            raise FaceparityError(
                f"{source.root} has no attribute {name!r}. {suggest(name, present)}"
            )
    if "template" in images:
        return dataset, []
    images = _renamed(images[["image", "identity", *(GROUP + n for n in attributes)]], source)

    given = _renamed(dataset.pairs, source)
    pairs = given[[c for c in ("first", "second", "label", "fold", "block") if c in given]]
    pairs = pairs.astype({column: np.int32 for column in pairs if column != "label"})
    for name in attributes:
        for prefix, side in zip(SIDES, ("first", "second"), strict=True):
            if prefix + name in given and not source.people:
                pairs[prefix + name] = given[prefix + name]
            else:
                pairs[prefix + name] = images[GROUP + name].astype("category").array[pairs[side]]
    if pairs.empty:
        return Dataset(images, pairs.assign(fold=pairs["first"])), []

    has_people = images.identity.notna().all()
    person = images.identity.factorize()[0] if has_people else np.arange(len(images))
    first, second = person[pairs["first"]], person[pairs["second"]]
    warnings = _contradictions(pairs.label, first, second, source) if has_people else []
    if "fold" in pairs:
        warnings += _overlap(pairs.fold, first, second, "people" if has_people else "images")
    else:
        from faceparity.datasets.folds import make_folds  # SciPy is slow to import

        pairs["fold"] = make_folds(first, second, pairs.label.to_numpy(), source.seed)
        if lost := (pairs.fold == NO_FOLD).sum():
            warnings.append(
                f"{lost:,} of {len(pairs):,} pairs span two of the folds made here, and are left "
                "out of cross-validation."
            )
    return Dataset(images, pairs), warnings


def _renamed(table: pd.DataFrame, source: Source) -> pd.DataFrame:
    columns = [name for name in table if name.startswith((GROUP, *SIDES)) and source.rename]
    return table.assign(
        **{n: table[n].astype("str").replace(source.rename).astype("category") for n in columns}
    )


def _with_people(images: pd.DataFrame, source: Source) -> pd.DataFrame:
    assert source.people
    people = read_user_table(source.people)
    identity = people.text("identity")
    people.refuse("identity", identity.duplicated(), "is listed twice. Keep one row for it.")
    rows = pd.Index(identity).get_indexer(images.identity)
    if (rows < 0).all():
        raise FaceparityError(
            f"{people.path} names none of the data set's people, such as "
            f"{images.identity.iloc[0]!r}. Use the same ids."
        )
    for name in source.attributes or ():
        if GROUP + name not in images and not people.has(name):
            raise FaceparityError(f"{people.path} has no column {name!r}. {suggest(name, people.frame)}")
    columns = attribute_columns(people, source.attributes, optional=True)
    return images.assign(**{n: c.array.take(rows, allow_fill=True) for n, c in columns.items()})


def _contradictions(label: pd.Series, first: Ints, second: Ints, source: Source) -> list[str]:
    wrong = np.flatnonzero(label != (first == second))
    if not len(wrong):
        return []
    message = (
        f"{len(wrong):,} of {len(label):,} labels contradict the identities, first in data row "
        f"{wrong[0] + 1} of the pairs."
    )
    if len(wrong) > len(label) / 2:
        raise FaceparityError(f"{source.pairs or source.root}: {message} A genuine pair has 1.")
    return [message + " The labels are used as given."]


def _overlap(fold: pd.Series, first: Ints, second: Ints, unit: str) -> list[str]:
    folds = pd.Series(np.tile(fold, 2)).groupby(np.r_[first, second])
    shared = int((folds.min() != folds.max()).sum())
    if not shared:
        return []
    return [f"{shared:,} {unit} are in more than one fold, which can flatter a calibration method."]
