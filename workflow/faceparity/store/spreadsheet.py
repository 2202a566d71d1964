"""CSV files that a spreadsheet opens without running anyone's text as a formula."""

from pathlib import Path

import pandas as pd

from faceparity.store.atomic import atomic

FORMULA_START = r"^([=+\-@\t\r])"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that starts like a formula gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype("str").str.replace(FORMULA_START, r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(FORMULA_START, r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n")
