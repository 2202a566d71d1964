from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from faceparity.auditing.scoring import score_pairs
from faceparity.config.registry import FORMATS
from faceparity.config.studies import Scoring
from faceparity.data.dataset import Embeddings, Source
from faceparity.data.image_files import locate
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError
from faceparity.jobs.data_jobs import write_pairs
from faceparity.metrics.pairs import MIXED, UNKNOWN, pair_groups
from faceparity.runtime import load_plugin
from helpers import SHARED, needs_shared, synthetic_people

BFW = """\
,fold,p1,p2,label,id1,id2,att1,att2,vgg16,resnet50,senet50,a1,a2,g1,g2,e1,e2
0,1,red_x/n000009/0010_01.jpg,red_x/n000009/0010_01.jpg,1,0,0,red_x,red_x,1.0000002,1,1,RX,RX,X,X,R,R
1,2,red_y/n000010/0001_01.jpg,blue_y/n000011/0002_01.jpg,0,1,2,red_y,blue_y,.1,.2,.3,RY,BY,Y,Y,R,B
"""


def read(form, root, **given):
    dataset = read_dataset(form, Source(root, **given))
    return dataset, dataset.warnings


def names(dataset, row):
    return dataset.images.image[dataset.pairs.loc[row, ["first", "second"]].tolist()].tolist()


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_rfw(root, people=("m.0285_b0", "m.0gc2xf9")):
    for race in ("African", "Asian"):
        block = f"{people[0]}\t1\t2\n{people[1]}\t3\t{people[0]}\t12\n"
        write(root / "test" / "txts" / race / f"{race}_pairs.txt", block * 10)


def test_bfw_datatable_at_any_depth(tmp_path):
    write(tmp_path / "Users/someone/bfw/bfw-v0.1.5-datatable.csv", BFW)
    dataset, warnings = read("bfw", tmp_path)
    assert names(dataset, 1) == ["red_y/n000010/0001_01.jpg", "blue_y/n000011/0002_01.jpg"]
    assert dataset.pairs[["label", "fold"]].to_numpy().tolist() == [[True, 1], [False, 2]]
    codes, groups = pair_groups(dataset.pairs, "ethnicity")
    assert (codes.tolist(), groups, warnings) == ([1, MIXED], ["B", "R"], [])
    assert pair_groups(dataset.pairs, "gender")[0].tolist() == [0, 1]


def test_rfw_keys_images_by_race_and_makes_five_folds_of_two_blocks(tmp_path):
    write_rfw(tmp_path)
    dataset, _ = read("rfw", tmp_path)
    assert names(dataset, 21) == [
        "Asian/m.0gc2xf9/m.0gc2xf9_0003.jpg",
        "Asian/m.0285_b0/m.0285_b0_0012.jpg",
    ]
    assert len(dataset.images) == 8
    assert dataset.pairs.fold.tolist() == 2 * np.repeat([1, 2, 3, 4, 5], 4).tolist()


def test_rfw_with_a_lost_line_is_refused(tmp_path):
    write_rfw(tmp_path)
    path = tmp_path / "test/txts/Asian/Asian_pairs.txt"
    path.write_text(path.read_text().split("\n", 1)[1])
    with pytest.raises(FaceparityError, match="Asian_pairs.txt should hold 10 equal blocks"):
        read("rfw", tmp_path)


def test_the_reproduction_tests_five_blocks_and_drops_what_its_code_drops(tmp_path):
    write_rfw(tmp_path)
    dataset, _ = read("rfw", tmp_path)
    odd = dataset.images.image == "Asian/m.0285_b0/m.0285_b0_0002.jpg"
    about = pd.DataFrame({"problem": "", "width": np.where(odd, 399, 400), "height": 400})
    embeddings = Embeddings(about, np.eye(len(about), dtype=np.float32))
    scoring = Scoring(0.2, usual_size=(400, 400), drop_rfw_identities=True, rfw_folds="blocks")
    scored = score_pairs(dataset, embeddings, scoring)
    kept, losses = scored.pairs, scored.losses
    assert kept.row.tolist() == [*range(0, 20, 2), *range(21, 40, 2)]
    assert sorted(set(kept.fold)) == list(range(10))
    assert sorted(set(kept.fold[kept.tested])) == [1, 2, 3, 4, 5]
    lost = losses.query("reason != '' and attribute != ''")[["group", "reason", "images", "pairs"]]
    assert lost.to_numpy().tolist() == [
        ["African", "identity excluded by the protocol", 0, 10],
        ["Asian", "not of the usual size", 1, 10],
    ]
    with pytest.raises(FaceparityError, match="1 of 8 images were lost .*max_lost_share"):
        score_pairs(dataset, embeddings, Scoring(0.1, usual_size=(400, 400)))


def test_lfw_takes_groups_from_people_and_unknown_means_no_group(tmp_path):
    write(tmp_path / "pairs.txt", "2\t1\nA_B\t1\t2\nA_B\t1\tC\t1\nD\t1\t2\nD\t1\tE\t10\n")
    people = write(tmp_path / "people.csv", "identity,gender\nA_B,f\nC,\nD,m\nE,m\n")
    dataset, _ = read("lfw", tmp_path, people=people)
    assert names(dataset, 3) == ["D/D_0001.jpg", "E/E_0010.jpg"]
    assert dataset.pairs.fold.tolist() == [1, 1, 2, 2]
    assert pair_groups(dataset.pairs, "gender")[0].tolist() == [0, UNKNOWN, 1, 1]
    with pytest.raises(FaceparityError, match="Did you mean 'gender'"):
        read("lfw", tmp_path, people=people, attributes=["gendr"])


def test_lfw_cut_short_is_refused(tmp_path):
    write(tmp_path / "pairs.txt", "2\t1\nA\t1\t2\n")
    with pytest.raises(FaceparityError, match="announces 4 pairs but holds 1"):
        read("lfw", tmp_path)


def test_a_pair_file_alone_gives_attributes_and_people(tmp_path):
    text = "image1,image2,label,fold,id1,id2,site1,site2,light\n"
    text += "a,b,1,1,p,p,n,n,dim\na,c,0,2,p,q,n,s,\n"
    dataset, warnings = read(
        "table", tmp_path, pairs=write(tmp_path / "p.csv", text), attributes=["site", "light"]
    )
    assert dataset.images.identity.tolist() == ["p", "p", "q"]
    assert pair_groups(dataset.pairs, "site")[0].tolist() == [0, MIXED]
    assert pair_groups(dataset.pairs, "light")[0].tolist() == [0, UNKNOWN]
    assert warnings == [
        "1 people are in more than one fold, which can flatter a calibration method."
    ]


@pytest.mark.parametrize(
    ("images", "pairs", "message"),
    [
        ("a,p\nb,p\n", "a,z,1\n", r"pairs.csv, line 2: image2 'z' is not in .*images.csv"),
        ("a,p\na,q\n", "a,a,1\n", r"images.csv, line 3: image 'a' is listed twice"),
        ("a,p\nb,p\n", "a,b,0\n", "contradict the identities"),
        ("a,p\nb,p\n", "a,b,maybe\n", r"line 2: label 'maybe' is not a label"),
    ],
)
def test_wrong_tables_are_named(tmp_path, images, pairs, message):
    write(tmp_path / "images.csv", "image,identity\n" + images)
    write(tmp_path / "pairs.csv", "image1,image2,label\n" + pairs)
    with pytest.raises(FaceparityError, match=message):
        read("table", tmp_path)


@pytest.mark.parametrize("connected", [False, True])
def test_made_folds_share_no_person(tmp_path, connected):
    images, _, pairs = synthetic_people()
    if connected:
        ring = pd.DataFrame(
            {"image1": images.image[:-5].array, "image2": images.image[5:].array, "label": 0}
        )
        pairs = pd.concat([pairs, ring])
    images.to_csv(tmp_path / "images.csv", index=False)
    pairs.drop(columns="fold").to_csv(tmp_path / "pairs.csv", index=False)
    dataset, warnings = read("table", tmp_path)
    folded = dataset.pairs[dataset.pairs.fold > 0].melt("fold", ["first", "second"])
    assert folded.groupby(images.identity[folded.value].array).fold.nunique().max() == 1
    assert set(folded.fold) == {1, 2, 3, 4, 5}
    lost = (dataset.pairs.fold < 0).sum()
    assert (lost > 0) == connected
    assert [w.split()[0] for w in warnings] == [f"{lost:,}"] * connected


def test_images_are_found_below_the_root_among_litter(tmp_path):
    for name in (
        "deep/lfw/A/A_0001.JPG",
        "deep/lfw/A/._A_0001.jpg",
        "deep/lfw/A/Thumbs.db",
        "deep/lfw/e\u0301/b c.jpg",
    ):
        write(tmp_path / name)
    found = locate(["A/A_0001.jpg", "A/A_0002.jpg", "é/b c.jpg"], tmp_path)
    assert found == [
        str(tmp_path / "deep/lfw/A/A_0001.JPG"),
        "",
        str(tmp_path / "deep/lfw/e\u0301/b c.jpg"),
    ]


def test_full_windows_paths_and_names_that_differ_only_in_their_ending(tmp_path):
    files = [write(tmp_path / name) for name in ("a/1.jpg", "a/1.JPG", "b/1.jpg")]
    names = ["C:/Users/me/faces/a/1.jpg", "C:/Users/me/faces/a/1.JPG", "C:/Users/me/faces/b/1.jpg"]
    assert locate(names, tmp_path) == list(map(str, files))


def test_two_copies_of_the_images_need_a_preference(tmp_path):
    for folder in ("bfw-cropped-aligned", "face-samples"):
        write(tmp_path / folder / "g/n/1.jpg")
    assert locate(["g/n/1.jpg"], tmp_path, "face-samples") == [
        str(tmp_path / "face-samples/g/n/1.jpg")
    ]
    with pytest.raises(FaceparityError, match="Both .* hold the images"):
        locate(["g/n/1.jpg"], tmp_path)


@needs_shared
def test_real_rows_of_bfw_and_lfw():
    bfw, warnings = read("bfw", SHARED / "data/bfw")
    table = pd.read_csv(SHARED / "data/bfw/datatable-sample.csv")
    assert bfw.images.image[bfw.pairs["second"]].tolist() == table.p2.tolist()
    assert (len(pair_groups(bfw.pairs, "intersection")[1]), warnings) == (8, [])
    lfw, _ = read("lfw", SHARED / "data/lfw")
    assert (len(lfw.images), len(lfw.pairs), lfw.pairs.label.sum()) == (3811, 3000, 1500)


LFW_PAIRS = "A_B\t1\t2\nA_B\t1\tC\t1\nD\t1\t2\nD\t1\tE\t10\n"
LFW = "2\t1\n" + LFW_PAIRS
LFW_SHEET = "A_B,1,2,\nA_B,1,C,1\nD,1,2,\nD,1,E,10\n"
LFW_HEADER = "name,imagenum1,imagenum2,\n"


def write_funneled(top):
    write(top / "lfw_funneled/pairs.txt", LFW.replace("E", "Other"))
    for fold in range(1, 11):
        write(top / f"lfw_funneled/pairs_{fold:02d}.txt", "A_B/A_B_0001.jpg\nA_B/A_B_0002.jpg\n\n")


def read_with_folder(form, root, folder):
    return load_plugin(FORMATS[form].reader)(Source(Path(root), folder=folder))


@pytest.mark.parametrize(
    ("images", "lists"),
    [
        ("folder", ["folder/pairs.txt"]),
        ("folder", ["root/pairs.txt"]),
        ("root", ["root/pairs.txt"]),
        ("root", ["root/lists/pairs.csv"]),
        ("root", ["folder/pairs.txt"]),
        ("folder", ["root/pairs.csv", "folder/pairs.txt"]),
        ("root", ["root/pairs.txt", "root/pairs.csv", "root/pairsDevTest.txt"]),
        ("root", ["root/a/pairs.txt", "root/b/pairs.txt"]),
        ("folder", []),
    ],
)
def test_lfws_list_is_found_beside_the_archives_own(tmp_path, images, lists):
    write_funneled(tmp_path / images)
    paths = [write(tmp_path / name, LFW) for name in lists]
    dataset = read_with_folder("lfw", tmp_path / "root", tmp_path / "folder")
    assert dataset.files == (paths[:1] or [tmp_path / "folder/lfw_funneled/pairs.txt"])


@pytest.mark.parametrize(
    "files", [("a/pairs.txt", "b/pairs.txt"), ("pairsDevTest.txt", "pairsDevTrain.txt")]
)
def test_two_different_lists_need_a_choice(tmp_path, files):
    write(tmp_path / files[0], LFW)
    write(tmp_path / files[1], LFW.replace("10", "11"))
    with pytest.raises(FaceparityError, match="Both .* Name one as `pairs`"):
        read("lfw", tmp_path)


def test_the_root_wins_over_the_folder_unless_it_is_the_default(tmp_path, monkeypatch):
    ours = write(tmp_path / "root/data/bfw-datatable.csv", BFW)
    packed = write(tmp_path / "folder/bfw-datatable.csv", BFW.replace("0010", "0011"))
    assert read_with_folder("bfw", tmp_path / "root", packed.parent).files == [ours]
    monkeypatch.chdir(tmp_path / "root")
    assert read_with_folder("bfw", ".", packed.parent).files == [packed]


@pytest.mark.parametrize(
    "text",
    [
        LFW_HEADER + LFW_SHEET,
        LFW_HEADER + "2,1,,\n" + LFW_SHEET,
        LFW_PAIRS,
        LFW.replace("\t", "  "),
        "\ufeff2;1;;\r\n" + LFW_SHEET.replace(",", ";").replace("\n", "\r\n") + ";;;\r\n",
        "2\t1\t\t\n" + LFW_SHEET.replace(",", "\t"),
        "2, 1\n" + LFW_SHEET.replace(",", " , ").replace("A_B ", '"A_B"'),
        "name,imagenum1,imagenum2,Unnamed: 3\n" + LFW_SHEET.replace("10", "10.0"),
    ],
)
def test_lfws_list_as_people_save_it(tmp_path, text):
    dataset, _ = read("lfw", tmp_path, pairs=write(tmp_path / "my list.csv", text))
    assert dataset.pairs[["label", "fold"]].to_numpy().tolist() == [[1, 1], [0, 1], [1, 2], [0, 2]]
    assert names(dataset, 0) == ["A_B/A_B_0001.jpg", "A_B/A_B_0002.jpg"]
    assert names(dataset, 3) == ["D/D_0001.jpg", "E/E_0010.jpg"]


@pytest.mark.parametrize("lost", range(4))
def test_a_list_without_counts_must_be_regular(tmp_path, lost):
    lines = LFW_SHEET.splitlines(keepends=True)
    del lines[lost]
    write(tmp_path / "pairs.csv", LFW_HEADER + "".join(lines))
    with pytest.raises(FaceparityError, match="has no line of counts"):
        read("lfw", tmp_path)


def test_a_pair_without_a_name_is_refused(tmp_path):
    write(tmp_path / "pairs.csv", LFW_HEADER + LFW_SHEET.replace("D,1,2", ",1,2"))
    with pytest.raises(FaceparityError, match="line 4: .* is not a pair"):
        read("lfw", tmp_path)


def test_lfws_development_list_has_no_folds(tmp_path):
    path = write(tmp_path / "pairsDevTest.txt", "2\nA\t1\t2\nB\t1\t2\nA\t1\tC\t1\nB\t1\tD\t1\n")
    pairs = read_with_folder("lfw", tmp_path, None).pairs
    assert (pairs.label.tolist(), "fold" in pairs) == ([True, True, False, False], False)
    write(path, "2\nA\t1\t2\n")
    with pytest.raises(FaceparityError, match="announces 4 pairs but holds 1"):
        read("lfw", tmp_path)


def test_rfw_with_one_list_saved_as_a_spreadsheet(tmp_path):
    write_rfw(tmp_path)
    expected, _ = read("rfw", tmp_path)
    path = tmp_path / "test/txts/Asian/Asian_pairs.txt"
    write(path.with_suffix(".csv"), LFW_HEADER + path.read_text().replace("\t", ","))
    path.unlink()
    write(tmp_path / "all_pairs.csv", "image1,image2\n")
    pd.testing.assert_frame_equal(read("rfw", tmp_path)[0].pairs, expected.pairs)


def test_a_name_finds_its_file_under_another_image_ending(tmp_path):
    files = ["img/1.png", "img/2.JPEG", "img/3.jpg", "img/3.png", "img/4.jpg", "img/5.x.png"]
    for name in files:
        write(tmp_path / "deep" / name)
    wanted = ["img/1.jpg", "img/2.jpg", "img/3.png", "img/4.jpg", "img/4.png", "img/5.jpg"]
    found = [path.removeprefix(f"{tmp_path}/deep/") for path in locate(wanted, tmp_path)]
    assert found == ["img/1.png", "img/2.JPEG", "img/3.png", "img/4.jpg", "", ""]
    with pytest.raises(FaceparityError, match="no .*3.bmp, and both .*3.jpg and .*3.png"):
        locate(["img/3.bmp"], tmp_path)


def test_the_original_images_come_before_a_converted_copy(tmp_path):
    converted = write(tmp_path / "aligned/A/1.png")
    assert locate(["A/1.jpg"], tmp_path) == [str(converted)]
    original = write(tmp_path / "lfw/A/1.jpg")
    assert locate(["A/1.jpg"], tmp_path) == [str(original)]


@pytest.mark.parametrize("named", [True, False])
def test_pairs_that_span_two_folds_are_read_back_as_they_were_written(tmp_path, named):
    rows = [
        (f"{one}/0", f"{other}/1", int(one == other), one, other)
        for one in range(30)
        for other in range(30)
    ]
    pairs = pd.DataFrame(rows, columns=["image1", "image2", "label", "id1", "id2"])
    pairs.iloc[:, : 5 if named else 3].to_csv(tmp_path / "given.csv", index=False)
    made, _ = read("scores", tmp_path, pairs=tmp_path / "given.csv")
    tables = {name: tmp_path / f"{name}.parquet" for name in ("images", "pairs")}
    made.save(*tables.values())
    written = tmp_path / "written.csv"
    write_pairs(**tables, job=SimpleNamespace(results=tmp_path), file=written)

    again, warnings = read("scores", tmp_path, pairs=written)
    assert again.pairs.fold.equals(made.pairs.fold)
    # Six people to a fold leave 5 x 36 pairs within one.
    assert warnings == [
        "720 of 900 pairs span two of the folds, and are left out of cross-validation."
    ]

    table = pd.read_csv(written)
    table.assign(fold=table.fold.mask(table.index == 0)).to_csv(written, index=False)
    with pytest.raises(FaceparityError, match="line 2: fold '' is empty"):
        read("scores", tmp_path, pairs=written)
