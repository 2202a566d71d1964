"""Build a data set from a pair list that describes the images on its two sides."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.datasets.dataset import Dataset
from faceparity.errors import FaceparityError
from faceparity.store.columns import GROUP, SIDES

Sides = tuple[pd.Series, pd.Series]


def from_sides(
    sources: Sequence[Path],
    pairs: pd.DataFrame,
    names: Sides,
    identities: Sides | None,
    groups: Mapping[str, Sides],
) -> Dataset:
    """Pairs keep the groups they were given. An image has the group that its pairs agree on."""
    rows, distinct = pd.concat(names, ignore_index=True).factorize(sort=True)
    pairs = pairs.assign(first=rows[: len(pairs)], second=rows[len(pairs) :])
    images = pd.DataFrame({"image": distinct}).assign(identity=pd.Series(dtype="str"))

    def per_image(sides: Sides) -> tuple[pd.Series, pd.Series]:
        codes, values = pd.concat([s.astype("str") for s in sides], ignore_index=True).factorize()
        one = np.full(len(images), -1)
        known = codes >= 0
        one[rows[known]] = codes[known]
        disputed = np.zeros(len(images), bool)
        disputed[rows[known & (one[rows] != codes)]] = True
        return pd.Series(pd.Categorical.from_codes(one, values)), pd.Series(disputed)

    if identities:
        identity, disputed = per_image(identities)
        if disputed.any():
            raise FaceparityError(
                f"{sources[0]}: the image {images.image[disputed].iloc[0]!r} is given two identities. "
                "Correct its rows."
            )
        images["identity"] = identity.astype("str")
    for attribute, sides in groups.items():
        group, disputed = per_image(sides)
        images[GROUP + attribute] = group.mask(disputed)
        for prefix, side in zip(SIDES, sides, strict=True):
            pairs[prefix + attribute] = side.astype("category")
    return Dataset(images, pairs, sources)
