"""Align one shard of a training set once, into a file that training reads at random."""

from itertools import chain

from PIL import Image

from faceparity.faces.align import LandmarkWarp
from faceparity.faces.crops import cut_chunks
from faceparity.progress import Progress
from faceparity.store.atomic import atomic
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    faces = read_table(job.input("faces"))
    progress = Progress(len(faces), "images")
    problems, ends = [], [0]
    with atomic(job.outputs["crops"]) as scratch, scratch.open("wb") as file:
        for crop in chain.from_iterable(cut_chunks(faces, LandmarkWarp("centre"), job.threads)):
            problems.append(crop if isinstance(crop, str) else "")
            if not isinstance(crop, str):
                Image.fromarray(crop).save(file, "JPEG", quality=95, subsampling=0)
            ends.append(file.tell())
            progress.advance()
    table = faces[["image"]].assign(
        problem=problems, file=str(job.outputs["crops"]), offset=ends[:-1]
    )
    write_output(
        job,
        "table",
        table.assign(length=ends[1:] - table.offset).astype(
            {"problem": "str", "offset": int, "length": int}
        ),
    )
