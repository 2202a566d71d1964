"""The generic formats, `table` and `scores`: tables of images, people, and pairs or scores."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from faceparity.arrays import Ints
from faceparity.data import table_files, user_tables
from faceparity.data.dataset import Dataset, Input, Source
from faceparity.data.table_files import GENUINE, IMPOSTOR, NUMBER
from faceparity.data.user_tables import IMAGES, PAIRS, UserTable, label_words, open_table, read_from
from faceparity.errors import FaceparityError, suggest
from faceparity.files import IMAGE_ENDINGS
from faceparity.metrics.pairs import GROUP, NO_FOLD, QUALITY, SCORE, SIDES

MAX_UNNAMED_GROUPS = 50
NOT_ATTRIBUTES = ("image", "identity", "index", "id")
BFW_SCORES = ("vgg16", "resnet50", "senet50", "sphereface")
BFW_ATTRIBUTES = {"intersection": "att", "ethnicity": "e", "gender": "g"}
BOB_SIDES = ("bio_ref_", "probe_")
BOB_BOOKKEEPING = ("key", "template_id", "reference_id", "path", "id", "attack_type")
COLUMN_FILES = {4: ["id1", "id2", "probe", "score"], 5: ["id1", "model", "id2", "probe", "score"]}
SAMPLE_ROWS = 10_000
ATTACK = re.compile(r"(probe_|bio_ref_)?(attack[_ ]type|is_attack|is_spoof)", re.I)
NO_ATTACK = {
    *user_tables.NOT_A_NUMBER,
    "none",
    "-",
    "0",
    "0.0",
    "false",
    "no",
    "real",
    "live",
    "licit",
}
NO_ATTACK |= {"genuine", "impostor", "bonafide", "bona fide", "bona-fide", "bona_fide"}

Sides = tuple[pd.Series, pd.Series]
Groups = dict[str, Sides]


def read_tables(source: Source) -> Dataset:
    """Tables that name their images: by default images.csv and pairs.csv."""
    if not (source.images or source.pairs):
        tops = source.table_folders if source.has_own_root else [source.image_root]
        images, pairs = (
            next((top / name for top in tops if (top / name).exists()), None)
            for name in ("images.csv", "pairs.csv")
        )
        source = replace(source, images=images, pairs=pairs)
    return _read(source, needs_images=True)


def read_scores(source: Source) -> Dataset:
    """A pair file as matchers and other tools write one, recognised by its columns."""
    if source.pairs is None:
        raise FaceparityError("A data set of the format `scores` needs `pairs`.")
    return _read(source, needs_images=False)


def _read(source: Source, *, needs_images: bool) -> Dataset:
    pairs = _open_pairs(source.pairs, source) if source.pairs else None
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
        dataset = _from_pairs(pairs, _side_attributes(pairs, source, optional=optional))
    else:
        raise FaceparityError(f"{source.root}: name the data set's `images` or `pairs` table.")
    if described and not images:
        dataset = with_people(dataset, described, source)
    if source.clusters and "cluster" not in dataset.images:
        raise FaceparityError(
            f"The clusters {source.clusters!r} must be a column of a table of images. Give one."
        )
    dataset = with_quality(read_from(dataset, pairs, described), images, pairs, source)
    scores = {SCORE + name: pairs.scores(name) for name in source.scores} if pairs else {}
    return replace(dataset, pairs=dataset.pairs.assign(**scores))


def score_columns(path: Input, columns: Mapping[str, str] = {}) -> list[str]:
    """The columns to audit when none is named: `score`, or all of BFW's own."""
    header = table_files.column_names(path, PAIRS.known_names(Source(columns=columns)))
    if header is None or "score" in map(str.lower, [*header, *columns]):
        return ["score"]
    scores = [name for name in header if name in BFW_SCORES]
    if not scores:
        raise FaceparityError(
            f"{path} has no column `score`; its header reads: {', '.join(filter(None, header))}. "
            "Name yours with --score or --columns score=HEADER, or give --embeddings."
        )
    return scores


def _from_images(images: UserTable, pairs: UserTable | None, source: Source) -> Dataset:
    names = images.image_names("image").astype("str")
    images.refuse_repeats("image", names)
    identity = (images.people("identity") if images.has("identity") else pd.Series()).astype("str")
    groups = _attribute_columns(images, source, optional=source.people is not None)
    frame = pd.DataFrame({"image": names, "identity": identity, **groups})
    if source.clusters:
        frame["cluster"] = images.text(source.clusters).factorize(sort=True)[0]
    if pairs is None:
        return Dataset(frame)
    table = _labels_and_folds(pairs)
    for side, column in (("first", "image1"), ("second", "image2")):
        named = pairs.image_names(column).cat
        table[side] = pd.Index(names).get_indexer(named.categories)[named.codes]
        pairs.refuse(column, table[side] < 0, f"is not in {images.path}. Add it there.")
    if not images.has("identity") and pairs.has("id1", "id2"):
        people = _from_pairs(pairs, {}).images.set_index("image").identity
        frame["identity"] = names.map(people).fillna(names).astype("str")
    return Dataset(frame, table)


def _from_pairs(pairs: UserTable, groups: Groups) -> Dataset:
    names = _sides(pairs.image_names, "image")
    people = _sides(pairs.people, "id") if pairs.has_a_side("id") else None
    return from_sides(pairs.path, _labels_and_folds(pairs), names, people, groups)


def _without_images(pairs: UserTable, source: Source, *, optional: bool) -> Dataset:
    """Each person stands in for their images. Without people, nothing links two pairs."""
    groups = _side_attributes(pairs, source, optional=optional)
    if pairs.has_a_side("id") or optional:  # a table of people needs ids to attach to
        people = _sides(pairs.people, "id")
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
    pairs = pd.DataFrame({"label": table.labels()})
    if table.has("fold"):
        pairs["fold"] = table.folds()
    names, people = _sides(table.image_names, "p"), _sides(table.people, "id")
    groups = {a: _sides(table.groups, stem, a) for a, stem in (BFW_ATTRIBUTES | named).items()}
    return from_sides(table.path, pairs, names, people, groups)


def from_sides(
    path: Input, pairs: pd.DataFrame, names: Sides, people: Sides | None, groups: Groups
) -> Dataset:
    """A data set from a pair list that describes the images on its two sides.

    Pairs keep the groups they were given. An image has the group that its pairs agree on.
    """
    rows, distinct = _joint_codes(names)
    pairs = pairs.assign(first=rows[0], second=rows[1])
    images = pd.DataFrame({"image": distinct}).assign(identity=pd.Series(dtype="str"))

    def per_image(sides: Sides) -> tuple[pd.Series, pd.Series]:
        codes, values = _joint_codes(sides)
        one = np.full(len(images), -1, np.int32)
        known = codes >= 0
        one[rows[known]] = codes[known]
        disputed = np.zeros(len(images), bool)
        disputed[rows[known & (one[rows] != codes)]] = True
        return pd.Series(pd.Categorical.from_codes(one, values)), pd.Series(disputed)

    if people:
        identity, disputed = per_image(people)
        if disputed.any():
            raise FaceparityError(
                f"{path}: the image {images.image[disputed].iloc[0]!r} is given two identities. "
                "Correct its rows."
            )
        images["identity"] = identity.astype("str")
    for attribute, sides in groups.items():
        group, disputed = per_image(sides)
        images[GROUP + attribute] = group.mask(disputed)
        for prefix, side in zip(SIDES, sides, strict=True):
            pairs[prefix + attribute] = side.astype("category")
    return Dataset(images, pairs)


def _joint_codes(sides: Sides) -> tuple[Ints, pd.Index]:
    """A row for each side, of places among both sides' sorted values; -1 where one is missing."""
    first, second = (side.astype("category").cat for side in sides)
    values = first.categories.astype("str").union(second.categories.astype("str")).sort_values()
    codes = [
        np.r_[values.get_indexer(side.categories), -1].astype(np.int32)[side.codes]
        for side in (first, second)
    ]
    return np.stack(codes), values


def _sides(read: Callable[..., pd.Series], stem: str, *more: str) -> Sides:
    return read(stem + "1", *more), read(stem + "2", *more)


def _labels_and_folds(pairs: UserTable) -> pd.DataFrame:
    """Those that the table has. Labels can follow from the two people."""
    frame = pd.DataFrame(index=pd.RangeIndex(len(pairs)))
    if pairs.has("label"):
        frame["label"] = pairs.labels()
    elif pairs.has("id1", "id2"):
        first, second = _joint_codes(_sides(pairs.people, "id"))[0]
        frame["label"] = first == second
    if pairs.has("fold"):
        frame["fold"] = pairs.folds(may_be_empty=partial(_span_folds, pairs))
    return frame


def _span_folds(pairs: UserTable, folds: Ints) -> bool:
    """Whether the pairs without a fold lie between two folds, as in the workflow's own files."""
    if pairs.has("id1", "id2"):
        units, names = _joint_codes(_sides(pairs.people, "id"))
    elif pairs.has("image1", "image2"):
        units, names = _joint_codes(_sides(pairs.image_names, "image"))
    else:
        return False
    has_fold = folds != NO_FOLD
    fold_of = np.full(len(names), NO_FOLD)
    fold_of[units[:, has_fold]] = folds[has_fold]
    left, right = fold_of[units[:, ~has_fold]]
    known = (left != NO_FOLD) & (right != NO_FOLD)
    return bool(known.any() and (left != right)[known].all())


def _not_attributes(source: Source) -> set[str]:
    return {name.casefold() for name in (*NOT_ATTRIBUTES, *source.quality, source.clusters or "")}


def _attribute_columns(table: UserTable, source: Source, *, optional: bool) -> dict[str, pd.Series]:
    """The named attributes, or else every column that has no other use."""
    named = source.plain_attributes
    if named is not None:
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


def _side_attributes(pairs: UserTable, source: Source, *, optional: bool) -> Groups:
    """An attribute is the columns `A1` and `A2`, or the column `A`. Only the first kind is taken
    unasked, unless it has bins."""
    attributes = source.plain_attributes
    if attributes is None:
        stems = [name[:-1].lower() for name in pairs.frame if name.endswith("1")]
        attributes = [
            stem
            for stem in stems
            if pairs.has(stem + "2") and stem not in _not_attributes(source)
            if pairs.bins.get(stem) or pairs.column(stem + "1").nunique() <= MAX_UNNAMED_GROUPS
        ]
        attributes += [name.lower() for name in source.bins if pairs.has(name)]
    groups = {}
    for name in attributes:
        if pairs.has(name + "1"):
            groups[name] = _sides(pairs.groups, name, name)
        elif pairs.has(name) or not optional:
            groups[name] = (pairs.groups(name),) * 2
    return groups


def bins_advice(name: str, groups: pd.Index) -> str:
    """Empty unless nearly all the groups are numbers."""
    if groups.astype("str").str.fullmatch(NUMBER).mean() < 0.9:
        return ""
    return f" Cut its numbers into bands with --bins {name}=EDGE,EDGE (`bins` in a config)."


def with_people(dataset: Dataset, people: UserTable, source: Source) -> Dataset:
    """With attributes by identity, which replace any of the same name."""
    images, identity = dataset.images, people.people("identity").astype("str")
    people.refuse_repeats("identity", identity)
    rows = pd.Index(identity).get_indexer(user_tables.plain_spaces(images.identity.astype("str")))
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
    columns = _attribute_columns(people, source, optional=True)
    groups = {name: column.array.take(rows, allow_fill=True) for name, column in columns.items()}
    replaced = [side + name.removeprefix(GROUP) for name in columns for side in SIDES]
    pairs = dataset.pairs.drop(columns=replaced, errors="ignore")
    return replace(dataset, images=images.assign(**groups), pairs=pairs)


def with_quality(
    dataset: Dataset, images: UserTable | None, pairs: UserTable | None, source: Source
) -> Dataset:
    """A pair's quality is the lower of its two images' values, and unknown if either is. An
    image's value stays with the images, since the pairs may be yet to be drawn."""
    of_images, of_pairs = {}, {}
    for name in source.quality:
        if images and images.has(name):
            of_images[QUALITY + name] = images.measurements(name)
        elif pairs and pairs.has_a_side(name):
            sides = pairs.measurements(name + "1"), pairs.measurements(name + "2")
            of_pairs[QUALITY + name] = np.minimum(*sides)
        elif pairs and pairs.has(name):
            of_pairs[QUALITY + name] = pairs.measurements(name)
    return replace(
        dataset, images=dataset.images.assign(**of_images), pairs=dataset.pairs.assign(**of_pairs)
    )


def _open_pairs(path: Input, source: Source) -> UserTable:
    """One table of pairs: named if it has no header, with its impostors, and without attacks."""
    pairs = open_table(path, PAIRS, source)
    other = source.impostors
    if other is None:
        return _from_bob(_without_attacks(_named(pairs)))
    impostors = open_table(other, PAIRS, source)
    if isinstance(path, Path) and isinstance(other, Path) and path.samefile(other):
        raise FaceparityError(f"{path} is given as both the genuine and the impostor pairs.")
    pairs = _named(pairs, impostors if impostors.has_header else None, only_genuine=True)
    impostors = _named(impostors, pairs)
    return _from_bob(_joined(_without_attacks(pairs), _without_attacks(impostors)))


def _named(
    table: UserTable, like: UserTable | None = None, *, only_genuine: bool = False
) -> UserTable:
    """A file without a header has the columns of the one it is `like`, or is known by its shape."""
    if table.has_header or table.renamed:
        return table
    sample = table.frame.iloc[:: 1 + len(table) // SAMPLE_ROWS].astype("str")
    columns = [sample[name].str.strip() for name in sample]
    if like is not None and like.frame.shape[1] == len(columns):
        names = list(like.frame)
    else:
        names = _usual_names(columns, only_genuine=only_genuine)
    warnings = list(table.warnings)
    if unused := [name for name in names if name.isdigit()]:
        warnings.append(
            f"{table.path} has no header, and column {', '.join(unused)} is not used. Name "
            "columns by their places, as in --columns id1=1,id2=2,score=3."
        )
    if len(columns) == 1 and columns[0].str.contains(",", regex=False).any():
        warnings.append(f"{table.path}: its commas are read as decimal marks, not as separators.")
    return replace(table, frame=table.frame.set_axis(names, axis=1), warnings=warnings)


def _usual_names(columns: list[pd.Series], *, only_genuine: bool) -> list[str]:
    """A column that cannot be told keeps its place as its name."""
    width = len(columns)
    if width == 1:
        return ["score"]
    labels = [p for p in range(width) if label_words(columns[p]).isin(GENUINE + IMPOSTOR).all()]
    numeric = [p for p in range(width) if columns[p].str.fullmatch(NUMBER).mean() >= 0.5]
    if width in COLUMN_FILES and width - 1 in numeric:
        same = columns[0] == columns[COLUMN_FILES[width].index("id2")]
        are_people = same.any() and not columns[0].str.lower().str.endswith(IMAGE_ENDINGS).any()
        if same.all() if only_genuine else are_people or not labels:
            return COLUMN_FILES[width]

    names = [str(place + 1) for place in range(width)]
    numeric = [place for place in numeric if place not in labels]
    fractional = [place for place in numeric if columns[place].str.contains("[.,]").any()]
    # Whole numbers before the last column, or as one of two beside a label, are ids.
    ends_on_score = width - 1 in numeric and not (width == 3 and labels)
    if ends_on_score or fractional:
        names[width - 1 if ends_on_score else fractional[-1]] = "score"
    if labels:
        names[labels[-1]] = "label"
    sides = [place for place in range(width) if names[place].isdigit() and place not in fractional]
    if len(sides) == 2:
        genuine = label_words(columns[labels[-1]]).isin(GENUINE) if labels else only_genuine
        same = columns[sides[0]] == columns[sides[1]]
        stem = "id" if same.any() and (same == genuine).all() else "image"
        names[sides[0]], names[sides[1]] = stem + "1", stem + "2"
    return names


def _joined(genuine: UserTable, impostors: UserTable) -> UserTable:
    """The genuine pairs and then the impostors, with the columns that both have."""
    table_files.limit_rows(impostors.path, len(genuine) + len(impostors))
    warnings = [*genuine.warnings, *impostors.warnings]
    for kind, table, other in (("genuine", genuine, impostors), ("impostor", impostors, genuine)):
        if table.has("label"):
            wrong = table.labels() != (table is genuine)
            table.refuse("label", wrong, f"is in the file of {kind} pairs. Move the row.")
        unshared = [name for name in table.frame if not other.has(name) and name.lower() != "label"]
        if "score" in map(str.lower, unshared):
            other.column("score")  # raises
        if unshared:
            warnings.append(f"Only {table.path} has {', '.join(unshared)}, so that is not used.")
    columns = {
        name: _stacked([genuine.column(name), impostors.column(name)])
        for name in genuine.frame
        if impostors.has(name) and name.lower() != "label"
    }
    is_genuine = np.arange(len(genuine) + len(impostors)) < len(genuine)
    columns["label"] = pd.Categorical.from_codes(is_genuine.astype(np.int8), ["0", "1"])
    lines = genuine.frame.index.append(impostors.frame.index)
    return replace(
        genuine,
        frame=pd.DataFrame(columns, copy=False).set_axis(lines),
        warnings=warnings,
        renamed={*genuine.renamed, *impostors.renamed},
        continued=(len(genuine), impostors.path),
    )


def _stacked(parts: list[pd.Series]) -> pd.Series:
    if parts[0].dtype.name != parts[1].dtype.name:
        parts = [part.astype("str") for part in parts]
    elif isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _without_attacks(pairs: UserTable) -> UserTable:
    """A presentation attack has the id of the person it imitates, but is no genuine pair."""
    for name in filter(ATTACK.fullmatch, pairs.frame):
        kinds = pairs.coded(name, lambda words: words.str.lower(), required=False)
        harmless = [*NO_ATTACK, *map(str.lower, pairs.missing)]
        attacks = (kinds.notna() & ~kinds.isin(harmless)).to_numpy()
        if attacks.all():
            raise FaceparityError(
                f"{pairs.path}: by its column {name!r}, every row is a presentation attack. Give "
                "ordinary genuine and impostor pairs, with that column empty."
            )
        if attacks.any():
            warning = (
                f"{pairs.path}: {attacks.sum():,} rows are presentation attacks by their "
                f"{name}, such as {kinds[attacks].iloc[0]!r}, and are left out."
            )
            frame = table_files.without_lines(pairs.frame, pairs.frame.index[attacks])
            pairs = replace(pairs, frame=frame, warnings=[*pairs.warnings, warning])
    return pairs


def _from_bob(pairs: UserTable) -> UserTable:
    """`bio_ref_A` and `probe_A` become `A1` and `A2`."""
    if pairs.has("image1") or not pairs.has(*user_tables.BOB_PEOPLE):
        return pairs
    names = {}
    for column in map(str.lower, pairs.frame):
        stem = column.removeprefix("probe_")
        if pairs.has(*(prefix + stem for prefix in BOB_SIDES)) and stem not in BOB_BOOKKEEPING:
            for side, prefix in enumerate(BOB_SIDES, 1):
                names[prefix + stem] = f"{stem.replace('subject_id', 'id')}{side}"
    return replace(pairs, frame=pairs.frame.rename(columns=lambda n: names.get(n.lower(), n)))
