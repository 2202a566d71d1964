"""Tables of where images are. They store paths below the root, so a data set can be moved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from faceparity.store.records import read_record
from faceparity.store.tables import read_table


def below(table: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The table to store. A file outside the root keeps its whole path."""
    return table.assign(file=_whole(table.file, Path()).str.removeprefix(f"{root.absolute()}/"))


def read_locations(path: Path, root: Path) -> pd.DataFrame:
    """The table with a whole path in `file`, or "" where the image is missing."""
    table, old_root = read_table(path), read_record(path).old_root
    files = table.file.astype("str")
    if old_root is not None:
        files = _whole(files, Path()).str.replace(f"^{old_root}", "", regex=True)
    return table.assign(file=_whole(files, root))


def aligned_faces(
    tables: Sequence[Sequence[Path]], crops: Sequence[Path], roots: Sequence[Path]
) -> Iterator[pd.DataFrame]:
    """For each data set, where its aligned faces are: in packs of crops, or under its root."""
    packs = {pack.with_suffix(".parquet"): str(pack) for pack in crops}
    for shards, root in zip(tables, roots, strict=True):
        parts = []
        for shard in shards:
            if shard in packs:
                table = read_table(shard)
                parts.append(table.assign(file=table.file.where(table.file == "", packs[shard])))
            else:
                parts.append(read_locations(shard, root))
        yield pd.concat(parts)


def _whole(files: pd.Series, root: Path) -> pd.Series:
    return files.where((files == "") | files.str.startswith("/"), f"{root.absolute()}/" + files)
