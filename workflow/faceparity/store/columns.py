"""How image and pair tables hold groups and folds."""

import numpy as np
import pandas as pd

from faceparity.arrays import Ints

GROUP = "group:"
SIDES = ("group1:", "group2:")
UNKNOWN = -1
MIXED = -2
NO_FOLD = -1


def attributes_of(table: pd.DataFrame) -> list[str]:
    """The attributes of an image or pair table, the main one first."""
    return [name.partition(":")[2] for name in table if name.startswith((GROUP, SIDES[0]))]


def pair_groups(pairs: pd.DataFrame, attribute: str) -> tuple[Ints, list[str]]:
    """Each pair's group as an index into the names: UNKNOWN if a side is, MIXED if they differ."""
    sides = [pairs[side + attribute].astype("category") for side in SIDES]
    names = sorted({name for side in sides for name in side.cat.categories})
    first, second = (side.cat.set_categories(names).cat.codes.to_numpy() for side in sides)
    codes = np.where(first == second, first, MIXED)
    codes[(first == UNKNOWN) | (second == UNKNOWN)] = UNKNOWN
    return codes, names
