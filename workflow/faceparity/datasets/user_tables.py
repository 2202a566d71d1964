"""The columns of a user's table, with errors that name the file, the line and the value."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity.arrays import Bools, Floats, Ints
from faceparity.errors import FaceparityError

NOT_A_NUMBER = ("", "nan", "-nan", "na", "n/a", "#n/a", "null")
GENUINE = ("1", "1.0", "1,0", "true", "genuine", "same", "yes")
IMPOSTOR = ("0", "0.0", "0,0", "false", "impostor", "imposter", "different", "no")


def spelling(group: str) -> str:
    """Two names with the same spelling are probably one group typed in two ways."""
    return unicodedata.normalize("NFKC", group).casefold().rstrip(".")


@dataclass(frozen=True)
class UserTable:
    """Column names match in any case. The frame's index is the line, or row, in the file."""

    path: Path
    frame: pd.DataFrame
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.frame)

    def has(self, *names: str) -> bool:
        return {name.casefold() for name in names} <= {name.casefold() for name in self.frame}

    def column(self, name: str) -> pd.Series:
        for present in self.frame:
            if present.casefold() == name.casefold():
                return self.frame[present]
        raise FaceparityError(
            f"{self.path} has no column {name!r}; its header reads: {', '.join(self.frame)}. "
            "Add or rename the column, and keep the header on the first line."
        )

    def refuse(self, name: str, wrong: Bools | pd.Series, problem: str) -> None:
        """Raise for the first wrong value in a column, if there is one."""
        rows = np.flatnonzero(wrong)
        if len(rows):
            more = f" ({len(rows):,} {self.unit}s in all)" if len(rows) > 1 else ""
            value = self.column(name).iloc[rows[0]]
            self.fail(rows[0], f"{name} {str(value)[:200]!r} {problem}{more}")

    def refuse_repeats(self, name: str, ids: pd.Series) -> None:
        self.refuse(name, ids.duplicated(), "is listed twice. Keep one row for it.")

    def fail(self, row: int, problem: str) -> NoReturn:
        raise FaceparityError(f"{self.path}, {self.unit} {self.frame.index[row]}: {problem}")

    def coded(
        self,
        name: str,
        *,
        required: bool = True,
        tidy: Callable[[pd.Series], pd.Series] = lambda v: v,
    ) -> pd.Series:
        """A column as categories of text, missing where it is empty. Each distinct value is tidied
        once."""
        given = self.column(name).astype("category").cat
        values = pd.Series(given.categories)
        if pd.api.types.is_float_dtype(values) and (values % 1 == 0).all():
            values = values.astype(np.int64)
        values = values.astype("str").str.strip()
        if not values.str.isascii().all():
            values = values.str.normalize("NFC")
        codes, distinct = tidy(values).where(values != "").factorize()
        column = pd.Series(
            pd.Categorical.from_codes(np.r_[codes, -1].astype(np.int32)[given.codes], distinct)
        )
        if required:
            self.refuse(name, column.isna(), "is empty. Fill it in or remove the row.")
        return column

    def text(self, name: str, *, required: bool = True) -> pd.Series:
        return self.coded(name, required=required).astype("str")

    def image_names(self, name: str) -> pd.Series:
        return self.coded(
            name, tidy=lambda v: v.str.replace("\\", "/", regex=False).str.removeprefix("./")
        )

    def groups(self, name: str) -> pd.Series:
        values = self.coded(name, required=False)
        names = values.cat.categories
        clashing = names[names.map(spelling).duplicated(keep=False)]
        spellings = " and ".join(map(repr, clashing[:2]))
        self.refuse(name, values.isin(clashing), f"is spelt as both {spellings}. Use one spelling.")
        return values

    def labels(self, name: str) -> Bools:
        values = self.coded(name, tidy=lambda v: v.str.lower())
        problem = "is not a label. Use 1 or 0, true or false, or genuine or impostor."
        self.refuse(name, ~values.isin(GENUINE + IMPOSTOR), problem)
        return values.isin(GENUINE).to_numpy()

    def numbers(self, name: str) -> Floats:
        """A column of numbers, NaN where it is empty or says so."""
        column = self.column(name)
        if pd.api.types.is_numeric_dtype(column):
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            self.refuse(name, np.isinf(numbers), "is not a finite number. Correct it.")
            return numbers
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        rows = column.cat.codes.to_numpy() if is_coded else np.arange(len(column))
        values = (
            pd.Series(column.cat.categories if is_coded else column.array).astype("str").str.strip()
        )
        values = values.str.replace("\N{MINUS SIGN}", "-", regex=False)
        values = values.where(~values.str.lower().isin(NOT_A_NUMBER))
        commas = values.str.contains(",", regex=False, na=False).to_numpy()
        if commas.any():
            grouped = values[commas].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all()
            if grouped or values.str.contains(".", regex=False, na=False).any():
                problem = "may hold a decimal comma or a thousands separator. Use decimal points."
                self.refuse(name, commas[rows], problem)
            values = values.str.replace(",", ".", regex=False)
        numeric = values.str.fullmatch(
            r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](-[0-9]+|\+?0*[0-9]{1,2}))?"
        )
        self.refuse(
            name,
            (values.notna() & ~numeric).to_numpy()[rows],
            "is not a finite number. Correct it.",
        )
        return np.r_[pa.array(values).cast(pa.float64()).to_numpy(zero_copy_only=False), np.nan][
            rows
        ]

    def whole_numbers(self, name: str) -> Ints:
        values = self.numbers(name)
        whole = (values >= 0) & (values < 2**31) & (values == np.round(values))
        self.refuse(name, ~whole, "is not a whole number of 0 or more. Correct it.")
        return values.astype(np.int32)
