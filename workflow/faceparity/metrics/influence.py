"""The people and couples who weigh most on a rate."""

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints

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
