"""Synthetic faces, written in the layouts of the real data sets so that the real readers run."""

import pickle
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from faceparity.arrays import Floats
from faceparity.data.benchmarks import FOLDS, RECORD_HEADER, RECORD_MAGIC, age_groups
from faceparity.errors import FaceparityError

GROUPS = ("A", "B", "C", "D")
STYLES = ("X", "Y")
TRAITS = 24
# Groups differ in traits that stand for no real population: a tint and a shift of the geometry.
TINTS = np.array([[205, 165, 140], [190, 168, 125], [200, 150, 150], [172, 150, 135]])
GROUP_SHIFTS = np.random.default_rng(7).normal(0, 0.8, (len(GROUPS), TRAITS))
LANDMARKS = np.array([-0.39 - 0.22j, 0.39 - 0.22j, 0.22j, -0.3 + 0.62j, 0.3 + 0.62j])
# The scale and place that put those on ArcFace's template.
ALIGNED_UNIT, ALIGNED_ORIGIN = 47.5, 56 + 62.2j
FRAME = (108, 124)
SQUARE = (128, 128)
TEMPLATE = (112, 112)
BFW_FOLDS = 5


class Person(NamedTuple):
    group: int
    style: int
    age: int
    traits: Floats


class Shot(NamedTuple):
    """One image of a person. `n` counts the person's images, and `serial` everybody's."""

    person: int
    n: int
    serial: int
    group: int
    style: int
    age: int


Pair = tuple[Shot, Shot]
Size = tuple[int, int]


def new_person(group: int, style: int, random: np.random.Generator) -> Person:
    traits = GROUP_SHIFTS[group] + random.normal(0, 0.8, TRAITS)
    return Person(group, style, int(random.integers(3, 75)), traits)


class _Canvas:
    """Coordinates are in face units: about -1 to 1 across the face, with y pointing down."""

    def __init__(self, size: Size, random: np.random.Generator, aligned: bool) -> None:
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
        middle = point.imag, point.real
        window = tuple(slice(max(int(c - reach), 0), int(c + reach) + 1) for c in middle)
        dx = self.x[window] - np.float32(centre[0])
        dy = self.y[window] - np.float32(centre[1])
        dy -= dx * (np.float32(slant) + np.float32(bend) * dx)
        distance = np.hypot(dx / np.float32(radii[0]), dy / np.float32(radii[1]))
        cover = np.clip((1 - distance) * np.float32(min(radii) * self.unit / blur) + 0.5, 0, 1)
        pixels = self.pixels[:, *window]
        paint = colour.astype(np.float32)[:, None, None]
        pixels += cover * ((paint * (1 - shade * distance**2) if shade else paint) - pixels)


def draw_face(
    person: Person, age: int, size: Size, random: np.random.Generator, *, aligned: bool = False
) -> Image.Image:
    """A face of shaded ellipses, with its five landmarks in the image's `info["landmarks"]`.

    The geometry belongs to the person, and the pose and light to the image.
    """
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
        brow_y, brow = y - 0.23 - 0.025 * t[15], (0.22 + 0.02 * t[16], 0.045 + 0.011 * t[17])
        canvas.ellipse((x, brow_y), brow, hair * 0.7, slant=side * 0.1 * t[18], bend=1.0)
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


class Crowd:
    """Drawn people, and pairs among them."""

    def __init__(
        self,
        people: int,
        images: int,
        shares: Sequence[float],
        seed: list[int],
        *,
        aligned: bool = False,
    ) -> None:
        self.random = np.random.default_rng(seed)
        self.images, self.is_aligned = images, aligned
        edges = np.round(np.cumsum([0, *shares]) / sum(shares) * people).astype(int)
        groups = np.repeat(range(len(GROUPS)), np.diff(edges)).tolist()
        self.people = [new_person(g, n % len(STYLES), self.random) for n, g in enumerate(groups)]

    def shots(self, members: Iterable[int] | None = None) -> Iterator[Shot]:
        for number in range(len(self.people)) if members is None else members:
            who = self.people[number]
            for n in range(self.images):
                serial = number * self.images + n
                yield Shot(number, n, serial, who.group, who.style, who.age + n % 10)

    def save(self, shot: Shot, path: Path, size: Size = FRAME) -> Image.Image:
        path.parent.mkdir(parents=True, exist_ok=True)
        person, size = self.people[shot.person], TEMPLATE if self.is_aligned else size
        face = draw_face(person, shot.age, size, self.random, aligned=self.is_aligned)
        face.save(path, "JPEG", quality=90)
        return face

    def aligned_jpeg(self, shot: Shot) -> bytes:
        face = draw_face(self.people[shot.person], shot.age, TEMPLATE, self.random, aligned=True)
        face.save(file := BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    def shuffled(self) -> list[int]:
        return self.random.permutation(len(self.people)).tolist()

    def members(self, group: int) -> list[int]:
        return [index for index, person in enumerate(self.people) if person.group == group]

    def split(self, members: Sequence[int], parts: int) -> list[list[int]]:
        """Equal parts that share no person."""
        size = len(members) // parts
        if size < 2:
            problem = f"{len(self.people)} drawn people are too few for this format's folds"
            raise FaceparityError(f"{problem}. Draw more.")
        return [list(members[part * size : (part + 1) * size]) for part in range(parts)]

    def genuine(self, members: Sequence[int]) -> list[Pair]:
        return [pair for person in members for pair in combinations(self.shots([person]), 2)]

    def impostors(self, members: Sequence[int], count: int) -> list[Pair]:
        """Distinct pairs, at most as many as there are."""
        pairs = [(a, b) for a, b in combinations(self.shots(members), 2) if a.person != b.person]
        return [pairs[index] for index in self.random.permutation(len(pairs))[:count]]

    def balanced(self, members: Sequence[int]) -> list[Pair]:
        """All the genuine pairs, and then as many impostors."""
        genuine = self.genuine(members)
        return genuine + self.impostors(members, len(genuine))


def _fgnet_name(shot: Shot) -> str:
    again = "" if shot.n < 10 else chr(ord("a") + shot.n // 10)
    return f"images/{shot.person + 1:03d}A{shot.age:02d}{again}.JPG"


FILE_NAMES: dict[str, Callable[[Shot], str]] = {
    "folders": lambda s: f"p{s.person:05d}/{s.n}.jpg",
    "bupt": lambda s: f"race_per_7000/{GROUPS[s.group]}/m.{s.person}/{s.n}.jpg",
    "fgnet": _fgnet_name,
    "agedb": lambda s: f"{s.serial}_Drawn{s.person}_{s.age}_{'mf'[s.style]}.jpg",
    "utkface": lambda s: f"{s.age}_{s.style}_{s.group}_{s.serial:017d}.jpg.chip.jpg",
}
"""Of the formats that have no tables."""


def _write_named(name_of: Callable[[Shot], str], crowd: Crowd, root: Path) -> None:
    for shot in crowd.shots():
        crowd.save(shot, root / name_of(shot))


def _ten_folds(crowd: Crowd) -> list[Pair]:
    return [pair for fold in crowd.split(crowd.shuffled(), FOLDS) for pair in crowd.balanced(fold)]


def write_cacd_vs(crowd: Crowd, root: Path) -> None:
    for number, pair in enumerate(_ten_folds(crowd)):
        for side, shot in enumerate(pair):
            crowd.save(shot, root / "CACD_VS" / f"{number:04d}_{side}.jpg")


def write_bin(crowd: Crowd, root: Path) -> None:
    pairs = _ten_folds(crowd)
    faces = {shot: crowd.aligned_jpeg(shot) for shot in crowd.shots()}
    pack = [faces[s] for pair in pairs for s in pair], [a.person == b.person for a, b in pairs]
    (root / "lfw.bin").write_bytes(pickle.dumps(pack, protocol=4))


def write_recordio(crowd: Crowd, root: Path) -> None:
    shots = list(crowd.shots())
    payloads = [RECORD_HEADER.pack(2, 0, 0, 0) + struct.pack("<2f", len(shots) + 1, len(shots) + 1)]
    payloads += [RECORD_HEADER.pack(0, s.person, 0, 0) + crowd.aligned_jpeg(s) for s in shots]
    with (root / "train.rec").open("wb") as records, (root / "train.idx").open("w") as index:
        for key, payload in enumerate(payloads):
            index.write(f"{key}\t{records.tell()}\n")
            padding = bytes(-len(payload) % 4)
            records.write(RECORD_MAGIC + struct.pack("<I", len(payload)) + payload + padding)
    (root / "property").write_text(f"{len(crowd.people)},112,112")


def _template(shot: Shot) -> tuple[int, int]:
    """Each person has two templates, and two shots in a row share a medium."""
    return 2 * shot.person + min(shot.n, 1), 100 * shot.person + (shot.n + 1) // 2


def write_ijbc(crowd: Crowd, root: Path) -> None:
    uses, marks = [], []
    for shot in crowd.shots():
        name = f"{shot.serial + 1}.jpg"
        face = crowd.save(shot, root / "loose_crop" / name)
        uses.append((name, *_template(shot)))
        marks.append((name, *face.info["landmarks"].ravel().round(3), 0.999))
    templates = range(2 * len(crowd.people))
    pairs = [(a, b, int(a // 2 == b // 2)) for a, b in combinations(templates, 2)]
    (root / "meta").mkdir()
    tables = {"face_tid_mid": uses, "template_pair_label": pairs, "name_5pts_score": marks}
    for name, rows in tables.items():
        path = root / "meta" / f"ijbc_{name}.txt"
        pd.DataFrame(rows).to_csv(path, sep=" ", header=False, index=False)


def write_ijba(crowd: Crowd, root: Path) -> None:
    rows = []
    for shot in crowd.shots():
        name = f"img/{shot.person}_{shot.n}.jpg"
        crowd.save(shot, root / name)
        template, medium = _template(shot)
        rows.append((template, shot.person, name, medium))
    metadata = pd.DataFrame(rows, columns=["TEMPLATE_ID", "SUBJECT_ID", "FILE", "MEDIA_ID"])
    metadata = metadata.assign(FACE_X=22, FACE_Y=24, FACE_WIDTH=64, FACE_HEIGHT=80)
    for split in range(1, FOLDS + 1):
        folder = root / "IJB-A_11_sets" / f"split{split}"
        folder.mkdir(parents=True)
        people = crowd.shuffled()[: max(2, len(crowd.people) // 2)]
        in_split = metadata[metadata.SUBJECT_ID.isin(people)]
        in_split.to_csv(folder / f"verify_metadata_{split}.csv", index=False)
        lines = [f"{2 * a},{2 * b + 1}\n" for a in people for b in people]
        (folder / f"verify_comparisons_{split}.csv").write_text("".join(lines))


def _folded_pairs(crowd: Crowd) -> list[tuple[int, Pair]]:
    """Like BFW's: all genuine pairs, and impostors within groups and across them."""
    parts = [crowd.split(crowd.members(group), BFW_FOLDS) for group in range(len(GROUPS))]
    pairs = []
    for fold, groups in enumerate(zip(*parts, strict=True), 1):
        everyone = [person for members in groups for person in members]
        drawn = crowd.genuine(everyone)
        per_group = len(drawn)
        for members in [*groups, everyone]:
            drawn += crowd.impostors(members, per_group)
        pairs += [(fold, pair) for pair in dict.fromkeys(drawn)]
    return pairs


def write_bfw(crowd: Crowd, root: Path) -> None:
    described = {}
    for shot in crowd.shots():
        e, g = GROUPS[shot.group], STYLES[shot.style]
        att = f"{e}_{g}".lower()
        path = f"{att}/n{shot.person:06d}/{shot.n + 1:04d}_01.jpg"
        described[shot] = {"p": path, "id": shot.person, "att": att, "a": e + g, "g": g, "e": e}
        crowd.save(shot, root / "bfw-cropped-aligned" / path)
    rows = [
        {"fold": fold, "label": int(pair[0].person == pair[1].person)}
        | {f"{k}{side}": v for side, shot in enumerate(pair, 1) for k, v in described[shot].items()}
        for fold, pair in _folded_pairs(crowd)
    ]
    pd.DataFrame(rows).to_csv(root / "bfw-v0.1.5-datatable.csv", index=False)


def _write_blocks(crowd: Crowd, members: Sequence[int], folder: Path) -> list[str]:
    """Save the images as LFW and RFW name them, and return ten blocks of pair lines."""
    lines = []
    for block in crowd.split(members, FOLDS):
        for shot in crowd.shots(block):
            name = f"m.0_{shot.person}"
            crowd.save(shot, folder / name / f"{name}_{shot.n + 1:04d}.jpg", SQUARE)
        for a, b in crowd.balanced(block):
            other = "" if a.person == b.person else f"m.0_{b.person}\t"
            lines.append(f"m.0_{a.person}\t{a.n + 1}\t{other}{b.n + 1}\n")
    return lines


def write_rfw(crowd: Crowd, root: Path) -> None:
    for index, group in enumerate(GROUPS):
        lines = _write_blocks(crowd, crowd.members(index), root / "test" / "data" / group)
        folder = root / "test" / "txts" / group
        folder.mkdir(parents=True)
        (folder / f"{group}_pairs.txt").write_text("".join(lines))


def write_lfw(crowd: Crowd, root: Path) -> None:
    lines = _write_blocks(crowd, crowd.shuffled(), root / "lfw")
    (root / "pairs.txt").write_text(f"{FOLDS}\t{len(lines) // (2 * FOLDS)}\n" + "".join(lines))


def write_table(crowd: Crowd, root: Path) -> None:
    rows = []
    for shot in crowd.shots():
        name = FILE_NAMES["folders"](shot)
        crowd.save(shot, root / name)
        rows.append((name, Path(name).parent, GROUPS[shot.group], STYLES[shot.style], shot.age))
    images = pd.DataFrame(rows, columns=["image", "identity", "race", "gender", "age"])
    images.assign(age=age_groups(images.age)).to_csv(root / "images.csv", index=False)


LAYOUTS: dict[str, Callable[[Crowd, Path], None]] = {"table": write_table}
LAYOUTS |= {"bfw": write_bfw, "rfw": write_rfw, "lfw": write_lfw, "cacd-vs": write_cacd_vs}
LAYOUTS |= {"recordio": write_recordio, "bin": write_bin, "ijba": write_ijba, "ijbc": write_ijbc}
LAYOUTS |= {name: partial(_write_named, name_of) for name, name_of in FILE_NAMES.items()}
