"""Draw a face from shaded ellipses: geometry belongs to the person, pose and light to the image."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from faceparity.arrays import Floats

GROUPS = ("A", "B", "C", "D")
STYLES = ("X", "Y")
TRAITS = 24
# Groups differ in traits that stand for no real population: a tint and a shift of the geometry.
TINTS = np.array([[205, 165, 140], [190, 168, 125], [200, 150, 150], [172, 150, 135]])
GROUP_SHIFTS = np.random.default_rng(7).normal(0, 0.8, (len(GROUPS), TRAITS))
LANDMARKS = np.array([-0.39 - 0.22j, 0.39 - 0.22j, 0.22j, -0.3 + 0.62j, 0.3 + 0.62j])
# The scale and place that put those on ArcFace's template.
ALIGNED_UNIT, ALIGNED_ORIGIN = 47.5, 56 + 62.2j


@dataclass(frozen=True)
class Person:
    group: int
    style: int
    age: int
    traits: Floats


def new_person(group: int, style: int, random: np.random.Generator) -> Person:
    traits = GROUP_SHIFTS[group] + random.normal(0, 0.8, TRAITS)
    return Person(group, style, int(random.integers(3, 75)), traits)


class _Canvas:
    """Coordinates are in face units: about -1 to 1 across the face, with y pointing down."""

    def __init__(self, size: tuple[int, int], random: np.random.Generator, aligned: bool) -> None:
        width, height = size
        rows, columns = np.mgrid[:height, :width].astype(np.float32)
        unit = min(size) * random.uniform(0.29, 0.34)
        self.origin = complex(width * random.normal(0.5, 0.02), height * random.normal(0.5, 0.02))
        if aligned:
            unit, self.origin = ALIGNED_UNIT, ALIGNED_ORIGIN
        x, y = (columns - self.origin.real) / unit, (rows - self.origin.imag) / unit
        roll = random.normal(0, 0.02 if aligned else 0.08)
        cos, sin = float(np.cos(roll)), float(np.sin(roll))
        self.x, self.y, self.unit = x * cos + y * sin, y * cos - x * sin, unit
        self.axis = unit * complex(cos, sin)
        self.pixels = np.full((3, height, width), random.uniform(60, 200, (3, 1, 1)), np.float32)

    def ellipse(
        self,
        centre: tuple[float, float],
        radii: tuple[float, float],
        colour: Floats,
        *,
        blur: float = 1.0,
        slant: float = 0.0,
        bend: float = 0.0,
        shade: float = 0.0,
    ) -> None:
        point = self.origin + complex(*centre) * self.axis
        reach = 1.2 * max(radii) * self.unit + blur * max(radii) / min(radii) / 2 + 1
        window = tuple(
            slice(max(int(c - reach), 0), int(c + reach) + 1) for c in (point.imag, point.real)
        )
        dx = self.x[window] - np.float32(centre[0])
        dy = (
            self.y[window]
            - np.float32(centre[1])
            - dx * (np.float32(slant) + np.float32(bend) * dx)
        )
        distance = np.hypot(dx / np.float32(radii[0]), dy / np.float32(radii[1]))
        cover = np.clip((1 - distance) * np.float32(min(radii) * self.unit / blur) + 0.5, 0, 1)
        pixels = self.pixels[:, *window]
        paint = colour.astype(np.float32)[:, None, None]
        pixels += cover * ((paint * (1 - shade * distance**2) if shade else paint) - pixels)


def draw_face(
    person: Person,
    age: int,
    size: tuple[int, int],
    random: np.random.Generator,
    *,
    aligned: bool = False,
) -> Image.Image:
    """The image's `info["landmarks"]` holds its five landmarks."""
    t = 2 * np.tanh((person.traits + random.normal(0, 0.22, TRAITS)) / 2)
    canvas = _Canvas(size, random, aligned)
    skin = TINTS[person.group] * (1 + 0.06 * t[0]) + 5 * t[1:4]
    grey = np.clip((age - 30) / 50, 0, 1)
    hair = (1 - grey) * (np.array([70, 52, 40]) * (1 + 0.3 * t[4]) + 9 * t[5:8]) + grey * 175
    width, turn = 0.92 + 0.04 * t[8], random.normal(0, 0.05)

    canvas.ellipse((0, 0.55 * person.style - 0.45), (width + 0.16, 1 + 0.55 * person.style), hair)
    canvas.ellipse((0, 1.5), (0.45, 0.8), skin * 0.7)
    canvas.ellipse((0, 0.05), (width, 1.18 + 0.04 * t[9]), skin, shade=0.25)
    canvas.ellipse((turn, -1.15), (width * 0.9, 0.36 + 0.06 * t[10]), hair, slant=0.08 * t[11])
    eye = (0.16 + 0.014 * t[12]) * (1.15 - 0.3 * min(age, 40) / 40)
    for side in (-1, 1):
        x, y = turn + side * (0.39 + 0.025 * t[13]), -0.22
        canvas.ellipse((x, y - 0.02), (0.27, 0.17), skin * 0.72, blur=5)
        canvas.ellipse((x, y), (eye * 1.1, eye * 0.52), np.array([225.0, 220, 215]))
        canvas.ellipse((x, y), (eye * 0.5, eye * 0.52), 55 + 16 * np.array([t[14], 0, -t[14]]))
        canvas.ellipse((x, y), (eye * 0.22, eye * 0.22), np.full(3, 15.0))
        canvas.ellipse(
            (x, y - 0.23 - 0.025 * t[15]),
            (0.22 + 0.02 * t[16], 0.045 + 0.011 * t[17]),
            hair * 0.7,
            slant=side * 0.1 * t[18],
            bend=1.0,
        )
    nose_y, nose = 0.26 + 0.03 * t[19], 0.16 + 0.022 * t[20]
    canvas.ellipse((1.5 * turn, nose_y), (nose * 1.2, 0.1), skin * 0.68, blur=3)
    canvas.ellipse((1.5 * turn, nose_y - 0.2), (0.075, 0.24), skin * 1.08, blur=3)
    for side in (-1, 1):
        canvas.ellipse((1.5 * turn + side * nose * 0.55, nose_y + 0.02), (0.045, 0.03), skin * 0.35)
    mouth, smile = 0.3 + 0.03 * t[21], -random.uniform(0, 0.8)
    lips = skin * np.array([0.82 + 0.05 * t[22], 0.52, 0.56])
    canvas.ellipse((turn, 0.62), (mouth, 0.085 + 0.018 * t[23]), lips, bend=smile)
    canvas.ellipse((turn, 0.62), (mouth, 0.018), skin * 0.25, bend=smile)

    light = random.normal(1, 0.08) + random.normal(0, 0.07) * canvas.x
    pixels = canvas.pixels * light * random.normal(1, 0.025, (3, 1, 1)).astype(np.float32)
    pixels += 3 * random.standard_normal(pixels.shape, np.float32)
    image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8).transpose(1, 2, 0))
    marks = canvas.origin + canvas.axis * (turn + LANDMARKS)
    image.info["landmarks"] = np.c_[marks.real, marks.imag]
    return image
