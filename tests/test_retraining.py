"""Only a change of its settings or data, or `-R train`, trains a network again."""

import shutil

import pandas as pd
import pytest

from faceparity.config.load import load_config
from faceparity.config.registry import EMBEDDERS
from faceparity.data.drawn import LAYOUTS, Crowd
from faceparity.jobs.project import Project
from helpers import (
    build,
    change_config,
    dry_run,
    edit_code,
    faceparity,
    pending,
    prune_here,
    run_here,
    snakemake_here,
    write_config,
)

WEIGHTS = "results/cache/trainings/net/weights.safetensors"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    LAYOUTS["folders"](Crowd(12, 3, [1] * 4, [0]), folder / "people")
    LAYOUTS["lfw"](Crowd(20, 2, [1] * 4, [1]), folder / "test")
    training = {"objective": "baseface", "backbone": "small", "dimensions": 8, "batch_size": 16}
    config = {
        "datasets": {
            "people": {"format": "folders", "root": "people"},
            "test": {"format": "lfw", "root": "test", "aligned": True},
        },
        "trainings": {"net": training | {"dataset": "people", "steps": 2, "learning_rate": 0.01}},
        "studies": {"mine": {"runs": {"test": ["net"]}, "methods": ["baseline"]}},
    }
    write_config(folder, config)
    build(folder)
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_a_note_another_spelling_another_study_and_other_shards_train_nothing(folder):
    (folder / "people/NOTES.txt").write_text("Taken in May.")
    change_config(
        folder,
        datasets={"people": {"root": str(folder / "people")}},
        studies={"other": {"runs": {"people": ["net"]}, "methods": ["baseline"]}},
    )
    jobs = pending(folder)
    assert (jobs["read_dataset"], jobs["embed"]) == (1, 1)
    assert not jobs.keys() & {"train", "pack", "detect"}
    assert "train" not in pending(folder, "--config", "shards=2")


def test_a_change_of_code_keeps_the_weights_says_so_and_still_reaches_what_follows(
    folder, checkout
):
    for module in ("debface/training.py", "data/reading.py", "metrics/roc.py"):
        edit_code(checkout, module)
    jobs = pending(folder, home=checkout)
    assert jobs["calibrate"] == 1
    assert not jobs.keys() & {"train", "pack", "detect"}
    assert "earlier code trained" in build(folder, home=checkout)
    page = (folder / "results/mine/report.html").read_text()
    assert "trained by an earlier version of the code" in page
    assert "`keep` setting" not in page
    assert not pending(folder, home=checkout)


def test_new_data_trains_again_and_says_why(folder):
    shutil.copyfile(*sorted((folder / "people").rglob("*.jpg"))[:2])
    said = dry_run(folder)
    assert "train is out of date: `data` changed" in said
    assert "rule train:" in said


def test_earlier_settings_give_their_weights_back_until_they_are_pruned_by_name(folder):
    first = (folder / WEIGHTS).read_bytes()
    (inode,) = (path.stat().st_ino for path in folder.rglob("versions/*/weights.safetensors"))
    change_config(folder, trainings={"net": {"steps": 3}})
    build(folder, "--until", "train")
    assert (folder / WEIGHTS).read_bytes() != first
    change_config(folder, trainings={"net": {"steps": 2}})
    build(folder, "--until", "train")
    assert (folder / WEIGHTS).stat().st_ino == inode
    assert (folder / WEIGHTS).read_bytes() == first

    versions = (folder / WEIGHTS).with_name("versions")
    assert "until you name them with --weights: net" in prune_here(folder)
    assert len(list(versions.iterdir())) == 2
    prune_here(folder, "--weights", "net")
    assert [path.read_bytes() for path in versions.glob("*/weights.safetensors")] == [first]


def test_forcing_the_rule_really_trains(folder):
    history = (folder / WEIGHTS).with_name("history.parquet")
    before = pd.read_parquet(history)
    run_here(folder, "--until", "train", "-R", "train")
    after = pd.read_parquet(history)
    assert after.loss.equals(before.loss)
    assert not after.images_per_second.equals(before.images_per_second)


def test_a_finished_training_is_still_in_the_summary(trained):
    lines = snakemake_here(trained, "--summary")[1].splitlines()
    assert [line.split("\t")[-1] for line in lines if line.startswith(WEIGHTS)] == ["no update"]


def test_a_clusters_node_trains_on_a_finished_base_and_leaves_it_alone(smoke, tmp_path):
    folder = shutil.copytree(smoke, tmp_path / "copy")
    trainings = folder / "results/cache/trainings"
    base = trainings / "demo-debface/weights.safetensors"
    before = base.stat().st_mtime_ns
    shutil.rmtree(trainings / "demo-demoid")
    as_on_a_node = "--mode remote --force --nolock --no-hooks --allowed-rules train"
    faceparity(folder, "run", *as_on_a_node.split(), "--target-jobs", "train:training=demo-demoid")
    history = "results/cache/trainings/demo-demoid/history.parquet"
    assert len(pd.read_parquet(folder / history)) == len(pd.read_parquet(smoke / history))
    assert base.stat().st_mtime_ns == before


def test_a_version_holds_nothing_of_where_the_code_is(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    before = Project(load_config({})).models.version("demo-debface")
    monkeypatch.setitem(EMBEDDERS, "debface", "faceparity.elsewhere:Moved")
    assert Project(load_config({})).models.version("demo-debface") == before
    other_labeller = {"trainings": {"demo-age": {"steps": 3}}}
    assert Project(load_config(other_labeller)).models.version("demo-debface") != before
