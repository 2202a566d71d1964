"""Error rates, with intervals and a bootstrap that allow for pairs sharing people."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from faceparity.arrays import Bools, Floats, Ints, Pixels, slices
from faceparity.metrics.pairs import RateName, ScoredPairs
from faceparity.metrics.predictions import allowed_errors
from faceparity.metrics.roc import NAN

Interval = tuple[float, float]
Outcome = Literal["pass", "fail", "undecided"]
RATES: tuple[RateName, ...] = ("fmr", "fnmr")
TAIL = 0.025
"""How often each end of a 95% interval may miss."""
ENOUGH_CLUMPS = 30
"""How many couples, or for genuine pairs people, must err to show how errors clump."""
SKEW = 2.0
"""The size of the allowance for skew. It was chosen by simulation."""
REPLICATES = 256
"""Replicate 0 holds everybody, and so gives the estimate itself."""
PAIRS_AT_ONCE = 2**10
SMALLEST_TAIL = 2000
GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)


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
        low = scipy.special.betaincinv(wrong, right + 1, tail) if self.errors else 0
        high = (
            scipy.special.betaincinv(wrong + 1, right, 1 - tail) if self.errors < self.pairs else 1
        )
        return float(low), float(high)

    def with_more_data(self, factor: float) -> Self:
        """The same rate from `factor` times as many people."""
        return replace(self, effective_pairs=self.effective_pairs * factor)


def t_quantile(people: float) -> float:
    """Student's t for a 95% interval, with people - 1 degrees of freedom."""
    return float(scipy.special.stdtrit(max(people - 1, 1), 1 - TAIL))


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
            few_people = (float(scipy.special.ndtri(1 - TAIL)) / t_quantile(self.people)) ** 2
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


def errs(name: RateName, scores: Floats, threshold: float) -> Bools:
    """Which impostor scores are false matches, or which genuine ones are false non-matches."""
    return scores >= threshold if name == "fmr" else scores < threshold


class Trials:
    """The impostor pairs behind an FMR, or the genuine pairs behind an FNMR.

    They are the `rows` of all the pairs, whose two people are `first` and `second`.
    """

    def __init__(
        self, name: RateName, rows: Ints, first: Ints, second: Ints, named: bool = True
    ) -> None:
        self.name, self.rows = name, rows
        self.shared = SharedPeople(first[rows], second[rows], named)

    @classmethod
    def of(cls, scored: ScoredPairs, name: RateName, among: Bools | bool = True) -> Self:
        rows = np.flatnonzero(scored.behind(name) & among)
        return cls(name, rows, *scored.people, named=scored.unit == "people")

    def rate(self, scores: Floats, threshold: float) -> Rate:
        """From the scores of all the pairs."""
        scores = scores[self.rows]
        difficulty = scores if self.name == "fmr" else -scores
        return self.shared.rate(errs(self.name, scores, threshold), difficulty)


class Replicates(NamedTuple):
    """Rates by replicate, and then by group with all pairs together last."""

    fmr: Floats
    fnmr: Floats


@dataclass(frozen=True)
class Grouping:
    slot: Ints
    """Each pair's group, or one past the last group if it has none."""
    totals: Floats
    """Pairs by replicate, by class (impostor first) and by slot."""


class Bootstrap:
    """In each replicate a person is in (with weight 2) or out, and a pair is in if both its people
    are. Membership is one bit, so all the replicates of a pair fit in 32 bytes."""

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

    def _members(self, rows: Ints) -> Iterator[tuple[Ints, Pixels]]:
        """These pairs in parts, each with a 1 for every replicate that holds it."""
        for piece in slices(len(rows), PAIRS_AT_ONCE):
            part = rows[piece]
            bits = self.people[self.first[part]] & self.people[self.second[part]]
            yield part, np.unpackbits(bits, axis=1, bitorder="little")

    def _count(self, rows: Ints) -> Ints:
        """How many of these pairs each replicate holds."""
        counts = np.zeros(REPLICATES, np.int64)
        for _, members in self._members(rows):
            counts += members.sum(axis=0, dtype=np.uint16)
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
                wrong = (members & (values <= cuts if kind else values > cuts)).astype(np.uint16)
                ones, columns = np.ones(len(part), np.uint16), np.arange(len(part) + 1)
                for name, counts in errors.items():
                    slots, shape = groupings[name].slot[part], (counts.shape[2], len(part))
                    is_in_slot = scipy.sparse.csc_array((ones, slots, columns), shape)
                    counts[:, kind] += (is_in_slot @ wrong).T
        return {
            name: _as_rates(errors[name], grouping.totals) for name, grouping in groupings.items()
        }

    def _cuts(
        self, scores: Floats, impostors: Ints, target: float, present: Floats
    ) -> tuple[Ints, Floats]:
        """The top impostors, and in each replicate the highest score that must be rejected."""
        size = int(2 * target * len(impostors)) + SMALLEST_TAIL
        allowed = np.array([allowed_errors(int(pairs), target) for pairs in present])
        while True:
            size = min(size, len(impostors))
            tail = impostors[np.argpartition(-scores[impostors], size - 1)[:size]]
            tail = tail[np.argsort(-scores[tail])]
            # How far down the tail each replicate can accept, and how many it holds so far.
            accepted, held = np.zeros((2, REPLICATES), np.int32)
            for _, members in self._members(tail):
                so_far = held + members.cumsum(axis=0, dtype=np.int32)
                accepted += np.count_nonzero(so_far <= allowed, axis=0)
                held = so_far[-1]
                if (held > allowed).all():
                    break
            cuts = np.append(scores[tail], np.inf)[accepted]
            if size == len(impostors) or np.isfinite(cuts[present > 0]).all():
                return tail, cuts
            size *= 4


def _as_rates(errors: Floats, totals: Floats) -> Replicates:
    errors, totals = (
        np.concatenate([c[..., :-1], c.sum(axis=2, keepdims=True)], axis=2)
        for c in (errors, totals)
    )
    with np.errstate(invalid="ignore"):
        rates = errors / totals
    return Replicates(rates[:, 0], rates[:, 1])


def _ratio_lows(above: Sequence[Rate], below: Sequence[Rate], tail: float) -> Floats:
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
    low = _ratio_lows(rates, rates, TAIL / others.sum())[others].max()
    inverse = float(_ratio_lows(rates, rates, TAIL)[others].min())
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
    lows = [0.0] if sum(group.pairs for group in groups) == whole.pairs else []
    highs = []
    for place, group in enumerate(groups):
        share = group.pairs / whole.pairs
        if share == 1:
            return (0.0 if whole.errors else NAN), 0.0, 0.0
        rest = _rest(whole, group, groups[:place] + groups[place + 1 :])
        least = _ratio_lows([group], [rest], TAIL / len(groups)).item()
        inverse_of_most = _ratio_lows([rest], [group], TAIL).item()
        lows.append(least / (share * least + 1 - share) - 1)
        highs.append(1 / (share + (1 - share) * inverse_of_most) - 1)
    if not whole.errors:
        return NAN, max(lows), max(highs)
    value = max(group.value for group in groups) / whole.value - 1
    # At either end of its range, rounding alone could put the value outside.
    return value, min(max(lows), value), max(*highs, value)


def _rest(whole: Rate, group: Rate, others: Sequence[Rate]) -> Rate:
    """The pairs outside a group. They clump as the whole does, or as the other groups do if that
    is more: the whole may take after the group alone."""
    effect = whole.pairs / whole.effective_pairs
    errors, pairs = whole.errors - group.errors, whole.pairs - group.pairs
    if errors:
        variance = sum(other.errors * other.pairs / other.effective_pairs for other in others)
        effect = max(effect, variance / errors)
    return Rate(errors, pairs, pairs / effect)


@dataclass(frozen=True)
class Check:
    limit: float
    value: float
    low: float
    high: float
    outcome: Outcome
    more_data: float = NAN
    """If undecided: how many times as many people would decide it, were the rates to stay."""
    unmeasured: str = ""
    """The groups that cannot be judged, which keep it from passing."""


def _estimate(kind: str, rates: Sequence[Rate], whole: Rate | None) -> tuple[float, float, float]:
    if kind == "max_ratio":
        return ratio(rates), *ratio_interval(rates)
    if kind == "max_excess":
        assert whole is not None
        return worst_excess(rates, whole)
    return max((rate.value for rate in rates), default=NAN), *highest_interval(rates)


def outcome_of(kind: str, rates: Sequence[Rate], limit: float, whole: Rate | None) -> Outcome:
    _, low, high = _estimate(kind, [rate for rate in rates if rate.pairs], whole)
    return "fail" if low > limit else "pass" if high <= limit else "undecided"


def check(groups: Mapping[str, Rate], limit: float, kind: str, whole: Rate | None = None) -> Check:
    """`kind` is `max_fmr`, `max_fnmr`, `max_ratio`, or `max_excess`, which needs the `whole`."""
    rates = [rate for rate in groups.values() if rate.pairs]
    unmeasured = ", ".join(name for name, rate in groups.items() if not rate.pairs)
    outcome, more = outcome_of(kind, rates, limit, whole), NAN
    for factor in GROWTH if outcome == "undecided" else ():
        grown = [rate.with_more_data(factor) for rate in rates]
        if outcome_of(kind, grown, limit, whole and whole.with_more_data(factor)) != "undecided":
            more = factor
            break
    if outcome == "pass" and unmeasured:
        outcome = "undecided"
    return Check(limit, *_estimate(kind, rates, whole), outcome, more, unmeasured)


def overall(outcomes: Sequence[str]) -> Outcome:
    return "fail" if "fail" in outcomes else "undecided" if "undecided" in outcomes else "pass"
