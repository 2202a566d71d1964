"""From a user's file to its cells or arrays: limits, compression, and each format but text.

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
from pathlib import Path
from typing import IO, Any, TypeAlias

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
UNREAD = {".mat": "a MATLAB", ".h5": "an HDF5", ".hdf5": "an HDF5", ".rds": "an R"}
UNREAD |= {".pkl": "a pickle", ".pickle": "a pickle", ".pt": "a torch", ".feather": "a Feather"}
FILLED_CELL = re.compile(rb' r="([A-Z]+)([0-9]+)"[^>/]*>')
AS_CSV = "Save it as CSV, with a row for each pair or image."

Arrays = dict[str, NDArray[Any]]
Content: TypeAlias = pa.Table | Arrays | Path
"""The cells of a data frame, Parquet or JSON; NumPy's arrays; or a file of text or sheets."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a huge file, and turn a failure to read one into a message."""
    try:
        _limit(path, path.stat().st_size, MAX_BYTES, f"{MAX_BYTES >> 30} GiB. Split it.")
        yield
    except (*DAMAGED, UnicodeError, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise FaceparityError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        raise FaceparityError(f"{path} cannot be read: {error}") from error


def _limit(path: Input, amount: int, most: int, explanation: str) -> None:
    if amount > most:
        raise FaceparityError(f"{path} is over the limit of {explanation}")


def limit_rows(path: Input, rows: int) -> None:
    _limit(path, rows, MAX_ROWS, f"{MAX_ROWS:,} rows. Use a sample.")


def _limit_unpacked(path: Path, size: int) -> None:
    _limit(path, size, MAX_BYTES, f"{MAX_BYTES >> 30} GiB when unpacked.")
    most = max(ANY_FILE_UNPACKS_TO, MAX_EXPANSION * path.stat().st_size)
    remedy = "If you trust it, unpack it yourself."
    _limit(path, size, most, f"{MAX_EXPANSION} times its size when unpacked. {remedy}")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


@contextmanager
def opened(path: Input) -> Iterator[Content]:
    if isinstance(path, InMemory):
        yield _from_memory(path)
        return
    with reading(path), tempfile.TemporaryDirectory() as folder:
        is_packed = path.suffix.lower() in (*COMPRESSED, ".zip")
        file = _unpack(path, Path(folder)) if is_packed else path
        ending = file.suffix.lower()
        if ending in UNREAD:
            raise FaceparityError(f"{path} is {UNREAD[ending]} file, which is not read. {AS_CSV}")
        if ending in (".json", ".jsonl", ".ndjson"):
            yield _from_memory(InMemory(_read_json(path, file), path.name, str(path)))
        elif ending in (".npy", ".npz"):
            yield _read_arrays(path, file)
        else:
            yield _read_parquet(path, file) if is_parquet(file) else file


def _from_memory(table: InMemory) -> Content:
    if isinstance(table.content, np.ndarray):
        return {"array": table.content}
    limit_rows(table, len(table.content))
    return pa.Table.from_pandas(table.content, preserve_index=False).replace_schema_metadata()


def _unpack(path: Path, folder: Path) -> Path:
    """A copy of the one file that is compressed in it."""
    if path.stem.lower().endswith(".tar"):
        raise FaceparityError(f"{path} is a tar archive. Unpack it, and name the table in it.")
    opener = COMPRESSED.get(path.suffix.lower())
    name, packed = (path.stem, opener(path)) if opener else _only_member(path)
    file = folder / ("table" + Path(name).suffix[:9])
    with packed, file.open("wb") as copy:
        while block := packed.read(CHUNK_BYTES):
            _limit_unpacked(path, copy.tell() + len(block))
            copy.write(block)
    return file


def _only_member(path: Path) -> tuple[str, IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", n)]
        if len(names) != 1:
            raise FaceparityError(f"{path} holds {len(names)} files, not one. Unpack the table.")
        _limit_unpacked(path, archive.getinfo(names[0]).file_size)
        try:
            return names[0], archive.open(names[0])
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
    size = file.stat().st_size
    _limit(path, size, MAX_JSON_BYTES, f"{MAX_JSON_BYTES >> 20} MiB for JSON. Save it as CSV.")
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
        is_named = not isinstance(frame.columns, pd.RangeIndex)
        return frame if is_named else frame.set_axis(["score"], axis=1)
    example = '{"id1": "a", "id2": "b", "score": 0.5}'
    raise FaceparityError(f"{path} is JSON, but no table. Give a list of records like {example}.")


def _read_arrays(path: Path, file: Path) -> Arrays:
    """Nothing in the file is unpickled."""
    try:
        loaded = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"array": loaded}
        with loaded:
            _limit_unpacked(path, sum(member.file_size for member in loaded.zip.infolist()))
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (ValueError, MemoryError) as error:
        if not re.search("Object arrays|Python objects", str(error)):
            raise FaceparityError(f"{path} is damaged, or is not NumPy's own format.") from error
        problem = f"{path} holds Python objects, which could run code"
        remedy = "Save arrays of numbers, and any names as np.array(names, dtype=str)."
        raise FaceparityError(f"{problem}. {remedy}") from error


def array_table(path: Input, arrays: Arrays) -> pa.Table:
    """A column for each array or field. A lone list of numbers is the scores."""
    first: NDArray[Any] = next(iter(arrays.values()), np.empty(0))
    if len(arrays) == 1:
        fields = first.dtype.names
        arrays = {name: first[name] for name in fields} if fields else {"score": first}
    for array in arrays.values():
        if array.size != first.size or array.squeeze().ndim > 1 or array.dtype.kind not in "biufUS":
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
        with zipfile.ZipFile(file) as archive:
            _limit_workbook(path, archive)
    try:
        book = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        remedy = "Save it again, with no password."
        raise FaceparityError(f"{path} cannot be read as a workbook: {error}. {remedy}") from error
    texts = {}
    for name, sheet in book.items():
        cells = sheet.astype("str").replace(r"[\r\n]+", " ", regex=True)
        text = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
        if text.strip('\t\n "'):
            texts[name] = text
    if not texts:
        raise FaceparityError(f"{path} is empty.")
    return texts


def _limit_workbook(path: Input, archive: zipfile.ZipFile) -> None:
    """The reader makes room for every cell up to the furthest one that is filled."""
    size, most = sum(part.file_size for part in archive.infolist()), MAX_WORKBOOK_BYTES
    _limit(path, size, most, f"{most >> 30} GiB for a workbook when unpacked. Save it as CSV.")
    explanation = f"{MAX_CELLS:,} cells. Remove stray cells far from the table, or save it as CSV."
    cells = 0
    for name in (name for name in archive.namelist() if "worksheets/" in name):
        height = width = 0
        with archive.open(name) as part:
            while block := part.read(2**22):
                if filled := FILLED_CELL.findall(block):
                    height = max(height, int(filled[-1][1]))
                    width = max(width, *map(_column_number, {column for column, _ in filled}))
                _limit(path, cells + height * width, MAX_CELLS, explanation)
        cells += height * width


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
