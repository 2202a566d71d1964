"""Where the table lies in a text file: its separator, its header, and the lines around it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from faceparity.datasets.user_tables import GENUINE, IMPOSTOR
from faceparity.errors import FaceparityError
from faceparity.store.files import IMAGE_ENDINGS
from faceparity.store.spreadsheet import GUARDED

SEPARATORS = "\t;|, "
"""The earlier wins a tie. A space stands for any run of spaces and tabs."""
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|-?nan|-?inf", re.I)
DECIMAL_COMMA = re.compile(r"(?<![^\s;|])[-+\N{MINUS SIGN}]?\d+,\d+(e[-+]?\d+)?(?![^\s;|])", re.I)
PROSE = re.compile(
    r"[^\w./\\'-]|--|(\d+ )?[^\W\d_]+(:|,? )|(totals?|sum|mean|average|count|notes?|source|end)$",
    re.I,
)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    """Without a header, the columns' places: 1, 2, 3."""
    has_header: bool
    lines_above: int
    """Those before the first row of data."""
    warnings: list[str]


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return is_comment(self.text)

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def is_blank(line: str) -> bool:
    return not line.strip(SEPARATORS + '"\r\n')


def is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith("#")


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip().replace("\t", " ")
    if separator not in line:
        return [line.strip().strip('"')]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find_layout(
    path: Path, start: Sequence[str], known: Collection[str], separators: str = SEPARATORS
) -> Layout:
    """From the lines at the start of a file.

    The header is the line with the most `known` names, which are in lower case. Without one, the
    table starts at the first full line, under the separator that makes the most lines alike.
    """
    texts = {number: text for number, text in enumerate(start, 1) if not is_blank(text)}
    if texts and (declared := re.match(r'"?sep=(.)', texts[min(texts)], re.I)):
        separators = declared[1]
        del texts[min(texts)]
    choices = []
    for separator in separators:
        lines = [_Line(n, text, split(text.lstrip("# "), separator)) for n, text in texts.items()]
        rows = [line for line in lines if not line.is_comment] or lines
        if not rows:
            raise FaceparityError(f"{path} is empty.")
        widths = Counter(len(row.cells) for row in rows)
        width = max(widths, key=lambda n: (widths[n], n))
        usual = [row for row in rows if len(row.cells) == width]
        half_full = max(len(row.filled) for row in usual) / 2
        first = next((row for row in usual if len(row.filled) > half_full), usual[0])
        most = (0, False, 0)
        for line in lines:
            named = _known_names(line.cells, known)
            fits = len(line.cells) in (width, width - 1) and len(line.filled) > half_full
            if line.text.startswith("# "):  # a remark may mention a column
                may_head = len(line.cells) == width and named >= min(2, width)
            else:
                may_head = fits or (named >= 2 and separator != " ")
            rank = (named, not line.is_comment, len(line.filled))
            if named and may_head and rank > most and (len(line.cells) > 1 or width == 1):
                most, first = rank, line
        only_decimals = all("," not in DECIMAL_COMMA.sub("", row.text) for row in usual)
        alike = 0 if width == 1 or (separator == "," and only_decimals) else len(usual)
        choices.append(((most[0], alike), separator, first, lines, usual))
    (named, _), separator, first, lines, usual = max(choices, key=lambda choice: choice[0])

    has_header = bool(named) or not _is_data(first.filled)
    if has_header:
        names = _aligned(first.cells, [row.cells for row in usual if row.number > first.number])
    else:
        names = [str(place + 1) for place in range(len(first.cells))]
    # Above a header, a line of a cell or two is a title. Any other could be data.
    above = [line for line in lines if line.number < first.number and not line.is_comment]
    doubtful = [
        line
        for line in above
        if not has_header or (2 * len(line.filled) > len(names) and _is_data(line.filled))
    ]
    warnings = left_out(path, "above the table", {line.number: line.text for line in doubtful})
    names = [re.sub(GUARDED, r"\1", name) for name in names]
    return Layout(separator, names, has_header, first.number - (not has_header), warnings)


def _known_names(cells: Sequence[str], known: Collection[str]) -> int:
    """Beside a score or a file's name, `p1` and `id2` are people and not headers."""
    names = [cell for cell in cells if cell.casefold() in known]
    are_people = all(name[-1].isdigit() for name in names) and any(map(_is_value, cells))
    return 0 if are_people else len(names)


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower().endswith(IMAGE_ENDINGS)


def _is_data(cells: Sequence[str]) -> bool:
    numbers = {int(cell) for cell in cells[1:] if re.fullmatch("[0-9]{1,9}", cell)}
    if len(numbers) > 4 and max(numbers) <= 2 * len(numbers):  # of an embedding's dimensions
        return False
    return any(map(_is_value, cells)) or "".join(cells[-1:]).lower() in GENUINE + IMPOSTOR


def _counts_up(cells: Sequence[str]) -> bool:
    counted = [str(n) for n in range(len(cells) + 1)]
    return list(cells) in (counted[:-1], counted[1:])


def _aligned(names: list[str], rows: list[list[str]]) -> list[str]:
    """A header may lack the rows' last separator, or have its own. R's lacks the rows' numbers."""
    extra = len(rows[0]) - len(names) if rows else 0
    if extra < 0 and not any(names[extra:]):
        return names[:extra]
    if extra == 1 and not any(row[-1] for row in rows):
        return [*names, ""]
    if extra == 1 and len(rows) > 2 and _counts_up([row[0] for row in rows]):
        return ["", *names]
    return names


def is_note(cells: Sequence[str], layout: Layout, *, stands_apart: bool) -> bool:
    """Whether a line below the last whole row is a remark or a total, and not a damaged row."""
    filled = [cell for cell in cells if cell]
    if any("\n" in cell for cell in filled):  # an open quote has swallowed rows
        return False
    is_sparse = len(filled) <= max(1, len(layout.names) / 2)
    opening = " ".join(filled) if layout.separator == " " else filled[0]
    is_wordy = bool(PROSE.match(opening))
    if is_sparse or not NUMBER.fullmatch(filled[-1]):
        return stands_apart or is_wordy
    return stands_apart and is_wordy


def left_out(path: Path, where: str, lines: dict[int, str]) -> list[str]:
    if not lines:
        return []
    text = lines[min(lines)].strip(SEPARATORS + "\n")[:80]
    more = f", and {len(lines) - 1:,} more" if len(lines) > 1 else ""
    return [f"{path}: left out {where}: line {min(lines)}, {text!r}{more}."]
