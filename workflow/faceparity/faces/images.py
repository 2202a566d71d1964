"""Decode images as people really have them, into upright 8-bit RGB."""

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


def load_image(file: str, offset: int = 0, length: int = 0) -> Image.Image | Unreadable:
    """The image in a file, or in `length` bytes of a file that packs many."""
    if not file:
        return Unreadable("missing file")
    try:
        with Path(file).open("rb") as stream:
            if file.lower().endswith(".rec"):
                source: BinaryIO = BytesIO(read_record(stream, offset)[1])
            else:
                stream.seek(offset)
                source = BytesIO(stream.read(length)) if length else stream
            image = Image.open(source, formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                return Unreadable("too many pixels")
            return _as_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        return Unreadable("too many pixels")
    except Exception:  # damaged files make Pillow's decoders raise almost anything
        return Unreadable("unreadable file")


def load_row(row: Any) -> Image.Image | Unreadable:
    """The image in a row of a table of images, cut to its `region` if it has one."""
    image = load_image(row.file, row.offset, row.length)
    if isinstance(image, Unreadable) or not hasattr(row, "region"):
        return image
    left, top, right, bottom = (int(edge) for edge in row.region)
    if not 0 < (right - left) * (bottom - top) <= MAX_PIXELS or right < left:
        return Unreadable("impossible face box")
    return image.crop((left, top, right, bottom))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def shard_of(images: pd.DataFrame, shard: int, shards: int) -> pd.DataFrame:
    chunks = -(-len(images) // CHUNK)
    start, stop = (chunks * n // shards * CHUNK for n in (shard, shard + 1))
    return images.iloc[start:stop]


def chunks_of(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (table.iloc[start : start + CHUNK] for start in range(0, len(table), CHUNK))


def load_ahead(table: pd.DataFrame, threads: int) -> Iterator[list[Image.Image | Unreadable]]:
    """A table's images in batches, while threads decode the next ones.

    A batch ends with its chunk, or sooner if its images are large, which bounds the memory.
    """
    rows, pixels, ahead = table.itertuples(), 0, threads
    coming: deque[Future[Image.Image | Unreadable]] = deque()
    batch: list[Image.Image | Unreadable] = []
    with ThreadPoolExecutor(threads) as pool:
        for number in range(1, len(table) + 1):
            coming += (pool.submit(load_row, r) for r in islice(rows, max(0, ahead - len(coming))))
            batch.append(image := coming.popleft().result())
            if not isinstance(image, Unreadable):
                pixels += (size := image.width * image.height)
                ahead = max(threads, min(CHUNK, PIXELS_AT_ONCE // size))
            if pixels >= PIXELS_AT_ONCE or number % CHUNK == 0 or number == len(table):
                yield batch
                batch, pixels = [], 0
