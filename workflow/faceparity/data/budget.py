"""Choosing the pairs to have scored, where each one costs money.

Groups, and the people or couples in each, take turns to add a pair until the budget is spent.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.data.dataset import DROPPED, SIDE
from faceparity.data.splits import FOLDS
from faceparity.metrics.pairs import GROUP, attributes_of

GENUINE_TURNS, WITHIN_TURNS, ANYBODY_TURNS = 3, 6, 1
"""Of ten pairs: genuine ones, impostors within a group, and impostors from anybody."""

Pairs = Iterator[tuple[int, int]]


class Person(NamedTuple):
    """Someone's images in one group, by the side of a pair that they may be on."""

    number: int
    fold: int
    firsts: list[int]
    seconds: list[int]


def pairs_within_budget(images: pd.DataFrame, budget: int, seed: int) -> pd.DataFrame:
    """A pair file of at most `budget` distinct pairs. Any number of its first rows is as even."""
    random = np.random.default_rng(seed)
    if DROPPED in images:
        images = images[~images[DROPPED]]
    images = images.sample(frac=1, random_state=random).reset_index(drop=True)
    attributes = attributes_of(images)
    # Dealing people out in order of group gives every fold its share of each group.
    dealt = images.sort_values([GROUP + name for name in attributes], kind="stable").identity
    person = pd.Index(dealt.unique()).get_indexer(images.identity)
    images = images.assign(person=person, fold=person % FOLDS + 1)

    drawing = _Drawing(random, is_between=SIDE in images)
    everybody = _people(images)
    groupings = (images.groupby(GROUP + name, dropna=False) for name in attributes)
    by_attribute = [[_people(group) for _, group in grouping] for grouping in groupings]
    genuine = _in_turn(_in_turn(map(drawing.genuine, groups)) for groups in by_attribute)
    within = _in_turn(_in_turn(map(drawing.impostors, groups)) for groups in by_attribute)
    anybody = drawing.impostors(everybody)
    turns: list[Pairs] = [chain(genuine, drawing.genuine(everybody))] * GENUINE_TURNS
    turns += [chain(within, anybody)] * WITHIN_TURNS + [anybody] * ANYBODY_TURNS
    rows = np.array(list(islice(_in_turn(turns), budget)), int).reshape(-1, 2)
    return _as_pair_file(*(images.iloc[side].reset_index(drop=True) for side in rows.T))


def _people(images: pd.DataFrame) -> list[Person]:
    people: dict[int, Person] = {}
    listed = images[["person", "fold"]].assign(side=images.get(SIDE))
    for row, number, fold, side in listed.itertuples():
        person = people.setdefault(number, Person(number, fold, [], []))
        if side in (1, None):
            person.firsts.append(row)
        if side in (2, None):
            person.seconds.append(row)
    return list(people.values())


def _in_turn(sources: Iterable[Pairs]) -> Pairs:
    """A pair from each source, again and again, until all are spent."""
    while sources:
        unspent = []
        for source in sources:
            if pair := next(source, None):
                yield pair
                unspent.append(source)
        sources = unspent


class _Drawing:
    """Sources of pairs, which together give none twice."""

    def __init__(self, random: np.random.Generator, *, is_between: bool) -> None:
        self.random = random
        self.is_between = is_between
        self.drawn: set[tuple[int, int]] = set()

    def genuine(self, people: list[Person]) -> Pairs:
        shuffled = (people[place] for place in self.random.permutation(len(people)))
        return _in_turn(self._pairs_of(person, person) for person in shuffled)

    def impostors(self, people: list[Person]) -> Pairs:
        """Every couple gets one pair before any gets two, and those within a fold come first."""
        folds = [[one for one in people if one.fold == fold] for fold in range(1, FOLDS + 1)]
        spanning = (both for both in self._couples([people]) if both[0].fold != both[1].fold)
        return _in_turn(self._pairs_of(*both) for both in chain(self._couples(folds), spanning))

    def _couples(self, circles: list[list[Person]]) -> Iterator[tuple[Person, Person]]:
        """In each round, everybody meets the person one place further along their circle."""
        sides = [([p for p in c if p.firsts], [p for p in c if p.seconds]) for c in circles]
        for step in range(max(map(len, circles))):
            couples = []
            for firsts, seconds in sides:
                fewer, more = sorted((len(firsts), len(seconds)))
                # Without sides, the second half of the rounds would repeat the first.
                if step < (fewer if self.is_between else fewer // 2 + 1):
                    for place in range(more if fewer else 0):
                        ahead = (place + step) % fewer
                        one, other = (place, ahead) if len(firsts) == more else (ahead, place)
                        couples.append((firsts[one], seconds[other]))
            if not couples:
                return
            shuffled = (couples[place] for place in self.random.permutation(len(couples)))
            yield from ((one, other) for one, other in shuffled if one.number != other.number)

    def _pairs_of(self, one: Person, other: Person) -> Pairs:
        """From a random start, in an order that changes both images at each step."""
        count = len(one.firsts) * len(other.seconds)
        start = int(self.random.random() * count)
        for index in range(start, start + count):
            lap, place = divmod(index % count, len(one.firsts))
            first, second = one.firsts[place], other.seconds[(lap + place) % len(other.seconds)]
            unordered = min(first, second), max(first, second)
            if first != second and unordered not in self.drawn:
                self.drawn.add(unordered)
                yield first, second


def _as_pair_file(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """From the images on the two sides. A pair that spans two folds has none."""
    headers = {"image": "image", "identity": "id"}
    headers |= {GROUP + name: name for name in attributes_of(first)}
    table = pd.DataFrame()
    for column, header in headers.items():
        table[header + "1"], table[header + "2"] = first[column], second[column]
    table["label"] = (first.person == second.person).astype(int)
    spans = first.fold != second.fold
    placed = np.r_[first.person[~spans], second.person[~spans]]
    # A reader takes an empty fold only where other rows show that it lies between two.
    if not spans.any() or (spans & first.person.isin(placed) & second.person.isin(placed)).any():
        table["fold"] = first.fold.astype("Int32").mask(spans)
    return table
