"""Whose numbers are whose: published values stand only under the paper's own names."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from faceparity.report.faircal.published import (
    FLAGS,
    SOURCE_NOTES,
    is_stand_in,
    paper_title,
    printed_cell,
)
from faceparity.report.results import Results, run_title
from faceparity.report.table import BLANK, Column, Row, Table, distinct

MOVED = (
    "The published values are for other data or models than {runs}, so they follow in a table "
    "of their own."
)


def as_shown(table: Table, results: Results) -> list[Table]:
    """The table, and then the published values for the runs that only stand in for the paper's."""
    stand_ins = {(run["dataset"], run["model"]): run for run in results.runs if is_stand_in(run)}
    rows: list[Row] = []
    moved: dict[tuple[str, str], Row] = {}
    for row in table.rows:
        run = stand_ins.get((row.keys["dataset"], row.keys["model"]))
        if run is None:
            rows.append(row)
            continue
        section = row.section.removesuffix(run_title(run)) + paper_title(run)
        moved[section, row.label] = replace(row, section=section)
        cells = zip(table.columns, row.cells, strict=True)
        own = [printed_cell(None) if _source(column) else cell for column, cell in cells]
        rows.append(replace(row, cells=own))

    shown = _keeping(replace(table, rows=rows), lambda c, filled: filled or not _source(c))
    notes = [*table.notes, *_published_notes(shown)]
    apart = _keeping(replace(table, rows=list(moved.values())), lambda c, _: bool(_source(c)))
    apart = replace(apart, rows=[r for r in apart.rows if any(c.text != BLANK for c in r.cells)])
    if not apart.rows:
        return [replace(shown, notes=notes)]
    notes.append(MOVED.format(runs=", ".join("/".join(key) for key in stand_ins)))
    number, _, subject = table.title.partition(". ")
    title = f"{number}. Published values: {subject[0].lower()}{subject[1:]}"
    caption = "As printed by Don et al. None of these numbers comes from this run."
    apart = replace(apart, title=title, caption=caption, notes=_published_notes(apart), name="")
    return [replace(shown, notes=notes), apart]


def _source(column: Column) -> str:
    """The paper whose values a column holds, or "" for this run's."""
    suffix = column.key.rpartition("_")[2]
    return suffix if suffix in SOURCE_NOTES else ""


def _keeping(table: Table, is_kept: Callable[[Column, bool], bool]) -> Table:
    """With some of its columns. The test is also told whether a column has any value."""
    kept = [
        place
        for place, column in enumerate(table.columns)
        if is_kept(column, any(row.cells[place].text != BLANK for row in table.rows))
    ]
    rows: Sequence[Row] = [replace(row, cells=[row.cells[i] for i in kept]) for row in table.rows]
    return replace(table, columns=[table.columns[i] for i in kept], rows=rows)


def _published_notes(table: Table) -> list[str]:
    notes = [SOURCE_NOTES[source] for source in distinct(map(_source, table.columns))]
    cells = [cell for row in table.rows for cell in row.cells]
    if flags := distinct(FLAGS[cell.values["_flag"]] for cell in cells if cell.mark == "flagged"):
        notes.append(
            f"† Not judged, because the printed value {' or '.join(flags)}. "
            "The right one is in brackets where it is known."
        )
    if notes and table.name == "table_9":
        notes.append("The bracketed Brier scores are means over BFW's four ethnicities only.")
    return notes
