"""Combine labelled data sets into one test set, as DebFace does."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from faceparity.store.pool import people_of

PER_PERSON = ("gender", "race")


def comparable_names(identity: pd.Series) -> pd.Series:
    """A person's name without case or punctuation. An id with a digit means nothing elsewhere."""
    names = identity.str.casefold().str.replace(r"[\s_.'-]", "", regex=True)
    return names.where(~names.str.contains(r"\d", na=True))


def pool_datasets(
    tables: Mapping[str, pd.DataFrame],
    attributes: Sequence[str],
    limits: Mapping[str, int],
    seed: int,
) -> tuple[pd.DataFrame, int]:
    """The pool, and how many people were left out because an earlier data set has them."""
    parts, seen, repeated = [], set[str](), 0
    for dataset, table in tables.items():
        names = comparable_names(table.identity)
        repeated += names[names.isin(seen)].nunique()
        table = table[~names.isin(seen)]
        if dataset in limits:
            people = np.random.default_rng(seed).permutation(
                table.identity.dropna().unique().tolist()
            )
            table = table[table.identity.isin(people[: limits[dataset]])]
        seen |= set(names[table.index].dropna())
        parts.append(table.assign(dataset=dataset))
    pool = pd.concat(parts, ignore_index=True)
    pool["person"] = people_of(pool)
    for attribute in set(attributes) & set(PER_PERSON):
        votes = (
            pool.groupby(["person", attribute]).size().sort_values(ascending=False, kind="stable")
        )
        majority = votes.reset_index().drop_duplicates("person").set_index("person")[attribute]
        pool[attribute] = pool.person.map(majority).astype("str").fillna(pool[attribute])
    return pool, repeated
