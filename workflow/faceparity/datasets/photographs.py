"""The image table of a folder of photographs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from faceparity.store.files import IMAGE_ENDINGS, list_files


def image_table(
    folder: Path, table: Path | None, columns: Mapping[str, str], missing: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """`image` as a path below the folder, `identity` and the table's other columns; and warnings."""
    if table:
        raise NotImplementedError
    names = list_files(folder, IMAGE_ENDINGS)
    return pd.DataFrame({"image": names, "identity": [n.partition("/")[0] for n in names]}), []
