"""Tables as people save them."""

import contextlib

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceparity.data import table_files
from faceparity.data.dataset import Source
from faceparity.data.user_tables import IMAGES, column_names, open_table
from faceparity.errors import FaceparityError
from faceparity.storage import write_csv
from test_datasets import read

CLEAN = (
    "image1,image2,label,id1,id2,score,fold\né/a "
    "b.jpg,NA,1,007,007,0.5,1\nNA,c.jpg,0,007,8,-0.25,2\n"
)


def read_table(path):
    return open_table(path, IMAGES, Source())


def opened(tmp_path, content):
    (path := tmp_path / "pairs.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return read("scores", tmp_path, pairs=path, scores=["score"])[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Results for March\n" + CLEAN,
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
        CLEAN.replace("image1,image2,label", "Image1,IMAGE2,Label"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace(",1,0", ",TRUE,0").replace(",0,0", ",False,0"),
        CLEAN.replace(",1,0", ",Genuine,0").replace(",0,0", ",impostor,0"),
        CLEAN.replace("é/", ".\\e\u0301\\"),
        CLEAN.replace("0.5,1", '"5e-1",1.0').rstrip(),
    ],
)
def test_every_way_of_saving_gives_the_same_data(tmp_path, text):
    dataset = opened(tmp_path, text)
    assert dataset.images.to_numpy().tolist() == [
        ["NA", "007"],
        ["c.jpg", "8"],
        ["é/a b.jpg", "007"],
    ]
    assert dataset.pairs[
        ["first", "second", "label", "fold", "score:score"]
    ].to_numpy().tolist() == [[2, 0, True, 1, 0.5], [0, 1, False, 2, -0.25]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\nNA", "\nResults for March\nNA"), "line 3: 1 fields, but the header"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (
            CLEAN.replace("\nNA", "\n\n\nNA").replace("-0.25", "high"),
            "line 5: score 'high' is not a finite number",
        ),
        (CLEAN.replace("0.5", '"1,500"'), "decimal comma or a thousands separator"),
        (CLEAN.replace("fold", "Score"), "two columns"),
        (CLEAN.replace("0,007", "0,008"), "'NA' is given two identities"),
        (CLEAN.replace("c.jpg", ""), "line 3: image2 '' is empty"),
        (CLEAN.replace(",2\n", ",\n"), "line 3: fold '' is empty. .* to have folds made"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "is empty"),
        ("label,score,a1,a2\n1,1,north,north\n0,0,North,north\n", "both 'North' and 'north'"),
        ("label,score,a1,a2\n1,1,north,north.\n", "both 'north' and 'north.'"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    with pytest.raises(FaceparityError, match=message):
        opened(tmp_path, content)


def test_chunks_join_up(tmp_path, monkeypatch):
    frame = pd.DataFrame(
        {"name": [f"n{n % 7 + n // 500}" for n in range(3000)], "x": np.arange(3000) / 7}
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(table_files, "CHUNK_BYTES", 4096)
    table = read_table(tmp_path / "t.csv")
    assert (table.text("name").tolist(), table.numbers("x").tolist()) == (
        frame.name.tolist(),
        frame.x.tolist(),
    )


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_the_row_limit_is_exact_and_needs_no_parsing(tmp_path, monkeypatch, end):
    monkeypatch.setattr(table_files, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(table_files, "MAX_ROWS", 2000)

    def table(last):
        (tmp_path / "t.csv").write_bytes(b"a,b" + end + (b"1,2" + end) * 2000 + last)
        return read_table(tmp_path / "t.csv")

    assert len(table(b"").frame) == 2000
    with pytest.raises(FaceparityError, match="over the limit of 2,000 rows"):
        table(b"1,2")
    monkeypatch.delattr(pyarrow.csv, "open_csv")
    with pytest.raises(FaceparityError, match="over the limit of 2,000 rows"):
        table(b"1,2" + end)


SAMPLES = {
    "scores": ("pairs.csv", CLEAN),
    "lfw": ("pairs.txt", "2\t1\nA\t1\t2\nA\t1\tB\t1\nC\t1\t2\nC\t1\tD\t1\n"),
    "table": ("images.csv", "image,identity,site\na,p,n\nb,q,s\n"),
    "recordio": ("train.rec", "\x0a\x23"),
    "bin": ("lfw.bin", "(]]t."),
}


@pytest.mark.parametrize("form", SAMPLES)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 90),
    st.integers(0, 12),
    st.binary(max_size=6) | st.text(',;"\n\t -.019e', max_size=6).map(str.encode),
)
def test_damaged_files_raise_only_the_projects_own_error(
    tmp_path_factory, form, start, length, junk
):
    folder, (name, text) = tmp_path_factory.mktemp("fuzz"), SAMPLES[form]
    (folder / name).write_bytes(text.encode()[:start] + junk + text.encode()[start + length :])
    (folder / "train.idx").write_text("0\t0\n")
    with contextlib.suppress(FaceparityError):
        dataset, _ = read(
            form,
            folder,
            **({"pairs": folder / name, "scores": ["score"]} if form == "scores" else {}),
        )
        assert dataset.images.image.is_unique


def test_a_guarded_file_reads_back_as_written(tmp_path):
    texts = ["-a", "'-a", "''=b", "+1", "@c", "'d", "e-'-"] * 3
    written = pd.DataFrame({"-x": texts, "'@y": [f"={n}" for n in range(len(texts))]})
    write_csv(path := tmp_path / "t.csv", written)
    assert path.read_text().splitlines()[:3] == ["'-x,''@y", "'-a,'=0", "''-a,'=1"]
    written.to_parquet(tmp_path / "t.parquet")
    for file in (path, tmp_path / "t.parquet"):
        table = read_table(file)
        assert column_names(file, IMAGES, Source()) == list(written)
        assert {name: table.text(name).tolist() for name in written} == written.to_dict("list")


def test_a_guarded_name_matches_a_plain_one(tmp_path):
    (tmp_path / "images.csv").write_text("image,identity\n-a,-p\nb,'-p\n")
    (tmp_path / "pairs.csv").write_text("image1,image2,label\n'-a,b,1\nb,-a,1\n")
    dataset, _ = read("table", tmp_path)
    assert dataset.pairs[["first", "second"]].to_numpy().tolist() == [[0, 1], [1, 0]]
    assert dataset.images.identity.tolist() == ["-p", "-p"]


def test_negative_numbers_are_not_guarded_as_formulas(tmp_path):
    table = pd.DataFrame({"value": [-0.5, 2.0], "name": ["-a", "b"]}, dtype=object)
    write_csv(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text() == "value,name\n-0.5,'-a\n2.0,b\n"
