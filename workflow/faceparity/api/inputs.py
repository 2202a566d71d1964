"""An audit's inputs as files, so that data frames and arrays go through the same readers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from faceparity.errors import FaceparityError

Given: TypeAlias = str | PathLike[str] | pd.DataFrame | NDArray[Any]
PAIR_COLUMNS = ["image1", "image2", "label"]


def name_from(text: str) -> str:
    """As a config may name a data set or model."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40] or "data"


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """By their stems or, where those are alike, with their folders or endings."""
    for spell in (
        lambda path: path.stem,
        lambda path: f"{path.absolute().parent.name[-15:]}-{path.stem}",
        lambda path: path.name,
    ):
        named = {name_from(spell(path)): path for path in paths}
        if len(named) == len(paths):
            return named
    raise FaceparityError(f"{', '.join(map(str, paths))} need more distinct names.")


class Files:
    """The paths that were given, and private files for whatever was given in memory."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.titles: dict[str, str] = {}
        """What a message calls each private file."""

    def table(self, given: Given | None, name: str, title: str = "") -> Path | None:
        if given is None:
            return None
        if isinstance(given, str | PathLike):
            if not (path := Path(given).expanduser()).exists():
                raise FaceparityError(f"There is no file {given}.")
            return path
        frame = _as_frame(given, name)
        for column in frame.select_dtypes(include=object, exclude="str"):
            try:
                pa.array(frame[column], from_pandas=True)
            except pa.ArrowException:  # text and numbers in one column, as a spreadsheet has them
                frame[column] = frame[column].astype("str")
        path = self._private(f"{name}.parquet", title or f"`{name}`")
        frame.to_parquet(path, index=False)
        return path

    def embeddings(
        self, given: Given | Sequence[Given] | Mapping[str, Given] | None
    ) -> dict[str, Path]:
        """By the models' names."""
        if not isinstance(given, Mapping):
            several = _as_several(given)
            names = [f"embeddings{n + 1}" for n in range(len(several))]
            names = ["embeddings"] if len(several) == 1 else names
            return by_name(list(map(self._embeddings, several, names)))
        if any(not isinstance(one, str | PathLike) and np.ndim(one) < 2 for one in given.values()):
            table = pd.DataFrame({"image": list(given), "embedding": list(given.values())})
            return self.embeddings(table)
        named = {name_from(name): one for name, one in given.items()}
        if len(named) < len(given):
            raise FaceparityError(f"The models {', '.join(given)} need more distinct names.")
        return {name: self._embeddings(one, f"embeddings-{name}") for name, one in named.items()}

    def _embeddings(self, given: Given, name: str) -> Path:
        if isinstance(given, str | PathLike | pd.DataFrame):
            path = self.table(given, name)
            assert path
            return path
        path = self._private(f"{name}.npy", f"`{name}`")
        try:
            np.save(path, np.asarray(given, np.float32))
        except (TypeError, ValueError) as error:
            raise FaceparityError(f"`{name}` needs a row of numbers for each image.") from error
        return path

    def _private(self, name: str, title: str) -> Path:
        self.titles[str(self.scratch / name)] = title
        return self.scratch / name

    def retitled(self, message: str) -> str:
        for path, title in self.titles.items():
            message = message.replace(path, title)
        return message


@contextmanager
def private_files() -> Iterator[Files]:
    with TemporaryDirectory(prefix="faceparity-") as scratch:
        files = Files(Path(scratch))
        try:
            yield files
        except FaceparityError as error:
            error.args = (files.retitled(str(error)),)
            raise


def numbered(images: Given | None, embeddings: Any) -> Given | None:
    """Where arrays of embeddings come with no names, an image is called by its row number."""
    several = embeddings.values() if isinstance(embeddings, Mapping) else _as_several(embeddings)
    arrays = [one for one in several if not isinstance(one, pd.DataFrame) and np.ndim(one) == 2]
    if arrays and images is None:
        return pd.DataFrame({"image": np.arange(len(arrays[0]))})
    if arrays and isinstance(images, pd.DataFrame) and len(images) == len(arrays[0]):
        headers = [str(name).casefold() for name in (*images, *images.index.names)]
        if "image" not in headers:
            return images.assign(image=np.arange(len(images)))
    return images


def _as_several(given: Any) -> list[Any]:
    """A list of rows of numbers is one model's embeddings."""
    if not isinstance(given, list | tuple):
        return [] if given is None else [given]
    return [given] if given and np.ndim(given[0]) == 1 else list(given)


def _as_frame(given: Any, name: str) -> pd.DataFrame:
    frame = pd.DataFrame(given)
    if not isinstance(given, pd.DataFrame) and isinstance(frame.columns, pd.RangeIndex):
        if name not in ("pairs", "impostors") or frame.shape[1] not in (2, 3):
            raise FaceparityError(
                f"`{name}` has no column names. Give a data frame or, for pairs, an array of two "
                "images and perhaps a label."
            )
        frame.columns = PAIR_COLUMNS[: frame.shape[1]]
    is_data = all(level is not None and level not in frame for level in frame.index.names)
    frame = frame.reset_index(drop=not is_data).rename(columns=str)
    if frame.columns.has_duplicates:
        raise FaceparityError(f"`{name}` has two columns of one name. Rename one.")
    return frame
