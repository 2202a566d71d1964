"""Users' files of pairs or scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from faceparity.arrays import Ints
from faceparity.data.dataset import Dataset, Input, Source
from faceparity.data.table_files import PAIRS, limit_rows, open_table
from faceparity.data.user_tables import GENUINE, IMPOSTOR, NOT_A_NUMBER, NUMBER, UserTable
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS
from faceparity.metrics.pairs import GROUP, QUALITY, SIDES

# Build a data set from a pair list that describes the images on its two sides.

Sides = tuple[pd.Series, pd.Series]


def joint_codes(sides: Sides) -> tuple[Ints, pd.Index]:
    """Both sides in turn, as places among their sorted values; -1 where one is missing."""
    coded = [side.astype("category").cat for side in sides]
    values = (
        coded[0].categories.astype("str").union(coded[1].categories.astype("str")).sort_values()
    )
    places = (np.r_[values.get_indexer(side.categories), -1].astype(np.int32) for side in coded)
    return np.concatenate(
        [place[side.codes] for place, side in zip(places, coded, strict=True)]
    ), values


def from_sides(
    files: Sequence[Input],
    pairs: pd.DataFrame,
    names: Sides,
    identities: Sides | None,
    groups: Mapping[str, Sides],
) -> Dataset:
    """Pairs keep the groups they were given. An image has the group that its pairs agree on."""
    rows, distinct = joint_codes(names)
    pairs = pairs.assign(first=rows[: len(pairs)], second=rows[len(pairs) :])
    images = pd.DataFrame({"image": distinct}).assign(identity=pd.Series(dtype="str"))

    def per_image(sides: Sides) -> tuple[pd.Series, pd.Series]:
        codes, values = joint_codes(sides)
        one = np.full(len(images), -1, np.int32)
        known = codes >= 0
        one[rows[known]] = codes[known]
        disputed = np.zeros(len(images), bool)
        disputed[rows[known & (one[rows] != codes)]] = True
        return pd.Series(pd.Categorical.from_codes(one, values)), pd.Series(disputed)

    if identities:
        identity, disputed = per_image(identities)
        if disputed.any():
            raise FaceparityError(
                f"{files[0]}: the image {images.image[disputed].iloc[0]!r} is given two "
                "identities. Correct its rows."
            )
        images["identity"] = identity.astype("str")
    for attribute, sides in groups.items():
        group, disputed = per_image(sides)
        images[GROUP + attribute] = group.mask(disputed)
        for prefix, side in zip(SIDES, sides, strict=True):
            pairs[prefix + attribute] = side.astype("category")
    return Dataset(images, pairs, files=files)


# A pair's quality: the lower of its two images' values, and unknown if either is.


def with_quality(
    dataset: Dataset, images: UserTable | None, pairs: UserTable | None, names: Sequence[str]
) -> Dataset:
    """An image's value stays with the images, since the pairs may be yet to be drawn."""
    of_images, of_pairs = {}, {}
    for name in names:
        if images and images.has(name):
            of_images[QUALITY + name] = images.measurements(name)
        elif pairs and (pairs.has(name + "1") or pairs.has(name + "2")):
            sides = pairs.measurements(name + "1"), pairs.measurements(name + "2")
            of_pairs[QUALITY + name] = np.minimum(*sides)
        elif pairs and pairs.has(name):
            of_pairs[QUALITY + name] = pairs.measurements(name)
    return replace(
        dataset, images=dataset.images.assign(**of_images), pairs=dataset.pairs.assign(**of_pairs)
    )


def quality_on_pairs(dataset: Dataset, names: Sequence[str]) -> pd.DataFrame:
    images, pairs = dataset.images, dataset.pairs
    for name in names:
        if QUALITY + name in images:
            values = images[QUALITY + name].to_numpy()
            lower = np.minimum(values[pairs["first"]], values[pairs["second"]])
            pairs = pairs.assign(**{QUALITY + name: lower})
        elif QUALITY + name not in pairs:
            raise FaceparityError(
                f"The quality {name!r} is not a column of the table of images, and the pairs have "
                f"neither it nor {name}1 and {name}2. Correct --quality (`quality` in a config)."
            )
    return pairs


# One table of pairs from a user's files: named without a header, joined, and without attacks.

BOB = ("bio_ref_", "probe_")
BOB_BOOKKEEPING = ("key", "template_id", "reference_id", "path", "id", "attack_type")
COLUMN_FILES = {4: ["id1", "id2", "probe", "score"], 5: ["id1", "model", "id2", "probe", "score"]}
ATTACK = re.compile(r"(probe_|bio_ref_)?(attack[_ ]type|is_attack|is_spoof)", re.I)
NO_ATTACK = {*NOT_A_NUMBER, "none", "-", "0", "0.0", "false", "no", "real", "live", "licit"}
NO_ATTACK |= {"genuine", "impostor", "bonafide", "bona fide", "bona-fide", "bona_fide"}
SAMPLE_ROWS = 10_000


def open_pairs(path: Input, source: Source) -> UserTable:
    pairs = open_table(path, PAIRS, source)
    if source.impostors is None:
        return _from_bob(_without_attacks(_named(pairs)))
    impostors = open_table(source.impostors, PAIRS, source)
    if (
        isinstance(path, Path)
        and isinstance(source.impostors, Path)
        and path.samefile(source.impostors)
    ):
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
    labels = [p for p in range(width) if columns[p].str.lower().isin(GENUINE + IMPOSTOR).all()]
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
        genuine = columns[labels[-1]].str.lower().isin(GENUINE) if labels else only_genuine
        same = columns[sides[0]] == columns[sides[1]]
        stem = "id" if same.any() and (same == genuine).all() else "image"
        names[sides[0]], names[sides[1]] = stem + "1", stem + "2"
    return names


def _joined(genuine: UserTable, impostors: UserTable) -> UserTable:
    """The genuine pairs and then the impostors, with the columns that both have."""
    limit_rows(impostors.path, len(genuine) + len(impostors))
    warnings = [*genuine.warnings, *impostors.warnings]
    for table, other in ((genuine, impostors), (impostors, genuine)):
        if table.has("label"):
            kind = "genuine" if table is genuine else "impostor"
            wrong = table.labels("label") != (table is genuine)
            table.refuse("label", wrong, f"is in the file of {kind} pairs. Move the row.")
        own = [name for name in table.frame if not other.has(name) and name.lower() != "label"]
        if "score" in map(str.lower, own):
            other.column("score")
        if own:
            warnings.append(f"Only {table.path} has {', '.join(own)}, so that is not used.")
    columns = {}
    for name in genuine.frame:
        if impostors.has(name) and name.lower() != "label":
            columns[name] = _stacked(genuine, impostors, name)
    is_genuine = np.arange(len(genuine) + len(impostors)) < len(genuine)
    columns["label"] = pd.Categorical.from_codes(is_genuine.astype(np.int8), ["0", "1"])
    lines = genuine.frame.index.append(impostors.frame.index)
    return replace(
        genuine,
        frame=pd.DataFrame(columns, copy=False).set_axis(lines),
        warnings=warnings,
        renamed={**genuine.renamed, **impostors.renamed},
        continued=(len(genuine), impostors.path),
    )


def _stacked(first: UserTable, second: UserTable, name: str) -> pd.Series:
    parts = [first.column(name), second.column(name)]
    if parts[0].dtype.name != parts[1].dtype.name:
        parts = [part.astype("str") for part in parts]
    elif isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _without_attacks(pairs: UserTable) -> UserTable:
    """A presentation attack has the id of the person it imitates, but is no genuine pair."""
    for name in filter(ATTACK.fullmatch, pairs.frame):
        kinds = pairs.coded(name, required=False, tidy=lambda values: values.str.lower())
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
            pairs = pairs.without(pairs.frame.index[attacks])
            pairs = replace(pairs, warnings=[*pairs.warnings, warning])
    return pairs


def _from_bob(pairs: UserTable) -> UserTable:
    """`bio_ref_A` and `probe_A` become `A1` and `A2`."""
    if pairs.has("image1") or not pairs.has(*(prefix + "subject_id" for prefix in BOB)):
        return pairs
    names = {}
    for column in map(str.lower, pairs.frame):
        field = column.removeprefix(BOB[1])
        if pairs.has(*(prefix + field for prefix in BOB)) and field not in BOB_BOOKKEEPING:
            for side, prefix in enumerate(BOB, 1):
                names[prefix + field] = f"{field.replace('subject_id', 'id')}{side}"
    return replace(pairs, frame=pairs.frame.rename(columns=lambda n: names.get(n.lower(), n)))
