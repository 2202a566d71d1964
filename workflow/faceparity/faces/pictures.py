"""Decode pictures as people really have them, into upright 8-bit RGB."""

import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from faceparity.datasets.records import read_record

MAX_PIXELS = 64_000_000
PIXELS_AT_ONCE = 32_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "AVIF")
CHUNK = 64
"""Images are processed in chunks, and shards hold whole chunks. So an image is in the same batch,
and gets the same result to the last bit, whatever the number of shards."""

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Unreadable:
    reason: str


def load_picture(file: str, offset: int = 0, length: int = 0) -> Image.Image | Unreadable:
    """The picture in a file, or in `length` bytes of a file that packs many."""
    if not file:
        return Unreadable("missing file")
    try:
        with Path(file).open("rb") as stream:
            if file.lower().endswith(".rec"):
                source: BinaryIO = BytesIO(read_record(stream, offset)[1])
            else:
                stream.seek(offset)
                source = BytesIO(stream.read(length)) if length else stream
            picture = Image.open(source, formats=FORMATS)
            if picture.width * picture.height > MAX_PIXELS:
                return Unreadable("too many pixels")
            return _as_rgb(ImageOps.exif_transpose(picture))
    except Image.DecompressionBombError:
        return Unreadable("too many pixels")
    except Exception:  # damaged files make Pillow's decoders raise almost anything
        return Unreadable("unreadable file")


def load_row(row: Any) -> Image.Image | Unreadable:
    """The picture in a row of a table of pictures, cut to its `region` if it has one."""
    picture = load_picture(row.file, row.offset, row.length)
    if isinstance(picture, Unreadable) or not hasattr(row, "region"):
        return picture
    left, top, right, bottom = (int(edge) for edge in row.region)
    if not 0 < (right - left) * (bottom - top) <= MAX_PIXELS or right < left:
        return Unreadable("impossible face box")
    return picture.crop((left, top, right, bottom))


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def shard_of(pictures: pd.DataFrame, shard: int, shards: int) -> pd.DataFrame:
    chunks = -(-len(pictures) // CHUNK)
    start, stop = (chunks * n // shards * CHUNK for n in (shard, shard + 1))
    return pictures.iloc[start:stop]


def chunks_of(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (table.iloc[start : start + CHUNK] for start in range(0, len(table), CHUNK))


def load_ahead(table: pd.DataFrame, threads: int) -> Iterator[list[Image.Image | Unreadable]]:
    """A table's pictures in batches, while threads decode the next ones.

    A batch ends with its chunk, or sooner if its pictures are large, which bounds the memory.
    """
    rows, pixels, ahead = table.itertuples(), 0, threads
    coming: deque[Future[Image.Image | Unreadable]] = deque()
    batch: list[Image.Image | Unreadable] = []
    with ThreadPoolExecutor(threads) as pool:
        for number in range(1, len(table) + 1):
            coming += (pool.submit(load_row, r) for r in islice(rows, max(0, ahead - len(coming))))
            batch.append(picture := coming.popleft().result())
            if not isinstance(picture, Unreadable):
                pixels += (size := picture.width * picture.height)
                ahead = max(threads, min(CHUNK, PIXELS_AT_ONCE // size))
            if pixels >= PIXELS_AT_ONCE or number % CHUNK == 0 or number == len(table):
                yield batch
                batch, pixels = [], 0
