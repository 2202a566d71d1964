"""A table as CSV, Markdown, LaTeX and HTML. Users' text stays text in each."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from faceparity.report.table import BLANK, Cell, Table
from faceparity.store.spreadsheet import write_csv

ASSETS = ["templates/table.html"]
WIDE_CHARACTERS = 125
LONGEST_WORD = 16
"""On a page, a longer word may be broken."""
TABLE_WIDTHS = (40, 50, 70, 100, 130, 160, 1000)
"""In characters. The style sheet knows how much room a table of each width needs."""
TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"±": r"$\pm$", "✓": r"$\surd$", "✗": r"$\times$", "†": r"\dag{}", BLANK: "--"}
    | {"“": "``", "”": "''", "→": r"$\rightarrow$"}
)


def as_frame(table: Table) -> pd.DataFrame:
    records = [
        {
            column.key + suffix: value
            for column, cell in zip(table.columns, row.cells, strict=True)
            for suffix, value in cell.values.items()
        }
        for row in table.rows
    ]
    names = (
        column.key + suffix
        for index, column in enumerate(table.columns)
        for row in table.rows
        for suffix in row.cells[index].values
    )
    values = pd.DataFrame(records, columns=list(dict.fromkeys(names)))
    return pd.concat([pd.DataFrame([row.keys for row in table.rows]), values], axis=1)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    headings = [column.heading for column in table.columns]
    lines = [f"**{_markdown(table.title)}** {_markdown(table.caption)}", ""]
    lines.append(line([_markdown(heading) for heading in (table.stub, *headings)]))
    lines.append(line([":--", *("--:" if column.numeric else ":--" for column in table.columns)]))
    for section, rows in table.sections():
        if section:
            lines.append(line([f"**{_markdown(section)}**"] + [""] * len(headings)))
        lines += [
            line([_markdown(t) for t in (r.label, *(c.marked for c in r.cells))]) for r in rows
        ]
    return "\n".join([*lines, *(f"\n{_markdown(note)}" for note in table.notes)]) + "\n"


def as_latex(table: Table) -> str:
    """A float that needs only the booktabs package."""

    def line(cells: list[str]) -> str:
        return (
            " & ".join(
                re.sub(r" ?(±) ?| ([✓✗†])", r"\1\2", cell).translate(LATEX) for cell in cells
            )
            + r" \\"
        )

    title = re.sub(r"^Table \w+\. ", "", table.title)
    alignment = "l" + "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [r"\begin{table}[htbp]", rf"\caption{{{f'{title} {table.caption}'.translate(LATEX)}}}"]
    texts = [[row.label, *(cell.marked for cell in row.cells)] for row in table.rows]
    texts.append([table.stub, *(column.label for column in table.columns)])
    characters = sum(max(map(len, column)) for column in zip(*texts, strict=True))
    size, gap = (r"\tiny", 2) if characters > WIDE_CHARACTERS else (r"\scriptsize", 3)
    lines.append(rf"\centering{size}\setlength{{\tabcolsep}}{{{gap}pt}}")
    if len(table.rows) > 40:
        lines.append(r"\renewcommand{\arraystretch}{0.85}")
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    spans, rules, start = "", "", 2
    for name, width in table.column_groups():
        spans += rf" & \multicolumn{{{width}}}{{c}}{{{name.translate(LATEX)}}}"
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}" if name else ""
        start += width
    lines += [spans + r" \\", rules] if spans else []
    lines.append(line([table.stub, *(column.label for column in table.columns)]))
    for section, rows in table.sections():
        lines.append(r"\midrule")
        if section:
            heading = rf"\textit{{{section.translate(LATEX)}}}"
            lines.append(rf"\multicolumn{{{len(alignment)}}}{{l}}{{{heading}}} \\")
        lines += [line([row.label, *(cell.marked for cell in row.cells)]) for row in rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.notes:
        lines.append(r"\par\smallskip\raggedright " + " ".join(table.notes).translate(LATEX))
    return "\n".join([*lines, r"\end{table}"]) + "\n"


def _shown(cell: Cell) -> str:
    return cell.marked.replace("± ", "±\N{NO-BREAK SPACE}")


def _least_width(heading: str, texts: Sequence[str]) -> int:
    """The characters that a column needs for its longest word, and more if it holds sentences."""
    longest = max((len(word) for text in texts for word in text.split(" ")), default=1)
    prose = max(map(len, texts), default=0) // 5
    bold = math.ceil(1.1 * max(map(len, heading.split(" "))))
    return max(min(max(longest, bold), LONGEST_WORD), min(prose, 2 * LONGEST_WORD))


def as_html(table: Table) -> str:
    widths = [_least_width(table.stub, [row.label for row in table.rows]) + 1]
    for place, column in enumerate(table.columns):
        widths.append(_least_width(column.label, [_shown(row.cells[place]) for row in table.rows]))
    characters = sum(widths) + 1.5 * len(widths)  # with the cells' padding
    return TEMPLATES.get_template("table.html").render(
        table=table,
        shown=_shown,
        widths=widths,
        characters=characters,
        width_class=next((w for w in TABLE_WIDTHS if characters <= w), TABLE_WIDTHS[-1]),
    )


def write_formats(table: Table, stem: Path) -> None:
    write_csv(stem.with_suffix(".csv"), as_frame(table))
    for ending, render in ((".md", as_markdown), (".tex", as_latex)):
        stem.with_suffix(ending).write_text(render(table), encoding="utf-8")
