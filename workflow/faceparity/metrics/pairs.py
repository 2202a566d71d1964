"""Tables of pairs: their groups and people, and `ScoredPairs`."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import scipy

from faceparity.arrays import Bools, Floats, Ints
from faceparity.errors import FaceparityError
from faceparity.storage import read_notes, read_table, write_table

GROUP = "group:"
SIDES = ("group1:", "group2:")
SCORE = "score:"
QUALITY = "quality:"
UNKNOWN = -1
MIXED = -2
NO_FOLD = -1
COUPLE = 2**32
"""`divmod` by this turns one of the `couple_keys` back into its two people."""
EVERYBODY = "all"
"""The one group of the attribute "", which stands for all pairs together."""
RateName = Literal["fmr", "fnmr"]
Unit = Literal["people", "images", "pairs"]
"""What makes pairs depend on each other, as far as the data tells."""
Weight = Literal["pairs", "people"]
"""What counts the same in a rate: every pair, or every person and every couple."""
FIRST, SECOND, EITHER = 1, 2, 3
"""An image's side. One of side 0 is in no pair."""
MEETS = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 1]], bool)
"""Whether images of two sides are compared."""
FEWEST_PEOPLE = 10
NOTED = ("distance", "cosines", "precision", "lowest", "weight", "is_every", "warnings", "doubts")


@dataclass(frozen=True)
class Couples:
    """How many pairs each two people have, where all their images meet. People with the same
    numbers of images are of one kind, so nothing here grows with the square of the people."""

    kind: Ints
    """Of each person."""
    sizes: Floats
    """The pairs between a person of one kind and a person of another."""

    @classmethod
    def of(cls, person: Ints, side: Ints, one: Bools | bool, other: Bools | bool) -> Self:
        """Of the pairs that join an image among `one` with an image among `other`."""
        meets = np.kron(MEETS, MEETS).astype(float)
        roles, role = np.unique(4 * side + FIRST * one + SECOND * other, return_inverse=True)
        counts = np.zeros((person.max() + 1, len(roles)), np.int64)
        np.add.at(counts, (person, role), 1)
        kind = pd.DataFrame(counts).groupby(list(range(len(roles)))).ngroup().to_numpy()
        kinds = np.zeros((kind.max() + 1, len(roles)))
        kinds[kind] = counts
        return cls(kind, kinds @ meets[np.ix_(roles, roles)] @ kinds.T)

    def by_person(self, values: Floats) -> Floats:
        """Each person's sum over all the others, of a value for each two kinds."""
        return (values @ np.bincount(self.kind) - values.diagonal())[self.kind]

    @property
    def pairs(self) -> int:
        return round(self.by_person(self.sizes).sum() / 2)


@dataclass(frozen=True, eq=False)
class ScoredPairs:
    """One model's scores for the pairs of a data set that it could compare.

    `pairs` has the data set's columns, and also `score` (higher is more alike), `row` (in the data
    set), `tested` (whether it is in a test fold) and `counted` (false for the repeats and copies,
    which are in no error rate). Where the rows are a sample, each `stands_for` so many pairs.
    """

    pairs: pd.DataFrame
    images: pd.DataFrame
    distance: bool = False
    """Whether the scores are minus the user's distances."""
    cosines: bool = True
    """Whether they lie between -1 and 1."""
    precision: str = "float64"
    """The type that the user's scores had."""
    lowest: float | None = None
    """If some pairs were rejected without a score: the lowest real one. Theirs are under it."""
    weight: Weight = "pairs"
    side: Ints | None = None
    """If the impostors are all that the images give: each image's side, and 0 if it has none."""
    is_every: bool = False
    """Whether the rows are to give the counts of all those pairs, and not their own."""
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """As those of a `Dataset`."""
    losses: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The images and pairs that were left out, by group and reason."""

    @property
    def scores(self) -> Floats:
        return self.pairs.score.to_numpy()

    @cached_property
    def labels(self) -> Bools:
        return self.pairs.label.to_numpy()

    @cached_property
    def counted(self) -> Bools:
        return self.pairs.counted.to_numpy()

    @property
    def sign(self) -> int:
        """It turns a threshold on the scores into one on the user's scale, and back."""
        return -1 if self.distance else 1

    def cut(self, threshold: float) -> float:
        """A user's threshold on these scores. In float32 a score of 0.7 is under 0.7, but the
        system that gave it accepts it."""
        with np.errstate(over="ignore"):
            cut = self.sign * float(np.array(threshold, self.precision))
        return cut if self.lowest is None else max(cut, self.lowest)

    @cached_property
    def _units(self) -> tuple[Ints, Ints, Unit]:
        return units_of(self.pairs, self.images)

    @property
    def people(self) -> tuple[Ints, Ints]:
        """The person on each side of each pair, or the `unit` that stands in for one."""
        return self._units[:2]

    @property
    def unit(self) -> Unit:
        return self._units[2]

    @cached_property
    def names(self) -> list[str]:
        """What the numbers in `people` stand for."""
        images = self.images
        return (images.identity.unique() if self.unit == "people" else images.image).tolist()

    @property
    def attributes(self) -> list[str]:
        return attributes_of(self.pairs)

    @cached_property
    def groups(self) -> dict[str, tuple[Ints, list[str]]]:
        """By attribute, from "" on: each pair's group as an index into the names."""
        everybody = np.zeros(len(self.pairs), np.int8), [EVERYBODY]
        return {"": everybody} | {name: pair_groups(self.pairs, name) for name in self.attributes}

    def in_group(self, attribute: str, code: int) -> Bools:
        """The images of one of the `groups`, or with UNKNOWN those of none."""
        if not attribute:
            return np.ones(len(self.images), bool)
        column = pd.Categorical(self.images[GROUP + attribute])
        return column.set_categories(self.groups[attribute][1]).codes == code

    def between(self, attribute: str, one: int, other: int) -> tuple[Bools, Bools] | None:
        """The images of two groups, unless the pairs are only those of a list."""
        if self.side is None:
            return None
        return self.in_group(attribute, one), self.in_group(attribute, other)

    def couples(self, one: Bools | bool = True, other: Bools | bool = True) -> Couples:
        """Between two sets of images, where the impostors are all that the images give."""
        assert self.side is not None
        return Couples.of(self.person, self.side, one, other)

    @cached_property
    def person(self) -> Ints:
        """Of each image."""
        return self.images.identity.factorize()[0]

    @cached_property
    def _people_at_most(self) -> tuple[Ints, Ints]:
        first, second = self.people
        if self.unit == "pairs":
            return first, np.where(self.labels, first, first + len(first))
        if self.unit == "images":
            person = components(first, second, self.labels)
            return person[first], person[second]
        return first, second

    def count_people(self, attribute: str, codes: Ints | list[int]) -> int:
        """How many people these groups have. Without identities, only genuine pairs show that two
        images are of one person, so there may be fewer."""
        if self.side is not None:
            theirs = np.any([self.in_group(attribute, code) for code in codes], axis=0)
            return len(np.unique(self.person[theirs & (self.side > 0)]))
        sides = side_groups(self.pairs, attribute)[:2] if attribute else 2 * self.groups[""][:1]
        seen = np.zeros(max(people.max() for people in self._people_at_most) + 1, bool)
        for people, side in zip(self._people_at_most, sides, strict=True):
            seen[people.compress(np.isin(side, codes) & self.counted)] = True
        return int(seen.sum())

    def behind(self, rate: RateName) -> Bools:
        """The pairs that this rate is a share of."""
        return self.counted & (self.labels == (rate == "fnmr"))

    def weighted(self, weight: Weight | None) -> Self:
        """With the user's weight, if they chose one."""
        if weight == "people" and self.unit != "people":
            raise FaceparityError("--weight people needs identities, and the data names none.")
        return replace(self, weight=weight) if weight else self

    def only_tested(self) -> Self:
        """The pairs that a method's `Predictions` are for."""
        tested = self.pairs.tested
        return self if tested.all() else replace(self, pairs=self.pairs[tested])

    def save(self, scores_path: Path, losses_path: Path | None = None) -> None:
        if losses_path:
            write_table(losses_path, self.losses)
        notes = {key: getattr(self, key) for key in NOTED}
        side = None if self.side is None else "".join(map(str, self.side))
        write_table(scores_path, self.pairs, side=side, **notes)

    @classmethod
    def load(cls, scores_path: Path, images: pd.DataFrame, losses_path: Path | None = None) -> Self:
        notes = read_notes(scores_path)
        return cls(
            read_table(scores_path),
            images,
            side=notes.get("side") and np.array(list(notes["side"]), np.int8),
            losses=read_table(losses_path) if losses_path else pd.DataFrame(),
            **{key: notes[key] for key in NOTED if key in notes},
        )


def has_enough_people(people: int) -> bool:
    """Whether a group may be passed, failed, named the worst or allowed to set a threshold."""
    return people >= FEWEST_PEOPLE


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
    return sorted({name for side in sides for name in side.cat.categories}, key=in_reading_order)


def in_reading_order(name: str) -> tuple[list[str | float], str]:
    """A key by which numbers sort as numbers, also within a name."""
    parts = re.split(r"((?:^-|(?<= )-)?\d+(?:\.\d+)?)", str(name))
    return [float(part) if place % 2 else part for place, part in enumerate(parts)], str(name)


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


def units_of(pairs: pd.DataFrame, images: pd.DataFrame) -> tuple[Ints, Ints, Unit]:
    """The person on each side of each pair; or the image, or the pair, if the data names none."""
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    if images.identity.notna().all():
        person = images.identity.factorize()[0].astype(np.int32)
        return person[first], person[second], "people"
    if len(images) > 1:
        return first, second, "images"
    rows = np.arange(len(pairs), dtype=np.int32)
    return rows, rows, "pairs"


def components(first: Ints, second: Ints, links: Bools, count: int = 0) -> Ints:
    """The connected component of each person or image, where the pairs marked as `links` join
    their two sides."""
    count = count or int(max(first.max(), second.max())) + 1
    edges = np.ones(links.sum(), bool), (first[links], second[links])
    graph = scipy.sparse.coo_array(edges, (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _sample(
    starts: Ints, counts: Ints, limit: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Position i pairs with the `counts[i]` positions from `starts[i]`: all, or a sample."""
    ends, total = np.cumsum(counts, dtype=np.int64), int(counts.sum())
    chosen = np.arange(min(total, limit))
    if total > limit:
        chosen = np.sort(random.choice(total, limit, replace=False))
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


def couple_keys(first: Ints, second: Ints) -> Ints:
    """One number for two people, in either order."""
    return np.minimum(first, second).astype(np.int64) * COUPLE + np.maximum(first, second)


def has_both_classes(labels: Bools) -> bool:
    return bool(labels.any() and not labels.all())
