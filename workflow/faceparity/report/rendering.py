"""Tables from data frames, and the HTML page that holds them. Users' text stays text in each."""

import math
import platform
import re
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from faceparity.auditing.audit import Provenance

Mark = Literal["", "reproduced", "differs", "flagged"]
MARKS = {"": "", "reproduced": "✓", "differs": "✗", "flagged": "†"}
BLANK = "\N{EN DASH}"
SYNTHETIC = "Synthetic data: these numbers describe no real people and no real benchmark."
LONGEST_WORD = 16
"""On a page, a longer word may be broken."""
TABLE_WIDTHS = (40, 50, 70, 100, 130, 160, 1000)
"""In characters. The style sheet knows how much room a table of each width needs."""
TEMPLATES = Environment(loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined)
TEMPLATES.trim_blocks = TEMPLATES.lstrip_blocks = True

Record = Mapping[str, Any]
"""One row of a data frame."""
Format = Callable[[Record, str], str]
"""Gives a cell's text from its row and its column's key. It never gets a missing value or text."""


def percent(target: float) -> str:
    """A rate that somebody set, such as `0.1%`, with all its digits."""
    return f"{100 * target:g}%"


def in_percent(share: float) -> str:
    """A share in percent, to three digits and with no exponent however small it is."""
    return np.format_float_positional(100 * share, 3, fractional=False, trim="-")


def decimals(digits: int, sign: Literal["", "+"] = "") -> Format:
    """The format `1,234.50`, or `1,234.50 ± 0.25` where the row has a `KEY_sd`."""

    def text(row: Record, key: str) -> str:
        sd = row.get(f"{key}_sd")
        return f"{row[key]:{sign},.{digits}f}" + ("" if pd.isna(sd) else f" ± {sd:.{digits}f}")

    return text


def interval(show: Callable[[float], str], between: str = " to ") -> Format:
    """The format `1.2 (0.8 to 1.9)`. The brackets hold `KEY_low` and `KEY_high`, if known."""

    def text(row: Record, key: str) -> str:
        values = row[key], row.get(f"{key}_low", math.nan), row.get(f"{key}_high", math.nan)
        value, *ends = ("∞" if x == math.inf else show(x) for x in values if not pd.isna(x))
        return f"{value} ({between.join(ends)})" if ends else value

    return text


def out_of(total: str) -> Format:
    """The format `12 of 3,000`, whose second count is in the column `total`."""
    return lambda row, key: f"{row[key]:,.0f} of {row[total]:,.0f}" if row[total] >= 0 else BLANK


def as_printed(row: Record, key: str) -> str:
    """The format `1.25 ± 0.29 [± 0.26]`, whose brackets hold the correction of a wrong value."""
    corrected = row.get(f"{key}_corrected")
    if pd.isna(corrected):
        return NUMBER(row, key)
    if corrected == row[key] and row[f"{key}_flag"] == "typo":
        return f"{NUMBER(row, key)} [± {row[f'{key}_corrected_sd']:.2f}]"
    return f"{NUMBER(row, key)} [{corrected:.2f}]"


COUNT = decimals(0)
NUMBER = decimals(2)
RATE = interval(in_percent)


class Cell(NamedTuple):
    text: str
    mark: Mark = ""
    link: str = ""
    """The `name` of the table or figure that the cell leads to on a page."""

    @property
    def marked(self) -> str:
        return f"{self.text} {MARKS[self.mark]}".strip()


@dataclass(frozen=True)
class Column:
    """How a table shows the data frame's column `key`."""

    key: str
    label: str
    group: str = ""
    """A heading over it and its neighbours of the same group."""
    numeric: bool = True
    """Numbers are set to the right, and words to the left."""
    format: Format = NUMBER

    def cell(self, row: Record) -> Cell:
        value = row.get(self.key)
        if pd.isna(value):
            return Cell(BLANK)
        text = value if isinstance(value, str) else self.format(row, self.key)
        mark, link = (row.get(f"{self.key}_{part}", "") for part in ("mark", "link"))
        return Cell(text, mark="" if pd.isna(mark) else mark, link="" if pd.isna(link) else link)

    def under(self, heading: str) -> "Column":
        """The heading becomes its group, or its label if it has none."""
        if not self.label:
            return replace(self, label=heading)
        return replace(self, group=heading or self.group)

    @property
    def heading(self) -> str:
        return f"{self.group}: {self.label}" if self.group else self.label


def texts(**labels: str) -> list[Column]:
    """Columns of words, by their keys."""
    return [Column(key, label, numeric=False) for key, label in labels.items()]


def numbers(format: Format = NUMBER, /, **labels: str) -> list[Column]:
    return [Column(key, label, format=format) for key, label in labels.items()]


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    cells: Sequence[Cell]
    anchor: str = ""
    """By which a link reaches its section."""

    @property
    def texts(self) -> list[str]:
        return [self.label, *(cell.marked for cell in self.cells)]


@dataclass(frozen=True)
class Table:
    """A table as it is shown, in any format. `make_table` makes one."""

    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    stub: str = "Method"
    """The heading of the rows' labels."""
    name: str = ""
    """Its anchor on a page. A paper's is like `table_2`, and is also its files' stem."""

    def sections(self) -> list[tuple[str, list[Row]]]:
        return [(name, list(rows)) for name, rows in groupby(self.rows, lambda row: row.section)]

    def column_groups(self) -> list[tuple[str, int]]:
        """Each group's heading and width; none if no column is in a group."""
        groups = [(name, len(list(same))) for name, same in groupby(c.group for c in self.columns)]
        return groups if any(name for name, _ in groups) else []


def make_table(
    frame: pd.DataFrame,
    title: str,
    caption: str,
    columns: Sequence[Column],
    stub: str = "Method",
    across: str = "",
    notes: Iterable[str] = (),
    name: str = "",
) -> Table:
    """A table of a data frame's rows, in their order.

    The frame's column `label` names each row, under the heading `stub`. Its column `section`, if
    it has one, puts a heading over each run of rows. Empty and repeated notes are left out.

    A cell shows text as it is, a missing value or column as a dash, and a number in its column's
    format. The frame's columns `KEY_mark` and `KEY_link` give a cell a `Mark`, and the name of a
    table, figure or section to lead to. `section_anchor` names a section of this table.

    With `across`, the columns are repeated under each value of that column of the frame, and rows
    with the same section and label stand side by side.
    """
    records: list[Any] = frame.to_dict("records")
    # Each row of the table, with its record under each heading.
    merged: dict[Any, dict[str, Record]] = {}
    for place, record in enumerate(records):
        key = (record.get("section"), record["label"]) if across else place
        merged.setdefault(key, {})[record[across] if across else ""] = record
    headings = list(dict.fromkeys(frame[across])) if across else [""]
    rows = []
    for by_heading in merged.values():
        first = next(iter(by_heading.values()))
        cells = [column.cell(by_heading.get(h, {})) for h in headings for column in columns]
        anchor = first.get("section_anchor", "")
        rows.append(Row(first.get("section", ""), str(first["label"]), cells, anchor))
    shown = [column.under(heading) for heading in headings for column in columns]
    return Table(title, caption, shown, rows, distinct(notes), stub, name)


def distinct(items: Iterable[str]) -> list[str]:
    """In their order, without repeats and empty ones."""
    return [item for item in dict.fromkeys(items) if item]


def listed(names: Sequence[str], most: int | None = None) -> str:
    """Such as `a, b and c`; or `a, b and 4 more`, if there are over `most`."""
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _shown(cell: Cell) -> str:
    return re.sub("(?<=±) | (?=[✓✗†])", "\N{NO-BREAK SPACE}", cell.marked)


def _least_width(heading: str, cells: Sequence[str]) -> int:
    """The characters that a column needs for its longest word, and more if it holds sentences."""
    longest = max((len(word) for text in cells for word in text.split(" ")), default=1)
    prose = max(map(len, cells), default=0) // 5
    bold = math.ceil(1.1 * max(map(len, heading.split(" "))))
    return max(min(max(longest, bold), LONGEST_WORD), min(prose, 2 * LONGEST_WORD))


def table_block(table: Table) -> Markup:
    """A table's HTML."""
    widths = [_least_width(table.stub, [row.label for row in table.rows]) + 1]
    for place, column in enumerate(table.columns):
        widths.append(_least_width(column.label, [_shown(row.cells[place]) for row in table.rows]))
    characters = sum(widths) + 1.5 * len(widths)  # with the cells' padding
    width_class = next((w for w in TABLE_WIDTHS if characters <= w), TABLE_WIDTHS[-1])
    sizes = {"widths": widths, "characters": characters, "width_class": width_class}
    html = TEMPLATES.get_template("table.html").render(sizes, table=table, shown=_shown)
    return Block.of(html, table.name, table.title)


def read_caption(paper: str, name: str) -> tuple[str, str]:
    """The title, numbered as in the paper, and the caption, which `snakemake --report` shares."""
    text = (Path(__file__).with_name("captions") / paper / f"{name}.rst").read_text("utf-8")
    title, caption = (" ".join(part.split()) for part in text.split("\n\n", 1))
    kind, _, number = name.partition("_")
    return f"{kind.capitalize()} {number.upper()}. {title}", caption


# A page is one HTML file that needs no network, put together from blocks.

PACKAGES = (
    "faceparity", "snakemake", "numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "faiss-cpu",
    "torch", "facenet-pytorch", "onnxruntime", "onnxruntime-gpu", "betacal", "pillow", "matplotlib",
)  # fmt: skip
Fact = tuple[str, str, str]
"""A section, a name and a value."""
Content = Iterable[str | Table]
"""Markup, tables, and paragraphs of plain text. A page leaves out those that are empty."""


class Block(Markup):
    """A table or figure. The contents list it if it has a name."""

    name: str
    heading: str

    @classmethod
    def of(cls, html: str, name: str, heading: str) -> "Block":
        block = cls(html)
        block.name, block.heading = name, heading.rstrip(".")
        return block


subheading = Markup("<h3>{}</h3>").format
preformatted = Markup("<pre>{}</pre>").format


def bullets(items: Iterable[str]) -> Markup:
    rows = Markup().join(map(Markup("<li>{}</li>").format, items))
    return rows and Markup("<ul>{}</ul>").format(rows)


def link(text: str, name: str) -> Markup:
    """To the table or figure of that name on the same page."""
    return Markup('<a href="#{}">{}</a>').format(name, text)


def _blocks(content: Content) -> Iterator[Markup]:
    for part in content:
        if isinstance(part, Table):
            yield from [table_block(part)] if part.rows else []
        elif part:
            yield part if isinstance(part, Markup) else Markup("<p>{}</p>").format(part)


def section_anchor(heading: str) -> str:
    """The name by which `link` reaches a section."""
    return "section-" + re.sub(r"\W+", "-", heading.lower()).strip("-")


def render_page(
    title: str,
    banners: Iterable[str],
    sections: Mapping[str, Content],
    opening: Content = (),
    folded: Collection[str] = ("Provenance",),
) -> str:
    """The whole page, less its empty sections. The `opening` comes before the list of contents,
    and the `folded` sections start closed."""
    shown = {name: blocks for name, content in sections.items() if (blocks := [*_blocks(content)])}
    named = [block for block in chain(*shown.values()) if isinstance(block, Block) and block.name]
    top = {"title": title, "banners": distinct(banners), "opening": _blocks(opening)}
    template = TEMPLATES.get_template("page.html", globals={"table_widths": TABLE_WIDTHS})
    return template.render(top, sections=shown, named=named, folded=folded, anchor=section_anchor)


def provenance_section(provenance: Provenance, facts: Iterable[Fact]) -> Content:
    """The inputs, devices and software behind a page, and its config."""
    digests = [("Digest of the data set's files", *item) for item in provenance.listings.items()]
    software = [("Software when this page was written", *item) for item in _software().items()]
    rows = pd.DataFrame([*facts, *digests, *software], columns=["section", "label", "value"])
    yield make_table(rows, "Inputs, devices and software.", "", texts(value="Value"), "Item")
    dump = partial(yaml.safe_dump, sort_keys=False, default_flow_style=None, allow_unicode=True)
    yield preformatted(dump(provenance.config))


def kept_banner(provenance: Provenance) -> str:
    """Which results were made by earlier code, or "" if none were."""
    text = ""
    if stages := ", ".join(stage for stage in provenance.kept if stage != "train"):
        text = f"Kept from an earlier version of the code, by the `keep` setting: {stages}. "
    if "train" in provenance.kept:
        text += "Some weights were trained by an earlier version of the code. "
        text += "To train them again, run with `-R train`."
    return text.strip()


@cache
def _software() -> dict[str, str]:
    python = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    versions = {"commit": _commit(), "python": python}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _commit() -> str:
    """The commit of the checkout that this file is tracked in, which an installed copy lacks."""
    git, quiet = ["git", "-C", str(Path(__file__).parent)], subprocess.DEVNULL
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.check_output([*git, "ls-files", "--error-unmatch", __file__], stderr=quiet)
        describe = [*git, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.check_output(describe, stderr=quiet, text=True).strip()
    return "unknown: not run from a git checkout"
