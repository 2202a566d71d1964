"""People to audit whose true error rates are known: synthetic ones, or drawn from LFW."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from faceparity.arrays import Floats, Ints
from faceparity.metrics.pairs import ScoredPairs, Weight

Random = np.random.Generator
THRESHOLDS = {fmr: float(-ndtri(fmr)) for fmr in (0.01, 0.001)}
GENUINE_MEAN = THRESHOLDS[0.001] - float(ndtri(0.05))
"""The FNMR is then 5% at an FMR of 0.1%, and 0.8% at an FMR of 1%."""
MOST_IMAGES = 25


class Sharing(NamedTuple):
    """The shares of a score's variance that pairs have in common. The rest is the pair's own."""

    people: float
    couple: float
    images: float
    genuine_person: float
    genuine_images: float


SHARING = {
    "strong": Sharing(0.2, 0.6, 0.05, 0.5, 0.3),
    "mild": Sharing(0.1, 0.3, 0.05, 0.2, 0.2),
    "images": Sharing(0, 0, 0.4, 0, 0.6),
    "none": Sharing(0, 0, 0, 0, 0),
}


@dataclass(frozen=True)
class Design:
    """Who is compared with whom. Pairs stay within a group."""

    people: int
    """In each group."""
    images: int | None
    """Of each person. With None it varies from 1 to 25, and most people have few."""
    sampled: int | None = None
    """The most pairs of each kind in a group. With None, all pairs."""
    groups: int = 1
    named: str = "people"
    """What the auditor is told of: `people`, `images` or `nothing`."""
    weight: Weight = "pairs"

    def __str__(self) -> str:
        pairs = f"{self.sampled:,} sampled" if self.sampled else "all pairs"
        text = f"{self.people:,} x {self.images or '1 to 25'}, {pairs}"
        text += ", by people" if self.weight == "people" else ""
        return text if self.named == "people" else f"{text}, {self.named} named"

    def pairs(self, random: Random) -> "Pairs":
        counts = np.full(self.people, self.images or 0)
        if not self.images:
            # The same spread in every run, so that one auditor serves them all.
            quantiles = (np.arange(self.people) + 0.5) / self.people
            counts = np.minimum(quantiles**-0.85, MOST_IMAGES).astype(int)
        person = np.repeat(np.arange(self.people), counts)
        first, second = _sample(person, self.sampled, random)
        groups = np.arange(self.groups)[:, None]
        return Pairs(
            (person + groups * self.people).ravel(),
            (first + groups * len(person)).ravel(),
            (second + groups * len(person)).ravel(),
            np.repeat(groups, len(person)),
        )


def _sample(person: Ints, most: int | None, random: Random) -> tuple[Ints, Ints]:
    if most is None:
        first, second = np.triu_indices(len(person), 1)
        return first, second
    genuine = []
    for gap in range(1, MOST_IMAGES):
        starts = np.flatnonzero(person[:-gap] == person[gap:])
        genuine.append(np.column_stack([starts, starts + gap]))
    drawn = np.unique(np.sort(random.integers(len(person), size=(2 * most, 2))), axis=0)
    impostors = drawn[person[drawn[:, 0]] != person[drawn[:, 1]]]
    chosen = [random.permutation(kind)[:most] for kind in (np.concatenate(genuine), impostors)]
    first, second = np.concatenate(chosen).T
    return first, second


class Pairs:
    """Pairs of images, with each image's `person` and `group`. Images go in order of person."""

    def __init__(self, person: Ints, first: Ints, second: Ints, group: Ints) -> None:
        self.person, self.first, self.second = person, first, second
        self.first_person, self.second_person = person[first], person[second]
        self.labels = self.first_person == self.second_person
        self.group, self.second_group = group[first], group[second]
        self.couple = pd.factorize(self.first_person * len(person) + self.second_person)[0]

    def scored(self, named: str = "people", weight: Weight = "pairs") -> ScoredPairs:
        table = pd.DataFrame({"first": self.first, "second": self.second, "label": self.labels})
        if self.second_group.any():
            table["group1:group"], table["group2:group"] = self.group, self.second_group
        identities = {"people": self.person, "images": [None] * len(self.person), "nothing": [None]}
        images = pd.DataFrame({"identity": identities[named]})
        return ScoredPairs(table.assign(counted=True), images, weight=weight)

    def noise(self, sharing: Sharing, random: Random) -> Floats:
        """A standard normal number for each pair, for a new set of people."""

        def effects(count: int, variance: float) -> Floats:
            return random.standard_normal(count) * np.sqrt(variance)

        people, images = int(self.person.max()) + 1, len(self.person)
        person, image = effects(people, sharing.people / 2), effects(images, sharing.images / 2)
        noise = effects(len(self.first), 1 - sharing.people - sharing.couple - sharing.images)
        noise += effects(int(self.couple.max()) + 1, sharing.couple)[self.couple]
        of_image = person[self.person] + image
        noise += of_image[self.first] + of_image[self.second]

        rows = np.flatnonzero(self.labels)
        image = effects(images, sharing.genuine_images / 2)
        noise[rows] = effects(len(rows), 1 - sharing.genuine_person - sharing.genuine_images)
        noise[rows] += effects(people, sharing.genuine_person)[self.first_person[rows]]
        noise[rows] += image[self.first[rows]] + image[self.second[rows]]
        return noise


class Model(NamedTuple):
    """Normal scores of variance 1, with these means in each group."""

    impostor_means: Floats
    genuine_means: Floats

    def scores(self, pairs: Pairs, noise: Floats) -> Floats:
        means = np.where(
            pairs.labels, self.genuine_means[pairs.group], self.impostor_means[pairs.group]
        )
        return means + noise

    def fmr(self, threshold: float) -> Floats:
        return ndtr(self.impostor_means - threshold)

    def fnmr(self, threshold: float) -> Floats:
        return ndtr(threshold - self.genuine_means)


def equal_groups(groups: int) -> Model:
    return Model(np.zeros(groups), np.full(groups, GENUINE_MEAN))


class Lfw:
    """Real embeddings. The truth is the rate over all pairs of the people that are drawn from.

    With `images_each`, those are the people who have that many images, cut down to that many.
    """

    def __init__(
        self, folder: Path, file: str, images_each: int | None, weight: Weight = "pairs"
    ) -> None:
        images = pd.read_csv(folder / "images.csv").merge(pd.read_parquet(folder / file))
        if images_each:
            images = images[images.groupby("identity").image.transform("size") >= images_each]
            images = images.groupby("identity").head(images_each)
        vectors = np.stack(images.embedding).astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        self.cosines = vectors @ vectors.T
        self.person = images.identity.factorize()[0]
        self.people = int(self.person.max()) + 1
        same = self.person[:, None] == self.person
        self.weight, images_of = weight, np.bincount(self.person)[self.person]
        kinds = []
        for rows in (np.triu(~same), np.triu(same, 1)):
            one, other = np.nonzero(rows)
            # A genuine pair's person has n (n - 1) / 2 pairs, and a couple has n m.
            pairs = images_of[one] * (images_of[other] - same[one, other])
            weights = 1 / pairs if weight == "people" else np.ones(len(pairs))
            order = np.argsort(scores := self.cosines[rows])
            kinds.append(
                (scores[order].astype(float), np.r_[0, np.cumsum(weights[order])] / weights.sum())
            )
        (self.impostors, self._impostors_below), (self.genuine, self._genuine_below) = kinds
        self.thresholds = {
            fmr: float(self.impostors[np.searchsorted(self._impostors_below, 1 - fmr)])
            for fmr in THRESHOLDS
        }

    def draw(self, people: int, random: Random, groups: int = 1) -> tuple[Pairs, Floats]:
        """All pairs of some people, dealt into groups that are therefore equal in truth."""
        chosen = random.choice(self.people, people * groups, replace=False)
        own = [np.flatnonzero(self.person == person) for person in chosen]
        images = np.concatenate(own)
        person = np.repeat(np.arange(len(own)), [len(rows) for rows in own])
        first, second = np.triu_indices(len(images), 1)
        scores = self.cosines[images[first], images[second]].astype(float)
        return Pairs(person, first, second, person % groups), scores

    def fmr(self, threshold: float) -> Floats:
        return 1 - self._impostors_below[np.searchsorted(self.impostors, [threshold])]

    def fnmr(self, threshold: float) -> Floats:
        return self._genuine_below[np.searchsorted(self.genuine, [threshold])]
