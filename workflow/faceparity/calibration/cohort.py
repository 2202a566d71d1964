"""A cohort: one mean embedding per calibration person, to measure how crowded a face's region
is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Floats, Ints
from faceparity.calibration.method import NotApplicable, Pairs
from faceparity.metrics.similarity import unit_length

MIN_PEOPLE = 50
IMAGES_AT_ONCE = 1024
STRANGER_SHARE = 0.001


@dataclass(frozen=True)
class Cohort:
    people: Ints
    centres: Floats
    match_level: float
    """A cosine with a member that only `STRANGER_SHARE` of other people's images reach."""

    @classmethod
    def of(cls, pairs: Pairs) -> Self:
        rows, vectors = pairs.distinct_images(), pairs.images.embeddings
        if pairs.images.identity is None:
            raise NotApplicable("it needs identities")
        people, member = np.unique(pairs.images.identity[rows], return_inverse=True)
        if len(people) < MIN_PEOPLE:
            raise NotApplicable(
                f"it needs {MIN_PEOPLE} people to calibrate on, and there are {len(people)}"
            )
        order = np.argsort(member, kind="stable")
        sums = np.add.reduceat(
            unit_length(vectors[rows[order]]), np.searchsorted(member[order], range(len(people)))
        )
        cohort = cls(people, unit_length(sums), 1)
        nearest = cohort.nearest(vectors[rows], member, 1)[0]
        return cls(people, cohort.centres, float(np.quantile(nearest, 1 - STRANGER_SHARE)))

    def members(self, identity: Ints | None, count: int) -> Ints:
        """Each image's own place in the cohort, or -1."""
        if identity is None:
            return np.full(count, -1)
        places = np.searchsorted(self.people, identity).clip(max=len(self.people) - 1)
        return np.where(self.people[places] == identity, places, -1)

    def nearest(self, vectors: Floats, own: Ints, count: int) -> tuple[Floats, Ints]:
        """Each image's highest cosines with members other than its own, descending, and who they
        are."""
        scores, members = np.empty((len(vectors), count)), np.empty((len(vectors), count), np.int32)
        for start in range(0, len(vectors), IMAGES_AT_ONCE):
            part = slice(start, start + IMAGES_AT_ONCE)
            distances = -(unit_length(vectors[part]) @ self.centres.T)
            inside = np.flatnonzero(own[part] >= 0)
            distances[inside, own[part][inside]] = np.inf
            top = np.argpartition(distances, count - 1, axis=1)[:, :count]
            members[part] = np.take_along_axis(
                top, np.take_along_axis(distances, top, 1).argsort(axis=1), 1
            )
            scores[part] = -np.take_along_axis(distances, members[part], 1)
        return scores, members

    def statistics(self, pairs: Pairs, tops: Sequence[int], spread: int) -> tuple[Floats, Floats]:
        """For each side, the means of its top few cohort scores and the deviation of its top
        `spread`.

        Both people of a pair are left out. Otherwise a calibration impostor would find the other
        person in the cohort, which no new pair can, and the threshold would come out too low.
        """
        rows = pairs.distinct_images()
        own = self.members(pairs.images.identity, len(pairs.images.embeddings))
        most = len(self.people) - 2
        scores, members = self.nearest(
            pairs.images.embeddings[rows], own[rows], min(max(*tops, spread), most) + 1
        )
        sums, squares = scores.cumsum(axis=1), np.square(scores).cumsum(axis=1)
        order = members.argsort(axis=1)
        keys = (
            np.take_along_axis(members, order, 1) + len(self.people) * np.arange(len(rows))[:, None]
        ).ravel()
        place = np.zeros(len(own), np.int64)
        place[rows] = np.arange(len(rows))

        def side(image: Ints, other: Ints) -> Floats:
            wanted = image * len(self.people) + other
            at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            listed = (keys[at] == wanted) & (other >= 0)
            rank = order.ravel()[at]
            score = scores[image, rank]

            def mean(totals: Floats, left_out: Floats, count: int) -> Floats:
                count = min(count, most)
                skips = listed & (rank < count)
                return (totals[image, count - 1 + skips] - skips * left_out) / count

            variance = mean(squares, score**2, spread) - mean(sums, score, spread) ** 2
            return np.stack(
                [*(mean(sums, score, top) for top in tops), np.sqrt(variance.clip(1e-12))]
            )

        return side(place[pairs.first], own[pairs.second]), side(
            place[pairs.second], own[pairs.first]
        )
