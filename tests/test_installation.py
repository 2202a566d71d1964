"""The wheel, outside the checkout. Its dependencies are borrowed from this environment."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

from helpers import REPOSITORY, environment, write_config, write_synthetic

LIGHT = REPOSITORY / "envs/light"


def run(folder, *command, status=0):
    plain = {name: value for name, value in environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=folder, env=plain, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr[-3000:]
    return done.stdout + done.stderr


def install(project, home):
    """A new environment's folders of programs and of packages, with the project's wheel alone."""
    run(project, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home)
    venv.create(home / "env")
    (wheel,), python = home.glob("*.whl"), home / "env/bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(home, *pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    (packages,) = home.glob("env/lib/*/site-packages")
    return python.parent, packages


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    programs, packages = install(REPOSITORY, home := tmp_path_factory.mktemp("installed"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = "import faceparity; print(faceparity.SNAKEFILE)"
    assert str(home) in run(home, programs / "python", "-c", script)
    return programs


def files_needed_by(requirements):
    """The files that pip would install for these requirements, as this environment has them."""
    files, seen, pending = [], set(), list(requirements)
    while pending:
        wanted = Requirement(pending.pop())
        if wanted.name not in seen and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            seen.add(wanted.name)
            files += [file for file in metadata.files(wanted.name) if file.parts[0] != ".."]
            pending += metadata.requires(wanted.name) or []
    return files


def test_the_light_install_is_small_audits_and_says_what_else_needs(tmp_path):
    light, full = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (LIGHT, REPOSITORY)
    )
    assert light["version"] == full["version"]
    assert set(light["dependencies"]) < set(full["dependencies"])
    programs, packages = install(LIGHT, tmp_path)
    files = files_needed_by(light["dependencies"])
    paths = {Path(file.locate()) for file in files}
    assert sum(path.stat().st_size for path in paths if path.exists()) < 10**9
    for name, file in {file.parts[0]: file for file in files}.items():
        (packages / name).symlink_to(file.dist.locate_file(name))

    write_synthetic(tmp_path, people=75, shots=3)
    data = "pairs.csv", "--images", "images.csv", "--embeddings", "vectors.parquet"
    run(tmp_path, programs / "faceparity", "audit", *data, "--out", "out", "--clusters", "2")
    assert {"faircal", "faircal-gmm"} < set(pd.read_csv(tmp_path / "out/summary.csv").method)
    for command in ("run", "doctor", "prune"):
        assert "pip install" in run(tmp_path, programs / "faceparity", command, status=2)


def test_the_wheel_runs_a_study_an_audit_that_agrees_and_the_manuals_module(installed, tmp_path):
    run(tmp_path, installed / "faceparity", "init")
    write_config(tmp_path, config := write_synthetic(tmp_path))
    run(tmp_path, installed / "faceparity", "run")
    files = "pairs.csv", "--images", "images.csv", "--embeddings", "vectors.parquet"
    options = "--out", "audit", "--methods", "faircal", "--clusters", "4"
    run(tmp_path, installed / "faceparity", "audit", *files, *options)
    study, audit = (pd.read_csv(tmp_path / f"{n}/summary.csv") for n in ("results/mine", "audit"))
    pd.testing.assert_series_equal(study["mean"], audit["mean"], check_exact=True)

    write_config(tmp_path, {"faceparity": config})
    page = (REPOSITORY / "docs/config.md").read_text()
    (tmp_path / "Snakefile").write_text(page.split("```python\n")[1].split("```")[0])
    (summary := tmp_path / "results/mine/summary.csv").unlink()
    run(tmp_path, installed / "python", "-m", "snakemake", "results/mine/summary.csv", "-c2")
    assert pd.read_csv(summary).equals(study)
