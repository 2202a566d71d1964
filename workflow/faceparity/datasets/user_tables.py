"""Users' CSV and Parquet files, with errors that name the file, the line and the value."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from faceparity.arrays import Bools, Floats, Ints
from faceparity.errors import FaceparityError

MAX_ROWS = 100_000_000
MAX_BYTES = 16 * 2**30
DELIMITERS = ",;\t|"
GENUINE = ("1", "1.0", "1,0", "true", "genuine", "same", "yes")
IMPOSTOR = ("0", "0.0", "0,0", "false", "impostor", "imposter", "different", "no")


@dataclass(frozen=True)
class UserTable:
    """Column names match in any case. The frame's index is the line, or row, in the file."""

    path: Path
    frame: pd.DataFrame
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.frame)

    def has(self, *names: str) -> bool:
        return {name.casefold() for name in names} <= {name.casefold() for name in self.frame}

    def column(self, name: str) -> pd.Series:
        for present in self.frame:
            if present.casefold() == name.casefold():
                return self.frame[present]
        raise FaceparityError(
            f"{self.path} has no column {name!r}; its header reads: {', '.join(self.frame)}. "
            "Add or rename the column, and keep the header on the first line."
        )

    def refuse(self, name: str, wrong: Bools | pd.Series, problem: str) -> None:
        """Raise for the first wrong value in a column, if there is one."""
        rows = np.flatnonzero(wrong)
        if len(rows):
            more = f" ({len(rows):,} {self.unit}s in all)" if len(rows) > 1 else ""
            value = self.column(name).iloc[rows[0]]
            self.fail(rows[0], f"{name} {str(value)[:200]!r} {problem}{more}")

    def fail(self, row: int, problem: str) -> NoReturn:
        raise FaceparityError(f"{self.path}, {self.unit} {self.frame.index[row]}: {problem}")

    def text(self, name: str, *, required: bool = True) -> pd.Series:
        """A column as text, missing where it is empty."""
        values = self.column(name)
        if pd.api.types.is_float_dtype(values) and (values.dropna() % 1 == 0).all():
            values = values.astype("Int64")
        values = values.astype("str").str.strip()
        if not values.str.isascii().fillna(True).all():
            values = values.str.normalize("NFC")
        values = values.where(values != "").reset_index(drop=True)
        if required:
            self.refuse(name, values.isna(), "is empty. Fill it in or remove the row.")
        return values

    def image_names(self, name: str) -> pd.Series:
        return self.text(name).str.replace("\\", "/", regex=False).str.removeprefix("./")

    def groups(self, name: str) -> pd.Series:
        values = self.text(name, required=False).astype("category")
        names = values.cat.categories
        clashing = names[names.str.casefold().duplicated(keep=False)]
        spellings = " and ".join(map(repr, clashing[:2]))
        self.refuse(name, values.isin(clashing), f"is spelt as both {spellings}. Use one spelling.")
        return values

    def labels(self, name: str) -> Bools:
        values = self.text(name).str.lower()
        problem = "is not a label. Use 1 or 0, true or false, or genuine or impostor."
        self.refuse(name, ~values.isin(GENUINE + IMPOSTOR), problem)
        return values.isin(GENUINE).to_numpy()

    def numbers(self, name: str) -> Floats:
        """A column of numbers, NaN where it is empty or says so."""
        if pd.api.types.is_numeric_dtype(self.column(name)):
            return self.column(name).to_numpy(np.float64, na_value=np.nan)
        values = self.text(name, required=False).str.replace("\N{MINUS SIGN}", "-", regex=False)
        values = values.where(~values.str.lower().isin(("nan", "na", "n/a", "#n/a", "null")))
        commas = values.str.contains(",", regex=False, na=False)
        if commas.any():
            grouped = values[commas].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all()
            if grouped or values.str.contains(".", regex=False, na=False).any():
                problem = "may hold a decimal comma or a thousands separator. Use decimal points."
                self.refuse(name, commas, problem)
            values = values.str.replace(",", ".", regex=False)
        numeric = values.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
        self.refuse(name, values.notna() & ~numeric, "is not a finite number. Correct it.")
        return pa.array(values).cast(pa.float64()).to_numpy(zero_copy_only=False)

    def whole_numbers(self, name: str) -> Ints:
        values = self.numbers(name)
        whole = (values >= 0) & (values < 2**31) & (values == np.round(values))
        self.refuse(name, ~whole, "is not a whole number of 0 or more. Correct it.")
        return values.astype(np.int32)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a huge file, and turn a failure to read one into a message."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FaceparityError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Split it.")
        yield
    except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise FaceparityError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        raise FaceparityError(f"{path} cannot be read: {error}") from error


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_parquet(path: Path) -> pa.Table:
    with reading(path), pq.ParquetFile(path) as file:
        _limit_rows(path, file.metadata.num_rows)
        return file.read(use_threads=False).replace_schema_metadata()


def read_user_table(path: Path) -> UserTable:
    if is_parquet(path):
        return from_arrow(path, read_parquet(path))
    with reading(path):
        return _checked(UserTable(path, _read_csv(path)))


def from_arrow(path: Path, table: pa.Table) -> UserTable:
    frame = table.to_pandas().set_axis(pd.RangeIndex(1, len(table) + 1))
    return _checked(UserTable(path, frame, "row"))


def _limit_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise FaceparityError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a sample.")


def _checked(table: UserTable) -> UserTable:
    names = table.frame.columns.astype("str").str.strip()
    # An index that pandas or R saved has no name of its own.
    frame = table.frame.set_axis(names, axis=1).loc[
        :, ~names.str.fullmatch(r"|Unnamed: \d+|__index_level_\d+__")
    ]
    repeated = frame.columns[frame.columns.str.casefold().duplicated()]
    if len(repeated):
        raise FaceparityError(f"{table.path} has two columns {repeated[0]!r}. Rename one.")
    if not len(frame):
        raise FaceparityError(f"{table.path} has no rows under its header.")
    return UserTable(table.path, frame, table.unit)


def _is_blank(line: str) -> bool:
    return not line.strip(DELIMITERS + ' "\r\n')


def _read_csv(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(iter(lambda: file.readline(2**20), ""), 1)
        header_line, header = next(((n, t) for n, t in lines if not _is_blank(t)), (0, ""))
    if not header:
        raise FaceparityError(f"{path} is empty.")
    delimiter = max(DELIMITERS, key=header.count)
    names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))
    places = [str(place) for place in range(len(names))]
    skipped: list[pyarrow.csv.InvalidRow] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip" if _is_blank(row.text) else "error"

    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=header_line, column_names=places),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if skipped and not _is_blank((row := skipped[-1]).text):
            raise FaceparityError(
                f"{path}, line {row.number}: {row.actual_columns} fields, but the header on line "
                f"{header_line} has {len(names)}. Remove any title above the header or note below "
                "the table, and quote values that hold the separator."
            ) from error
        if "Empty CSV" in str(error):
            return pd.DataFrame(columns=names)
        raise
    _limit_rows(path, len(table))
    frame = table.to_pandas().set_axis(names, axis=1)
    frame.index = pd.RangeIndex(header_line + 1, header_line + 1 + len(frame) + len(skipped)).drop(
        [row.number for row in skipped]
    )
    maybe_blank = frame[frame.iloc[:, 0].str.strip() == ""]
    blank = maybe_blank.apply(lambda column: column.str.strip() == "").all(axis=1)
    return frame.drop(maybe_blank.index[blank]) if len(maybe_blank) else frame
