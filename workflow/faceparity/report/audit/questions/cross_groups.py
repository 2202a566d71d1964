"""Who is mistaken for whom?"""

import numpy as np
import pandas as pd
from markupsafe import Markup

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.report.audit.questions.answer import IN_PERCENT, SMALL, Answer, ranged, rate_cell
from faceparity.report.audit.view import Audit
from faceparity.report.page import picture
from faceparity.report.tables import Cell, Row, Table, columns

HEADING = "Who is mistaken for whom?"
MOST_GROUPS_DRAWN = 12
ROWS_SHOWN = 40


def answer(audit: Audit) -> Answer | None:
    rows = audit.cross_groups[audit.cross_groups.operating_point == audit.raw_point]
    by_attribute = {}
    for attribute, own in rows.groupby("attribute", sort=False):
        people = {group: row["people"] for group, row in audit.census(attribute).items()}
        fewest = np.minimum(own.group1.map(people), own.group2.map(people))
        by_attribute[attribute] = own.assign(fmr_people=fewest).sort_values("fmr", ascending=False)
    if not by_attribute:
        return Answer(audit.run["not_crossed"]) if audit.run["not_crossed"] else None
    return Answer(
        [_sentence(*item) for item in by_attribute.items()] + audit.run["not_crossed"],
        [_table(audit, *item) for item in by_attribute.items()],
        lambda: [_heat_map(audit, *item) for item in by_attribute.items()],
    )


def _sentence(attribute: str, rows: pd.DataFrame) -> str:
    across = rows[(rows.group1 != rows.group2) & (rows.fmr_people >= FEWEST_PEOPLE)]
    if across.empty:
        return f"By {attribute}, no impostor pair joins two groups large enough to tell by."
    if not across.false_matches.any():
        return (
            f"By {attribute}, none of the {across.impostors.sum():,} impostor pairs across groups "
            f"of {FEWEST_PEOPLE} or more people is wrongly accepted."
        )
    top = across.iloc[0]
    return (
        f"By {attribute}, the highest FMR across two groups is between {top.group1} and "
        f"{top.group2}: {ranged(top, 'fmr')}, or {top.false_matches:,} of {top.impostors:,} pairs."
    )


def _table(audit: Audit, attribute: str, rows: pd.DataFrame) -> Table:
    shown = [
        Row(
            "",
            f"{row['group1']} and {row['group2']}",
            [Cell(f"{row['false_matches']:,} of {row['impostors']:,}"), rate_cell(row, "fmr")],
        )
        for row in rows.head(ROWS_SHOWN).to_dict("records")
    ]
    more = f" The highest {ROWS_SHOWN} are shown, and cross_groups.csv has all."
    return Table(
        f"Raw scores by {attribute}, at {audit.point_title(audit.raw_point)}.",
        IN_PERCENT + more * (len(rows) > ROWS_SHOWN),
        columns("False matches", "FMR"),
        shown,
        [SMALL],
        stub="Groups",
    )


def _heat_map(audit: Audit, attribute: str, rows: pd.DataFrame) -> Markup:
    from matplotlib.figure import Figure  # matplotlib is slow to import

    from faceparity.report import style

    census = audit.census(attribute)
    groups = sorted(sorted(census, key=lambda g: -census[g]["people"])[:MOST_GROUPS_DRAWN])
    rates, labels = np.full((len(groups), len(groups)), np.nan), {}
    for row in rows[rows.group1.isin(groups) & rows.group2.isin(groups)].itertuples():
        one, other, small = groups.index(row.group1), groups.index(row.group2), ""
        if row.fmr_people < FEWEST_PEOPLE:
            small = "†"
        else:
            rates[one, other] = rates[other, one] = 100 * row.fmr
        labels[one, other] = labels[other, one] = f"{100 * row.fmr:.2g}{small}"
    top = np.nanmax(rates, initial=1e-3)
    figure = Figure((style.WIDTH, min(2 + 0.4 * len(groups), 6.5)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(rates, cmap="Blues", vmin=0, vmax=top)
    for (one, other), label in labels.items():
        colour = "white" if rates[one, other] > 0.6 * top else "black"
        axes.text(other, one, label, ha="center", va="center", color=colour)
    short = [name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}" for name in groups]
    axes.set_xticks(range(len(groups)), short, rotation=30, ha="right")
    axes.set_yticks(range(len(groups)), short)
    axes.set(xlabel="One person's group", ylabel="The other's group")
    figure.colorbar(image, label="FMR (%)")
    caption = "The FMR in percent. An empty cell has no pairs, and † marks a small group."
    if len(census) > len(groups):
        caption += f" Only the {len(groups)} largest groups are drawn."
    alt = f"A heat map of the FMR between groups. {_sentence(attribute, rows)}"
    return picture(style.as_png(figure), f"By {attribute}.", caption, alt=alt)
