"""The mean and the deviation by which a user's network expects its pixels to be scaled."""

from collections.abc import Sequence

import numpy as np

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError

PerChannel = float | Sequence[float]
"""One number, or one for each channel in the order in which the network is given them."""


def per_channel(name: str, value: PerChannel) -> Floats:
    values = np.array(value, np.float32)
    if values.shape not in ((), (3,)):
        raise FaceparityError(f"`{name}` is {value}. Give one number, or three: one per channel.")
    return np.full(3, values)
