import gc
import os
import shutil
from pathlib import Path

import pytest

from faceparity.runtime import prepare_process
from helpers import REPOSITORY, WARM_PYTHON, build, start_warm_python

LONGEST_FIRST = ["smoke", "test_faults", "test_installation", "test_caching", "test_questions"]
"""So that no worker is left with a long group at the end."""


def pytest_configure(config):
    """The workers and the jobs inherit these."""
    prepare_process()  # as for a job: one thread, and less time spent on memory
    # Without bytecode, every process would compile the library again.
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    # A GPU would give other last bits, and may be busy with somebody's training.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if config.getoption("numprocesses", None):
        os.environ[WARM_PYTHON] = start_warm_python()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all the tests that share a fixture, so that it is built once."""
    with_smoke = {item.path for item in items if "smoke" in item.fixturenames}
    rank = {}
    for item in items:
        group = "smoke" if item.path in with_smoke else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
        rank[item] = LONGEST_FIRST.index(group) if group in LONGEST_FIRST else len(LONGEST_FIRST)
    items.sort(key=rank.get)


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects, which each collection of garbage would search again


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """A folder in which the real Snakefile's jobs have built the demos on a tiny drawn set."""
    # A folder that is named here lasts, so that the next run builds only what is out of date.
    folder = Path(os.environ.get("FACEPARITY_TEST_SMOKE") or tmp_path_factory.mktemp("smoke run"))
    folder.mkdir(exist_ok=True)
    shutil.copy(REPOSITORY / "tests/smoke.yaml", folder / "config.yaml")
    (folder / "output.txt").write_text(build(folder, figures=True))
    return folder


@pytest.fixture
def checkout(tmp_path_factory):
    """A copy of the workflow whose code a test may edit."""
    home = tmp_path_factory.mktemp("checkout")
    for name in ("workflow", "profiles", "envs"):
        shutil.copytree(REPOSITORY / name, home / name)
    shutil.copy(REPOSITORY / "Snakefile", home)
    return home


@pytest.fixture
def few_draws(monkeypatch):
    """For tests that do not look at the fairness measures' intervals."""
    monkeypatch.setattr("faceparity.metrics.fairness.DRAWS", 10)
