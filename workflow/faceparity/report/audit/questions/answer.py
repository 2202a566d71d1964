"""What the answers have in common."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.measures import FEWEST_PEOPLE, recorded_rate
from faceparity.report.audit.words import in_percent, share
from faceparity.report.tables import BLANK, Cell, Column, Table

SMALL = f"† Under {FEWEST_PEOPLE} people, which is too few to tell by."
IN_PERCENT = "Rates are in percent, with 95% intervals."
Record = Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    sentences: Sequence[str]
    """The first stands alone, as the short answer."""
    tables: Sequence[Table] = ()
    figures: Callable[[], Sequence[Markup]] = tuple
    """Drawn only for the page."""
    asked: bool = False
    """Whether an option asked for it. The terminal then has the short answer too."""


def is_small(people: Any) -> bool:
    return not pd.isna(people) and people < FEWEST_PEOPLE


def rate_cell(record: Record, name: str) -> Cell:
    """From the columns `name`, `name_low`, `name_high` and perhaps `name_people`."""
    value, low, high = (record[name + end] for end in ("", "_low", "_high"))
    if math.isnan(value):
        return Cell(BLANK)
    small = is_small(record.get(f"{name}_people"))
    text = f"{in_percent(value)} ({in_percent(low)} to {in_percent(high)})"
    return Cell(text, mark="flagged" if small else "")


def both_rates(record: Record) -> list[Cell]:
    return [rate_cell(record, "fmr"), rate_cell(record, "fnmr")]


def both_columns(*groups: str) -> list[Column]:
    return [Column("", label, group) for group in groups for label in ("FMR", "FNMR")]


def ranged(record: Record, name: str) -> str:
    value, low, high = (share(record[name + end]) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def large_groups(records: Sequence[Record], name: str) -> list[Record]:
    """Those that may be named, from the lowest rate to the highest."""
    large = [r for r in records if r["attribute"] and recorded_rate(name, r).pairs]
    return sorted((r for r in large if not is_small(r[f"{name}_people"])), key=lambda r: r[name])


def by_group(rows: pd.DataFrame) -> dict[tuple[str, str], Record]:
    return {(row["attribute"], row["group"]): row for row in rows.to_dict("records")}
