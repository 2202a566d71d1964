"""The calibration and test pairs of each fold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools
from faceparity.errors import FaceparityError
from faceparity.store.columns import NO_FOLD


class Split(NamedTuple):
    fold: int
    calibration: Bools
    test: Bools


def splits(scored: pd.DataFrame) -> Iterator[Split]:
    """Each tested fold, calibrated on every other fold."""
    folds, labels = scored.fold.to_numpy(), scored.label.to_numpy()
    for fold in np.unique(folds[scored.tested]).tolist():
        calibration = (folds != fold) & (folds != NO_FOLD)
        if labels[calibration].all() or not labels[calibration].any():
            raise FaceparityError(
                f"The pairs outside fold {fold} must include both genuine and impostor pairs to "
                "calibrate on. Spread both kinds over two or more folds, or remove the fold column."
            )
        yield Split(fold, calibration, folds == fold)


def images_in(scored: pd.DataFrame, pairs: Bools, count: int) -> Bools:
    present = np.zeros(count, bool)
    for side in ("first", "second"):
        present[scored[side].to_numpy()[pairs]] = True
    return present
