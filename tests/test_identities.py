"""Names typed in two ways, labels against ids, reviews, and what a reader passes over."""

import numpy as np
import pandas as pd
import pytest

from faceparity.data.dataset import Dataset, Embeddings, InMemory, table_input
from faceparity.data.reading import read_embeddings
from faceparity.errors import FaceparityError
from helpers import SHARED, build, needs_shared, write_config, write_synthetic
from test_inputs import file, in_own_folder, photographs, read, text  # noqa: F401

pytestmark = pytest.mark.usefixtures("few_draws")


def people_of(dataset):
    sides = [dataset.images.identity.array[dataset.pairs[side]] for side in ("first", "second")]
    return [list(row) for row in zip(*sides, dataset.pairs.label, strict=True)]


def new_pairs(dataset):
    """The rows that are not known to repeat an earlier one or to compare an image with itself."""
    both = dataset.pairs[["first", "second"]].apply(frozenset, axis=1)
    return (~both.duplicated() & (both.map(len) == 2)) | (not dataset.has_images)


def scores(*rows, header="id1,id2"):
    return file("p.csv", f"{header},score\n" + "".join(f"{row},0.5\n" for row in rows))


def reviews(*rows):
    return file("r.csv", "identity,action,into\n" + "\n".join(rows))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("n1", "N1"),
        ("Al Bo", "Al_Bo"),
        ("Al Bo", "Al  Bo"),
        ("7", "007"),
        ("1", "1.0"),
        ("fi", "ﬁ"),
        ("p", "p\u200b"),
    ],
)
def test_two_spellings_are_refused_until_they_are_reviewed(one, other):
    pairs = scores(f"{one},{one}", f"{one},{other}", f"{other},z")
    images = file("i.csv", f"image,identity\na,{one}\nb,{other}\n")
    for given in ({"pairs": pairs}, {"form": "table", "images": images}):
        with pytest.raises(FaceparityError, match="spelt as both") as refusal:
            read(**given)
        assert repr(one) in str(refusal.value) and repr(other) in str(refusal.value)
    apart, _ = read(pairs, reviewed=reviews(f"{one},keep,"))
    assert people_of(apart) == [[one, one, True], [one, other, False], [other, "z", False]]
    merged, _ = read(pairs, reviewed=reviews(f"{other},merge,{one}"))
    assert people_of(merged) == [[one, one, True], [one, one, True], [one, "z", False]]


def test_two_spellings_of_a_group_are_refused_without_pairs_too_unless_renamed():
    given = {"form": "table", "images": file("i.csv", "image,identity,site\na,p,1\nb,q,1.0\n")}
    with pytest.raises(FaceparityError, match="i.csv: site is spelt as both '1' and '1.0'"):
        read(**given)
    assert read(**given, rename={"1.0": "1"})[0].images["group:site"].tolist() == ["1", "1"]


def test_folders_in_two_spellings_are_refused():
    rows, _ = photographs(photos=["Al Bo/1.jpg", "Al_Bo/2.jpg"])
    images = InMemory(pd.DataFrame(rows, columns=["image", "identity"]), "photographs")
    with pytest.raises(FaceparityError, match="both 'Al Bo' and 'Al_Bo'"):
        read(form="table", images=images)


def test_a_retyped_column_or_file_is_joined_and_reported():
    expected = [["08", "08", True], ["10", "10", True], ["08", "10", False]]
    rows = ["08,8.0,1.0,1", "10,10.0,2.0,2", "08,10.0,1.0,2"]
    dataset, said = read(scores(*rows, header="id1,id2,site1,site2"))
    assert people_of(dataset) == expected
    assert dataset.pairs.filter(like="site").to_numpy().tolist() == [
        ["1", "1"],
        ["2", "2"],
        ["1", "2"],
    ]
    assert "'8.0' with '08'" in said and "'1.0' with '1'" in said

    impostors = file("i.csv", "id1,id2,score\n8,10,0.1\n")
    dataset, said = read(scores("08,08", "10,10"), impostors=impostors)
    assert people_of(dataset) == expected and "'8' with '08'" in said


def test_a_table_of_people_is_joined_one_to_one_and_the_rest_is_reported():
    pairs = scores("0980,0980", "1000,1000", "0980,0555")
    dataset, said = read(pairs, images=file("t.csv", "identity,site\n980,w\n1000.0,n\n3,n\n"))
    sites = dataset.images.set_index("identity")["group:site"].astype("str").fillna("")
    assert sites.to_dict() == {"0555": "", "0980": "w", "1000": "n"}
    assert all(part in said for part in ("2 names", "unknown: '0555'", "not in the data: '3'"))
    with pytest.raises(FaceparityError, match="both '01000' and '1000'"):
        read(pairs, images=file("t.csv", "identity,site\n01000,w\n1000,n\n"))


def test_retyped_images_find_their_rows_and_embeddings(tmp_path):
    images = file("i.csv", "image,identity\n001,p\n002,p\n7,q\n007,r\n")
    dataset, said = read(scores("1,2.0", "7,007", header="image1,image2"), images=images)
    assert people_of(dataset) == [["p", "p", True], ["q", "r", False]] and "'1' with '001'" in said

    given = read_embeddings(file("e.csv", "image,e0,e1\n2,1,2\n1,1,1\n07,1,7\n"))
    given.save(tmp_path / "e.parquet")
    names = dataset.images.image
    for found in (given.of(names), Embeddings.load([tmp_path / "e.parquet"], names)):
        assert found.vectors[:, 1].tolist() == [1, 2, 0, 0]
        assert found.names.tolist() == names.tolist() and "2 names" in found.warnings[0]


def test_ids_too_long_for_their_floats_are_refused_and_hex_is_not():
    frame = pd.DataFrame({"id1": [2.0**53 + 2], "id2": [1.0], "score": 0.5})
    with pytest.raises(FaceparityError, match="rounded"):
        read(table_input(frame, "pairs"))
    assert people_of(read(scores("1e5,2E11"))[0]) == [["1e5", "2E11", False]]


def test_labels_against_the_ids_are_a_doubt_until_reviewed():
    pairs = scores("p,p,1", "p,q,1", "q,r,0", header="id1,id2,label")
    (doubt,) = read(pairs)[0].doubts
    assert doubt.startswith("1 of 3 labels")
    assert read(pairs, reviewed=reviews("p,keep,q"))[0].doubts == [doubt]
    for review in ("p,merge,q", "p,drop,"):
        assert not read(pairs, reviewed=reviews(review))[0].doubts


@pytest.mark.parametrize(
    ("rows", "header", "doubts"),
    [
        (["a,b,1", "a,c,1", "b,d,0"], "label", 1),
        (["a,b,1,1", "a,c,1,2", "b,d,1,3"], "id1,id2", 0),
        (["a,b,p,p", "a,c,p,p", "b,d,p,r"], "id1,id2", 1),
        (["a,b,p,x", "a,c,p,q"], "id1,id2", 1),
        (["a,b,p,p", "a,c,x,q"], "id1,id2", 1),
    ],
)
def test_a_pair_file_is_held_to_the_table_of_images(rows, header, doubts):
    images = file("i.csv", "image,identity\na,p\nb,p\nc,q\nd,r\n")
    dataset, _ = read(scores(*rows, header=f"image1,image2,{header}"), images=images)
    assert len(dataset.doubts) == doubts


def test_reviews_follow_chains_and_are_recorded():
    pairs = scores("01,02,1", "02,03,1", "03,04,2", "04,05,2", header="id1,id2,fold")
    people = file("t.csv", "identity,site\n03,n\n04,s\n05,s\n")
    listed = reviews("1,merge,2.0", "2,Merge,3.0", "4,keep,3.0", "5,drop,")
    dataset, said = read(pairs, images=people, reviewed=listed)
    assert people_of(dataset) == [["03", "03", 1]] * 2 + [["03", "04", 0], ["04", "05", 0]]
    assert dataset.pairs["group1:site"].tolist() == ["n", "n", "n", "s"] and "no row" not in said
    assert dataset.images.identity[dataset.images.dropped].tolist() == ["05"]
    assert dataset.reviews[1:] == [["02", "merge", "03"], ["04", "keep", "03"], ["05", "drop", ""]]
    assert (
        "r.csv" in dataset.sha256 and "1 people are in more than one fold" in dataset.warnings[-1]
    )


def test_a_merge_relabels_given_labels_and_comes_before_drawing():
    images = file("i.csv", text(rows=[["image", "identity"], *([n, f"p{n}"] for n in range(12))]))
    given = {"images": images, "reviewed": reviews("p0,merge,p1")}
    listed = read(scores("0,1,0", "0,2,0", header="image1,image2,label"), **given)[0]
    assert listed.pairs.label.tolist() == [True, False]
    drawn = read(form="table", draw_pairs=True, **given)[0].pairs
    assert drawn[drawn.label][["first", "second"]].to_numpy().tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["p,merge,q", "q,merge,p"], "line 2: .* circle"),
        (["p,merge,p"], "circle"),
        (["p,merge,"], "into '' is none"),
        (["p,merge,x"], "into 'x' is none"),
        (["x,drop,"], "identity 'x' is none"),
        (["p,delete,"], "not keep, merge or drop"),
        (["p,merge,q", "p,merge,r"], "line 3: .* another way"),
        (["p,keep,", "p,drop,"], "another way"),
        (["p,merge,q", "q,drop,"], "who is dropped"),
    ],
)
def test_unclear_reviews_are_refused(rows, message):
    with pytest.raises(FaceparityError, match=message):
        read(scores("p,q", "q,r"), reviewed=reviews(*rows))


def test_the_workflow_follows_a_changed_review(tmp_path):
    config = write_synthetic(tmp_path, people=30)
    config["datasets"]["mine"]["reviewed"] = "r.csv"
    write_config(tmp_path, config)
    tables = [f"results/cache/mine/{name}.parquet" for name in ("images", "pairs")]
    for review, people in (("p0,keep,p1", 30), ("p0,merge,p1", 29)):
        reviews(review)
        build(tmp_path, tables[0])
        dataset = Dataset.load(*(tmp_path / name for name in tables))
        assert (dataset.images.identity.nunique(), dataset.reviews) == (people, [review.split(",")])


def test_reviews_need_people():
    with pytest.raises(FaceparityError, match="names none"):
        read(scores("1", "0", header="label"), reviewed=reviews("p,drop,"))


KINDS = "image,identity,Kind,site\na,p,document,n\nb,p,Selfie,n\nc,q,video,s\nd,q,,s\n"


def test_between_gives_each_image_a_side():
    given = {"form": "table", "images": file("i.csv", KINDS)}
    dataset, said = read(**given, between={"kind": ["selfie", "document"]})
    assert dataset.images.side.tolist() == [2, 1, 0, 0] and "2 images are in no pair" in said
    assert list(dataset.images.filter(like="group:")) == ["group:site"]
    for between, more, message in (
        ({"type": ["a", "b"]}, {}, "no column 'type'"),
        ({"kind": ["document", "selfy"]}, {}, "Did you mean 'selfie'"),
        ({"kind": ["selfie", "selfie"]}, {}, "two of its values"),
        ({"kind": ["document", "selfie"]}, {"pairs": scores("p,q")}, "Leave out one"),
    ):
        with pytest.raises(FaceparityError, match=message):
            read(**given, between=between, **more)


@pytest.mark.parametrize(
    ("header", "columns"),
    [("image", {"identity": "image"}), ("file", {"image": "file", "identity": "file"})],
)
def test_each_image_may_be_its_own_person(header, columns):
    images = file("i.csv", f"{header},site\na,n\nb,s\n")
    dataset, _ = read(form="table", images=images, columns=columns)
    assert dataset.images.to_numpy().tolist() == [["a", "a", "n"], ["b", "b", "s"]]


def test_a_column_is_an_attribute_or_is_reported():
    n = np.arange(200)
    frame = pd.DataFrame({"score": 0.5, "light": "dim", "camera1": "x"}, n)
    for side in "12":
        frame[["id" + side, "name" + side]] = np.c_[n, n + 1000]
        frame["country" + side], frame["blur" + side] = n % 56, n % 60 / 61
    dataset, said = read(table_input(frame, "pairs"))
    assert list(dataset.pairs.filter(like="group1:")) == ["group1:country"]
    assert dataset.pairs["group1:country"].nunique() == 56
    assert all(repr(name) in said for name in ("light", "camera1", "name1", "blur2"))


def test_the_pairs_attributes_count_beside_a_table_of_images():
    pairs = scores("a,b,dim,dim", "a,c,dim,lit", header="image1,image2,light1,light2")
    for attributes in (None, ["site", "light"]):
        dataset, _ = read(pairs, images=file("i.csv", KINDS), attributes=attributes)
        assert dataset.pairs["group2:light"].tolist() == ["dim", "lit"]
        assert dataset.pairs["group2:site"].tolist() == ["n", "s"]


@pytest.mark.parametrize(
    ("rows", "counted"),
    [
        (["p,p,a,a,1", "p,p,a,b,.8", "p,p,b,a,.8", "p,q,a,c,.1"], [0, 1, 0, 1]),
        (["p,p,1,1,.9", "p,p,1,2,.8", "q,p,2,1,.1"], None),
        (["p,p,p,p,.9", "p,p,p,p,.8", "p,q,p,q,.1"], None),
        (["p,p,m,p,.9", "p,p,m,p,.8", "p,q,m,q,.1"], None),
    ],
)
def test_bobs_keys_are_images_only_if_they_tell_them_apart(rows, counted):
    header = "bio_ref_subject_id,probe_subject_id,bio_ref_template_id,probe_template_id,score"
    dataset, said = read(file("p.csv", "\n".join([header, *rows])))
    assert new_pairs(dataset).tolist() == (counted or [1] * len(rows))
    assert ("cannot be seen" in said) == (counted is None)


@needs_shared
def test_the_shared_cases_of_names(monkeypatch):
    monkeypatch.chdir(SHARED / "cases/verdict")
    pairs = read("padded-ids.csv", images="people-without-zeros.csv")[0].pairs
    west = pairs[(pairs.filter(like="group") == "west").all(axis=1) & ~pairs.label]
    assert ((west["score:score"] >= 0.7).sum(), len(west)) == (122, 700)
    bob, _ = read("bob-all-against-all.csv")
    genuine = bob.pairs[new_pairs(bob) & bob.pairs.label]
    assert ((genuine["score:score"] < 0.7).sum(), len(genuine)) == (86, 360)
    assert read("labels-are-decisions.csv")[0].doubts
    assert read("many-countries.csv")[0].pairs["group1:country"].nunique() == 56
    for name, message in (
        ("two-spellings.csv", "'N000' and 'n000'"),
        ("four-columns.txt", "--col"),
    ):
        with pytest.raises(FaceparityError, match=message):
            read(name)
