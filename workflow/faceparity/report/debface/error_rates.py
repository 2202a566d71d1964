"""Each group's two error rates at one threshold, which the paper's AUCs do not show."""

from collections.abc import Iterator
from typing import Any

from faceparity.report.debface.findings import TITLES, Findings
from faceparity.report.table import BLANK, Cell, Column, Row, Table, is_missing, number

RATES = {"fmr": "false match rate", "fnmr": "false non-match rate"}
CAPTION = (
    "In percent, with 95% intervals that allow for pairs sharing people. The false match rate "
    "(FMR) is the share of a group's impostor pairs that are accepted, and the false non-match "
    "rate (FNMR) the share of its genuine pairs that are rejected. Each model has one threshold, "
    "at which the FMR over the whole test set is 1%. This table is not in the paper, and its "
    "numbers are in cohorts.csv."
)


def _rate(cohort: dict[str, Any], rate: str) -> Cell:
    value, low, high = (cohort[rate + end] for end in ("", "_low", "_high"))
    return Cell(BLANK if is_missing(value) else f"{value:.1f} ({low:.1f}\N{EN DASH}{high:.1f})")


def table(found: Findings) -> Table:
    models = found.tables["cohorts"].model.unique()
    headings = [Column("people", "People"), Column("genuine", "Genuine pairs")]
    headings += [Column(rate + m, TITLES[m], rate.upper()) for rate in RATES for m in models]
    rows = []
    for scope in ("everybody", *found.attributes):
        cohorts = found.select("cohorts", scope=scope).assign(everybody="Everybody")
        for group, by_model in cohorts.groupby(scope):
            records: list[Any] = by_model.to_dict("records")
            cells = [number(records[0][size], digits=0) for size in ("people", "genuine")]
            cells += [_rate(cohort, rate) for rate in RATES for cohort in records]
            rows.append(Row("" if scope == "everybody" else f"By {scope}", str(group), cells))
    title = "Error rates, measured in this run" + ", on synthetic data" * found.synthetic
    return Table(f"{title}.", CAPTION, headings, rows, stub="Group")


def sentences(found: Findings) -> Iterator[str]:
    """How far apart the groups are, before and after erasure."""
    for attribute in found.erasure["attributes"]:
        groups = found.select("cohorts", scope=attribute).groupby("model")
        parts = []
        for rate, name in RATES.items():
            ranges = groups[rate].agg(["min", "max"])
            if not ranges.dropna().empty:
                before, after = (
                    "{:.1f}% to {:.1f}%".format(*ranges.loc[m]) for m in ("baseface", "erased")
                )
                parts.append(f"the {name} spans {before} before erasure and {after} after it")
        if parts:
            yield f"By {attribute}, {'; '.join(parts)}."
