"""DebFace's data sets, from files put together here in their published layouts."""

import os
import pickle
import shutil
import struct

import numpy as np
import pandas as pd
import pytest

from faceparity.config.registry import FORMATS
from faceparity.data.benchmarks import given_labels, read_record
from faceparity.data.dataset import Source
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import draw_pairs
from faceparity.runtime import load_plugin
from test_datasets import names, read, write

MAGIC = bytes.fromhex("0a23d7ce")


def record(payload, part=0):
    return MAGIC + struct.pack("<I", part << 29 | len(payload)) + payload + bytes(-len(payload) % 4)


@pytest.mark.parametrize("header", [True, False])
def test_recordio_with_listed_labels_and_a_record_split_at_the_magic_number(tmp_path, header):
    records = [
        record(struct.pack("<IfQQ", 0, 7, 0, 0) + b"first"),
        record(struct.pack("<IfQQ2f", 2, 0, 0, 0, 8, 1) + b"second"),
        record(struct.pack("<IfQQ", 0, 9, 0, 0) + b"half", 1) + record(b"rest", 3),
    ]
    if header:
        records = [
            record(struct.pack("<IfQQ2f", 2, 0, 0, 0, 4, 5)),
            *records,
            record(struct.pack("<IfQQ2f", 2, 0, 0, 0, 1, 4)),
        ]
    (tmp_path / "train.rec").write_bytes(b"".join(records))
    write(
        tmp_path / "train.idx",
        "".join(f"{key}\t{sum(map(len, records[:key]))}\n" for key in range(len(records))),
    )
    dataset, _ = read("recordio", tmp_path)
    assert dataset.images.identity.tolist() == ["7", "8", "9"]
    with (tmp_path / "train.rec").open("rb") as stream:
        assert [read_record(stream, at)[1] for at in dataset.places.offset] == [
            b"first",
            b"second",
            b"half" + MAGIC + b"rest",
        ]
    (tmp_path / "train.rec").write_bytes(b"".join(records)[:90])
    with pytest.raises(FaceparityError, match="cut short"):
        read("recordio", tmp_path)


IMAGES = [b"\xff\xd8 image %d \x80" % n for n in (0, 1, 2, 0)]
PYTHON_2 = (
    b"\x80\x02](" + b"".join(b"U" + bytes([len(i)]) + i for i in IMAGES) + b"e](\x88\x89e\x86."
)


@pytest.mark.parametrize(
    "content",
    [
        PYTHON_2,
        pickle.dumps((IMAGES, [True, False])),
        pickle.dumps(([np.frombuffer(i, np.uint8) for i in IMAGES], np.array([True, False])), 5),
    ],
)
def test_insightface_packs_are_read_in_place(tmp_path, content):
    (tmp_path / "lfw.bin").write_bytes(content)
    dataset, _ = read("bin", tmp_path)
    assert [content[row.offset :][: row.length] for row in dataset.places.itertuples()] == IMAGES
    assert dataset.pairs[["first", "second", "label"]].to_numpy().tolist() == [
        [0, 1, True],
        [2, 3, False],
    ]


def test_a_pack_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "lfw.bin").write_bytes(pickle.dumps(([Trap()], [])))
    with pytest.raises(FaceparityError, match="asks to run"):
        read("bin", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("form", "files", "expected"),
    [
        (
            "fgnet",
            ["images/001A02.JPG", "images/001A43b.JPG"],
            [["001", "", "0-12", ""], ["001", "", "35-44", ""]],
        ),
        ("agedb", ["0_Some_Name_55_f.jpg"], [["Some_Name", "female", "55-100", ""]]),
        ("bupt", ["race_per_7000/African/m.01/0.jpg"], [["m.01", "", "", "Black"]]),
        ("folders", ["deep/007/a.png"], [["007", "", "", ""]]),
        (
            "utkface",
            [f"{n}20170109150557335.jpg.chip.jpg" for n in ("13_0_2_", "19_1_4_", "61_1_")],
            [
                ["", "male", "13-18", "East Asian"],
                ["", "female", "19-34", ""],
                ["", "female", "55-100", ""],
            ],
        ),
    ],
)
def test_labels_in_file_names(tmp_path, form, files, expected):
    for name in files:
        write(tmp_path / name)
    images = read(form, tmp_path)[0].images
    labels = pd.concat(
        [images.identity, *(given_labels(images, a) for a in ("gender", "age", "race"))], axis=1
    )
    assert labels.astype("str").fillna("").to_numpy().tolist() == expected
    write(tmp_path / "stray.jpg")
    with pytest.raises(FaceparityError, match="stray.jpg is not named like"):
        read(form, tmp_path)


def test_cacd_vs_labels_follow_from_the_numbering(tmp_path):
    for number in range(8000):
        write(tmp_path / f"CACD_VS/{number // 2:04d}_{number % 2}.jpg")
    dataset, _ = read("cacd-vs", tmp_path)
    assert dataset.pairs.label.tolist() == [i % 400 < 200 for i in range(4000)]
    assert dataset.pairs.fold.tolist() == [i // 400 + 1 for i in range(4000)]
    assert dataset.images.image[dataset.pairs["second"][17]] == "CACD_VS/0017_1.jpg"


def test_cacd_vs_converted_to_another_format(tmp_path):
    for number in range(40):
        write(tmp_path / f"{number // 2:04d}_{number % 2}.png")
    write(tmp_path / "0003_0.jpg")
    dataset, _ = read("cacd-vs", tmp_path)
    assert names(dataset, 3) == ["0003_0.jpg", "0003_1.png"]
    assert names(dataset, 19) == ["0019_0.png", "0019_1.png"]
    write(tmp_path / "0004_0.bmp")
    with pytest.raises(FaceparityError, match="Both .*0004_0.bmp and .*0004_0.png"):
        read("cacd-vs", tmp_path)


@pytest.mark.parametrize(
    ("form", "files", "named"),
    [
        ("fgnet", ["a/001A02.JPG", "b/001A05.JPG"], ["unpacked/a and", "unpacked/b hold"]),
        ("cacd-vs", ["0000_0.jpg"], ["unpacked holds 1 images"]),
    ],
)
def test_a_message_names_the_folder_that_an_archive_was_unpacked_to(tmp_path, form, files, named):
    for file in files:
        write(tmp_path / "unpacked" / file)
    source = Source(tmp_path / "archives", folder=tmp_path / "unpacked")
    with pytest.raises(FaceparityError, match=".*".join(named)):
        load_plugin(FORMATS[form].reader)(source)


def test_ijba_labels_follow_from_the_subjects(tmp_path):
    rows = "11,5,img/1.jpg,1,10,10,50,50,\n12,5,frame/2_0.png,2,0,0,10,10,\n"
    rows += "13,6,img/1.jpg,1,200,10,50,50,\n"
    for split in (1, 10):
        folder = tmp_path / f"IJB-A_11_sets/split{split}"
        write(
            folder / f"verify_metadata_{split}.csv",
            "TEMPLATE_ID,SUBJECT_ID,FILE,MEDIA_ID,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT,NOSE_X\n"
            + rows,
        )
        write(folder / f"verify_comparisons_{split}.csv", "11,12\n13,11\n")
    dataset, _ = read("ijba", tmp_path)
    assert dataset.pairs.to_numpy().tolist() == [
        [0, 1, True, 1],
        [2, 0, False, 1],
        [3, 4, True, 10],
        [5, 3, False, 10],
    ]
    assert [region.tolist() for region in dataset.places.query("name == 'img/1.jpg'").region] == [
        [-10, -10, 80, 80],
        [180, -10, 270, 80],
    ]
    assert set(dataset.files) == set(tmp_path.rglob("*.csv"))
    shutil.copytree(folder, tmp_path / "backup")
    with pytest.raises(FaceparityError, match="Both .*verify_metadata_10.csv"):
        read("ijba", tmp_path)


def test_drawn_pairs_are_distinct_and_complete_below_the_limit():
    person, random = np.array([2, 0, 1, 0, 2, 2]), np.random.default_rng(0)
    assert (
        sorted(map(sorted, np.transpose(draw_pairs(person, 99, 99, random)).tolist()))
        == np.transpose(np.triu_indices(6, 1)).tolist()
    )
    first, second = draw_pairs(person, 2, 5, random)
    assert (person[first] == person[second]).tolist() == [True] * 2 + [False] * 5
