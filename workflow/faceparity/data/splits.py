"""Splitting people: folds, held-out people, and pairs drawn within folds."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import GROUP, NO_FOLD, attributes_of, draw_pairs, has_both_classes

# Folds that share no person, for pairs that come without any.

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


# Pairs and folds for a data set that has identities but no pair list.

GENUINE_PER_FOLD = 50_000
IMPOSTORS_PER_FOLD = 75_000
"""Drawn twice: within the groups of the main attribute, and from everybody."""


def pairs_from_identities(images: pd.DataFrame, seed: int) -> pd.DataFrame:
    if images.identity.isna().any():
        raise FaceparityError(
            "The data set has no pairs, and no identities to draw them from. Give either."
        )
    random, person = np.random.default_rng(seed), images.identity.factorize()[0]
    attributes = attributes_of(images)
    group = images[GROUP + attributes[0]].factorize()[0] if attributes else np.full(len(images), -1)
    # Dealing people out in order of group gives every fold its share of each group.
    people = (
        pd.Series(group)
        .groupby(person)
        .first()
        .sample(frac=1, random_state=random)
        .sort_values(kind="stable")
    )
    fold = pd.Series(np.arange(len(people)) % FOLDS + 1, people.index)[person].to_numpy()
    parts = []
    for number in np.unique(fold):
        everybody = fold == number
        draws = [(everybody, GENUINE_PER_FOLD, IMPOSTORS_PER_FOLD)]
        draws += [
            (everybody & (group == g), 0, IMPOSTORS_PER_FOLD // (group.max() + 1))
            for g in range(group.max() + 1)
        ]
        for members, genuine, impostors in draws:
            rows = np.flatnonzero(members)
            first, second = (
                rows[side] for side in draw_pairs(person[rows], genuine, impostors, random)
            )
            parts.append(
                pd.DataFrame(
                    {
                        "first": first,
                        "second": second,
                        "label": person[first] == person[second],
                        "fold": number,
                    }
                )
            )
    return pd.concat(parts).drop_duplicates(ignore_index=True)


# Holding out whole people.


def person_codes(person: pd.Series) -> Ints:
    """An image of nobody known is its own person."""
    codes = person.factorize()[0]
    return np.where(codes < 0, codes.max(initial=0) + 1 + np.arange(len(codes)), codes)


def folds_of_people(person: pd.Series, share: float, folds: int, seed: int) -> list[Bools]:
    """For each fold, the images of another random share of the people."""
    codes = person_codes(person)
    people = np.random.default_rng(seed).permutation(np.unique(codes))
    ends = [round(fold * share * len(people)) for fold in range(folds + 1)]
    return [np.isin(codes, people[start:end]) for start, end in pairwise(ends)]


def held_out_people(person: pd.Series, share: float, seed: int) -> Bools:
    return folds_of_people(person, share, 1, seed)[0]


# The calibration and test pairs of each fold.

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
