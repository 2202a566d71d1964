"""How image and pair tables hold groups and folds."""

import numpy as np
import pandas as pd

from faceparity.arrays import Ints

GROUP = "group:"
SIDES = ("group1:", "group2:")
SCORE = "score:"
QUALITY = "quality:"
UNKNOWN = -1
MIXED = -2
NO_FOLD = -1


def attributes_of(table: pd.DataFrame) -> list[str]:
    """The attributes of an image or pair table, the main one first."""
    return [name.partition(":")[2] for name in table if name.startswith((GROUP, SIDES[0]))]


def shared_group(first: Ints, second: Ints) -> Ints:
    """The group of both sides: UNKNOWN if a side's is, and MIXED if they differ."""
    shared = np.where(first == second, first, MIXED)
    shared[np.minimum(first, second) == UNKNOWN] = UNKNOWN
    return shared


def group_names(pairs: pd.DataFrame, attribute: str) -> list[str]:
    sides = (pairs[side + attribute].astype("category") for side in SIDES)
    return sorted({name for side in sides for name in side.cat.categories})


def side_groups(pairs: pd.DataFrame, attribute: str) -> tuple[Ints, Ints, list[str]]:
    """The group on each side of each pair, as an index into the names."""
    sides = [pairs[side + attribute].astype("category") for side in SIDES]
    names = group_names(pairs, attribute)
    first, second = (side.cat.set_categories(names).cat.codes.to_numpy() for side in sides)
    return first, second, names


def pair_groups(pairs: pd.DataFrame, attribute: str) -> tuple[Ints, list[str]]:
    """Each pair's shared group, as an index into the names."""
    first, second, names = side_groups(pairs, attribute)
    return shared_group(first, second), names


def units_of(scored: pd.DataFrame, images: pd.DataFrame) -> tuple[Ints, Ints, str]:
    """What makes pairs depend on each other, as far as the data tells: people, images or
    nothing."""
    first, second = scored["first"].to_numpy(), scored["second"].to_numpy()
    if images.identity.notna().all():
        person = images.identity.factorize()[0].astype(np.int32)
        return person[first], person[second], "people"
    if len(images) > 1:
        return first, second, "images"
    rows = np.arange(len(scored), dtype=np.int32)
    return rows, rows, "pairs"
