"""Which one threshold keeps every group within the limit, and what does it cost?"""

from collections.abc import Mapping

from faceparity.auditing.questions import COUNTED, WITH_MARGIN
from faceparity.report.audit.questions.answer import (
    IN_PERCENT,
    SMALL,
    Answer,
    Record,
    both_columns,
    both_rates,
    by_group,
    large_groups,
)
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import listing, share
from faceparity.report.tables import Row, Table

HEADING = "Which one threshold suits every group?"
EVERYONE = ("", "all")
Groups = Mapping[tuple[str, str], Record]


def answer(audit: Audit) -> Answer | None:
    found = {basis: by_group(rows) for basis, rows in audit.one_threshold.groupby("basis")}
    raw = audit.groups[audit.groups.method == audit.method_at(audit.raw_point)]
    now = by_group(raw[raw.operating_point == audit.raw_point])
    counted, safe = found[COUNTED], found.get(WITH_MARGIN)
    limit = counted[EVERYONE]["limit"]
    goal = f"every group's FMR within {share(limit)}"
    as_counted = f"{_named(audit, counted)} keeps {goal} on these pairs, with no margin"
    if safe is None:
        sentences = [f"{as_counted}: they are too few to show that beyond sampling error."]
    else:
        sentences = [f"{_named(audit, safe)} keeps {goal}, with a margin for sampling error."]
        if doubtful := _not_shown(audit, safe, limit):
            sentences = [
                f"{_named(audit, safe)} keeps the FMR within {share(limit)} with a margin for "
                f"sampling error, except for {listing(doubtful)}: too few pairs or people to tell."
            ]
    sentences[0] += f" {_cost(now, safe or counted)}"
    if safe:
        sentences.append(f"{as_counted}. {_cost(now, counted)}")
    sentences.append(
        "The margin keeps the upper end of each 95% interval within the limit. Groups that are too "
        "small to tell by set neither threshold."
    )
    shown = {f"At {audit.point_title(audit.raw_point)}": now}
    shown |= {f"At {_threshold(own)}, {basis}": own for basis, own in found.items()}
    rows = [Row(*key, [c for own in shown.values() for c in both_rates(own[key])]) for key in now]
    table = Table("Raw scores.", IN_PERCENT, both_columns(*shown), rows, [SMALL], stub="Group")
    return Answer(sentences, [table], asked="max_fmr" in audit.about["limits"])


def _threshold(groups: Groups) -> str:
    return repr(groups[EVERYONE]["threshold"])


def _named(audit: Audit, groups: Groups) -> str:
    scale = "distances" if audit.run["distance"] else "raw scores"
    return f"A threshold of {_threshold(groups)} on the {scale}"


def _not_shown(audit: Audit, groups: Groups, limit: float) -> list[str]:
    names, large = [], {a: audit.comparable("fmr", a) for a in audit.run["attributes"]}
    for (attribute, group), row in groups.items():
        if attribute and not (group in large[attribute] and row["fmr_high"] <= limit):
            names.append(group)
    return names if groups[EVERYONE]["fmr_high"] <= limit else [*names, "all pairs together"]


def _cost(now: Groups, then: Groups) -> str:
    def moved(key: tuple[str, str]) -> str:
        return f"from {share(now[key]['fnmr'])} to {share(then[key]['fnmr'])}"

    text = f"The FNMR goes {moved(EVERYONE)} overall"
    if groups := large_groups(list(then.values()), "fnmr"):
        worst = groups[-1]
        text += f", and {moved((worst['attribute'], worst['group']))} for {worst['group']}"
    return text + "."
