"""Find every face in one shard of a data set's images."""

import logging

import pyarrow as pa
import torch

from faceparity.faces.detect import Detector
from faceparity.faces.pictures import Unreadable, load_ahead, shard_of
from faceparity.models.device import choose_device, describe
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


def run(job: Job) -> None:
    torch.set_num_threads(job.threads)
    device = choose_device(job.device)
    logging.info("Device: %s", describe(device))
    shard = shard_of(read_table(job.input("pictures")), job.settings["shard"], job.settings["of"])
    detector, progress, rows = Detector(device), Progress(len(shard), "images"), []
    for pictures in load_ahead(shard, job.threads):
        faces = iter(detector.detect([p for p in pictures if not isinstance(p, Unreadable)]))
        # As lists: small arrays that stay would pin the heap between the large ones.
        rows += [
            (p.reason, 0, 0, [])
            if isinstance(p, Unreadable)
            else ("", *p.size, next(faces).ravel().tolist())
            for p in pictures
        ]
        progress.advance(len(pictures))
    table = pa.Table.from_pandas(shard, preserve_index=False)
    for place, field in enumerate(FOUND):
        table = table.append_column(field, pa.array([row[place] for row in rows], field.type))
    write_output(job, "table", table, device=describe(device))
