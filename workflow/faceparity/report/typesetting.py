"""A table as CSV, Markdown and LaTeX files. Users' text stays text in each."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from faceparity.files import atomic
from faceparity.report.rendering import BLANK, Table
from faceparity.storage import write_csv

LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"±": r"$\pm$", "✓": r"$\surd$", "✗": r"$\times$", "†": r"\dag{}", BLANK: "--"}
    | {"“": "``", "”": "''", "→": r"$\rightarrow$"}
)
PAGE_WIDTH, PAGE_HEIGHT = 345, 580
"""In points, the text of an A4 `article`, with a little height to spare."""
COLUMN_GAP, SECTION_GAP, HEADER = 4, 5, 50
"""In points."""
HEADING, GROUP, SECTION, CAPTION, NOTE = 6, 16, 56, 66, 78
"""The characters for each line. The first three are wrapped at that."""


class Font(NamedTuple):
    """A size of LaTeX's type in points, and the characters at which a cell is wrapped in it."""

    size: int
    line: int
    digit_width: float
    wrap: int


FONTS = (Font(8, 9, 4.25, 36), Font(7, 8, 3.99, 24), Font(6, 7, 3.67, 14))


class PaperTable(NamedTuple):
    """One of a paper's tables, as its CSV file holds it and as it is shown."""

    data: pd.DataFrame
    shown: list[Table]
    """The study's table, and then any published values for runs that it has only stand-ins for."""


def save_table(folder: Path, study: str, data: pd.DataFrame, *shown: Table) -> None:
    """Writes `tables/NAME.csv` from the data, and `.md` and `.tex` from the tables that show it."""
    stem = folder / "tables" / shown[0].name
    write_csv(stem.with_suffix(".csv"), data)
    label = f"tab:{study}:{stem.name.removeprefix('table_')}"
    latex = map(as_latex, shown, (label, f"{label}:published"))
    for ending, texts in ((".md", map(as_markdown, shown)), (".tex", latex)):
        with atomic(stem.with_suffix(ending)) as scratch:
            scratch.write_text("\n".join(texts), encoding="utf-8")


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    def line(texts: list[str]) -> str:
        return "| " + " | ".join(map(_markdown, texts)) + " |"

    lines = [f"**{_markdown(table.title)}** {_markdown(table.caption)}", ""]
    lines.append(line([table.stub, *(column.heading for column in table.columns)]))
    lines.append(line([":--", *("--:" if column.numeric else ":--" for column in table.columns)]))
    for section, rows in table.sections():
        if section:
            lines.append(f"| **{_markdown(section)}** |" + "  |" * len(table.columns))
        lines += [line(row.texts) for row in rows]
    return "\n".join([*lines, *(f"\n{_markdown(note)}" for note in table.notes)]) + "\n"


def as_latex(table: Table, label: str) -> str:
    """Floats that need only booktabs, in the largest type that breaks the table up least."""
    return min((_floats(table, label, font) for font in FONTS), key=lambda t: t.count("centerline"))


def _floats(table: Table, label: str, font: Font) -> str:
    caption = re.sub(r"^Table \w+\. ", "", f"{table.title} {table.caption}")
    room = PAGE_HEIGHT - 12 * (len(caption) / CAPTION + 2)
    blocks = []  # what does not fit a page goes on below, or in a further float
    for narrow in _by_columns(table, font):
        for height, rows in _by_rows(narrow, font, room - HEADER):
            blocks.append((height + HEADER, rf"\centerline{{{_tabular(rows, font.wrap)}}}\medskip"))
    for note in table.notes:
        blocks.append((font.line * (len(note) // NOTE + 1), note.translate(LATEX) + r"\par"))
    heights, texts = zip(*blocks, strict=True)
    lines, heading = [], rf"\caption{{{caption.translate(LATEX)}}}\label{{{label}}}"
    setup = rf"\fontsize{{{font.size}}}{{{font.line}}}\selectfont\tabcolsep={COLUMN_GAP // 2}pt"
    for part in _parts(heights, [""] * len(blocks), room):
        lines += [r"\begin{table}[htbp]", heading, r"\smallskip\raggedright" + setup, *texts[part]]
        lines.append(r"\end{table}")
        heading = rf"\centerline{{\tablename~\ref{{{label}}}, continued}}"
    return "\n".join(lines) + "\n"


def _parts(sizes: Sequence[float], groups: Sequence[str], room: float) -> list[slice]:
    """Runs of items that fit the room. A named group is broken only if it cannot fit alone."""
    totals = pd.Series(sizes, groups).groupby(level=0).sum()
    starts, used = [0], 0.0
    for place, (size, group) in enumerate(zip(sizes, groups, strict=True)):
        needed = totals[group] if group and group not in groups[:place] else size
        if used and used + needed > room:
            starts.append(place)
            used = 0
        used += size
    return [slice(*ends) for ends in pairwise([*starts, len(sizes)])]


def _by_columns(table: Table, font: Font) -> Iterator[Table]:
    def width(heading: str, wrap: int, *texts: str) -> float:
        digits = max([_digits(heading, wrap), *(_digits(text, font.wrap) for text in texts)])
        return COLUMN_GAP + font.digit_width * digits

    headings = [table.stub, *(column.label for column in table.columns)]
    by_column = zip(headings, *(row.texts for row in table.rows), strict=True)
    stub, *widths = (width(heading, HEADING, *texts) for heading, *texts in by_column)
    groups = [column.group for column in table.columns]
    for place, group in enumerate(groups):
        widths[place] = max(widths[place], width(group, GROUP) / groups.count(group))
    for part in _parts(widths, groups, PAGE_WIDTH - stub):
        rows = [replace(row, cells=row.cells[part]) for row in table.rows]
        yield replace(table, columns=table.columns[part], rows=rows)


def _by_rows(table: Table, font: Font, room: float) -> Iterator[tuple[float, Table]]:
    """Each part with its height."""
    heights: list[float] = []
    for section, rows in table.sections():
        heights += [font.line * max(len(_lines(t, font.wrap)) for t in row.texts) for row in rows]
        heights[-len(rows)] += SECTION_GAP + font.line * len(_lines(section, SECTION))
    for part in _parts(heights, [row.section for row in table.rows], room):
        yield sum(heights[part]), replace(table, rows=table.rows[part])


def _tabular(table: Table, wrap: int) -> str:
    sides = "l" + "".join("r" if column.numeric else "l" for column in table.columns)

    def line(texts: list[str], room: int, anchor: str) -> str:
        cells = (_stack(text, room, side, anchor) for text, side in zip(texts, sides, strict=True))
        return " & ".join(cells) + r" \\"

    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
    spans, rules, start = "", "", 2
    for name, width in table.column_groups():
        spans += rf" & \multicolumn{{{width}}}{{c}}{{{_stack(name, GROUP, 'c', 'b')}}}"
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}" if name else ""
        start += width
    lines += [spans + r" \\", rules] if spans else []
    lines.append(line([table.stub, *(column.label for column in table.columns)], HEADING, "b"))
    for section, rows in table.sections():
        lines.append(r"\midrule")
        if section:
            heading = _stack(section, SECTION, "l", "t")
            lines.append(rf"\multicolumn{{{len(sides)}}}{{l}}{{\itshape {heading}}} \\")
        lines += [line(row.texts, wrap, "t") for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _lines(text: str, room: int) -> list[str]:
    tight = re.sub(r" ?(±) ?| ([✓✗†])", r"\1\2", text)
    longest_word = min(max(map(len, tight.split()), default=0), GROUP)
    return textwrap.wrap(tight, max(room, longest_word)) or [""]


def _digits(text: str, room: int) -> float:
    """Its width in digits, erring high: a full stop is narrower, a capital or a sign wider."""
    weights = {r"[ .,\[\]]": 0.6, r"\d": 1, "[a-ln-vx-z]": 1.1, r"[^ .,\[\]\da-ln-vx-z]": 1.7}
    return max(
        sum(weight * len(re.findall(kind, line)) for kind, weight in weights.items())
        for line in _lines(text, room)
    )


def _stack(text: str, room: int, side: str, anchor: str) -> str:
    """A cell whose lines are set to one `side`, and whose top or bottom line is level."""
    lines = [line.translate(LATEX) for line in _lines(text, room)]
    opening = rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}"
    return opening + r"\\".join(lines) + r"\end{tabular}" if lines[1:] else lines[0]
