"""The ways to deploy a model: thresholds that keep to an FMR, and the evidence at one, by group."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.auditing.accounting import Account, with_failures
from faceparity.auditing.suspects import Errors, Who, pairs_of
from faceparity.metrics.pairs import (
    EVERYBODY,
    MIXED,
    UNKNOWN,
    RateName,
    ScoredPairs,
    has_enough_people,
    side_groups,
)
from faceparity.metrics.rates import TAIL, Rate, SharedPeople, Trials, errs

PRECISION = 1e-3
"""A search ends within this share of the false matches that a threshold allows."""

SEARCH = "search"
"""The operating point whose threshold was looked for, to keep to the limit on the FMR."""
FEWEST_ERRORS = 5
"""With fewer, it is no surprise that one person has most of a group's errors."""
SETS_THRESHOLD = 0.25
"""With this share of the highest impostor scores, someone moves a fitted threshold."""
UNGROUPED = {"unknown": "people with no group", "mixed": "pairs that are half in a group"}
"""The pairs in no group: both sides are unknown; or one is, or one person is in two groups."""


def threshold_for(fmr: float, impostors: Trials, scored: ScoredPairs, scores: Floats) -> float:
    """The lowest score at which the FMR is at most the target."""
    rejected = impostors.highest_rejected(scores, fmr)
    accepted = scores.compress(scored.counted & (scores > rejected))
    threshold = float(accepted.min() if len(accepted) else np.nextafter(rejected, np.inf))
    return _over_rejections(threshold, scored, scores)


def _over_rejections(threshold: float, scored: ScoredPairs, scores: Floats) -> float:
    """No threshold accepts a pair that was rejected without a score."""
    is_raw = scored.lowest is not None and np.may_share_memory(scores, scored.scores)
    return max(threshold, scored.lowest or 0) if is_raw else threshold


class Search:
    """For one threshold that keeps the FMR within a limit: overall, and in each group of these
    attributes that has enough people. Each is a short number, which can be copied from a page."""

    def __init__(
        self, scored: ScoredPairs, scores: Floats, limit: float, attributes: Sequence[str]
    ) -> None:
        self._scored, self._scores, self._limit = scored, scores, limit
        self._groups = [Trials.of(scored, "fmr")]
        for attribute in attributes:
            for code, (_, trials) in enumerate(Trials.of_groups(scored, "fmr", attribute)):
                named = trials.shared.named
                people = trials.shared.people if named else scored.count_people(attribute, [code])
                if trials.shared.pairs and has_enough_people(people):
                    self._groups.append(trials)
        self._provable = [g for g in self._groups if not self._may_exceed(g.rate(scores, math.inf))]
        self.can_prove_all = len(self._provable) == len(self._groups)
        """Whether every group has the pairs to show that it is within the limit."""
        self._counted = max(_next(group.highest_rejected(scores, limit)) for group in self._groups)

    @cached_property
    def counted(self) -> float:
        """The lowest at which no measured FMR exceeds the limit."""
        return self._short(self._counted)

    @property
    def threshold(self) -> float:
        """The one to set."""
        return self.counted if self.with_margin is None else self.with_margin

    @cached_property
    def with_margin(self) -> float | None:
        """The lowest at which no upper end does, of the groups with the pairs to show that."""
        if not self._provable:
            return None
        return self._short(self._lowest(self._provable, self._counted, self._may_exceed))

    def at_best(self) -> float:
        """The lowest at which no FMR is clearly over the limit. Under it, none could be within."""
        tail = TAIL / len(self._groups)
        start = float(self._scores[self._scored.counted].min())
        lowest = self._lowest(self._groups, start, lambda r: r.interval(tail)[0] > self._limit)
        return self._short(lowest)

    def _may_exceed(self, rate: Rate) -> bool:
        return rate.interval()[1] > self._limit

    def _lowest(
        self, groups: Sequence[Trials], threshold: float, is_over: Callable[[Rate], bool]
    ) -> float:
        """An interval's end need not fall with every error less, so it goes on until all hold."""
        scores = self._scores
        while group := next((g for g in groups if is_over(g.rate(scores, threshold))), None):
            accepted = scores[group.rows]
            accepted = np.sort(accepted[accepted >= threshold])[::-1]
            enough, too_many = 0, len(accepted)
            while too_many - enough > max(1, PRECISION * enough):
                middle = (enough + too_many) // 2
                if is_over(group.rate(scores, _next(accepted[middle]))):
                    too_many = middle
                else:
                    enough = middle
            threshold = _next(accepted[enough])
        return threshold

    def _short(self, threshold: float) -> float:
        """A number of few digits that decides every pair alike, also in the scores' precision."""
        scored, scores = self._scored, self._scores
        threshold = _over_rejections(threshold, scored, scores)
        above = scores[scores >= threshold]
        following = float(above.min() if len(above) else threshold + 1e-3 * (np.ptp(scores) or 1))
        for digits in range(2, 16):
            short = math.ceil(threshold * 10**digits) / 10**digits
            rounded = float(np.array(short, scored.precision))
            if threshold <= min(short, rounded) and short <= following:
                return short
        return following


def _next(score: float) -> float:
    return math.nextafter(score, math.inf)


def threshold_within(scored: ScoredPairs, scores: Floats, limit: float) -> float | None:
    """The lowest threshold that keeps the upper end of the FMR within the limit, overall and in
    every large group; None if the pairs are too few to show that."""
    search = Search(scored, scores, limit, scored.attributes)
    return search.with_margin if search.can_prove_all else None


@dataclass(frozen=True)
class Alternative:
    """The rates that change without one person or couple."""

    who: str
    groups: dict[str, float]
    whole: float
    dominates: list[str]
    """The groups in which they have most of the errors."""


@dataclass(frozen=True)
class GroupRates:
    """The `fmr` or the `fnmr` of one attribute's groups. The attribute "" is everyone together."""

    name: RateName
    attribute: str
    groups: dict[str, Rate]
    small: list[str]
    """Those that rest on too few people to be judged or named."""
    whole: Rate
    alternatives: list[Alternative]
    """For each person or couple who weighs on a rate. Those who dominate a group come first."""
    ungrouped: dict[str, Rate] = field(default_factory=dict)
    with_failures: dict[str, Rate] = field(default_factory=dict)
    """The FNMRs with the genuine pairs that failed as rejections, if any did."""
    ungrouped_with_failures: dict[str, Rate] = field(default_factory=dict)
    at_best: dict[str, Rate] = field(default_factory=dict)
    """After a search, the FNMRs at the lowest threshold that could keep to the FMR's limit."""

    @cached_property
    def large(self) -> dict[str, Rate]:
        return {group: rate for group, rate in self.groups.items() if group not in self.small}

    def values_without(self, alternative: Alternative) -> dict[str, float]:
        return {group: alternative.groups.get(group, r.value) for group, r in self.large.items()}


@dataclass(frozen=True)
class Option:
    """A method's scores at one threshold."""

    method: str
    point: str
    threshold: float
    """On the scale of the scores that a user of this option sees."""
    all_rates: list[GroupRates]

    @cached_property
    def rates(self) -> dict[tuple[str, str], GroupRates]:
        """By the rate's name and the attribute."""
        return {(rates.name, rates.attribute): rates for rates in self.all_rates}


@dataclass(frozen=True)
class Evidence:
    """Some pairs' scores, with what was left out of them."""

    scored: ScoredPairs
    scores: Floats
    account: Account
    failed_genuine: pd.DataFrame

    def at(
        self, threshold: float, *, target: float | None = None, at_best: float | None = None
    ) -> list[GroupRates]:
        """`target` is the FMR that the threshold was fitted to, if it was."""
        refitted = {} if target is None else self._refitted(threshold, target)
        fmrs = list(self._measure("fmr", threshold, None))
        fnmrs = list(self._measure("fnmr", threshold, at_best))
        for rates in fmrs + fnmrs:
            rates.alternatives.extend(self._at_refitted(rates, refitted))
        if len(self.failed_genuine):
            asked = with_failures(self.scored, self.scores, self.failed_genuine)
            for rates in fnmrs:
                for group, trials in Trials.of_groups(asked, "fnmr", rates.attribute):
                    rates.with_failures[group] = trials.rate(asked.scores, threshold)
                for kind, trials in _ungrouped(asked, "fnmr", rates.attribute):
                    rates.ungrouped_with_failures[kind] = trials.rate(asked.scores, threshold)
        return fmrs + fnmrs

    def _rates(self, groups: dict[str, Trials], threshold: float) -> dict[str, Rate]:
        return {group: trials.rate(self.scores, threshold) for group, trials in groups.items()}

    def _errors(self, trials: Trials, threshold: float) -> Errors:
        return Errors(trials.shared, errs(trials.name, self.scores[trials.rows], threshold))

    def _measure(self, name: RateName, cut: float, at_best: float | None) -> Iterator[GroupRates]:
        """One of the two rates, for each attribute."""
        everyone = Trials.of(self.scored, name)
        whole, whole_errors = everyone.rate(self.scores, cut), self._errors(everyone, cut)
        for attribute in self.scored.groups:
            groups = {EVERYBODY: everyone}
            rates, errors = {EVERYBODY: whole}, {EVERYBODY: whole_errors}
            if attribute:
                groups = dict(Trials.of_groups(self.scored, name, attribute))
                rates = self._rates(groups, cut)
                errors = {group: self._errors(trials, cut) for group, trials in groups.items()}
            ungrouped = self._rates(dict(_ungrouped(self.scored, name, attribute)), cut)
            if self.scored.weight == "people" and attribute and self._has_people_in_two(attribute):
                # Such a person weighs as one in each group, so no group is a part of the whole.
                for each in rates, ungrouped:
                    each |= {group: replace(rate, weight=0) for group, rate in each.items()}
            is_large = partial(self.account.is_large, attribute)
            small = [g for g, rate in rates.items() if not (rate.pairs and is_large(g, rate))]
            errors = {group: errors[group] for group in rates if group not in small}
            others = list(self._alternatives(rates, errors, whole, whole_errors))
            others.sort(key=lambda alternative: not alternative.dominates)
            best = {} if at_best is None else self._rates(groups, at_best)
            yield GroupRates(name, attribute, rates, small, whole, others, ungrouped, at_best=best)

    def _alternatives(
        self, rates: dict[str, Rate], large: dict[str, Errors], whole: Rate, whole_errors: Errors
    ) -> Iterator[Alternative]:
        """Couples come first: where a couple explains as much as one of them, it says more."""
        weighing = [who for e in (*large.values(), whole_errors) for who in e.most_influential()]
        for who in filter(self._name, sorted(dict.fromkeys(weighing), key=len, reverse=True)):
            after, dominates = {}, []
            for group, errors in large.items():
                if (value := errors.rate_without(who)) is not None:
                    after[group] = value
                    if rates[group].errors >= FEWEST_ERRORS and value < rates[group].value / 2:
                        dominates.append(group)
            rest = whole_errors.rate_without(who)
            rest = whole.value if rest is None else rest
            yield Alternative(self._name(who), after, rest, dominates)

    def _name(self, who: Who) -> str:
        """Empty for those whom nothing may hang on: the unnamed, and those that a review kept."""
        if self.scored.unit == "pairs":
            return ""
        names = [self.scored.names[person] for person in who]
        return "" if set(names) & set(self.account.confirmed) else " and ".join(names)

    def _has_people_in_two(self, attribute: str) -> bool:
        people = np.concatenate(self.scored.people)
        groups = np.concatenate(side_groups(self.scored.pairs, attribute)[:2])
        last_seen = np.zeros(people.max() + 1, groups.dtype)
        last_seen[people] = groups
        return bool((last_seen[people] != groups).any())

    def _refitted(self, threshold: float, target: float) -> dict[Who, tuple[ScoredPairs, float]]:
        """One person under two names raises a fitted threshold, and with it everybody's FNMR. For
        each who may: the pairs without them, and the threshold on those."""
        scored, scores, impostors = self.scored, self.scores, self.scored.behind("fmr")
        top = impostors & (scores >= scores[impostors & (scores < threshold)].max(initial=-np.inf))
        first, second = (side[top] for side in scored.people)
        at_top, refitted = Errors(SharedPeople(first, second), np.ones(len(first), bool)), {}
        for who in filter(self._name, at_top.most_influential()[:2]):
            others = scored.counted & ~pairs_of(who, *scored.people)
            if pairs_of(who, first, second).mean() >= SETS_THRESHOLD and (others & impostors).any():
                rest = replace(scored, pairs=scored.pairs.assign(counted=others))
                refitted[who] = rest, threshold_for(target, Trials.of(rest, "fmr"), rest, scores)
        return refitted

    def _at_refitted(
        self, rates: GroupRates, refitted: dict[Who, tuple[ScoredPairs, float]]
    ) -> Iterator[Alternative]:
        for who, (rest, threshold) in refitted.items():
            wrong, whole = errs(rates.name, self.scores, threshold), Trials.of(rest, rates.name)
            groups = Trials.of_groups(rest, rates.name, rates.attribute)
            values = {group: trials.shared.value(wrong[trials.rows]) for group, trials in groups}
            yield Alternative(self._name(who), values, whole.shared.value(wrong[whole.rows]), [])


def _ungrouped(scored: ScoredPairs, name: RateName, attribute: str) -> Iterator[tuple[str, Trials]]:
    if not attribute:
        return
    one, other, _ = side_groups(scored.pairs, attribute)
    codes, both = scored.groups[attribute][0], np.maximum(one, other) == UNKNOWN
    half = ((codes == UNKNOWN) & ~both) | ((codes == MIXED) & scored.labels)
    unknown = None if scored.side is None else scored.in_group(attribute, UNKNOWN)
    for kind, rows in zip(UNGROUPED, (both, half), strict=True):
        between = None if unknown is None else (unknown, ~unknown if rows is half else unknown)
        trials = Trials.of(scored, name, rows, between)
        if trials.shared.pairs:
            yield kind, trials
