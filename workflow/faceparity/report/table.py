"""One definition of a table, from which every format is rendered."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

Mark = Literal["", "reproduced", "differs", "flagged"]
MARKS = {"": "", "reproduced": "✓", "differs": "✗", "flagged": "†"}
BLANK = "\N{EN DASH}"
SYNTHETIC = "Synthetic data: these numbers describe no real people and no real benchmark."


@dataclass(frozen=True)
class Cell:
    text: str
    values: Mapping[str, Any] = field(default_factory=dict)
    """What the CSV holds, by the suffix that each adds to the column's key."""
    mark: Mark = ""
    link: str = ""
    """The `name` of the table or figure that the cell leads to on a page."""

    @property
    def marked(self) -> str:
        return f"{self.text} {MARKS[self.mark]}".strip()


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    group: str = ""
    numeric: bool = True

    @property
    def heading(self) -> str:
        return f"{self.group}: {self.label}" if self.group else self.label


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    cells: Sequence[Cell]
    keys: Mapping[str, Any] = field(default_factory=dict)
    """What identifies the row in the CSV."""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    stub: str = "Method"
    """The heading of the rows' labels."""
    name: str = ""
    """A paper's table has one, such as `table_2`: its anchor on a page, and its files' stem."""

    def sections(self) -> list[tuple[str, list[Row]]]:
        return [(name, list(rows)) for name, rows in groupby(self.rows, lambda row: row.section)]

    def column_groups(self) -> list[tuple[str, int]]:
        """Each group's heading and width; none if no column is in a group."""
        groups = [(name, len(list(same))) for name, same in groupby(c.group for c in self.columns)]
        return groups if any(name for name, _ in groups) else []


def is_missing(value: float | None) -> bool:
    return value is None or math.isnan(value)


def number(value: float | None, sd: float | None = None, digits: int = 2) -> Cell:
    values = {"": value} | ({} if sd is None else {"_sd": sd})
    if is_missing(value):
        return Cell(BLANK, values)
    spread = "" if is_missing(sd) else f" ± {sd:.{digits}f}"
    return Cell(f"{value:,.{digits}f}{spread}", values)


def words(text: str) -> Cell:
    return Cell(text, {"": text})


def columns(*labels: str, numeric: bool = True) -> list[Column]:
    return [Column(label.lower().replace(" ", "_"), label, numeric=numeric) for label in labels]


def distinct(notes: Iterable[str]) -> list[str]:
    return [note for note in dict.fromkeys(notes) if note]
