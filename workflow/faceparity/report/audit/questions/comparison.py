"""Is one model better than another, and for whom?"""

import math
from collections.abc import Iterator

import pandas as pd

from faceparity.report.audit.questions.answer import SMALL, Answer, Record, by_group, is_small
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import in_percent, listing, share
from faceparity.report.tables import BLANK, Cell, Column, Row, Table

HEADING = "Which model is better?"
POINT = "fmr@0.001"


def answer(audit: Audit) -> Answer | None:
    titles = {run["model"]: run["model_title"] for run in audit.about["runs"]}
    model, verdicts, details, tables = audit.run["model_title"], [], [], []
    for other, rows in audit.comparison.groupby("against", sort=False):
        at_point = rows[rows.operating_point == POINT]
        verdicts.append(" ".join(_sentences(audit, at_point, model, titles[other])))
        tables += [
            _table(own, f"{model} less {titles[other]}, at {audit.point_title(point)}.")
            for point, own in rows.groupby("operating_point", sort=False)
        ]
    if not tables:
        return None
    details.append(
        "Each model has its own threshold for the same overall FMR, on the pairs that both scored. "
        "Among many groups, about one difference in twenty looks clear by chance."
    )
    return Answer([" ".join(verdicts), *details], tables, asked=True)


def _sentences(audit: Audit, rows: pd.DataFrame, model: str, other: str) -> Iterator[str]:
    overall = rows[rows.attribute == ""].set_index("metric")
    fnmr, fmr = overall.loc["fnmr"], overall.loc["fmr"]
    finding = "is not clearly better or worse than"
    if not is_small(fnmr.people) and (fnmr.high < 0 or fnmr.low > 0):
        finding = "wrongly rejects less than" if fnmr.high < 0 else "wrongly rejects more than"
    yield (
        f"At {audit.point_title(POINT)}, {model} {finding} {other}: an FNMR of "
        f"{share(fnmr.model_rate)} against {share(fnmr.against_rate)}."
    )
    if abs(fmr.difference) > max(0.1 * max(fmr.model_rate, fmr.against_rate), 1 / fmr.pairs):
        yield (
            f"But tied scores keep their FMRs apart, at {share(fmr.model_rate)} and "
            f"{share(fmr.against_rate)}."
        )
    groups = rows[(rows.attribute != "") & ~rows.people.map(is_small).astype(bool)]
    for word, clear in (("better", groups[groups.high < 0]), ("worse", groups[groups.low > 0])):
        parts = [
            f"the {metric.upper()} of {listing(list(own.group), 6)}"
            for metric, own in clear.groupby("metric")
        ]
        if parts:
            yield f"It is clearly {word} on {', and '.join(parts)}."
        elif word == "worse" and len(groups):
            yield "No group is clearly worse off."


def _cells(record: Record) -> list[Cell]:
    if not record["pairs"]:
        return [Cell(BLANK)] * 2
    value, low, high = (100 * record[name] for name in ("difference", "low", "high"))
    text = f"{value:+.3g}" + ("" if math.isnan(low) else f" ({low:+.3g} to {high:+.3g})")
    rates = Cell(f"{in_percent(record['model_rate'])}, {in_percent(record['against_rate'])}")
    if is_small(record["people"]):
        return [rates, Cell(text, mark="flagged")]
    return [rates, Cell(text + (" better" if high < 0 else " worse" if low > 0 else ""))]


def _table(rows: pd.DataFrame, title: str) -> Table:
    fmr, fnmr = (by_group(rows[rows.metric == metric]) for metric in ("fmr", "fnmr"))
    labels = ("Each, %", "Difference, points")
    return Table(
        title,
        "A negative difference favours the first. Intervals are at 95%.",
        [Column("", label, group) for group in ("FNMR", "FMR") for label in labels],
        [Row(*key, [*_cells(fnmr[key]), *_cells(fmr[key])]) for key in fnmr],
        [SMALL],
        stub="Group",
    )
