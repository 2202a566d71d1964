"""Open users' CSV and Parquet files. Text is read in chunks, as integer codes."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.store.spreadsheet import GUARDED

MAX_ROWS = 100_000_000
MAX_BYTES = 16 * 2**30
DELIMITERS = ",;\t|"
CHUNK_BYTES = 2**24
CODED = pa.dictionary(pa.int32(), pa.string())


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
    with reading(path):
        _limit_rows(path, pq.read_metadata(path).num_rows)
        names = [
            field.name
            for field in pq.read_schema(path)
            if field.type in (pa.string(), pa.large_string())
        ]
        with pq.ParquetFile(path, read_dictionary=names) as file:
            return file.read(use_threads=False).replace_schema_metadata()


def read_user_table(path: Path) -> UserTable:
    if is_parquet(path):
        return from_arrow(path, read_parquet(path))
    with reading(path):
        return _checked(UserTable(path, _read_csv(path)))


def column_names(path: Path) -> list[str]:
    with reading(path):
        return [
            name.strip()
            for name in (pq.read_schema(path).names if is_parquet(path) else _header(path)[0])
        ]


def from_arrow(path: Path, table: pa.Table) -> UserTable:
    frame = table.to_pandas().set_axis(pd.RangeIndex(1, len(table) + 1))
    return _checked(UserTable(path, frame, "row"))


def _limit_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise FaceparityError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a sample.")


def _checked(table: UserTable) -> UserTable:
    names = table.frame.columns.astype("str").str.strip()
    # An index that pandas or R saved has no name of its own.
    unnamed = names.str.fullmatch(r"|Unnamed: \d+|__index_level_\d+__")
    frame = table.frame.set_axis(names, axis=1).loc[:, ~unnamed]
    repeated = frame.columns[frame.columns.str.casefold().duplicated()]
    if len(repeated):
        raise FaceparityError(f"{table.path} has two columns {repeated[0]!r}. Rename one.")
    if not len(frame):
        raise FaceparityError(f"{table.path} has no rows under its header.")
    return UserTable(table.path, frame, table.unit)


def _is_blank(line: str) -> bool:
    return not line.strip(DELIMITERS + ' "\r\n')


def _header(path: Path) -> tuple[list[str], str, int]:
    """The names on the first line that is not blank, their separator, and that line's number."""
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(iter(lambda: file.readline(2**20), ""), 1)
        number, header = next(((n, text) for n, text in lines if not _is_blank(text)), (0, ""))
    if not header:
        raise FaceparityError(f"{path} is empty.")
    delimiter = max(DELIMITERS, key=header.count)
    names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))
    return [re.sub(GUARDED, r"\1", name) for name in names], delimiter, number


def _read_csv(path: Path) -> pd.DataFrame:
    names, delimiter, header_line = _header(path)
    places = [str(place) for place in range(len(names))]
    skipped: list[pyarrow.csv.InvalidRow] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip" if _is_blank(row.text) else "error"

    if path.stat().st_size > MAX_ROWS:  # counting lines is far quicker than reading them
        with path.open(encoding="utf-8") as file:
            blocks = iter(lambda: file.read(CHUNK_BYTES), "")
            _limit_rows(path, sum(block.count("\n") for block in blocks) - header_line)
    chunks, count = [], 0
    try:
        for chunk in pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=CHUNK_BYTES,
                skip_rows=header_line,
                column_names=places,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, CODED)),
        ):
            chunks.append(chunk)
            _limit_rows(path, count := count + len(chunk))  # the last line may have no end
    except pa.ArrowInvalid as error:
        if skipped and not _is_blank((row := skipped[-1]).text):
            raise FaceparityError(
                f"{path}, line {row.number}: {row.actual_columns} fields, but the header on line "
                f"{header_line} has {len(names)}. Remove any title above the header or note below "
                "the table, and quote values that hold the separator."
            ) from error
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
    if not count:
        return pd.DataFrame(columns=names)
    table = pa.Table.from_batches(chunks)
    frame = pd.DataFrame(
        {place: _as_column(_unguarded(table[place])) for place in places}
    ).set_axis(names, axis=1)
    lines = pd.RangeIndex(header_line + 1, header_line + 1 + count + len(skipped))
    frame.index = lines.drop([row.number for row in skipped]) if skipped else lines
    blank = np.arange(count)
    for _, column in frame.items():
        if len(blank):
            blank = blank[(column.iloc[blank].str.strip() == "").to_numpy(bool)]
    return frame.drop(frame.index[blank]) if len(blank) else frame


def _unguarded(coded: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    if not any(pc.any(pc.starts_with(chunk.dictionary, "'")).as_py() for chunk in coded.chunks):
        return coded
    texts = pc.replace_substring_regex(coded.cast(pa.string()), GUARDED, r"\1")
    return texts.dictionary_encode()


def _as_column(coded: pa.ChunkedArray) -> pd.Series:
    """Categories, unless the values hardly repeat, as scores do not."""
    if 2 * sum(len(chunk.dictionary) for chunk in coded.chunks) > len(coded):
        return coded.cast(pa.large_string()).to_pandas()
    whole = coded.unify_dictionaries().combine_chunks()
    return pd.Series(
        pd.Categorical.from_codes(
            whole.indices.to_numpy(), whole.dictionary.to_pandas(), validate=False
        )
    )
