"""Files as they come: each form gives the data that was written into it, or names what is wrong."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pydantic import TypeAdapter

from faceparity.config.load import load_config
from faceparity.data import table_files
from faceparity.data.dataset import Dataset, Devices, Embeddings, InMemory, Source, table_input
from faceparity.data.image_files import image_table
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.data.tables import score_columns
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import DataSets
from faceparity.storage import read_arrow, write_table
from helpers import SHARED, needs_shared

HEADER = ["id1", "id2", "label", "score"]
ROWS = [["007", "007", 1, 0.9], ["007", "6", 0, 0.25], ["6", "6", 1, 0.75], ["6", "NA", 0, -0.5]]
IMAGES = "image,identity,age,blur\na.jpg,p,29.5,0.9\nb.jpg,p,30,0.4\nc.jpg,q,60,\nd.jpg,q,NA,0.7\n"
PAIRS = "image1,image2,label\na.jpg,b.jpg,1\na.jpg,c.jpg,0\nd.jpg,b.jpg,0\n"
NAMES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
VECTORS = np.arange(48, dtype=np.float32).reshape(4, 12) / 8 + 0.0625


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(separator=",", rows=(HEADER, *ROWS), before="", after=""):
    return "".join(before + separator.join(map(str, row)) + after + "\n" for row in rows)


def file(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def read(pairs=None, form="scores", **given):
    """The data set, and its warnings other than those about folds."""
    given = {"scores": ["score"], "pairs": pairs} | given
    dataset = read_dataset(form, TypeAdapter(Source).validate_python(given))
    return dataset, " ".join(warning for warning in dataset.warnings if "folds" not in warning)


def rows_of(dataset):
    pairs = dataset.pairs
    sides = [dataset.images.image.array[pairs[side]] for side in ("first", "second")]
    scores = pairs.filter(like="score:").to_numpy().T
    return [list(row) for row in zip(*sides, pairs.label, *scores, strict=True)]


def saved(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


FRAME = pd.DataFrame(ROWS, columns=HEADER)
FIELDS = list(zip(HEADER, ["U3", "S3", "i1", ">f8"], strict=True))
R_TABLE = '"id1" "id2" "label" "score"\n' + "".join(
    f'"{n}" "{a}" "{b}" {label} {score}\n' for n, (a, b, label, score) in enumerate(ROWS, 1)
)
SILENT = {
    "spaces.txt": text(" "),
    "aligned.txt": text("  \t ", before="   ", after=" ").replace("\n", "\r\n"),
    "bars.txt": text(" | "),
    "decimal-commas.txt": text(" ").replace(".", ","),
    "r.txt": R_TABLE,
    "sep.csv": "sep=;\n" + text(";").replace(".", ","),
    "title.csv": "Label and score, by pair; March\nThreshold,0.55\n\n" + text(),
    "padded.csv": ",Score,,,,\n,,,,,\n" + text(before=",", after=","),
    "trailing.csv": text(rows=[HEADER]) + text(rows=ROWS, after=","),
    "comments.csv": "# id1, id2, label, score\n# by matcher 4.2\n" + text(),
    "numpy.txt": "# " + text(" "),
    "exponents.csv": text().replace(",1,", ",1.000e+00,").replace(",0,", ",0.000E+00,"),
    "minus-one.csv": text().replace(",0,", ",-1,"),
    "headerless.csv": text(rows=ROWS),
    "space-before-quote.csv": text(", ", [[f'"{cell}"' for cell in r] for r in (HEADER, *ROWS)]),
    "late-quote.csv": text(", ").replace(", NA", ', "NA"'),
    "target.csv": text().replace(",1,", ",target,").replace(",0,", ",nontarget,"),
    "records.json": FRAME.to_json(orient="records", indent=1),
    "columns.json": FRAME.to_json(),
    "wrapped.json": f'{{"results": {FRAME.to_json(orient="records")}}}',
    "lines.jsonl.gz": gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "fields.npy": saved(np.save, np.array([*map(tuple, ROWS)], FIELDS)),
    "arrays.npz": saved(np.savez, **{name: FRAME[name].tolist() for name in HEADER}),
    "p.csv.gz": gzip.compress(text().encode()),
    "p.tsv.bz2": bz2.compress(text("\t").encode()),
    "p.txt.XZ": lzma.compress(text(" ").encode()),
    "p.zip": zipped({"a/p.csv": text(), "__MACOSX/a/._p.csv": "x"}),
    "book.xlsx": workbook(s=[[None, "Pilot"], [], *([None, *r] for r in (HEADER, *ROWS))]),
    "as-text.xlsx": workbook(s=[HEADER, *([*map(str, row)] for row in ROWS)]),
    "book.zip": zipped(
        {"b.xlsx": workbook(s=[HEADER, ROWS[0], ROWS[1], [6, 6.0, 1, 0.75], ROWS[3]])}
    ),
}
REPORTED = {
    "note.csv": (text() + "Made by matcher 4.2, in March\n", "line 6, 'Made by matcher"),
    "total.csv": (text() + "\nMean,,,0.35\nn = 4,,,\n", "line 7, 'Mean   0.35', and 1 more"),
    "note.txt": (text(" ") + "End of the list here\n", "below the table: line 6"),
    "remark.csv": (text().replace("\n6,6", "\n# day 2\n# x,,,\n6,6"), "line 4, '# day 2', and 1"),
    "twice.csv": (text(rows=[HEADER, *ROWS[:2], HEADER, *ROWS[2:]]), "of the header: line 4"),
    "above.csv": (text(rows=[["a", "b", 0, 0.1], HEADER, *ROWS]), "above the table: line 1"),
    "sheets.xlsx": (
        workbook(about=[["score", "how alike"]], data=[HEADER, *ROWS, [], ["Source: vendor"]]),
        "read the sheet 'data', and not 'about'.*line 7, 'Source: vendor'",
    ),
}


@pytest.mark.parametrize("name", SILENT)
def test_each_form_gives_the_rows_that_were_written(name):
    dataset, said = read(path := file(name, SILENT[name]))
    assert (rows_of(dataset), said, score_columns(path)) == (ROWS, "", ["score"])


@pytest.mark.parametrize("name", REPORTED)
def test_lines_that_are_left_out_are_reported(name):
    content, message = REPORTED[name]
    dataset, said = read(file(name, content))
    assert rows_of(dataset) == ROWS
    assert pd.Series([said]).str.contains(message).all(), said


WRONG = {
    "cut.csv": (text() + "007,7", "line 6: 2 fields"),
    "long.csv": (text() + "Jo Do,Al Bo,0,0,5\n", "line 6: 5 fields"),
    "no-label.csv": (text() + "007,7,,0.5\n", "line 6: label '' is empty"),
    "quote.csv": (text().replace("\n6,6", '\n"Jo Do,7'), "line 4: 1 fields"),
    "three-labels.csv": (text() + "7,8,-1,0.5\n", "line 6: label '-1' may mean unknown"),
    "other.csv": ("Pilot\n" + text().replace("id2", "B"), "reads: id1, B.*--columns ours=theirs"),
    "rivals.xlsx": (workbook(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "sheets 'a' and 'b' could"),
    "empty.xlsx": (workbook(), "is empty"),
    "false.xlsx": (text(), "cannot be read as a workbook"),
    "two.zip": (zipped({"a.csv": text(), "b.csv": text()}), "holds 2 files"),
    "cut.csv.gz": (gzip.compress(text().encode())[:-9], "cannot be read"),
    "cut.json": (FRAME.to_json()[:-9], "neither JSON nor JSON Lines"),
    "rows.json": (FRAME.to_json(orient="values"), "JSON, but no table"),
    "scores.mat": (b"MATLAB 5.0 MAT-file\xff", "a MATLAB file"),
    "matrix.npy": (saved(np.save, VECTORS), r"shape \(4, 12\), not a list"),
    "matrix.csv": (pd.DataFrame(VECTORS, NAMES).to_csv(), "one row or a matrix"),
    "one-row.txt": (text(" ", [VECTORS.ravel()]), "one row or a matrix"),
    "row-names.csv": (text(rows=[HEADER]) + text(rows=ROWS, before="x,"), "lacks its first column"),
    "rounded.csv": (
        text().replace("NA", "2.02400E+11"),
        r"line 5: id2 '2.02400E\+11' is a rounded",
    ),
    "images-or-people.txt": ("0 1 1 .7\n0 3 0 .5\n3 3 1 1\n3 4 1 .8\n", "or people.*--columns"),
    "label-last.txt": ("p p .7 1\np q .8 1\np r .1 0\n", "or people.*--columns"),
    "two-labels.txt": ("a b 1 1 .7\na c 0 1 .8\na d 0 0 .1\n", "label could be column 3 or 4"),
    "bobs-models.txt": ("p 0 p x .7\np 1 p y .8\np 1 q z .1\n", "or people.*--columns"),
    "two-scores.txt": ("p p .7 3\np q .1 4\n", "score could be column 3 or 4"),
    "false.xz": (text(), "cannot be read"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_damaged_row_is_never_taken_for_a_note(name):
    content, message = WRONG[name]
    with pytest.raises(FaceparityError, match=message):
        read(file(name, content))


def test_a_last_row_without_a_score_is_a_failed_comparison():
    dataset, said = read(file("p.csv", "label,score\n1,0.5\n0,0.1\n\n1,\n"))
    assert (dataset.pairs["score:score"].isna().tolist(), said) == ([False, False, True], "")


def test_a_whole_row_that_starts_like_a_comment_is_kept():
    dataset, said = read(file("p.csv", text() + "#8,6,0,0.1\n"))
    assert rows_of(dataset) == [*ROWS, ["#8", "6", 0, 0.1]]
    assert "line 6 starts with # but is a whole row" in said


def test_the_limits_hold_for_what_is_unpacked(monkeypatch):
    far = workbook(s=[HEADER, *ROWS, *[[]] * 2000, {"XFD": 1}])
    with pytest.raises(FaceparityError, match="limit of 25,000,000 cells"):
        read(file("far.xlsx", far))
    many = text() + text(rows=ROWS) * 5000
    np.savez_compressed("e.npz", np.zeros((9000, 8)))
    monkeypatch.setattr(table_files, "ANY_FILE_UNPACKS_TO", 1000)
    for name, content in ("p.gz", gzip.compress(many.encode())), ("p.zip", zipped({"p": many})):
        with pytest.raises(FaceparityError, match="limit of 100 times its size"):
            read(file(name, content))
    with pytest.raises(FaceparityError, match="limit of 100 times its size"):
        read_embeddings(Path("e.npz"))
    monkeypatch.setattr(table_files, "MAX_ROWS", 3)
    for name in ("spaces.txt", "p.csv.gz", "book.xlsx"):
        with pytest.raises(FaceparityError, match="limit of 3 rows"):
            read(file(name, SILENT[name]))
    with pytest.raises(FaceparityError, match="limit of 3 rows"):
        read(file("g", "0.9\n0.8\n"), impostors=file("i", "0.1\n0.2\n"))
    monkeypatch.setattr(table_files, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(FaceparityError, match="for a workbook"):
        read(file("book.xlsx", SILENT["book.xlsx"]))


def test_other_headers_serve_whichever_table_has_them():
    header = ["Subject A", "Subject B", "score", "Similarity"]
    book = file(
        "book.xlsx",
        workbook(
            pairs=[["Pilot"], header, *ROWS],
            people=[["Subject", "Ethnic origin"], ["007", "x"], [6, "y"], ["NA", "y"]],
        ),
    )
    columns = {"id1": "subject a", "id2": "Subject B", "score": "Similarity"}
    columns |= {"identity": "Subject", "race": "Ethnic origin"}
    dataset, _ = read(book, images=book, columns=columns)
    assert rows_of(dataset) == ROWS
    assert dataset.pairs["group2:race"].tolist() == ["x", "y", "y", "y"]
    assert score_columns(book, columns) == ["score"]
    for wrong in ({"fold": "Split"}, {"embedding": "Vector"}):
        with pytest.raises(FaceparityError, match="no table .* has the header"):
            read(book, images=book, columns=columns | wrong, embeddings=[])


@pytest.mark.parametrize(
    ("genuine", "impostors", "first"),
    [
        ("0.9\n0.75\n", "0.25\n\n-0.5\n", "unnamed"),
        ("0,9\n0,75\n", "0,25\n-0,5\n", "unnamed"),
        ("score\n0,9\n0,75\n", "0,25\n-0,5\n", "unnamed"),
        ("x 0.9\ny 0.75\n", "z 0.25\nw -0.5\n", "unnamed"),
        ("a b 0.9\nc d 0.75\n", "a c 0.25\nb d -0.5\n", "a"),
        ("7 7 0.9\n8 8 0.75\n", "7 8 0.25\n8 9 -0.5\n", "7"),
        ("p p x 0.9\nq q y 0.75\n", "p q x 0.25\nq p y -0.5\n", "p"),
        ("id1,id2,score\np,p,.9\nq,q,.75\n", "Score;id2;id1\n.25;q;p\n-.5;p;q\n", "p"),
    ],
)
def test_impostors_in_a_file_of_their_own(genuine, impostors, first):
    dataset, _ = read(file("g.txt", genuine), impostors=file("i.txt", impostors))
    rows = rows_of(dataset)
    assert [row[2:] for row in rows] == [[1, 0.9], [1, 0.75], [0, 0.25], [0, -0.5]]
    assert rows[0][0] == rows[2][0] == first


@pytest.mark.parametrize(
    ("impostors", "message"),
    [
        ("0.1\nlow\n0.2\n", "i.txt, line 2: score 'low'"),
        ("label,score\n0,0.1\n1,0.2\n", "i.txt, line 3: label '1' is in the file of impostor"),
        ("id1,id2\np,q\n", "i.txt has no column 'score'"),
    ],
)
def test_a_fault_among_the_impostors_names_their_file(impostors, message):
    with pytest.raises(FaceparityError, match=message):
        read(file("g.txt", "0.9\n0.8\n"), impostors=file("i.txt", impostors))


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        ("a b 1\na c 0\n", {}, [["a", "b", 1], ["a", "c", 0]]),
        ("1,a,b\n-1,a,c\n", {}, [["a", "b", 1], ["a", "c", 0]]),
        ("10 11 1\n10 12 0\n", {}, [["10", "11", 1], ["10", "12", 0]]),
        ("a b 1 0.9\na c 0 0.1\n", {}, [["a", "b", 1, 0.9], ["a", "c", 0, 0.1]]),
        ("p p 1 0.9\np q 0 0.1\n", {}, [["p", "p", 1, 0.9], ["p", "q", 0, 0.1]]),
        ("p p 0.9 1\np q 0.1 0\n", {}, [["p", "p", 1, 0.9], ["p", "q", 0, 0.1]]),
        ("p a p b 0.9\np a q c 0.1\n", {}, [["a", "b", 1, 0.9], ["a", "c", 0, 0.1]]),
        ("a b 1.00e+00\na c -1.00e+00\n", {}, [["a", "b", 1], ["a", "c", 0]]),
        ("1 0.9\n-1 0.1\n", {}, [["unnamed", "unnamed", 1, 0.9], ["unnamed", "unnamed", 0, 0.1]]),
        (
            "9 p p\n1 p q\n",
            {"score": "1", "id1": "2", "id2": "3"},
            [["p", "p", 1, 9], ["p", "q", 0, 1]],
        ),
    ],
)
def test_a_list_without_a_header(content, columns, expected):
    scores = ["score"] * (len(expected[0]) - 3)
    assert rows_of(read(file("p.txt", content), scores=scores, columns=columns)[0]) == expected


def test_attacks_are_reported_and_left_out():
    rows = [["bio_ref_subject_id", "probe_subject_id", "score", "probe_attack_type"]]
    rows += [
        [a, b, score, kind] for (a, b, _, score), kind in zip(ROWS, ["", "None"] * 2, strict=True)
    ]
    rows.insert(2, ["8", "8", "broken", "print"])
    dataset, said = read(file("p.csv", text(rows=rows)))
    assert (rows_of(dataset), len(dataset.images)) == (ROWS, 3)
    assert dataset.attacks == 1 and "1 rows are presentation attacks" in said


def test_a_word_for_missing_is_a_group_until_it_is_named():
    path = file("p.csv", "label,score,a1,a2\n1,-1,not stated,x\n0,FTA,-1,x\n")
    with pytest.raises(FaceparityError, match="'FTA' .* --missing"):
        read(path)
    dataset, said = read(path, missing=["FTA"])
    assert dataset.pairs["group1:a"].tolist() == ["not stated", "-1"]
    assert "--missing 'not stated'" in said and "--missing -1" in said
    dataset, said = read(path, missing=["FTA", "Not stated", "-1"])
    assert (dataset.pairs["group1:a"].isna().all(), said) == (True, "")
    np.testing.assert_equal(dataset.pairs["score:score"].to_numpy(), [-1, np.nan])


def test_an_edge_is_in_the_band_above_it_and_quality_is_the_lower_of_two():
    given = {"scores": [], "bins": {"Age": [30, 60]}, "quality": ["blur"]}
    dataset, _ = read(file("p.csv", PAIRS), images=file("i.csv", IMAGES), **given)
    bands = ["below 30", "from 30 to below 60", "from 60 up"]
    assert dataset.images["group:age"].dropna().tolist() == bands
    assert "group:blur" not in dataset.images
    np.testing.assert_equal(dataset.pairs["quality:blur"].to_numpy(), [0.4, np.nan, 0.4])

    sides = "label,age1,age2,blur1,blur2,size\n1,29,30,0.9,0.4,80\n0,60,-1,,0.2,90\n"
    given |= {"quality": ["blur", "size"], "missing": ["-1"]}
    pairs = read(file("p.csv", sides), **given)[0].pairs
    groups = pairs.filter(like="group").astype("str").fillna("")
    assert groups.to_numpy().tolist() == [bands[:2], [bands[2], ""]]
    np.testing.assert_equal(pairs.filter(like="quality").to_numpy(), [[0.4, 80], [np.nan, 90]])
    for wrong, message in (({"quality": ["q"]}, "quality 'q'"), ({"bins": {"ag": [1]}}, "'age'")):
        with pytest.raises(FaceparityError, match=message):
            read("p.csv", **given | wrong)


def test_drawn_pairs_have_bands_and_quality_and_many_numbers_suggest_bins():
    rows = [["File", "identity", "age", "blur"], *([n, n // 2, n // 2, n] for n in range(120))]
    given = {"images": file("i.csv", text(rows=rows)), "columns": {"image": "File"}}
    given |= {"form": "table", "draw_pairs": True, "quality": ["blur"]}
    pairs = read(**given, bins={"age": [30]})[0].pairs
    assert pairs["quality:blur"].tolist() == pairs[["first", "second"]].min(axis=1).tolist()
    assert ((pairs["group1:age"] == "below 30") == (pairs["first"] < 60)).all()
    assert "--bins age=" in read(**given, attributes=["age"])[1]
    with pytest.raises(FaceparityError, match="60 values.*--bins age="):
        read(**given)


def test_a_data_frame_is_read_as_its_file_is():
    images = pd.read_csv(file("i.csv", IMAGES), index_col="image")
    pairs = pd.read_csv(file("p.csv", PAIRS)).to_numpy()
    options = {"scores": [], "bins": {"age": [30]}, "quality": ["blur"]}
    from_files, _ = read("p.csv", images="i.csv", **options)
    dataset, _ = read(table_input(pairs, "pairs"), images=table_input(images, "images"), **options)
    pd.testing.assert_frame_equal(dataset.images, from_files.images)
    pd.testing.assert_frame_equal(dataset.pairs, from_files.pairs)
    assert len(set(dataset.sha256.values())) == 2

    banded = images[["identity"]].assign(age=pd.cut(images.age, [0, 30, 99]))
    groups = read("p.csv", images=InMemory(banded, "images"), scores=[])[0].images["group:age"]
    assert groups.dropna().tolist() == ["(0, 30]", "(0, 30]", "(30, 99]"]
    with pytest.raises(FaceparityError, match="^my table, row 5: image 'a.jpg' is listed twice"):
        read("p.csv", images=InMemory(pd.concat([images] * 2), "images", "my table"))


def test_a_saved_data_set_keeps_its_warnings_and_the_hash_of_each_file(tmp_path):
    pairs, images = file("a/t.csv", PAIRS + "# a remark\n"), file("b/t.csv", IMAGES)
    dataset, _ = read(pairs, images=images, scores=[], attributes=[])
    dataset.save(*(paths := (tmp_path / "images.parquet", tmp_path / "pairs.parquet")))
    loaded = Dataset.load(*paths)
    pd.testing.assert_frame_equal(loaded.pairs, dataset.pairs)
    assert "a remark" in loaded.warnings[0]
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in (pairs, images)]
    assert loaded.sha256 == {"t.csv": hashes[0], "b/t.csv": hashes[1]}


def test_pairs_to_apply_a_calibrator_to_need_no_labels_and_get_no_folds():
    source = Source(pairs=file("p.csv", "image1,image2\na,b\n"))
    assert list(read_dataset("scores", source, labels=False).pairs) == ["first", "second"]
    with pytest.raises(FaceparityError, match="no column `label`"):
        read_dataset("scores", source, folds=False)
    file("p.csv", PAIRS)
    assert "fold" not in read_dataset("scores", source, folds=False).pairs


def wide(names):
    return pd.DataFrame(VECTORS, NAMES, names)


EMBEDDINGS = {
    "order.npy": lambda path: np.save(path, np.asfortranarray(VECTORS, np.float64)),
    "batches.npy": lambda path: np.save(path, VECTORS[:, None]),
    "order.npz": lambda path: np.savez(path, VECTORS, labels=[5, 6, 7, 8]),
    "named.npz": lambda path: np.savez(path, x=VECTORS, who=list("ppqq"), n=np.array(NAMES, "S")),
    "each.npz": lambda path: np.savez(path, **dict(zip(NAMES, VECTORS, strict=True))),
    "lines.jsonl": lambda path: pd.DataFrame({"image": NAMES, "embedding": list(VECTORS)}).to_json(
        path, orient="records", lines=True
    ),
    "each.json": lambda path: path.write_text(
        json.dumps(dict(zip(NAMES, VECTORS.tolist(), strict=True)))
    ),
    "index.csv": lambda path: wide(range(12)).to_csv(path),
    "index.parquet": lambda path: wide([f"f_{n}" for n in range(12)]).to_parquet(path),
    "headerless.txt.gz": lambda path: wide(range(12)).to_csv(path, sep=" ", header=False),
    "sorted.xlsx": lambda path: (
        wide([f"e{n}" for n in range(1, 13)])
        .assign(age=3, x1=1, x2=2, fold=1)
        .sort_index(axis=1)
        .to_excel(path, index_label="Image")
    ),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_each_form_of_embeddings(name, tmp_path):
    EMBEDDINGS[name](tmp_path / name)
    images = file("i.csv", IMAGES) if name.startswith(("order", "batches")) else None
    embeddings = read_embeddings(name, Source(images=images))
    assert (embeddings.names.tolist(), embeddings.vectors.tolist()) == (NAMES, VECTORS.tolist())


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("e.npy", lambda path: np.save(path, VECTORS.T), "12 rows of 4 numbers, but .* 4 images"),
        ("e.npy", lambda path: np.save(path, {"a": 1}), "Python objects"),
        ("e.npy", lambda path: path.write_text("image,embedding"), "NumPy's own format"),
        ("e.npz", lambda path: np.savez(path, VECTORS, np.array(NAMES, object)), "Python objects"),
        ("e.npz", lambda path: np.savez(path, a=VECTORS, b=VECTORS), "--columns embedding=KEY"),
        ("e.csv", lambda path: wide([*range(11), 12]).to_csv(path), "skip or repeat at .*'12'"),
        (
            "e.csv",
            lambda path: wide([a + n for a in "ab" for n in "012345"]).to_csv(path),
            "could be",
        ),
        ("e.csv", lambda path: wide(range(12)).assign(y=1).to_csv(path, header=False), "column 14"),
    ],
)
def test_unclear_embeddings_are_refused(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(FaceparityError, match=message):
        read_embeddings(tmp_path / name, Source(tmp_path, file("i.csv", IMAGES)))


def test_embeddings_in_memory():
    images = InMemory(pd.DataFrame({"image": NAMES}), "images")
    lists = pd.DataFrame({"image": NAMES, "embedding": list(VECTORS)})
    for form in (VECTORS, VECTORS.tolist(), lists, wide(range(12)).rename_axis("Image")):
        embeddings = read_embeddings(form, Source(images=images))
        assert (embeddings.names.tolist(), embeddings.vectors.tolist()) == (NAMES, VECTORS.tolist())


@pytest.mark.parametrize("in_file", [True, False])
def test_totals_below_embeddings_are_reported_and_left_out(in_file):
    table = wide(range(12)).rename_axis("image")
    table.loc["Total"], table.loc["mean"] = table.sum(), table.mean()
    embeddings = read_embeddings(file("e.csv", table.to_csv()) if in_file else table)
    assert (embeddings.names.tolist(), embeddings.vectors.tolist()) == (NAMES, VECTORS.tolist())
    assert len(embeddings.warnings) == 2
    assert ("line 6, 'Total'" if in_file else "row 5, 'Total'") in embeddings.warnings[1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_scores_keep_their_precision(dtype):
    frame = FRAME.assign(score=np.array([0.7, 0.1, 0.9, np.nan], dtype)).sort_values("label")[::-1]
    frame.to_parquet("p.parquet")
    genuine, impostors = (frame.score[frame.label == label].to_numpy() for label in (1, 0))
    np.save("g.npy", genuine[None])
    np.save("i.npy", impostors[:, None])
    for given in (
        {"pairs": "p.parquet"},
        {"pairs": table_input(frame, "pairs")},
        {"pairs": "g.npy", "impostors": "i.npy"},
        {"pairs": table_input(genuine, "pairs"), "impostors": table_input(impostors, "impostors")},
    ):
        pairs = read(**given)[0].pairs
        np.testing.assert_array_equal(
            pairs["score:score"].to_numpy(), frame.score.to_numpy(), strict=True
        )
        assert pairs.label.tolist() == [True, True, False, False]


@pytest.mark.parametrize("wrong", [5, b"p.csv", {"a": 1}, ["a.csv"], len, np.ones((2, 2, 2))])
def test_a_wrong_type_is_the_projects_own_error(wrong):
    with pytest.raises(FaceparityError, match="`pairs` is a"):
        table_input(wrong, "pairs")
    with pytest.raises(FaceparityError, match="`embeddings`"):
        read_embeddings(wrong)


def test_half_precision_labels_and_groups_are_read():
    numbers = {"label": [1, 0], "site": [1, np.nan], "score": [0.75, 0.25]}
    frame = pd.DataFrame(numbers, dtype=np.float16)
    source = Source(pairs=InMemory(frame, "pairs"), attributes=["site"], scores=["score"])
    pairs = read_dataset("scores", source, folds=False).pairs
    assert pairs.label.tolist() == [True, False]
    assert pairs["group1:site"].astype("str").fillna("").tolist() == ["1", ""]
    assert pairs["score:score"].tolist() == [0.75, 0.25]


def test_saved_embeddings_come_back_in_a_tables_order_with_their_warnings(tmp_path):
    path = file("e.csv", wide(range(12))[:2].to_csv() + "# a remark\n")
    read_embeddings(path).save(tmp_path / "0.parquet")
    others = read_embeddings(wide(range(12))[2:].rename_axis("image"))
    others.save(tmp_path / "1.parquet")
    # Earlier releases noted no warnings, and None for an unknown device.
    table = read_arrow(tmp_path / "1.parquet")
    write_table(tmp_path / "1.parquet", table, sha256="x", device="cpu", detection_device=None)

    names = pd.Series(["d.jpg", "absent.jpg", "a.jpg"])
    loaded = Embeddings.load([tmp_path / "0.parquet", tmp_path / "1.parquet"], names)
    assert loaded.vectors.tolist() == [VECTORS[3].tolist(), [0] * 12, VECTORS[0].tolist()]
    assert loaded.present.tolist() == [True, False, True]
    assert loaded.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert "a remark" in loaded.warnings[0]
    assert Embeddings.load([tmp_path / "1.parquet"]).devices == Devices("", "cpu")
    assert others.of(names).present.tolist() == [True, False, False]


def test_a_row_of_nan_is_a_failure_to_acquire(tmp_path):
    np.savez("e.npz", image=NAMES, a=np.r_[VECTORS[:3], VECTORS[3:] * np.nan], b=VECTORS)
    source = Source(tmp_path, columns={"embedding": "a"})
    assert read_embeddings("e.npz", source).present.tolist() == [True, True, True, False]


def test_each_new_key_reruns_the_reading_and_only_names_rerun_the_images(tmp_path):
    for name in ("p.csv", "q.csv", "a.jpg"):
        file(name, name)

    def keys(**given):
        entry = {"format": "scores", "pairs": "p.csv"} | given
        data = DataSets(load_config({"datasets": {"d": entry}}), tmp_path / "cache")
        return str([data.tables_key("d"), data.reader_options("d")]), data.images_key("d")

    changes = [{}, {"missing": "NA"}, {"bins": {"age": [30]}}, {"quality": "q"}]
    changes += [{"columns": {"score": "S"}}, {"columns": {"image1": "A"}}, {"impostors": "q.csv"}]
    tables, images = zip(*(keys(**change) for change in changes), strict=True)
    assert len(set(tables)) == len(changes)
    assert [key == images[0] for key in images] == [True] * 5 + [False] * 2
    with pytest.raises(FaceparityError, match="rising order"):
        keys(bins={"age": [60, 30]})


PHOTOS = ["007/1.JPG", "007/day 2/1.jpg", "Zoe\u0308/2.png", "Al_Bo/3.jpeg"]
LITTER = [".DS_Store", "007/Thumbs.db", "007/._1.JPG", "__MACOSX/007/1.JPG"]


def photographs(table=None, photos=PHOTOS, **columns):
    folder = Path("photos")
    for name in (*LITTER, *photos):
        file(folder / name, "")
    found, warnings = image_table(folder, table and file("t.csv", table), columns, ["?"])
    return found.fillna("").to_numpy().tolist(), " ".join(warnings)


def test_subfolders_are_people():
    people = [["007/1.JPG", "007"], ["007/day 2/1.jpg", "007"], ["Al_Bo/3.jpeg", "Al_Bo"]]
    rows, said = photographs(photos=[*PHOTOS, "notes.txt"])
    assert rows == [*people, ["Zoë/2.png", "Zoë"]]
    assert said == "1 files in photos are not photographs: 'notes.txt'."
    rows, said = photographs("Name;site\n7;x\nal bo;?\nAnn;y\n", identity="Name")
    assert [row[1:] for row in rows] == [["007", "x"], ["007", "x"], ["Al_Bo", ""], ["Zoë", ""]]
    assert "unknown: 'Zoë'" in said and "not in photos: 'Ann'" in said
    with pytest.raises(FaceparityError, match="no person's subfolder: 'loose.jpg'"):
        photographs(photos=["loose.jpg"])


def test_a_table_of_images_names_them_as_it_likes():
    table = "image,site\nC:\\me\\photos\\007\\1.jpg,a\nday 2/1.jpg,b\n3,c\nother/2.png,d\n"
    rows, said = photographs(table)
    assert [row[1:] for row in rows] == [["007", "a"], ["007", "b"], ["Al_Bo", "c"], ["Zoë", ""]]
    assert "unknown: 'Zoë/2.png'" in said and "not in photos: 'other/2.png'" in said
    with pytest.raises(FaceparityError, match="line 2: image '1' could be '007/1.JPG' or"):
        photographs("image,site\n1,a\n")


def test_the_table_says_who_is_in_loose_photographs():
    with pytest.raises(FaceparityError, match="have no identity"):
        photographs(photos=["1.jpg", "2.jpg", "3.jpg"])
    rows, said = photographs("image,identity\n1.jpg,p\n2.jpg,q\n", photos=[])
    assert rows == [["1.jpg", "p"], ["2.jpg", "q"]]
    assert "left out, as nothing tells who they show: '3.jpg'" in said


def test_people_below_groups_need_a_table():
    photos = [f"all/{group}/{group}{n}/1.jpg" for group in "xy" for n in range(3)]
    with pytest.raises(FaceparityError, match="the person could be 'x' or 'x0'"):
        photographs(photos=photos)
    rows, _ = photographs("image,identity\n1.jpg,x0\n1.jpg,x1\n", photos)
    assert [row[1] for row in rows] == ["x0", "x1"]
    rows, _ = photographs("identity,site\nx0,x\n", photos)
    assert [row[1] for row in rows] == ["x0", "x1", "x2", "y0", "y1", "y2"]


VENDOR = {"id1": "Subject A", "id2": "Subject B", "score": "Similarity"}


@needs_shared
@pytest.mark.parametrize(
    ("pairs", "given", "embeddings"),
    [
        ("minus-one-labels.csv", {}, None),
        ("bob-with-attacks.csv", {}, None),
        ("missing-as-na.csv", {}, None),
        ("genuine.txt", {"impostors": "impostor.txt"}, None),
        ("three-column-pairs.txt", {"images": "images.csv", "scores": []}, "embeddings.npz"),
        ("three-column-pairs.txt", {"images": "images.csv", "scores": []}, "embeddings-wide.csv"),
        ("vendor.xlsx", {"images": "people.xlsx", "columns": VENDOR, "bins": {"age": [30]}}, None),
    ],
)
def test_the_shared_cases_have_the_clean_files_errors(pairs, given, embeddings, monkeypatch):
    monkeypatch.chdir(folder := SHARED / "cases/inputs")
    dataset, _ = read(pairs, **given)
    found = dataset.pairs
    if embeddings:
        vectors = read_embeddings(folder / embeddings).of(dataset.images.image).vectors
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        found["score:score"] = (vectors[found["first"]] * vectors[found["second"]]).sum(axis=1)
    errors = found[found.label != (found["score:score"] >= 0.55)]
    assert (len(found), found.label.sum(), len(errors), errors.label.sum()) == (1980, 180, 7, 7)
    if pairs not in ("genuine.txt", "missing-as-na.csv"):
        assert errors["group1:group"].value_counts().to_dict() == {"north": 3, "south": 4}


def test_a_no_break_space_does_not_split_a_person_but_stays_in_an_images_name():
    pasted, shot = "A\N{NO-BREAK SPACE}B", "1\N{NARROW NO-BREAK SPACE}PM.jpg"
    file("images.csv", f"image,identity\n{shot},A B\nb.jpg,{pasted}\nc.jpg,C\n")
    file("pairs.csv", f"image1,image2,label\n{shot},b.jpg,1\nb.jpg,c.jpg,0\n")
    file("people.csv", f"identity,team\n{pasted},x\nC,y\n")
    dataset, _ = read(form="table", scores=[], people="people.csv")
    people = dataset.images.set_index("image")
    assert people.identity.to_dict() == {shot: "A B", "b.jpg": "A B", "c.jpg": "C"}
    assert people.filter(like="team").iloc[:, 0].tolist() == ["x", "x", "y"]

    scores, _ = read(file("scores.csv", f"id1,id2,score\nA B,{pasted},0.9\n{pasted},C,0.1\n"))
    assert scores.pairs.label.tolist() == [1, 0]
