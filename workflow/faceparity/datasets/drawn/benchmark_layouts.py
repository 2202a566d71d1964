"""Write drawn people in the layouts of DebFace's training sets and benchmarks."""

import pickle
import struct
from io import BytesIO
from itertools import combinations
from pathlib import Path

import pandas as pd

from faceparity.datasets.drawn.crowd import Crowd, Pair, Shot
from faceparity.datasets.drawn.faces import GROUPS, draw_face
from faceparity.datasets.records import HEADER, MAGIC

FOLDS = 10
FRAME = (108, 124)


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
        crowd.save(
            shot,
            root / f"{crowd.age(shot)}_{person.style}_{person.group}_{index:017d}.jpg.chip.jpg",
        )


def _ten_folds(crowd: Crowd) -> list[Pair]:
    pairs = []
    for members in crowd.split(crowd.random.permutation(len(crowd.people)).tolist(), FOLDS):
        genuine = crowd.genuine(members)
        pairs += genuine + crowd.impostors(members, len(genuine))
    return pairs


def write_cacd_vs(crowd: Crowd, root: Path) -> None:
    for number, pair in enumerate(_ten_folds(crowd)):
        for side, shot in enumerate(pair):
            crowd.save(shot, root / "CACD_VS" / f"{number:04d}_{side}.jpg")


def _aligned_jpeg(crowd: Crowd, shot: Shot) -> bytes:
    person, file = crowd.people[shot[0]], BytesIO()
    draw_face(person, crowd.age(shot), (112, 112), crowd.random, aligned=True).save(
        file, "JPEG", quality=90
    )
    return file.getvalue()


def write_bin(crowd: Crowd, root: Path) -> None:
    pairs = _ten_folds(crowd)
    faces = {shot: _aligned_jpeg(crowd, shot) for shot in crowd.shots()}
    pack = [faces[shot] for pair in pairs for shot in pair], [a[0] == b[0] for a, b in pairs]
    (root / "lfw.bin").write_bytes(pickle.dumps(pack, protocol=4))


def write_recordio(crowd: Crowd, root: Path) -> None:
    shots = crowd.shots()
    payloads = [HEADER.pack(2, 0, 0, 0) + struct.pack("<2f", len(shots) + 1, len(shots) + 1)]
    payloads += [HEADER.pack(0, shot[0], 0, 0) + _aligned_jpeg(crowd, shot) for shot in shots]
    with (root / "train.rec").open("wb") as records, (root / "train.idx").open("w") as index:
        for key, payload in enumerate(payloads):
            index.write(f"{key}\t{records.tell()}\n")
            records.write(
                MAGIC + struct.pack("<I", len(payload)) + payload + bytes(-len(payload) % 4)
            )
    (root / "property").write_text(f"{len(crowd.people)},112,112")


def _template(shot: Shot) -> tuple[int, int]:
    """Each person has two templates, and two shots in a row share a medium."""
    return 2 * shot[0] + min(shot[1], 1), 100 * shot[0] + (shot[1] + 1) // 2


def write_ijbc(crowd: Crowd, root: Path) -> None:
    (root / "loose_crop").mkdir()
    (root / "meta").mkdir()
    uses, marks = [], []
    for number, shot in enumerate(crowd.shots(), 1):
        face = draw_face(crowd.people[shot[0]], crowd.age(shot), FRAME, crowd.random)
        face.save(root / "loose_crop" / f"{number}.jpg", quality=90)
        uses.append((f"{number}.jpg", *_template(shot)))
        marks.append((f"{number}.jpg", *face.info["landmarks"].ravel().round(3), 0.999))
    pairs = [
        (a, b, int(a // 2 == b // 2)) for a, b in combinations(range(2 * len(crowd.people)), 2)
    ]
    for name, rows in {
        "face_tid_mid": uses,
        "template_pair_label": pairs,
        "name_5pts_score": marks,
    }.items():
        pd.DataFrame(rows).to_csv(
            root / "meta" / f"ijbc_{name}.txt", sep=" ", header=False, index=False
        )


def write_ijba(crowd: Crowd, root: Path) -> None:
    rows = []
    for shot in crowd.shots():
        crowd.save(shot, root / (name := f"img/{shot[0]}_{shot[1]}.jpg"))
        template, medium = _template(shot)
        rows.append((template, shot[0], name, medium, 22, 24, 64, 80))
    columns = [
        "TEMPLATE_ID",
        "SUBJECT_ID",
        "FILE",
        "MEDIA_ID",
        "FACE_X",
        "FACE_Y",
        "FACE_WIDTH",
        "FACE_HEIGHT",
    ]
    metadata = pd.DataFrame(rows, columns=columns)
    for split in range(1, FOLDS + 1):
        (folder := root / "IJB-A_11_sets" / f"split{split}").mkdir(parents=True)
        people = crowd.random.permutation(len(crowd.people))[: max(2, len(crowd.people) // 2)]
        metadata[metadata.SUBJECT_ID.isin(people)].to_csv(
            folder / f"verify_metadata_{split}.csv", index=False
        )
        lines = [f"{2 * a},{2 * b + 1}\n" for a in people for b in people]
        (folder / f"verify_comparisons_{split}.csv").write_text("".join(lines))
