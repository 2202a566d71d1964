"""Tidy files, and the same data in files as people really have them."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from faceparity.data.dataset import Source
from faceparity.data.drawn import draw_face, new_person
from faceparity.data.image_files import locate
from faceparity.data.reading import read_dataset
from faceparity.debface.networks import small
from faceparity.faces.images import load_image
from faceparity.faces.torch_models import to_onnx
from helpers import build, write_config

PEOPLE = ["007", "NA", "Zoë O'Neil", *(f"p{n}" for n in range(17))]
AWKWARD = "my $(touch ran) `touch ran` 'files' é"
TROUBLE = ["sliver.png", "blank.png", "cut.jpg", "phone.HEIC", "absent.png"]


def tidy_data(folder):
    random, rows = np.random.default_rng(0), []
    for number, person in enumerate(PEOPLE):
        traits = new_person(number % 4, number % 2, random)
        (folder / person).mkdir(parents=True)
        for shot in range(3):
            picture = draw_face(traits, 30, (108 + 20 * shot, 124 + 20 * shot), random)
            picture.convert("L").convert("RGB").save(folder / person / f"{shot}.png")
            rows.append((f"{person}/{shot}.png", person, "ab"[number % 2], number // 4 + 1))
    images = pd.DataFrame(rows, columns=["image", "identity", "site", "fold"])
    pairs = images.merge(images, on="fold", suffixes=("1", "2")).query("image1 < image2")
    pairs = pairs.assign(label=(pairs.identity1 == pairs.identity2) * 1)
    return images.drop(columns="fold"), pairs[["image1", "image2", "label", "fold"]]


def resave(source, target, kind):
    """Each way keeps a grey picture's pixels as they are."""
    picture = Image.open(source).convert("L")
    target.parent.mkdir(parents=True, exist_ok=True)
    if kind == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        picture.rotate(90, expand=True).save(target, "PNG", exif=exif)
    elif kind == "16-bit":
        Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(target, "PNG")
    else:
        picture.convert(kind).save(target, "TIFF" if kind == "CMYK" else "PNG")
    target.with_name("._" + target.name).write_bytes(b"\0\5\26\7")
    target.with_name("Thumbs.db").write_bytes(b"litter")


def ordinary_data(tidy, images, pairs, folder):
    deep, kinds = folder / "source/export/faces", ["L", "RGBA", "P", "CMYK", "16-bit", "rotated"]
    for number, name in enumerate(images.image):
        resave(tidy / name, (deep / name).with_suffix(".PNG"), kinds[number % len(kinds)])
    Image.new("RGB", (10, 200)).save(deep / "sliver.png")
    Image.new("RGB", (99, 99)).save(deep / "blank.png")
    Image.open(tidy / images.image[0]).save(deep / "cut.jpg")
    (deep / "cut.jpg").write_bytes((deep / "cut.jpg").read_bytes()[:900])
    (deep / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    shutil.make_archive(folder / AWKWARD / "all", "zip", folder / "source")

    extra = pd.DataFrame({"image": TROUBLE, "identity": "x", "site": "a"})
    spoilt = pd.DataFrame({"image1": TROUBLE, "image2": images.image[0], "label": 0, "fold": 1})
    for name, table in (
        ("images", pd.concat([images, extra])),
        ("pairs", pd.concat([pairs, spoilt])),
    ):
        for column in table.filter(like="image"):
            table[column] = "C:\\Users\\me\\" + table[column].str.replace("/", "\\")
        table.replace({"label": {1: "Genuine", 0: "Impostor"}}).rename(columns=str.upper).to_csv(
            folder / AWKWARD / f"{name}.csv",
            sep=";",
            encoding="utf-8-sig",
            lineterminator="\r\n\r\n",
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordinary")
    images, pairs = tidy_data(folder / "tidy")
    images.to_csv(folder / "tidy/images.csv", index=False)
    pairs.to_csv(folder / "tidy/pairs.csv", index=False)
    ordinary_data(folder / "tidy", images, pairs, folder)
    return folder


def test_they_give_the_same_tables_and_pixels(folder):
    tidy, ordinary = (read_dataset("table", Source(folder / root)) for root in ("tidy", AWKWARD))
    extra = len(TROUBLE)
    pd.testing.assert_frame_equal(ordinary.pairs[:-extra], tidy.pairs)
    pd.testing.assert_frame_equal(ordinary.images.iloc[:-extra, 1:], tidy.images.iloc[:, 1:])
    files = locate(ordinary.images.image.tolist(), folder / "source")
    for name, file in zip(tidy.images.image, files[:-extra], strict=True):
        assert np.array_equal(load_image(file), Image.open(folder / "tidy" / name)), file


@pytest.fixture(scope="module")
def out(folder):
    """The results of a study of the ordinary files, with no attribute."""
    torch.manual_seed(0)
    (folder / "{net} $x.onnx").write_bytes(to_onnx(small(8), (3, 112, 112)))
    tables = {"format": "table", "images": "images.csv", "pairs": "pairs.csv", "attributes": []}
    model = {"kind": "onnx", "weights": "{net} $x.onnx", "title": "<i>'; touch ran #"}
    config = {
        "shards": 1,
        "results": f"{AWKWARD} out",
        "datasets": {"ordinary": tables | {"root": AWKWARD}},
        "models": {"net": model},
        "studies": {"mine": {"runs": {"ordinary": ["net"]}, "methods": ["baseline", "oracle"]}},
    }
    write_config(folder, config)
    build(folder)
    return folder / config["results"] / "mine"


def test_each_unusable_picture_is_counted_under_its_reason(out):
    losses = pd.read_csv(out / "losses.csv").query("attribute.isna() and reason.notna()")
    counts = dict(zip(losses.reason, losses.images, strict=True))
    assert counts == {"missing file": 1, "no face found": 2, "unreadable file": 2}


def test_a_method_that_needs_an_attribute_is_left_out(out):
    folds = pd.read_csv(out / "folds.csv")
    assert (set(folds.fold), set(folds.method)) == (set(range(1, 6)), {"baseline"})
    assert "it needs an attribute" in (out / "report.html").read_text()


def test_names_reach_no_shell_and_no_markup(folder, out):
    assert not list(folder.rglob("ran"))
    assert "&lt;i&gt;&#39;; touch ran #" in (out / "report.html").read_text()
