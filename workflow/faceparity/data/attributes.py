"""The attributes to report on, and their groups."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.data.dataset import INTERSECTION, Dataset, Source
from faceparity.data.table_files import IMAGES, noting, open_table
from faceparity.data.tables import bins_advice, with_people
from faceparity.data.user_tables import NOT_A_NUMBER, band_names, spelling
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, SIDES, attributes_of

# The attributes to report on: from a table of people, renamed, intersected, and on both tables.

MAX_GROUPS = 1000
MANY_NUMBERS = 12
"""More groups than this, all numbers, are a measurement and not a set of codes."""
USUALLY_MISSING = {*NOT_A_NUMBER, "<na>", "n.a", "none", "nil", "unknown", "unk", "missing", "\\n"}
USUALLY_MISSING |= {"unspecified", "undefined", "not available", "not stated", "not specified"}
USUALLY_MISSING |= {"?", "??", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "-1", "-9", "-99", "-999"}


def with_attributes(dataset: Dataset, source: Source) -> Dataset:
    if source.people:
        people = open_table(source.people, IMAGES, source)
        dataset = noting(with_people(dataset, people, source), [people])
    images, pairs, present = dataset.images, dataset.pairs, attributes_of(dataset.images)
    for name in source.plain_attributes or ():
        if name not in present:
            raise FaceparityError(
                f"{source.pairs or source.root} has no attribute {name!r}. {suggest(name, present)}"
            )
    plain = present if source.plain_attributes is None else source.plain_attributes
    groups_of = {name: _groups_of(dataset, name) for name in plain}
    _refuse_unused_bins(groups_of, source)
    new_images, new_pairs = (
        t.drop(columns=[c for c in t if c.startswith((GROUP, *SIDES))]) for t in (images, pairs)
    )
    for name in present if source.attributes is None else source.attributes:
        parts = [name] if name in present else name.split(INTERSECTION)
        new_images[GROUP + name] = _joined([images[GROUP + part] for part in parts], source)
        for prefix, side in zip(SIDES, ("first", "second"), strict=True):
            columns = [
                pairs[prefix + part]
                if prefix + part in pairs
                else pd.Series(images[GROUP + part].astype("category").array[pairs[side]])
                for part in parts
            ]
            new_pairs[prefix + name] = groups = _joined(columns, source)
            if len(groups.cat.categories) > MAX_GROUPS:
                raise FaceparityError(
                    f"The attribute {name} has over {MAX_GROUPS:,} groups. Merge some, or choose "
                    "another." + bins_advice(name, groups.cat.categories)
                )
        _refuse_two_spellings(name, [new_pairs[prefix + name] for prefix in SIDES], source)
    warnings = [*dataset.warnings]
    for name, given in groups_of.items():
        warnings += _doubts(name, given.difference(list(source.rename)))
    return replace(dataset, images=new_images, pairs=new_pairs, warnings=warnings)


def _groups_of(dataset: Dataset, attribute: str) -> pd.Index:
    columns = [dataset.images[GROUP + attribute]]
    columns += [dataset.pairs[s + attribute] for s in SIDES if s + attribute in dataset.pairs]
    names = {name for column in columns for name in column.astype("category").cat.categories}
    return pd.Index(sorted(names), dtype="str")


def _refuse_unused_bins(groups_of: dict[str, pd.Index], source: Source) -> None:
    groups = {name.lower(): names for name, names in groups_of.items()}
    for name, edges in source.bins.items():
        if name.lower() not in groups:
            raise FaceparityError(
                f"There are bins for {name!r}, which is not among the attributes. "
                + suggest(name, groups_of)
            )
        if not groups[name.lower()].isin(band_names(edges)).all():
            raise FaceparityError(
                f"There are bins for {name!r}, which this format gives as groups, not as numbers. "
                "Merge them with `rename`, or give the numbers in a table of `people`."
            )


def _doubts(attribute: str, groups: pd.Index) -> list[str]:
    doubts = [
        f"{attribute} has a group {name!r}, which is kept as a group. If it means unknown, add "
        f"--missing {shlex.quote(name)} (`missing` in a config)."
        for name in groups
        if spelling(name) in USUALLY_MISSING
    ]
    if len(groups) > MANY_NUMBERS and (advice := bins_advice(attribute, groups)):
        doubts.append(f"{attribute} has {len(groups):,} groups, one for each value.{advice}")
    return doubts


def _refuse_two_spellings(attribute: str, sides: list[pd.Series], source: Source) -> None:
    spelt: dict[str, str] = {}
    for name in (name for side in sides for name in side.cat.categories):
        if (other := spelt.setdefault(spelling(name), name)) != name:
            raise FaceparityError(
                f"{source.pairs or source.root}: {attribute} is spelt as both {other!r} and "
                f"{name!r}. Use one spelling."
            )


def _joined(columns: list[pd.Series], source: Source) -> pd.Series:
    """One column of groups, renamed; for several, their intersections, unknown where any is."""
    codes, names = np.zeros(len(columns[0]), np.int64), [""]
    for place, column in enumerate(columns):
        own = column.astype("category").cat
        labels = [
            INTERSECTION * bool(place) + source.rename.get(name, name) for name in own.categories
        ]
        combined = np.where((codes < 0) | (own.codes < 0), -1, codes * len(labels) + own.codes)
        used = np.unique(pd.unique(combined[combined >= 0]))
        names = [names[code // len(labels)] + labels[code % len(labels)] for code in used]
        codes = np.where(combined < 0, -1, np.searchsorted(used, combined))
    merged, categories = pd.factorize(pd.array(names, "str"), sort=True)
    return pd.Series(pd.Categorical.from_codes(np.r_[merged, -1][codes], categories))


# DebFace's gender, age and race labels, spelt one way across data sets.

AGE_GROUPS = ("0-12", "13-18", "19-34", "35-44", "45-54", "55-100")
AGE_STARTS = (0, 13, 19, 35, 45, 55, float("inf"))
OTHER_COLUMNS = {"race": "ethnicity", "gender": "sex"}
SPELLINGS = {
    "gender": dict.fromkeys(("m", "male", "man"), "male")
    | dict.fromkeys(("f", "female", "woman"), "female"),
    "race": dict.fromkeys(("white", "caucasian"), "White")
    | dict.fromkeys(("black", "african"), "Black")
    | dict.fromkeys(("asian", "east asian"), "East Asian")
    | {"indian": "Indian"},
}


def age_groups(years: pd.Series) -> pd.Series:
    return pd.cut(years.astype(float), AGE_STARTS, right=False, labels=AGE_GROUPS).astype("str")


def given_labels(images: pd.DataFrame, attribute: str) -> pd.Series:
    """Each image's label as the data set gives it; missing where it gives none."""
    names = [GROUP + name for name in (attribute, OTHER_COLUMNS.get(attribute, attribute))]
    column = next((name for name in names if name in images), None)
    if column is None:
        return pd.Series(index=images.index, dtype="str")
    values = images[column].astype("str")
    if attribute != "age":
        return values.str.lower().map(SPELLINGS.get(attribute, {})).astype("str").fillna(values)
    labels = values.where(
        values.isin(AGE_GROUPS), age_groups(pd.to_numeric(values, errors="coerce"))
    )
    if (odd := values[values.notna() & labels.isna()]).size:
        raise FaceparityError(
            f"The age {odd.iloc[0]!r} is neither in years nor one of {', '.join(AGE_GROUPS)}. "
            "Correct it, or map it with the data set's `rename`."
        )
    return labels
