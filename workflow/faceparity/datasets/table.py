"""The generic format: a table of images, a table of pairs, or both."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.sides import Sides, from_sides
from faceparity.datasets.user_tables import UserTable, read_user_table
from faceparity.errors import FaceparityError
from faceparity.store.columns import GROUP

MAX_UNNAMED_GROUPS = 50


def read(source: Source) -> Dataset:
    if not (source.images or source.pairs):
        top = source.folder or source.root
        found = {key: path for key in ("images", "pairs") if (path := top / f"{key}.csv").exists()}
        source = replace(source, images=found.get("images"), pairs=found.get("pairs"))
    pairs = read_user_table(source.pairs) if source.pairs else None
    # Attributes that the table of people may supply are checked once it has been read.
    optional = source.people is not None
    if source.images:
        return with_images(read_user_table(source.images), pairs, source.attributes, optional)
    if pairs is None:
        raise FaceparityError(f"{source.root}: name the data set's `images` or `pairs` table.")
    return from_pairs(pairs, source.attributes, optional)


def attribute_columns(
    table: UserTable, named: Sequence[str] | None, optional: bool = False
) -> dict[str, pd.Series]:
    """The named attributes, or else every column that is not an id."""
    if named is not None:
        return {GROUP + n: table.groups(n) for n in named if table.has(n) or not optional}
    others = [n for n in table.frame if n.casefold() not in ("image", "identity", "index")]
    columns = {name: table.groups(name) for name in others}
    for name, values in columns.items():
        if values.nunique() > MAX_UNNAMED_GROUPS:
            raise FaceparityError(
                f"{table.path}: the column {name!r} has {values.nunique():,} values, too many for "
                "an attribute. List the columns to report on as `attributes`."
            )
    return {GROUP + name.lower(): values for name, values in columns.items()}


def with_images(
    images: UserTable,
    pairs: UserTable | None,
    attributes: Sequence[str] | None,
    optional: bool = False,
) -> Dataset:
    names = images.image_names("image")
    images.refuse("image", names.duplicated(), "is listed twice. Keep one row for it.")
    identity = images.text("identity") if images.has("identity") else pd.Series(dtype="str")
    frame = pd.DataFrame(
        {"image": names, "identity": identity, **attribute_columns(images, attributes, optional)}
    )
    if pairs is None:
        return Dataset(frame, sources=[images.path])
    rows = {}
    for side, column in (("first", "image1"), ("second", "image2")):
        codes, distinct = pairs.image_names(column).factorize()
        rows[side] = pd.Index(names).get_indexer(distinct)[codes]
        pairs.refuse(column, rows[side] < 0, f"is not in {images.path}. Add it there.")
    return Dataset(frame, labels_and_folds(pairs).assign(**rows), [images.path, pairs.path])


def from_pairs(
    pairs: UserTable, attributes: Sequence[str] | None, optional: bool = False
) -> Dataset:
    if attributes is None:
        stems = [name[:-1].lower() for name in pairs.frame if name.endswith("1")]
        attributes = [s for s in stems if pairs.has(s + "2") and s not in ("image", "id")]
    return from_sides(
        [pairs.path],
        labels_and_folds(pairs),
        (pairs.image_names("image1"), pairs.image_names("image2")),
        (pairs.text("id1"), pairs.text("id2")) if pairs.has("id1") or pairs.has("id2") else None,
        {
            name: _sides(pairs, name)
            for name in attributes
            if pairs.has(name) or pairs.has(name + "1") or not optional
        },
    )


def labels_and_folds(pairs: UserTable) -> pd.DataFrame:
    frame = pd.DataFrame({"label": pairs.labels("label")})
    return frame.assign(fold=pairs.whole_numbers("fold")) if pairs.has("fold") else frame


def _sides(pairs: UserTable, attribute: str) -> Sides:
    if pairs.has(attribute + "1"):
        return pairs.groups(attribute + "1"), pairs.groups(attribute + "2")
    return (pairs.groups(attribute),) * 2
