"""A bootstrap over people: in each replicate a person is in (weight 2) or out, and a pair is in if
both its people are. Membership is one bit, so all the replicates of a pair fit in 32 bytes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from faceparity.arrays import Bools, Floats, Ints, Pixels
from faceparity.metrics.roc import NAN

REPLICATES = 256
"""Replicate 0 holds everybody, and so gives the estimate itself."""
PAIRS_AT_ONCE = 2**15
MOST_UNDEFINED = 0.1
SMALLEST_TAIL = 2000


class OperatingPoint(NamedTuple):
    """A target for the overall FMR, whose threshold each replicate refits, or a fixed threshold."""

    name: str
    target: float | None = None
    threshold: float | None = None


class Rates(NamedTuple):
    """By replicate, and then by group with all pairs together last."""

    fmr: Floats
    fnmr: Floats
    error: Floats


@dataclass(frozen=True)
class Grouping:
    slot: Ints
    """Each pair's group, or one past the last group if it has none."""
    totals: Floats
    """Pairs by replicate, by class (impostor first) and by slot."""


class Bootstrap:
    def __init__(self, first: Ints, second: Ints, labels: Bools, seed: int) -> None:
        self.first, self.second, self.labels = first, second, labels
        people = int(max(first.max(), second.max())) + 1
        self.people = np.random.default_rng(seed).integers(
            0, 256, (people, REPLICATES // 8), np.uint8
        )
        self.people[:, 0] |= 1

    def _bits(self, rows: Ints) -> Pixels:
        return self.people[self.first[rows]] & self.people[self.second[rows]]

    def _count(self, rows: Ints) -> Ints:
        """How many of these pairs each replicate holds."""
        counts = np.zeros(REPLICATES, np.int64)
        for start in range(0, len(rows), PAIRS_AT_ONCE):
            members = np.unpackbits(
                self._bits(rows[start : start + PAIRS_AT_ONCE]), axis=1, bitorder="little"
            )
            counts += members.sum(axis=0, dtype=np.uint16)
        return counts

    def _members(self, rows: Ints) -> Iterator[Bools]:
        for byte in np.ascontiguousarray(self._bits(rows).T):
            yield from ((byte >> bit & 1).view(bool) for bit in range(8))

    def grouping(self, codes: Ints, groups: int) -> Grouping:
        slot = np.where(codes < 0, groups, codes.astype(np.int16)).astype(np.int16)
        totals = [
            [self._count(np.flatnonzero(kind & (slot == group))) for group in range(groups + 1)]
            for kind in (~self.labels, self.labels)
        ]
        return Grouping(slot, np.array(totals, float).transpose(2, 0, 1))

    def rates(
        self, scores: Floats, point: OperatingPoint, groupings: Mapping[str, Grouping]
    ) -> dict[str, Rates]:
        """Only the highest impostors and lowest genuine pairs can be errors, so only they are
        visited."""
        impostors, genuine = np.flatnonzero(~self.labels), np.flatnonzero(self.labels)
        if point.threshold is not None:
            tail: Ints = impostors[scores[impostors] >= point.threshold]
            cuts = np.full(REPLICATES, np.nextafter(point.threshold, -np.inf))
        else:
            assert point.target is not None
            present = next(iter(groupings.values())).totals[:, 0].sum(axis=1)
            tail, cuts = self._cuts(scores, impostors, point.target, present)
        errors = {name: np.zeros_like(grouping.totals) for name, grouping in groupings.items()}
        suspects = tail[scores[tail] > cuts.min()], genuine[scores[genuine] <= cuts.max()]
        for kind, rows in enumerate(suspects):
            own, slots = scores[rows], {name: g.slot[rows] for name, g in groupings.items()}
            for replicate, (members, cut) in enumerate(zip(self._members(rows), cuts, strict=True)):
                wrong = np.flatnonzero(members & (own <= cut if kind else own > cut))
                for name, counts in errors.items():
                    counts[replicate, kind] = np.bincount(
                        slots[name][wrong], minlength=counts.shape[2]
                    )
        return {
            name: _as_rates(errors[name], grouping.totals) for name, grouping in groupings.items()
        }

    def _cuts(
        self, scores: Floats, impostors: Ints, target: float, present: Floats
    ) -> tuple[Ints, Floats]:
        """The top impostors, and in each replicate the highest score that must be rejected."""
        size = int(2 * target * len(impostors)) + SMALLEST_TAIL
        while True:
            size = min(size, len(impostors))
            tail = impostors[np.argpartition(-scores[impostors], size - 1)[:size]]
            tail = tail[np.argsort(-scores[tail])]
            cuts = np.full(REPLICATES, np.inf)
            for replicate, members in enumerate(self._members(tail)):
                places, allowed = np.flatnonzero(members), int(target * present[replicate] + 1e-9)
                if allowed < len(places):
                    cuts[replicate] = scores[tail[places[allowed]]]
            if size == len(impostors) or np.isfinite(cuts[present > 0]).all():
                return tail, cuts
            size *= 4


def _as_rates(errors: Floats, totals: Floats) -> Rates:
    errors, totals = (
        np.concatenate([c[..., :-1], c.sum(axis=2, keepdims=True)], axis=2)
        for c in (errors, totals)
    )
    with np.errstate(invalid="ignore"):
        rates = errors / totals
        # Replicates keep the two classes at different odds, so weigh them as the data does.
        error = np.where(totals[0] > 0, rates * totals[0], 0).sum(axis=1) / totals[0].sum(axis=0)
    return Rates(rates[:, 0], rates[:, 1], error)


def estimate(replicates: Floats) -> tuple[float, float, float]:
    """The value and its 95% percentile interval, which is unknown if the value is not finite or
    too many replicates are undefined."""
    value, others = float(replicates[0]), replicates[1:]
    if not np.isfinite(value) or np.isnan(others).mean() > MOST_UNDEFINED:
        return value, NAN, NAN
    low, high = np.quantile(others[~np.isnan(others)], [0.025, 0.975], method="inverted_cdf")
    return value, float(low), float(high)
