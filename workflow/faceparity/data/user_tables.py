"""A user's table: where it lies in a text file, and its columns."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity.arrays import Bools, Floats, Ints
from faceparity.data.dataset import Input
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS
from faceparity.metrics.pairs import NO_FOLD
from faceparity.storage import GUARDED

# The columns of a user's table, with errors that name the file, the line and the value.

NOT_A_NUMBER = ("", "nan", "-nan", "na", "n/a", "#n/a", "null")
GENUINE = ("1", "1.0", "1,0", "+1", "true", "genuine", "same", "yes", "mated", "match")
MINUS_ONE = ("-1", "-1.0", "-1,0", "\N{MINUS SIGN}1")
ZERO = ("0", "0.0", "0,0", "false", "no")
NON_MATED = ("non-mated", "nonmated", "non-match", "nonmatch", "mismatch")
IMPOSTOR = (*ZERO, "impostor", "imposter", "different", *NON_MATED, *MINUS_ONE)
SHOWN_COLUMNS = 30


def spelling(group: str) -> str:
    """Two names with the same spelling are probably one group typed in two ways."""
    return unicodedata.normalize("NFKC", group).casefold().rstrip(".")


def plain_spaces(names: pd.Series) -> pd.Series:
    """A name pasted from a web page may hold a space that looks like any other."""
    return names.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", regex=True)


def band_names(edges: Sequence[float]) -> list[str]:
    """An edge is in the band above it."""
    shown = [f"{edge:.15g}" for edge in edges]
    between = [f"from {low} to below {high}" for low, high in pairwise(shown)]
    return [f"below {shown[0]}", *between, f"from {shown[-1]} up"]


@dataclass(frozen=True)
class UserTable:
    """Column names match in any case. The frame's index is the line, or row, in the file."""

    path: Input
    frame: pd.DataFrame
    unit: str = "line"
    warnings: Sequence[str] = ()
    has_header: bool = True
    unnamed: pd.Series | None = None
    """The first column without a name, which is not in the frame."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The user's `columns` that it had."""
    missing: Sequence[str] = ()
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)
    continued: tuple[int, Input] | None = None
    """The row from which on it comes from a second file, and that file."""

    def __len__(self) -> int:
        return len(self.frame)

    def has(self, *names: str) -> bool:
        return {name.casefold() for name in names} <= {name.casefold() for name in self.frame}

    def column(self, name: str) -> pd.Series:
        for present in self.frame:
            if present.casefold() == name.casefold():
                return self.frame[present]
        present = ", ".join([*self.frame][:SHOWN_COLUMNS])
        if not self.has_header:
            raise FaceparityError(
                f"{self.path} has no header, and no column {name!r} among those that it seems to "
                f"have: {present}. Add a header, or give each column's place, as in --columns "
                f"{name}=3 (`columns` in a config)."
            )
        raise FaceparityError(
            f"{self.path} has no column {name!r}; its header reads: {present}. Add it, or say "
            f"which it is with --columns ours=theirs, as in {name}=HEADER (`columns` in a config)."
        )

    def without(self, lines: Sequence[int] | pd.Index) -> Self:
        if not len(lines):
            return self
        frame = self.frame.drop(lines)
        for place, (_, column) in enumerate(frame.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                frame.isetitem(place, column.cat.remove_unused_categories())
        return replace(self, frame=frame)

    def refuse(self, name: str, wrong: Bools | pd.Series, problem: str) -> None:
        """Raise for the first wrong value in a column, if there is one."""
        rows = np.flatnonzero(wrong)
        if len(rows):
            more = f" ({len(rows):,} {self.unit}s in all)" if len(rows) > 1 else ""
            value = self.column(name).iloc[rows[0]]
            self.fail(rows[0], f"{name} {str(value)[:200]!r} {problem}{more}")

    def refuse_repeats(self, name: str, ids: pd.Series) -> None:
        self.refuse(name, ids.duplicated(), "is listed twice. Keep one row for it.")

    def fail(self, row: int, problem: str) -> NoReturn:
        path = self.continued[1] if self.continued and row >= self.continued[0] else self.path
        raise FaceparityError(f"{path}, {self.unit} {self.frame.index[row]}: {problem}")

    def is_missing(self, values: pd.Series) -> pd.Series:
        return values.str.strip().str.lower().isin([word.strip().lower() for word in self.missing])

    def coded(
        self,
        name: str,
        *,
        required: bool = True,
        tidy: Callable[[pd.Series], pd.Series] = lambda v: v,
    ) -> pd.Series:
        """A column as categories of text, missing where it is empty. Each distinct value is tidied
        once."""
        given = self.column(name).astype("category").cat
        values = pd.Series(given.categories)
        if pd.api.types.is_float_dtype(values) and (values % 1 == 0).all():
            values = values.astype(np.int64)
        values = values.astype("str").str.strip()
        if not values.str.isascii().all():
            values = values.str.normalize("NFC")
        codes, distinct = tidy(values).where(values != "").factorize()
        column = pd.Series(
            pd.Categorical.from_codes(np.r_[codes, -1].astype(np.int32)[given.codes], distinct)
        )
        if required:
            self.refuse(name, column.isna(), "is empty. Fill it in or remove the row.")
        return column

    def text(self, name: str, *, required: bool = True) -> pd.Series:
        return self.coded(name, required=required).astype("str")

    def people(self, name: str) -> pd.Series:
        return self.coded(name, tidy=plain_spaces)

    def image_names(self, name: str) -> pd.Series:
        return self.coded(
            name, tidy=lambda v: v.str.replace("\\", "/", regex=False).str.removeprefix("./")
        )

    def edges(self, attribute: str) -> Sequence[float]:
        found = (edges for name, edges in self.bins.items() if name.lower() == attribute.lower())
        return next(found, ())

    def groups(self, name: str, attribute: str | None = None) -> pd.Series:
        """The groups in a column, which holds the attribute of its name unless another is given."""
        if edges := self.edges(attribute or name):
            numbers = self.measurements(name)
            codes = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, side="right"))
            return pd.Series(pd.Categorical.from_codes(codes, band_names(edges)))
        values = self.coded(name, required=False, tidy=lambda v: v.mask(self.is_missing(v)))
        names = values.cat.categories
        clashing = names[names.map(spelling).duplicated(keep=False)]
        spellings = " and ".join(map(repr, clashing[:2]))
        self.refuse(name, values.isin(clashing), f"is spelt as both {spellings}. Use one spelling.")
        return values

    def labels(self, name: str) -> Bools:
        values = self.coded(name, tidy=lambda v: v.str.lower())
        problem = "is not a label. Use 1 and 0, 1 and -1, true and false, or genuine and impostor."
        self.refuse(name, ~values.isin(GENUINE + IMPOSTOR), problem)
        words = set(values.cat.categories)
        if words & {*MINUS_ONE} and words - {*MINUS_ONE, *GENUINE}:
            problem = "may mean unknown, as other impostors have another label. Use one for all."
            self.refuse(name, values.isin(MINUS_ONE), problem)
        return values.isin(GENUINE).to_numpy()

    def scores(self, name: str) -> Floats:
        """A missing word that is a number may be meant for an attribute, and stays a score."""
        words = pd.Series(self.missing, dtype="str")
        return self.numbers(name, words[pd.to_numeric(words, errors="coerce").isna()].tolist())

    def measurements(self, name: str) -> Floats:
        """Numbers, of which some may stand for unknown, as -1 often does."""
        numbers = self.numbers(name, self.missing)
        codes = pd.to_numeric(pd.Series(self.missing, dtype="str"), errors="coerce")
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    def numbers(self, name: str, missing: Sequence[str] = ()) -> Floats:
        """A column of numbers, NaN where it is empty or says so."""
        column = self.column(name)
        if pd.api.types.is_numeric_dtype(column):
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            self.refuse(name, np.isinf(numbers), "is not a finite number. Correct it.")
            return numbers
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        rows = column.cat.codes.to_numpy() if is_coded else np.arange(len(column))
        values = (
            pd.Series(column.cat.categories if is_coded else column.array).astype("str").str.strip()
        )
        values = values.str.replace("\N{MINUS SIGN}", "-", regex=False)
        values = values.where(~values.str.lower().isin([*NOT_A_NUMBER, *map(str.lower, missing)]))
        commas = values.str.contains(",", regex=False, na=False).to_numpy()
        if commas.any():
            grouped = values[commas].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all()
            if grouped or values.str.contains(".", regex=False, na=False).any():
                problem = "may hold a decimal comma or a thousands separator. Use decimal points."
                self.refuse(name, commas[rows], problem)
            values = values.str.replace(",", ".", regex=False)
        numeric = values.str.fullmatch(
            r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](-[0-9]+|\+?0*[0-9]{1,2}))?"
        )
        self.refuse(
            name,
            (values.notna() & ~numeric).to_numpy()[rows],
            "is not a finite number. Correct it, or if it means unknown, name it with --missing.",
        )
        return np.r_[pa.array(values).cast(pa.float64()).to_numpy(zero_copy_only=False), np.nan][
            rows
        ]

    def folds(self, may_be_empty: Callable[[Ints], bool] = lambda _: False) -> Ints:
        values = self.numbers("fold")
        empty = np.isnan(values)
        folds = self._as_whole("fold", np.where(empty, 0, values))
        folds[empty] = NO_FOLD
        if empty.any() and not may_be_empty(folds):
            problem = "is empty. Fill it in, or remove the column to have folds made."
            self.refuse("fold", empty, problem)
        return folds

    def whole_numbers(self, name: str) -> Ints:
        return self._as_whole(name, self.numbers(name))

    def _as_whole(self, name: str, values: Floats) -> Ints:
        whole = (values >= 0) & (values < 2**31) & (values == np.round(values))
        self.refuse(name, ~whole, "is not a whole number of 0 or more. Correct it.")
        return values.astype(np.int32)


# Where the table lies in a text file: its separator, its header, and the lines around it.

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


def left_out(path: Input, where: str, lines: dict[int, str]) -> list[str]:
    if not lines:
        return []
    text = lines[min(lines)].strip(SEPARATORS + "\n")[:80]
    more = f", and {len(lines) - 1:,} more" if len(lines) > 1 else ""
    return [f"{path}: left out {where}: line {min(lines)}, {text!r}{more}."]
