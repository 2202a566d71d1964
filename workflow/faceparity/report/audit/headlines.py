"""The one or two findings that matter: for each error, its surest gap between groups."""

from typing import NamedTuple

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.metrics.rates import ratio_interval
from faceparity.report.audit.gaps import Gap, gap_of
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import ERRORS, PAIRS, WRONGLY, how_often, listing


class Headline(NamedTuple):
    title: str
    """For a reader who does not know the field's words."""
    finding: str
    figures: str
    certainty: str = ""


def headlines(audit: Audit) -> list[str]:
    """The one or two findings that matter, each with how sure it is."""
    return [" ".join(filter(None, headline[1:])) for headline in headline_parts(audit)]


def _no_groups(reason: str) -> list[Headline]:
    return [Headline("No groups are compared", "No groups are compared.", reason)]


def headline_parts(audit: Audit) -> list[Headline]:
    if not audit.run["attributes"]:
        return _no_groups("No attribute was found. Name a column of groups with --attributes.")
    if audit.point in audit.run["unreachable"]:
        return _no_groups(f"No threshold reaches {audit.point_title(audit.point)}.")
    ranked = []
    for name in ERRORS:
        gaps = filter(None, (gap_of(audit, name, a) for a in audit.run["attributes"]))
        if surest_first := sorted(gaps, key=lambda gap: -gap.at_least):
            ranked.append(surest_first)
    ranked.sort(key=lambda gaps: -gaps[0].at_least)
    few = f"No attribute has two groups of {FEWEST_PEOPLE} or more people to tell by."
    return [_headline(*gaps) for gaps in ranked] or _no_groups(few)


def _headline(gap: Gap, *others: Gap) -> Headline:
    errors, pairs, wrongly = ERRORS[gap.name], PAIRS[gap.name], WRONGLY[gap.name]
    worst, best, certainty = gap.rates[gap.worst], gap.rates[gap.best], [gap.certainty]
    if gap.at_least == 1:
        title, finding = "no clear gap between groups", f"there is no clear gap in {errors}"
    elif gap.is_tied or gap.hangs_on:
        title, finding = "groups differ", f"groups differ in {errors}, but none is singled out"
    else:
        title, finding = f"{gap.worst} fares worst", f"{gap.worst} fares worst on {errors}"
        if rivals := _as_bad(gap):
            certainty.append(f"But {listing(rivals)} may fare as badly.")
    if also := [other.attribute for other in others if other.at_least > 1]:
        certainty.append(f"There is a clear gap by {listing(also)} too.")
    figures = (
        f"For {gap.worst}, {how_often(worst)} {pairs} are {wrongly}, against {how_often(best)} "
        f"for {gap.best}."
    )
    if not worst.errors:
        figures = f"None are {wrongly} in the groups that are large enough to compare."
    elif (without := gap.hangs_on) and gap.worst in without.dominates:
        rest = how_often(without.groups[gap.worst])
        figures += f" Without {without.who}, it is {rest} for {gap.worst}."
    return Headline(
        f"{wrongly.capitalize()}, by {gap.attribute}: {title}",
        f"By {gap.attribute}, {finding}.",
        figures,
        " ".join(certainty),
    )


def _as_bad(gap: Gap) -> list[str]:
    """The groups that the data cannot tell from the worst, with the highest rates first."""
    worst = gap.rates[gap.worst]
    others = sorted(gap.rates.keys() - {gap.worst}, key=lambda g: (-gap.rates[g].value, g))
    return [group for group in others if ratio_interval([worst, gap.rates[group]])[0] <= 1]
