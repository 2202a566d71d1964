"""A bootstrap over people, and the intervals of differences that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from faceparity.arrays import Bools, Floats, Ints, Pixels
from faceparity.metrics.rates import Rate, t_quantile
from faceparity.metrics.roc import NAN

# A bootstrap over people: in each replicate a person is in (weight 2) or out, and a pair is in if
# both its people are. Membership is one bit, so all the replicates of a pair fit in 32 bytes.

REPLICATES = 256
"""Replicate 0 holds everybody, and so gives the estimate itself."""
PAIRS_AT_ONCE = 2**15
SMALLEST_TAIL = 2000


class OperatingPoint(NamedTuple):
    """A target for the overall FMR, or a fixed threshold."""

    name: str
    target: float | None = None
    threshold: float | None = None


class Rates(NamedTuple):
    """By replicate, and then by group with all pairs together last."""

    fmr: Floats
    fnmr: Floats


@dataclass(frozen=True)
class Grouping:
    slot: Ints
    """Each pair's group, or one past the last group if it has none."""
    totals: Floats
    """Pairs by replicate, by class (impostor first) and by slot."""


class Bootstrap:
    def __init__(
        self, first: Ints, second: Ints, labels: Bools, seed: int, counted: Bools | bool = True
    ) -> None:
        self.first, self.second = first, second
        self.impostors, self.genuine = ~labels & counted, labels & counted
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
            for kind in (self.impostors, self.genuine)
        ]
        return Grouping(slot, np.array(totals, float).transpose(2, 0, 1))

    def rates(
        self, scores: Floats, target: float, groupings: Mapping[str, Grouping]
    ) -> dict[str, Rates]:
        """At each replicate's own threshold for an overall FMR of `target`. Only the highest
        impostors and lowest genuine pairs can be errors, so only they are visited."""
        impostors, genuine = np.flatnonzero(self.impostors), np.flatnonzero(self.genuine)
        present = next(iter(groupings.values())).totals[:, 0].sum(axis=1)
        tail, cuts = self._cuts(scores, impostors, target, present)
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
    return Rates(rates[:, 0], rates[:, 1])


# Intervals for how much one method gains on another, measured on the same people.
#
# Each function takes the gain in every replicate of a bootstrap, with the gain itself first, and
# returns the gain and the two ends of its 95% interval.

MOST_UNDEFINED = 0.1
LARGEST_AAD = 0.5


def fnmr_gain(replicates: Floats, fnmr: Rate) -> tuple[float, float, float]:
    gain, reach = replicates[0], _reach(replicates, [fnmr])
    low, high = np.clip([gain - reach, gain + reach], -1, 1)
    return float(gain), float(low), float(high)


def rate_difference(replicates: Floats, rate: Rate, other: Rate) -> tuple[float, float, float]:
    """Between two models' rates on one group's pairs."""
    difference = replicates[0]
    reach = _reach(replicates, [min(rate, other, key=lambda own: own.effective_pairs)])
    low, high = np.clip([difference - reach, difference + reach], -1, 1)
    return float(difference), float(low), float(high)


def aad_gain(
    replicates: Floats, method: Sequence[Rate], reference: Sequence[Rate]
) -> tuple[float, float, float]:
    """Chance adds to an AAD, which a bootstrap does not undo. What it may have added to the
    reference's comes off the lower end, and what it may have added to the method's goes on top."""
    method, reference = ([rate for rate in rates if rate.pairs] for rates in (method, reference))
    gain, reach = replicates[0], _reach(replicates, method)
    if np.isnan(reach):
        return float(gain), NAN, NAN
    ends = [gain - reach - _added_by_chance(reference), gain + reach + _added_by_chance(method)]
    low, high = np.clip(ends, -LARGEST_AAD, LARGEST_AAD)
    return float(gain), float(low), float(high)


def _reach(replicates: Floats, rates: Sequence[Rate]) -> float:
    """t times the replicates' standard deviation. No replicate holds an error that the sample
    lacks, so it is at least the rate of errors that could go unseen, averaged over the groups as
    independent errors are."""
    if np.isnan(replicates[0]) or np.isnan(replicates).mean() > MOST_UNDEFINED:
        return NAN
    people = sum(rate.people or rate.pairs for rate in rates)
    seen = t_quantile(people) * np.nanstd(replicates[1:])
    unseen = np.mean([Rate(0, rate.pairs, rate.effective_pairs).interval()[1] for rate in rates])
    return float(max(seen, unseen / len(rates) ** 0.5))


def _added_by_chance(rates: Sequence[Rate]) -> float:
    """The mean over groups of E|d + s Z| - d = 2 s (phi(d / s) - d / s Phi(-d / s)), for a normal
    Z. A group has a standard error s, and is at least d from the mean: two s less than it seems."""
    values = np.array([rate.value for rate in rates])
    if not values.any():
        return 0.0
    error = np.sqrt(np.maximum(values, values.mean()) / [rate.effective_pairs for rate in rates])
    distance = np.maximum(np.abs(values - values.mean()) / error - 2, 0)
    density = np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.mean(2 * error * (density - distance * ndtr(-distance))))
