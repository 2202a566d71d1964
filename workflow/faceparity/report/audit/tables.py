"""An audit's tables."""

import math
from collections.abc import Callable, Iterator

import pandas as pd

from faceparity.auditing.measures import RAW, SHIPPED
from faceparity.metrics.fairness import MEASURES
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import in_percent
from faceparity.report.results import run_title
from faceparity.report.tables import BLANK, Cell, Column, Row, Table, columns, number, words

MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
SUSPECTS_SHOWN = 10


def _ranged(value: float, low: float, high: float, show: Callable[[float], str]) -> Cell:
    def text(x: float) -> str:
        return "∞" if math.isinf(x) else show(x)

    if math.isnan(value):
        return Cell(BLANK)
    return Cell(text(value) if math.isnan(low) else f"{text(value)} ({text(low)} to {text(high)})")


def group_table(audit: Audit, point: str) -> Table:
    rows = [
        Row(
            attribute,
            row.group,
            [
                Cell(BLANK if pd.isna(row.people) else f"{row.people:,}"),
                Cell(f"{row.false_matches:,} of {row.impostors:,}"),
                _ranged(row.fmr, row.fmr_low, row.fmr_high, in_percent),
                Cell(f"{row.false_non_matches:,} of {row.genuine:,}"),
                _ranged(row.fnmr, row.fnmr_low, row.fnmr_high, in_percent),
                Cell(
                    f"{row.failures_to_acquire:,.0f} of {row.images:,.0f}"
                    if row.images > 0
                    else BLANK
                ),
                number(row.failed_comparisons, digits=0),
            ],
        )
        for attribute in ("", *audit.run["attributes"])
        for row in audit.rows(attribute, point).itertuples()
    ]
    headings = columns("People") + [
        Column("", label, group)
        for group in ("FMR", "FNMR")
        for label in ("Errors", "%, with 95% interval")
    ]
    headings += [Column("", label, "Failures") for label in ("To acquire", "To compare")]
    threshold = audit.rows("", point).threshold.iloc[0]
    is_distance = audit.run["distance"] and point != SHIPPED
    bound = "distance of at most" if is_distance else "score of at least"
    rule = f"A pair matches at a {bound} {threshold:.6g}."
    if point in audit.run["unreachable"]:
        rule += " No threshold reaches that FMR, so this one is stricter."
    return Table(
        f"{run_title(audit.run)}, at {audit.point_title(point)}.",
        rule,
        headings,
        rows,
        stub="Group",
    )


def suspects_table(audit: Audit) -> Table:
    rows = [
        Row(
            "",
            f"{row.name} and {row.other_name}" if row.other_name else row.name,
            [
                words(row.error),
                words(row.suspicion),
                Cell(f"{row.errors:,} of {row.pairs:,}"),
                Cell(in_percent(row.share_of_errors)),
            ],
        )
        for row in audit.suspects.head(SUSPECTS_SHOWN).itertuples()
    ]
    headings = columns("Error", "May be", numeric=False) + columns("Errors", "% of all such errors")
    title = f"{run_title(audit.run)}: who is behind the errors at {audit.point_title(audit.point)}."
    caption = "Likely mistakes in the labels come first. suspects.csv lists more."
    return Table(title, caption, headings, rows, stub="Who")


def fairness_table(audit: Audit) -> Table:
    rows = []
    for (attribute, point), measured in audit.fairness.groupby(
        ["attribute", "operating_point"], sort=False
    ):
        for method, own in measured.groupby("method", sort=False):
            cells = [
                _ranged(r.value, r.low, r.high, lambda x: f"{x:.3f}" if x < 1 else f"{x:.3g}")
                for r in own.itertuples()
            ]
            groups = audit.groups.query(
                "method == @method and attribute == @attribute and operating_point == @point"
            )
            fewest = (
                groups.false_matches[groups.impostors > 0].min(),
                groups.false_non_matches[groups.genuine > 0].min(),
            )
            cells += [number(count, digits=0) for count in fewest]
            rows.append(
                Row(f"By {attribute}, at {audit.point_title(point)}", _title(audit, method), cells)
            )
    caption = (
        "With 95% intervals from the groups' own rates. Equal groups give 1 for FDR, "
        "inequity, WERM and SER, and 0 for GARBE. Chance alone moves every measure away from "
        "that, most where a group has few errors."
    )
    headings = columns(*MEASURE_TITLES.values()) + [
        Column("", n, "Fewest in a group") for n in ("FM", "FNM")
    ]
    return Table(f"{run_title(audit.run)}: fairness measures.", caption, headings, rows)


def _title(audit: Audit, method: str) -> str:
    return (audit.about["methods"] | {RAW: "Raw scores", SHIPPED: "Saved calibrator"})[method]


def gain_tables(audit: Audit) -> Iterator[Table]:
    for against, gains in audit.gains.groupby("against", sort=False):
        rows = [
            Row(
                f"At {audit.point_title(point)}",
                _title(audit, method),
                [_gain(row.value, row.low, row.high) for row in own.itertuples()],
            )
            for point, at_point in gains.groupby("operating_point", sort=False)
            for method, own in at_point.groupby("method", sort=False)
        ]
        headings = columns(*(f"FMR gap by {a}" if a else "FNMR" for a in gains.attribute.unique()))
        caption = (
            "How many points lower each is, with a 95% interval from the same replicates for "
            "both. The gap is the groups' mean absolute deviation. ✓ is a clear gain and ✗ a "
            "clear loss."
        )
        yield Table(
            f"{run_title(audit.run)}: gain over {_title(audit, against).lower()}.",
            caption,
            headings,
            rows,
        )


def _gain(value: float, low: float, high: float) -> Cell:
    text = _ranged(value, low, high, lambda x: f"{100 * x:+.2f}").text
    return Cell(text, mark="reproduced" if low > 0 else "differs" if high < 0 else "")
