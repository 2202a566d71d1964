"""Choose one of an image's faces, and cut it out as a network expects it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from faceparity.arrays import Floats, Pixels

Choice = Literal["largest", "centre", "confident"]
# Where ArcFace wants the eyes, the nose and the corners of the mouth, in 112 x 112 pixels.
TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)
TEMPLATE_SIZE = 112
FIELDS = 15
"""A face is a row of numbers: its box (4), its confidence, and x and y of five landmarks."""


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
    min_confidence: float = 0.8

    def cut(self, image: Image.Image, face: Floats) -> Pixels:
        scale, shift = similarity(face[5:].reshape(5, 2), TEMPLATE * self.size / TEMPLATE_SIZE)
        # Pillow maps the result back to the source, and counts from pixel corners, not centres.
        half = 0.5 + 0.5j
        back = 1 / scale
        origin = half - back * (half + shift)
        matrix = (back.real, -back.imag, origin.real, back.imag, back.real, origin.imag)
        size = (self.size, self.size)
        return np.asarray(
            image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        )


Crop = BoxCrop | LandmarkWarp


def resized(aligned: Image.Image, size: int) -> Pixels:
    """For a face that is aligned already."""
    return np.asarray(aligned.resize((size, size), Image.Resampling.BILINEAR))


def similarity(source: Floats, target: Floats) -> tuple[complex, complex]:
    """The least-squares `scale * z + shift` between two sets of points, as complex numbers."""
    z, w = source @ np.array([1, 1j]), target @ np.array([1, 1j])
    centred = z - z.mean()
    scale = np.vdot(centred, w) / np.vdot(centred, centred)
    return complex(scale), complex(w.mean() - scale * z.mean())
