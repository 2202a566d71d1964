"""An audit's findings in plain words."""

import math
from collections.abc import Iterator, Mapping

from faceparity.metrics.audit import RAW
from faceparity.metrics.intervals import Rate
from faceparity.metrics.release import ratio, ratio_interval
from faceparity.report.audit.view import FEWEST_PEOPLE, Audit, Without

ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}
FEW_ERRORS = 10
HUGE_RATIO = 1000
"""An interval that reaches this far says only that a group has next to no errors."""
NARROW = {
    "images": (
        "The data names no people, so pairs that share no image had to be treated as independent, "
        "and the intervals are too narrow."
    ),
    "pairs": (
        "The data names neither people nor images, so the pairs had to be treated as independent, "
        "and the intervals are too narrow."
    ),
}


def share(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{100 * value:.3g}%" if value < 1 else f"{value:,.0%}"


def times(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    if math.isinf(value):
        return "unbounded"
    return "over a million" if value > 1e6 else f"{value:,.{2 if value < 2 else 1}f}"


def _counted(rate: Rate) -> str:
    return f"{share(rate.value)} ({rate.errors:,} of {rate.pairs:,})"


def overall_rates(audit: Audit) -> str:
    return f"FMR is {_counted(audit.whole('fmr'))} and the FNMR {_counted(audit.whole('fnmr'))}"


def _is_worst(group: str, rates: Mapping[str, Rate]) -> bool:
    others = [rate.value for name, rate in rates.items() if name != group and rate.pairs]
    return rates[group].value > max(others, default=0)


def _has_gap(rates: Mapping[str, Rate]) -> bool:
    return ratio_interval([rate for rate in rates.values() if rate.pairs])[0] > 1


def _gap(rates: Mapping[str, Rate], worst: str, alternatives: list[Without]) -> str:
    low, high = ratio_interval(list(rates.values()))
    if low > 1:
        for without in alternatives:
            if not _has_gap(without.groups):
                return f"No gap is claimed, as it is not clear without {without.who}."
        return f"The data is enough to tell: the gap between groups is at least {times(low)}-fold."
    if rates[worst].errors < FEW_ERRORS or high > HUGE_RATIO:
        return "There are too few errors to tell whether the groups really differ."
    return (
        f"The data is not enough to tell: there may be no gap, or one of up to {times(high)}-fold."
    )


def _comparison(audit: Audit, name: str, attribute: str) -> str:
    rates, errors = audit.comparable(name, attribute), ERRORS[name]
    if len(rates) < 2:
        return f"Fewer than two groups can be compared on {errors}."
    best, *_, worst = sorted(rates, key=lambda group: rates[group].value)
    if not rates[worst].errors:
        return f"No group has any {errors}, so there is too little data to tell them apart."
    alternatives = audit.alternatives(name, attribute)
    gap = _gap(rates, worst, alternatives)
    both = f"{_counted(rates[worst])} against {_counted(rates[best])} for {best}"
    if not _is_worst(worst, rates):
        return f"No one group has most {errors}: {worst} has {both}. {gap}"
    for without in alternatives:
        stays_worst = _is_worst(worst, without.groups)
        if not stays_worst or (worst in without.dominates and not _has_gap(without.groups)):
            return (
                f"No group is singled out on {errors}: {worst} has {both}, but "
                f"{_counted(without.groups[worst])} without {without.who}. {gap}"
            )
    factor = f", {times(ratio(list(rates.values())))} times as high" if rates[best].errors else ""
    return f"{worst} fares worst on {errors}: {both}{factor}. {gap}"


def _by_attribute(audit: Audit, attribute: str) -> Iterator[str]:
    for name in ERRORS:
        text = _comparison(audit, name, attribute)
        comparable = audit.comparable(name, attribute)
        if lacking := [group for group in audit.census(attribute) if group not in comparable]:
            text += (
                f" Left out, with under {FEWEST_PEOPLE} people to tell by: {', '.join(lacking)}."
            )
        yield f"By {attribute}, at {audit.point_title(audit.point)}: {text}"


def _not_counted(counts: Mapping[str, int]) -> Iterator[str]:
    if repeats := counts.get("repeats"):
        text = f"{repeats:,} rows repeat a pair of images, which counts once in these rates."
        for what in ("score", "label"):
            if differing := counts.get(f"other_{what}s"):
                text += f" The {what}s differ in {differing:,} of them, and the first stands."
        yield text
    if own := counts.get("self_pairs"):
        yield f"{own:,} self-pairs, of an image against itself, are left out of these rates."


def _likely_mistakes(audit: Audit) -> Iterator[str]:
    likely = audit.suspects[audit.suspects.suspicion != ""]
    for row in likely.drop_duplicates("suspicion").itertuples():
        who = f"{row.name} and {row.other_name}" if row.other_name else row.name
        yield (
            f"Check the labels: {who} may be {row.suspicion}, with {row.errors:,} of "
            f"{row.pairs:,} pairs wrong. See suspects.csv."
        )


def findings(audit: Audit) -> Iterator[str]:
    run, point = audit.run, audit.point
    for target, nearest in run["unreachable"].items():
        yield (
            f"No threshold reaches {audit.point_title(target)}: too many impostors share a high "
            f"score. The nearest that exists is {nearest['threshold']:g}, with an "
            f"FMR of {share(nearest['fmr'])} and an FNMR of {share(nearest['fnmr'])}."
        )
    if point not in run["unreachable"]:
        for attribute in run["attributes"]:
            yield from _by_attribute(audit, attribute)
    if not run["attributes"]:
        yield (
            "No attribute was found, so no groups are compared. Name a column of groups with "
            "--attributes."
        )
    yield (
        f"Over all pairs, at {audit.point_title(point)}, the {overall_rates(audit)}. The AUROC is "
        f"{run['pooled']['auroc']:.4f}."
    )
    if failed := int(audit.rows("", point).failed_comparisons.sum()):
        yield (
            f"{failed:,} comparisons failed. They are counted by group, and are not in these rates."
        )
    yield from _not_counted(run["not_counted"])
    yield from _likely_mistakes(audit)


def missed_targets(audit: Audit) -> Iterator[str]:
    """One sentence for each method with a threshold that misses its target beyond chance."""
    misses: dict[str, list[str]] = {}
    for miss in audit.run["missed_targets"]:
        misses.setdefault(miss["method"], []).append(
            f"an {miss['rate'].upper()} of {share(miss['value'])} ({share(miss['low'])} to "
            f"{share(miss['high'])}) for {share(miss['target'])}"
        )
    for method, own in misses.items():
        yield (
            f"{audit.about['methods'][method]}'s threshold misses its target beyond chance on "
            f"held-out pairs, with {', and '.join(own)}."
        )
    # A threshold that is set on the measured pairs themselves can only fall short, through ties.
    overall = audit.groups[audit.groups.attribute == ""]
    for row in overall[overall.operating_point != "threshold"].itertuples():
        is_said = row.method == RAW and row.operating_point in audit.run["unreachable"]
        if not is_said and row.fmr_high < float(row.operating_point.partition("@")[2]):
            yield (
                f"{audit.about['methods'].get(row.method, row.method)}'s threshold for "
                f"{audit.point_title(row.operating_point)} misses its target beyond chance: tied "
                f"scores leave the FMR at {share(row.fmr)}."
            )


def impostor_mix(audit: Audit) -> str:
    parts = [
        f"by {attribute}, {1 - mix['across'] - mix['unknown']:.0%} are within a group, "
        f"{mix['across']:.0%} across groups and {mix['unknown']:.0%} unknown"
        for attribute, mix in audit.run["impostor_mix"].items()
    ]
    return (
        f"Of the {audit.whole('fmr').pairs:,} impostor pairs, "
        f"{'; '.join(parts) or 'the groups are unknown'}. People of one group tend to look more "
        "alike, so the overall FMR, and any threshold set from it, depends on this mix. A "
        "group's own rates use only pairs within it."
    )
