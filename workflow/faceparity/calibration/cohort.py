"""A cohort: one mean embedding per calibration person, to measure how crowded a face's region
is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from faceparity.arrays import Floats, Ints
from faceparity.calibration.maps import members_of
from faceparity.calibration.method import NotApplicable, Pairs
from faceparity.calibration.whitening import Whitening, sums_by_person
from faceparity.metrics.similarity import unit_length

MIN_PEOPLE = 50
IMAGES_AT_ONCE = 1024
STRANGER_SHARE = 0.001


def calibration_people(pairs: Pairs) -> tuple[Ints, Floats]:
    """The person and the embedding of each image in the pairs, if they suffice for a cohort."""
    rows, vectors = pairs.distinct_images(), pairs.images.embeddings
    if pairs.images.identity is None:
        raise NotApplicable("it needs identities")
    identity = pairs.images.identity[rows]
    if (people := len(np.unique(identity))) < MIN_PEOPLE:
        raise NotApplicable(f"it needs {MIN_PEOPLE} people to calibrate on, and there are {people}")
    return identity, vectors[rows]


@dataclass(frozen=True)
class Cohort:
    people: Ints
    centres: Floats
    match_level: float
    """A cosine with a member that only `STRANGER_SHARE` of other people's images reach."""
    whitening: Whitening | None = None
    """What an embedding goes through before it is compared with the centres."""

    @classmethod
    def of(
        cls,
        pairs: Pairs,
        whitening: Whitening | None = None,
        most_people: int | None = None,
        seed: int = 0,
    ) -> Self:
        identity, vectors = calibration_people(pairs)
        people = np.unique(identity)
        if most_people and len(people) > most_people:
            people = np.sort(np.random.default_rng(seed).choice(people, most_people, replace=False))
            inside = np.isin(identity, people)
            identity, vectors = identity[inside], vectors[inside]
        member = np.searchsorted(people, identity)
        sums = sums_by_person((whitening or unit_length)(vectors), member)
        cohort = cls(people, unit_length(sums), 1, whitening)
        nearest = cohort.nearest(vectors, member, 1)[0]
        return replace(cohort, match_level=float(np.quantile(nearest, 1 - STRANGER_SHARE)))

    def members(self, identity: Ints | None, count: int) -> Ints:
        """Each image's own place in the cohort, or -1."""
        if identity is None:
            return np.full(count, -1)
        places = np.searchsorted(self.people, identity).clip(max=len(self.people) - 1)
        return np.where(self.people[places] == identity, places, -1)

    def recognised(self, vectors: Floats) -> Ints:
        """The member whom each image matches best, or -1 if it matches none."""
        places = np.empty(len(vectors), np.int64)
        for start in range(0, len(vectors), IMAGES_AT_ONCE):
            part = slice(start, start + IMAGES_AT_ONCE)
            scores = (self.whitening or unit_length)(vectors[part]) @ self.centres.T
            places[part] = np.where(scores.max(axis=1) >= self.match_level, scores.argmax(1), -1)
        return places

    def nearest(self, vectors: Floats, own: Ints, count: int) -> tuple[Floats, Ints]:
        """Each image's highest cosines with members other than its own, descending, and who they
        are."""
        scores, members = np.empty((len(vectors), count)), np.empty((len(vectors), count), np.int32)
        for start in range(0, len(vectors), IMAGES_AT_ONCE):
            part = slice(start, start + IMAGES_AT_ONCE)
            distances = -((self.whitening or unit_length)(vectors[part]) @ self.centres.T)
            inside = np.flatnonzero(own[part] >= 0)
            distances[inside, own[part][inside]] = np.inf
            top = np.argpartition(distances, count - 1, axis=1)[:, :count]
            members[part] = np.take_along_axis(
                top, np.take_along_axis(distances, top, 1).argsort(axis=1), 1
            )
            scores[part] = -np.take_along_axis(distances, members[part], 1)
        return scores, members

    def statistics(
        self, pairs: Pairs, tops: Sequence[int], spread: int, *, recognise: bool = False
    ) -> tuple[Floats, Floats]:
        """For each side, the means of its top few cohort scores and the deviation of its top
        `spread`.

        Both people of a pair are left out. Otherwise a calibration impostor would find the other
        person in the cohort, which no new pair can, and the threshold would come out too low.
        With `recognise`, a member who comes without a name is known by the face.
        """
        rows, vectors = pairs.distinct_images(), pairs.images.embeddings
        own = self.members(pairs.images.identity, len(vectors))
        if recognise:
            unnamed = rows[own[rows] < 0]
            own[unnamed] = self.recognised(vectors[unnamed])
        most = len(self.people) - 2
        listed = min(max(*tops, spread), most) + 1
        place = np.zeros(len(own), np.int64)
        place[rows] = np.arange(len(rows))
        batch, image = np.divmod(place[np.r_[pairs.first, pairs.second]], IMAGES_AT_ONCE)
        other = own[np.r_[pairs.second, pairs.first]]
        found = np.empty((len(tops) + 1, len(image)))
        for number, sides in enumerate(members_of(batch, int(batch.max()) + 1)):
            part = rows[number * IMAGES_AT_ONCE :][:IMAGES_AT_ONCE]
            scores, members = self.nearest(vectors[part], own[part], listed)
            # The last column stands for someone outside the cohort, who ranks too low to count.
            ranks = np.full((len(part), len(self.people) + 1), listed - 1, np.int16)
            np.put_along_axis(ranks, members, np.arange(listed), axis=1)
            skipped = image[sides], ranks[image[sides], other[sides]]
            *means, centre = _top_means(scores, skipped, np.minimum([*tops, spread], most))
            (square,) = _top_means(scores**2, skipped, np.minimum([spread], most))
            found[:, sides] = [*means, np.sqrt((square - centre**2).clip(1e-12))]
        return found[:, : len(pairs.first)], found[:, len(pairs.first) :]


def _top_means(values: Floats, skipped: tuple[Ints, Ints], counts: Ints) -> list[Floats]:
    """For each (row, rank) in `skipped`, the means of that row's first few values but that one."""
    row, rank = skipped
    totals, left_out, means = values.cumsum(axis=1), values[skipped], []
    for count in counts:
        skips = rank < count
        means.append((totals[row, count - 1 + skips] - skips * left_out) / count)
    return means
