"""What happens when it searches a gallery?"""

from collections.abc import Iterator

import pandas as pd

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.report.audit.questions.answer import IN_PERCENT, SMALL, Answer, ranged, rate_cell
from faceparity.report.audit.view import Audit
from faceparity.report.tables import Cell, Column, Row, Table, columns

HEADING = "And when it searches a gallery?"


def answer(audit: Audit) -> Answer | None:
    searches = audit.identification
    if searches.empty:
        return None
    rows = searches[searches.operating_point == audit.raw_point]
    everyone = rows.iloc[0]
    short = (
        f"In a gallery of {everyone.gallery:,} people, at {audit.point_title(audit.raw_point)}, "
        f"{ranged(everyone, 'fpir')} of searches by strangers raise a false alarm."
    )
    by_attribute = list(_extremes(rows))
    if everyone.enrolled_searches:
        by_attribute.append(f"{ranged(everyone, 'fnir')} of enrolled people's searches miss them.")
    method = (
        "One image of each enrolled person is in the gallery, and every other image is searched "
        "for. A false alarm (FPIR) is a search by someone who is not enrolled that returns "
        "anybody. A miss (FNIR) is a search by an enrolled person that does not return them. False "
        "alarms grow with the gallery and with a group's share of it, so the rates and their "
        "intervals hold only for this gallery."
    )
    tables = [_table(audit, *item) for item in searches.groupby("operating_point", sort=False)]
    sentences = [" ".join([short, *by_attribute[:1]]), *by_attribute[1:], method]
    return Answer(sentences, tables, asked=bool(audit.about["gallery"]))


def _extremes(rows: pd.DataFrame) -> Iterator[str]:
    large = rows[(rows.attribute != "") & (rows.fpir_people >= FEWEST_PEOPLE)]
    for attribute, own in large.groupby("attribute", sort=False):
        if len(own) > 1:
            low, high = (own.sort_values("fpir").iloc[place] for place in (0, -1))
            yield (
                f"By {attribute}, false alarms run from {ranged(low, 'fpir')} for {low.group} to "
                f"{ranged(high, 'fpir')} for {high.group}."
            )


def _table(audit: Audit, point: str, rows: pd.DataFrame) -> Table:
    headings = columns("Enrolled")
    for group in ("False alarms (FPIR)", "Misses (FNIR)"):
        headings += [Column("", label, group) for label in ("Searches", "Rate")]
    shown = []
    for row in rows.to_dict("records"):
        cells = [Cell(f"{row['enrolled']:,}")]
        cells += [Cell(f"{row['unenrolled_searches']:,}"), rate_cell(row, "fpir")]
        cells += [Cell(f"{row['enrolled_searches']:,}"), rate_cell(row, "fnir")]
        shown.append(Row(row["attribute"], row["group"], cells))
    title = f"Searches at {audit.point_title(point)}."
    return Table(title, IN_PERCENT, headings, shown, [SMALL], stub="Searcher's group")
