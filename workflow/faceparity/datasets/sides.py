"""Build a data set from a pair list that describes the images on its two sides."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.datasets.dataset import Dataset
from faceparity.errors import FaceparityError
from faceparity.store.columns import GROUP, SIDES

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
    sources: Sequence[Path],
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
                f"{sources[0]}: the image {images.image[disputed].iloc[0]!r} is given two "
                "identities. Correct its rows."
            )
        images["identity"] = identity.astype("str")
    for attribute, sides in groups.items():
        group, disputed = per_image(sides)
        images[GROUP + attribute] = group.mask(disputed)
        for prefix, side in zip(SIDES, sides, strict=True):
            pairs[prefix + attribute] = side.astype("category")
    return Dataset(images, pairs, sources)
