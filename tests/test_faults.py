"""Kills, damaged files and full disks."""

import errno
import io
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from faceparity.cli import stage
from faceparity.config.plan import make_plan
from faceparity.errors import FaceparityError
from faceparity.store.tables import read_table, write_table
from helpers import REPOSITORY, faceparity, write_config, write_synthetic


def test_a_killed_run_resumes_and_repeats_no_finished_job(tmp_path):
    config = write_synthetic(tmp_path)
    write_config(tmp_path, config | {"results": "whole"})
    faceparity(tmp_path, "run")
    write_config(tmp_path, config)
    running = subprocess.Popen(
        [sys.executable, "-m", "faceparity", "run"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY / "workflow")},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    while running.poll() is None and not list(tmp_path.glob("results/logs/cluster/*")):
        time.sleep(0.01)
    os.killpg(running.pid, signal.SIGKILL)
    assert running.wait() == -signal.SIGKILL
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("results/cache/score/*")}

    faceparity(tmp_path, "run")
    assert finished == {path: path.stat().st_mtime_ns for path in finished} != {}
    for name in ("summary.csv", "groups.csv", "fairness.csv"):
        assert (tmp_path / "results/mine" / name).read_text() == (
            tmp_path / "whole/mine" / name
        ).read_text()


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


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    def fill_the_disk(table, path, **_):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.chdir(tmp_path)
    steps = make_plan(write_synthetic(tmp_path)).graph.steps.values()
    job = next(step for step in steps if step.stage == "import_embeddings").as_json()
    monkeypatch.setattr("pyarrow.parquet.write_table", fill_the_disk)
    monkeypatch.setattr(sys, "stdin", io.StringIO(job))
    monkeypatch.setattr(stage, "prepare_process", lambda threads: None)
    with pytest.raises(FaceparityError, match="the disk is full"):
        stage.run_stage(["import_embeddings"])
    assert list((tmp_path / "results/cache/import_embeddings").iterdir()) == []


def test_doctor_finds_wrong_data_and_weights_and_init_never_overwrites(tmp_path):
    faceparity(tmp_path, "init")
    assert "exists already" in faceparity(tmp_path, "init", status=2)
    config = write_synthetic(tmp_path)
    for name in ("w.pt", "1.jpg"):
        (tmp_path / name).touch()
    config["models"]["vendor"] = {"kind": "facenet", "weights": "w.pt", "sha256": "a" * 64}
    write_config(tmp_path, config)
    problems = [
        line
        for line in faceparity(tmp_path, "doctor", status=2).splitlines()
        if line.startswith("problem")
    ]
    assert len(problems) == 2
    assert "None of the images" in problems[0]
    assert "w.pt does not have the sha256" in problems[1]


def test_another_snakefile_can_use_the_workflow_as_a_module(tmp_path):
    config = write_synthetic(tmp_path)
    config["studies"]["mine"]["methods"] = ["baseline"]
    text = f"""
module fair:
    snakefile: {str(REPOSITORY / "Snakefile")!r}
    config: {config!r}

use rule * from fair as fair_*
"""
    (tmp_path / "Snakefile").write_text(text)
    command = [sys.executable, "-m", "snakemake", "results/mine/summary.csv", "--cores", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert set(pd.read_csv(tmp_path / "results/mine/summary.csv").method) == {"baseline"}
