"""Error rates, with intervals that allow for pairs sharing people, and their outcomes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import scipy

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.pairs import COUPLE, Couples, RateName, ScoredPairs, couple_keys
from faceparity.metrics.predictions import allowed_errors
from faceparity.metrics.roc import NAN, highest_rejected

Interval = tuple[float, float]
Outcome = Literal["pass", "fail", "undecided"]
RATES: tuple[RateName, ...] = ("fmr", "fnmr")
ERROR_NAMES = {"fmr": "false match", "fnmr": "false non-match"}
TAIL = 0.025
"""How often each end of a 95% interval may miss."""
ENOUGH_CLUMPS = 30
"""How many couples, or for genuine pairs people, must err to show how errors clump."""
SKEW = 2.0
"""The size of the allowance for skew. It was chosen by simulation."""
SAMPLED_SCORES = 32
ROUNDING = 1e-9


@dataclass(frozen=True)
class Rate:
    errors: int
    pairs: int
    effective_pairs: float
    """How many independent pairs would tell as much."""
    people: int | None = None
    """How many people the pairs hold, if the data names them."""
    share: float | None = None
    """The rate, where the pairs do not all weigh the same."""
    weight: float | None = None
    """What they then weigh together."""

    @property
    def value(self) -> float:
        if not self.pairs:
            return NAN
        return self.errors / self.pairs if self.share is None else self.share

    @property
    def mass(self) -> float:
        return self.pairs if self.weight is None else self.weight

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
        low = scipy.special.betaincinv(wrong, right + 1, tail) if self.value > 0 else 0
        high = scipy.special.betaincinv(wrong + 1, right, 1 - tail) if self.value < 1 else 1
        return float(low), float(high)

    def with_more_data(self, factor: float) -> Self:
        """The same rate from `factor` times as many people."""
        return replace(self, effective_pairs=self.effective_pairs * factor)


def t_quantile(people: float) -> float:
    """Student's t for a 95% interval, with people - 1 degrees of freedom."""
    return float(scipy.special.stdtrit(max(people - 1, 1), 1 - TAIL))


class SharedPeople:
    """What some pairs weigh, and which people they have in common. A genuine pair names the same
    person twice.

    Where the data names no people, images or the pairs themselves stand in, and `named` is false.
    """

    def __init__(
        self,
        first: Ints,
        second: Ints,
        named: bool = True,
        *,
        by_people: bool = False,
        stands_for: Floats | None = None,
        couples: Couples | None = None,
        is_every: bool = False,
        is_whole: bool = False,
    ) -> None:
        """The pairs may be a sample of those of some `couples`. With `is_every`, the counts are
        those that it stands for; and if it `is_whole`, and no subset, the totals are the
        couples'."""
        self.named = named
        self.size = int(max(first.max(initial=0), second.max(initial=0))) + 1
        self.size = len(couples.kind) if couples else self.size
        self.couple, self.keys = _numbered(couple_keys(first, second))
        one, other = np.divmod(self.keys, COUPLE)
        self.apart = one != other
        self.counts = stands_for if is_every else None
        self.couple_pairs: Floats = np.bincount(self.couple, stands_for).astype(float)
        if couples:
            self.couple_pairs = couples.sizes[couples.kind[one], couples.kind[other]]
        self.weights = stands_for
        if by_people:
            share = 1 / self.couple_pairs[self.couple]
            self.weights = share if stands_for is None else stands_for * share
        if couples and is_every and is_whole:
            self._take_totals(couples, by_people)
        else:
            self._sum_totals()
        self.people = int(np.count_nonzero(self.by_person))

    def _sum_totals(self) -> None:
        self.by_person, self.by_couple = self.sums(slice(None), self.weights)
        self.pairs = len(self.couple) if self.counts is None else round(self.counts.sum())
        self.total, self.couples = float(self.by_couple.sum()), len(self.keys)
        self.pair_squares = self.total if self.weights is None else _squares(self.weights)
        self.couple_squares = _squares(self.by_couple[self.apart])
        self.own_squares = _squares(self.by_couple[~self.apart])

    def _take_totals(self, couples: Couples, by_people: bool) -> None:
        sizes = couples.sizes
        weights = np.minimum(sizes, 1) if by_people else sizes
        self.by_couple = np.minimum(self.couple_pairs, 1) if by_people else self.couple_pairs
        self.by_person, self.pairs, self.own_squares = couples.by_person(weights), couples.pairs, 0
        self.total, self.couples, self.pair_squares, self.couple_squares = (
            couples.by_person(values).sum() / 2
            for values in (weights, 1.0 * (sizes > 0), weights**2 / sizes.clip(1), weights**2)
        )

    def sums(self, rows: Ints | slice, weights: Floats | None) -> tuple[Floats, Floats]:
        """Of these pairs' weights, or else of their number: by person, and by couple."""
        weights = None if weights is None else weights[rows]
        by_couple = np.bincount(self.couple[rows], weights, len(self.keys)).astype(float)
        present = np.flatnonzero(by_couple)
        one, other = np.divmod(self.keys[present], COUPLE)
        by_person = np.bincount(one, by_couple[present], self.size).astype(float)
        by_person += np.bincount(other, by_couple[present] * (one != other), self.size)
        return by_person, by_couple

    def value(self, wrong: Bools) -> float:
        errors = np.count_nonzero(wrong) if self.weights is None else _dot(self.weights, wrong)
        return min(float(errors) / self.total, 1.0) if self.pairs else NAN

    def rate(self, wrong: Bools, difficulty: Floats) -> Rate:
        """The rate of errors among pairs of weights w. They are worth N / design effect * (z / t)²
        independent ones, where N = (sum of w)² / sum of w².

        A pair's `difficulty` is its score, signed so that the errors are the highest.
        """
        errors = np.count_nonzero(wrong) if self.counts is None else round(_dot(self.counts, wrong))
        errors, people = min(int(errors), self.pairs), self.people if self.named else None
        if not self.pairs:
            return Rate(0, 0, 0.0, people)
        few_people = (float(scipy.special.ndtri(1 - TAIL)) / t_quantile(self.people)) ** 2
        worth = self.total * (self.total / self.pair_squares)
        effective = worth / self._design_effect(wrong, difficulty) * few_people
        if self.weights is None:
            return Rate(errors, self.pairs, effective, people)
        return Rate(errors, self.pairs, effective, people, self.value(wrong), self.total)

    def _design_effect(self, wrong: Bools, difficulty: Floats) -> float:
        """How many times the variance of independent pairs to allow for."""
        # The effect if any two pairs that share a person always erred together.
        most = max((_squares(self.by_person) - self.couple_squares) / self.pair_squares, 1)
        # Nothing shows how a person who is in every pair differs from other people.
        if most == 1 or self.by_person.max() > self.total * (1 - ROUNDING):
            return most
        if self.value(wrong) > 0.5:  # it is the rarer outcome that comes in clumps
            wrong, difficulty = ~wrong, -difficulty

        # A few people hold most errors, and a sample that lacks them has both a low rate and a
        # low variance. That skew fades with the root of the number of people, counted here as
        # how many of equal weight would give a sum of the same skew.
        people = float((self.by_person**2).sum() ** 3 / (self.by_person**3).sum() ** 2)
        effect, erring = self._seen_effect(wrong)
        effect = 1 + (effect - 1) * (1 + SKEW / people**0.5) ** 2

        wanted = min(ENOUGH_CLUMPS, (len(self.keys) + 1) // 2)
        if erring < wanted:
            effect = max(effect, self._effect_with_more_errors(difficulty, wanted))
        return min(effect, most)

    def _seen_effect(self, wrong: Bools) -> tuple[float, int]:
        """The variance of Fogliato et al. (2023) over that of independent pairs, and at least 1;
        and how many couples err.

        With residuals r = weight * (error - rate), it is the sum over people of (sum of r)², less
        the same over couples, which it counts twice. As in a jackknife, each person's sum is
        divided by the share of the weight without them, since they pull the rate towards their own.
        """
        if not wrong.any():
            return 1.0, 0
        by_person, by_couple = self.sums(np.flatnonzero(wrong), self.weights)
        rate = min(by_couple.sum() / self.total, 1 - ROUNDING)
        without = 1 - self.by_person / self.total
        people = _squares((by_person - rate * self.by_person) / without)
        apart = by_couple * self.apart
        couples = _squares(apart) - 2 * rate * _dot(apart, self.by_couple)
        couples += rate**2 * self.couple_squares
        independent = self.pair_squares * rate * (1 - rate)
        effect = max(people - couples, couples, independent) / independent
        return effect, int(np.count_nonzero(by_couple))

    def _effect_with_more_errors(self, difficulty: Floats, wanted: int) -> float:
        """The effect at the threshold at which `wanted` couples err. A sample with no look-alikes
        shows neither errors nor clumps, but its near misses clump as the errors would."""
        hardest = np.full(len(self.keys), -np.inf)
        np.maximum.at(hardest, self.couple, difficulty)
        cut = np.partition(hardest, -wanted)[-wanted]
        wrong = difficulty >= cut
        if np.count_nonzero(hardest >= cut) > 2 * wanted or self.value(wrong) > 0.5:
            # Ties hide the near misses, so suppose that all of a couple's pairs err together.
            return (self.couple_squares + self.own_squares) / self.pair_squares
        return self._seen_effect(wrong)[0]


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Each key's place among the distinct ones, and those. Sorted keys need no hash table."""
    if len(keys) and (keys[1:] >= keys[:-1]).all():
        is_new = np.r_[True, keys[1:] != keys[:-1]]
        return np.cumsum(is_new, dtype=np.int32) - 1, keys[is_new]
    places, distinct = pd.factorize(keys)
    return places.astype(np.int32), distinct


def _dot(one: Floats, other: Floats | Bools) -> float:
    """Not by BLAS, whose sum is rounded differently for each number of threads."""
    return float(np.einsum("i,i", one, other))


def _squares(values: Floats) -> float:
    return _dot(values, values)


def errs(name: RateName, scores: Floats, threshold: float) -> Bools:
    """Which impostor scores are false matches, or which genuine ones are false non-matches."""
    return scores >= threshold if name == "fmr" else scores < threshold


class Trials:
    """The impostor pairs behind an FMR, or the genuine pairs behind an FNMR.

    They are the `rows` of all the pairs, whose two people are `first` and `second`. The keywords
    are those of `SharedPeople`.
    """

    def __init__(
        self, name: RateName, rows: Ints, first: Ints, second: Ints, **weighing: Any
    ) -> None:
        self.name, self.rows = name, rows
        self.shared = SharedPeople(first[rows], second[rows], **weighing)

    @classmethod
    def of(
        cls,
        scored: ScoredPairs,
        name: RateName,
        among: Bools | Ints | None = None,
        between: tuple[Bools, Bools] | None = None,
    ) -> Self:
        """Of all the pairs, or those `among` the rows. If they are all that lie `between` two sets
        of images, their totals need no sample."""
        rows: Ints
        if among is None or among.dtype == bool:
            rows = np.flatnonzero(scored.behind(name) & (True if among is None else among))
        else:
            rows = among.astype(np.intp)  # places, which are all of the right kind
        stands_for = scored.pairs.get("stands_for")
        has_couples = name == "fmr" and scored.side is not None
        return cls(
            name,
            rows,
            *scored.people,
            named=scored.unit == "people",
            by_people=scored.weight == "people",
            stands_for=None if stands_for is None else stands_for.to_numpy()[rows],
            couples=scored.couples(*between or ()) if has_couples else None,
            is_whole=between is not None or among is None,
            is_every=scored.is_every,
        )

    @classmethod
    def of_groups(
        cls, scored: ScoredPairs, name: RateName, attribute: str
    ) -> Iterator[tuple[str, Self]]:
        """One group at a time, as who shares which pairs is costly to keep."""
        codes, names = scored.groups[attribute]
        for code, group in enumerate(names):
            yield group, cls.of(scored, name, codes == code, scored.between(attribute, code, code))

    def rate(self, scores: Floats, threshold: float) -> Rate:
        """From the scores of all the pairs."""
        scores = scores[self.rows]
        difficulty = scores if self.name == "fmr" else -scores
        return self.shared.rate(errs(self.name, scores, threshold), difficulty)

    def highest_rejected(self, scores: Floats, fmr: float) -> float:
        """The highest of these impostors' scores that must be rejected to keep to an FMR."""
        scores, weights = scores[self.rows], self.shared.weights
        if weights is None:
            return highest_rejected(scores, allowed_errors(len(scores), fmr))
        allowed = fmr * self.shared.total * (1 + ROUNDING)
        # Only the scores between two of a sample need sorting.
        edges = np.r_[np.unique(scores[:: len(scores) // SAMPLED_SCORES + 1]), np.inf]
        edge = bisect_left(edges, True, key=lambda low: _dot(weights, scores >= low) <= allowed)
        allowed -= _dot(weights, scores >= edges[edge])
        lower = edges[edge - 1] if edge else -np.inf
        between = np.flatnonzero((scores >= lower) & (scores < edges[edge]))
        order = between[np.argsort(-scores[between])]
        accepted = np.searchsorted(np.cumsum(weights[order]), allowed, "right")
        return float(scores[order[min(int(accepted), len(order) - 1)]]) if len(order) else -np.inf


def each_group(scored: ScoredPairs) -> Iterator[tuple[str, str, Trials, Trials]]:
    """An attribute, a group, and its impostor and genuine pairs."""
    for attribute in scored.groups:
        both = (Trials.of_groups(scored, name, attribute) for name in RATES)
        for (group, impostors), (_, genuine) in zip(*both, strict=True):
            yield attribute, group, impostors, genuine


def row_weights(scored: ScoredPairs) -> Floats | None:
    """What each pair weighs in the overall rate of its kind; None if all weigh the same."""
    if scored.weight == "pairs" and "stands_for" not in scored.pairs:
        return None
    weights = np.zeros(len(scored.pairs))
    for name in RATES:
        trials = Trials.of(scored, name)
        weights[trials.rows] = trials.shared.weights
    return weights


def ratio_lows(above: Sequence[Rate], below: Sequence[Rate], tail: float) -> Floats:
    """The lower end for each rate `above` (rows) over each rate `below` (columns).

    By the method of variance estimates recovery (Donner and Zou, 2012), it is the R at which
    p1 - R p2 = sqrt((p1 - low1)² + R² (high2 - p2)²).
    """
    p1, p2 = (np.array([rate.value for rate in rates]) for rates in (above, below))
    low = np.array([rate.interval(tail)[0] for rate in above])
    high = np.array([rate.interval(tail)[1] for rate in below])
    # The smaller root of a R² - 2 b R + c, in the form that holds for a rate of 0.
    a, b, c = high * (2 * p2 - high), np.outer(p1, p2), (low * (2 * p1 - low))[:, None]
    divisor = b + np.sqrt(np.maximum(b * b - a * c, 0))
    return np.divide(c, divisor, out=np.zeros_like(b), where=divisor > 0)


def ratio_interval(rates: Sequence[Rate]) -> Interval:
    """For the highest rate over the lowest.

    Among many groups some two will differ by chance, so the lower end allows for every comparison
    (Bonferroni). The upper end need not: it misses only if that of the truly widest gap does.
    """
    if len(rates) < 2:
        return NAN, NAN
    others = ~np.eye(len(rates), dtype=bool)
    low = ratio_lows(rates, rates, TAIL / others.sum())[others].max()
    inverse = float(ratio_lows(rates, rates, TAIL)[others].min())
    return max(1.0, float(low)), 1 / inverse if inverse else np.inf


def ratio(rates: Sequence[Rate]) -> float:
    values = np.array([rate.value for rate in rates])
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(values.max() / values.min()) if len(values) > 1 else NAN


def highest_interval(rates: Sequence[Rate]) -> Interval:
    """For the highest rate. As for a ratio, the lower end allows for the number of groups."""
    if not rates:
        return NAN, NAN
    low = max(rate.interval(TAIL / len(rates))[0] for rate in rates)
    return low, max(rate.interval()[1] for rate in rates)


def worst_excess(groups: Sequence[Rate], whole: Rate) -> tuple[float, float, float]:
    """The highest of group rate / overall rate - 1, with its 95% interval.

    `whole` holds the pairs of all the groups, and perhaps others. A group with a share w of them
    and R times the rate of the rest has an excess of 1 / (w + (1 - w) / R) - 1, so the interval
    is that of R. Without any error the excess is NaN, and the interval all that it could be.
    """
    groups = [group for group in groups if group.pairs]
    if not groups:
        return NAN, NAN, NAN
    # If the groups are the whole, one of them is at least as bad as it.
    lows = [0.0] if sum(group.mass for group in groups) > whole.mass * (1 - ROUNDING) else []
    highs = []
    for place, group in enumerate(groups):
        share = group.mass / whole.mass
        if share > 1 - ROUNDING:
            return (0.0 if whole.errors else NAN), 0.0, 0.0
        rest = _rest(whole, group, groups[:place] + groups[place + 1 :])
        least = ratio_lows([group], [rest], TAIL / len(groups)).item()
        inverse_of_most = ratio_lows([rest], [group], TAIL).item()
        lows.append(least / (share * least + 1 - share) - 1)
        divisor = share + (1 - share) * inverse_of_most
        highs.append(1 / divisor - 1 if divisor else np.inf)
    if not whole.errors:
        return NAN, max(lows), max(highs)
    value = max(group.value for group in groups) / whole.value - 1
    # At either end of its range, rounding alone could put the value outside.
    return value, min(max(lows), value), max(*highs, value)


def _rest(whole: Rate, group: Rate, others: Sequence[Rate]) -> Rate:
    """The pairs outside a group. They clump as the whole does, or as the other groups do if that
    is more: the whole may take after the group alone."""
    effect, mass = whole.mass / whole.effective_pairs, whole.mass - group.mass
    wrong = whole.value * whole.mass - group.value * group.mass
    wrong = min(wrong, mass) if wrong > ROUNDING * whole.mass else 0.0
    if wrong:
        variance = sum(other.value * other.mass**2 / other.effective_pairs for other in others)
        effect = max(effect, variance / wrong)
    return Rate(0, whole.pairs, mass / effect, share=wrong / mass)


def estimate(kind: str, rates: Sequence[Rate], whole: Rate | None) -> tuple[float, float, float]:
    """What a limit is on, with its interval. `kind` is `max_fmr`, `max_fnmr`, `max_ratio`, or
    `max_excess`, which needs the `whole`."""
    if kind == "max_ratio":
        return ratio(rates), *ratio_interval(rates)
    if kind == "max_excess":
        assert whole is not None
        return worst_excess(rates, whole)
    return max((rate.value for rate in rates), default=NAN), *highest_interval(rates)


def outcome_of(kind: str, rates: Sequence[Rate], limit: float, whole: Rate | None) -> Outcome:
    _, low, high = estimate(kind, [rate for rate in rates if rate.pairs], whole)
    return "fail" if low > limit else "pass" if high <= limit else "undecided"
