"""Find every face in one shard of a data set's images."""

import logging
from functools import partial
from typing import Any

import pyarrow as pa
from PIL import Image

from faceparity.faces.detect import Detector
from faceparity.faces.pictures import Unreadable, load_ahead, shard_of
from faceparity.models.device import choose_device, describe
from faceparity.parallel import in_order
from faceparity.progress import Progress
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output

FOUND = pa.schema(
    {
        "problem": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "faces": pa.list_(pa.float32()),
    }
)


def _rows(detector: Detector, pictures: list[Image.Image | Unreadable]) -> list[tuple[Any, ...]]:
    """Faces are lists: small arrays that stay would pin the heap between the large ones."""
    faces = iter(detector.detect([p for p in pictures if not isinstance(p, Unreadable)]))
    return [
        (p.reason, 0, 0, [])
        if isinstance(p, Unreadable)
        else ("", *p.size, next(faces).ravel().tolist())
        for p in pictures
    ]


def run(job: Job) -> None:
    device = choose_device(job.device)
    logging.info("Device: %s", describe(device))
    shard = shard_of(read_table(job.input("pictures")), job.settings["shard"], job.settings["of"])
    progress, rows = Progress(len(shard), "images"), []
    batches, threads = load_ahead(shard, job.threads), job.threads if device.type == "cpu" else 1
    for found in in_order(partial(_rows, Detector(device)), batches, threads):
        rows += found
        progress.advance(len(found))
    table = pa.Table.from_pandas(shard, preserve_index=False)
    for place, field in enumerate(FOUND):
        table = table.append_column(field, pa.array([row[place] for row in rows], field.type))
    write_output(job, "table", table, device=describe(device))
