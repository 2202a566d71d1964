"""BFW as its authors ship it, and users' own models, through the whole workflow."""

import hashlib
import re

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from faceparity.arrays import cosines
from faceparity.auditing.findings import separation_alarm
from faceparity.data.drawn import Crowd, write_bfw, write_lfw
from faceparity.debface.networks import small
from faceparity.faces.torch_models import to_onnx
from helpers import (
    SHARED,
    build,
    change_config,
    command_here,
    dry_run,
    needs_shared,
    pending,
    run_here,
    write_config,
    write_synthetic,
)
from test_archives import md5, zipped
from test_fetch import server  # noqa: F401


def bfw_release(folder):
    write_bfw(Crowd(80, 2, [1] * 4, [0]), folder)
    images = {
        f"jrobby/bfw/{path.relative_to(folder)}": path.read_bytes()
        for path in folder.rglob("*.jpg")
    }
    crops = zipped(images | {"jrobby/bfw/.DS_Store": b"litter"})
    return zipped(
        {
            "bfw-datatable.csv": (folder / "bfw-v0.1.5-datatable.csv").read_bytes(),
            "bfw-faces-cropped.zip": crops,
            "bfw-faces-cropped.md5": f"{md5(crops)}  bfw-faces-cropped.zip\n".encode(),
            "README.md": b"Terms",
        }
    )


def network(seed):
    torch.manual_seed(seed)
    return to_onnx(small(8), (3, 112, 112))


def test_bfw_is_downloaded_only_with_its_terms_and_gives_half_of_every_table(server, tmp_path):  # noqa: F811
    address, files = server
    files["/release"], files["/net.onnx"] = bfw_release(tmp_path / ".source"), network(0)
    weights = {"weights": f"{address}/net.onnx", "sha256": hashlib.sha256(network(0)).hexdigest()}
    config = {
        "shards": 1,
        "datasets": {"bfw": {"downloads": {"BFW-Release.zip": {"url": f"{address}/release"}}}},
        "models": {"arcface": weights},
        "studies": {"faircal": {"runs": {"rfw": ["webface"], "bfw": ["arcface"]}}},
    }
    write_config(tmp_path, config)
    refusal = dry_run(tmp_path, "faircal", status=2).splitlines()[-1]
    assert "non-commercial research" in refusal
    assert "datasets: {bfw: {accept_terms: true}}" in refusal
    assert not (tmp_path / "results/cache/downloads").exists()

    change_config(tmp_path, datasets={"bfw": {"accept_terms": True}})
    said = dry_run(tmp_path, "faircal", "--config", "device=cpu")
    assert re.search(r"Estimated time: roughly \d+ hours.* most of it in agenda", said)
    assert "bfw/arcface will not be judged against the paper, since the weights" in said
    quick = {"methods": ["baseline", "faircal"], "clusters": 2, "sweep": [], "libraries": []}
    change_config(tmp_path, studies={"faircal": quick})
    assert "in agenda" not in build(tmp_path, "faircal")
    for number in range(1, 11):
        table = pd.read_csv(tmp_path / f"results/faircal/tables/table_{number}.csv")
        column = table.filter(regex="^(seconds|auroc|aad)$").iloc[:, 0]
        ran = (table.dataset == "bfw") & (table.note != "not run")
        assert column.notna().equals(ran)
    page = (tmp_path / "results/faircal/report.html").read_text()
    assert hashlib.sha256(files["/release"]).hexdigest() in page

    (downloaded,) = tmp_path.glob("results/cache/downloads/*/net.onnx")
    downloaded.write_bytes(network(1))
    said = run_here(tmp_path, "embeddings", "--forcerun", "embed", status=2)
    assert "net.onnx is damaged" in said


def test_replacing_an_onnx_models_second_file_embeds_again(tmp_path):
    def save(seed, folder):
        folder.mkdir()
        model = onnx.load_from_string(network(seed))
        onnx.save(model, folder / "net.onnx", save_as_external_data=True, location="net.data")

    write_lfw(Crowd(20, 2, [1] * 4, [0]), tmp_path / "photos")
    save(0, tmp_path / "model")
    save(1, tmp_path / "retrained")
    model = {"kind": "onnx", "weights": "model/net.onnx", "mean": [1, 2, 3], "std": [1, 1, 2]}
    config = {
        "datasets": {"mine": {"format": "lfw", "root": "photos", "aligned": True}},
        "models": {"net": model},
        "studies": {"mine": {"runs": {"mine": ["net"]}, "methods": ["baseline"]}},
    }
    write_config(tmp_path, config)
    build(tmp_path, "scores")
    (file,) = tmp_path.glob("results/cache/studies/**/scores.parquet")
    before = pd.read_parquet(file).score
    assert not pending(tmp_path, "scores")
    (tmp_path / "retrained/net.data").replace(tmp_path / "model/net.data")
    assert pending(tmp_path, "scores")["embed"]
    build(tmp_path, "scores")
    assert not np.allclose(pd.read_parquet(file).score, before, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("spoil", "sign"),
    [
        (lambda vectors: np.random.default_rng(0).permutation(vectors), "barely separate"),
        (lambda vectors: vectors + 30, "point one way"),
    ],
)
def test_a_model_that_cannot_work_is_said_first(tmp_path, spoil, sign):
    write_synthetic(tmp_path)
    table = pd.read_parquet(tmp_path / "vectors.parquet")
    table.assign(embedding=list(spoil(np.stack(table.embedding)))).to_parquet(
        tmp_path / "e.parquet"
    )
    options = "--embeddings", "e.parquet", "--methods", "baseline", "--out", "out"
    first = command_here(tmp_path, "audit", "pairs.csv", *options, page=True).splitlines()[0]
    banner = re.search("<p.*?>(.*?)</p>", (tmp_path / "out/report.html").read_text())[1]
    for text in (first, banner):
        assert sign in text
        assert "`mean`" not in text  # that is advice for a network, and these are embeddings


@needs_shared
@pytest.mark.parametrize("model", ["", "-dlib", "-mobilefacenet"])
def test_real_models_raise_no_alarm(model):
    table = pd.read_parquet(SHARED / f"data/lfw/embeddings{model}.parquet")
    pairs = pd.read_parquet(SHARED / "data/lfw/pairs.parquet")
    vectors = np.stack(table.embedding).astype(np.float32)
    sides = (pd.Index(table.image).get_indexer(pairs[side]) for side in ("image1", "image2"))
    assert separation_alarm(roc_auc_score(pairs.label, cosines(vectors, *sides)), vectors) == ""


def estimate_in(said):
    """In minutes."""
    number, unit = re.search(r"Estimated time: roughly ([\d,]+) (\w+)", said).groups()
    return int(number.replace(",", "")) * {"minutes": 1, "hours": 60, "days": 1440}[unit]


def test_the_estimate_follows_the_size_of_the_data(tmp_path):
    def minutes(people):
        write_config(
            tmp_path, {"datasets": {"demo-rfw": {"drawn": {"people": people, "images": 4}}}}
        )
        return estimate_in(dry_run(tmp_path, "results/cache/demo-rfw/faces/0.parquet"))

    assert minutes(100_000) == pytest.approx(10 * minutes(10_000), rel=0.15)


def test_official_weights_are_to_be_judged_until_doctor_counts_other_pairs(tmp_path):
    write_bfw(Crowd(40, 2, [1] * 4, [0]), tmp_path / "data/bfw")
    said = dry_run(tmp_path, "faircal")
    assert "bfw/webface, bfw/arcface will be judged against the paper, if" in said
    found = command_here(tmp_path, "doctor", "faircal")
    pairs = len(pd.read_csv(next(tmp_path.glob("data/bfw/*.csv"))))
    assert f"will not be judged against the paper, since it has {pairs:,} pairs" in found
    assert "Estimated time" in found
