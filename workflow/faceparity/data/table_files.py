"""Open users' tables: text, workbooks and Parquet, compressed or not."""

import bz2
import csv
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from faceparity.arrays import Bools
from faceparity.data.dataset import Dataset, InMemory, Input, Source
from faceparity.data.user_tables import (
    Layout,
    UserTable,
    find_layout,
    is_blank,
    is_comment,
    is_note,
    left_out,
    split,
)
from faceparity.errors import FaceparityError
from faceparity.storage import CODED_TEXT, GUARDED

# Lines among and below a table's rows that are not data. Only blank ones go without a word.

MAX_NOTES = 50


def ragged(path: Input, number: int, text: str, layout: Layout) -> FaceparityError:
    model = f"the header on line {layout.lines_above}" if layout.has_header else "the first row"
    return FaceparityError(
        f"{path}, line {number}: {len(split(text.partition(chr(10))[0], layout.separator))} "
        f"fields, but {model} has {len(layout.names)}. Complete or remove the line, and put "
        f"values that hold the separator {layout.separator!r} between a pair of quotes."
    )


def without_strays(
    table: UserTable, odd_lines: dict[int, str], layout: Layout, required: Collection[str]
) -> UserTable:
    """`odd_lines` have another number of fields than the table, and are not among its rows."""
    frame, path = table.frame, table.path
    odd_lines = {number: text for number, text in odd_lines.items() if not is_blank(text)}
    comments = {number: text for number, text in odd_lines.items() if _is_remark(text)}
    blank = _rows_of(frame, [""] * frame.shape[1])
    headers = _rows_of(frame, layout.names) if layout.has_header else frame.index[:0]
    marked = frame[_where(frame.iloc[:, 0], lambda values: values.str.startswith("#"))]
    # A spreadsheet pads a comment to the table's width.
    remarks = _rows_of(marked.iloc[:, 1:], [""] * (frame.shape[1] - 1))
    comments |= marked.iloc[:, 0].loc[remarks].to_dict()
    if len(blank):
        table = replace(table, frame=frame.drop(blank))
    table = table.without(headers.union(remarks))

    others = {number: text for number, text in odd_lines.items() if number not in comments}
    notes = _notes_below(table.frame, others, layout, required)
    if damaged := others.keys() - notes.keys():
        raise ragged(path, min(damaged), others[min(damaged)], layout)
    table = table.without(table.frame.index.intersection(list(notes)) if notes else [])

    repeats = dict.fromkeys(headers, ", ".join(layout.names))
    warnings = left_out(path, "as a comment", comments) + left_out(path, "below the table", notes)
    warnings += left_out(path, "as a repeat of the header", repeats)
    kept = marked.index.difference([*remarks, *notes, *headers])
    if 0 < len(kept) < len(table) / 2:
        warnings.append(
            f"{path}: line {kept[0]} starts with # but is a whole row, so it counts as data "
            f"({len(kept):,} in all). Remove such lines if they are comments."
        )
    return replace(table, warnings=[*table.warnings, *warnings])


def _is_remark(text: str) -> bool:
    return is_comment(text) and "\n" not in text


def _where(column: pd.Series, test: Callable[[pd.Series], pd.Series]) -> Bools:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return test(pd.Series(column.cat.categories)).to_numpy(bool)[column.cat.codes]
    return test(column).to_numpy(bool)


def _rows_of(frame: pd.DataFrame, cells: list[str]) -> pd.Index:
    """The lines that hold just these cells."""
    rows: slice | np.ndarray = slice(None)
    lines = frame.index
    for place, cell in enumerate(cells):
        if len(lines):
            same = _where(frame.iloc[rows, place], lambda values: values.str.strip() == cell)  # noqa: B023
            rows = np.flatnonzero(same) if isinstance(rows, slice) else rows[same]
            lines = frame.index[rows]
    return lines


def _notes_below(
    frame: pd.DataFrame, odd_lines: dict[int, str], layout: Layout, required: Collection[str]
) -> dict[int, str]:
    """Only a line that could not be used as a row is ever taken for a note."""
    needed = [place for place, name in enumerate(layout.names) if name.casefold() in required]
    lines: dict[int, list[str]] = {}
    for number, *cells in reversed(list(frame.tail(MAX_NOTES).itertuples(name=None))):
        cells = [cell.strip() for cell in cells]
        if all(cells[place] for place in needed):
            break
        lines[number] = cells
    else:
        return {}
    last_row = number
    for number, text in odd_lines.items():
        if number > last_row:
            lines[number] = [text] if "\n" in text else split(text, layout.separator)
    notes, stands_apart = {}, False
    for place, number in enumerate(sorted(lines), 1):
        stands_apart = number > last_row + place
        if is_note(lines[number], layout, stands_apart=stands_apart):
            notes[number] = " ".join(lines[number])
    return notes


# A workbook's sheets, as text that is then read like any other table.

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED = 2**30
MAX_CELLS = 25_000_000
FILLED_CELL = re.compile(rb' r="([A-Z]+)([0-9]+)"[^>/]*>')


def sheets_as_text(path: Path, file: Path) -> dict[str, str]:
    """Each sheet that is not empty, with a line for each row and tabs between the cells."""
    from python_calamine import CalamineError

    if zipfile.is_zipfile(file):
        _limit_size(path, file)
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
        if cells.size:
            texts[name] = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    return texts


def _limit_size(path: Path, file: Path) -> None:
    """The reader makes room for every cell up to the furthest one that is filled."""
    remedy = "Remove stray cells far from the table, or save it as CSV."
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
            raise FaceparityError(
                f"{path} unpacks to over the limit of {MAX_UNPACKED >> 30} GiB for a workbook. "
                "Save it as CSV."
            )
        cells = 0
        for name in archive.namelist():
            if "worksheets/" not in name:
                continue
            height, width = 0, 0
            with archive.open(name) as part:
                for block in iter(lambda: part.read(2**22), b""):
                    if found := FILLED_CELL.findall(block):
                        height = max(height, int(found[-1][1]))
                        width = max(width, *map(_column_number, {column for column, _ in found}))
                    if cells + height * width > MAX_CELLS:
                        raise FaceparityError(
                            f"{path} is over the limit of {MAX_CELLS:,} cells. {remedy}"
                        )
            cells += height * width


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


# Open users' tables: text, workbooks and Parquet, compressed or not, within the limits.

MAX_ROWS = 100_000_000
MAX_BYTES = 16 * 2**30
ANY_FILE_UNPACKS_TO = 2**30
MAX_EXPANSION = 100
"""Real tables shrink far less, and unpacking all of MAX_BYTES to refuse one would take minutes."""
CHUNK_BYTES = 2**24
START_LINES = 500
COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DAMAGED = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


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


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary copy of what is compressed in it."""
    with reading(path):
        if path.suffix.lower() not in (*COMPRESSED, ".zip"):
            yield path
            return
        with tempfile.TemporaryDirectory() as folder, _compressed(path) as (name, packed):
            file = Path(folder, "table" + PurePosixPath(name).suffix[:9])
            with file.open("wb") as copy:
                for block in iter(lambda: packed.read(CHUNK_BYTES), b""):
                    limit_unpacked(path, copy.tell() + len(block))
                    copy.write(block)
            yield file


@contextmanager
def _compressed(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.stem.lower().endswith(".tar"):
        raise FaceparityError(f"{path} is a tar archive. Unpack it, and name the table in it.")
    if path.suffix.lower() in COMPRESSED:
        with COMPRESSED[path.suffix.lower()](path) as packed:
            yield path.stem, packed
        return
    with zipfile.ZipFile(path) as archive:
        files = [
            member
            for member in archive.infolist()
            if not (member.is_dir() or PurePosixPath(member.filename).name.startswith("."))
        ]
        if len(files) != 1:
            raise FaceparityError(
                f"{path} holds {len(files)} files, not one. Unpack it, and name the table in it."
            )
        limit_unpacked(path, files[0].file_size)
        try:
            packed = archive.open(files[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise FaceparityError(f"{path} cannot be opened. Unpack it yourself.") from error
        with packed:
            yield files[0].filename, packed


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_parquet(path: Path, file: Path) -> pa.Table:
    limit_rows(path, pq.read_metadata(file).num_rows)
    names = [
        field.name
        for field in pq.read_schema(file)
        if field.type in (pa.string(), pa.large_string())
    ]
    with pq.ParquetFile(file, read_dictionary=names) as opened:
        return opened.read(use_threads=False).replace_schema_metadata()


def in_arrow(table: InMemory) -> pa.Table:
    limit_rows(table, len(table.content))
    return pa.Table.from_pandas(table.content, preserve_index=False).replace_schema_metadata()


def read_user_table(
    path: Input, known: Collection[str] = (), required: Collection[str] = ()
) -> UserTable:
    """`known` are lower-case names that tell the header. A row of data has a value for each of the
    `required` columns that is there."""
    if isinstance(path, InMemory):
        return from_arrow(path, in_arrow(path))
    with unpacked(path) as file:
        return read_unpacked(path, file, known, required)


def read_unpacked(
    path: Path, file: Path, known: Collection[str], required: Collection[str]
) -> UserTable:
    if is_parquet(file):
        return from_arrow(path, read_parquet(path, file))
    with tempfile.TemporaryDirectory() as folder:
        file, layout = _as_text(path, file, known, Path(folder))
        if file.stat().st_size > MAX_ROWS:  # counting lines is far quicker than reading them
            limit_rows(path, _count_lines(file) - layout.lines_above)
        if layout.separator == " ":
            file = _single_spaced(file, Path(folder))
        frame, odd_lines = _read_csv(path, file, layout)
    table = UserTable(path, frame, warnings=layout.warnings, has_header=layout.has_header)
    return _checked(without_strays(table, odd_lines, layout, required))


def column_names(path: Input, known: Collection[str] = ()) -> list[str] | None:
    """None for a file without a header."""
    if isinstance(path, InMemory):
        return [name.strip() for name in pd.DataFrame(path.content)]
    with unpacked(path) as file, tempfile.TemporaryDirectory() as folder:
        if is_parquet(file):
            return [name.strip() for name in pq.read_schema(file).names]
        layout = _as_text(path, file, known, Path(folder))[1]
    return layout.names if layout.has_header else None


def from_arrow(path: Input, table: pa.Table) -> UserTable:
    frame = table.to_pandas().set_axis(pd.RangeIndex(1, len(table) + 1))
    return _checked(UserTable(path, frame, "row"))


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
    index = table.frame.iloc[:, unnamed.argmax()] if unnamed.any() else None
    return replace(table, frame=frame, unnamed=index)


def _as_text(path: Path, file: Path, known: Collection[str], folder: Path) -> tuple[Path, Layout]:
    """Of a workbook, the one sheet that has the known columns."""
    if file.suffix.lower() not in WORKBOOKS:
        with file.open(encoding="utf-8-sig") as text:
            lines = text.read(2**20).split("\n")
            if text.read(1) and len(lines) > 1:
                lines.pop()  # it is cut short
        return file, find_layout(path, lines[:START_LINES], known)
    sheets = {name: text for name, text in sheets_as_text(path, file).items() if not is_blank(text)}
    if not sheets:
        raise FaceparityError(f"{path} is empty.")
    layouts = {
        name: find_layout(path, text.split("\n", START_LINES)[:START_LINES], known, "\t")
        for name, text in sheets.items()
    }
    named = {sheet: sum(n.casefold() in known for n in layouts[sheet].names) for sheet in sheets}
    best, *others = sorted(sheets, key=lambda s: (named[s], len(sheets[s])), reverse=True)
    if others and 0 < named[best] == named[others[0]]:
        raise FaceparityError(
            f"{path}: the sheets {best!r} and {others[0]!r} could both be the table. Save the one "
            "that you mean as a file of its own, or put their rows on one sheet."
        )
    if others:
        unread = ", ".join(map(repr, others))
        layouts[best].warnings.append(f"{path}: read the sheet {best!r}, and not {unread}.")
    (folder / "sheet").write_text(sheets[best], encoding="utf-8", newline="")
    return folder / "sheet", layouts[best]


def _count_lines(file: Path) -> int:
    with file.open(encoding="utf-8") as text:
        return sum(block.count("\n") for block in iter(lambda: text.read(CHUNK_BYTES), ""))


def _single_spaced(file: Path, folder: Path) -> Path:
    """A copy with one space between fields, since the reader takes no runs of separators."""
    with file.open(encoding="utf-8-sig") as text, (folder / "spaced").open("wb") as copy:
        while block := text.read(CHUNK_BYTES) + text.readline(CHUNK_BYTES):
            parts = f"\n{block}\n".split('"')
            for place in range(0, len(parts), 2):  # those outside quotes
                part = parts[place].replace("\t", " ")
                while "  " in part:
                    part = part.replace("  ", " ")
                parts[place] = part.replace("\n ", "\n").replace(" \n", "\n")
            copy.write('"'.join(parts)[1:-1].encode())
    return folder / "spaced"


def _read_csv(path: Path, file: Path, layout: Layout) -> tuple[pd.DataFrame, dict[int, str]]:
    """The rows by line, read in chunks as integer codes; and the lines of another width."""
    places = [str(place) for place in range(len(layout.names))]
    odd_lines: dict[int, str] = {}
    unexplained: list[int] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        odd_lines[row.number] = row.text
        if not (is_blank(row.text) or is_comment(row.text)):
            unexplained.append(row.number)
        return "error" if len(unexplained) > MAX_NOTES else "skip"

    chunks, count = [], 0
    try:
        for chunk in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=CHUNK_BYTES,
                skip_rows=layout.lines_above,
                column_names=places,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, CODED_TEXT)),
        ):
            chunks.append(chunk)
            limit_rows(path, count := count + len(chunk))  # the last line may have no end
    except pa.ArrowInvalid as error:
        if len(unexplained) > MAX_NOTES:
            raise ragged(path, unexplained[0], odd_lines[unexplained[0]], layout) from error
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
    if not count:
        return pd.DataFrame(columns=layout.names, dtype="str"), odd_lines
    table = pa.Table.from_batches(chunks)
    frame = pd.DataFrame(
        {place: _as_column(_unguarded(table[place])) for place in places}
    ).set_axis(layout.names, axis=1)
    lines = pd.RangeIndex(count + len(odd_lines)) + layout.lines_above + 1
    frame.index = lines.drop(list(odd_lines)) if odd_lines else lines
    return frame, odd_lines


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


# The kinds of table that users bring, opened under our names for their columns.


@dataclass(frozen=True)
class Kind:
    required: tuple[str, ...]
    """Columns that it may lack, but that a row never leaves empty."""
    others: tuple[str, ...] = ()

    def mapped(self, columns: Mapping[str, str]) -> dict[str, str]:
        """Less those of ours that only another kind of table has."""
        foreign = {name for kind in KINDS for name in kind.required + kind.others}
        foreign -= {*self.required, *self.others}
        return {ours: theirs for ours, theirs in columns.items() if ours.casefold() not in foreign}

    def known_names(self, source: Source) -> set[str]:
        names = [*self.required, *self.others, *self.mapped(source.columns).values()]
        names += source.scores if self is PAIRS else source.plain_attributes or ()
        return {name.strip().casefold() for name in names if not name.isdigit()}

    def required_names(self, source: Source) -> set[str]:
        theirs = {ours.casefold(): name for ours, name in source.columns.items()}
        return {theirs.get(name, name).strip().casefold() for name in self.required}


PAIRS = Kind(
    (
        *("image1", "image2", "id1", "id2", "label", "fold"),
        *("p1", "p2", "bio_ref_subject_id", "probe_subject_id"),
    ),
    ("score",),
)
IMAGES = Kind(("image", "identity"))
EMBEDDINGS = Kind(("image",), ("embedding",))
KINDS = (PAIRS, IMAGES, EMBEDDINGS)


def open_table(path: Input, kind: Kind, source: Source) -> UserTable:
    table = read_user_table(path, kind.known_names(source), kind.required_names(source))
    return in_our_names(table, kind, source)


def in_our_names(table: UserTable, kind: Kind, source: Source) -> UserTable:
    """A column that already had one of the new names gives way."""
    found = {
        ours: theirs.strip()
        for ours, theirs in kind.mapped(source.columns).items()
        if table.has(theirs.strip())
    }
    frame = table.frame
    if found:
        replaced = {name.casefold() for name in (*found, *found.values())}
        columns: dict[str, pd.Series] = {}
        for name in frame:
            for ours, theirs in found.items():
                if theirs.casefold() == name.casefold():
                    columns[ours] = frame[name]
            if name.casefold() not in replaced:
                columns[name] = frame[name]
        frame = pd.DataFrame(columns, copy=False)
    return replace(table, frame=frame, renamed=found, missing=source.missing, bins=source.bins)


def noting(dataset: Dataset, tables: Sequence[UserTable | None]) -> Dataset:
    """The data set, with what was noticed in opening its tables."""
    opened = [table for table in tables if table is not None]
    return replace(
        dataset,
        warnings=[*dataset.warnings, *(warning for table in opened for warning in table.warnings)],
        renamed={*dataset.renamed, *(name for table in opened for name in table.renamed)},
    )
