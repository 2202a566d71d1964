"""A folder that an earlier release built keeps its costly results."""

import os
import tarfile

import pandas as pd
import pytest

from helpers import REPOSITORY, build, change_config, pending, prune_here

COSTLY = ["detect", "pack", "train", "embed"]
FOR_BOTH_VERSIONS = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def folder(tmp_path, version):
    with tarfile.open(REPOSITORY / f"tests/data/version-{version}.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    change_config(tmp_path, keep=COSTLY)
    return tmp_path


def files_in_cache(folder):
    return {path.stat().st_ino for path in (folder / "results/cache").rglob("*")}


@FOR_BOTH_VERSIONS
def test_costly_results_are_adopted_give_the_same_tables_and_serve_new_work(folder):
    before, stored = pd.read_csv(folder / "results/mine/summary.csv"), files_in_cache(folder)
    assert not pending(folder).keys() & COSTLY
    for adopted in (
        "mine/faces/1.parquet",
        "mine/embeddings/pool/landmarks-centre-rgb/0.parquet",
        "trainings/finished/weights.safetensors",
    ):
        assert (folder / "results/cache" / adopted).stat().st_ino in stored

    build(folder)
    assert not {path.name for path in (folder / "results/logs").iterdir()} & set(COSTLY)
    after = pd.read_csv(folder / "results/mine/summary.csv")
    pd.testing.assert_frame_equal(after, before, atol=0.01)
    assert "`keep` setting: detect, embed" in (folder / "results/mine/report.html").read_text()
    assert not pending(folder)

    prune_here(folder)
    assert not list((folder / "results/cache").glob("detect/*"))
    change_config(
        folder,
        models={"other": {"kind": "onnx", "weights": "pool.onnx"}},
        studies={"mine": {"runs": {"mine": ["other"]}}},
    )
    targets = "embeddings", "results/cache/trainings/stopped/history.parquet"
    jobs = pending(folder, *targets, "model.unstarted")
    assert [jobs[stage] for stage in COSTLY] == [0, 0, 2, 2]
    assert "Resuming at step 51" in build(folder, *targets)
    shards = folder.glob("results/cache/mine/embeddings/other/*/*.parquet")
    assert pd.concat(map(pd.read_parquet, shards)).problem.tolist() == [""] * 40


@FOR_BOTH_VERSIONS
def test_without_keep_only_the_weights_stay(folder):
    """In version 2 one of them used a labeller."""
    change_config(folder, keep=[])
    jobs = pending(folder)
    assert jobs["embed"] >= 2
    assert jobs["train"] == 0


@pytest.mark.parametrize("version", [2])
def test_weights_wait_for_the_config_that_has_their_settings(folder):
    change_config(folder, trainings={"labeller": {"steps": 21}})
    assert pending(folder)["train"] == 2
    change_config(folder, trainings={"labeller": {"steps": 20}})
    assert not pending(folder).keys() & COSTLY


@FOR_BOTH_VERSIONS
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda folder: os.utime(next(folder.glob("photos/lfw/*/*.jpg"))), "detect train embed"),
        (lambda folder: (folder / "pool.onnx").write_bytes(b"other"), "train embed"),
        (lambda folder: change_config(folder, models={"pool": {"std": 2}}), "train embed"),
        (lambda folder: change_config(folder, trainings={"finished": {"steps": 21}}), "train"),
    ],
    ids=["image", "weights", "model's settings", "training's settings"],
)
def test_nothing_is_adopted_that_does_not_match(folder, change, expected):
    change(folder)
    assert pending(folder).keys() & COSTLY == set(expected.split())
