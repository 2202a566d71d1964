from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from faceparity.data.image_files import read_locations
from faceparity.faces.images import LandmarkWarp, cut_chunks
from faceparity.files import atomic
from faceparity.runtime import Progress
from faceparity.stages import Output
from faceparity.storage import write_table


def pack(*, faces: Path, root: Path, threads: int, out_table: Output, out_crops: Output) -> None:
    table = read_locations(faces, root)
    progress = Progress(len(table), "images")
    files, ends = [], [0]
    with atomic(out_crops) as scratch, scratch.open("wb") as file:
        for crop in chain.from_iterable(cut_chunks(table, LandmarkWarp("centre"), threads)):
            files.append("" if isinstance(crop, str) else out_crops.name)
            if not isinstance(crop, str):
                Image.fromarray(crop).save(file, "JPEG", quality=95, subsampling=0)
            ends.append(file.tell())
            progress.advance()
    places = {"file": pd.array(files, "str"), "offset": ends[:-1], "length": np.diff(ends)}
    write_table(out_table, table[["image"]].assign(**places))
