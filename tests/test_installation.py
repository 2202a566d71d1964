"""The wheel, outside the checkout. Its dependencies are borrowed from this environment."""

import os
import subprocess
import sys
import sysconfig
import venv

import pandas as pd
import pytest

from helpers import REPOSITORY, write_config, write_synthetic


def run(folder, *command):
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=folder, env=plain, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The new environment's folder of programs."""
    home = tmp_path_factory.mktemp("installed")
    run(REPOSITORY, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home)
    venv.create(home / "env")
    (wheel,), python = home.glob("*.whl"), home / "env/bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(home, *pip, "install", "--no-deps", "--no-index", wheel)
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(home) in run(home, python, "-c", "import faceparity; print(faceparity.SNAKEFILE)")
    return python.parent


def test_the_wheel_runs_a_study_and_an_audit_that_agree(installed, tmp_path):
    run(tmp_path, installed / "faceparity", "init")
    write_config(tmp_path, write_synthetic(tmp_path))
    run(tmp_path, installed / "faceparity", "run")
    files = "pairs.csv", "--images", "images.csv", "--embeddings", "vectors.parquet"
    options = "--out", "audit", "--methods", "faircal", "--clusters", "4"
    run(tmp_path, installed / "faceparity", "audit", *files, *options)
    study, audit = (pd.read_csv(tmp_path / f"{n}/summary.csv") for n in ("results/mine", "audit"))
    pd.testing.assert_series_equal(study["mean"], audit["mean"], check_exact=True)


def test_another_snakefile_can_use_the_workflow_as_a_module(installed, tmp_path):
    config = write_synthetic(tmp_path)
    config["studies"]["mine"]["methods"] = ["baseline"]
    write_config(tmp_path, {"faceparity": config})
    page = (REPOSITORY / "docs/config.md").read_text()
    (tmp_path / "Snakefile").write_text(page.split("```python\n")[1].split("```")[0])
    run(
        tmp_path,
        installed / "python",
        "-m",
        "snakemake",
        "results/mine/summary.csv",
        "--cores",
        "2",
    )
    assert set(pd.read_csv(tmp_path / "results/mine/summary.csv").method) == {"baseline"}
