"""Finding a table in a text file or on a sheet, and reading its cells."""

import csv
import io
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import multimode

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from faceparity.data import table_files
from faceparity.data.dataset import Input
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS
from faceparity.storage import CODED_TEXT, GUARDED

MAX_NOTES = 50
START_LINES, START_BYTES = 500, 2**20

SEPARATORS = "\t;|, "
"""The earlier wins a tie. A space stands for any run of spaces and tabs."""
GENUINE = ("1", "1.0", "1,0", "+1", "true", "genuine", "same", "yes", "mated", "match", "target")
MINUS_ONE = ("-1", "-1.0", "-1,0", "\N{MINUS SIGN}1")
NON_MATED = ("non-mated", "nonmated", "non-match", "nonmatch", "non-target", "nontarget")
DIFFERENT = ("false", "no", "impostor", "imposter", "mismatch", "different")
IMPOSTOR = ("0", "0.0", "0,0", *DIFFERENT, *NON_MATED, *MINUS_ONE)
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|-?nan|-?inf", re.I)
DECIMAL_COMMA = re.compile(r"(?<![^\s;|])[-+\N{MINUS SIGN}]?\d+,\d+(e[-+]?\d+)?(?![^\s;|])", re.I)
CAPTIONS = "totals?|sum|mean|average|count|notes?|source|end"
PROSE = re.compile(rf"[^\w./\\'-]|--|(\d+ )?[^\W\d_]+(:|,? )|({CAPTIONS})$", re.I)

Lines = dict[int, str]
"""The text of lines, by their numbers."""


@dataclass
class TextTable:
    """A table in a text file or in a sheet's text, and where it lies there."""

    path: Input
    content: Path | str
    separator: str
    names: list[str] = field(default_factory=list)
    """Without a header, the columns' places: 1, 2, 3."""
    has_header: bool = True
    lines_above: int = 0
    """Those before the first row of data."""
    numbers: int = 0
    """How many cells of a usual row are numbers."""
    warnings: list[str] = field(default_factory=list)
    """Of what the file holds besides the table."""

    def find_start(self, texts: Lines, known: Collection[str]) -> tuple[int, int]:
        """Start at the line with the most known names, or else at the first full one. Returns how
        well the separator fits: the number of those names, and of lines that are alike."""
        cells = {n: split_line(text.lstrip("# "), self.separator) for n, text in texts.items()}
        filled = {n: [*filter(None, cells[n])] for n in texts}
        rows = [n for n in texts if not _is_comment(texts[n])] or list(texts)
        width = max(multimode(len(cells[n]) for n in rows))
        usual = [n for n in rows if len(cells[n]) == width]
        half_full = max(len(filled[n]) for n in usual) / 2

        headers = []
        for n, text in texts.items():
            named, size = _known_names(cells[n], known), len(cells[n])
            fits = size in (width, width - 1) and len(filled[n]) > half_full
            fits |= named >= 2 and self.separator != " "
            if text.startswith("# "):  # a remark may mention a column
                fits = size == width and named >= min(2, width)
            if named and fits and size >= min(2, width):
                headers.append((named, not _is_comment(text), len(filled[n]), -n))
        full = next((n for n in usual if len(filled[n]) > half_full), usual[0])
        first = -max(headers)[-1] if headers else full

        self.has_header = bool(headers) or not _is_data(filled[first])
        self.lines_above = first if self.has_header else first - 1
        self.names = [str(place + 1) for place in range(width)]
        self.numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled[usual[-1]])
        above = [n for n in rows if n < first]
        if self.has_header:
            names = _aligned(cells[first], [cells[n] for n in usual if n > first])
            self.names = [re.sub(GUARDED, r"\1", name) for name in names]
            # A line of a cell or two is a title. Any other could be data.
            above = [n for n in above if 2 * len(filled[n]) > len(names) and _is_data(filled[n])]
        self._leave_out("above the table", {n: texts[n] for n in above})

        only_decimals = all("," not in DECIMAL_COMMA.sub("", texts[n]) for n in usual)
        alike = 0 if width == 1 or (self.separator == "," and only_decimals) else len(usual)
        return max(headers)[0] if headers else 0, alike

    def read(self, required: set[str]) -> pd.DataFrame:
        """The rows by line. A row of data has a value in each `required` column that is there."""
        rows, needs_copy = -self.lines_above, self.separator == " " or isinstance(self.content, str)
        for block in _blocks(self.content, START_BYTES):  # counting is quicker than reading
            rows += block.count("\n") + (not block.endswith("\n"))
            needs_copy |= '"' in block and ' "' in block
            table_files.limit_rows(self.path, rows)
        if rows <= 0:
            return pd.DataFrame()
        if not needs_copy:
            return self._without_strays(*self._read_csv(self.content), required)
        with tempfile.NamedTemporaryFile() as copy:
            for block in _blocks(self.content, table_files.CHUNK_BYTES):
                copy.write(_without_padding(block, self.separator).encode())
            copy.flush()
            return self._without_strays(*self._read_csv(copy.name), required)

    def _read_csv(self, file: Path | str) -> tuple[pd.DataFrame, Lines]:
        """The rows by line, read in chunks as integer codes; and the lines of another width."""
        odd: Lines = {}
        unexplained: Lines = {}

        def on_odd_row(row: arrow_csv.InvalidRow) -> str:
            odd[row.number] = row.text
            if not (_is_blank(row.text) or _is_comment(row.text)):
                unexplained[row.number] = row.text
            return "error" if len(unexplained) > MAX_NOTES else "skip"

        places = [str(place) for place in range(len(self.names))]
        rows = arrow_csv.ReadOptions(column_names=places, skip_rows=self.lines_above)
        rows.use_threads, rows.block_size = False, table_files.CHUNK_BYTES
        fields = arrow_csv.ParseOptions(delimiter=self.separator, invalid_row_handler=on_odd_row)
        fields.newlines_in_values, fields.ignore_empty_lines = True, False
        types = arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, CODED_TEXT))
        try:
            table = arrow_csv.open_csv(file, rows, fields, types).read_all()
        except pa.ArrowInvalid as error:
            if len(unexplained) > MAX_NOTES:
                raise self._ragged(*min(unexplained.items())) from error
            raise
        frame = pd.DataFrame({place: _as_column(table[place]) for place in places})
        lines = pd.RangeIndex(len(table) + len(odd)) + self.lines_above + 1
        frame.index = lines.drop(list(odd)) if odd else lines
        return frame.set_axis(self.names, axis=1), odd

    def _without_strays(self, frame: pd.DataFrame, odd: Lines, required: set[str]) -> pd.DataFrame:
        """Less the lines among and below the rows that are not data. Only blank ones go unsaid."""
        empty = [""] * len(self.names)
        headers = _lines_that_read(frame, self.names) if self.has_header else frame.index[:0]
        marked = frame[frame.iloc[:, 0].str.startswith("#").to_numpy(bool)]
        padded = _lines_that_read(marked.iloc[:, 1:], empty[1:])  # as a spreadsheet saves a comment
        comments = {n: text for n, text in odd.items() if _is_comment(text) and "\n" not in text}
        comments |= marked.iloc[:, 0].loc[padded].to_dict()
        frame = without_lines(frame, _lines_that_read(frame, empty).union(headers).union(padded))

        others = {n: text for n, text in odd.items() if n not in comments and not _is_blank(text)}
        notes = self._notes_below(frame, others, required)
        if damaged := others.keys() - notes.keys():
            raise self._ragged(min(damaged), others[min(damaged)])
        frame = without_lines(frame, [number for number in notes if number not in others])

        self._leave_out("as a comment", comments)
        self._leave_out("below the table", notes)
        self._leave_out("as a repeat of the header", dict.fromkeys(headers, ", ".join(self.names)))
        if 0 < len(kept := marked.index.difference([*padded, *notes, *headers])) < len(frame) / 2:
            found = f"line {kept[0]} starts with # but is a whole row, so it counts as data"
            remedy = "Remove such lines if they are comments."
            self.warnings.append(f"{self.path}: {found} ({len(kept):,} in all). {remedy}")
        return frame

    def _notes_below(self, frame: pd.DataFrame, odd: Lines, required: set[str]) -> Lines:
        """The remarks and totals after the last whole row. Any other line there is damaged."""
        tail = frame.tail(MAX_NOTES).astype(object).map(str.strip)
        whole = tail.loc[:, [name.casefold() in required for name in tail]].ne("").all(axis=1)
        if not whole.any():
            return {}
        last = whole[whole].index[-1]
        lines = {n: list(cells) for n, cells in tail.loc[last + 1 :].iterrows()}
        below = [number for number, text in odd.items() if number > last and "\n" not in text]
        lines |= {number: split_line(odd[number], self.separator) for number in below}
        notes = {}
        for expected, (number, cells) in enumerate(sorted(lines.items()), last + 1):
            filled = [cell for cell in cells if cell]
            is_wordy = PROSE.match(" ".join(filled) if self.separator == " " else filled[0])
            is_row_like = len(filled) > max(1, len(self.names) / 2) and NUMBER.fullmatch(filled[-1])
            signs = (number > expected, is_wordy)
            # A line break shows that an open quote has swallowed rows.
            if (all(signs) if is_row_like else any(signs)) and "\n" not in "".join(filled):
                notes[number] = " ".join(cells)
        return notes

    def _leave_out(self, how: str, lines: Lines) -> None:
        if lines:
            text = lines[min(lines)].strip(SEPARATORS + "\n")[:80]
            more = f", and {len(lines) - 1:,} more" if len(lines) > 1 else ""
            self.warnings.append(f"{self.path}: left out {how}: line {min(lines)}, {text!r}{more}.")

    def _ragged(self, number: int, text: str) -> FaceparityError:
        fields = len(split_line(text.partition("\n")[0], self.separator))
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
    if file.suffix.lower() not in table_files.WORKBOOKS:
        return _table_in(path, file, known, SEPARATORS)
    sheets = table_files.sheets_as_text(path, file)
    tables = {sheet: _table_in(path, text, known, "\t") for sheet, text in sheets.items()}
    named = {sheet: sum(n.casefold() in known for n in tables[sheet].names) for sheet in sheets}
    best, *others = sorted(sheets, key=lambda s: (named[s], len(sheets[s])), reverse=True)
    if others and 0 < named[best] == named[others[0]]:
        problem = f"the sheets {best!r} and {others[0]!r} could both be the table"
        remedy = "Save the one that you mean as a file of its own, or put their rows on one sheet."
        raise FaceparityError(f"{path}: {problem}. {remedy}")
    if unread := ", ".join(map(repr, others)):
        tables[best].warnings.append(f"{path}: read the sheet {best!r}, and not {unread}.")
    return tables[best]


def _table_in(path: Input, content: Path | str, known: Collection[str], tried: str) -> TextTable:
    """Under the one of the `tried` separators that fits the first lines best."""
    lines = next(_blocks(content, START_BYTES), "").split("\n")[:START_LINES]
    texts = {n: text for n, text in enumerate(lines, 1) if not _is_blank(text)}
    if texts and (declared := re.match(r'"?sep=(.)', texts[min(texts)], re.I)):
        tried = declared[1]
        del texts[min(texts)]
    if not texts:
        raise FaceparityError(f"{path} is empty.")
    tables = [TextTable(path, content, separator) for separator in tried]
    fits = [table.find_start(texts, known) for table in tables]
    return tables[fits.index(max(fits))]


def _blocks(content: Path | str, size: int) -> Iterator[str]:
    """The text in runs of whole lines."""
    text = content.open(encoding="utf-8-sig") if isinstance(content, Path) else io.StringIO(content)
    with text:
        while block := text.read(size) + text.readline(table_files.CHUNK_BYTES):
            yield block


def _is_blank(line: str) -> bool:
    return not line.strip().strip(SEPARATORS + '"\r\n')


def _is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith("#")


def split_line(line: str, separator: str) -> list[str]:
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


def _without_padding(block: str, separator: str) -> str:
    """Arrow's reader takes no runs of separators and no space before a quote."""
    if separator != " ":
        return re.sub(f'([\n{re.escape(separator)}]) +"', r'\1"', "\n" + block)[1:]
    parts = f"\n{block}\n".split('"')
    for place in range(0, len(parts), 2):  # those outside quotes
        part = parts[place].replace("\t", " ")
        while "  " in part:
            part = part.replace("  ", " ")
        parts[place] = part.replace("\n ", "\n").replace(" \n", "\n")
    return '"'.join(parts)[1:-1]


def _as_column(coded: pa.ChunkedArray) -> pd.Series:
    """Categories, unless the values hardly repeat, as scores do not. An apostrophe that keeps a
    spreadsheet from running text as a formula is taken off."""
    if any(pc.any(pc.starts_with(chunk.dictionary, "'")).as_py() for chunk in coded.chunks):
        texts = pc.replace_substring_regex(coded.cast(pa.string()), GUARDED, r"\1")
        coded = texts.dictionary_encode()
    if 2 * sum(len(chunk.dictionary) for chunk in coded.chunks) >= len(coded):
        return coded.cast(pa.large_string()).to_pandas()
    return coded.to_pandas()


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
        column = frame.iloc[:, place]
        values = column.cat.categories if column.dtype == "category" else column
        frame = frame[column.isin(values[values.str.strip() == cell])]
        if not len(frame):
            break
    return frame.index
