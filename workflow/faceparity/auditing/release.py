"""The release check: each limit's outcome, and whatever else stands in the way of a pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from faceparity.auditing.measures import (
    RAW,
    SHIPPED,
    GroupCensus,
    Measures,
    has_enough_people,
    recorded_rate,
)
from faceparity.config.schema import Study
from faceparity.metrics.pairs import EVERYBODY
from faceparity.metrics.rates import RATES, TAIL, Check, Outcome, Rate, check, outcome_of, overall
from faceparity.metrics.roc import NAN

LIMITED_RATES = {
    "max_fmr": ["fmr"],
    "max_ratio": ["fmr"],
    "max_fnmr": ["fnmr"],
    "max_excess": RATES,
}
GAP_LIMITS = ("max_ratio", "max_excess")
USUAL_POINT = "fmr@0.001"
USUAL_MAX_FAILED = 0.2
USUAL_MAX_UNKNOWN = 0.5
FEWEST_ERRORS = 5
"""With fewer, it is no surprise that one person has most of a group's errors."""
NO_PAIRS = Rate(0, 0, 0)

Verdict = Outcome | Literal["not judged"]
"""Without a limit nothing has passed."""


def target_of(point: str) -> float | None:
    """The overall FMR that an operating point's threshold is set for, unless it is a fixed one."""
    return float(point.removeprefix("fmr@")) if point.startswith("fmr@") else None


def point_title(point: str, threshold: float | None) -> str:
    if (target := target_of(point)) is not None:
        return f"an overall FMR of {100 * target:g}%"
    if point == SHIPPED:
        return "the calibrator's saved threshold"
    return f"the threshold {threshold:g}"


def method_at(point: str) -> str:
    """Whose scores are judged at an operating point."""
    return SHIPPED if point == SHIPPED else RAW


class Alternative(NamedTuple):
    """The large groups' rates, and the overall one, without one person or couple."""

    who: str
    groups: dict[str, Rate]
    whole: Rate
    dominates: list[str]
    """The groups in which they have most of the errors."""


@dataclass(frozen=True)
class GroupRates:
    """The `fmr` or the `fnmr` of one attribute's groups. The attribute "" is everyone together."""

    name: str
    attribute: str
    groups: dict[str, Rate]
    large: dict[str, Rate]
    """Those that rest on enough people to be judged or named."""
    census: dict[str, GroupCensus]
    """It also has the groups whose comparisons all failed."""
    whole: Rate
    alternatives: list[Alternative]
    """For each person or couple who weighs on a rate. Those who dominate a group come first."""

    @property
    def small(self) -> list[str]:
        return [group for group in self.census if group not in self.large]


RatesByAttribute = Mapping[tuple[str, str], GroupRates]
"""By the rate's name and the attribute."""


def rates_by_attribute(measures: Measures, point: str) -> RatesByAttribute:
    """Both rates of every attribute, at the operating point that decisions are made at."""
    account, table = measures.account, measures.groups
    table = table[(table.method == method_at(point)) & (table.operating_point == point)]
    attributes = ["", *account.attributes]
    groups: dict[tuple[str, str], dict[str, Rate]] = {(n, a): {} for a in attributes for n in RATES}
    name: str
    for row in table.to_dict("records"):
        for name in RATES:
            groups[name, row["attribute"]][row["group"]] = recorded_rate(name, row)
    census: dict[str, dict[str, GroupCensus]] = {attribute: {} for attribute in attributes}
    for counts in account.census:
        census[counts.attribute][counts.group] = counts

    changes = list(measures.without.itertuples())
    places = measures.without.groupby(["rate", "attribute"]).indices
    by_attribute: dict[tuple[str, str], GroupRates] = {}
    for (name, attribute), rates in groups.items():
        large = {g: r for g, r in rates.items() if r.pairs and account.is_large(attribute, g, r)}
        whole = groups[name, ""][EVERYBODY]
        rows = sorted({*places.get((name, ""), []), *places.get((name, attribute), [])})
        alternatives = _alternatives([changes[row] for row in rows], attribute, large, whole)
        by_attribute[name, attribute] = GroupRates(
            name, attribute, rates, large, census[attribute], whole, alternatives
        )
    return by_attribute


def _alternatives(
    rows: Sequence[Any], attribute: str, large: dict[str, Rate], whole: Rate
) -> list[Alternative]:
    """From the rows of `Measures.without` on one rate, for everyone and for the attribute."""
    by_person: dict[tuple[str, bool], list[Any]] = {}
    for row in rows:
        by_person.setdefault((row.who, row.refitted), []).append(row)
    alternatives = []
    for (who, refitted), theirs in by_person.items():
        groups, rest, dominates = dict(large), whole, []
        for row in theirs:
            rate = Rate(row.errors, row.pairs, row.effective_pairs)
            if not row.attribute:
                rest = rate
            if row.attribute == attribute and row.group in large:
                groups[row.group] = rate
                errors = large[row.group].errors
                if not refitted and errors >= FEWEST_ERRORS and rate.errors < errors / 2:
                    dominates.append(row.group)
        alternatives.append(Alternative(who, groups, rest, dominates))
    return sorted(alternatives, key=lambda alternative: not alternative.dominates)


@dataclass(frozen=True, kw_only=True)
class Judgement(Check):
    """One limit's check on one attribute: a row of checks.csv."""

    kind: str
    attribute: str
    rate: str = ""
    hangs_on: str = ""
    """The person or couple without whom the outcome would be another."""
    reason: str = ""
    """Why it is undecided, where the interval does not tell."""

    @property
    def may_exceed(self) -> bool:
        """Whether it has an interval, and that reaches beyond the limit."""
        return self.high > self.limit

    def undecided(self, reason: str) -> Self:
        return replace(self, outcome="undecided", more_data=NAN, reason=reason)

    def hanging_on(self, who: str) -> Self:
        return replace(self.undecided(f"it hangs on {who}"), hangs_on=who)


def _without_interval(kind: str, attribute: str, limit: float, value: float) -> Judgement:
    """Of a share that is judged as it is counted."""
    outcome: Outcome = "pass" if value <= limit else "fail"
    return Judgement(limit, value, NAN, NAN, outcome, kind=kind, attribute=attribute)


class ReleaseCheck:
    """One model's rates against a study's limits."""

    def __init__(self, measures: Measures, study: Study, point: str, rates: RatesByAttribute):
        self._measures, self._study, self._point, self._rates = measures, study, point, rates
        self.limits = study.limits
        self.judgements = self._judge() if self.limits else []
        self.outcome: Verdict = "not judged"
        if self.limits:
            self.outcome = overall([judgement.outcome for judgement in self.judgements])

        loses_pairs = any(j.kind == "max_failed" and j.outcome != "pass" for j in self.judgements)
        self.standings = {
            (j.rate, j.attribute): _standings(j, rates[j.rate, j.attribute], loses_pairs)
            for j in self.judgements
            if j.kind in ("max_fmr", "max_fnmr")
        }
        """By rate and attribute, where each large group stands against the limit on that rate."""

    def groups_behind(self, judgement: Judgement) -> dict[str, Rate]:
        """For a limit on a rate: the groups that fail it, or else those that may be over it."""
        key = judgement.rate, judgement.attribute
        large, standings = self._rates[key].large, self.standings[key]
        if judgement.outcome == "fail":
            return {group: rate for group, rate in large.items() if standings[group] == "fail"}
        return {
            group: rate for group, rate in large.items() if rate.interval()[1] > judgement.limit
        }

    def gap_limit(self, rates: GroupRates) -> float:
        """The rate at which a group breaks a limit on gaps, if the other rates stay; 0 if none."""
        bounds = []
        if rates.attribute and "max_excess" in self.limits:
            bounds.append(rates.whole.value * (1 + self.limits["max_excess"]))
        if len(rates.large) > 1 and rates.name == "fmr" and "max_ratio" in self.limits:
            lowest = min(rate.value for rate in rates.large.values())
            bounds.append(lowest * self.limits["max_ratio"])
        return min(filter(None, bounds), default=0)

    def _judge(self) -> list[Judgement]:
        attributes, judgements = self._measures.account.attributes, []
        for kind in [kind for kind in LIMITED_RATES if kind in self.limits]:
            for attribute in attributes if kind in GAP_LIMITS and attributes else ["", *attributes]:
                for name in LIMITED_RATES[kind]:
                    judgements.append(self._judge_rate(kind, self._rates[name, attribute]))
        names = list(dict.fromkeys(judgement.rate for judgement in judgements))
        for attribute in ["", *attributes]:
            judgements += self._judge_failures(attribute, names)
        return [*judgements, *self._judge_unknown()]

    def _judge_rate(self, kind: str, rates: GroupRates) -> Judgement:
        limit, point = self.limits[kind], self._point
        groups = dict.fromkeys(rates.census, NO_PAIRS) | rates.large
        has_no_gap = kind in GAP_LIMITS and len(groups) < 2
        unjudged = Check(limit, NAN, NAN, NAN, "undecided")
        checked = unjudged if has_no_gap else check(groups, limit, kind, rates.whole)
        judgement = Judgement(
            **vars(checked), kind=kind, attribute=rates.attribute, rate=rates.name
        )
        if has_no_gap:
            return judgement.undecided("it needs an attribute with two or more groups")
        if point in self._measures.unreachable:
            return judgement.undecided(f"no threshold reaches {point_title(point, None)}")
        if self._study.standard and target_of(point):
            return judgement.undecided(
                "the standard is about one fixed threshold, and none was given"
            )
        calibrator = self._measures.calibrator
        if calibrator and calibrator.fitted_people and judgement.outcome != "fail":
            people = calibrator.fitted_people
            return judgement.undecided(f"the calibrator was fitted on {people:,} of these people")
        who = _hangs_on(judgement, rates)
        return judgement.hanging_on(who) if who else judgement

    def _judge_failures(self, attribute: str, names: Sequence[str]) -> Iterator[Judgement]:
        """Failures are in no rate, so a system could pass by failing on its hardest pairs."""
        census, limit = self._rates["fmr", attribute].census, self.limits.get("max_failed")
        if limit is not None:
            judgement = _judge_failure_limit(attribute, census, limit)
            yield judgement
            if judgement.outcome == "fail":
                return
        most = max(limit or 0, USUAL_MAX_FAILED)
        # Genuine pairs are often so few that all could fail within a limit on all comparisons.
        for name in names if limit is not None else ["", *names]:
            field = f"failed_{name}" if name else "failed"
            shares = {group: getattr(counts, field) for group, counts in census.items()}
            over = {group: share for group, share in shares.items() if share > most}
            if over:
                where = f" in {', '.join(over)}" if attribute else ""
                judgement = _without_interval("max_failed", attribute, most, max(over.values()))
                reason = f"too much is lost{where} for the rates to be trusted"
                yield replace(judgement.undecided(reason), rate=name)
                return

    def _judge_unknown(self) -> Iterator[Judgement]:
        """The usual limit gets a row only where it is exceeded."""
        is_set = "max_unknown" in self.limits
        limit = self.limits.get("max_unknown", USUAL_MAX_UNKNOWN)
        unknown = self._measures.account.unknown or ({"": 1.0} if is_set else {})
        for attribute, share in unknown.items():
            judgement = _without_interval("max_unknown", attribute, limit, share)
            if share > limit:
                yield judgement.undecided("too many people have no group")
            elif is_set:
                yield judgement


def _hangs_on(judgement: Judgement, rates: GroupRates) -> str:
    """The first person or couple without whom a check of rates would end otherwise, or ""."""
    outcome, before, whole = judgement.outcome, rates.large, rates.whole
    compared = [*before.values(), *([whole] if judgement.kind == "max_excess" else [])]
    if not before or not any(rate.errors for rate in compared):
        return ""
    if outcome == "undecided":
        # A look at them will do more than more data would.
        worst = max(before, key=lambda group: before[group].value)
        culprits = [other.who for other in rates.alternatives if worst in other.dominates]
        return culprits[0] if culprits and not judgement.unmeasured else ""
    for alternative in rates.alternatives:
        after, rest = list(alternative.groups.values()), alternative.whole
        if outcome == "pass":
            # That fewer people would prove less does not make a pass hang on one of them.
            after = list(map(_with_as_much_data, after, before.values()))
            rest = _with_as_much_data(rest, whole)
        if outcome_of(judgement.kind, after, judgement.limit, rest) != outcome:
            return alternative.who
    return ""


def _with_as_much_data(after: Rate, before: Rate) -> Rate:
    return replace(after, effective_pairs=max(after.effective_pairs, before.effective_pairs))


def _judge_failure_limit(
    attribute: str, census: Mapping[str, GroupCensus], limit: float
) -> Judgement:
    large = {
        group: counts
        for group, counts in census.items()
        if has_enough_people(counts.people) and not math.isnan(counts.failed)
    }
    unmeasured = ", ".join(group for group in census if group not in large)
    value = max((counts.failed for counts in large.values()), default=NAN)
    outcome: Outcome = "fail" if value > limit else "undecided" if unmeasured else "pass"
    judgement = _without_interval("max_failed", attribute, limit, value)
    judgement = replace(judgement, outcome=outcome, unmeasured=unmeasured)
    for who in [who for counts in large.values() for who in counts.failed_without]:
        shares = [counts.failed_without.get(who, counts.failed) for counts in large.values()]
        if any(share > limit for share in shares) != (value > limit):
            return judgement.hanging_on(who)
    return judgement


def _standings(judgement: Judgement, rates: GroupRates, loses_pairs: bool) -> dict[str, Outcome]:
    """As in the check itself, neither a pass nor a fail may hang on one person or couple."""
    standings: dict[str, Outcome] = dict.fromkeys(rates.large, "undecided")
    if judgement.reason and not judgement.hangs_on:
        return standings
    for group, rate in rates.large.items():
        versions = {rate, *(alternative.groups[group] for alternative in rates.alternatives)}
        lows = [version.interval(TAIL / len(rates.large))[0] for version in versions]
        highs = [_with_as_much_data(version, rate).interval()[1] for version in versions]
        if all(low > judgement.limit for low in lows) and judgement.outcome == "fail":
            standings[group] = "fail"
        elif all(high <= judgement.limit for high in highs) and not loses_pairs:
            standings[group] = "pass"
    return standings
