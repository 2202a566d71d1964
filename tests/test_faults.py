"""Kills, damaged files and full disks."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import save_file

from faceparity.calibration.saving import load_state, save_state
from faceparity.data.drawn import Crowd, write_lfw
from faceparity.debface.networks import load_tensors, save_tensors
from faceparity.errors import FaceparityError, exit_on_error
from faceparity.files import remove
from faceparity.storage import read_table, write_csv, write_table
from helpers import build, command_here, faceparity, run_here, write_config, write_synthetic
from killing import differing_tables, kill_in_every_stage


def test_a_run_killed_in_every_stage_ends_the_same_and_repeats_no_finished_job(tmp_path):
    write_lfw(Crowd(30, 3, [1] * 4, [0]), tmp_path / "source")
    shutil.make_archive(tmp_path / "photos/all", "zip", tmp_path / "source")
    training = {"objective": "baseface", "backbone": "small", "dimensions": 8, "batch_size": 16}
    config = {
        "shards": 2,
        "full_log": True,
        "datasets": {"mine": {"format": "lfw", "root": "photos"}},
        "trainings": {"net": training | {"dataset": "mine", "epochs": 2, "learning_rate": 0.01}},
        "studies": {"mine": {"runs": {"mine": ["net"]}, "methods": ["faircal"], "clusters": 3}},
    }
    write_config(tmp_path, config | {"results": "whole"})
    build(tmp_path)
    write_config(tmp_path, config)

    killed = kill_in_every_stage(tmp_path, seed=0)
    assert killed == {path.name for path in (tmp_path / "whole/logs").iterdir()} - {"conclude"}
    assert killed >= {
        "unpack",
        "detect",
        "pack",
        "train",
        "embed",
        "cluster",
        "calibrate",
        "report",
    }
    assert differing_tables(tmp_path / "results/mine", tmp_path / "whole/mine") == []
    assert not list((tmp_path / "results").rglob(".partial-*"))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: data[:100] + bytes(8) + data[108:]]
)
def test_a_damaged_cache_file_is_named(tmp_path, damage):
    write_table(
        path := tmp_path / "t.parquet", pd.DataFrame({"x": [n / 7 for n in range(500)]}), {}
    )
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FaceparityError, match="t.parquet is damaged .* Delete it and run again"):
        read_table(path)


def test_damaged_weights_are_named_and_those_without_a_checksum_still_load(tmp_path):
    save_tensors(path := tmp_path / "w.safetensors", {"w": torch.ones(9), "n": torch.tensor(3)})
    path.write_bytes(path.read_bytes()[:-2] + b"xx")
    with pytest.raises(FaceparityError, match="w.safetensors is damaged.*checksum"):
        load_tensors(path)
    save_file({"w": torch.ones(9)}, path, {"faceparity": '{"version": 1}'})
    assert load_tensors(path)[0]["w"].sum() == 9


@pytest.mark.parametrize(("old", "new"), [(b"0.25", b"0.75"), (b"\xf0\x3f", b"\xf1\x3f")])
def test_a_calibrator_with_one_changed_number_is_named(tmp_path, old, new):
    save_state(path := tmp_path / "c.safetensors", {"threshold": 0.25, "centres": np.ones(1)})
    assert load_state(path) == {"threshold": 0.25, "centres": [1]}
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FaceparityError, match="c.safetensors is missing or damaged.*checksum"):
        load_state(path)


def test_a_calibrator_without_a_checksum_still_loads(tmp_path):
    about = '{"version": 1, "calibrator": {"fields": {"centres": {"array": "0"}}}}'
    save_arrays({"0": np.ones(1)}, tmp_path / "c", {"faceparity": about})
    assert load_state(tmp_path / "c") == {"centres": [1]}


def test_a_damaged_table_in_the_cache_is_not_published(tmp_path):
    config = write_synthetic(tmp_path)
    config["studies"]["mine"]["methods"] = ["baseline"]
    write_config(tmp_path, config)
    build(tmp_path)
    public = tmp_path / "results/mine/summary.csv"
    expected = public.read_bytes()
    table = tmp_path / "results/cache/studies/mine/report.files/summary.csv"
    table.write_bytes(expected[:200])
    public.unlink()
    said = run_here(tmp_path, status=2)
    assert "report.files is damaged" in said
    assert not public.exists()
    remove(table.parent)
    build(tmp_path)
    assert public.read_bytes() == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_table(path, pd.DataFrame({"x": [1.0]}), {}),
        lambda path: write_csv(path, pd.DataFrame({"x": [1.0]})),
        lambda path: save_tensors(path, {"w": torch.ones(9)}),
        lambda path: save_state(path, {"w": np.ones(9)}),
    ],
)
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, write, capsys):
    (tmp_path / f".partial-{os.getpid()}-out").symlink_to("/dev/full")
    with pytest.raises(SystemExit, match="2"), exit_on_error():
        write(tmp_path / "out")
    assert capsys.readouterr().err == "Error: The disk is full. Free some space and run again.\n"
    assert list(tmp_path.iterdir()) == []


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    write_synthetic(tmp_path)
    arguments = "audit", "pairs.csv", "--embeddings", "vectors.parquet", "--out", "images.csv"
    assert faceparity(tmp_path, *arguments, status=2).startswith("Error: images.csv cannot be used")


def test_doctor_finds_wrong_data_and_weights_and_init_never_overwrites(tmp_path):
    command_here(tmp_path, "init")
    assert "exists already" in command_here(tmp_path, "init", status=2)
    config = write_synthetic(tmp_path)
    for name in ("w.pt", "1.jpg"):
        (tmp_path / name).touch()
    config["models"]["vendor"] = {"kind": "facenet", "weights": "w.pt", "sha256": "a" * 64}
    write_config(tmp_path, config)
    problems = [
        line
        for line in command_here(tmp_path, "doctor", status=2).splitlines()
        if line.startswith("problem")
    ]
    assert len(problems) == 2
    assert "None of the images" in problems[0]
    assert "w.pt does not have the sha256" in problems[1]


def test_doctor_checks_a_study_that_is_built_only_by_name(tmp_path):
    write_lfw(Crowd(30, 3, [1] * 4, [0]), tmp_path / "data/lfw")
    (tmp_path / "w.pt").touch()
    write_config(tmp_path, {"models": {"webface": {"weights": "w.pt", "sha256": "a" * 64}}})
    said = command_here(tmp_path, "doctor", "lfw", status=2)
    assert "lfw can be built" in said
    assert "w.pt does not have the sha256" in said
    assert "demo" not in said
    assert "Did you mean 'lfw'?" in command_here(tmp_path, "doctor", "lwf", status=2)


@pytest.mark.parametrize("pairs", [None, "pairs.txt"])
def test_doctor_checks_an_archive_once_it_is_unpacked(tmp_path, pairs):
    write_lfw(Crowd(30, 3, [1] * 4, [0]), source := tmp_path / "source")
    shutil.copy(next(source.rglob("pairs.txt")), tmp_path)
    name, number, _ = (tmp_path / "pairs.txt").read_text().splitlines()[1].split()
    next(source.rglob(f"{name}_{int(number):04d}.jpg")).unlink()
    shutil.make_archive(tmp_path / "photos/all", "zip", source)
    config = {
        "datasets": {"mine": {"format": "lfw", "root": "photos", "pairs": pairs}},
        "studies": {"mine": {"runs": {"mine": ["webface"]}}},
    }
    write_config(tmp_path, config)
    assert "not checked, as a run has yet to unpack" in command_here(tmp_path, "doctor")
    build(tmp_path, "--until", "unpack")
    assert "mine: 1 images have no file." in command_here(tmp_path, "doctor")
