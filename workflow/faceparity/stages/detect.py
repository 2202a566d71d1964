import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from faceparity.data.image_files import below, read_locations
from faceparity.faces.devices import choose_device, describe
from faceparity.faces.images import Unreadable, load_ahead, shard_of
from faceparity.faces.mtcnn import Detector
from faceparity.runtime import Progress, in_order
from faceparity.stages import Output
from faceparity.storage import write_table

FOUND = pa.schema(
    {
        "problem": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "faces": pa.list_(pa.float32()),
    }
)


@dataclass(frozen=True)
class Settings:
    shard: int
    shards: int


def _rows(detector: Detector, images: list[Image.Image | Unreadable]) -> list[tuple[Any, ...]]:
    """Faces are lists: small arrays that stay would pin the heap between the large ones."""
    faces = iter(detector.detect([p for p in images if not isinstance(p, Unreadable)]))
    return [
        (p.reason, 0, 0, [])
        if isinstance(p, Unreadable)
        else ("", *p.size, next(faces).ravel().tolist())
        for p in images
    ]


def detect(
    *, locations: Path, root: Path, settings: Settings, device: str, threads: int, out: Output
) -> None:
    where = choose_device(device)
    logging.info("Device: %s", describe(where))
    shard = shard_of(read_locations(locations, root), settings.shard, settings.shards)
    progress, rows = Progress(len(shard), "images"), []
    at_once = threads if where.type == "cpu" else 1
    for found in in_order(partial(_rows, Detector(where)), load_ahead(shard, threads), at_once):
        rows += found
        progress.advance(len(found))
    table = pa.Table.from_pandas(below(shard, root), preserve_index=False)
    for place, field in enumerate(FOUND):
        table = table.append_column(field, pa.array([row[place] for row in rows], field.type))
    write_table(out, table, device=describe(where))
