"""The generic formats, `table` and `scores`: tables of images, people, and pairs or scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.data import user_tables
from faceparity.data.dataset import SIDE, Dataset, Input, Source
from faceparity.data.names import as_listed, some, spelling
from faceparity.data.pair_files import FRACTION, is_bookkeeping, open_pairs
from faceparity.data.people import agreed, doubted, with_people, with_reviews
from faceparity.data.user_tables import IMAGES, PAIRS, Sides, UserTable, open_table, read_from
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, NO_FOLD, QUALITY, SCORE, SIDES

BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")
BFW_ATTRIBUTES = {"intersection": "att", "ethnicity": "e", "gender": "g"}
BETWEEN = "--between (`between` in a config)"

Groups = dict[str, Sides]


def read_tables(source: Source) -> Dataset:
    """Tables that name their images: by default images.csv and pairs.csv."""
    if not (source.images or source.pairs):
        tops = source.table_folders if source.has_own_root else [source.image_root]
        images = next((file for top in tops if (file := top / "images.csv").exists()), None)
        pairs = next((file for top in tops if (file := top / "pairs.csv").exists()), None)
        source = replace(source, images=images, pairs=pairs)
    return _read(source, needs_images=True)


def read_scores(source: Source) -> Dataset:
    """A pair file as matchers and other tools write one, recognised by its columns."""
    if source.pairs is None:
        raise FaceparityError("A data set of the format `scores` needs `pairs`.")
    return _read(source, needs_images=False)


def _read(source: Source, *, needs_images: bool) -> Dataset:
    if source.pairs and source.between:
        raise FaceparityError(f"{BETWEEN} and {source.pairs} both choose the pairs. Leave out one.")
    pairs, attacks = open_pairs(source.pairs, source) if source.pairs else (None, 0)
    described = open_table(source.images, IMAGES, source) if source.images else None
    # An attribute that a table of people may supply is checked once that has been read.
    optional = bool(described or source.people)
    images = None
    if pairs and not needs_images and pairs.has("p1", "p2", "att1"):
        dataset = from_bfw_datatable(pairs, source)
    elif pairs and not needs_images and not pairs.has_a_side("image"):
        dataset = _without_images(pairs, source, optional=optional)
    elif described and (needs_images or described.has("image")):
        images = described
        dataset = _from_images(images, pairs, source)
    elif pairs:
        dataset = _from_pairs(pairs, "image", _side_attributes(pairs, source, optional=optional))
    else:
        raise FaceparityError(f"{source.root}: name the data set's `images` or `pairs` table.")
    dataset = with_quality(read_from(dataset, pairs, images), images, pairs, source)
    if described and not images:  # a merged person has the groups of the name that stays
        dataset = with_people(with_reviews(dataset, source), described, source)
    if source.clusters and "cluster" not in dataset.images:
        raise FaceparityError(f"The clusters {source.clusters!r} need a table of images. Give one.")
    scores = {SCORE + name: pairs.scores(name) for name in source.scores} if pairs else {}
    return replace(dataset, pairs=dataset.pairs.assign(**scores), attacks=attacks)


def score_columns(path: Input, columns: Mapping[str, str] = {}) -> list[str]:
    """The columns to audit when none is named: `score`, or all of BFW's own."""
    header = user_tables.column_names(path, PAIRS, Source(columns=columns))
    if header is None or "score" in map(str.lower, [*header, *columns]):
        return ["score"]
    scores = [name for name in header if name in BFW_SCORES]
    if not scores:
        problem = f"has no column `score`; its header reads: {', '.join(filter(None, header))}"
        remedy = "Name yours with --score or --columns score=HEADER, or give --embeddings."
        raise FaceparityError(f"{path} {problem}. {remedy}")
    return scores


def _from_images(table: UserTable, pairs: UserTable | None, source: Source) -> Dataset:
    """The pair file adds what the table of images lacks: people, or further attributes."""
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    identity = (table.people("identity") if table.has("identity") else pd.Series()).astype("str")
    further = _side_attributes(pairs, source, optional=True, images=table) if pairs else {}
    groups = user_tables.attribute_columns(table, source, optional=bool(source.people or further))
    images = pd.DataFrame({"image": names, "identity": identity, **groups})
    if source.clusters:
        images["cluster"] = table.text(source.clusters).factorize(sort=True)[0]
    if source.between:
        images[SIDE] = _side_of_images(table, source.between)
        images = images.assign(**{name: _on_both_sides(images, name, table) for name in groups})
    if pairs is None:
        return Dataset(images)

    rows = np.empty((2, len(pairs)), np.int32)
    for side, column in enumerate(("image1", "image2")):
        named = pairs.image_names(column).cat
        listed, warnings = as_listed(pd.Series(named.categories), names, f"{pairs.path}, {column}")
        pairs.warnings.extend(warnings)
        rows[side] = pd.Index(names).get_indexer(listed)[named.codes]
        pairs.refuse(column, rows[side] < 0, f"is not in {table.path}. Add it there.")
        for name, of_images in groups.items():
            if pairs.has(own := f"{name.removeprefix(GROUP)}{side + 1}"):
                table.overrule(pairs.coded(own, required=False), of_images.array[rows[side]], name)
    people = pairs.sides(pairs.people, "id") if pairs.has("id1", "id2") else None
    if people and not table.has("identity"):
        images["identity"] = _identities(pairs.path, names, rows, people).fillna(names)
    dataset = _with_pairs(images, _labels_and_folds(pairs), rows, further)
    if not (people and table.has("identity")):
        return dataset
    # The ids in the pairs must go one to one with the identities.
    ids, disputed = _per_image(len(images), rows, people)
    both = pd.DataFrame({"id": ids, "identity": images.identity}).dropna().drop_duplicates()
    shared = both.duplicated("id", keep=False) | both.duplicated("identity", keep=False)
    unclear = some(names[disputed | shared.reindex(images.index, fill_value=False)])
    doubt = f"the pairs' id1 and id2 disagree with the table of images on who is in {unclear}"
    remedy = "correct one of the files, or remove those two columns"
    return doubted(dataset, f"{doubt}: {remedy}") if unclear else dataset


def _side_of_images(table: UserTable, between: Mapping[str, Sequence[str]]) -> Ints:
    """1 for an image of the first kind, 2 for one of the second, and 0 for any other."""
    (column, kinds), *others = between.items()
    if others or len(kinds) != 2 or spelling(kinds[0]) == spelling(kinds[1]):
        raise FaceparityError(f"{BETWEEN} takes a column and two of its values: kind=photo,selfie.")
    values = table.coded(column, lambda cells: cells.map(spelling), required=False)
    side = np.zeros(len(table), np.int8)
    for number, kind in enumerate(kinds, 1):
        side[values == spelling(kind)] = number
        if number not in side:
            hint = suggest(kind, values.cat.categories[:20])
            raise FaceparityError(f"{table.path}: no image has the {column} {kind!r}. {hint}")
    if spare := (side == 0).sum():
        unused = some(values[side == 0].astype("str").fillna("").unique())
        table.warn(f"{spare:,} images are in no pair, as their {column} is another: {unused}.")
    return side


def _on_both_sides(images: pd.DataFrame, column: str, table: UserTable) -> pd.Series:
    """Where only one kind of image has groups, the other takes any that its owner's agree on."""
    groups = images[column].where(images[SIDE] > 0)
    labelled = images[SIDE][groups.notna()].unique()
    if len(labelled) != 1:
        return images[column]
    attribute = column.removeprefix(GROUP)
    table.warn(f"only one kind of image has {attribute}, so the other takes its owner's.")
    by_person = groups.groupby(images.identity)
    owners = by_person.transform("first").where(by_person.transform("nunique") == 1)
    return groups.where(images[SIDE] == labelled[0], owners)


def _from_pairs(pairs: UserTable, stem: str, groups: Groups) -> Dataset:
    """With the images that the columns `stem1` and `stem2` name."""
    names = pairs.sides(pairs.image_names, stem)
    people = pairs.sides(pairs.people, "id") if pairs.has_a_side("id") else None
    return from_sides(pairs.path, _labels_and_folds(pairs), names, people, groups)


def _without_images(pairs: UserTable, source: Source, *, optional: bool) -> Dataset:
    """Each person stands in for their images. Without people, nothing links two pairs."""
    groups = _side_attributes(pairs, source, optional=optional)
    if pairs.has_a_side("id") or optional:  # a table of people needs ids to attach to
        people = pairs.sides(pairs.people, "id")
        dataset = from_sides(pairs.path, _labels_and_folds(pairs), people, people, groups)
        return replace(dataset, has_images=False)
    rows = _labels_and_folds(pairs).assign(first=np.int32(0), second=np.int32(0))
    images = pd.DataFrame({"image": ["unnamed"]}).assign(identity=pd.Series(dtype="str"))
    for attribute, sides in groups.items():
        images[GROUP + attribute] = pd.Series(dtype="str")
        for prefix, side in zip(SIDES, sides, strict=True):
            rows[prefix + attribute] = side
    return Dataset(images, rows, has_images=False)


def from_bfw_datatable(table: UserTable, source: Source) -> Dataset:
    """An attribute may also be asked for by its columns' own name, such as `e`."""
    named = {name: name for name in source.plain_attributes or () if table.has(name + "1")}
    for required in ("label", "id1"):
        table.column(required)  # raises if it is not there
    groups = {a: table.sides(table.groups, stem, a) for a, stem in (BFW_ATTRIBUTES | named).items()}
    return _from_pairs(table, "p", groups)


def from_sides(
    path: Input, pairs: pd.DataFrame, names: Sides, people: Sides | None, groups: Groups
) -> Dataset:
    """A data set from a pair list that describes the images on its two sides."""
    rows, distinct = _joint_codes(names)
    images = pd.DataFrame({"image": distinct}).assign(identity=pd.Series(dtype="str"))
    if people:
        images["identity"] = _identities(path, images.image, rows, people)
    return _with_pairs(images, pairs, rows, groups)


def _identities(path: Input, names: pd.Series, rows: Ints, people: Sides) -> pd.Series:
    identity, disputed = _per_image(len(names), rows, people)
    if disputed.any():
        image = np.flatnonzero(disputed)[0]
        given = pd.concat(side[of == image] for side, of in zip(people, rows, strict=True))
        problem = f"the image {names[image]!r} is given two identities, {some(given.unique())}"
        raise FaceparityError(f"{path}: {problem}. Correct its rows.")
    return identity.astype("str")


def _with_pairs(images: pd.DataFrame, pairs: pd.DataFrame, rows: Ints, groups: Groups) -> Dataset:
    """Pairs keep the groups they were given. An image has the group that its pairs agree on."""
    pairs = pairs.assign(first=rows[0], second=rows[1])
    for attribute, sides in groups.items():
        group, disputed = _per_image(len(images), rows, sides)
        images[GROUP + attribute] = group.mask(disputed)
        for prefix, side in zip(SIDES, sides, strict=True):
            pairs[prefix + attribute] = side.astype("category")
    return Dataset(images, pairs)


def _per_image(count: int, rows: Ints, sides: Sides) -> tuple[pd.Series, pd.Series]:
    """A value that the pairs give each image, and whether they also give it another."""
    codes, values = _joint_codes(sides)
    one, disputed = agreed(count, rows, codes)
    return pd.Series(pd.Categorical.from_codes(one, values)), pd.Series(disputed)


def _joint_codes(sides: Sides) -> tuple[Ints, pd.Index]:
    """A row for each side, of places among both sides' sorted values; -1 where one is missing."""
    both = [side.astype("category").cat for side in sides]
    values = both[0].categories.astype("str").union(both[1].categories.astype("str")).sort_values()
    codes = [np.r_[values.get_indexer(c.categories), -1].astype(np.int32)[c.codes] for c in both]
    return np.stack(codes), values


def _labels_and_folds(pairs: UserTable) -> pd.DataFrame:
    """Those that the table has."""
    frame = pd.DataFrame(index=pd.RangeIndex(len(pairs)))
    if pairs.has("label"):
        frame["label"] = pairs.labels()
    if pairs.has("fold"):
        frame["fold"] = folds = pairs.whole_numbers("fold", NO_FOLD)
        if (folds == NO_FOLD).any() and not _span_folds(pairs, folds):
            problem = "is empty. Fill it in, or remove the column to have folds made."
            pairs.refuse("fold", folds == NO_FOLD, problem)
    return frame


def _span_folds(pairs: UserTable, folds: Ints) -> bool:
    """Whether the pairs without a fold lie between two folds, as in the workflow's own files."""
    if pairs.has("id1", "id2"):
        units, names = _joint_codes(pairs.sides(pairs.people, "id"))
    elif pairs.has("image1", "image2"):
        units, names = _joint_codes(pairs.sides(pairs.image_names, "image"))
    else:
        return False
    fold_of, _ = agreed(len(names), units, (folds, folds))
    left, right = fold_of[units[:, folds == NO_FOLD]]
    known = (left != NO_FOLD) & (right != NO_FOLD)
    return bool(known.any() and (left != right)[known].all())


def _side_attributes(
    pairs: UserTable, source: Source, *, optional: bool, images: UserTable | None = None
) -> Groups:
    """An attribute is the columns `A1` and `A2`, or the column `A`, unless the images have it."""
    attributes = source.plain_attributes
    if attributes is None:
        attributes = _unasked_attributes(pairs, source, images)
    groups = {}
    for name in attributes:
        if images and images.has(name):
            continue
        if pairs.has(name + "1"):
            groups[name] = pairs.sides(pairs.groups, name, name)
        elif pairs.has(name) or not optional:
            groups[name] = (pairs.groups(name),) * 2
    return groups


def _unasked_attributes(pairs: UserTable, source: Source, images: UserTable | None) -> list[str]:
    """Those with bins, and those with groups on both sides. Any other spare column is reported."""
    taken = user_tables.not_attributes(source) | {name.casefold() for name in source.scores}
    taken |= {name.casefold() for name in images.frame} if images else set()
    spare = [name.lower() for name in pairs.frame if not is_bookkeeping(name)]
    spare = [name for name in spare if not {name, re.sub("[12]$", "", name)} & taken]
    stems = [name[:-1] for name in spare if name.endswith("1") and name[:-1] + "2" in spare]
    attributes = [stem for stem in stems if stem in pairs.bins or _holds_groups(pairs, stem + "1")]
    attributes += [name for name in pairs.bins if pairs.has(name)]
    used = {name + side for name in attributes for side in ("", "1", "2")}
    if unused := [name for name in spare if name not in used]:
        remedy = "To report by one, name it with --attributes (`attributes` in a config)."
        pairs.warn(f"these columns are not used: {', '.join(map(repr, unused))}. {remedy}")
    return attributes


def _holds_groups(pairs: UserTable, column: str) -> bool:
    """Many values may instead be measurements, or further names for the people or images."""
    cells = pairs.column(column)
    values = (cells.astype("str") if cells.dtype == object else cells).drop_duplicates()
    if len(values) <= user_tables.MAX_UNNAMED_GROUPS:
        return True
    units = [pairs.column(name).nunique() for name in ("id1", "image1") if pairs.has(name)]
    is_few = len(values) < min([*units, user_tables.MAX_GROUPS + 1])
    return is_few and values.astype("str").str.fullmatch(FRACTION).mean() <= 0.5


def with_quality(
    dataset: Dataset, images: UserTable | None, pairs: UserTable | None, source: Source
) -> Dataset:
    """A pair's quality is the lower of its two images' values, and unknown if either is. An
    image's value stays with the images, since the pairs may be yet to be drawn."""
    of_images, of_pairs = dataset.images.copy(deep=False), dataset.pairs.copy(deep=False)
    for name in source.quality:
        if images and images.has(name):
            of_images[QUALITY + name] = images.measurements(name)
        elif pairs and (pairs.has_a_side(name) or pairs.has(name)):
            columns = (name + "1", name + "2") if pairs.has_a_side(name) else (name,)
            of_pairs[QUALITY + name] = np.min([*map(pairs.measurements, columns)], axis=0)
    return replace(dataset, images=of_images, pairs=of_pairs)
