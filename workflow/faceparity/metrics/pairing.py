"""Pairs among a set of images, where no list gives them."""

import numpy as np

from faceparity.arrays import Ints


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
