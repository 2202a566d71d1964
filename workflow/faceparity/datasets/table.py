"""The generic format: a table of images, a table of pairs, or both."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.layout import NUMBER
from faceparity.datasets.opening import IMAGES, noting, open_table
from faceparity.datasets.pair_files import open_pairs
from faceparity.datasets.quality import with_quality
from faceparity.datasets.sides import Sides, from_sides, joint_codes
from faceparity.datasets.user_tables import UserTable, plain_spaces
from faceparity.errors import FaceparityError, suggest
from faceparity.store.columns import GROUP, NO_FOLD, SIDES

MAX_UNNAMED_GROUPS = 50
NOT_ATTRIBUTES = ("image", "identity", "index", "id")


def read(source: Source) -> Dataset:
    if not (source.images or source.pairs):
        found: dict[str, Path] = {}
        for top in source.places if source.has_own_root else [source.image_root]:
            for key in ("images", "pairs"):
                if (top / f"{key}.csv").exists():
                    found.setdefault(key, top / f"{key}.csv")
        source = replace(source, images=found.get("images"), pairs=found.get("pairs"))
    pairs = open_pairs(source.pairs, source) if source.pairs else None
    images = open_table(source.images, IMAGES, source) if source.images else None
    # Attributes that the table of people may supply are checked once it has been read.
    optional = source.people is not None
    if images:
        dataset = with_images(images, pairs, source, optional)
    elif pairs:
        dataset = from_pairs(pairs, source, optional)
    else:
        raise FaceparityError(f"{source.root}: name the data set's `images` or `pairs` table.")
    return with_quality(noting(dataset, [pairs, images]), images, pairs, source.quality)


def bins_advice(name: str, groups: pd.Index) -> str:
    """Empty unless nearly all the groups are numbers."""
    if groups.astype("str").str.fullmatch(NUMBER).mean() < 0.9:
        return ""
    return f" Cut its numbers into bands with --bins {name}=EDGE,EDGE (`bins` in a config)."


def _not_attributes(source: Source) -> set[str]:
    return {name.casefold() for name in (*NOT_ATTRIBUTES, *source.quality, source.clusters or "")}


def attribute_columns(
    table: UserTable, source: Source, optional: bool = False
) -> dict[str, pd.Series]:
    """The named attributes, or else every column that has no other use."""
    if (named := source.attributes) is not None:
        return {GROUP + n: table.groups(n) for n in named if table.has(n) or not optional}
    skipped = _not_attributes(source)
    columns = {name: table.groups(name) for name in table.frame if name.casefold() not in skipped}
    for name, values in columns.items():
        if values.nunique() > MAX_UNNAMED_GROUPS:
            raise FaceparityError(
                f"{table.path}: the column {name!r} has {values.nunique():,} values, too many for "
                "an attribute. List the columns to report on as `attributes`."
                + bins_advice(name.lower(), values.cat.categories)
            )
    return {GROUP + name.lower(): values for name, values in columns.items()}


def with_images(
    images: UserTable, pairs: UserTable | None, source: Source, optional: bool = False
) -> Dataset:
    names = images.image_names("image").astype("str")
    images.refuse_repeats("image", names)
    identity = (images.people("identity") if images.has("identity") else pd.Series()).astype("str")
    groups = attribute_columns(images, source, optional)
    frame = pd.DataFrame({"image": names, "identity": identity, **groups})
    if source.clusters:
        frame["cluster"] = images.text(source.clusters).factorize(sort=True)[0]
    if pairs is None:
        return Dataset(frame, sources=[images.path])
    table = labels_and_folds(pairs)
    for side, column in (("first", "image1"), ("second", "image2")):
        named = pairs.image_names(column).cat
        table[side] = pd.Index(names).get_indexer(named.categories)[named.codes]
        pairs.refuse(column, table[side] < 0, f"is not in {images.path}. Add it there.")
    if not images.has("identity") and pairs.has("id1", "id2"):
        people = (
            from_pairs(pairs, replace(source, attributes=[])).images.set_index("image").identity
        )
        frame["identity"] = names.map(people).fillna(names).astype("str")
    return Dataset(frame, table, [images.path, pairs.path])


def with_people(dataset: Dataset, people: UserTable, source: Source) -> Dataset:
    """Attributes by identity, which replace any of the same name."""
    images, identity = dataset.images, people.people("identity").astype("str")
    people.refuse_repeats("identity", identity)
    rows = pd.Index(identity).get_indexer(plain_spaces(images.identity.astype("str")))
    if (rows < 0).all():
        raise FaceparityError(
            f"{people.path} names none of the data set's people, such as "
            f"{images.identity.iloc[0]!r}. Use the same ids."
        )
    for name in source.attributes or ():
        if GROUP + name not in images and not people.has(name):
            raise FaceparityError(
                f"{people.path} has no column {name!r}. {suggest(name, people.frame)} Another "
                f"header can stand for it: --columns {name}=HEADER (`columns` in a config)."
            )
    columns = attribute_columns(people, source, optional=True)
    replaced = [side + name.removeprefix(GROUP) for name in columns for side in SIDES]
    return replace(
        dataset,
        images=images.assign(
            **{n: c.array.take(rows, allow_fill=True) for n, c in columns.items()}
        ),
        pairs=dataset.pairs.drop(columns=replaced, errors="ignore"),
        sources=[*dataset.sources, people.path],
    )


def from_pairs(pairs: UserTable, source: Source, optional: bool = False) -> Dataset:
    names = pairs.image_names("image1"), pairs.image_names("image2")
    people = (
        (pairs.people("id1"), pairs.people("id2")) if pairs.has("id1") or pairs.has("id2") else None
    )
    groups = side_attributes(pairs, source, optional)
    return from_sides([pairs.path], labels_and_folds(pairs), names, people, groups)


def labels_and_folds(pairs: UserTable) -> pd.DataFrame:
    """Those that the table has. Labels can follow from the two people."""
    frame = pd.DataFrame(index=pd.RangeIndex(len(pairs)))
    if pairs.has("label"):
        frame["label"] = pairs.labels("label")
    elif pairs.has("id1", "id2"):
        first, second = joint_codes((pairs.people("id1"), pairs.people("id2")))[0].reshape(2, -1)
        frame["label"] = first == second
    if pairs.has("fold"):
        frame["fold"] = pairs.folds(may_be_empty=partial(_span_folds, pairs))
    return frame


def _span_folds(pairs: UserTable, folds: Ints) -> bool:
    """Whether the pairs without a fold lie between two folds, as in the workflow's own files."""
    if pairs.has("id1", "id2"):
        sides = pairs.people("id1"), pairs.people("id2")
    elif pairs.has("image1", "image2"):
        sides = pairs.image_names("image1"), pairs.image_names("image2")
    else:
        return False
    codes, names = joint_codes(sides)
    units, has_fold = codes.reshape(2, -1), folds != NO_FOLD
    fold_of = np.full(len(names), NO_FOLD)
    fold_of[units[:, has_fold]] = folds[has_fold]
    left, right = fold_of[units[:, ~has_fold]]
    known = (left != NO_FOLD) & (right != NO_FOLD)
    return bool(known.any() and (left != right)[known].all())


def side_attributes(pairs: UserTable, source: Source, optional: bool) -> dict[str, Sides]:
    """An attribute is the columns `A1` and `A2`, or the column `A`. Only the first kind is taken
    unasked, unless it has bins."""
    attributes = source.attributes
    if attributes is None:
        stems = [name[:-1].lower() for name in pairs.frame if name.endswith("1")]
        attributes = [
            stem
            for stem in stems
            if pairs.has(stem + "2")
            and stem not in _not_attributes(source)
            and (pairs.edges(stem) or pairs.column(stem + "1").nunique() <= MAX_UNNAMED_GROUPS)
        ]
        attributes += [name.lower() for name in source.bins if pairs.has(name)]
    return {
        name: (pairs.groups(name + "1", name), pairs.groups(name + "2", name))
        if pairs.has(name + "1")
        else (pairs.groups(name),) * 2
        for name in attributes
        if pairs.has(name) or pairs.has(name + "1") or not optional
    }
