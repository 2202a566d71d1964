"""The thresholds that keep to an FMR: as counted, with a margin, and at best."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from faceparity.arrays import Floats
from faceparity.metrics.pairs import ScoredPairs, has_enough_people
from faceparity.metrics.rates import TAIL, Rate, Trials

PRECISION = 1e-3
"""A search ends within this share of the false matches that a threshold allows."""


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
