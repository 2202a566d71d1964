"""What an image stage remembers of each image, by its content, so that it never does one twice.

Beside a stage's shards lies `.remembered/<listing>/<shard>/`, with a hard link to that shard's
result and a key for each of its rows. A listing is one state of the images and the settings. Its
jobs look in all earlier listings, as images move between shards. The last of them to finish removes
those, and with them all that was known of any image that has gone.
"""

import hashlib
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from faceparity.arrays import Ints, slices
from faceparity.errors import FaceparityError
from faceparity.faces.images import NO_FACE, content_of
from faceparity.files import PARTIAL, REMEMBERED, atomic_folder, link, remove_partial, stamp
from faceparity.runtime import Progress, in_order
from faceparity.storage import read_arrow, read_notes, write_table

KEYS, RESULTS = "keys.parquet", "results.parquet"
LASTING = ("", NO_FACE)
"""The problems that follow from an image's content. A file may be unreadable only for a while."""
SECONDS_BETWEEN_SAVES = 300.0
UNFINISHED_LISTINGS = 2
"""How many are kept of those whose runs were stopped."""
ROWS_AT_ONCE = 4096

log = logging.getLogger(__name__)


class Memory:
    """One shard's view of what its stage remembers.

    `recipe` stands for all that decides a result but the image, and `device` for where this job
    computes. A job that `starts_afresh` recalls nothing.
    """

    def __init__(
        self,
        result: Path,
        images: pd.DataFrame,
        recipe: str,
        listing: str,
        shard: int,
        device: str,
        threads: int,
        starts_afresh: bool,
    ) -> None:
        self.result, self.shard, self.starts_afresh = result, shard, starts_afresh
        self.folder = result.parent / REMEMBERED / listing
        self.own_device, self._devices = device, set[str]()
        self._files = images.file.to_numpy()
        self._stamps = _stamps(self._files)
        keys = in_order(partial(_key, recipe), images.itertuples(), threads)
        self.keys = pa.array(keys, pa.string())

    @property
    def device(self) -> str:
        """All those that the results came from."""
        return ", ".join(sorted(self._devices)) or self.own_device

    def results(
        self, work: Callable[[Ints], Iterator[pa.Table]]
    ) -> Iterator[tuple[Ints, pa.Table]]:
        """Rows of the shard with their results, until each has come once.

        `work` is given the rows that are not remembered, and yields their results in order.
        """
        is_missing = np.ones(len(self.keys), bool)
        for entry in self._entries():
            # One that is damaged, or that another job has just removed, only costs its images.
            with suppress(FaceparityError):
                for rows, table in self._recall(entry, np.flatnonzero(is_missing)):
                    is_missing[rows] = False
                    yield rows, table
        missing = np.flatnonzero(is_missing)
        log.info("Remembered: %d of %d images", len(self.keys) - len(missing), len(self.keys))

        progress, saved, saved_at = Progress(len(missing), "images"), 0, time.monotonic()
        unsaved: list[pa.Table] = []
        for table in work(missing):
            self._devices.add(self.own_device)
            yield missing[progress.done : progress.done + len(table)], table
            progress.advance(len(table))
            unsaved.append(table)
            if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                rows = missing[saved : progress.done]  # for the job that follows a kill
                with self._new_entry(f"{self.shard}+{rows[0]}", rows) as file:
                    write_table(file, pa.concat_tables(unsaved), device=self.own_device)
                unsaved, saved, saved_at = [], progress.done, time.monotonic()

    def _entries(self) -> Iterator[Path]:
        """Not the listing's other shards: a copy's last bit would depend on which job was first."""
        if self.starts_afresh:
            return
        for listing in self._earlier_listings():
            yield from _children(listing)
        for entry in _children(self.folder):
            if entry.name.partition("+")[0] == str(self.shard):
                yield entry

    def _earlier_listings(self) -> list[Path]:
        return [listing for listing in _children(self.folder.parent) if listing != self.folder]

    def _recall(self, entry: Path, wanted: Ints) -> Iterator[tuple[Ints, pa.Table]]:
        known = read_arrow(entry / KEYS)["key"].combine_chunks()
        places = pc.index_in(self.keys.take(wanted), known).fill_null(-1).to_numpy()
        wanted, places = wanted[places >= 0], places[places >= 0]
        if not len(wanted):
            return
        table = read_arrow(entry / RESULTS)
        self._devices.update(read_notes(entry / RESULTS)["device"].split(", "))
        for part in slices(len(wanted), ROWS_AT_ONCE):
            results = table.take(places[part])
            lasts = np.isin(results["problem"].to_pylist(), LASTING)
            yield wanted[part][lasts], results.filter(lasts)

    @contextmanager
    def _new_entry(self, name: str, rows: Ints) -> Iterator[Path]:
        """Yield the path for these rows' results."""
        # A file that has changed since it was hashed may have given another image's result.
        is_unchanged = _stamps(self._files[rows]) == self._stamps[rows]
        keys = pc.if_else(is_unchanged, self.keys.take(rows), "")
        remove_partial(self.folder / name)
        with atomic_folder(self.folder / name) as entry:
            write_table(entry / KEYS, pa.table({"key": keys}))
            yield entry / RESULTS
        self._forget_stopped_runs()

    def keep_result(self, shards: int) -> None:
        """Remember the shard's written result, and forget what no job will need again."""
        with self._new_entry(str(self.shard), np.arange(len(self.keys))) as file:
            link(self.result, file)
        for in_progress in (f"{self.shard}+*", f"{PARTIAL}*-{self.shard}+*"):
            _forget(list(self.folder.glob(in_progress)))
        if all((self.folder / str(shard)).exists() for shard in range(shards)):
            _forget(self._earlier_listings())

    def _forget_stopped_runs(self) -> None:
        """The oldest listing stays, as the last that a run may have finished."""
        with suppress(FileNotFoundError):  # another job is at it
            by_age = sorted(self._earlier_listings(), key=lambda path: path.stat().st_mtime_ns)
            _forget(by_age[1:-UNFINISHED_LISTINGS])


def _key(recipe: str, row: Any) -> str:
    """A digest of all that decides an image's result. Its name and place do not."""
    face = [np.asarray(getattr(row, name, None)).tolist() for name in ("region", "faces")]
    return hashlib.sha256(repr([recipe, content_of(row), face]).encode()).hexdigest()[:32]


def _stamps(files: np.ndarray) -> np.ndarray:
    stamps = dict.fromkeys(files, "")
    for file in stamps:
        with suppress(OSError):
            stamps[file] = stamp(Path(file))
    return np.array([stamps[file] for file in files], object)


def _children(folder: Path) -> list[Path]:
    """Less the hidden ones, which are being written."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except FileNotFoundError:
        return []


def _forget(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)  # another job may be removing it too
