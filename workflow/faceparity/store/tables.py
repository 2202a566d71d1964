"""Cached Parquet tables. Each carries its format version, its settings and notes on its making."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.store.atomic import atomic
from faceparity.store.job import Job

FORMAT_VERSION = 1
METADATA_KEY = b"faceparity"


def write_table(
    path: Path, table: pd.DataFrame | pa.Table, settings: Mapping[str, Any], **notes: Any
) -> None:
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    about = {"version": FORMAT_VERSION, "settings": settings, "notes": notes}
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps(about)})
    # Dictionaries of real numbers only cost time.
    coded = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
    with atomic(path) as scratch:
        pq.write_table(table, scratch, use_dictionary=coded, write_page_checksum=True)


def write_output(job: Job, name: str, table: pd.DataFrame | pa.Table, **notes: Any) -> None:
    write_table(job.outputs[name], table, job.settings, **notes)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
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
