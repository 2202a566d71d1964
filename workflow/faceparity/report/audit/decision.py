"""The release check for someone who must decide: what follows from it, and why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.metrics.rates import TAIL, Outcome, overall
from faceparity.report.audit.checks import Judged, checks_of, with_as_much_data
from faceparity.report.audit.verdict import not_judged, verdict_line
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import WRONGLY, how_often, listing, one_in, share, times
from faceparity.report.tables import distinct

ADVICE = {
    "pass": "It is within the limits that were set.",
    "fail": "Do not release it as it is.",
    "undecided": "Do not release it on this evidence.",
    None: "No limit was set, so nothing is judged.",
}
PLAINLY = {
    "the FMR": "how many are wrongly accepted",
    "the FNMR": "how many are wrongly rejected",
    "gaps in the FNMR": "gaps in how many are wrongly rejected",
    "failures to acquire or compare": "images or comparisons that fail",
}
RATE_LIMITS = {"fmr": "max_fmr", "fnmr": "max_fnmr"}


@dataclass(frozen=True)
class Decision:
    audit: Audit
    checks: list[Judged]

    @classmethod
    def of(cls, audit: Audit) -> Self:
        return cls(audit, checks_of(audit))

    @property
    def outcome(self) -> Outcome | None:
        return overall([judged.check.outcome for judged in self.checks]) if self.checks else None

    def standings(self, name: str, attribute: str) -> dict[str, Outcome]:
        """Where each group that is large enough stands against the limit on a rate. As in the
        check itself, neither a pass nor a fail may hang on one person or couple."""
        found = [j for j in self.checks if (j.kind, j.attribute) == (RATE_LIMITS[name], attribute)]
        if not found:
            return {}
        check, rates = found[0].check, self.audit.comparable(name, attribute)
        standings: dict[str, Outcome] = dict.fromkeys(rates, "undecided")
        if found[0].reason and not found[0].hangs_on:
            return standings
        loses_pairs = any(j.kind == "max_failed" and j.check.outcome != "pass" for j in self.checks)
        views = [rates, *(without.groups for without in self.audit.alternatives(name, attribute))]
        for group, rate in rates.items():
            lows = [view[group].interval(TAIL / len(rates))[0] for view in views]
            highs = [with_as_much_data(view[group], rate).interval()[1] for view in views]
            if all(low > check.limit for low in lows) and check.outcome == "fail":
                standings[group] = "fail"
            elif all(high <= check.limit for high in highs) and not loses_pairs:
                standings[group] = "pass"
        return standings

    def reasons(self) -> list[str]:
        """For a fail, the limits that are broken. For an undecided check, what is in the way."""
        if self.outcome not in ("fail", "undecided"):
            return []
        deciding = [judged for judged in self.checks if judged.check.outcome == self.outcome]
        reasons = [_obstacle(judged) for judged in deciding if judged.reason]
        plain = [judged for judged in deciding if not judged.reason]
        for name, kind in RATE_LIMITS.items():
            reasons += self._rate_reason(name, [j for j in plain if j.kind == kind])
        for judged in plain:
            reasons += _other_reason(judged)
        small = distinct(judged.check.unmeasured for judged in plain)
        if small and self.outcome == "undecided":
            reasons.append(
                f"A group of under {FEWEST_PEOPLE} people cannot pass: {'; '.join(small)}."
            )
        return distinct(reasons)

    def further_reason(self) -> list[str]:
        """The first reason that the verdict's own line does not give, if there is one."""
        said = verdict_line(self.audit)
        return [reason for reason in self.reasons() if reason not in said][:1]

    def _rate_reason(self, name: str, checks: Sequence[Judged]) -> Iterator[str]:
        named = []
        for judged in checks:
            rates, limit = self.audit.comparable(name, judged.attribute), judged.check.limit
            for group, standing in self.standings(name, judged.attribute).items():
                rate, who = rates[group], group if judged.attribute else "everyone together"
                if standing == self.outcome == "fail":
                    named.append((rate.value, f"{who} ({how_often(rate)})"))
                elif self.outcome == "undecided" and (high := rate.interval()[1]) > limit:
                    named.append((high, f"{who} (up to {one_in(high)})"))
        who = listing([text for _, text in sorted(named, reverse=True)])
        if who or (checks and self.outcome == "fail"):
            verb = "are" if self.outcome == "fail" else "may be"
            yield (
                f"Too many {verb} {WRONGLY[name]} for {who or 'some group'}. The limit is "
                f"{one_in(checks[0].check.limit)}."
            )

    def not_judged(self) -> str:
        unjudged = not_judged(self.audit, self.checks) if self.checks else []
        return "; ".join(PLAINLY.get(what, what) for what in unjudged)

    def more_data(self) -> str:
        """How many more people it would take, if more people can decide anything."""
        checks = [judged.check for judged in self.checks if judged.check.outcome == "undecided"]
        factors = [check.more_data for check in checks if not math.isnan(check.more_data)]
        if not factors:
            return ""
        is_enough = len(factors) == len(checks) and not any(c.unmeasured for c in checks)
        return (
            f"At these rates, about {max(factors):g} times as many people would decide "
            f"{'it' if is_enough else 'some of the checks'}."
        )


def _obstacle(judged: Judged) -> str:
    if not (judged.hangs_on and judged.rate):
        return f"It cannot be decided, as {judged.reason}."
    where = f"By {judged.attribute}" if judged.attribute else "Overall"
    return (
        f"{where}, too many may be {WRONGLY[judged.rate]}, but that hangs on the images of "
        f"{judged.hangs_on}."
    )


def _other_reason(judged: Judged) -> Iterator[str]:
    check, by = judged.check, f"By {judged.attribute}" if judged.attribute else "Overall"
    fails = check.outcome == "fail"
    if judged.kind == "max_failed" and fails:
        yield (
            f"{by}, up to {share(check.value)} of images or comparisons fail. The limit is "
            f"{share(check.limit)}."
        )
    if not check.high > check.limit:
        return
    group = f"{by}, one group {'is' if fails else 'may be'} {WRONGLY.get(judged.rate)}"
    if judged.kind == "max_ratio":
        yield f"{group} over {times(check.limit)} times as often as another, which is the limit."
    if judged.kind == "max_excess":
        yield f"{group} over {share(check.limit)} more often than everyone, which is the limit."
