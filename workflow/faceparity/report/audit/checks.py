"""The release check: each limit's outcome, and whatever else stands in the way of a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
import pandas as pd

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.metrics.rates import Check, Outcome, Rate, check, outcome_of, overall
from faceparity.metrics.roc import NAN
from faceparity.report.audit.view import Audit

RATES = {
    "max_fmr": ["fmr"],
    "max_ratio": ["fmr"],
    "max_fnmr": ["fnmr"],
    "max_excess": ["fmr", "fnmr"],
}
"""The rates that each limit is on."""
GAPS = ("max_ratio", "max_excess")
USUAL_MAX_FAILED = 0.2
USUAL_MAX_UNKNOWN = 0.5
NO_PAIRS = Rate(0, 0, 0)


@dataclass(frozen=True)
class Judged:
    kind: str
    attribute: str
    check: Check
    rate: str = ""
    hangs_on: str = ""
    """The person or couple without whom the outcome would be another."""
    reason: str = ""
    """Why it is undecided, where the interval does not tell."""

    def undecided(self, reason: str, hangs_on: str = "") -> "Judged":
        check = replace(self.check, outcome="undecided", more_data=NAN)
        return replace(self, check=check, reason=reason, hangs_on=hangs_on)


def checks_of(audit: Audit) -> list[Judged]:
    limits, attributes = audit.about["limits"], audit.run["attributes"]
    if not limits:
        return []
    judged = []
    for kind in [kind for kind in RATES if kind in limits]:
        for attribute in attributes if kind in GAPS and attributes else ["", *attributes]:
            judged += [_rate_check(audit, kind, name, attribute) for name in RATES[kind]]
    names = list(dict.fromkeys(one.rate for one in judged))
    for attribute in ["", *attributes]:
        judged += _failure_checks(audit, attribute, names)
    return [*judged, *_unknown_checks(audit)]


def outcome_of_audit(audit: Audit) -> Outcome:
    return overall([judged.check.outcome for judged in checks_of(audit)])


def outcome_of_study(audits: Sequence[Audit]) -> Outcome:
    """A study cannot pass on part of its data sets."""
    about, outcomes = audits[0].about, [outcome_of_audit(audit) for audit in audits]
    if about["limits"] and len(audits) < len(about["runs"]):
        outcomes.append("undecided")
    return overall(outcomes)


def _rate_check(audit: Audit, kind: str, name: str, attribute: str) -> Judged:
    limit, whole = audit.about["limits"][kind], audit.whole(name)
    comparable = audit.comparable(name, attribute)
    groups = dict.fromkeys(audit.census(attribute), NO_PAIRS) | comparable
    if kind in GAPS and len(groups) < 2:
        judged = Judged(kind, attribute, Check(limit, NAN, NAN, NAN, "undecided"), name)
        return judged.undecided("it needs an attribute with two or more groups")
    judged = Judged(kind, attribute, check(groups, limit, kind, whole), name)
    if audit.point in audit.run["unreachable"]:
        return judged.undecided(f"no threshold reaches {audit.point_title(audit.point)}")
    if audit.about["standard"] and audit.point.startswith("fmr@"):
        return judged.undecided("the standard is about one fixed threshold, and none was given")
    fitted_people = (audit.run["calibrator"] or {}).get("fitted_people")
    if fitted_people and judged.check.outcome != "fail":
        return judged.undecided(f"the calibrator was fitted on {fitted_people:,} of these people")
    if who := _hangs_on(audit, judged, comparable):
        return judged.undecided(f"it hangs on {who}", who)
    return judged


def _hangs_on(audit: Audit, judged: Judged, before: dict[str, Rate]) -> str:
    outcome, whole = judged.check.outcome, audit.whole(judged.rate)
    compared = [*before.values(), *([whole] if judged.kind == "max_excess" else [])]
    if not before or not any(rate.errors for rate in compared):
        return ""
    alternatives = audit.alternatives(judged.rate, judged.attribute)
    if outcome == "undecided":
        # A look at them will do more than more data would.
        worst = max(before, key=lambda group: before[group].value)
        culprits = [without.who for without in alternatives if worst in without.dominates]
        return culprits[0] if culprits and not judged.check.unmeasured else ""
    for without in alternatives:
        after, rest = list(without.groups.values()), without.whole
        if outcome == "pass":
            # That fewer people would prove less does not make a pass hang on one of them.
            after = list(map(with_as_much_data, after, before.values()))
            rest = with_as_much_data(rest, whole)
        if outcome_of(judged.kind, after, judged.check.limit, rest) != outcome:
            return without.who
    return ""


def with_as_much_data(after: Rate, before: Rate) -> Rate:
    return replace(after, effective_pairs=max(after.effective_pairs, before.effective_pairs))


def _failure_checks(audit: Audit, attribute: str, names: Sequence[str]) -> Iterator[Judged]:
    """Failures are in no rate, so a system could pass by failing on its hardest pairs."""
    limit = audit.about["limits"].get("max_failed")
    if limit is not None:
        judged = _failure_limit(audit, attribute, limit)
        yield judged
        if judged.check.outcome == "fail":
            return
    most = max(limit or 0, USUAL_MAX_FAILED)
    # Genuine pairs are often so few that all could fail within a limit on all comparisons.
    for name in names if limit is not None else ["", *names]:
        column = f"failed_{name}" if name else "failed"
        shares = {group: row[column] for group, row in audit.census(attribute).items()}
        if over := [group for group, share in shares.items() if share > most]:
            found = Check(most, max(shares[group] for group in over), NAN, NAN, "undecided")
            where = f" in {', '.join(over)}" if attribute else ""
            reason = f"too much is lost{where} for the rates to be trusted"
            yield Judged("max_failed", attribute, found, name, reason=reason)
            return


def _failure_limit(audit: Audit, attribute: str, limit: float) -> Judged:
    census = audit.census(attribute)
    rows = {
        group: row
        for group, row in census.items()
        if row["people"] >= FEWEST_PEOPLE and not np.isnan(row["failed"])
    }
    unmeasured = ", ".join(group for group in census if group not in rows)
    value = max((row["failed"] for row in rows.values()), default=NAN)
    outcome: Outcome = "fail" if value > limit else "undecided" if unmeasured else "pass"
    found = Check(limit, value, NAN, NAN, outcome, NAN, unmeasured)
    judged = Judged("max_failed", attribute, found)
    for who in [who for row in rows.values() for who in row["failed_without"]]:
        shares = [row["failed_without"].get(who, row["failed"]) for row in rows.values()]
        if any(share > limit for share in shares) != (value > limit):
            return judged.undecided(f"it hangs on {who}", who)
    return judged


def _unknown_checks(audit: Audit) -> Iterator[Judged]:
    """The usual limit gets a row only where it is exceeded."""
    given = audit.about["limits"].get("max_unknown")
    limit = USUAL_MAX_UNKNOWN if given is None else given
    unknown = audit.run["unknown"] or ({} if given is None else {"": 1.0})
    for attribute, share in unknown.items():
        judged = Judged("max_unknown", attribute, Check(limit, share, NAN, NAN, "pass"))
        if share > limit:
            yield judged.undecided("too many people have no group")
        elif given is not None:
            yield judged


def checks_table(audits: Sequence[Audit]) -> pd.DataFrame:
    rows = []
    for audit in audits:
        for judged in checks_of(audit):
            keys = audit.run["dataset"], audit.run["model"], judged.attribute, audit.point
            more = judged.rate, judged.hangs_on, judged.reason
            rows.append((*keys, judged.kind, *asdict(judged.check).values(), *more))
    names = ["dataset", "model", "attribute", "operating_point", "check"]
    names += [field.name for field in fields(Check)] + ["rate", "hangs_on", "reason"]
    return pd.DataFrame(rows, columns=names)
