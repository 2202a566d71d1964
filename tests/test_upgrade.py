"""A folder that version 1 built keeps its costly results, and its calibrators their answers."""

import os
import tarfile

import numpy as np
import pandas as pd
import pytest

from faceparity import Calibrator
from faceparity.calibration.export import export
from helpers import REPOSITORY, change_config, faceparity, pending

COSTLY = ["detect", "pack", "train", "embed"]


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(REPOSITORY / "tests/data/version-1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    change_config(tmp_path, keep=COSTLY)
    return tmp_path


def old(folder, pattern):
    (file,) = (folder / "results/cache").glob(pattern)
    return file


def test_faces_weights_and_embeddings_are_adopted_and_give_the_same_tables(folder):
    before = pd.read_csv(folder / "results/mine/summary.csv")
    assert not pending(folder).keys() & COSTLY
    for earlier, now in (
        ("detect/mine-1-*", "mine/faces/1.parquet"),
        ("embed/mine-pool-0-*", "mine/embeddings/pool/landmarks-centre-rgb/0.parquet"),
        ("train/finished-*.safetensors", "trainings/finished/weights.safetensors"),
    ):
        assert old(folder, earlier).samefile(folder / "results/cache" / now)
    faceparity(folder, "run")
    assert not {path.name for path in (folder / "results/logs").iterdir()} & set(COSTLY)
    pd.testing.assert_frame_equal(
        pd.read_csv(folder / "results/mine/summary.csv"), before, atol=0.01
    )
    assert (
        "by the `keep` setting: detect, embed" in (folder / "results/mine/report.html").read_text()
    )
    assert not pending(folder)


def test_adopted_faces_and_packs_serve_new_work_after_the_old_files_are_pruned(folder):
    removed = faceparity(folder, "prune")
    assert "cache/detect/mine-0-" in removed
    assert "cache/train/" not in removed
    assert not any((folder / "results/cache/unpack").iterdir())
    change_config(
        folder,
        models={"other": {"kind": "onnx", "weights": "pool.onnx"}},
        studies={"mine": {"runs": {"mine": ["other"]}}},
    )
    targets = "embeddings", "model.unstarted", "model.stopped"
    jobs = pending(folder, *targets)
    assert [jobs[stage] for stage in COSTLY] == [0, 0, 2, 2]
    assert "Resuming at step 51" in faceparity(folder, "run", *targets)
    shards = folder.glob("results/cache/mine/embeddings/other/*/*.parquet")
    assert pd.concat(map(pd.read_parquet, shards)).problem.tolist() == [""] * 40


def test_without_keep_only_the_weights_stay_and_the_run_says_why(folder):
    change_config(folder, keep=[])
    said = faceparity(folder, "run", "--dry-run")
    assert "`keep: [embed]` reuses the last result" in said
    assert "rule embed:" in said
    assert "rule train:" not in said


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda folder: os.utime(next(folder.glob("photos/lfw/*/*.jpg"))), [2, 0, 1, 2]),
        (lambda folder: os.utime(folder / "pool.onnx"), [0, 0, 1, 2]),
        (lambda folder: change_config(folder, models={"pool": {"std": 2}}), [0, 0, 1, 2]),
        (lambda folder: change_config(folder, trainings={"finished": {"steps": 21}}), [0, 0, 1, 0]),
    ],
    ids=["image", "weights", "model's settings", "training's settings"],
)
def test_nothing_is_adopted_that_does_not_match(folder, change, expected):
    change(folder)
    jobs = pending(folder)
    assert [jobs[stage] for stage in COSTLY] == expected


@pytest.mark.filterwarnings("ignore:.*match a person")
@pytest.mark.parametrize(
    "name",
    ["baseline", "oracle", "gst", "fsn", "faircal", "asnorm", "cohortcal", "cohortcal-scores"],
)
def test_a_calibrator_of_version_1_gives_its_old_answers(name, tmp_path):
    with tarfile.open(REPOSITORY / "tests/data/version-1-calibrators.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    answers = np.load(tmp_path / "answers.npz")
    given = {key: answers[key] for key in ("X", "embeddings", "identities", "groups")}
    given["scores"] = answers["scores"] if name.endswith("scores") else None
    earlier = Calibrator.load(tmp_path / f"{name}.safetensors")
    earlier.save(tmp_path / "again")
    for calibrator in (earlier, Calibrator.load(tmp_path / "again")):
        score, probability, match = answers[name]
        np.testing.assert_allclose(calibrator.decision_function(**given), score, atol=1e-4)
        np.testing.assert_allclose(calibrator.predict_proba(**given)[:, 1], probability, atol=1e-5)
        np.testing.assert_array_equal(calibrator.predict(**given), match)
        assert calibrator.needs_embeddings
        assert calibrator.needs_scores == name.endswith("scores")
    if earlier.method in ("baseline", "faircal", "cohortcal"):
        assert export(earlier, tmp_path / "graph").difference < 1e-4
