"""The release check: each limit's outcome, and whatever else stands in the way of a pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from faceparity.auditing.accounting import Failures
from faceparity.auditing.measures import RAW, SHIPPED, Measures
from faceparity.auditing.options import SEARCH, UNGROUPED, Alternative, GroupRates, Option
from faceparity.config.schema import Study
from faceparity.metrics.pairs import EVERYBODY, has_enough_people
from faceparity.metrics.rates import RATES, TAIL, Outcome, Rate, estimate, outcome_of, ratio_lows
from faceparity.metrics.roc import NAN

LIMITED_RATES = {
    "max_fmr": ["fmr"],
    "max_ratio": ["fmr"],
    "max_fnmr": ["fnmr"],
    "max_excess": RATES,
}
RATE_LIMITS = ("max_fmr", "max_fnmr")
GAP_LIMITS = ("max_ratio", "max_excess")
USUAL_POINT = "fmr@0.001"
USUAL_MAX_FAILED = 0.2
USUAL_MAX_UNKNOWN = 0.5
UNNAMED = (
    "the data names neither people nor images, so pairs that share a person cannot be told. Name "
    "them, or add --independent if no two pairs share one"
)
NO_PAIRS = Rate(0, 0, 0)
GROWTH = (1.5, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)

Verdict = Outcome | Literal["not judged"]
"""Without a limit nothing has passed."""


def target_of(point: str) -> float | None:
    """The overall FMR that an operating point's threshold is set for, unless it is a fixed one."""
    return float(point.removeprefix("fmr@")) if point.startswith("fmr@") else None


@dataclass(frozen=True)
class Judgement:
    """One limit's check on one attribute: a row of checks.csv."""

    attribute: str
    kind: str
    limit: float
    value: float = NAN
    low: float = NAN
    high: float = NAN
    outcome: Outcome = "undecided"
    more_data: float = NAN
    """If undecided: how many times as many people would decide it, were the rates to stay."""
    unmeasured: str = ""
    """The groups that cannot be judged, which keep it from passing."""
    rate: str = ""
    hangs_on: str = ""
    """The person or couple without whom the outcome would be another."""
    reason: str = ""
    """Why it is undecided, where the interval does not tell."""

    def undecided(self, reason: str) -> Self:
        return replace(self, outcome="undecided", more_data=NAN, reason=reason)

    def hanging_on(self, who: str) -> Self:
        return replace(self.undecided("it hangs on one person or couple"), hangs_on=who)


def check(
    groups: Mapping[str, Rate], limit: float, kind: str, whole: Rate | None = None
) -> Judgement:
    """By the intervals alone."""
    rates = [rate for rate in groups.values() if rate.pairs]
    unmeasured = ", ".join(name for name, rate in groups.items() if not rate.pairs)

    def is_decided_by(factor: float) -> bool:
        grown = [rate.with_more_data(factor) for rate in rates]
        return outcome_of(kind, grown, limit, whole and whole.with_more_data(factor)) != "undecided"

    outcome = outcome_of(kind, rates, limit, whole)
    more = next(filter(is_decided_by, GROWTH), NAN) if outcome == "undecided" else NAN
    if outcome == "pass" and unmeasured:
        outcome = "undecided"
    return Judgement("", kind, limit, *estimate(kind, rates, whole), outcome, more, unmeasured)


def overall(outcomes: Sequence[str]) -> Outcome:
    return "fail" if "fail" in outcomes else "undecided" if "undecided" in outcomes else "pass"


class GroupRate(NamedTuple):
    attribute: str
    group: str
    rate: Rate


class ReleaseCheck:
    """One option's rates against a study's limits."""

    def __init__(self, option: Option, measures: Measures, study: Study) -> None:
        self.option, self.limits = option, study.limits
        self._measures, self._account, self._study = measures, measures.account, study
        self.judgements = self._judge() if self.limits else []
        outcomes = [judgement.outcome for judgement in self.judgements]
        self.outcome: Verdict = overall(outcomes) if self.limits else "not judged"

        loses_pairs = any(j.kind == "max_failed" and j.outcome != "pass" for j in self.judgements)
        self.standings = {
            (j.rate, j.attribute): _standings(j, option.rates[j.rate, j.attribute], loses_pairs)
            for j in self.judgements
            if j.kind in RATE_LIMITS
        }
        """By rate and attribute, where each large group stands against the limit on that rate."""
        self.worst = {name: self._worst(name) for name in RATES}
        """By rate: the large group with the highest, or everyone if theirs is higher."""
        self.people_needed = dict(self._people_needed())
        """By attribute and group: how many more people would decide it, were its rates to stay."""

    def _worst(self, name: str) -> GroupRate:
        rates, groups = self.option.rates, []
        for attribute in self._account.attributes:
            groups += [GroupRate(attribute, *row) for row in rates[name, attribute].large.items()]
        groups.append(GroupRate("", EVERYBODY, rates[name, ""].whole))
        return max(groups, key=lambda group: group.rate.value)

    def groups_behind(self, judgement: Judgement) -> list[GroupRate]:
        """For a limit on a rate: the groups that fail it, or else those that may be over it."""
        rates = self.option.rates[judgement.rate, judgement.attribute]
        groups = [g for g, rate in rates.large.items() if rate.interval()[1] > judgement.limit]
        if judgement.outcome == "fail":
            groups = _clearly_over(rates, judgement.limit)
        return [GroupRate(rates.attribute, group, rates.large[group]) for group in groups]

    def _people_needed(self) -> Iterator[tuple[tuple[str, str], int]]:
        factors: dict[tuple[str, str], float] = {}
        for j in self.judgements:
            needs_people = j.outcome == "undecided" and (j.hangs_on or not j.reason)
            if not (needs_people and j.kind in LIMITED_RATES):
                continue
            rates = self.option.rates[j.rate, j.attribute]
            for group, rate in rates.large.items():
                own = j if j.kind in GAP_LIMITS else check({group: rate}, j.limit, j.kind)
                if not math.isnan(own.more_data):
                    key = j.attribute, group
                    factors[key] = max(own.more_data, factors.get(key, 0))
        for key, factor in sorted(factors.items(), key=lambda item: -item[1]):
            yield key, math.ceil((factor - 1) * self._account.census_by_group[key].people)

    def gap_limit(self, rates: GroupRates) -> float:
        """The rate at which a group breaks a limit on gaps, if the other rates stay; 0 if none."""
        bounds = []
        if rates.attribute and rates.whole.pairs and "max_excess" in self.limits:
            bounds.append(rates.whole.value * (1 + self.limits["max_excess"]))
        if len(rates.large) > 1 and rates.name == "fmr" and "max_ratio" in self.limits:
            lowest = min(rate.value for rate in rates.large.values())
            bounds.append(lowest * self.limits["max_ratio"])
        return min(filter(None, bounds), default=0)

    def limit_on(self, kind: str, attribute: str) -> float | None:
        """A standard's limits on the two rates are on the overall ones alone."""
        if attribute and kind not in GAP_LIMITS:
            return getattr(self._study, kind)
        return self.limits.get(kind)

    def _judge(self) -> list[Judgement]:
        attributes, judgements = self._account.attributes, []
        for kind, names in LIMITED_RATES.items():
            judged = attributes if kind in GAP_LIMITS and attributes else ["", *attributes]
            for attribute in judged:
                if (limit := self.limit_on(kind, attribute)) is not None:
                    limited = (self.option.rates[name, attribute] for name in names)
                    judgements += [self._judge_rate(kind, limit, rates) for rates in limited]
        for attribute in ["", *attributes]:
            judgements += self._judge_failures(attribute)
        for doubt in self._account.doubts[:1]:
            judgements = [judgement.undecided(doubt) for judgement in judgements]
        judgements += self._judge_unknown()
        if self._account.unit == "pairs" and not self._study.independent:
            return [j.undecided(UNNAMED) if j.outcome == "pass" else j for j in judgements]
        return judgements

    def _judge_rate(self, kind: str, limit: float, rates: GroupRates) -> Judgement:
        groups = dict.fromkeys(rates.groups, NO_PAIRS) | rates.large
        judgement = Judgement(rates.attribute, kind, limit, rate=rates.name)
        if not rates.whole.pairs:
            return judgement.undecided("nobody has two images, so the FNMR was not measured")
        if kind in GAP_LIMITS and len(groups) < 2:
            return judgement.undecided("it needs an attribute with two or more groups")
        judgement = check(groups, limit, kind, rates.whole)
        judgement = replace(judgement, attribute=rates.attribute, rate=rates.name)

        point = self.option.point
        if self.option.method == RAW and point in self._measures.unreachable:
            return judgement.undecided("no threshold reaches the overall FMR that it is judged at")
        if judgement.outcome == "fail" and not (self._study.standard and target_of(point)):
            at_best = [rates.at_best[group] for group in rates.large if rates.at_best]
            if kind == "max_fnmr" and at_best and outcome_of(kind, at_best, limit, None) != "fail":
                return judgement.undecided("a lower threshold might meet both limits")
        elif obstacle := self._obstacle(judgement, rates):
            return judgement.undecided(obstacle)
        who = _hangs_on(judgement, rates, is_at_limit=(kind, point) == ("max_fmr", SEARCH))
        return judgement.hanging_on(who) if who else judgement

    def _obstacle(self, judgement: Judgement, rates: GroupRates) -> str:
        """What keeps a rate from passing, whatever its interval."""
        point, calibrator, limit = self.option.point, self._measures.calibrator, judgement.limit
        if self._study.standard and point not in ("threshold", SHIPPED):
            return "the standard is about one fixed threshold, and none was given"
        if calibrator and calibrator.fitted_people:
            return f"the calibrator was fitted on {calibrator.fitted_people:,} of these people"
        counts_failures = judgement.kind == "max_fnmr" and "max_failed" not in self.limits
        ungrouped = rates.ungrouped | (rates.ungrouped_with_failures if counts_failures else {})
        for kind, rate in ungrouped.items():
            if _is_clearly_over(judgement, rate, rates):
                errors = f"{rate.errors:,} errors in {rate.pairs:,}"
                return f"the {UNGROUPED[kind]} are over the limit, with {errors}"
        if judgement.outcome != "pass":
            return ""
        for group, rate in rates.with_failures.items():
            if counts_failures and rate.interval()[1] > limit:
                where = f" in {group}" if rates.attribute else ""
                return (
                    f"with the genuine pairs that failed, {rate.errors:,} of {rate.pairs:,} are "
                    f"not accepted{where}. To judge failures apart, set --max-failed"
                )
        if (judgement.kind, point) == ("max_fmr", SEARCH) and "max_fnmr" not in self.limits:
            return "any system meets it at some threshold. Give --threshold or --max-fnmr"
        return ""

    def _judge_failures(self, attribute: str) -> Iterator[Judgement]:
        """Failures are in no rate, so a system could pass by failing on its hardest pairs. The
        usual limit gets a row only where it is exceeded."""
        census = {c.group: c for c in self._account.census if c.attribute == attribute and c.failed}
        limit = self.limits.get("max_failed")
        if limit is None:
            shares = [counts.failed for counts in census.values()]
            judgement = _failure_limit(attribute, shares, USUAL_MAX_FAILED)
            if judgement.outcome == "fail":
                over = [g for g, c in census.items() if max(c.failed.values()) > USUAL_MAX_FAILED]
                where = f" in {', '.join(over)}" if attribute else ""
                yield judgement.undecided(f"too much is lost{where} for the rates to be trusted")
            return
        large = [counts for counts in census.values() if has_enough_people(counts.people)]
        judgement = _failure_limit(attribute, [counts.failed for counts in large], limit)
        for who in [who for counts in large for who in counts.failed_without]:
            without = [counts.failed_without.get(who, counts.failed) for counts in large]
            if _failure_limit(attribute, without, limit).outcome != judgement.outcome:
                judgement = judgement.hanging_on(who)
                break
        judged = {counts.group for counts in large}
        small = [g for g in self.option.rates["fmr", attribute].groups if g not in judged]
        if small and judgement.outcome == "pass":
            judgement = replace(judgement, outcome="undecided")
        yield replace(judgement, unmeasured=", ".join(small))

    def _judge_unknown(self) -> Iterator[Judgement]:
        is_set = "max_unknown" in self.limits
        limit = self.limits.get("max_unknown", USUAL_MAX_UNKNOWN)
        unknown = self._account.unknown or ({"": 1.0} if is_set else {})
        for attribute, share in unknown.items():
            judgement = Judgement(attribute, "max_unknown", limit, share, outcome="pass")
            if share > limit:
                yield judgement.undecided("too many people have no group")
            elif is_set:
                yield judgement


def _failure_limit(attribute: str, groups: Sequence[Failures], limit: float) -> Judgement:
    """Of the highest share of any kind, as it is counted."""
    shares = (item for failures in groups for item in failures.items())
    kind, value = max(shares, key=lambda item: item[1], default=("", NAN))
    outcome: Outcome = "fail" if value > limit else "pass"
    return Judgement(attribute, "max_failed", limit, value, outcome=outcome, rate=kind)


def _is_clearly_over(judgement: Judgement, rate: Rate, rates: GroupRates) -> bool:
    """Whether some pairs would fail this check if they were a group."""
    if judgement.kind == "max_ratio":
        lows = ratio_lows([rate], list(rates.large.values()), TAIL / max(len(rates.large), 1))
        return bool((lows > judgement.limit).any())
    return outcome_of(judgement.kind, [rate], judgement.limit, rates.whole) == "fail"


def _clearly_over(rates: GroupRates, limit: float) -> list[str]:
    """The groups that fail a limit on their rate, which allows for how many they are."""
    tail = TAIL / max(len(rates.large), 1)
    return [group for group, rate in rates.large.items() if rate.interval(tail)[0] > limit]


def _hangs_on(judgement: Judgement, rates: GroupRates, *, is_at_limit: bool) -> str:
    """The first person or couple without whom a check of rates would end otherwise, or "".

    A search leaves the FMR's interval at the limit, where leaving anybody out could tip it.
    """
    before = rates.large
    if judgement.outcome == "undecided":
        # A look at them will do more than more data would.
        worst = max(before, key=lambda group: before[group].value, default="")
        culprits = [other.who for other in rates.alternatives if worst in other.dominates]
        return culprits[0] if culprits and not judgement.unmeasured else ""
    for other in rates.alternatives:
        after = rates.values_without(other)
        if judgement.outcome == "fail":
            is_withdrawn = not _is_still_over(judgement, rates, after, other)
        elif is_at_limit:
            is_withdrawn = any(value > judgement.limit for value in after.values())
        else:
            # That fewer people would prove less does not make a pass hang on one of them.
            changed = [replace(before[g], share=v) for g, v in after.items() if not math.isnan(v)]
            whole = replace(rates.whole, share=other.whole)
            is_withdrawn = outcome_of(judgement.kind, changed, judgement.limit, whole) != "pass"
        if is_withdrawn:
            return other.who
    return ""


def _is_still_over(
    judgement: Judgement, rates: GroupRates, after: Mapping[str, float], other: Alternative
) -> bool:
    """Whether, without someone, a group that failed has a measured rate over the limit."""
    limit, before = judgement.limit, {group: rate.value for group, rate in rates.large.items()}
    if judgement.kind == "max_excess":
        bounds = rates.whole.value * (1 + limit), other.whole * (1 + limit)
    elif judgement.kind == "max_ratio":
        best = min(before, key=before.__getitem__)
        bounds = before[best] * limit, after[best] * limit
    else:
        return any(after[group] > limit for group in _clearly_over(rates, limit))
    failing = [g for g, rate in rates.large.items() if _is_clearly_over(judgement, rate, rates)]
    return any(after[g] > bounds[1] for g in failing or before if before[g] > bounds[0])


def _standings(judgement: Judgement, rates: GroupRates, loses_pairs: bool) -> dict[str, Outcome]:
    standings: dict[str, Outcome] = dict.fromkeys(rates.large, "undecided")
    if judgement.reason:
        return standings
    for group, rate in rates.large.items():
        highest = max(rate.interval()[1], rates.with_failures.get(group, rate).interval()[1])
        if highest <= judgement.limit or judgement.outcome == "pass":
            standings[group] = "undecided" if loses_pairs else "pass"
    if judgement.outcome == "fail":
        for group in _clearly_over(rates, judgement.limit):
            if all(other.groups.get(group, 1) > judgement.limit for other in rates.alternatives):
                standings[group] = "fail"
    return standings
