import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from faceparity.data import downloads as archives
from faceparity.data.benchmarks import read_bfw
from faceparity.data.dataset import Source
from faceparity.data.downloads import unpack_all
from faceparity.data.image_files import locate
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS, list_files
from test_datasets import BFW, read, write

IMAGES = ["red_x/n000009/0010_01.jpg", "red_y/n000010/0001_01.jpg", "blue_y/n000011/0002_01.jpg"]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def md5(content):
    return hashlib.md5(content).hexdigest()


def unpacked(tmp_path, files):
    """From cache files, whose own names say nothing."""
    paths = {name: tmp_path / f"{number}.download" for number, name in enumerate(files)}
    for name, content in files.items():
        paths[name].write_bytes(content)
    unpack_all(paths, tmp_path / "out")
    return tmp_path / "out"


CROPS = zipped({f"jrobby/bfw/bfw-cropped-aligned/{name}": "crop" for name in IMAGES})
RELEASE = {
    "BFW-Release/bfw-datatable.csv": BFW,
    "BFW-Release/bfw-faces-cropped.zip": CROPS,
    "BFW-Release/bfw-faces-cropped.md5": f"{md5(CROPS)}  bfw-faces-cropped.zip\n",
    "BFW-Release/uncropped.zip": zipped(
        {f"uncropped-face-samples/{name}": "whole" for name in IMAGES} | {"bfw-datatable.csv": "x"}
    ),
    "BFW-Release/features.tar.gz": tarred({"a": bytes(range(256)) * 99})[:200],
    "BFW-Release/montage.png": "",
    "__MACOSX/BFW-Release/._bfw-faces-cropped.zip": "litter",
}


def test_bfw_is_read_as_its_authors_ship_it(tmp_path, caplog):
    folder = unpacked(tmp_path, {"BFW-Release.zip": zipped(RELEASE)})
    dataset = read_bfw(Source(tmp_path / "absent", folder=folder))
    files = locate(dataset.images.image.tolist(), folder, dataset.image_folder)
    assert [Path(file).read_text() for file in files] == ["crop"] * 3
    assert "features.tar.gz cannot be unpacked" in caplog.text


def test_bfws_other_images_do_not_stand_in_for_broken_crops(tmp_path):
    members = RELEASE | {"BFW-Release/bfw-faces-cropped.zip": CROPS[:-30]}
    del members["BFW-Release/bfw-faces-cropped.md5"]
    folder = unpacked(tmp_path, {"BFW-Release.zip": zipped(members)})
    with pytest.raises(FaceparityError, match="bfw-faces-cropped.zip.* could not be unpacked"):
        read_bfw(Source(tmp_path / "absent", folder=folder))


@pytest.mark.parametrize("place", ["inside", "on disk", "downloaded"])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.md5", "{}\r\n"),
        ("a.zip.md5", "{} *./a.zip"),
        ("a.md5", "{}  older-name.zip"),
        ("a.md5", "MD5 (a.zip) = {}\n"),
        ("all.md5", "0" * 32 + "  b.zip\n{}  /home/me/a.zip\n"),
    ],
)
def test_an_md5_beside_an_archive_is_checked(tmp_path, place, name, form):
    def unpack(top, digest):
        top.mkdir()
        files = {"a.zip": CROPS, name: form.format(digest).encode()}
        if place == "on disk":
            (top / name).write_bytes(files.pop(name))
        return unpacked(top, {"outer.zip": zipped(files)} if place == "inside" else files)

    assert len(list_files(unpack(tmp_path / "good", md5(CROPS).upper()), IMAGE_ENDINGS)) == 3
    with pytest.raises(FaceparityError, match=f"a.zip has the md5 {md5(CROPS)}, but {name} says"):
        unpack(tmp_path / "bad", md5(b"other"))


def test_an_md5_of_other_files_is_not_taken_for_the_archives(tmp_path, caplog):
    unpacked(tmp_path, {"a.zip": CROPS, "a.md5": f"{md5(b'crop')}  {IMAGES[0]}".encode()})
    assert "not checked" in caplog.text


def test_depth_is_bounded_and_the_limits_hold_over_the_total(tmp_path, monkeypatch):
    content = zipped({"core.txt": "x"})
    for depth in (4, 3, 2):
        content = zipped({f"{depth}.zip": content})
    assert (unpacked(tmp_path, {"1.zip": content}) / "2.zip/3.zip/4.zip").is_file()
    monkeypatch.setattr(archives, "MAX_MEMBERS", 7)
    (tmp_path / "again").mkdir()
    with pytest.raises(FaceparityError, match="With b.zip, .* over the limit"):
        unpacked(tmp_path / "again", {"outer.zip": zipped({"a.zip": CROPS, "b.zip": CROPS})})


def test_a_backup_inside_an_archive_does_not_rival_its_images(tmp_path):
    images = {"faces/p/1.jpg": "", "faces/q/1.jpg": ""}
    folder = unpacked(tmp_path, {"a.zip": zipped(images | {"old.zip": zipped(images)})})
    assert locate(["p/1.jpg"], folder) == [str(folder / "faces/p/1.jpg")]
    assert read("folders", folder)[0].images.image.tolist() == list(images)


def test_pairs_are_drawn_from_all_the_people_in_an_archive_whatever_list_lies_beside_it(tmp_path):
    images = {f"lfw/p{p}/p{p}_000{n}.jpg": b"" for p in range(20) for n in (1, 2)}
    folder = unpacked(tmp_path, {"lfw.tgz": tarred(images)})
    write(tmp_path / "root/pairs.txt", "1\t1\np0\t1\t2\np0\t1\tp1\t1\n")
    rows = "".join(f"p{p},{['a', 'b', ''][p % 3]}\n" for p in range(20))
    people = write(tmp_path / "root/people.csv", "identity,race\n" + rows)
    dataset, _ = read("folders", people.parent, folder=folder, people=people, draw_pairs=True)
    # Four people to a fold: each has one genuine pair, and 8 images make 28 pairs.
    counts = dataset.pairs.groupby("fold").label.agg(["sum", "size"])
    assert (dataset.drawn, counts.to_numpy().tolist()) == (True, [[4, 28]] * 5)
    assert dataset.images["group:race"].isna().sum() == 12


def test_a_separate_file_goes_to_the_top_over_the_archives_own(tmp_path):
    archive = tarred({"lfw_funneled/pairs.txt": b"inner", "pairs.txt": b"top"})
    folder = unpacked(tmp_path, {"pairs.txt": b"separate", "lfw.tgz": archive})
    assert (folder / "pairs.txt").read_text() == "separate"
    assert (folder / "lfw_funneled/pairs.txt").read_text() == "inner"


def test_archives_stay_in_their_folder_and_under_the_limit(tmp_path, monkeypatch):
    with pytest.raises(FaceparityError, match="cannot be unpacked"):
        unpacked(tmp_path, {"a.tgz": tarred({"../outside": b""})})
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    with tarfile.open(path := write(tmp_path / "a.tar"), "w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/outside"))
    with pytest.raises(FaceparityError, match="cannot be unpacked"):
        unpack_all({"a.tar": path}, tmp_path / "out")
    content = zipped({"../outside": "text"})
    unpacked(tmp_path, {"a.zip": content})
    assert not (tmp_path / "outside").exists()
    locked = bytearray(content)
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(FaceparityError, match="encrypted.*Unpack it yourself"):
        unpacked(tmp_path, {"locked.zip": locked})
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 3)
    with pytest.raises(FaceparityError, match="over the limit"):
        unpacked(tmp_path, {"a.zip": content})


def test_every_link_to_a_folder_is_followed_but_none_back_up_the_tree(tmp_path):
    root, shared = tmp_path / "photos", tmp_path / "shared"
    for folder in (root / "ann", shared):
        folder.mkdir(parents=True)
        (folder / "1.jpg").touch()
    (root / "day").symlink_to(shared)
    (root / "night").symlink_to(shared)
    (root / "ann/up").symlink_to(root)
    (shared / "back").symlink_to(root)
    (tmp_path / "named").symlink_to(root)

    for name in ("photos", "named"):
        assert list_files(tmp_path / name, (".jpg",)) == ["ann/1.jpg", "day/1.jpg", "night/1.jpg"]
