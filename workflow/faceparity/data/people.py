"""Who is who: a user's reviews, tables of people, and what the identities contradict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.data import user_tables
from faceparity.data.dataset import DROPPED, Dataset, Source
from faceparity.data.names import clashes, renamed, some
from faceparity.data.user_tables import REVIEWS, UserTable, open_table, plain_spaces, read_from
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, SIDES

ACTIONS = ("keep", "merge", "drop")


def doubted(dataset: Dataset, doubt: str) -> Dataset:
    """The doubt is a warning too, for those who set no limit."""
    warning = f"{doubt[0].upper()}{doubt[1:]}."
    return replace(dataset, doubts=[*dataset.doubts, doubt], warnings=[*dataset.warnings, warning])


def with_reviews(dataset: Dataset, source: Source) -> Dataset:
    """With merged people under one name and their pairs genuine, and dropped people marked."""
    if source.reviewed is None or dataset.reviews:
        return dataset
    before, pairs = dataset.images.identity, dataset.pairs
    if before.isna().any():
        remedy = "Give `id1` and `id2`, or a table of images with `identity`."
        raise FaceparityError(f"{source.reviewed} reviews people; the data names none. {remedy}")
    table = open_table(source.reviewed, REVIEWS, Source())
    reviews = _reviews(table, before.drop_duplicates())
    after = renamed(before, _merges(table, reviews))
    dropped = after.isin(reviews.identity[reviews.action == "drop"])
    if "label" in pairs:
        united = _same_person(after, pairs) & ~_same_person(before, pairs)
        pairs = pairs.assign(label=pairs.label | united)
    images = dataset.images.assign(identity=after, **{DROPPED: dropped})
    listed = reviews.fillna("").drop_duplicates().to_numpy().tolist()
    return read_from(replace(dataset, images=images, pairs=pairs, reviews=listed), table)


def _reviews(table: UserTable, people: pd.Series) -> pd.DataFrame:
    """`identity`, `action` and `into`, with the names as the data set spells them."""
    action = table.text("action").str.lower()
    table.refuse("action", ~action.isin(ACTIONS), "is not keep, merge or drop. Correct it.")
    reviews = pd.DataFrame({"identity": "", "action": action, "into": pd.Series(dtype="str")})
    is_merge = action == "merge"
    problem = f"is none of the data's people, such as {some(people[:2])}."
    for column, needed in (("identity", action.notna()), ("into", is_merge)):
        if needed.any() or table.has(column):
            names = table.as_listed(table.people(column, required=False).astype("str"), people)
            table.refuse(column, needed & (pd.Index(people).get_indexer(names) < 0), problem)
            reviews[column] = names
    decisions = reviews.assign(into=reviews.into.where(is_merge))
    conflicts = decisions.duplicated("identity") & ~decisions.duplicated()
    table.refuse("identity", conflicts, "is reviewed in another way above. Keep one row for it.")
    return reviews


def _merges(table: UserTable, reviews: pd.DataFrame) -> dict[str, str]:
    """The name at the end of each chain of merges."""
    merges = reviews[reviews.action == "merge"]
    step = dict(zip(merges.identity, merges.into, strict=True))
    dropped = set(reviews.identity[reviews.action == "drop"])
    ends: dict[str, str] = {}
    for row, start in merges.identity.items():
        name, passed = start, set()
        while name in step and name not in passed:
            passed.add(name)
            name = ends.get(name, step[name])
        if name in step:
            table.fail(row, f"the merges of {start!r} go round in a circle. Let one name stay.")
        if name in dropped:
            table.fail(row, f"{start!r} is merged into {name!r}, who is dropped. Drop both.")
        ends |= dict.fromkeys(passed, name)
    return ends


def _same_person(identity: pd.Series, pairs: pd.DataFrame) -> pd.Series:
    person = identity.factorize()[0].astype(np.int32)
    return pd.Series(person[pairs["first"]] == person[pairs["second"]], pairs.index)


def agreed(count: int, rows: Ints | Sequence[Ints], codes: Iterable[Ints]) -> tuple[Ints, Bools]:
    """A code that the pairs give each image or person, and whether they also give it another.
    `rows` and `codes` have an array for each side of the pairs, and the code -1 gives nothing."""
    one, disputed = np.full(count, -1, np.int32), np.zeros(count, bool)
    sides = [(side, given, given >= 0) for side, given in zip(rows, codes, strict=True)]
    for side, given, known in sides:
        one[side[known]] = given[known]
    for side, given, known in sides:
        disputed[side[known & (one[side] != given)]] = True
    return one, disputed


def refuse_two_spellings(names: Iterable[str], dataset: Dataset, place: object) -> None:
    """Names that differ only in their spelling are different people only if a review says so."""
    reviewed = {identity for identity, _, _ in dataset.reviews}
    unclear = [alike for alike in clashes(names) if len(set(alike) - reviewed) > 1]
    if unclear:
        more = f" ({len(unclear):,} such names in all)" if len(unclear) > 1 else ""
        raise FaceparityError(
            f"{place}: a person is spelt as both {' and '.join(map(repr, unclear[0]))}{more}. Use "
            "one spelling. Or list them by `identity` in a table for --reviewed (`reviewed` in a "
            "config), with the `action` keep if they are different people, or merge and `into`."
        )


def with_people(dataset: Dataset, people: UserTable, source: Source) -> Dataset:
    """With attributes by identity, which replace any of the same name."""
    images = dataset.images
    rows = people.rows_of_people(plain_spaces(images.identity.astype("str")), "the data")
    for name in source.plain_attributes or ():
        if GROUP + name not in images and not people.has(name):
            raise FaceparityError(
                f"{people.path} has no column {name!r}. {suggest(name, people.frame)} Another "
                f"header can stand for it: --columns {name}=HEADER (`columns` in a config)."
            )
    columns = user_tables.attribute_columns(people, source, optional=True)
    if columns:  # where the table has both 007 and 7, the data's 7 could be either
        listed = people.people("identity").astype("str")
        used = set(listed.take(np.unique(rows[rows >= 0])))
        rivals = [name for alike in clashes(listed) if used.intersection(alike) for name in alike]
        refuse_two_spellings(rivals, dataset, people.path)
    groups = {name: column.array.take(rows, allow_fill=True) for name, column in columns.items()}
    for name in images.columns.intersection(list(groups)):
        people.overrule(images[name], groups[name], name)
    replaced = [side + name.removeprefix(GROUP) for name in columns for side in SIDES]
    pairs = dataset.pairs.drop(columns=replaced, errors="ignore")
    return read_from(replace(dataset, images=images.assign(**groups), pairs=pairs), people)


def with_labels(dataset: Dataset, source: Source, *, checked: bool) -> Dataset:
    """Pairs without labels get them from the identities. Given labels are `checked` by those."""
    images, pairs = dataset.images, dataset.pairs
    if images.identity.isna().any() or ("label" in pairs and not checked):
        return dataset
    same = _same_person(images.identity, pairs)
    if "label" not in pairs:
        return replace(dataset, pairs=pairs.assign(label=same))
    wrong = np.flatnonzero(pairs.label != same)
    if DROPPED in images:
        sides = pairs[["first", "second"]].iloc[wrong].to_numpy()
        wrong = wrong[~images[DROPPED].to_numpy()[sides].any(axis=1)]
    if not len(wrong):
        return dataset
    found = f"{len(wrong):,} of {len(pairs):,} labels contradict the identities"
    found += f", first in data row {wrong[0] + 1} of the pairs"
    if len(wrong) > len(pairs) / 2:
        raise FaceparityError(f"{source.pairs or source.root}: {found}. A genuine pair has 1.")
    remedy = "correct them, remove the column `label` so that the identities decide"
    return doubted(dataset, f"{found}: {remedy}, or merge or drop those people with --reviewed")
