"""The calibration and test pairs of each fold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools
from faceparity.calibration.maps import has_both_classes
from faceparity.store.columns import NO_FOLD


class Split(NamedTuple):
    fold: int
    calibration: Bools
    test: Bools


def has_one_fold(scored: pd.DataFrame) -> bool:
    return len(set(scored.fold.unique()) - {NO_FOLD}) < 2


def splits(scored: pd.DataFrame) -> Iterator[Split]:
    """Each tested fold, calibrated on every other fold; none if there is only one."""
    folds = scored.fold.to_numpy()
    for fold in [] if has_one_fold(scored) else np.unique(pd.unique(folds[scored.tested])).tolist():
        yield Split(fold, (folds != fold) & (folds != NO_FOLD), folds == fold)


def with_usable_folds(scored: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """If some fold has nothing to be calibrated on, all the pairs become one fold, with a
    warning."""
    labels = scored.label.to_numpy()
    thin = [
        split.fold for split in splits(scored) if not has_both_classes(labels[split.calibration])
    ]
    if not thin and not has_one_fold(scored):
        return scored, []
    cause = (
        f"The pairs outside fold {thin[0]} lack genuine or impostor pairs"
        if thin
        else "There is one fold"
    )
    only = np.int32(max(scored.fold.max(), 0) if not thin else 1)
    return scored.assign(fold=only, tested=True), [
        f"{cause}, so the raw scores are measured but nothing is calibrated."
    ]


def images_in(scored: pd.DataFrame, pairs: Bools, count: int) -> Bools:
    present = np.zeros(count, bool)
    for side in ("first", "second"):
        present[scored[side].to_numpy().compress(pairs)] = True
    return present
