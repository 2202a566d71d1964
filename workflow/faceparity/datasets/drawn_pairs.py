"""Pairs and folds for a data set that has identities but no pair list."""

import numpy as np
import pandas as pd

from faceparity.datasets.folds import FOLDS
from faceparity.errors import FaceparityError
from faceparity.metrics.pairing import draw_pairs
from faceparity.store.columns import GROUP, attributes_of

GENUINE_PER_FOLD = 50_000
IMPOSTORS_PER_FOLD = 75_000
"""Drawn twice: within the groups of the main attribute, and from everybody."""


def pairs_from_identities(images: pd.DataFrame, seed: int) -> pd.DataFrame:
    if images.identity.isna().any():
        raise FaceparityError(
            "The data set has no pairs, and no identities to draw them from. Give either."
        )
    random, person = np.random.default_rng(seed), images.identity.factorize()[0]
    attributes = attributes_of(images)
    group = images[GROUP + attributes[0]].factorize()[0] if attributes else np.full(len(images), -1)
    # Dealing people out in order of group gives every fold its share of each group.
    people = (
        pd.Series(group)
        .groupby(person)
        .first()
        .sample(frac=1, random_state=random)
        .sort_values(kind="stable")
    )
    fold = pd.Series(np.arange(len(people)) % FOLDS + 1, people.index)[person].to_numpy()
    parts = []
    for number in np.unique(fold):
        everybody = fold == number
        draws = [(everybody, GENUINE_PER_FOLD, IMPOSTORS_PER_FOLD)]
        draws += [
            (everybody & (group == g), 0, IMPOSTORS_PER_FOLD // (group.max() + 1))
            for g in range(group.max() + 1)
        ]
        for members, genuine, impostors in draws:
            rows = np.flatnonzero(members)
            first, second = (
                rows[side] for side in draw_pairs(person[rows], genuine, impostors, random)
            )
            parts.append(
                pd.DataFrame(
                    {
                        "first": first,
                        "second": second,
                        "label": person[first] == person[second],
                        "fold": number,
                    }
                )
            )
    return pd.concat(parts).drop_duplicates(ignore_index=True)
