"""An audit's conclusions in plain words."""

import math
from collections.abc import Iterator, Mapping

from faceparity.metrics.intervals import Rate
from faceparity.metrics.release import Check, overall, ratio, ratio_interval
from faceparity.report.audit.view import Audit

ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}
FEW_ERRORS = 10
HUGE_RATIO = 1000
"""An interval that reaches this far says only that a group has next to no errors."""
NARROW = {
    "images": (
        "The data names no people, so the intervals allow only for shared images and are too "
        "narrow."
    ),
    "pairs": (
        "The data names neither people nor images, so the intervals treat pairs as independent "
        "and are too narrow."
    ),
}


def share(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{100 * value:.3g}%"


def times(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    if math.isinf(value):
        return "unbounded"
    return "over a million" if value > 1e6 else f"{value:,.{2 if value < 2 else 1}f}"


def _counted(rate: Rate) -> str:
    return f"{share(rate.value)} ({rate.errors:,} of {rate.pairs:,})"


def _worst(name: str, groups: Mapping[str, Rate]) -> str:
    measured = {group: rate for group, rate in groups.items() if rate.pairs}
    missing = ", ".join(group for group in groups if group not in measured)
    lacking = f" No pairs to tell by for: {missing}." if missing else ""
    if len(measured) < 2:
        return f"Fewer than two groups can be compared on {ERRORS[name]}.{lacking}"
    best, *_, worst = sorted(measured, key=lambda group: measured[group].value)
    rates = list(measured.values())
    if not measured[worst].errors:
        return (
            f"No group has any {ERRORS[name]}, so there is too little data to tell them "
            f"apart.{lacking}"
        )
    low, high = ratio_interval(rates)
    factor = f", {times(ratio(rates))} times as high" if measured[best].errors else ""
    if low > 1:
        verdict = (
            f"The data is enough to tell: the gap between groups is at least {times(low)}-fold."
        )
    elif measured[worst].errors < FEW_ERRORS or high > HUGE_RATIO:
        verdict = "There are too few errors to tell whether the groups really differ."
    else:
        verdict = (
            "The data is not enough to tell: there may be no gap, or one of up to "
            f"{times(high)}-fold."
        )
    return (
        f"{worst} fares worst on {ERRORS[name]}: {_counted(measured[worst])} against "
        f"{_counted(measured[best])} for {best}{factor}. {verdict}{lacking}"
    )


def check_sentence(kind: str, attribute: str, check: Check) -> str:
    show = share if kind == "max_fmr" else times
    subject = (
        "the ratio of the highest FMR to the lowest" if kind == "max_ratio" else "the highest FMR"
    )
    subject = f"{subject} by {attribute}" if attribute else "the overall FMR"
    if kind == "max_ratio" and math.isnan(check.low):
        return (
            "Undecided: a ratio needs an attribute with two or more groups that have impostor "
            "pairs."
        )
    text = (
        f"{check.outcome.capitalize()}: {subject} is {show(check.value)} (95% interval "
        f"{show(check.low)} to {show(check.high)}), and the limit is {show(check.limit)}."
    )
    if check.outcome != "undecided":
        return text
    if check.unmeasured:
        text += f" It needs impostor pairs for: {check.unmeasured}."
    if not math.isnan(check.more_data):
        return (
            f"{text} At these rates, about {check.more_data:g} times as many people would decide "
            "it."
        )
    return (
        text if check.unmeasured else f"{text} Even 1,000 times as many people might not decide it."
    )


def conclusions(audit: Audit) -> Iterator[str]:
    run, point = audit.run, audit.point
    if checks := list(audit.checks()):
        yield (
            f"Release check at {audit.point_title(point)}: "
            f"{overall([c.outcome for *_, c in checks]).upper()}."
        )
        yield from (check_sentence(*found) for found in checks)
    for attribute in run["attributes"]:
        for name in ERRORS:
            yield (
                f"By {attribute}, at {audit.point_title(point)}: "
                f"{_worst(name, audit.rates(name, attribute, point))}"
            )
    if not run["attributes"]:
        yield (
            "No attribute was found, so no groups are compared. Name a column of groups with "
            "--attributes."
        )
    fmr, fnmr = (next(iter(audit.rates(name, "", point).values())) for name in ERRORS)
    yield (
        f"Over all pairs, at {audit.point_title(point)}, the FMR is {_counted(fmr)} and the FNMR "
        f"{_counted(fnmr)}. The AUROC is {run['pooled']['auroc']:.4f}."
    )
    if failed := int(audit.rows("", point).failed_comparisons.sum()):
        yield (
            f"{failed:,} comparisons failed. They are counted by group, and are not in these rates."
        )
    if run["unit"] in NARROW:
        yield NARROW[run["unit"]]


def impostor_mix(audit: Audit) -> str:
    parts = [
        f"by {attribute}, {1 - mix['across'] - mix['unknown']:.0%} are within a group, "
        f"{mix['across']:.0%} across groups and {mix['unknown']:.0%} unknown"
        for attribute, mix in audit.run["impostor_mix"].items()
    ]
    return (
        f"Of the {audit.run['pooled']['impostors']:,} impostor pairs, "
        f"{'; '.join(parts) or 'the groups are unknown'}. People of one group tend to look more "
        "alike, so the overall FMR, and any threshold set from it, depends on this mix. A "
        "group's own rates use only pairs within it."
    )
