"""The calibration and test pairs of each fold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.calibration.maps import has_both_classes
from faceparity.store.columns import NO_FOLD

LARGEST_CIRCLE = 0.6
"""The share of a class that one circle of people may hold and still be kept whole."""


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


def inner_splits(
    first: Ints, second: Ints, labels: Bools, count: int, seed: int
) -> list[tuple[Bools, Bools]]:
    """Pairs to fit on and pairs to test, `count` times, with nobody in both.

    `first` and `second` are people, or else images, which genuine pairs then join into people.
    A circle is all whom any chain of pairs joins. Circles stay whole if they are small enough,
    since a pair that spans two parts cannot be tested.
    """
    circle = _joined(first, second, np.ones_like(labels))
    shares = [np.bincount(circle[first[kind]]) / kind.sum() for kind in (labels, ~labels)]
    if max(share.max() for share in shares) > LARGEST_CIRCLE * 2 / count:
        circle = _joined(first, second, labels)
    sizes = np.bincount(circle[np.r_[first, second]])
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    part = np.zeros(len(sizes), np.int8)
    # Dealt there and back, largest first, so that the parts come out about equal.
    part[order] = np.resize(np.r_[:count, count - 1 : -1 : -1], len(order))
    left, right = part[circle[first]], part[circle[second]]
    return [((left != n) & (right != n), (left == n) & (right == n)) for n in range(count)]


def _joined(first: Ints, second: Ints, links: Bools) -> Ints:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = int(max(first.max(), second.max())) + 1
    edges = coo_array((np.ones(links.sum(), bool), (first[links], second[links])), (size, size))
    return connected_components(edges, directed=False)[1]


def images_in(scored: pd.DataFrame, pairs: Bools, count: int) -> Bools:
    present = np.zeros(count, bool)
    for side in ("first", "second"):
        present[scored[side].to_numpy().compress(pairs)] = True
    return present
