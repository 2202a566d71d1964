"""Who was to be compared in each group, and how much of that failed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceparity.arrays import Bools, Ints
from faceparity.metrics.audit import EVERYBODY
from faceparity.metrics.pairs import (
    GROUP,
    attributes_of,
    most_influential,
    pairs_of,
    shared_group,
    side_groups,
    units_of,
)
from faceparity.metrics.roc import NAN


def unit_names(images: pd.DataFrame, unit: str) -> list[str]:
    """What the numbers from `units_of` stand for."""
    return (images.identity.unique() if unit == "people" else images.image).tolist()


class Census:
    """Of the `counted` pairs, those that `failed` included. `lost` images have no embedding."""

    def __init__(
        self, images: pd.DataFrame, pairs: pd.DataFrame, counted: Bools, failed: Bools, lost: Bools
    ) -> None:
        self.images, self.pairs, self.counted = images, pairs, counted
        self.failed, self.lost, self.labels = failed, lost, pairs.label.to_numpy()
        self.first, self.second, self.unit = units_of(pairs, images)
        self.names = unit_names(images, self.unit)
        self.is_used = np.zeros(len(images), bool)
        self.is_used[pairs["first"]] = self.is_used[pairs["second"]] = True
        self.owner = np.arange(len(images))
        if self.unit == "people":
            self.owner = images.identity.factorize()[0]
        self.people = self._people_at_most()
        self.most_people = max(side.max() for side in self.people) + 1

    def notes(self) -> dict[str, Any]:
        """`census` has a record for each group, and `unknown` each attribute's share of people
        who have no group."""
        everybody = self._count_people(self.counted, self.counted)
        records = [self._record("", EVERYBODY, everybody, self.counted, self.is_used)]
        unknown = {}
        for attribute in attributes_of(self.pairs):
            one, other, groups = side_groups(self.pairs, attribute)
            codes = shared_group(one, other)
            unknown[attribute] = (everybody - self._count_people(one >= 0, other >= 0)) / everybody
            for code, group in enumerate(groups):
                people = self._count_people(one == code, other == code)
                shown = self.is_used & (self.images[GROUP + attribute] == group).to_numpy()
                rows = self.counted & (codes == code)
                records.append(self._record(attribute, group, people, rows, shown))
        return {"census": records, "unknown": unknown}

    def _people_at_most(self) -> tuple[Ints, Ints]:
        """The person on each side. Without identities, only genuine pairs show that two images
        are of one person, so there may be fewer people than this."""
        first, second, genuine = self.first, self.second, self.labels
        if self.unit == "people":
            return first, second
        if self.unit == "pairs":
            return first, np.where(genuine, first, first + len(first))
        links = np.ones(genuine.sum(), bool), (first[genuine], second[genuine])
        graph = coo_array(links, shape=(len(self.images), len(self.images)))
        person = connected_components(graph, directed=False)[1]
        return person[first], person[second]

    def _count_people(self, *sides: Bools) -> int:
        seen = np.zeros(self.most_people, bool)
        for people, rows in zip(self.people, sides, strict=True):
            seen[people.compress(rows & self.counted)] = True
        return int(seen.sum())

    def _record(
        self, attribute: str, group: str, people: int, rows: Bools, images: Bools
    ) -> dict[str, Any]:
        without = {}
        if self.unit != "pairs" and (rows & self.failed).any():
            for who in most_influential(self.first[rows], self.second[rows], self.failed[rows]):
                other_rows = rows & ~pairs_of(who, self.first, self.second)
                other_images = images & (self.owner != who[0]) if len(who) == 1 else images
                name = " and ".join(self.names[person] for person in who)
                without[name] = self._failed_share(other_rows, other_images)
        return {
            "attribute": attribute,
            "group": group,
            "people": people,
            "failed_comparisons": int((rows & self.failed).sum()),
            "failed": self._failed_share(rows, images),
            "failed_without": without,
            "failed_fmr": _share(self.failed, rows & ~self.labels),
            "failed_fnmr": _share(self.failed, rows & self.labels),
        }

    def _failed_share(self, rows: Bools, images: Bools) -> float:
        """Of comparisons or of acquisitions, whichever is larger."""
        acquisitions = _share(self.lost, images) if self.lost.any() else NAN
        return float(np.fmax(_share(self.failed, rows), acquisitions))


def _share(part: Bools, whole: Bools) -> float:
    return int(np.count_nonzero(part & whole)) / (int(np.count_nonzero(whole)) or NAN)
