"""The pair lines of LFW and RFW: `person n1 n2` is genuine, `person1 n1 person2 n2` an impostor."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from faceparity.datasets.table_files import reading
from faceparity.errors import FaceparityError

Line = tuple[int, list[str]]
NUMBER = re.compile("[0-9]{1,9}")


def split_lines(path: Path) -> list[Line]:
    """The fields of each line that is not blank, with its number."""
    with reading(path):
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    lines = enumerate(text.splitlines(), 1)
    return [(n, _fields(line)) for n, line in lines if line.strip()]


def _fields(line: str) -> list[str]:
    return [field.strip() for field in line.strip().split("\t" if "\t" in line.strip() else None)]


def parse_pairs(path: Path, lines: list[Line]) -> pd.DataFrame:
    """`block` counts from 0, and grows wherever a genuine pair follows an impostor pair."""
    rows = []
    for number, fields in lines:
        genuine = len(fields) == 3
        both = [*fields[:2], fields[0], fields[2]] if genuine else fields
        if len(both) != 4 or not (NUMBER.fullmatch(both[1]) and NUMBER.fullmatch(both[3])):
            raise FaceparityError(
                f"{path}, line {number}: {' '.join(fields)[:200]!r} is not a pair. Write "
                "`person n1 n2` or `person1 n1 person2 n2`, separated by tabs."
            )
        names = [f"{person}/{person}_{int(n):04d}.jpg" for person, n in (both[:2], both[2:])]
        rows.append((*names, both[0], both[2], genuine))
    if not rows:
        raise FaceparityError(f"{path} holds no pairs.")
    pairs = pd.DataFrame(rows, columns=["image1", "image2", "id1", "id2", "label"])
    return pairs.assign(block=(pairs.label & ~pairs.label.shift(fill_value=True)).cumsum())
