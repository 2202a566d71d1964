"""Splitting people: folds, pairs drawn within them, held-out people, and each fold's pairs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import GROUP, NO_FOLD, attributes_of, draw_pairs, has_both_classes

FOLDS = 5
SMALLEST_SHARE = 0.5 / FOLDS
BALANCED_COMPONENTS = 100_000
LARGEST_COMPONENT = 0.6
"""The share of a class that one component may hold and still be kept whole in an inner split."""
GENUINE_PER_FOLD = 50_000
IMPOSTORS_PER_FOLD = 75_000
"""Drawn twice: within the groups of the main attribute, and from everybody."""


def components(first: Ints, second: Ints, links: Bools) -> Ints:
    """The connected component of each person or image, where the pairs marked as `links` join
    their two sides."""
    # SciPy is slow to import, and most data comes with folds.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = int(max(first.max(), second.max())) + 1
    edges = coo_array((np.ones(links.sum(), bool), (first[links], second[links])), (count, count))
    return connected_components(edges, directed=False)[1]


def _largest_first(parts: Ints, sizes: Ints, random: np.random.Generator) -> Ints:
    shuffled = random.permutation(parts)
    return shuffled[np.argsort(-sizes[shuffled], kind="stable")]


def make_folds(first: Ints, second: Ints, label: Bools, seed: int) -> Ints:
    """Folds 1 to 5 for pairs of people, or of images where the people are not known.

    Whole connected components go into folds if that leaves every fold at least half its share of
    both classes. Otherwise people are split, and a pair that spans two folds gets NO_FOLD.
    """
    random = np.random.default_rng(seed)

    def spread(links: Bools) -> Ints:
        component = components(first, second, links)
        sizes = np.bincount(component[np.r_[first, second]], minlength=component.max() + 1)
        order = _largest_first(np.arange(len(sizes)), sizes, random)
        # The large ones go to the lightest fold. The rest are small enough to deal out.
        fold = np.empty(len(sizes), np.int32)
        fold[order] = np.arange(len(sizes)) % FOLDS
        load = [0] * FOLDS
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


def inner_splits(
    first: Ints, second: Ints, labels: Bools, count: int, seed: int
) -> list[tuple[Bools, Bools]]:
    """Pairs to fit on and pairs to test, `count` times, with nobody in both.

    `first` and `second` are people, or else images, which genuine pairs then join into people.
    Components stay whole if they are small enough, since a pair that spans two parts cannot be
    tested.
    """
    component = components(first, second, np.ones_like(labels))
    shares = [np.bincount(component[first[kind]]) / kind.sum() for kind in (labels, ~labels)]
    if max(share.max() for share in shares) > LARGEST_COMPONENT * 2 / count:
        component = components(first, second, labels)
    sizes = np.bincount(component[np.r_[first, second]])
    order = _largest_first(np.flatnonzero(sizes), sizes, np.random.default_rng(seed))
    part = np.zeros(len(sizes), np.int8)
    # Dealt there and back, so that the parts come out about equal.
    part[order] = np.resize(np.r_[:count, count - 1 : -1 : -1], len(order))
    left, right = part[component[first]], part[component[second]]
    return [((left != n) & (right != n), (left == n) & (right == n)) for n in range(count)]


def pairs_from_identities(images: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Pairs and folds for a data set that has identities but no pair list."""
    if images.identity.isna().any():
        raise FaceparityError(
            "The data set has no pairs, and no identities to draw them from. Give either."
        )
    random = np.random.default_rng(seed)
    person = images.identity.factorize()[0]
    attributes = attributes_of(images)
    group = images[GROUP + attributes[0]].factorize()[0] if attributes else np.full(len(images), -1)
    groups = group.max() + 1
    # Dealing people out in order of group gives every fold its share of each group.
    people = pd.Series(group).groupby(person).first().sample(frac=1, random_state=random)
    order = people.sort_values(kind="stable").index
    fold = pd.Series(np.arange(len(order)) % FOLDS + 1, order)[person].to_numpy()
    drawn = []
    for number in np.unique(fold):
        in_fold = fold == number
        draws = [(in_fold, GENUINE_PER_FOLD, IMPOSTORS_PER_FOLD)]
        draws += [(in_fold & (group == g), 0, IMPOSTORS_PER_FOLD // groups) for g in range(groups)]
        for members, genuine, impostors in draws:
            rows = np.flatnonzero(members)
            drawn.append(rows[np.stack(draw_pairs(person[rows], genuine, impostors, random))])
    first, second = np.concatenate(drawn, axis=1)
    pairs = pd.DataFrame({"first": first, "second": second})
    pairs = pairs.assign(label=person[first] == person[second], fold=fold[first])
    return pairs.drop_duplicates(ignore_index=True)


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


def images_in(pairs: pd.DataFrame, count: int, rows: Bools | None = None) -> Bools:
    """Which of `count` images some pair uses, of all the pairs or of these `rows`."""
    is_used = np.zeros(count, bool)
    for side in (pairs["first"].to_numpy(), pairs["second"].to_numpy()):
        is_used[side if rows is None else side.compress(rows)] = True
    return is_used
