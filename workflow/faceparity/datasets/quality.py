"""A pair's quality: the lower of its two images' values, and unknown if either is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.datasets.dataset import Dataset
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.store.columns import QUALITY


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
