"""The generic formats: a table of images, a table of pairs, or a file of scores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.data import benchmarks as bfw
from faceparity.data.dataset import Dataset, Input, Source
from faceparity.data.pair_files import Sides, from_sides, joint_codes, open_pairs, with_quality
from faceparity.data.table_files import IMAGES, PAIRS, column_names, noting, open_table
from faceparity.data.user_tables import NUMBER, UserTable, plain_spaces
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, NO_FOLD, SCORE, SIDES

# The generic format: a table of images, a table of pairs, or both.

MAX_UNNAMED_GROUPS = 50
NOT_ATTRIBUTES = ("image", "identity", "index", "id")


def read_tables(source: Source) -> Dataset:
    if not (source.images or source.pairs):
        found: dict[str, Path] = {}
        for top in source.table_folders if source.has_own_root else [source.image_root]:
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
    if (named := source.plain_attributes) is not None:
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
        return Dataset(frame, files=[images.path])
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
    return Dataset(frame, table, files=[images.path, pairs.path])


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
    for name in source.plain_attributes or ():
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
        files=[*dataset.files, people.path],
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
    attributes = source.plain_attributes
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


# Pair files as matchers and other tools write them, recognised by their columns.

BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")


def score_columns(path: Input, columns: Mapping[str, str] = {}) -> list[str]:
    """The columns to audit when none is named: `score`, or all of BFW's own."""
    header = column_names(path, PAIRS.known_names(Source(columns=columns)))
    if header is None or "score" in map(str.lower, [*header, *columns]):
        return ["score"]
    found = [name for name in header if name in BFW_SCORES]
    if not found:
        raise FaceparityError(
            f"{path} has no column `score`; its header reads: {', '.join(filter(None, header))}. "
            "Name yours with --score or --columns score=HEADER, or give --embeddings."
        )
    return found


def read_scores(source: Source) -> Dataset:
    if source.pairs is None:
        raise FaceparityError("A data set of the format `scores` needs `pairs`.")
    pairs = open_pairs(source.pairs, source)
    described = open_table(source.images, IMAGES, source) if source.images else None
    images, people = None, described
    if pairs.has("p1", "p2", "att1"):
        dataset = bfw.from_table(pairs, source.plain_attributes)
    elif not (pairs.has("image1") or pairs.has("image2")):
        dataset = _without_images(pairs, source, optional=described is not None)
    elif described and described.has("image"):
        images, people = described, None
        dataset = with_images(described, pairs, source)
    else:
        dataset = from_pairs(pairs, source, optional=described is not None)
    if people:
        dataset = with_people(dataset, people, source)
    if source.clusters and "cluster" not in dataset.images:
        raise FaceparityError(
            f"The clusters {source.clusters!r} must be a column of a table of images. Give one."
        )
    dataset = with_quality(noting(dataset, [pairs, described]), images, pairs, source.quality)
    scores = {SCORE + name: pairs.scores(name) for name in source.scores}
    return replace(dataset, pairs=dataset.pairs.assign(**scores))


def _without_images(pairs: UserTable, source: Source, *, optional: bool) -> Dataset:
    """Each person stands in for their images. Without people, nothing links two pairs."""
    groups = side_attributes(pairs, source, optional)
    if pairs.has("id1") or pairs.has("id2"):
        people: Sides = pairs.people("id1"), pairs.people("id2")
        dataset = from_sides([pairs.path], labels_and_folds(pairs), people, people, groups)
        return replace(dataset, has_images=False)
    if optional:  # the table of people has nothing to attach to
        pairs.column("id1")
    rows = labels_and_folds(pairs).assign(first=np.int32(0), second=np.int32(0))
    sides = {
        prefix + name: side
        for name, both in groups.items()
        for prefix, side in zip(SIDES, both, strict=True)
    }
    images = pd.DataFrame({"image": ["unnamed"]}).assign(identity=pd.Series(dtype="str"))
    images = images.assign(**{f"group:{name}": pd.Series(dtype="str") for name in groups})
    return Dataset(images, rows.assign(**sides), files=[pairs.path], has_images=False)
