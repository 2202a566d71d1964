"""Folds that share no person, for pairs that come without any."""

import numpy as np

from faceparity.arrays import Bools, Ints
from faceparity.store.columns import NO_FOLD

FOLDS = 5
BALANCED_COMPONENTS = 100_000
SMALLEST_SHARE = 0.5 / FOLDS


def make_folds(first: Ints, second: Ints, label: Bools, seed: int) -> Ints:
    """Folds 1 to 5 for pairs of people, or of images where the people are not known.

    Whole connected components go into folds if that leaves every fold at least half its share of
    both classes. Otherwise people are split, and a pair that spans two folds gets NO_FOLD.
    """
    # SciPy is slow to import, and most data comes with folds.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    random = np.random.default_rng(seed)
    count = int(max(first.max(), second.max())) + 1

    def spread(linked: Bools) -> Ints:
        edges = coo_array(
            (np.ones(linked.sum(), bool), (first[linked], second[linked])), (count,) * 2
        )
        components, component = connected_components(edges, directed=False)
        sizes = np.bincount(component[np.r_[first, second]], minlength=components)
        order = random.permutation(components)
        order = order[np.argsort(-sizes[order], kind="stable")]
        # The large ones go to the lightest fold. The rest are small enough to deal out.
        load, fold = [0] * FOLDS, np.empty(components, np.int32)
        fold[order] = np.arange(components) % FOLDS
        for index in order[:BALANCED_COMPONENTS]:
            fold[index] = lightest = load.index(min(load))
            load[lightest] += int(sizes[index])
        return fold[component] + 1

    whole = spread(np.ones_like(label))[first]
    if all(
        np.bincount(whole[members], minlength=FOLDS + 1)[1:].min() >= SMALLEST_SHARE * members.sum()
        for members in (label, ~label)
    ):
        return whole
    split = spread(label)
    return np.where(split[first] == split[second], split[first], NO_FOLD)
