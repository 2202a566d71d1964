"""Align one shard of a training set once, into a file that training reads at random."""

from itertools import chain

import numpy as np
import pandas as pd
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
    files, ends = [], [0]
    with atomic(job.outputs["crops"]) as scratch, scratch.open("wb") as file:
        for crop in chain.from_iterable(cut_chunks(faces, LandmarkWarp("centre"), job.threads)):
            files.append("" if isinstance(crop, str) else str(job.outputs["crops"]))
            if not isinstance(crop, str):
                Image.fromarray(crop).save(file, "JPEG", quality=95, subsampling=0)
            ends.append(file.tell())
            progress.advance()
    places = {
        "file": pd.array(files, "str"),
        "offset": np.array(ends)[:-1],
        "length": np.diff(ends),
    }
    write_output(job, "table", faces[["image"]].assign(**places))
