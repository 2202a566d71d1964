"""The pair lines of LFW and RFW: `person n1 n2` is genuine, `person1 n1 person2 n2` an impostor."""

import csv
import re
import unicodedata
from pathlib import Path

import pandas as pd

from faceparity.datasets.table_files import reading
from faceparity.errors import FaceparityError

Line = tuple[int, list[str]]
NUMBER = re.compile("[0-9]{1,9}")
SEPARATORS = "\t;,|"


def split_lines(path: Path) -> list[Line]:
    """The fields of each line, with its number, less blank lines and a spreadsheet's header."""
    lines: list[Line] = []
    with reading(path):
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        for number, line in enumerate(text.splitlines(), 1):
            fields = _fields(line)
            is_header = len(lines) < 2 and _is_header(fields)  # the counts may come first
            if fields and not is_header:
                lines.append((number, fields))
    return lines


def _fields(line: str) -> list[str]:
    line = line.strip()
    separator = next((mark for mark in SEPARATORS if mark in line), " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    # pandas saves a column of whole numbers that has gaps as decimals.
    fields = [re.sub(r"^([0-9]+)\.0$", r"\1", cell.strip()) for cell in cells]
    while fields and not fields[-1]:  # a spreadsheet pads each row to the longest
        fields.pop()
    return fields


def _is_header(fields: list[str]) -> bool:
    """Such as `name,imagenum1,imagenum2`. Every pair holds a number."""
    return len(fields) >= 3 and not any(map(NUMBER.fullmatch, fields))


def parse_pairs(path: Path, lines: list[Line]) -> pd.DataFrame:
    """`block` counts from 0, and grows wherever a genuine pair follows an impostor pair."""
    rows = []
    for number, fields in lines:
        genuine = len(fields) == 3
        both = [*fields[:2], fields[0], fields[2]] if genuine else fields
        if len(both) != 4 or not all(both) or not all(map(NUMBER.fullmatch, both[1::2])):
            raise FaceparityError(
                f"{path}, line {number}: {' '.join(fields)[:200]!r} is not a pair. Write "
                "`person n1 n2` or `person1 n1 person2 n2`, separated by tabs or commas."
            )
        names = [f"{person}/{person}_{int(n):04d}.jpg" for person, n in (both[:2], both[2:])]
        rows.append((*names, both[0], both[2], genuine))
    if not rows:
        raise FaceparityError(f"{path} holds no pairs.")
    pairs = pd.DataFrame(rows, columns=["image1", "image2", "id1", "id2", "label"])
    return pairs.assign(block=(pairs.label & ~pairs.label.shift(fill_value=True)).cumsum())
