"""The kinds of table that users bring, opened under our names for their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.table_files import read_user_table
from faceparity.datasets.user_tables import UserTable


@dataclass(frozen=True)
class Kind:
    required: tuple[str, ...]
    """Columns that it may lack, but that a row never leaves empty."""
    others: tuple[str, ...] = ()

    def mapped(self, columns: Mapping[str, str]) -> dict[str, str]:
        """Less those of ours that only another kind of table has."""
        foreign = {name for kind in KINDS for name in kind.required + kind.others}
        foreign -= {*self.required, *self.others}
        return {ours: theirs for ours, theirs in columns.items() if ours.casefold() not in foreign}

    def known_names(self, source: Source) -> set[str]:
        names = [*self.required, *self.others, *self.mapped(source.columns).values()]
        names += source.scores if self is PAIRS else source.attributes or ()
        return {name.strip().casefold() for name in names if not name.isdigit()}

    def required_names(self, source: Source) -> set[str]:
        theirs = {ours.casefold(): name for ours, name in source.columns.items()}
        return {theirs.get(name, name).strip().casefold() for name in self.required}


PAIRS = Kind(
    (
        *("image1", "image2", "id1", "id2", "label", "fold"),
        *("p1", "p2", "bio_ref_subject_id", "probe_subject_id"),
    ),
    ("score",),
)
IMAGES = Kind(("image", "identity"))
EMBEDDINGS = Kind(("image",), ("embedding",))
KINDS = (PAIRS, IMAGES, EMBEDDINGS)


def open_table(path: Path, kind: Kind, source: Source) -> UserTable:
    table = read_user_table(path, kind.known_names(source), kind.required_names(source))
    return in_our_names(table, kind, source)


def in_our_names(table: UserTable, kind: Kind, source: Source) -> UserTable:
    """A column that already had one of the new names gives way."""
    found = {
        ours: theirs.strip()
        for ours, theirs in kind.mapped(source.columns).items()
        if table.has(theirs.strip())
    }
    frame = table.frame
    if found:
        replaced = {name.casefold() for name in (*found, *found.values())}
        columns: dict[str, pd.Series] = {}
        for name in frame:
            for ours, theirs in found.items():
                if theirs.casefold() == name.casefold():
                    columns[ours] = frame[name]
            if name.casefold() not in replaced:
                columns[name] = frame[name]
        frame = pd.DataFrame(columns, copy=False)
    return replace(table, frame=frame, renamed=found, missing=source.missing, bins=source.bins)


def noting(dataset: Dataset, tables: Sequence[UserTable | None]) -> Dataset:
    """The data set, with what was noticed in opening its tables."""
    opened = [table for table in tables if table is not None]
    return replace(
        dataset,
        warnings=[*dataset.warnings, *(warning for table in opened for warning in table.warnings)],
        renamed={*dataset.renamed, *(name for table in opened for name in table.renamed)},
    )
