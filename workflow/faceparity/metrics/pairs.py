"""Tables of pairs: their groups, folds and people."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints

# How image and pair tables hold groups and folds.

GROUP = "group:"
SIDES = ("group1:", "group2:")
SCORE = "score:"
QUALITY = "quality:"
UNKNOWN = -1
MIXED = -2
NO_FOLD = -1
Unit = Literal["people", "images", "pairs"]
"""What makes pairs depend on each other, as far as the data tells."""


@dataclass(frozen=True)
class NotCounted:
    """The rows that add no evidence."""

    self_pairs: int = 0
    repeats: int = 0
    other_labels: int = 0
    """The repeats whose label differs from their first row's."""
    other_scores: int = 0


def attributes_of(table: pd.DataFrame) -> list[str]:
    """The attributes of an image or pair table, the main one first."""
    return [name.partition(":")[2] for name in table if name.startswith((GROUP, SIDES[0]))]


def shared_group(first: Ints, second: Ints) -> Ints:
    """The group of both sides: UNKNOWN if a side's is, and MIXED if they differ."""
    shared = np.where(first == second, first, MIXED)
    shared[np.minimum(first, second) == UNKNOWN] = UNKNOWN
    return shared


def group_names(pairs: pd.DataFrame, attribute: str) -> list[str]:
    sides = (pairs[side + attribute].astype("category") for side in SIDES)
    return sorted({name for side in sides for name in side.cat.categories})


def side_groups(pairs: pd.DataFrame, attribute: str) -> tuple[Ints, Ints, list[str]]:
    """The group on each side of each pair, as an index into the names."""
    sides = [pairs[side + attribute].astype("category") for side in SIDES]
    names = group_names(pairs, attribute)
    first, second = (side.cat.set_categories(names).cat.codes.to_numpy() for side in sides)
    return first, second, names


def pair_groups(pairs: pd.DataFrame, attribute: str) -> tuple[Ints, list[str]]:
    """Each pair's shared group, as an index into the names."""
    first, second, names = side_groups(pairs, attribute)
    return shared_group(first, second), names


def units_of(scored: pd.DataFrame, images: pd.DataFrame) -> tuple[Ints, Ints, Unit]:
    """What makes pairs depend on each other, as far as the data tells: people, images or
    nothing."""
    first, second = scored["first"].to_numpy(), scored["second"].to_numpy()
    if images.identity.notna().all():
        person = images.identity.factorize()[0].astype(np.int32)
        return person[first], person[second], "people"
    if len(images) > 1:
        return first, second, "images"
    rows = np.arange(len(scored), dtype=np.int32)
    return rows, rows, "pairs"


# Pairs among a set of images, where no list gives them.


def _sample(
    starts: Ints, counts: Ints, limit: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Position i pairs with the `counts[i]` positions from `starts[i]`: all, or a uniform
    sample."""
    ends = np.cumsum(counts, dtype=np.int64)
    total = int(counts.sum())
    chosen = (
        np.arange(total) if total <= limit else np.sort(random.choice(total, limit, replace=False))
    )
    first = np.searchsorted(ends, chosen, "right")
    return first, starts[first] + chosen - (ends[first] - counts[first])


def draw_pairs(
    person: Ints, genuine_limit: int, impostor_limit: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Distinct unordered pairs of rows, the genuine ones first."""
    order = np.argsort(person, kind="stable")
    places = np.arange(len(person))
    next_person = np.searchsorted(person[order], person[order], "right")
    genuine = _sample(places + 1, next_person - places - 1, genuine_limit, random)
    impostors = _sample(next_person, len(person) - next_person, impostor_limit, random)
    return order[np.r_[genuine[0], impostors[0]]], order[np.r_[genuine[1], impostors[1]]]


# The people and couples who weigh most on a rate.

Who = tuple[int, ...]
"""One person, or a couple."""
HEAVY = 2
"""Someone with this many times the usual number of pairs can hide the others' errors."""


def couple_keys(first: Ints, second: Ints) -> Ints:
    """One number for two people, in either order."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


def couple_of(key: int) -> tuple[int, int]:
    return divmod(int(key), 2**32)


def by_person(first: Ints, second: Ints, people: int) -> Ints:
    """How many of these pairs each person is in."""
    return np.bincount(first, minlength=people) + np.bincount(
        second[first != second], minlength=people
    )


def pairs_of(who: Who, first: Ints, second: Ints) -> Bools:
    """All of a person's pairs, or those of a couple with each other."""
    if len(who) == 1:
        return (first == who[0]) | (second == who[0])
    return ((first == who[0]) & (second == who[1])) | ((first == who[1]) & (second == who[0]))


def most_influential(first: Ints, second: Ints, wrong: Bools) -> list[Who]:
    """The couple with most errors, the person with most, the person without whom the rate is
    lowest, and the person of many pairs without whom it is highest. Without errors, nobody."""
    if not wrong.any():
        return []
    found: list[Who] = []
    across = wrong & (first != second)
    if across.any():
        found.append(couple_of(pd.Series(couple_keys(first[across], second[across])).mode()[0]))

    people = int(max(first.max(), second.max())) + 1
    pairs = by_person(first, second, people)
    errors = by_person(first[wrong], second[wrong], people)
    rate_without = (wrong.sum() - errors) / np.maximum(len(wrong) - pairs, 1)
    found += [(int(errors.argmax()),), (int(rate_without.argmin()),)]
    heavy = np.flatnonzero(pairs > HEAVY * np.median(pairs[pairs > 0]))
    if len(heavy):
        found.append((int(heavy[rate_without[heavy].argmax()]),))
    return list(dict.fromkeys(found))


def has_both_classes(labels: Bools) -> bool:
    return bool(labels.any() and not labels.all())
