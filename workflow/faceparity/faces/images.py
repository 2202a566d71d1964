"""Decode images, and cut out their faces as a network takes them."""

import hashlib
import secrets
import struct
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image, ImageOps

from faceparity.arrays import Floats, Pixels, slices
from faceparity.data.benchmarks import read_record
from faceparity.errors import FaceparityError

MAX_PIXELS = 64_000_000
PIXELS_AT_ONCE = 32_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "AVIF")
CHUNK = 64
"""Images are processed in chunks, and shards hold whole chunks. So in a first run an image is in
the same batch, and gets the same result to the last bit, whatever the number of shards."""
NO_FACE = "no face found"

Choice = Literal["largest", "centre", "confident"]
# Where ArcFace wants the eyes, the nose and the corners of the mouth, in 112 x 112 pixels.
EYES, NOSE = [[38.2946, 51.6963], [73.5318, 51.5014]], [56.0252, 71.7366]
TEMPLATE = np.array([*EYES, NOSE, [41.5493, 92.3655], [70.7299, 92.2041]])
TEMPLATE_SIZE = 112
NARROW_WIDTH = 96
"""SphereFace's crop is the middle 96 columns of ArcFace's."""
FIELDS = 15
"""A face is a row of numbers: its box (4), its confidence, and x and y of five landmarks."""
SIZE_FIELDS = {"width": pa.int32(), "height": pa.int32()}
DETECTED = pa.schema({"problem": pa.string(), **SIZE_FIELDS, "faces": pa.list_(pa.float32())})

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Unreadable:
    """Stands for an image that cannot be decoded."""

    reason: str


@contextmanager
def _opened(file: str, offset: int, length: int) -> Iterator[BufferedReader | BytesIO]:
    with Path(file).open("rb") as stream:
        if file.lower().endswith(".rec"):
            yield BytesIO(read_record(stream, offset)[1])
        else:
            stream.seek(offset)
            yield BytesIO(stream.read(length)) if length else stream


def content_of(row: Any) -> str:
    """The sha256 of the image in a row of a table of images."""
    try:
        with _opened(row.file, row.offset, row.length) as source:
            return hashlib.file_digest(source, "sha256").hexdigest()
    except (OSError, ValueError, struct.error):
        return secrets.token_hex()  # so that it is never taken for another


def load_image(file: str, offset: int = 0, length: int = 0) -> Image.Image | Unreadable:
    """As upright 8-bit RGB, the image in a file, or in `length` bytes of one that packs many."""
    if not file:
        return Unreadable("missing file")
    try:
        with _opened(file, offset, length) as source:
            image = Image.open(source, formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                return Unreadable("too many pixels")
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            # Pillow's own conversion clips 16-bit values instead of scaling them.
            upright = Image.fromarray((np.asarray(upright).clip(0, 65535) >> 8).astype(np.uint8))
        return upright if upright.mode == "RGB" else upright.convert("RGB")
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


def shard_of(images: pd.DataFrame, number: int, shards: int) -> pd.DataFrame:
    chunks = -(-len(images) // CHUNK)
    start, stop = (chunks * n // shards * CHUNK for n in (number, number + 1))
    return images.iloc[start:stop]


def load_ahead(table: pd.DataFrame, threads: int) -> Iterator[list[Image.Image | Unreadable]]:
    """A table's images in batches, while threads decode the next ones.

    A batch ends with its chunk, or sooner if its images are large, which bounds the memory.
    """
    rows = table.itertuples()
    pixels, ahead = 0, threads
    coming: deque[Future[Image.Image | Unreadable]] = deque()
    batch: list[Image.Image | Unreadable] = []
    with ThreadPoolExecutor(threads) as pool:
        for number in range(1, len(table) + 1):
            coming += (pool.submit(load_row, r) for r in islice(rows, max(0, ahead - len(coming))))
            image = coming.popleft().result()
            batch.append(image)
            if not isinstance(image, Unreadable):
                size = image.width * image.height
                pixels += size
                ahead = max(threads, min(CHUNK, PIXELS_AT_ONCE // size))
            if pixels >= PIXELS_AT_ONCE or number % CHUNK == 0 or number == len(table):
                yield batch
                batch, pixels = [], 0


def choose_face(faces: Floats, size: tuple[int, int], choice: Choice) -> Floats:
    boxes = faces[:, :4].astype(np.float64)
    area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    offset = (boxes[:, :2] + boxes[:, 2:] - size) / 2
    merit = {
        "largest": area,
        "centre": area - 2 * (offset**2).sum(axis=1),
        "confident": faces[:, 4],
    }
    return faces[merit[choice].argmax()]


@dataclass(frozen=True)
class BoxCrop:
    """FaceNet's crop. The margin is in pixels of the result."""

    face: Choice
    margin: int
    size: int = 160
    min_confidence: float = 0.7

    @property
    def width(self) -> int:
        return self.size

    def cut(self, image: Image.Image, face: Floats) -> Pixels:
        box = face[:4].astype(np.float64)
        pad = (box[2:] - box[:2]) * self.margin / (self.size - self.margin) / 2
        left, top = np.maximum(box[:2] - pad, 0).astype(int).tolist()
        right, bottom = np.minimum(box[2:] + pad, image.size).astype(int).tolist()
        region = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        return np.asarray(region.resize((self.size, self.size), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class LandmarkWarp:
    """ArcFace's crop: a similarity transform of five landmarks onto the template."""

    face: Choice
    size: int = TEMPLATE_SIZE
    """The height."""
    is_narrow: bool = False
    min_confidence: float = 0.8

    @classmethod
    def for_network(cls, name: object, face: Choice, height: int, width: int) -> Self:
        crop = cls(face, height, is_narrow=width != height)
        if crop.width != width:
            raise FaceparityError(
                f"{name} takes faces {height} pixels high and {width} wide. An aligned face is "
                f"square, or {TEMPLATE_SIZE} high to {NARROW_WIDTH} wide as SphereFace's is. For "
                "another shape, give the model's embeddings instead."
            )
        return crop

    @property
    def width(self) -> int:
        return self.size * NARROW_WIDTH // TEMPLATE_SIZE if self.is_narrow else self.size

    def cut(self, image: Image.Image, face: Floats) -> Pixels:
        # The least-squares `scale * z + shift`, with points as complex numbers.
        as_complex = np.array([1, 1j])
        source = face[5:].reshape(5, 2) @ as_complex
        target = (TEMPLATE * self.size / TEMPLATE_SIZE) @ as_complex - (self.size - self.width) / 2
        centred = source - source.mean()
        scale = np.vdot(centred, target) / np.vdot(centred, centred)
        shift = complex(target.mean() - scale * source.mean())
        # Pillow maps the result back to the source, and counts from pixel corners, not centres.
        half = 0.5 + 0.5j
        back = 1 / complex(scale)
        origin = half - back * (half + shift)
        matrix = (back.real, -back.imag, origin.real, back.imag, back.real, origin.imag)
        warp, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        return np.asarray(image.transform((self.width, self.size), warp, matrix, bilinear))


Crop = BoxCrop | LandmarkWarp


def resized(aligned: Image.Image, size: int, width: int | None = None) -> Pixels:
    """For a face that is aligned already. A narrow crop takes the middle of a square one."""
    width = width or size
    side = aligned.width * (1 - width / size) / 2 if aligned.width == aligned.height else 0
    box = side, 0, aligned.width - side, aligned.height
    return np.asarray(aligned.resize((width, size), Image.Resampling.BILINEAR, box))


def _cut(row: Any, crop: Crop) -> Pixels | str:
    if row.problem:
        return row.problem
    image = load_row(row)
    if isinstance(image, Unreadable):
        return image.reason
    if not hasattr(row, "faces"):
        return resized(image, crop.size, crop.width)
    faces = np.reshape(row.faces, (-1, FIELDS))
    faces = faces[faces[:, 4] > crop.min_confidence]
    return crop.cut(image, choose_face(faces, image.size, crop.face)) if len(faces) else NO_FACE


def cut_chunks(faces: pd.DataFrame, crop: Crop, threads: int) -> Iterator[list[Pixels | str]]:
    """For each chunk of a table of faces, each image's crop or the reason it has none.

    Threads cut the next chunk meanwhile.
    """
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Iterator[Pixels | str]] = deque()
        for chunk in slices(len(faces), CHUNK):
            coming.append(pool.map(lambda row: _cut(row, crop), faces.iloc[chunk].itertuples()))
            if len(coming) > 1:
                yield list(coming.popleft())
        yield from map(list, coming)
