"""Intervals for error rates that allow for pairs sharing people (Fogliato et al., 2023)."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints
from faceparity.metrics.roc import NAN

Z95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Rate:
    errors: int
    pairs: int
    effective_pairs: float
    """How many independent pairs would tell as much."""

    @property
    def value(self) -> float:
        return self.errors / self.pairs if self.pairs else NAN

    def interval(self, z: float = Z95) -> tuple[float, float]:
        """Wilson's."""
        if not self.pairs:
            return NAN, NAN
        rate, pull = self.value, z * z / self.effective_pairs
        reach = float(np.sqrt(pull * rate * (1 - rate) + pull * pull / 4))
        low, high = ((rate + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
        return (max(low, 0.0) if self.errors else 0.0), min(high, 1.0)

    def with_more_data(self, factor: float) -> Self:
        """The same rate from `factor` times as many people."""
        return replace(self, effective_pairs=self.effective_pairs * factor)


class SharedPeople:
    """Which people some pairs have in common. A genuine pair names the same person twice."""

    def __init__(self, first: Ints, second: Ints) -> None:
        self.pairs = len(first)
        people, distinct = pd.factorize(np.r_[first, second])
        self.first, self.second = np.split(people.astype(np.int32), 2)
        self.apart = self.first != self.second
        low, high = np.minimum(self.first, self.second), np.maximum(self.first, self.second)
        self.couple = pd.factorize(low.astype(np.int64) * len(distinct) + high)[0].astype(np.int32)
        self.sizes = len(distinct), int(self.couple.max(initial=-1)) + 1
        self.totals = self._counts(np.ones(self.pairs, bool))

    def _counts(self, rows: Bools) -> tuple[Ints, Ints]:
        """Of these pairs, how many touch each person, and how many join each two people."""
        across = rows & self.apart
        touching = np.bincount(
            np.r_[self.first[rows], self.second[across]], minlength=self.sizes[0]
        )
        return touching, np.bincount(self.couple[across], minlength=self.sizes[1])

    def rate(self, wrong: Bools) -> Rate:
        """With residuals r = error - rate, the variance is the sum over people of (sum of r)²,
        less the same over couples, which it counts twice; all over N²."""
        errors = int(wrong.sum())
        if errors in (0, self.pairs):
            return Rate(errors, self.pairs, self.pairs)
        rate = errors / self.pairs
        by_person, by_couple = (
            float(np.square(found - rate * total).sum())
            for found, total in zip(self._counts(wrong), self.totals, strict=True)
        )
        independent = self.pairs * rate * (1 - rate)
        return Rate(
            errors, self.pairs, self.pairs * independent / max(by_person - by_couple, independent)
        )
