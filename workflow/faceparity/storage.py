"""The formats that results are stored in: Parquet, and CSV for spreadsheets."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.files import atomic

# Cached Parquet tables. Each carries its format version, and notes on its making.

FORMAT_VERSION = 1
METADATA_KEY = b"faceparity"
ROWS_AT_ONCE = 2**20
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

Table: TypeAlias = pd.DataFrame | pa.Table


def write_table(
    path: Path,
    table: Table | Iterator[Table],
    settings: Mapping[str, Any] | None = None,
    **notes: Any,
) -> None:
    """A table too large to hold twice may come as one or more parts."""
    given = table if isinstance(table, Iterator) else iter([table])
    parts = (
        pa.Table.from_pandas(part, preserve_index=False) if isinstance(part, pd.DataFrame) else part
        for part in given
    )
    first = next(parts)
    about = {"version": FORMAT_VERSION, "settings": settings or {}, "notes": notes}
    schema = first.schema.with_metadata({METADATA_KEY: json.dumps(about)})
    # Dictionaries of numbers cost more time than they save space.
    coded = [f.name for f in schema if not (pa.types.is_primitive(f.type) or f.type.num_fields)]
    with (
        atomic(path) as scratch,
        pq.ParquetWriter(scratch, schema, use_dictionary=coded, write_page_checksum=True) as file,
    ):
        for part in chain([first], parts):
            file.write_table(part)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            about = json.loads(file.schema_arrow.metadata[METADATA_KEY])
            if about["version"] > FORMAT_VERSION:
                raise FaceparityError(f"{path} was written by a newer faceparity. Upgrade to it.")
            yield file, about
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise FaceparityError(
            f"The cache file {path} is damaged ({error}). Delete it and run again."
        ) from error


def read_arrow(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with _opened(path) as (file, _):
        return file.read(columns, use_threads=False)


def read_table(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return read_arrow(path, columns).to_pandas()


def read_batches(path: Path, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    with _opened(path) as (file, _):
        yield from file.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)


def read_numbers(path: Path, column: str) -> Floats:
    """One column, without the second copy that a whole table would need."""
    with _opened(path) as (file, _):
        numbers, start = np.empty(file.metadata.num_rows), 0
    for batch in read_batches(path, [column]):
        numbers[start : start + len(batch)] = batch[column].to_numpy(zero_copy_only=False)
        start += len(batch)
    return numbers


def read_notes(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, about):
        return about["notes"]


def read_settings(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, about):
        return about["settings"]


def vector_column(vectors: Floats) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(vectors)), vectors.shape[1])


def column_vectors(column: pa.ChunkedArray) -> Floats:
    vectors = column.combine_chunks()
    return vectors.flatten().to_numpy().reshape(-1, vectors.type.list_size)


# CSV files that a spreadsheet opens without running anyone's text as a formula.

# Text that already looks guarded is guarded again, so that reading can always take one off.
FORMULA_START = r"^('*[=+\-@\t\r])"
GUARDED = r"^'('*[=+\-@\t\r])"
"""Its group is the text as it was before `write_csv`."""


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that starts like a formula gets a leading apostrophe."""
    safe = table.infer_objects()  # a negative number is no formula, whatever its column's type
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype("str").str.replace(FORMULA_START, r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(FORMULA_START, r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n")
