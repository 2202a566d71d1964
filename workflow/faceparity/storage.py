"""The formats that results are stored in: Parquet, safetensors, and CSV for spreadsheets."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.files import atomic

METADATA_KEY = "faceparity"
"""Under it, a Parquet or safetensors file has JSON with its format's version and its notes."""
FORMAT_VERSION = 1
ROWS_AT_ONCE = 2**20
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
# Text that already looks guarded is guarded again, so that reading can always take one off.
FORMULA = re.compile(r"^('*[=+\-@\t\r])")
GUARDED = r"^'('*[=+\-@\t\r])"
"""Its group is the text as it was before `write_csv`."""

Table: TypeAlias = pd.DataFrame | pa.Table


def write_table(
    path: Path,
    table: Table | Iterator[Table],
    settings: Mapping[str, Any] | None = None,
    **notes: Any,
) -> None:
    """Write a Parquet file of the cache. A table too large to hold twice may come in parts."""
    parts = map(_as_arrow, table if isinstance(table, Iterator) else [table])
    first = next(parts)
    header = {"version": FORMAT_VERSION, "settings": settings or {}, "notes": notes}
    schema = first.schema.with_metadata({METADATA_KEY: json.dumps(header)})
    # Dictionaries of numbers cost more time than they save space.
    coded = [f.name for f in schema if not (pa.types.is_primitive(f.type) or f.type.num_fields)]
    with (
        atomic(path) as scratch,
        pq.ParquetWriter(scratch, schema, use_dictionary=coded, write_page_checksum=True) as file,
    ):
        for part in chain([first], parts):
            file.write_table(part)


def _as_arrow(table: Table) -> pa.Table:
    if isinstance(table, pd.DataFrame):
        return pa.Table.from_pandas(table, preserve_index=False)
    return table


def _refuse_newer(path: Path, header: Mapping[str, Any], version: int) -> None:
    if header["version"] > version:
        raise FaceparityError(f"{path} was written by a newer faceparity. Upgrade to it.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            header = json.loads(file.schema_arrow.metadata[METADATA_KEY.encode()])
            _refuse_newer(path, header, FORMAT_VERSION)
            yield file, header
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
        numbers = np.empty(file.metadata.num_rows)
    start = 0
    for batch in read_batches(path, [column]):
        numbers[start : start + len(batch)] = batch[column].to_numpy(zero_copy_only=False)
        start += len(batch)
    return numbers


def read_notes(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, header):
        return header["notes"]


def vector_column(vectors: Floats) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(vectors)), vectors.shape[1])


def column_vectors(column: pa.ChunkedArray) -> Floats:
    vectors = column.combine_chunks()
    return vectors.flatten().to_numpy().reshape(-1, vectors.type.list_size)


@dataclass(frozen=True)
class ArrayFormat:
    """A kind of safetensors file: named arrays, a header of JSON, and a checksum."""

    version: int
    complaint: str
    """The message for a file that cannot be read, with `{path}` and `{error}`."""
    checked_key: str | None = None
    """An entry of the header that the checksum covers too."""

    def write(self, path: Path, arrays: Mapping[str, np.ndarray], **header: Any) -> None:
        dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        header |= {"version": self.version, "crc32": self._checksum(dense, header)}
        with atomic(path) as scratch:
            # Not `save_file`, whose errors hide a full disk.
            scratch.write_bytes(safetensors.numpy.save(dense, {METADATA_KEY: json.dumps(header)}))

    def read(self, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The arrays and the header. The earliest files have no checksum."""
        with self.reading(path), safetensors.safe_open(path, "np") as file:
            header = json.loads(file.metadata()[METADATA_KEY])
            _refuse_newer(path, header, self.version)
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            if "crc32" in header and header["crc32"] != self._checksum(arrays, header):
                raise ValueError("its checksum differs")
        return arrays, header

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Turn whatever a damaged or foreign file makes its reader raise into the complaint."""
        foreign = (KeyError, TypeError, ValueError, AttributeError)
        try:
            yield
        except (OSError, safetensors.SafetensorError, *foreign) as error:
            raise FaceparityError(self.complaint.format(path=path, error=error)) from error

    def _checksum(self, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> int:
        total = zlib.crc32(json.dumps(header[self.checked_key]).encode()) if self.checked_key else 0
        for name in sorted(arrays):
            total = zlib.crc32(arrays[name].data, total)
        return total


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a CSV file that a spreadsheet opens without running anyone's text as a formula.

    Text that starts like one gets a leading apostrophe.
    """
    safe = table.infer_objects()  # a negative number is no formula, whatever its column's type
    for name, cells in safe.items():
        if cells.dtype.kind not in "biuf" and any(map(FORMULA.match, map(str, cells.unique()))):
            safe[name] = cells.astype("str").str.replace(FORMULA, r"'\1", regex=True)
    safe.columns = [FORMULA.sub(r"'\1", name) for name in safe]
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n")
