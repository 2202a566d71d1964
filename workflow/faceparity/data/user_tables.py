"""A user's table under our names for its columns, with errors that name the line and the value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from faceparity.arrays import Bools, Floats, Ints
from faceparity.data import table_files
from faceparity.data.dataset import INTERSECTION, Dataset, InMemory, Input, Source
from faceparity.data.names import as_listed, matched, renamed, retyped_numbers, some, spelling
from faceparity.data.table_files import Content, array_table
from faceparity.data.text_tables import GENUINE, IMPOSTOR, MINUS_ONE, NUMBER, TextTable, find_table
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import GROUP

NOT_A_NUMBER = ("", "nan", "-nan", "na", "n/a", "#n/a", "null")
USUALLY_MISSING = {"<na>", "n.a", "none", "nil", "unknown", "unk", "missing", "\\n"}
USUALLY_MISSING |= {"unspecified", "undefined", "not available", "not stated", "not specified"}
USUALLY_MISSING |= {"?", "??", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "-1", "-9", "-99", "-999"}
FINITE_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](-[0-9]+|\+?0*[0-9]{1,2}))?"
SAVED_INDEX = r"|Unnamed: \d+|__index_level_\d+__"
"""The headers of an index that pandas or R saved."""
EXPONENT = r"^[0-9](?:[.,](?P<decimals>[0-9]+))?[eE]\+(?P<power>[0-9]{1,3})$"
SHOWN_COLUMNS = 30
MATRIX_COLUMNS = 8
MAX_GROUPS = 1000
MAX_UNNAMED_GROUPS = 50
NOT_ATTRIBUTES = ("image", "identity", "index", "id")

Tidy = Callable[[pd.Series], pd.Series]
Sides = tuple[pd.Series, pd.Series]


@dataclass(frozen=True)
class Kind:
    """A kind of table that users bring, by our names for its columns."""

    required: tuple[str, ...]
    """Columns that it may lack, but that a row never leaves empty."""
    others: tuple[str, ...] = ()

    def mapped(self, source: Source) -> dict[str, str]:
        """The source's `columns`, less those that only another kind of table has."""
        foreign = {name for kind in KINDS for name in kind.required + kind.others}
        foreign -= {*self.required, *self.others}
        columns = source.columns.items()
        return {ours: theirs.strip() for ours, theirs in columns if ours.casefold() not in foreign}

    def known_names(self, source: Source) -> set[str]:
        names = [*self.required, *self.others, *self.mapped(source).values()]
        names += source.scores if self is PAIRS else source.plain_attributes or ()
        return {name.strip().casefold() for name in names if not name.isdigit()}


BOB_PEOPLE = ("bio_ref_subject_id", "probe_subject_id")
PAIR_COLUMNS = ("image1", "image2", "id1", "id2", "label", "fold", "p1", "p2", *BOB_PEOPLE)
PAIRS = Kind(PAIR_COLUMNS, ("score",))
IMAGES = Kind(("image", "identity"))
EMBEDDINGS = Kind(("image",), ("embedding",))
KINDS = (PAIRS, IMAGES, EMBEDDINGS)
REVIEWS = Kind(("identity", "action"), ("into",))


@dataclass
class UserTable:
    """A user's table. Its columns match in any case, and its index is the line, or row."""

    path: Input
    frame: pd.DataFrame
    unit: str = "row"
    warnings: list[str] = field(default_factory=list)
    """Reading its columns may add to them."""
    has_header: bool = True
    unnamed: pd.Series | None = None
    """The first column without a name, which is not in the frame."""
    renamed: Collection[str] = ()
    """The source's `columns` that it had."""
    missing: Sequence[str] = ()
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By lower-case attribute."""
    continued: tuple[int, Input] | None = None
    """The row from which on it comes from a second file, and that file."""

    def __len__(self) -> int:
        return len(self.frame)

    def has(self, *names: str) -> bool:
        return {name.casefold() for name in names} <= {name.casefold() for name in self.frame}

    def has_a_side(self, stem: str) -> bool:
        return self.has(stem + "1") or self.has(stem + "2")

    def warn(self, warning: str) -> None:
        self.warnings.append(f"{self.path}: {warning}")

    def column(self, name: str) -> pd.Series:
        for header in self.frame:
            if header.casefold() == name.casefold():
                return self.frame[header]
        headers = ", ".join([*self.frame][:SHOWN_COLUMNS])
        found = "its header reads" if self.has_header else "it has no header, only the places"
        theirs = "HEADER" if self.has_header else "3"
        raise FaceparityError(
            f"{self.path} has no column {name!r}; {found}: {headers}. Add it, or say which it is "
            f"with --columns ours=theirs, as in {name}={theirs} (`columns` in a config)."
        )

    def fail(self, row: int, problem: str) -> NoReturn:
        path = self.continued[1] if self.continued and row >= self.continued[0] else self.path
        raise FaceparityError(f"{path}, {self.unit} {self.frame.index[row]}: {problem}")

    def refuse(self, name: str, wrong: Bools | pd.Series, problem: str) -> None:
        """Raise for the first wrong value in a column, if there is one."""
        if len(rows := np.flatnonzero(wrong)):
            more = f" ({len(rows):,} {self.unit}s in all)" if len(rows) > 1 else ""
            value = self.column(name).iloc[rows[0]]
            self.fail(rows[0], f"{name} {str(value)[:200]!r} {problem}{more}")

    def refuse_repeats(self, name: str, ids: pd.Series) -> None:
        self.refuse(name, ids.duplicated(), "is listed twice. Keep one row for it.")

    def coded(self, name: str, tidy: Tidy = pd.Series.copy, *, required: bool = True) -> pd.Series:
        """A column as categories of text, missing where it is empty. Each is tidied once."""
        column = self.column(name)
        # pandas has no categories of half precision, nor of lists.
        stand_in = {"float16": "float32", "object": "str"}.get(column.dtype.name, column.dtype)
        cells = column.astype(stand_in).astype("category").cat
        values = pd.Series(cells.categories)
        if pd.api.types.is_float_dtype(values) and (values % 1 == 0).all():
            values = values.astype(np.int64)
        values = values.astype("str").str.strip()
        if not values.str.isascii().all():
            values = values.str.normalize("NFC")
        codes, distinct = tidy(values).where(values != "").factorize()
        codes = np.r_[codes, -1].astype(np.int32)[cells.codes]
        column = pd.Series(pd.Categorical.from_codes(codes, distinct))
        if required:
            self.refuse(name, column.isna(), "is empty. Fill it in or remove the row.")
        return column

    def text(self, name: str, *, required: bool = True) -> pd.Series:
        return self.coded(name, required=required).astype("str")

    def people(self, name: str, *, required: bool = True) -> pd.Series:
        return self._unrounded(name, self.coded(name, plain_spaces, required=required))

    def image_names(self, name: str) -> pd.Series:
        paths = self.coded(name, lambda names: names.str.replace("\\", "/").str.removeprefix("./"))
        return self._unrounded(name, paths)

    def _unrounded(self, name: str, ids: pd.Series) -> pd.Series:
        """Long numbers that lost their last digits can make one person of several."""
        problem = "is a rounded number. Export the ids as text, with all their digits."
        column, names = self.column(name), ids.cat.categories
        if column.dtype.kind == "f":
            self.refuse(name, column.abs() > 2 ** (np.finfo(column.dtype).nmant + 1), problem)
        if len(names := names[names.str.contains("e+", case=False, regex=False)]):
            parts = names.str.extract(EXPONENT)
            is_rounded = parts.decimals.fillna("").str.len() < parts.power.astype(float)
            self.refuse(name, ids.isin(names[is_rounded]), problem)
        return ids

    def sides(self, read: Callable[..., pd.Series], stem: str, *more: str) -> Sides:
        """The columns `stem1` and `stem2`, of which one may have had its numbers retyped."""
        first, second = read(stem + "1", *more), read(stem + "2", *more)
        respelt = retyped_numbers(first.cat.categories, second.cat.categories)
        self.warnings.extend(matched(respelt, f"{self.path}, between {stem}1 and {stem}2"))
        return renamed(first, respelt), renamed(second, respelt)

    def without_missing(self, values: pd.Series) -> pd.Series:
        if not self.missing:
            return values
        words = [spelling(word) for word in self.missing]
        return values.mask(values.map(spelling, na_action="ignore").isin(words))

    def groups(self, name: str, attribute: str | None = None) -> pd.Series:
        """The groups in a column, which holds the attribute of its name unless another is given."""
        if edges := self.bins.get((attribute or name).lower()):
            numbers = self.measurements(name)
            codes = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, side="right"))
            return pd.Series(pd.Categorical.from_codes(codes, band_names(edges)))
        return self.coded(name, self.without_missing, required=False)

    def overrule(self, given: pd.Series, own: Any, column: str) -> None:
        """Report another file's groups that are neither parts nor unions of this table's `own`."""
        both = pd.DataFrame({"given": given.array, "own": own}).drop_duplicates().dropna()
        if not (both.given.is_unique or both.own.is_unique):
            self.warn(f"its {column.removeprefix(GROUP)} is used, though the pairs give another.")

    def as_listed(self, names: pd.Series, listed: pd.Series) -> pd.Series:
        """Names from this table as another one spells them."""
        names, warnings = as_listed(names, listed, self.path)
        self.warnings += warnings
        return names

    def rows_of_people(self, identity: pd.Series, place: object) -> Ints:
        """The row for each of these identities, or -1."""
        listed = self.people("identity").astype("str")
        self.refuse_repeats("identity", listed)
        listed = self.as_listed(listed, identity.dropna().drop_duplicates())
        rows = pd.Index(listed).get_indexer(identity)
        self.account_for("people", listed, identity, rows, place)
        return rows

    def account_for(
        self, what: str, listed: pd.Series, names: pd.Series, rows: Ints, place: object
    ) -> None:
        """Report the names that only this table lists, and those of a `place` that have no row."""
        lacking, spare = names[rows < 0].dropna().unique(), listed.drop(np.unique(rows[rows >= 0]))
        if (rows < 0).all():
            both = f"it has {some(spare)}, and the other has {some(lacking) or 'none'}"
            problem = f"{self.path} names none of the {what} in {place}: {both}"
            raise FaceparityError(f"{problem}. Use the same names.")
        absent = f"in {place} have no row in {self.path}, so their groups are unknown"
        for lone, problem in ((lacking, absent), (spare, f"in {self.path} are not in {place}")):
            if len(lone):
                self.warnings.append(f"{len(lone):,} {what} {problem}: {some(lone)}.")

    def labels(self) -> Bools:
        values = self.coded("label", label_words)
        problem = "is not a label. Use 1 and 0, 1 and -1, true and false, or genuine and impostor."
        self.refuse("label", ~values.isin(GENUINE + IMPOSTOR), problem)
        words = set(values.cat.categories)
        if words & {*MINUS_ONE} and words - {*MINUS_ONE, *GENUINE}:
            problem = "may mean unknown, as other impostors have another label. Use one for all."
            self.refuse("label", values.isin(MINUS_ONE), problem)
        return values.isin(GENUINE).to_numpy()

    def scores(self, name: str) -> Floats:
        """In the precision that they came in. A missing word that is a number may be meant for an
        attribute, and stays a score."""
        words = pd.Series(self.missing, dtype="str")
        scores = self.numbers(name, words[pd.to_numeric(words, errors="coerce").isna()].tolist())
        given = self.column(name).dtype
        return scores.astype(given, copy=False) if given.kind == "f" else scores

    def measurements(self, name: str) -> Floats:
        """Numbers, of which some may stand for unknown, as -1 often does."""
        numbers = self.numbers(name, self.missing)
        codes = pd.to_numeric(pd.Series(self.missing, dtype="str"), errors="coerce")
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    def numbers(self, name: str, missing: Sequence[str] = ()) -> Floats:
        """A column of numbers, NaN where it is empty or says so."""
        column = self.column(name)
        if pd.api.types.is_numeric_dtype(column):
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            self.refuse(name, np.isinf(numbers), "is not a finite number. Correct it.")
            return numbers
        if isinstance(column.dtype, pd.CategoricalDtype):
            values, rows = pd.Series(column.cat.categories), column.cat.codes.to_numpy()
        else:
            values, rows = column, np.arange(len(column))
        values = values.astype("str").str.strip().str.replace("\N{MINUS SIGN}", "-")
        values = values.mask(values.str.lower().isin([*NOT_A_NUMBER, *map(str.lower, missing)]))
        commas = values.str.contains(",", regex=False, na=False).to_numpy()
        if commas.any():
            grouped = values[commas].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all()
            if grouped or values.str.contains(".", regex=False, na=False).any():
                problem = "may hold a decimal comma or a thousands separator. Use decimal points."
                self.refuse(name, commas[rows], problem)
            values = values.str.replace(",", ".")
        wrong = values.notna() & ~values.str.fullmatch(FINITE_NUMBER)
        remedy = "Correct it, or if it means unknown, name it with --missing."
        self.refuse(name, wrong.to_numpy()[rows], f"is not a finite number. {remedy}")
        numbers = pa.array(values).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.r_[numbers, np.nan][rows]

    def whole_numbers(self, name: str, empty: int | None = None) -> Ints:
        """`empty` stands for an empty cell, which is otherwise refused."""
        numbers = self.numbers(name)
        is_whole = (numbers >= 0) & (numbers < 2**31) & (numbers == np.round(numbers))
        if empty is not None:
            is_whole |= np.isnan(numbers)
        self.refuse(name, ~is_whole, "is not a whole number of 0 or more. Correct it.")
        return np.nan_to_num(numbers, nan=empty or 0).astype(np.int32)


def open_table(path: Input, kind: Kind, source: Source) -> UserTable:
    with table_files.opened(path) as content:
        return table_of(path, content, kind, source)


def column_names(path: Input, kind: Kind, source: Source) -> list[str] | None:
    """The header, or the keys of an .npz, if possible without reading the rows; None for text
    without one."""
    if isinstance(path, InMemory):
        return [name.strip() for name in getattr(path.content, "columns", ())]
    if table_files.is_parquet(path):
        with table_files.reading(path):
            return [name.strip() for name in pq.read_schema(path).names]
    with table_files.opened(path) as content:
        if isinstance(content, Path):
            text = _find_text(path, content, kind, source)
            return text.names if text.has_header else None
    if isinstance(content, dict):
        return [*content] if kind is EMBEDDINGS else array_table(path, content).column_names
    return [name.strip() for name in content.column_names]


def _find_text(path: Input, file: Path, kind: Kind, source: Source) -> TextTable:
    known = kind.known_names(source)
    text = find_table(path, file, known)
    is_named = source.columns or known.intersection(map(str.casefold, text.names))
    if kind is PAIRS and not is_named and text.numbers >= max(MATRIX_COLUMNS, len(text.names) - 1):
        raise table_files.no_list_of_pairs(path, "its scores side by side, in one row or a matrix")
    return text


def table_of(path: Input, content: Content, kind: Kind, source: Source) -> UserTable:
    """The table in what `opened` gives."""
    if isinstance(content, Path):
        text = _find_text(path, content, kind, source)
        frame = text.read({source.header_of(name) for name in kind.required})
        table = UserTable(path, frame, "line", text.warnings, text.has_header)
    else:
        cells = array_table(path, content) if isinstance(content, dict) else content
        table = UserTable(path, cells.to_pandas().set_axis(pd.RangeIndex(1, len(cells) + 1)))
    if not len(table):
        raise FaceparityError(f"{path} has no rows under its header.")
    headers = table.frame.columns.astype("str").str.strip()
    is_index = headers.str.fullmatch(SAVED_INDEX)
    table.unnamed = table.frame.iloc[:, is_index.argmax()] if is_index.any() else None
    table.frame = table.frame.set_axis(headers, axis=1).loc[:, ~is_index]
    if len(repeated := headers[headers.str.casefold().duplicated() & ~is_index]):
        raise FaceparityError(f"{path} has two columns {repeated[0]!r}. Rename one.")
    table.missing = source.missing
    table.bins = {name.lower(): edges for name, edges in source.bins.items()}
    found = {ours: theirs for ours, theirs in kind.mapped(source).items() if table.has(theirs)}
    if found:
        table.frame, table.renamed = _in_our_names(table.frame, found), found
    return table


def _in_our_names(frame: pd.DataFrame, headers: Mapping[str, str]) -> pd.DataFrame:
    """A column that already had one of the new names gives way."""
    replaced = {name.casefold() for name in (*headers, *headers.values())}
    if headers.get("identity", "").casefold() == "image" and "image" not in headers:
        replaced.remove("image")  # each image shows another person
    named: dict[str, pd.Series] = {}
    for header, column in frame.items():
        named |= {ours: column for ours in headers if headers[ours].casefold() == header.casefold()}
        if header.casefold() not in replaced:
            named[header] = column
    return pd.DataFrame(named, copy=False)


def read_from(dataset: Dataset, *tables: UserTable | None) -> Dataset:
    """The data set, with these tables' files and what was noticed in opening them."""
    for table in filter(None, tables):
        files = [*dataset.files, table.path, *(table.continued or ())[1:]]
        warnings = [*dataset.warnings, *dict.fromkeys(table.warnings)]
        names = {*dataset.renamed, *table.renamed}
        dataset = replace(dataset, files=files, warnings=warnings, renamed=names)
    return dataset


def not_attributes(source: Source) -> set[str]:
    used = (*NOT_ATTRIBUTES, *source.quality, *source.between, source.clusters or "")
    return {name.casefold() for name in used}


def attribute_columns(table: UserTable, source: Source, *, optional: bool) -> dict[str, pd.Series]:
    """The named attributes, or else every column that has no other use."""
    named = source.plain_attributes
    if named is not None:
        return {GROUP + n: table.groups(n) for n in named if table.has(n) or not optional}
    skipped = not_attributes(source)
    columns = {name: table.groups(name) for name in table.frame if name.casefold() not in skipped}
    for name, values in columns.items():
        if (count := values.nunique()) > MAX_UNNAMED_GROUPS:
            problem = f"the column {name!r} has {count:,} values, too many for an attribute"
            remedy = "List the columns to report on as `attributes`."
            remedy += bins_advice(name.lower(), values.cat.categories)
            raise FaceparityError(f"{table.path}: {problem}. {remedy}")
    return {GROUP + name.lower(): values for name, values in columns.items()}


def bins_advice(name: str, groups: pd.Index) -> str:
    """Empty unless nearly all the groups are numbers."""
    if groups.astype("str").str.fullmatch(NUMBER).mean() < 0.9:
        return ""
    return f" Cut its numbers into bands with --bins {name}=EDGE,EDGE (`bins` in a config)."


def means_unknown(group: str) -> bool:
    """Whether a group's name is a usual word for no answer. An intersection's is if a part's is."""
    words = (*USUALLY_MISSING, *filter(None, NOT_A_NUMBER))  # the band "60+" has an empty part
    return any(spelling(part) in words for part in group.split(INTERSECTION))


def label_words(cells: pd.Series) -> pd.Series:
    """In lower case, and with a short number for NumPy's 1.000000000000000000e+00."""
    return cells.str.lower().str.replace(r"^(-?[01])(\.0+)?(e\+?0+)?$", r"\1", regex=True)


def plain_spaces(names: pd.Series) -> pd.Series:
    """A name pasted from a web page may hold a space that looks like any other."""
    return names.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", regex=True)


def band_names(edges: Sequence[float]) -> list[str]:
    """An edge is in the band above it."""
    if not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise FaceparityError("The edges of --bins must be numbers in rising order.")
    shown = [f"{edge:.15g}" for edge in edges]
    between = [f"from {low} to below {high}" for low, high in pairwise(shown)]
    return [f"below {shown[0]}", *between, f"from {shown[-1]} up"]
