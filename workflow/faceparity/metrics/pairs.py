"""Tables of pairs: their groups and people, and `ScoredPairs`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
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


@dataclass(frozen=True)
class NotCounted:
    """The rows that add no evidence."""

    self_pairs: int = 0
    repeats: int = 0
    other_labels: int = 0
    """The repeats whose label differs from their first row's."""
    other_scores: int = 0


@dataclass(frozen=True, eq=False)
class ScoredPairs:
    """One model's scores for the pairs of a data set that it could compare.

    `pairs` has the data set's columns, and also `score` (higher is more alike), `row` (in the data
    set), `tested` (whether it is in a test fold) and `counted` (false for repeats and self-pairs,
    which are in no error rate).
    """

    pairs: pd.DataFrame
    images: pd.DataFrame
    distance: bool = False
    """Whether the scores are minus the user's distances."""
    cosines: bool = True
    """Whether they lie between -1 and 1."""
    not_counted: NotCounted = NotCounted()
    warnings: list[str] = field(default_factory=list)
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

    @property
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

    def each_group(self) -> Iterator[tuple[str, str, Bools]]:
        """An attribute, a group and its pairs that count, starting with all pairs together."""
        for attribute, (codes, names) in self.groups.items():
            for code, group in enumerate(names):
                yield attribute, group, (codes == code) & self.counted

    def behind(self, rate: RateName) -> Bools:
        """The pairs that this rate is a share of."""
        return self.counted & (self.labels == (rate == "fnmr"))

    def only_tested(self) -> Self:
        """The pairs that a method's `Predictions` are for."""
        tested = self.pairs.tested
        return self if tested.all() else replace(self, pairs=self.pairs[tested])

    def save(self, scores_path: Path, losses_path: Path) -> None:
        write_table(losses_path, self.losses)
        run = {"distance": self.distance, "warnings": self.warnings}
        run["not_counted"] = asdict(self.not_counted)
        write_table(scores_path, self.pairs, run=run, cosines=self.cosines)

    @classmethod
    def load(cls, scores_path: Path, images: pd.DataFrame, losses_path: Path | None = None) -> Self:
        notes = read_notes(scores_path)
        run = notes["run"]
        return cls(
            read_table(scores_path),
            images,
            run["distance"],
            notes["cosines"],
            NotCounted(**run["not_counted"]),
            run["warnings"],
            read_table(losses_path) if losses_path else pd.DataFrame(),
        )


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


def _sample(
    starts: Ints, counts: Ints, limit: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Position i pairs with the `counts[i]` positions from `starts[i]`: all, or a uniform
    sample."""
    ends = np.cumsum(counts, dtype=np.int64)
    total = int(counts.sum())
    chosen = (
        np.sort(random.choice(total, limit, replace=False)) if total > limit else np.arange(total)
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


def couple_keys(first: Ints, second: Ints) -> Ints:
    """One number for two people, in either order."""
    return np.minimum(first, second).astype(np.int64) * COUPLE + np.maximum(first, second)


def has_both_classes(labels: Bools) -> bool:
    return bool(labels.any() and not labels.all())
