"""The ways into an audit: from Python, from photographs, and with no pair file."""

import hashlib
import json
import subprocess
import sys
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import faceparity
from faceparity import FaceparityError
from faceparity.cli.commands import app
from faceparity.data.drawn import Crowd
from helpers import command_here as command
from helpers import empty_page, environment, write_synthetic
from test_first_day import network
from test_questions import BARE, IMAGES, ROWS, SCORES, VECTORS, audit

pytestmark = pytest.mark.usefixtures("few_draws")

COUNTS = ["attribute", "group", "impostors", "false_matches", "genuine", "false_non_matches"]


def test_the_function_takes_the_commands_options_and_no_others():
    flags = {option.name for option in get_command(app).commands["audit"].params}
    code = faceparity.audit.__code__
    assert flags | {"budget"} == set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def test_frames_give_the_files_of_the_command(tmp_path):
    write_synthetic(tmp_path)
    options = ["--images=images.csv", "--embeddings=vectors.parquet", "--methods=faircal"]
    printed = command(
        tmp_path, "audit", "pairs.csv", *options, "--max-fmr=0.06", "--threshold=0.9", "--out=a"
    )
    result = audit(
        embeddings={"vectors": VECTORS}, methods=["faircal"], max_fmr=0.06, threshold=0.9
    )
    with empty_page():
        assert result.save(tmp_path / "b") == tmp_path / "b/report.html"
    assert result.outcome == "pass"
    assert str(result) in printed
    files = sorted(path.name for path in (tmp_path / "a").glob("[!.]*"))
    assert files == sorted(path.name for path in (tmp_path / "b").glob("[!.]*"))
    for path in (tmp_path / "a").glob("*.csv"):
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
        assert list(getattr(result, path.stem)) == list(pd.read_csv(path))
    assert result.predictions.equals(pd.read_parquet(tmp_path / "a/predictions.parquet"))

    record = json.loads((tmp_path / "a/audit.json").read_text())
    assert (record["outcome"], record["version"]) == ("pass", metadata.version("faceparity"))
    assert [check["value"] for check in record["checks"]] == list(result.checks.value)
    assert all(line in printed for line in record["findings"][0]["headlines"])
    inputs = [tmp_path / name for name in ("pairs.csv", "images.csv", "vectors.parquet")]
    hashes = {hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs}
    assert set(record["inputs"].values()) == hashes
    assert command(tmp_path, "--version") == f"faceparity {record['version']}\n"


@pytest.fixture(scope="module")
def from_scores():
    return audit(BARE.assign(score=SCORES))


@pytest.mark.parametrize(
    "given",
    [
        {"embeddings": pd.DataFrame({"image": IMAGES.image, "embedding": list(VECTORS)})[::-1]},
        {"embeddings": pd.DataFrame(VECTORS, pd.Index(IMAGES.image, name="image"))},
        {"embeddings": dict(zip(IMAGES.image, VECTORS, strict=True))},
        {"embeddings": VECTORS.tolist(), "images": IMAGES.set_index("image")},
        {"embeddings": VECTORS, "pairs": BARE.sample(frac=1, random_state=0)},
        {"embeddings": VECTORS, "pairs": BARE.to_numpy()[:, :3]},
        {
            "embeddings": VECTORS,
            "pairs": np.c_[ROWS, BARE.label],
            "images": IMAGES.drop(columns="image"),
        },
        {
            "pairs": BARE.assign(Likeness=SCORES, label=BARE.label.astype(bool)),
            "columns": {"score": "Likeness"},
        },
    ],
)
def test_every_form_in_memory_gives_the_same_counts(given, from_scores):
    expected = from_scores.groups[COUNTS]
    pd.testing.assert_frame_equal(audit(**given).groups[COUNTS], expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pairs": BARE.assign(score="high")}, r"^`pairs`, row 1: score 'high'"),
        ({"embeddings": VECTORS[1:]}, r"`embeddings`.*599"),
        ({"pairs": None}, "Give a file of pairs"),
        ({"pairs": SCORES}, "has no column"),
        ({"embeddings": VECTORS, "model": "webface"}, "Give one of"),
        ({"model": "webface"}, "embeds photographs"),
        ({"model": lambda path: "face"}, "must return a vector"),
        ({"embeddings": VECTORS, "attributes": 3}, "`attributes` takes text"),
        ({"embeddings": VECTORS, "max_fmr": 2}, "^max_fmr: "),
        ({"embeddings": VECTORS, "out": 3}, "`out` takes"),
        ({"embeddings": VECTORS, "show_faces": True}, "needs photographs"),
        ({"embeddings": [VECTORS, VECTORS], "score": "label"}, "not both"),
        ({"embeddings": VECTORS, "images": "absent.csv"}, "There is no file absent.csv"),
        ({"pairs": BARE.assign(score=SCORES), "images": None, "clusters_from": "k"}, "--images"),
        ({"embeddings": VECTORS, "fmr": "1%"}, "--fmr takes numbers"),
        ({"embeddings": VECTORS, "bins": "age"}, "Write it as age=30,60"),
    ],
)
def test_bad_input_is_named_as_it_was_given(given, message):
    with pytest.raises(FaceparityError, match=message):
        audit(**given)


def test_no_limit_is_no_pass_and_names_stay_text_in_a_notebook():
    images = IMAGES.replace({"site": {"c": "<b>c</b>"}})
    result = audit(images=images, embeddings=VECTORS)
    assert result.outcome == "not judged"
    assert result.checks.empty
    assert "&lt;b&gt;c&lt;/b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_a_function_that_embeds_or_scores_gives_the_counts_of_its_vectors(from_scores):
    vectors, calls = dict(zip(IMAGES.image, VECTORS, strict=True)), []

    def cosine(one, other):
        calls.append((one, other))
        a, b = vectors[one].astype(float), vectors[other].astype(float)
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    for given in ({"model": vectors.get}, {"score": cosine}):
        pd.testing.assert_frame_equal(audit(**given).groups[COUNTS], from_scores.groups[COUNTS])
    calls.clear()
    everyone = audit(None, score={"service": cosine}, budget=500).groups.iloc[0]
    assert (everyone.model, everyone.genuine + everyone.impostors, len(set(calls))) == (
        "service",
        500,
        500,
    )
    assert (
        audit(
            score=lambda a, b: None if a == "p0/0.jpg" else cosine(a, b)
        ).groups.failed_comparisons[0]
        == (BARE.image1 == "p0/0.jpg").sum()
    )
    del vectors["p3/1.jpg"]
    problems = audit(None, model=vectors.get).image_problems.set_index("problem").image
    assert problems["no face found"] == "p3/1.jpg"


def test_the_chart_has_each_groups_rates():
    result = audit(embeddings=VECTORS, threshold=0.6, max_fmr=0.05)
    rows, figure = result.groups.query("operating_point == 'threshold'"), result.plot()
    for axes, name in zip(figure.axes, ("fmr", "fnmr"), strict=True):
        assert list(axes.lines[0].get_xdata()) == list(rows[name])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert "data:image/png" in result._repr_html_()


def test_an_accent_does_not_crash_an_ascii_terminal(tmp_path):
    sides = IMAGES.site.replace({"c": "Métis"}).to_numpy()[ROWS]
    BARE.assign(score=SCORES, site1=sides[:, 0], site2=sides[:, 1]).to_csv(tmp_path / "s.csv")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [sys.executable, "-m", "faceparity", "audit", "s.csv", "--out=o", "--threshold=.6"]
    arguments.append("--methods=baseline")
    printed = subprocess.check_output(arguments, cwd=tmp_path, env=environment() | plain)
    assert rb"M\xe9tis" in printed
    assert "Métis" in (tmp_path / "o/groups.csv").read_text("utf-8")


def test_photographs_are_embedded_once_by_the_workflow(tmp_path):
    crowd, photos = Crowd(24, 3, [1] * 4, [0]), tmp_path / "my photos"
    for shot in crowd.shots():
        crowd.save(shot, photos / f"person {shot.person}" / f"{shot.n}.JPG")
    (photos / "person 0/broken.jpg").write_text("not an image")
    (photos / ".DS_Store").touch()
    people = pd.DataFrame({"identity": [f"person {n}" for n in range(24)], "team": list("xy" * 12)})
    people.to_excel(tmp_path / "people.xlsx", index=False)
    (tmp_path / "new.onnx").write_bytes(network(1))
    (tmp_path / "known.onnx").write_bytes(network(0))
    (tmp_path / "config.yaml").write_text("models: {old: {kind: onnx, weights: known.onnx}}")
    options = ["--images=people.xlsx", "--model=old", "--model=new.onnx", "--mean=1,2,3", "--out=o"]
    options.append("--methods=baseline")

    assert "detect 1, embed 2" in command(tmp_path, "audit", "my photos/", *options)
    groups = pd.read_csv(tmp_path / "o/groups.csv").query("group == 'all'")
    assert set(groups.model) == {"old", "new"}
    assert set(groups.images) == {73}
    assert "unreadable file" in set(pd.read_csv(tmp_path / "o/losses.csv").reason)
    assert set(pd.read_csv(tmp_path / "o/comparison.csv").against) == {"old"}
    problems = pd.read_csv(tmp_path / "o/image_problems.csv").query("model == 'old'")
    assert problems.query("problem == 'unreadable file'").image.item() == "person 0/broken.jpg"
    bands = pd.read_csv(tmp_path / "o/quality.csv").groupby("quality")
    assert 0.8 < bands.band_from.min()["detector confidence"] < 1
    assert 20 < bands.band_from.min()["face size"] < bands.band_to.max()["face size"] < 124

    people.assign(team=list("xxyy" * 6)).to_excel(tmp_path / "people.xlsx", index=False)
    assert "Nothing to be done" in command(
        tmp_path, "audit", "my photos", *options, "--show-faces", page=True
    )
    assert "data:image/jpeg" in (tmp_path / "o/report.html").read_text("utf-8")
    crowd.save(next(crowd.shots()), photos / "person 0/broken.jpg")
    assert "detect 1" in command(tmp_path, "audit", "my photos", *options)
    assert "unreadable file" not in set(pd.read_csv(tmp_path / "o/losses.csv").reason)
    wrong = command(tmp_path, "audit", "my photos", "--model=webfaec", "--out=o", status=2)
    assert "Did you mean 'webface'?" in wrong
    assert not (tmp_path / "o/audit.json").exists()


def test_negative_thresholds_stay_numbers_beside_a_method_that_is_left_out(tmp_path):
    scores = BARE.assign(score=SCORES - 2)
    with empty_page():
        result = audit(scores, methods=["gst", "fsn"], out=tmp_path)
    written = pd.read_csv(tmp_path / "thresholds.csv")
    assert set(written.method) == {"baseline", "gst"}
    for table in (written, result.thresholds):
        assert (table.threshold.dtype, table.fold.dtype) == (float, int)
        assert table.threshold.max() < -1
