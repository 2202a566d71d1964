"""CSV files that a spreadsheet opens without running anyone's text as a formula."""

from pathlib import Path

import pandas as pd

from faceparity.store.atomic import atomic

# Text that already looks guarded is guarded again, so that reading can always take one off.
FORMULA_START = r"^('*[=+\-@\t\r])"
GUARDED = r"^'('*[=+\-@\t\r])"
"""Its group is the text as it was before `write_csv`."""


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that starts like a formula gets a leading apostrophe."""
    safe = table.infer_objects()  # a negative number is no formula, whatever its column's type
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype("str").str.replace(FORMULA_START, r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(FORMULA_START, r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n")
