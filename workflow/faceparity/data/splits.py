"""Splitting people: folds, pairs drawn within them, held-out people, and each fold's pairs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.data.dataset import SIDE, Dataset
from faceparity.errors import FaceparityError
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import EITHER, FIRST, GROUP, MEETS, NO_FOLD, SECOND, SIDES, components

FOLDS = 5
SMALLEST_SHARE = 0.5 / FOLDS
BALANCED_COMPONENTS = 100_000
LARGEST_COMPONENT = 0.6
"""The share of a class that one component may hold and still be kept whole in an inner split."""
GENUINE_PER_FOLD = 50_000
IMPOSTORS_PER_FOLD = 75_000
"""Drawn twice: within the groups of the main attribute, and from everybody."""
LEAST_MEETING_SHARE = 0.05
MOST_IMAGES = 200_000
"""Every pair of so many takes a few minutes."""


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
    counts = [np.bincount(whole[members], minlength=FOLDS + 1)[1:] for members in (label, ~label)]
    if all(by_fold.min() >= SMALLEST_SHARE * by_fold.sum() for by_fold in counts):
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


def with_drawn_pairs(dataset: Dataset, grouped: pd.DataFrame, seed: int) -> Dataset:
    """A data set that lists no pairs, or only genuine ones, with pairs and folds to fit methods on.

    Its images get their sides, which say what every pair of it is. The `grouped` images have
    the attributes that are reported on.
    """
    images, listed, warnings = dataset.images, dataset.pairs, list(dataset.warnings)
    side = images[SIDE].to_numpy() if SIDE in images else np.full(len(images), EITHER)
    if len(listed):
        side = np.zeros(len(images), np.int8)
        side[listed["first"]] = FIRST
        side[listed["second"]] |= SECOND
        if images.identity.isna().any():
            joined = components(listed["first"], listed["second"], listed.label, len(images))
            images = images.assign(identity=images.image.groupby(joined).transform("first"))
        impostors = "every first image against every other person's second"
        warnings.append(f"Only genuine pairs are listed, so the impostors are {impostors}.")
    if images.identity.isna().any():
        raise FaceparityError(
            "The data set has no pairs, and no identities to draw them from. Give either. If each "
            "image shows another person, add --columns identity=image (`columns` in a config)."
        )
    person = images.identity.factorize()[0]
    if np.count_nonzero(side) > MOST_IMAGES:
        order = np.random.default_rng(seed).permutation(person.max() + 1)
        taken = order[np.cumsum(np.bincount(person, side > 0)[order]) <= MOST_IMAGES]
        side = side * np.isin(person, taken)
        sample = f"a random {len(taken):,} of the {len(order):,} people"
        warnings.append(f"There are over {MOST_IMAGES:,} images, so {sample} are measured.")
    dataset = replace(dataset, drawn=True, lists_genuine=not listed.empty, warnings=warnings)
    images = images.assign(**{SIDE: side.astype(np.int8)})
    return replace(dataset, images=images, pairs=_draw(grouped, person, side, listed, seed))


def _draw(
    images: pd.DataFrame, person: Ints, side: Ints, listed: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """The `listed` pairs and then the drawn ones, each within a fold of people."""
    random, attributes = np.random.default_rng(seed), pair_tables.attributes_of(images)
    group = images[GROUP + attributes[0]].factorize()[0] if attributes else np.full(len(images), -1)
    groups = group.max() + 1
    # Dealing people out in order of group gives every fold its share of each group.
    people = pd.Series(group).groupby(person).first().sample(frac=1, random_state=random)
    folds = np.empty(len(people), int)
    folds[people.sort_values(kind="stable").index] = np.arange(len(people)) % FOLDS + 1
    if "fold" in listed:
        folds[person[listed["first"]]] = listed.fold
    fold = folds[person]
    shares = np.bincount(side[side > 0], minlength=len(MEETS)) / max(int(np.count_nonzero(side)), 1)
    # More are drawn, to make up for those whose sides do not meet.
    more = 1 / max(float(shares @ MEETS @ shares), LEAST_MEETING_SHARE)
    drawn = [np.empty((2, 0), int)]
    for number in np.unique(fold):
        in_fold = (fold == number) & (side > 0)
        draws = [(in_fold, 0 if len(listed) else GENUINE_PER_FOLD, IMPOSTORS_PER_FOLD)]
        draws += [(in_fold & (group == g), 0, IMPOSTORS_PER_FOLD // groups) for g in range(groups)]
        for members, genuine, impostors in draws:
            rows, limits = np.flatnonzero(members), (round(more * genuine), round(more * impostors))
            drawn.append(rows[np.stack(pair_tables.draw_pairs(person[rows], *limits, random))])
    first, second = np.concatenate(drawn, axis=1)
    pairs = meeting(first, second, side).drop_duplicates()
    pairs["label"] = person[pairs["first"]] == person[pairs["second"]]
    if len(listed):
        own_groups = [name for name in listed if name.startswith(SIDES)]
        pairs = pd.concat([listed.drop(columns=own_groups), pairs])
    return pairs.assign(fold=fold[pairs["first"]]).reset_index(drop=True)


def meeting(first: Ints, second: Ints, side: Ints) -> pd.DataFrame:
    """The pairs whose sides meet, with the first image first, and indexed by their place."""
    is_turned = (side[first] & FIRST == 0) | (side[second] & SECOND == 0)
    left, right = np.where(is_turned, second, first), np.where(is_turned, first, second)
    pairs = pd.DataFrame({"first": left, "second": right}, dtype=np.int32)
    return pairs[MEETS[side[first], side[second]]]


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
    if has_one_fold(scored):
        return
    folds = scored.fold.to_numpy()
    for fold in np.unique(pd.unique(folds[scored.tested])).tolist():
        yield Split(fold, (folds != fold) & (folds != NO_FOLD), folds == fold)


def with_usable_folds(scored: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """If some fold has nothing to be calibrated on, all become one fold, with a warning."""
    effect = "so the raw scores are measured but nothing is calibrated."
    if has_one_fold(scored):
        only = np.int32(max(scored.fold.max(), 0))
        return scored.assign(fold=only, tested=True), [f"There is one fold, {effect}"]
    for fold, calibration, _ in splits(scored):
        if not pair_tables.has_both_classes(scored.label.to_numpy()[calibration]):
            cause = f"The pairs outside fold {fold} lack genuine or impostor pairs"
            return scored.assign(fold=np.int32(1), tested=True), [f"{cause}, {effect}"]
    return scored, []


def images_in(pairs: pd.DataFrame, count: int, rows: Bools | None = None) -> Bools:
    """Which of `count` images some pair uses, of all the pairs or of these `rows`."""
    is_used = np.zeros(count, bool)
    for side in (pairs["first"].to_numpy(), pairs["second"].to_numpy()):
        is_used[side if rows is None else side.compress(rows)] = True
    return is_used
