"""A bootstrap over people, with the threshold set afresh in each replicate."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from faceparity.arrays import Bools, Floats, Ints, Pixels, slices
from faceparity.metrics.predictions import allowed_errors

REPLICATES = 256
"""Replicate 0 holds everybody, and so gives the estimate itself."""
PAIRS_AT_ONCE = 2**10
SMALLEST_TAIL = 2000


class Replicates(NamedTuple):
    """Rates by replicate, and then by group with all pairs together last."""

    fmr: Floats
    fnmr: Floats


class Grouping(NamedTuple):
    slot: Ints
    """Each pair's group, or one past the last group if it has none."""
    totals: Floats
    """Pairs by replicate, by class (impostor first) and by slot."""


class Bootstrap:
    """In each replicate a person is in (with weight 2) or out, and a pair is in if both its people
    are. Membership is one bit, so all the replicates of a pair fit in 32 bytes."""

    def __init__(
        self,
        first: Ints,
        second: Ints,
        labels: Bools,
        seed: int,
        counted: Bools | bool = True,
        weights: Floats | None = None,
        people: int = 0,
    ) -> None:
        self.first, self.second, self.weights = first, second, weights
        self.impostors, self.genuine = ~labels & counted, labels & counted
        people = people or int(max(first.max(), second.max())) + 1
        random = np.random.default_rng(seed)
        self.people = random.integers(0, 256, (people, REPLICATES // 8), np.uint8)
        self.people[:, 0] |= 1

    def _members(self, rows: Ints) -> Iterator[tuple[Ints, Pixels | Floats]]:
        """These pairs in parts, each with its weight in every replicate that holds it."""
        for piece in slices(len(rows), PAIRS_AT_ONCE):
            part = rows[piece]
            bits = self.people[self.first[part]] & self.people[self.second[part]]
            held = np.unpackbits(bits, axis=1, bitorder="little")
            yield part, held if self.weights is None else held * self.weights[part, None]

    def _count(self, rows: Ints) -> Floats:
        """How much of these pairs each replicate holds."""
        counts = np.zeros(REPLICATES)
        for _, members in self._members(rows):
            counts += members.sum(axis=0, dtype=np.promote_types(members.dtype, np.uint16))
        return counts

    def grouping(self, codes: Ints, groups: int) -> Grouping:
        slot = np.where(codes < 0, groups, codes.astype(np.int16)).astype(np.int16)
        totals = [
            [self._count(np.flatnonzero(kind & (slot == group))) for group in range(groups + 1)]
            for kind in (self.impostors, self.genuine)
        ]
        return Grouping(slot, np.array(totals, float).transpose(2, 0, 1))

    def rates(
        self, scores: Floats, target: float, groupings: Mapping[str, Grouping]
    ) -> dict[str, Replicates]:
        """At each replicate's own threshold for an overall FMR of `target`. Only the highest
        impostors and lowest genuine pairs can be errors, so only they are visited."""
        impostors, genuine = np.flatnonzero(self.impostors), np.flatnonzero(self.genuine)
        present = next(iter(groupings.values())).totals[:, 0].sum(axis=1)
        tail, cuts = self._cuts(scores, impostors, target, present)
        errors = {name: np.zeros_like(grouping.totals) for name, grouping in groupings.items()}
        suspects = tail[scores[tail] > cuts.min()], genuine[scores[genuine] <= cuts.max()]
        for kind, rows in enumerate(suspects):
            for part, members in self._members(rows):
                values = scores[part, None]
                wrong = members * (values <= cuts if kind else values > cuts)
                ones, columns = np.ones(len(part), np.uint16), np.arange(len(part) + 1)
                for name, counts in errors.items():
                    slots, shape = groupings[name].slot[part], (counts.shape[2], len(part))
                    is_in_slot = scipy.sparse.csc_array((ones, slots, columns), shape)
                    counts[:, kind] += (is_in_slot @ wrong).T
        return {name: _as_rates(errors[name], groupings[name].totals) for name in groupings}

    def _cuts(
        self, scores: Floats, impostors: Ints, target: float, present: Floats
    ) -> tuple[Ints, Floats]:
        """The top impostors, and in each replicate the highest score that must be rejected."""
        size = int(2 * target * len(impostors)) + SMALLEST_TAIL
        allowed = target * present
        if self.weights is None:
            allowed = np.array([allowed_errors(int(pairs), target) for pairs in present])
        while True:
            size = min(size, len(impostors))
            tail = impostors[np.argpartition(-scores[impostors], size - 1)[:size]]
            tail = tail[np.argsort(-scores[tail])]
            # How far down the tail each replicate can accept, and how many it holds so far.
            accepted, held = np.zeros((2, REPLICATES), np.int32)
            for _, members in self._members(tail):
                wide = np.promote_types(members.dtype, np.int32)
                so_far = held + members.cumsum(axis=0, dtype=wide)
                accepted += np.count_nonzero(so_far <= allowed, axis=0)
                held = so_far[-1]
                if (held > allowed).all():
                    break
            cuts = np.append(scores[tail], np.inf)[accepted]
            if size == len(impostors) or np.isfinite(cuts[present > 0]).all():
                return tail, cuts
            size *= 4


def _as_rates(errors: Floats, totals: Floats) -> Replicates:
    errors[..., -1], everybody = errors.sum(axis=2), totals.sum(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        rates = errors / np.concatenate([totals[..., :-1], everybody], axis=2)
    return Replicates(rates[:, 0], rates[:, 1])
