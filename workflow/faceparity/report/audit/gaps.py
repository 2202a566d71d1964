"""Which group fares worst on an error, and whether the data is enough to say so."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.metrics.rates import Rate, ratio, ratio_interval
from faceparity.report.audit.view import Audit, Without
from faceparity.report.audit.words import ERRORS, counted, times

FEW_ERRORS = 10
HUGE_RATIO = 1000
"""An interval that reaches this far says only that a group has next to no errors."""


@dataclass(frozen=True)
class Gap:
    """Between two or more groups of an attribute that are large enough, in the rate `name`."""

    name: str
    attribute: str
    rates: dict[str, Rate]
    best: str
    worst: str
    at_least: float
    """How many times the lowest rate the highest is sure to be. It is 1 if no gap is claimed."""
    certainty: str
    hangs_on: Without | None
    """The person or couple without whom the worst group would not be singled out."""

    @property
    def is_tied(self) -> bool:
        return not _is_worst(self.worst, self.rates)


def gap_of(audit: Audit, name: str, attribute: str) -> Gap | None:
    rates = audit.comparable(name, attribute)
    if len(rates) < 2:
        return None
    best, *_, worst = sorted(rates, key=lambda group: rates[group].value)
    alternatives = audit.alternatives(name, attribute) if rates[worst].errors else []
    hangs_on = None
    for without in alternatives:
        stays_worst = _is_worst(worst, without.groups)
        if not stays_worst or (worst in without.dominates and not _has_gap(without.groups)):
            hangs_on = without
            break
    at_least, certainty = _certainty(rates, worst, alternatives)
    return Gap(name, attribute, rates, best, worst, at_least, certainty, hangs_on)


def _is_worst(group: str, rates: Mapping[str, Rate]) -> bool:
    others = [rate.value for name, rate in rates.items() if name != group and rate.pairs]
    return rates[group].value > max(others, default=0)


def _has_gap(rates: Mapping[str, Rate]) -> bool:
    return ratio_interval([rate for rate in rates.values() if rate.pairs])[0] > 1


def _certainty(
    rates: Mapping[str, Rate], worst: str, alternatives: list[Without]
) -> tuple[float, str]:
    low, high = ratio_interval(list(rates.values()))
    if low > 1:
        for without in alternatives:
            if not _has_gap(without.groups):
                return 1, f"No gap is claimed, as it is not clear without {without.who}."
        gap = f"the gap between groups is at least {times(low)}-fold"
        return low, f"The data is enough to tell: {gap}."
    if rates[worst].errors < FEW_ERRORS or high > HUGE_RATIO:
        return 1, "There are too few errors to tell whether the groups really differ."
    gap = f"there may be no gap, or one of up to {times(high)}-fold"
    return 1, f"The data is not enough to tell: {gap}."


def _sentence(gap: Gap) -> str:
    rates, worst, errors = gap.rates, gap.worst, ERRORS[gap.name]
    if not rates[worst].errors:
        return f"No group has any {errors}, so there is too little data to tell them apart."
    both = f"{counted(rates[worst])} against {counted(rates[gap.best])} for {gap.best}"
    if gap.is_tied:
        return f"No one group has most {errors}: {worst} has {both}. {gap.certainty}"
    if without := gap.hangs_on:
        return (
            f"No group is singled out on {errors}: {worst} has {both}, but "
            f"{counted(without.groups[worst])} without {without.who}. {gap.certainty}"
        )
    if rates[gap.best].errors:
        both += f", {times(ratio(list(rates.values())))} times as high"
    return f"{worst} fares worst on {errors}: {both}. {gap.certainty}"


def too_small(audit: Audit, name: str, attribute: str) -> list[str]:
    comparable = audit.comparable(name, attribute)
    return [group for group in audit.census(attribute) if group not in comparable]


def gap_sentences(audit: Audit) -> Iterator[str]:
    """One for each attribute and error."""
    if audit.point in audit.run["unreachable"]:
        return
    for attribute in audit.run["attributes"]:
        for name, errors in ERRORS.items():
            gap = gap_of(audit, name, attribute)
            text = _sentence(gap) if gap else f"Fewer than two groups can be compared on {errors}."
            if lacking := ", ".join(too_small(audit, name, attribute)):
                text += f" Left out, with under {FEWEST_PEOPLE} people to tell by: {lacking}."
            yield f"By {attribute}, at {audit.point_title(audit.point)}: {text}"
