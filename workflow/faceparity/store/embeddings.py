"""Embedding tables: one row per image, with a vector or the reason there is none."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity.arrays import Floats
from faceparity.store.tables import column_vectors, read_arrow, read_notes, vector_column

NO_EMBEDDING = "not in the embeddings table"


def embeddings_table(about: pd.DataFrame, vectors: Floats) -> pa.Table:
    """`about` has `image`, `problem` ("" for none), and `width` and `height` (0 if unknown)."""
    table = pa.Table.from_pandas(
        about[["image", "problem", "width", "height"]].astype({"image": str, "problem": str}),
        preserve_index=False,
    )
    return table.append_column("embedding", vector_column(vectors.astype(np.float32, copy=False)))


def read_embeddings(shards: Sequence[Path], images: pd.Series) -> tuple[pd.DataFrame, Floats]:
    return in_image_order(map(read_arrow, shards), images)


def in_image_order(shards: Iterable[pa.Table], images: pd.Series) -> tuple[pd.DataFrame, Floats]:
    """The shards' rows in the order of `images`. An image with a problem has a zero vector."""
    index = pd.Index(images)
    about = pd.DataFrame({"problem": NO_EMBEDDING, "width": 0, "height": 0}, range(len(index)))
    vectors: Floats | None = None
    for table in shards:
        found = column_vectors(table["embedding"])
        if vectors is None:
            vectors = np.zeros((len(index), found.shape[1]), np.float32)
        rows = index.get_indexer(table["image"].to_pandas())
        wanted = rows >= 0
        vectors[rows[wanted]] = found[wanted]
        for column in about:
            about.loc[rows[wanted], column] = table[column].to_pandas().to_numpy()[wanted]
    assert vectors is not None
    return about, vectors


def origin_of(embeddings: Sequence[Path]) -> dict[str, Any]:
    """The weights and the devices behind these shards."""
    shards = [read_notes(path) for path in embeddings]
    devices = {
        step: ", ".join(sorted({shard.get(note) or "" for shard in shards}))
        for step, note in (("detection", "detection_device"), ("embedding", "device"))
    }
    return {"weights_sha256": shards[0]["sha256"] if shards else None, "devices": devices}
