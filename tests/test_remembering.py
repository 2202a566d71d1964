"""A change of a few images costs only those. The images that reach each network are counted."""

import shlex
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from faceparity.faces import memory
from faceparity.faces.embedders import OnnxModel, trial_crops
from faceparity.faces.mtcnn import Detector
from faceparity.files import PARTIAL
from faceparity.jobs import runner
from helpers import build, change_config, dry_run, edit_code, prune_here, write_config
from test_faces import face
from test_own_models import exported

CHUNK, IMAGES = 2, 12
FACES = "results/cache/mine/faces"
VECTORS = "results/cache/mine/embeddings/net/landmarks-centre-rgb"


def add(folder, name, seed):
    (file := folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
    face(seed, (54, 62)).save(file)


def run(folder, *arguments, **options):
    build(folder, "embeddings", *arguments, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembered")
    for number in range(IMAGES):
        add(folder, f"p{number:02}/0.png", number)
    model = {"kind": "onnx", "weights": exported(folder).name, "channels": "rgb"}
    config = {
        "shards": 3,
        "datasets": {"mine": {"format": "folders", "root": "photos"}},
        "models": {"net": model},
        "studies": {"mine": {"runs": {"mine": ["net"]}, "methods": ["baseline"]}},
    }
    write_config(folder, config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("faceparity.faces.images.CHUNK", CHUNK)
        run(folder)
        yield folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))


@pytest.fixture
def work(monkeypatch):
    counts, detect, embed = Counter(), Detector.detect, OnnxModel.embed

    def detecting(self, images):
        counts.update(["detected"] * len(images))
        return detect(self, images)

    def embedding(self, crops):
        if not np.array_equal(crops, trial_crops(self.crop)[:1]):
            counts.update(["embedded"] * len(crops))
        return embed(self, crops)

    monkeypatch.setattr(Detector, "detect", detecting)
    monkeypatch.setattr(OnnxModel, "embed", embedding)
    return counts


def table(folder, stage):
    return pd.concat(map(pd.read_parquet, sorted((folder / stage).glob("*.parquet"))))


def assert_as_from_nothing(folder):
    before = [table(folder, stage) for stage in (FACES, VECTORS)]
    shutil.rmtree(folder / "results")
    run(folder)
    for ours, stage in zip(before, (FACES, VECTORS), strict=True):
        pd.testing.assert_frame_equal(ours, table(folder, stage), atol=1e-3)


def rows_anywhere(folder, stage, column):
    """In any file below the stage's folder, hidden or not."""
    files = [file for file in (folder / stage).rglob("*.parquet*") if file.suffix != ".json"]
    tables = [rows for rows in map(pd.read_parquet, files) if column in rows]
    return {row.tobytes() for rows in tables for row in rows[column]}


def jobs_of(folder, stage):
    lines = dry_run(folder, "embeddings", "-p").splitlines()
    commands = [line for line in lines if f'{{"stage":"{stage}"' in line]
    jobs = [runner.read_job(shlex.split(command)[-1]) for command in commands]
    return sorted(jobs, key=lambda job: job.result)


def test_adding_moving_replacing_and_removing_cost_only_those_images(folder, work):
    gone = table(folder, VECTORS).set_index("image").embedding[["p05/0.png", "p07/0.png"]]
    for number in range(3):  # before all others, which so move to later shards
        add(folder, f"a/{number}.png", 100 + number)
    (folder / "photos/p11/0.png").rename(folder / "photos/a/moved.png")
    (folder / "photos/p05/0.png").unlink()
    add(folder, "p07/0.png", 200)
    (folder / "photos/a/broken.png").write_bytes(b"no image")
    run(folder)
    assert work == {"detected": 4, "embedded": 4}

    vectors = rows_anywhere(folder, VECTORS, "embedding")
    assert len(vectors) == len(rows_anywhere(folder, FACES, "faces")) == IMAGES + 3
    assert not vectors & {row.tobytes() for row in gone}
    for stage in (FACES, VECTORS):
        results = {file.stat().st_ino for file in (folder / stage).glob("*.parquet")}
        assert {file.stat().st_ino for file in (folder / stage).rglob("results.*")} == results
    assert_as_from_nothing(folder)


@pytest.mark.parametrize("shards", [1, 8])
def test_another_number_of_shards_costs_no_image_and_leaves_no_face_behind(folder, work, shards):
    (folder / "photos/p11/0.png").unlink()
    change_config(folder, shards=shards)
    run(folder)
    assert not work
    assert len(rows_anywhere(folder, VECTORS, "embedding")) == len(table(folder, VECTORS)) == 11


def test_other_settings_weights_or_code_and_forcing_recall_nothing(folder, work, checkout):
    def cost(*arguments, **options):
        work.clear()
        run(folder, *arguments, **options)
        return work["detected"], work["embedded"]

    change_config(folder, models={"net": {"std": 2}})
    assert cost() == (0, IMAGES)
    exported(folder, by_batch=True)
    assert cost() == (0, IMAGES)
    assert cost("-R", "detect") == (IMAGES, 0)
    edit_code(checkout, "faces/images.py")
    assert cost(home=checkout) == (IMAGES, IMAGES)


def test_jobs_side_by_side_lose_nothing(folder, work, monkeypatch):
    for number in range(6):
        (folder / f"photos/p{number:02}").rename(folder / f"photos/z{number}")
    build(folder, "results/cache/mine/locations.parquet")
    jobs = jobs_of(folder, "detect")
    monkeypatch.chdir(folder)
    (folder / FACES / f"{PARTIAL}1-.7.parquet.json").touch()  # a record that is being written
    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(runner._call_and_record, jobs))) == 3
    run(folder)
    assert not work
    assert_as_from_nothing(folder)


def test_a_stopped_job_keeps_what_it_knew_and_what_it_had_done(folder, work, monkeypatch):
    for number in range(6):
        add(folder, f"a/{number}.png", 100 + number)
    counting = Detector.detect

    def stopped_after_four(self, images):
        if work["detected"] == 4:
            raise KeyboardInterrupt
        return counting(self, images)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(memory, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(Detector, "detect", stopped_after_four)
        run(folder)
    add(folder, "a/late.png", 200)
    run(folder)
    assert work == {"detected": 7, "embedded": 7}
    assert_as_from_nothing(folder)


def test_runs_that_never_finish_do_not_pile_up(folder, work):
    for number in range(5):
        add(folder, f"a/{number}.png", 100 + number)
        build(folder, f"{FACES}/0.parquet")
    assert len(list((folder / FACES / ".remembered").iterdir())) == 4
    run(folder)
    assert work == {"detected": 5, "embedded": 5}


def test_a_damaged_memory_costs_only_its_own_images(folder, work):
    (file,) = (folder / VECTORS).glob(".remembered/*/1/results.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    add(folder, "a/0.png", 100)
    run(folder)
    assert work == {"detected": 1, "embedded": 1 + IMAGES // 3}


def test_files_swapped_during_a_job_are_not_remembered_as_each_other(folder, monkeypatch):
    shutil.rmtree(folder / "results")
    first, second = sorted((folder / "photos").rglob("*.png"))[:2]
    tables = Detector.tables

    def swapping(self, images, threads):
        if images.image.iloc[0] == "p00/0.png":
            first.rename(spare := folder / "spare")
            second.rename(first)
            spare.rename(second)
        return tables(self, images, threads)

    with monkeypatch.context() as patch:
        patch.setattr(Detector, "tables", swapping)
        run(folder)
    run(folder)
    assert_as_from_nothing(folder)


def test_prune_forgets_an_unused_model_and_nothing_else(folder, work):
    change_config(folder, models={"net": {"channels": "bgr"}})
    prune_here(folder)
    assert not rows_anywhere(folder, VECTORS, "embedding")
    add(folder, "a/0.png", 100)
    run(folder)
    assert work == {"detected": 1, "embedded": IMAGES + 1}
