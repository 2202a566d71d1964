"""From a user's file to a frame of cells: limits, compression, and each format but text.

Throughout, `path` is what messages name, and `file` is what is read, which may be a copy.
"""

import bz2
import csv
import gzip
import json
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from python_calamine import CalamineError

from faceparity.data.dataset import InMemory, Input
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS

MAX_ROWS = 100_000_000
MAX_BYTES = 16 * 2**30
ANY_FILE_UNPACKS_TO = 2**30
MAX_EXPANSION = 100
"""Real tables shrink far less, and unpacking all of MAX_BYTES to refuse one would take minutes."""
MAX_WORKBOOK_BYTES = 2**30
MAX_JSON_BYTES = 2**28
MAX_CELLS = 25_000_000
CHUNK_BYTES = 2**24

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DAMAGED = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
NUMPY_ENDINGS = (".npy", ".npz")
JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
UNREAD = {".mat": "a MATLAB", ".h5": "an HDF5", ".hdf5": "an HDF5", ".rds": "an R"}
UNREAD |= {".pkl": "a pickle", ".pickle": "a pickle", ".pt": "a torch", ".feather": "a Feather"}
FILLED_CELL = re.compile(rb' r="([A-Z]+)([0-9]+)"[^>/]*>')

Arrays = dict[str, NDArray[Any]]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a huge file, and turn a failure to read one into a message."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FaceparityError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Split it.")
        yield
    except (*DAMAGED, UnicodeError, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise FaceparityError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        raise FaceparityError(f"{path} cannot be read: {error}") from error


def limit_rows(path: Input, rows: int) -> None:
    if rows > MAX_ROWS:
        raise FaceparityError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a sample.")


def limit_unpacked(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise FaceparityError(f"{path} unpacks to over the limit of {MAX_BYTES >> 30} GiB.")
    if size > max(ANY_FILE_UNPACKS_TO, MAX_EXPANSION * path.stat().st_size):
        raise FaceparityError(
            f"{path} unpacks to over the limit of {MAX_EXPANSION} times its size. If you trust "
            "it, unpack it yourself."
        )


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


@contextmanager
def opened(path: Input) -> Iterator[pa.Table | Path]:
    """The content of a data frame, or of Parquet or JSON; or else the file, unpacked."""
    if isinstance(path, InMemory):
        yield _from_memory(path)
        return
    with unpacked(path) as file:
        ending = file.suffix.lower()
        if ending in UNREAD:
            raise FaceparityError(
                f"{path} is {UNREAD[ending]} file, which is not read. Save it as CSV, with a row "
                "for each pair or image."
            )
        if ending in JSON_ENDINGS:
            yield _from_memory(InMemory(_read_json(path, file), path.name, str(path)))
        else:
            yield _read_parquet(path, file) if is_parquet(file) else file


def _from_memory(table: InMemory) -> pa.Table:
    limit_rows(table, len(table.content))
    return pa.Table.from_pandas(table.content, preserve_index=False).replace_schema_metadata()


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary copy of what is compressed in it."""
    with reading(path):
        if path.suffix.lower() not in (*COMPRESSED, ".zip"):
            yield path
            return
        name, packed = _open_compressed(path)
        with packed, tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "table" + PurePosixPath(name).suffix[:9])
            with file.open("wb") as copy:
                while block := packed.read(CHUNK_BYTES):
                    limit_unpacked(path, copy.tell() + len(block))
                    copy.write(block)
            yield file


def _open_compressed(path: Path) -> tuple[str, IO[bytes]]:
    """The name and the content of the one file in it."""
    if path.stem.lower().endswith(".tar"):
        raise FaceparityError(f"{path} is a tar archive. Unpack it, and name the table in it.")
    if path.suffix.lower() in COMPRESSED:
        return path.stem, COMPRESSED[path.suffix.lower()](path)
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir()]
        members = [m for m in members if not PurePosixPath(m.filename).name.startswith(".")]
        if len(members) != 1:
            raise FaceparityError(
                f"{path} holds {len(members)} files, not one. Unpack it, and name the table in it."
            )
        limit_unpacked(path, members[0].file_size)
        try:
            return members[0].filename, archive.open(members[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise FaceparityError(f"{path} cannot be opened. Unpack it yourself.") from error


def _read_parquet(path: Path, file: Path) -> pa.Table:
    limit_rows(path, pq.read_metadata(file).num_rows)
    texts = [f.name for f in pq.read_schema(file) if f.type in (pa.string(), pa.large_string())]
    with pq.ParquetFile(file, read_dictionary=texts) as parquet:
        return parquet.read(use_threads=False).replace_schema_metadata()


def _read_json(path: Path, file: Path) -> pd.DataFrame:
    """A list of records or of scores, a record on each line, or a list under each column's name;
    or a vector under each image's."""
    if file.stat().st_size > MAX_JSON_BYTES:
        raise FaceparityError(
            f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB for JSON. Save it as CSV."
        )
    text = file.read_text(encoding="utf-8-sig").strip()
    try:
        content, end = json.JSONDecoder().raw_decode(text)
        if end < len(text):
            content = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise FaceparityError(f"{path} is neither JSON nor JSON Lines: {error}.") from error
    if isinstance(content, dict) and len(content) == 1:  # such as {"results": [...]}
        (content,) = content.values()
    if isinstance(content, dict) and all(key.lower().endswith(IMAGE_ENDINGS) for key in content):
        content = {"image": list(content), "embedding": list(content.values())}
    # As objects, since a gap would turn a column of long ids into rounded floats.
    with suppress(ValueError, TypeError):
        frame = pd.DataFrame(content, dtype=object)
        if not isinstance(frame.columns, pd.RangeIndex):
            return frame
        if frame.shape[1] == 1:
            return frame.set_axis(["score"], axis=1)
    raise FaceparityError(
        f'{path} is JSON, but no table. Give a list of records, such as {{"id1": "a", "id2": "b", '
        '"score": 0.5}, or one record on each line.'
    )


def load_arrays(path: Path, file: Path) -> Arrays:
    """Nothing in the file is unpickled."""
    try:
        if file.suffix.lower() == ".npy":
            loaded = np.load(file, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            loaded.close()
        with zipfile.ZipFile(file) as archive:
            limit_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with np.load(file, allow_pickle=False) as loaded:
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (ValueError, MemoryError) as error:
        if not re.search("Object arrays|Python objects", str(error)):
            raise FaceparityError(f"{path} is damaged, or is not NumPy's own format.") from error
        raise FaceparityError(
            f"{path} holds Python objects, which could run code. Save arrays of numbers, and any "
            "names as np.array(names, dtype=str)."
        ) from error


def array_table(path: Input, arrays: Arrays) -> pa.Table:
    """A column for each array or field. A lone list of numbers is the scores."""
    first: NDArray[Any] = next(iter(arrays.values()), np.empty(0))
    if len(arrays) == 1:
        fields = first.dtype.names
        arrays = {name: first[name] for name in fields} if fields else {"score": first}
    if any(
        array.size != first.size or array.squeeze().ndim > 1 or array.dtype.kind not in "biufUS"
        for array in arrays.values()
    ):
        raise no_list_of_pairs(path, shapes_of(arrays))
    limit_rows(path, first.size)
    # Arrow takes only the machine's own byte order.
    return pa.table({k: a.ravel().astype(a.dtype.newbyteorder("=")) for k, a in arrays.items()})


def no_list_of_pairs(path: Input, content: str) -> FaceparityError:
    return FaceparityError(
        f"{path} holds {content}, not a list. Give each pair a row with `id1`, `id2` and `score`; "
        "or give one column of genuine scores, and the impostors' with --impostors."
    )


def shapes_of(arrays: Arrays) -> str:
    shapes = [f"{key!r} of shape {array.shape}" for key, array in arrays.items()]
    return " and ".join(shapes[:5]) or "nothing"


def sheets_as_text(path: Input, file: Path) -> dict[str, str]:
    """Each sheet that is not empty, with a line for each row and tabs between the cells."""
    if zipfile.is_zipfile(file):
        _limit_workbook(path, file)
    try:
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise FaceparityError(
            f"{path} cannot be read as a workbook: {error}. Save it again, with no password."
        ) from error
    texts = {}
    for name, sheet in sheets.items():
        cells = sheet.astype("str").replace(r"[\r\n]+", " ", regex=True)
        text = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
        if text.strip('\t\n "'):
            texts[name] = text
    if not texts:
        raise FaceparityError(f"{path} is empty.")
    return texts


def _limit_workbook(path: Input, file: Path) -> None:
    """The reader makes room for every cell up to the furthest one that is filled."""
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise FaceparityError(
                f"{path} unpacks to over the limit of {MAX_WORKBOOK_BYTES >> 30} GiB for a "
                "workbook. Save it as CSV."
            )
        cells = 0
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            height = width = 0
            with archive.open(name) as part:
                while block := part.read(2**22):
                    if filled := FILLED_CELL.findall(block):
                        height = max(height, int(filled[-1][1]))
                        width = max(width, *map(_column_number, {column for column, _ in filled}))
                    if cells + height * width > MAX_CELLS:
                        raise FaceparityError(
                            f"{path} is over the limit of {MAX_CELLS:,} cells. Remove stray cells "
                            "far from the table, or save it as CSV."
                        )
            cells += height * width


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
