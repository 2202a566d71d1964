"""A workbook's sheets, as text that is then read like any other table."""

import re
import zipfile
from pathlib import Path

import pandas as pd

from faceparity.errors import FaceparityError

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
