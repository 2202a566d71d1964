"""A user's table of embeddings: `image`, and `embedding` as a list of numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from faceparity.arrays import Floats
from faceparity.datasets import table_files
from faceparity.datasets.dataset import Source
from faceparity.datasets.user_tables import UserTable
from faceparity.errors import FaceparityError


def read_precomputed(path: Path, source: Source | None = None) -> tuple[pd.DataFrame, Floats]:
    """The images with their problems, and the vectors. An empty embedding is a failure to
    acquire."""
    table, lists = _read_parquet(path) if table_files.is_parquet(path) else _read_csv(path)
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = sizes > 0
    if not present.any():
        raise FaceparityError(f"{path}: every embedding is empty.")
    size = int(np.bincount(sizes[present]).argmax())
    problem = f"has an embedding of another size than the usual {size}. Use one model per table."
    table.refuse("image", present & (sizes != size), problem)
    vectors = np.zeros((len(names), size), np.float32)
    vectors[present] = pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(-1, size)
    remedy = "Correct it, or leave the embedding empty to count a failure to acquire."
    table.refuse("image", ~np.isfinite(vectors).all(axis=1), f"has a NaN or infinity. {remedy}")
    table.refuse("image", present & ~vectors.any(axis=1), f"has an embedding of zeros. {remedy}")
    problems = np.where(present, "", "empty embedding")
    return pd.DataFrame({"image": names, "problem": problems, "width": 0, "height": 0}), vectors


def _read_parquet(path: Path) -> tuple[UserTable, pa.ChunkedArray]:
    whole = table_files.read_parquet(path)
    name = next((n for n in whole.column_names if n.strip().casefold() == "embedding"), None)
    element = getattr(whole[name].type, "value_type", pa.null()) if name else pa.null()
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise FaceparityError(f"{path} needs a column `embedding` that holds lists of numbers.")
    return table_files.from_arrow(path, whole.drop_columns(name)), whole[name]


def _read_csv(path: Path) -> tuple[UserTable, pa.Array]:
    table = table_files.read_user_table(path)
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
    return table, pa.array(vectors, pa.large_list(pa.float32()))
