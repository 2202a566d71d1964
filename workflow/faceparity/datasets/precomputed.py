"""A user's embeddings: a table with a list or a column per dimension, or NumPy's arrays."""

import re
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from faceparity.arrays import Floats
from faceparity.datasets import table_files
from faceparity.datasets.array_files import ARRAYS, read_arrays
from faceparity.datasets.dataset import Source
from faceparity.datasets.opening import EMBEDDINGS, in_our_names
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError

DIMENSION = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,9})\]?")
Embedded = tuple[UserTable, Floats]
"""A table with `image`, and its vectors. One that is all NaN is a failure to acquire."""


def read_precomputed(path: Path, source: Source | None = None) -> tuple[pd.DataFrame, Floats]:
    """The images with their problems, and the vectors. An empty embedding is a failure to
    acquire. What was left out of the file is in the table's `attrs["warnings"]`."""
    source = source or Source(Path())
    with table_files.unpacked(path) as file, np.errstate(over="ignore"):
        if file.suffix.lower() in ARRAYS:
            table, vectors = read_arrays(path, file, source)
        elif table_files.is_parquet(file):
            table, vectors = _read_parquet(path, file, source)
        else:
            table, vectors = _read_text(path, file, source)
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    present = ~np.isnan(vectors).all(axis=1)
    if not present.any():
        raise FaceparityError(f"{path}: every embedding is empty.")
    vectors[~present] = 0
    remedy = "Correct it, or make the embedding empty or all NaN to count a failure to acquire."
    table.refuse("image", ~np.isfinite(vectors).all(axis=1), f"has a NaN or infinity. {remedy}")
    table.refuse("image", present & ~vectors.any(axis=1), f"has an embedding of zeros. {remedy}")
    problems = np.where(present, "", "empty embedding")
    about = pd.DataFrame({"image": names, "problem": problems, "width": 0, "height": 0})
    if table.warnings:
        about.attrs["warnings"] = list(table.warnings)
    return about, vectors


def names_in(path: Path, source: Source) -> set[str]:
    """The headers or keys of a file of embeddings, in lower case."""
    with table_files.unpacked(path) as file:
        if zipfile.is_zipfile(file) and file.suffix.lower() in ARRAYS:
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy").casefold() for name in archive.namelist()}
        if file.suffix.lower() in ARRAYS:
            return set()
    header = table_files.column_names(path, EMBEDDINGS.known_names(source))
    return {name.casefold() for name in header or source.columns.values()}


def _with_images(table: UserTable, source: Source) -> UserTable:
    """The names may be the index that pandas saved, or the first column under no header."""
    table = in_our_names(table, EMBEDDINGS, source)
    if table.has("image"):
        return table
    if not table.has_header and table.frame.iloc[:, 0].str.fullmatch(r"[-+\d.eE]+").mean() < 0.5:
        return replace(table, frame=table.frame.rename(columns={"1": "image"}))
    if table.unnamed is not None and not table.unnamed.astype("str").str.isdigit().all():
        return replace(table, frame=table.frame.assign(image=table.unnamed))
    return table


def _read_parquet(path: Path, file: Path, source: Source) -> Embedded:
    whole = table_files.read_parquet(path, file)
    theirs = {ours.casefold(): name for ours, name in source.columns.items()}
    wanted = theirs.get("embedding", "embedding").strip().casefold()
    header = {name.strip().casefold(): name for name in whole.column_names}
    name = header.get(wanted, header.get("embedding"))
    if name is None:
        return _from_columns(_with_images(table_files.from_arrow(path, whole), source))
    element = getattr(whole[name].type, "value_type", pa.null())
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise FaceparityError(f"{path} needs a column `embedding` that holds lists of numbers.")
    table = _with_images(table_files.from_arrow(path, whole.drop_columns(name)), source)
    return _from_lists(table, whole[name])


def _read_text(path: Path, file: Path, source: Source) -> Embedded:
    known, required = EMBEDDINGS.known_names(source), EMBEDDINGS.required_names(source)
    table = _with_images(table_files.read_unpacked(path, file, known, required), source)
    if not table.has("embedding"):
        return _from_columns(table)
    cells = table.text("embedding", required=False).fillna("").str.strip("[]() ")
    # In "0,5 0,25" the commas are decimal marks, and splitting at them would invent numbers.
    unclear = cells.str.contains(r"\d,\d") & cells.str.contains(r"\d[ ;]")
    table.refuse("embedding", unclear, "seems to hold decimal commas. Use decimal points.")
    vectors = []
    for row, cell in enumerate(cells):
        try:
            vectors.append(np.array(cell.replace(",", " ").split(), np.float32))
        except ValueError as error:
            table.fail(row, f"the embedding is not a whole list of numbers ({error}).")
    return _from_lists(table, pa.array(vectors, pa.large_list(pa.float32())))


def _from_lists(table: UserTable, lists: pa.Array | pa.ChunkedArray) -> Embedded:
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = sizes > 0
    size = int(np.bincount(sizes[present], minlength=1).argmax()) or 1
    problem = f"has an embedding of another size than the usual {size}. Use one model per table."
    table.refuse("image", present & (sizes != size), problem)
    vectors = np.full((len(table), size), np.nan, np.float32)
    vectors[present] = pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(-1, size)
    return table, vectors


def _from_columns(table: UserTable) -> Embedded:
    table.column("image")
    dimensions = _dimensions(table)
    vectors = np.empty((len(table), len(dimensions)), np.float32)
    for place, name in enumerate(dimensions):
        vectors[:, place] = table.numbers(name)
    return table, vectors


def _dimensions(table: UserTable) -> list[str]:
    """The longest series of numbered columns, such as `e0` to `e511`, in the numbers' order."""
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in table.frame:
        if found := DIMENSION.fullmatch(name):
            series[found["prefix"].casefold()].append((int(found["number"]), name))
    longest, *others = [*sorted(map(sorted, series.values()), key=len, reverse=True), []]
    if len(longest) < 2:
        table.column("embedding")
    if 2 * len(others[0]) > len(longest):
        raise FaceparityError(
            f"{table.path}: the dimensions could be the columns from {longest[0][1]!r} on, or "
            f"those from {others[0][0][1]!r} on. Remove the ones that are not."
        )
    start = min(longest[0][0], 2)  # the names may take up column 1
    for expected, (number, name) in enumerate(longest, start):
        if number != expected:
            raise FaceparityError(
                f"{table.path}: the dimensions' numbers skip or repeat at the column {name!r}. "
                "Give each dimension one column."
            )
    if not table.has_header:  # nothing else tells a dimension from a label or a count
        for _, name in longest:
            numbers = table.numbers(name)
            if (numbers == np.round(numbers)).all():
                raise FaceparityError(
                    f"{table.path} has no header, and its column {name} of whole numbers may not "
                    "be a dimension. Add a header, such as image,e0,e1."
                )
    return [name for _, name in longest]
