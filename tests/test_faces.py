from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from facenet_pytorch import MTCNN, extract_face
from PIL import Image
from scipy.ndimage import map_coordinates

from faceparity.data.drawn import draw_face, new_person
from faceparity.faces.images import (
    TEMPLATE,
    BoxCrop,
    LandmarkWarp,
    Unreadable,
    choose_face,
    load_ahead,
    load_image,
)
from faceparity.faces.mtcnn import Detector, row_max_pool, row_prelu


def face(seed, size=(108, 124)):
    random = np.random.default_rng(seed)
    return draw_face(new_person(seed % 4, seed % 2, random), 30, size, random)


def two_faces():
    picture = Image.new("RGB", (420, 200), "grey")
    picture.paste(face(1, (150, 170)), (0, 0))
    picture.paste(face(2), (160, 40))
    return picture


def test_detection_equals_facenet_pytorchs_on_a_mixed_batch(monkeypatch):
    pictures = [
        face(0),
        Image.new("RGB", (108, 124)),
        face(3),
        two_faces(),
        face(5).crop((30, 20, 108, 124)),
    ]
    tiny = [Image.new("RGB", (10, 200)), Image.new("RGB", (20, 20))]
    found = Detector(torch.device("cpu")).detect(pictures + tiny)
    assert [len(faces) for faces in found] == [1, 0, 1, 2, 1, 0, 0]
    # The library's own route needs this from torch 2.16 on. The files are those of its wheel.
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    for picture, faces in zip(pictures, found, strict=False):
        boxes, confidence, points = MTCNN(select_largest=False).detect(picture, landmarks=True)
        if len(faces):
            expected = np.c_[boxes, confidence, points.reshape(-1, 10)].astype(float)
            np.testing.assert_allclose(faces, expected, atol=1e-3)


def test_the_largest_and_the_central_face_can_differ():
    picture = two_faces()
    (faces,) = Detector(torch.device("cpu")).detect([picture])
    assert (
        choose_face(faces, picture.size, "largest")[2]
        < 150
        < choose_face(faces, picture.size, "centre")[0]
    )


@pytest.mark.parametrize("margin", [0, 14, 80])
def test_box_crop_equals_facenet_pytorchs(margin):
    box = np.array([20.3, 25.8, 88.1, 110.6])
    expected = extract_face(face(0), box, 160, margin).permute(1, 2, 0).numpy()
    np.testing.assert_array_equal(BoxCrop("centre", margin).cut(face(0), box), expected)


def test_warp_undoes_a_known_similarity():
    angle, picture = 0.3, face(0, (200, 200))
    matrix = 1.2 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    landmarks = TEMPLATE @ matrix.T + [55, 10]
    crop = LandmarkWarp("centre").cut(picture, np.r_[np.zeros(5), landmarks.ravel()])
    x, y = (np.stack(np.meshgrid(range(112), range(112)), -1) @ matrix.T + [55, 10]).transpose(
        2, 0, 1
    )
    expected = map_coordinates(np.asarray(picture)[..., 0].astype(float), [y, x], order=1)
    assert np.abs(crop[..., 0] - expected).max() <= 1


@pytest.mark.parametrize("kind", ["L", "RGBA", "P", "CMYK", "I;16", "rotated"])
def test_pictures_of_every_kind_load_as_upright_rgb(tmp_path, kind):
    original, path = face(0), tmp_path / "FACE.TIF"
    expected = original.convert("L").convert("RGB") if kind in ("L", "I;16") else original
    if kind == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        original.rotate(90, expand=True).save(path, "JPEG", exif=exif, quality=98, subsampling=0)
    elif kind == "I;16":
        Image.fromarray(np.asarray(original.convert("L")).astype(np.uint16) * 257).save(path, "PNG")
    else:
        (original.quantize() if kind == "P" else original.convert(kind)).save(path, "TIFF")
    assert np.abs(np.asarray(load_image(str(path)), float) - np.asarray(expected)).mean() < 3


def test_unusable_files_give_their_reason(tmp_path):
    face(0).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:1500])
    Image.new("1", (9000, 9000)).save(huge := tmp_path / "huge.png")
    found = [load_image(name) for name in (str(cut), str(huge), "")]
    assert found == [*map(Unreadable, ("unreadable file", "too many pixels", "missing file"))]


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_end_with_their_chunk_or_their_pixels(tmp_path, monkeypatch, threads):
    files = [str(tmp_path / f"{n}.png") for n in range(70)]
    for number, file in enumerate(files[:-1]):
        Image.new("L", (100, 100) if number in (3, 5) else (2, 2), number).save(file)
    monkeypatch.setattr("faceparity.faces.images.PIXELS_AT_ONCE", 15_000)
    batches = list(load_ahead(pd.DataFrame({"file": files, "offset": 0, "length": 0}), threads))
    assert [len(batch) for batch in batches] == [6, 58, 6]
    *pictures, absent = (picture for batch in batches for picture in batch)
    assert [picture.getpixel((0, 0))[0] for picture in pictures] == list(range(69))
    assert isinstance(absent, Unreadable)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("shape", [(3, 3), (4, 7), (11, 22), (46, 45)])
def test_the_quick_layers_equal_torchs_to_the_last_bit(shape, size):
    torch.manual_seed(0)
    x = torch.randn(2, *shape, 10).permute(0, 3, 1, 2)
    activation = torch.nn.PReLU(10).requires_grad_(False)
    activation.weight.uniform_(-1.5, 1.5)
    assert torch.equal(row_prelu(x, activation.weight), activation(x))
    assert torch.equal(row_max_pool(x, size), torch.nn.MaxPool2d(size, 2, ceil_mode=True)(x))
