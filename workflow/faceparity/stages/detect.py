"""Find every face in one shard of a data set's images."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import torch

from faceparity.faces.detect import Detector
from faceparity.faces.pictures import Unreadable, chunks_of, load_row, shard_of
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
    with ThreadPoolExecutor(job.threads) as pool:
        for chunk in chunks_of(shard):
            pictures = list(pool.map(load_row, chunk.itertuples()))
            faces = iter(detector.detect([p for p in pictures if not isinstance(p, Unreadable)]))
            # As lists: small arrays that stay would pin the heap between the large ones.
            rows += [
                {"problem": p.reason, "width": 0, "height": 0, "faces": []}
                if isinstance(p, Unreadable)
                else {
                    "problem": "",
                    "width": p.width,
                    "height": p.height,
                    "faces": next(faces).ravel().tolist(),
                }
                for p in pictures
            ]
            progress.advance(len(chunk))
    table, found = (
        pa.Table.from_pandas(shard, preserve_index=False),
        pa.Table.from_pylist(rows, FOUND),
    )
    for name in FOUND.names:
        table = table.append_column(name, found[name])
    write_output(job, "table", table, device=describe(device))
