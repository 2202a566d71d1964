"""Intervals for error rates that allow for pairs sharing people."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.roc import NAN

Interval = tuple[float, float]
TAIL = 0.025
"""How often each end of a 95% interval may miss."""
ENOUGH_CLUMPS = 30
"""How many couples, or for genuine pairs people, must err to show how errors clump."""
SKEW = 2.0
"""The size of the allowance for skew. It was chosen by simulation."""


@dataclass(frozen=True)
class Rate:
    errors: int
    pairs: int
    effective_pairs: float
    """How many independent pairs would tell as much."""
    people: int | None = None
    """How many people the pairs hold, if the data names them."""

    @property
    def value(self) -> float:
        return self.errors / self.pairs if self.pairs else NAN

    @property
    def effective_errors(self) -> float:
        return self.value * self.effective_pairs

    def interval(self, tail: float = TAIL) -> Interval:
        """Clopper and Pearson's, for x effective errors in n effective pairs (Korn and Graubard,
        1998): the lower quantile of Beta(x, n - x + 1) and the upper one of Beta(x + 1, n - x)."""
        if not self.pairs:
            return NAN, NAN
        wrong = self.effective_errors
        right = self.effective_pairs - wrong
        low = betaincinv(wrong, right + 1, tail) if self.errors else 0
        high = betaincinv(wrong + 1, right, 1 - tail) if self.errors < self.pairs else 1
        return float(low), float(high)

    def with_more_data(self, factor: float) -> Self:
        """The same rate from `factor` times as many people."""
        return replace(self, effective_pairs=self.effective_pairs * factor)


def t_quantile(people: float) -> float:
    """Student's t for a 95% interval, with people - 1 degrees of freedom."""
    return float(stdtrit(max(people - 1, 1), 1 - TAIL))


class SharedPeople:
    """Which people some pairs have in common. A genuine pair names the same person twice.

    Where the data names no people, images or the pairs themselves stand in, and `named` is false.
    """

    def __init__(self, first: Ints, second: Ints, named: bool = True) -> None:
        self.pairs, self.named = len(first), named
        people, distinct = pd.factorize(np.concatenate([first, second]))
        self.first, self.second = np.split(people.astype(np.int32), 2)
        self.apart = self.first != self.second
        low, high = np.minimum(self.first, self.second), np.maximum(self.first, self.second)
        self.couple = pd.factorize(low.astype(np.int64) * len(distinct) + high)[0].astype(np.int32)
        self.people, self.couples = len(distinct), int(self.couple.max(initial=-1)) + 1
        self.by_person, self.by_couple = self._counts(slice(None))

    def rate(self, wrong: Bools, difficulty: Floats) -> Rate:
        """The rate of errors among the N pairs, worth N / design effect * (z / t)² independent
        ones. A pair's `difficulty` is its score, signed so that the errors are the highest."""
        effective = 0.0
        if self.pairs:
            few_people = (float(ndtri(1 - TAIL)) / t_quantile(self.people)) ** 2
            effective = self.pairs / self._design_effect(wrong, difficulty) * few_people
        return Rate(int(wrong.sum()), self.pairs, effective, self.people if self.named else None)

    def _design_effect(self, wrong: Bools, difficulty: Floats) -> float:
        """How many times the binomial variance to allow for."""
        # The effect if any two pairs that share a person always erred together.
        most = (_squares(self.by_person) - _squares(self.by_couple)) / self.pairs
        # Nothing shows how a person who is in every pair differs from other people.
        if most == 1 or self.by_person.max() == self.pairs:
            return most
        if wrong.mean() > 0.5:  # it is the rarer outcome that comes in clumps
            wrong, difficulty = ~wrong, -difficulty

        # A few people hold most errors, and a sample that lacks them has both a low rate and a
        # low variance. That skew fades with the root of the number of people, counted here as
        # how many with equal numbers of pairs would give a sum of the same skew.
        weights = self.by_person.astype(float)
        people = float((weights**2).sum() ** 3 / (weights**3).sum() ** 2)
        effect = 1 + (self._seen_effect(wrong) - 1) * (1 + SKEW / people**0.5) ** 2

        wanted = min(ENOUGH_CLUMPS, (self.couples + 1) // 2)
        if len(pd.unique(self.couple[wrong])) < wanted:
            effect = max(effect, self._effect_with_more_errors(difficulty, wanted))
        return min(effect, most)

    def _seen_effect(self, wrong: Bools) -> float:
        """The variance of Fogliato et al. (2023) over the binomial one, and at least 1.

        With residuals r = error - rate, it is the sum over people of (sum of r)², less the same
        over couples, which it counts twice; all over N². As in a jackknife, each person's sum is
        divided by the share of the pairs without them, since they pull the rate towards their own.
        """
        if not wrong.any():
            return 1.0
        rate = float(wrong.mean())
        person_errors, couple_errors = self._counts(np.flatnonzero(wrong))
        without = 1 - self.by_person / self.pairs
        people = _squares((person_errors - rate * self.by_person) / without)
        couples = _squares(couple_errors - rate * self.by_couple)
        independent = self.pairs * rate * (1 - rate)
        return max(people - couples, couples, independent) / independent

    def _effect_with_more_errors(self, difficulty: Floats, wanted: int) -> float:
        """The effect at the threshold at which `wanted` couples err. A sample with no look-alikes
        shows neither errors nor clumps, but its near misses clump as the errors would."""
        hardest = np.full(self.couples, -np.inf)
        np.maximum.at(hardest, self.couple, difficulty)
        cut = np.partition(hardest, -wanted)[-wanted]
        wrong = difficulty >= cut
        if np.count_nonzero(hardest >= cut) > 2 * wanted or wrong.mean() > 0.5:
            # Ties hide the near misses, so suppose that all of a couple's pairs err together.
            return _squares(np.bincount(self.couple)) / self.pairs
        return self._seen_effect(wrong)

    def _counts(self, rows: Ints | slice) -> tuple[Ints, Ints]:
        """Of these pairs, how many touch each person, and how many join each two people."""
        across = self.apart[rows]
        by_person = np.bincount(self.first[rows], minlength=self.people)
        by_person += np.bincount(self.second[rows][across], minlength=self.people)
        return by_person, np.bincount(self.couple[rows][across], minlength=self.couples)


def _squares(values: Floats | Ints) -> float:
    return float(values @ values)
