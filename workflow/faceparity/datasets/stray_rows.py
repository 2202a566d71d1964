"""Lines among and below a table's rows that are not data. Only blank ones go without a word."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Bools
from faceparity.datasets.layout import Layout, is_blank, is_comment, is_note, left_out, split
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError

MAX_NOTES = 50


def ragged(path: Path, number: int, text: str, layout: Layout) -> FaceparityError:
    model = f"the header on line {layout.lines_above}" if layout.has_header else "the first row"
    return FaceparityError(
        f"{path}, line {number}: {len(split(text.partition(chr(10))[0], layout.separator))} "
        f"fields, but {model} has {len(layout.names)}. Complete or remove the line, and put "
        f"values that hold the separator {layout.separator!r} between a pair of quotes."
    )


def without_strays(
    table: UserTable, odd_lines: dict[int, str], layout: Layout, required: Collection[str]
) -> UserTable:
    """`odd_lines` have another number of fields than the table, and are not among its rows."""
    frame, path = table.frame, table.path
    odd_lines = {number: text for number, text in odd_lines.items() if not is_blank(text)}
    comments = {number: text for number, text in odd_lines.items() if _is_remark(text)}
    blank = _rows_of(frame, [""] * frame.shape[1])
    headers = _rows_of(frame, layout.names) if layout.has_header else frame.index[:0]
    marked = frame[_where(frame.iloc[:, 0], lambda values: values.str.startswith("#"))]
    # A spreadsheet pads a comment to the table's width.
    remarks = _rows_of(marked.iloc[:, 1:], [""] * (frame.shape[1] - 1))
    comments |= marked.iloc[:, 0].loc[remarks].to_dict()
    if len(blank):
        table = replace(table, frame=frame.drop(blank))
    table = table.without(headers.union(remarks))

    others = {number: text for number, text in odd_lines.items() if number not in comments}
    notes = _notes_below(table.frame, others, layout, required)
    if damaged := others.keys() - notes.keys():
        raise ragged(path, min(damaged), others[min(damaged)], layout)
    table = table.without(table.frame.index.intersection(list(notes)) if notes else [])

    repeats = dict.fromkeys(headers, ", ".join(layout.names))
    warnings = left_out(path, "as a comment", comments) + left_out(path, "below the table", notes)
    warnings += left_out(path, "as a repeat of the header", repeats)
    kept = marked.index.difference([*remarks, *notes, *headers])
    if 0 < len(kept) < len(table) / 2:
        warnings.append(
            f"{path}: line {kept[0]} starts with # but is a whole row, so it counts as data "
            f"({len(kept):,} in all). Remove such lines if they are comments."
        )
    return replace(table, warnings=[*table.warnings, *warnings])


def _is_remark(text: str) -> bool:
    return is_comment(text) and "\n" not in text


def _where(column: pd.Series, test: Callable[[pd.Series], pd.Series]) -> Bools:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return test(pd.Series(column.cat.categories)).to_numpy(bool)[column.cat.codes]
    return test(column).to_numpy(bool)


def _rows_of(frame: pd.DataFrame, cells: list[str]) -> pd.Index:
    """The lines that hold just these cells."""
    rows: slice | np.ndarray = slice(None)
    lines = frame.index
    for place, cell in enumerate(cells):
        if len(lines):
            same = _where(frame.iloc[rows, place], lambda values: values.str.strip() == cell)  # noqa: B023
            rows = np.flatnonzero(same) if isinstance(rows, slice) else rows[same]
            lines = frame.index[rows]
    return lines


def _notes_below(
    frame: pd.DataFrame, odd_lines: dict[int, str], layout: Layout, required: Collection[str]
) -> dict[int, str]:
    """Only a line that could not be used as a row is ever taken for a note."""
    needed = [place for place, name in enumerate(layout.names) if name.casefold() in required]
    lines: dict[int, list[str]] = {}
    for number, *cells in reversed(list(frame.tail(MAX_NOTES).itertuples(name=None))):
        cells = [cell.strip() for cell in cells]
        if all(cells[place] for place in needed):
            break
        lines[number] = cells
    else:
        return {}
    last_row = number
    for number, text in odd_lines.items():
        if number > last_row:
            lines[number] = [text] if "\n" in text else split(text, layout.separator)
    notes, stands_apart = {}, False
    for place, number in enumerate(sorted(lines), 1):
        stands_apart = number > last_row + place
        if is_note(lines[number], layout, stands_apart=stands_apart):
            notes[number] = " ".join(lines[number])
    return notes
