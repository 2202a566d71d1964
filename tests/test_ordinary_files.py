"""One study from tidy files, and the same from files as people really have them."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from faceparity.data.drawn import draw_face, new_person
from faceparity.debface.networks import small
from faceparity.faces.torch_models import to_onnx
from helpers import faceparity, write_config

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
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordinary")
    images, pairs = tidy_data(folder / "tidy")
    images.to_csv(folder / "tidy/images.csv", index=False)
    pairs.to_csv(folder / "tidy/pairs.csv", index=False)
    ordinary_data(folder / "tidy", images, pairs, folder)
    torch.manual_seed(0)
    (folder / "{net} $x.onnx").write_bytes(to_onnx(small(8), (3, 112, 112)))
    tables = {"format": "table", "images": "images.csv", "pairs": "pairs.csv"}
    config = {
        "shards": 1,
        "results": f"{AWKWARD} out",
        "datasets": {"tidy": tables | {"root": "tidy"}, "ordinary": tables | {"root": AWKWARD}},
        "models": {
            "net": {"kind": "onnx", "weights": "{net} $x.onnx", "title": "<i>'; touch ran #"}
        },
        "studies": {
            "both": {"runs": {"tidy": ["net"], "ordinary": ["net"]}, "methods": ["baseline"]}
        },
    }
    write_config(folder, config)
    faceparity(folder, "run")
    return folder, config, folder / config["results"] / "both"


def test_they_give_the_same_scores_and_tables(built):
    *_, out = built
    for table in (pd.read_parquet(out / "predictions.parquet"), pd.read_csv(out / "summary.csv")):
        tidy, ordinary = (
            table[table.dataset == name].drop(columns="dataset").reset_index(drop=True)
            for name in ("tidy", "ordinary")
        )
        assert len(tidy) > 20
        pd.testing.assert_frame_equal(ordinary, tidy, atol=1e-5)


def test_each_unusable_picture_is_counted_under_its_reason(built):
    losses = pd.read_csv(built[-1] / "losses.csv").query("attribute.isna() and reason.notna()")
    counts = losses.pivot(index="reason", columns="dataset", values="images").fillna(0)
    extra = counts.ordinary - counts.get("tidy", 0)
    assert extra.to_dict() == {"missing file": 1, "no face found": 2, "unreadable file": 2}


def test_names_reach_no_shell_and_no_markup(built):
    folder, _, out = built
    assert not list(folder.rglob("ran"))
    assert "&lt;i&gt;&#39;; touch ran #" in (out / "report.html").read_text()


def test_losing_too_many_images_is_an_error(built):
    folder, config, _ = built
    write_config(folder, config | {"max_lost_share": 0.05})
    said = faceparity(folder, "run", status=2).strip().splitlines()[-1]
    assert "of 65 images were lost" in said
    assert "2 unreadable file" in said
