"""Synthetic faces, written in the layouts of the real data sets so that the real readers run."""

import pickle
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import combinations
from pathlib import Path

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
BFW_FOLDS = 5

Shot = tuple[int, int]
"""A person, and which of their images."""
Pair = tuple[Shot, Shot]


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
        dy = self.y[window] - np.float32(centre[1])
        dy -= dx * (np.float32(slant) + np.float32(bend) * dx)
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


class Crowd:
    """Drawn people, and pairs among them."""

    def __init__(self, people: int, images: int, shares: Sequence[float], seed: list[int]) -> None:
        self.random = np.random.default_rng(seed)
        self.images = images
        edges = np.round(np.cumsum([0, *shares]) / sum(shares) * people).astype(int)
        self.people: list[Person] = [
            new_person(group, index % len(STYLES), self.random)
            for group in range(len(GROUPS))
            for index in range(edges[group], edges[group + 1])
        ]

    def shots(self) -> list[Shot]:
        return [(person, n) for person in range(len(self.people)) for n in range(self.images)]

    def age(self, shot: Shot) -> int:
        return self.people[shot[0]].age + shot[1] % 10

    def save(self, shot: Shot, path: Path, size: tuple[int, int] = FRAME) -> Image.Image:
        path.parent.mkdir(parents=True, exist_ok=True)
        face = draw_face(self.people[shot[0]], self.age(shot), size, self.random)
        face.save(path, "JPEG", quality=90)
        return face

    def aligned_jpeg(self, shot: Shot) -> bytes:
        face = draw_face(
            self.people[shot[0]], self.age(shot), (112, 112), self.random, aligned=True
        )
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
            raise FaceparityError(
                f"{len(self.people)} drawn people are too few for this format's folds. Draw more."
            )
        return [list(members[part * size : (part + 1) * size]) for part in range(parts)]

    def genuine(self, members: Sequence[int]) -> list[Pair]:
        shots = list(combinations(range(self.images), 2))
        return [((person, a), (person, b)) for person in members for a, b in shots]

    def impostors(self, members: Sequence[int], count: int) -> list[Pair]:
        """Distinct pairs, at most as many as there are."""
        shots = [(person, n) for person in members for n in range(self.images)]
        pairs = [(a, b) for a, b in combinations(shots, 2) if a[0] != b[0]]
        return [pairs[index] for index in self.random.permutation(len(pairs))[:count]]


def write_folders(crowd: Crowd, root: Path) -> None:
    for person, n in crowd.shots():
        crowd.save((person, n), root / f"p{person:05d}" / f"{n}.jpg")


def write_bupt(crowd: Crowd, root: Path) -> None:
    for person, n in crowd.shots():
        group = GROUPS[crowd.people[person].group]
        crowd.save((person, n), root / "race_per_7000" / group / f"m.{person}" / f"{n}.jpg")


def write_fgnet(crowd: Crowd, root: Path) -> None:
    for shot in crowd.shots():
        again = "" if shot[1] < 10 else chr(ord("a") + shot[1] // 10)
        crowd.save(shot, root / "images" / f"{shot[0] + 1:03d}A{crowd.age(shot):02d}{again}.JPG")


def write_agedb(crowd: Crowd, root: Path) -> None:
    for index, shot in enumerate(crowd.shots()):
        gender = "mf"[crowd.people[shot[0]].style]
        crowd.save(shot, root / f"{index}_Drawn{shot[0]}_{crowd.age(shot)}_{gender}.jpg")


def write_utkface(crowd: Crowd, root: Path) -> None:
    for index, shot in enumerate(crowd.shots()):
        person = crowd.people[shot[0]]
        name = f"{crowd.age(shot)}_{person.style}_{person.group}_{index:017d}.jpg.chip.jpg"
        crowd.save(shot, root / name)


def _ten_folds(crowd: Crowd) -> list[Pair]:
    pairs = []
    for members in crowd.split(crowd.shuffled(), FOLDS):
        genuine = crowd.genuine(members)
        pairs += genuine + crowd.impostors(members, len(genuine))
    return pairs


def write_cacd_vs(crowd: Crowd, root: Path) -> None:
    for number, pair in enumerate(_ten_folds(crowd)):
        for side, shot in enumerate(pair):
            crowd.save(shot, root / "CACD_VS" / f"{number:04d}_{side}.jpg")


def write_bin(crowd: Crowd, root: Path) -> None:
    pairs = _ten_folds(crowd)
    faces = {shot: crowd.aligned_jpeg(shot) for shot in crowd.shots()}
    pack = [faces[shot] for pair in pairs for shot in pair], [a[0] == b[0] for a, b in pairs]
    (root / "lfw.bin").write_bytes(pickle.dumps(pack, protocol=4))


def write_recordio(crowd: Crowd, root: Path) -> None:
    shots = crowd.shots()
    payloads = [RECORD_HEADER.pack(2, 0, 0, 0) + struct.pack("<2f", len(shots) + 1, len(shots) + 1)]
    payloads += [RECORD_HEADER.pack(0, shot[0], 0, 0) + crowd.aligned_jpeg(shot) for shot in shots]
    with (root / "train.rec").open("wb") as records, (root / "train.idx").open("w") as index:
        for key, payload in enumerate(payloads):
            index.write(f"{key}\t{records.tell()}\n")
            padding = bytes(-len(payload) % 4)
            records.write(RECORD_MAGIC + struct.pack("<I", len(payload)) + payload + padding)
    (root / "property").write_text(f"{len(crowd.people)},112,112")


def _template(shot: Shot) -> tuple[int, int]:
    """Each person has two templates, and two shots in a row share a medium."""
    return 2 * shot[0] + min(shot[1], 1), 100 * shot[0] + (shot[1] + 1) // 2


def write_ijbc(crowd: Crowd, root: Path) -> None:
    uses, marks = [], []
    for number, shot in enumerate(crowd.shots(), 1):
        face = crowd.save(shot, root / "loose_crop" / f"{number}.jpg")
        uses.append((f"{number}.jpg", *_template(shot)))
        marks.append((f"{number}.jpg", *face.info["landmarks"].ravel().round(3), 0.999))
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
        name = f"img/{shot[0]}_{shot[1]}.jpg"
        crowd.save(shot, root / name)
        template, medium = _template(shot)
        rows.append((template, shot[0], name, medium))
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
        person = crowd.people[shot[0]]
        e, g = GROUPS[person.group], STYLES[person.style]
        subgroup = f"{e}_{g}".lower()
        path = f"{subgroup}/n{shot[0]:06d}/{shot[1] + 1:04d}_01.jpg"
        described[shot] = {"p": path, "id": shot[0], "att": subgroup, "a": e + g, "g": g, "e": e}
        crowd.save(shot, root / "bfw-cropped-aligned" / path)
    rows = [
        {"fold": fold, "label": int(pair[0][0] == pair[1][0])}
        | {f"{k}{side}": v for side, shot in enumerate(pair, 1) for k, v in described[shot].items()}
        for fold, pair in _folded_pairs(crowd)
    ]
    pd.DataFrame(rows).to_csv(root / "bfw-v0.1.5-datatable.csv", index=False)


def _write_blocks(crowd: Crowd, members: Sequence[int], folder: Path) -> list[str]:
    """Save the images as LFW and RFW name them, and return ten blocks of pair lines."""
    lines = []
    for block in crowd.split(members, FOLDS):
        for person in block:
            for n in range(crowd.images):
                name = f"m.0_{person}"
                crowd.save((person, n), folder / name / f"{name}_{n + 1:04d}.jpg", SQUARE)
        genuine = crowd.genuine(block)
        lines += [f"m.0_{a}\t{m + 1}\t{n + 1}\n" for (a, m), (_, n) in genuine]
        impostors = crowd.impostors(block, len(genuine))
        lines += [f"m.0_{a}\t{m + 1}\tm.0_{b}\t{n + 1}\n" for (a, m), (b, n) in impostors]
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
        person, identity = crowd.people[shot[0]], f"p{shot[0]:05d}"
        name = f"{identity}/{shot[1]}.jpg"
        crowd.save(shot, root / name)
        rows.append((name, identity, GROUPS[person.group], STYLES[person.style], crowd.age(shot)))
    images = pd.DataFrame(rows, columns=["image", "identity", "race", "gender", "age"])
    images["age"] = age_groups(images.age)
    images.to_csv(root / "images.csv", index=False)


LAYOUTS: dict[str, Callable[[Crowd, Path], None]] = {
    "bfw": write_bfw,
    "rfw": write_rfw,
    "lfw": write_lfw,
    "table": write_table,
    "folders": write_folders,
    "bupt": write_bupt,
    "fgnet": write_fgnet,
    "agedb": write_agedb,
    "utkface": write_utkface,
    "cacd-vs": write_cacd_vs,
    "recordio": write_recordio,
    "bin": write_bin,
    "ijba": write_ijba,
    "ijbc": write_ijbc,
}
