"""Finding a table in a text file or on a sheet, and reading its cells."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from faceparity.data import table_files
from faceparity.data.dataset import Input
from faceparity.data.table_files import WORKBOOKS, limit_rows, sheets_as_text
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS
from faceparity.storage import CODED_TEXT, GUARDED

MAX_NOTES = 50
START_LINES = 500

SEPARATORS = "\t;|, "
"""The earlier wins a tie. A space stands for any run of spaces and tabs."""
GENUINE = ("1", "1.0", "1,0", "+1", "true", "genuine", "same", "yes", "mated", "match", "target")
MINUS_ONE = ("-1", "-1.0", "-1,0", "\N{MINUS SIGN}1")
NON_MATED = ("non-mated", "nonmated", "non-match", "nonmatch", "non-target", "nontarget")
DIFFERENT = ("false", "no", "impostor", "imposter", "mismatch", "different")
IMPOSTOR = ("0", "0.0", "0,0", *DIFFERENT, *NON_MATED, *MINUS_ONE)
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|-?nan|-?inf", re.I)
DECIMAL_COMMA = re.compile(r"(?<![^\s;|])[-+\N{MINUS SIGN}]?\d+,\d+(e[-+]?\d+)?(?![^\s;|])", re.I)
PROSE = re.compile(
    r"[^\w./\\'-]|--|(\d+ )?[^\W\d_]+(:|,? )|(totals?|sum|mean|average|count|notes?|source|end)$",
    re.I,
)

Lines = dict[int, str]
"""The text of lines, by their numbers."""


@dataclass
class TextTable:
    """A table in a text file or on a sheet, and where it lies there."""

    path: Input
    separator: str
    names: list[str]
    """Without a header, the columns' places: 1, 2, 3."""
    has_header: bool
    lines_above: int
    """Those before the first row of data."""
    numbers: int
    """How many cells of a usual row are numbers."""
    sheet: str = ""
    """The text to read in place of a workbook."""
    warnings: list[str] = field(default_factory=list)
    """Of what the file holds besides the table."""

    def read(self, file: Path, required: Collection[str]) -> pd.DataFrame:
        """The rows by line. A row of data has a value in each `required` column that is there."""
        with tempfile.TemporaryDirectory() as folder:
            if self.sheet:
                file = Path(folder, "sheet")
                file.write_text(self.sheet, encoding="utf-8", newline="")
            if file.stat().st_size > table_files.MAX_ROWS:  # counting is quicker than reading
                with file.open(encoding="utf-8") as text:
                    blocks = iter(lambda: text.read(table_files.CHUNK_BYTES), "")
                    limit_rows(self.path, sum(b.count("\n") for b in blocks) - self.lines_above)
            if self.separator == " " or _has_space_before_quote(file):
                file = _without_padding(file, self.separator, Path(folder, "unpadded"))
            frame, odd_lines = self._read_csv(file)
        needed = [place for place, name in enumerate(self.names) if name.casefold() in required]
        return self._without_strays(frame, odd_lines, needed)

    def _read_csv(self, file: Path) -> tuple[pd.DataFrame, Lines]:
        """The rows by line, read in chunks as integer codes; and the lines of another width."""
        places = [str(place) for place in range(len(self.names))]
        skipped = self.lines_above
        odd_lines: Lines = {}
        unexplained: list[int] = []

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            odd_lines[row.number] = row.text
            if not (_is_blank(row.text) or _is_comment(row.text)):
                unexplained.append(row.number)
            return "error" if len(unexplained) > MAX_NOTES else "skip"

        rows = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=table_files.CHUNK_BYTES,
            skip_rows=skipped,
            column_names=places,
        )
        fields = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        )
        types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, CODED_TEXT))
        chunks, count = [], 0
        try:
            for chunk in pyarrow.csv.open_csv(file, rows, fields, types):
                chunks.append(chunk)
                count += len(chunk)
                limit_rows(self.path, count)  # the last line may have no end
        except pa.ArrowInvalid as error:
            if len(unexplained) > MAX_NOTES:
                raise self._ragged(unexplained[0], odd_lines) from error
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise
        if not count:
            return pd.DataFrame(columns=self.names, dtype="str"), odd_lines
        table = pa.Table.from_batches(chunks)
        frame = pd.DataFrame({place: _as_column(table[place]) for place in places})
        lines = pd.RangeIndex(count + len(odd_lines)) + skipped + 1
        frame.index = lines.drop(list(odd_lines)) if odd_lines else lines
        return frame.set_axis(self.names, axis=1), odd_lines

    def _without_strays(self, frame: pd.DataFrame, odd: Lines, needed: list[int]) -> pd.DataFrame:
        """Less the lines among and below the rows that are not data. Only blank ones go unsaid."""
        comments = {n: text for n, text in odd.items() if _is_comment(text) and "\n" not in text}
        blank = _lines_that_read(frame, [""] * frame.shape[1])
        headers = _lines_that_read(frame, self.names) if self.has_header else frame.index[:0]
        marked = frame[frame.iloc[:, 0].str.startswith("#").to_numpy(bool)]
        # A spreadsheet pads a comment to the table's width.
        remarks = _lines_that_read(marked.iloc[:, 1:], [""] * (frame.shape[1] - 1))
        comments |= marked.iloc[:, 0].loc[remarks].to_dict()
        frame = without_lines(frame.drop(blank) if len(blank) else frame, headers.union(remarks))

        others = {n: text for n, text in odd.items() if n not in comments and not _is_blank(text)}
        notes = self._notes_below(frame, others, needed)
        if damaged := others.keys() - notes.keys():
            raise self._ragged(min(damaged), others)
        frame = without_lines(frame, [number for number in notes if number not in others])

        self.leave_out("as a comment", comments)
        self.leave_out("below the table", notes)
        self.leave_out("as a repeat of the header", dict.fromkeys(headers, ", ".join(self.names)))
        kept = marked.index.difference([*remarks, *notes, *headers])
        if 0 < len(kept) < len(frame) / 2:
            self.warnings.append(
                f"{self.path}: line {kept[0]} starts with # but is a whole row, so it counts as "
                f"data ({len(kept):,} in all). Remove such lines if they are comments."
            )
        return frame

    def _notes_below(self, frame: pd.DataFrame, odd_lines: Lines, needed: list[int]) -> Lines:
        """Remarks and totals after the last row. A line that could serve as a row is none."""
        lines: dict[int, list[str]] = {}
        for last_row, *cells in reversed(list(frame.tail(MAX_NOTES).itertuples(name=None))):
            cells = [cell.strip() for cell in cells]
            if all(cells[place] for place in needed):
                break
            lines[last_row] = cells
        else:
            return {}
        for number, text in odd_lines.items():
            if number > last_row:
                lines[number] = [text] if "\n" in text else _split(text, self.separator)
        return {
            number: " ".join(lines[number])
            for place, number in enumerate(sorted(lines), 1)
            if self._is_note(lines[number], stands_apart=number > last_row + place)
        }

    def _is_note(self, cells: Sequence[str], *, stands_apart: bool) -> bool:
        """Whether a line below the last whole row is a remark or a total, and not a damaged row."""
        filled = [cell for cell in cells if cell]
        if any("\n" in cell for cell in filled):  # an open quote has swallowed rows
            return False
        is_sparse = len(filled) <= max(1, len(self.names) / 2)
        opening = " ".join(filled) if self.separator == " " else filled[0]
        is_wordy = bool(PROSE.match(opening))
        if is_sparse or not NUMBER.fullmatch(filled[-1]):
            return stands_apart or is_wordy
        return stands_apart and is_wordy

    def leave_out(self, how: str, lines: Lines) -> None:
        if lines:
            text = lines[min(lines)].strip(SEPARATORS + "\n")[:80]
            more = f", and {len(lines) - 1:,} more" if len(lines) > 1 else ""
            self.warnings.append(f"{self.path}: left out {how}: line {min(lines)}, {text!r}{more}.")

    def _ragged(self, number: int, lines: Lines) -> FaceparityError:
        fields = len(_split(lines[number].partition("\n")[0], self.separator))
        model = f"the header on line {self.lines_above}" if self.has_header else "the first row"
        remedy = "Complete or remove it"
        if self.has_header and (number, fields) == (self.lines_above + 1, len(self.names) + 1):
            remedy = "If the header lacks its first column, as R writes it, add a name for that"
        return FaceparityError(
            f"{self.path}, line {number}: {fields} fields, but {model} has {len(self.names)}. "
            f"{remedy}, and quote values that hold the separator {self.separator!r}."
        )


def find_table(path: Input, file: Path, known: Collection[str]) -> TextTable:
    """The table in a text file, or on the one sheet that has the `known` lower-case headers."""
    if file.suffix.lower() not in WORKBOOKS:
        with file.open(encoding="utf-8-sig") as text:
            lines = text.read(2**20).split("\n")
            if text.read(1) and len(lines) > 1:
                lines.pop()  # it is cut short
        return _table_in(path, lines, known, SEPARATORS)
    sheets = sheets_as_text(path, file)
    tables = {s: _table_in(path, sheets[s].split("\n", START_LINES), known, "\t") for s in sheets}
    named = {sheet: sum(n.casefold() in known for n in tables[sheet].names) for sheet in sheets}
    best, *others = sorted(sheets, key=lambda s: (named[s], len(sheets[s])), reverse=True)
    if others and 0 < named[best] == named[others[0]]:
        raise FaceparityError(
            f"{path}: the sheets {best!r} and {others[0]!r} could both be the table. Save the one "
            "that you mean as a file of its own, or put their rows on one sheet."
        )
    if others:
        unread = ", ".join(map(repr, others))
        tables[best].warnings.append(f"{path}: read the sheet {best!r}, and not {unread}.")
    return replace(tables[best], sheet=sheets[best])


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]
    filled: list[str]
    known: int
    """How many of the cells are known names of columns."""


def _table_in(path: Input, lines: list[str], known: Collection[str], separators: str) -> TextTable:
    """From the lines at the start of a file, under the separator that shows the most known names
    in a header, or else makes the most lines alike."""
    texts = {n: text for n, text in enumerate(lines[:START_LINES], 1) if not _is_blank(text)}
    if texts and (declared := re.match(r'"?sep=(.)', texts[min(texts)], re.I)):
        separators = declared[1]
        del texts[min(texts)]
    if not texts:
        raise FaceparityError(f"{path} is empty.")
    choices = [_table_under(separator, path, texts, known) for separator in separators]
    return max(choices, key=lambda choice: choice[0])[1]


def _table_under(
    separator: str, path: Input, texts: Lines, known: Collection[str]
) -> tuple[tuple[int, int], TextTable]:
    """How well a separator fits, and the table that it gives. The header is the line with the most
    known names. Without one, the table starts at the first full line."""
    lines = []
    for number, text in texts.items():
        cells = _split(text.lstrip("# "), separator)
        filled = [cell for cell in cells if cell]
        lines.append(_Line(number, text, cells, filled, _known_names(cells, known)))
    rows = [line for line in lines if not _is_comment(line.text)] or lines
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda n: (widths[n], n))
    usual = [row for row in rows if len(row.cells) == width]
    half_full = max(len(row.filled) for row in usual) / 2

    def may_head(line: _Line) -> bool:
        if not line.known or len(line.cells) == 1 < width:
            return False
        if line.text.startswith("# "):  # a remark may mention a column
            return len(line.cells) == width and line.known >= min(2, width)
        fits = len(line.cells) in (width, width - 1) and len(line.filled) > half_full
        return fits or (line.known >= 2 and separator != " ")

    header = max(
        filter(may_head, lines),
        key=lambda line: (line.known, not _is_comment(line.text), len(line.filled)),
        default=None,
    )
    first = header or next((row for row in usual if len(row.filled) > half_full), usual[0])
    has_header = header is not None or not _is_data(first.filled)
    if has_header:
        names = _aligned(first.cells, [row.cells for row in usual if row.number > first.number])
    else:
        names = [str(place + 1) for place in range(len(first.cells))]
    # Above a header, a line of a cell or two is a title. Any other could be data.
    doubtful = {
        line.number: line.text
        for line in lines
        if line.number < first.number and not _is_comment(line.text)
        if not has_header or (2 * len(line.filled) > len(names) and _is_data(line.filled))
    }
    names = [re.sub(GUARDED, r"\1", name) for name in names]
    lines_above = first.number if has_header else first.number - 1
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in usual[-1].filled)
    table = TextTable(path, separator, names, has_header, lines_above, numbers)
    table.leave_out("above the table", doubtful)

    only_decimals = all("," not in DECIMAL_COMMA.sub("", row.text) for row in usual)
    alike = 0 if width == 1 or (separator == "," and only_decimals) else len(usual)
    return (header.known if header else 0, alike), table


def _is_blank(line: str) -> bool:
    return not line.strip(SEPARATORS + '"\r\n')


def _is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith("#")


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip().replace("\t", " ")
    if separator not in line:
        return [line.strip().strip('"')]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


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


def _aligned(names: list[str], rows: list[list[str]]) -> list[str]:
    """A header may lack the rows' last separator, or have its own. R's lacks the rows' numbers."""
    extra = len(rows[0]) - len(names) if rows else 0
    if extra < 0 and not any(names[extra:]):
        return names[:extra]
    if extra == 1 and not any(row[-1] for row in rows):
        return [*names, ""]
    counted = [str(number) for number in range(len(rows) + 1)]
    if extra == 1 and len(rows) > 2 and [row[0] for row in rows] in (counted[:-1], counted[1:]):
        return ["", *names]
    return names


def _has_space_before_quote(file: Path) -> bool:
    with file.open("rb") as raw:
        blocks = iter(lambda: raw.read(2**20) + raw.readline(2**20), b"")
        return any(b'"' in block and b' "' in block for block in blocks)


def _without_padding(file: Path, separator: str, target: Path) -> Path:
    """A copy for the reader, which takes no runs of separators and no space before a quote."""
    size = table_files.CHUNK_BYTES
    before_quote = re.compile(f'([\n{re.escape(separator)}]) +"')
    with file.open(encoding="utf-8-sig") as text, target.open("wb") as copy:
        while block := text.read(size) + text.readline(size):
            block = f"\n{block}\n"
            block = _single_spaced(block) if separator == " " else before_quote.sub(r'\1"', block)
            copy.write(block[1:-1].encode())
    return target


def _single_spaced(text: str) -> str:
    parts = text.split('"')
    for place in range(0, len(parts), 2):  # those outside quotes
        part = parts[place].replace("\t", " ")
        while "  " in part:
            part = part.replace("  ", " ")
        parts[place] = part.replace("\n ", "\n").replace(" \n", "\n")
    return '"'.join(parts)


def _as_column(coded: pa.ChunkedArray) -> pd.Series:
    """Categories, unless the values hardly repeat, as scores do not. An apostrophe that keeps a
    spreadsheet from running text as a formula is taken off."""
    if any(pc.any(pc.starts_with(chunk.dictionary, "'")).as_py() for chunk in coded.chunks):
        texts = pc.replace_substring_regex(coded.cast(pa.string()), GUARDED, r"\1")
        coded = texts.dictionary_encode()
    if 2 * sum(len(chunk.dictionary) for chunk in coded.chunks) > len(coded):
        return coded.cast(pa.large_string()).to_pandas()
    whole = coded.unify_dictionaries().combine_chunks()
    codes, values = whole.indices.to_numpy(), whole.dictionary.to_pandas()
    return pd.Series(pd.Categorical.from_codes(codes, values, validate=False))


def without_lines(frame: pd.DataFrame, lines: Sequence[int] | pd.Index) -> pd.DataFrame:
    """Less these rows, and the categories that only they had."""
    if not len(lines):
        return frame
    frame = frame.drop(lines)
    for place, (_, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            frame.isetitem(place, column.cat.remove_unused_categories())
    return frame


def _lines_that_read(frame: pd.DataFrame, cells: list[str]) -> pd.Index:
    """The lines that hold just these cells."""
    for place, cell in enumerate(cells):
        if not len(frame):
            break
        column = frame.iloc[:, place]
        if isinstance(column.dtype, pd.CategoricalDtype):
            same = np.asarray(column.cat.categories.str.strip() == cell)[column.cat.codes]
        else:
            same = (column.str.strip() == cell).to_numpy(bool)
        frame = frame[same]
    return frame.index
