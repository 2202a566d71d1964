"""An audit's exit status, and what it leaves in --out when it goes wrong."""

import os
import shutil
import subprocess
import sys

import pytest

from faceparity.report.out_folder import claimed
from helpers import command_here, environment, faceparity, synthetic_people

AUDIT = ["audit", "scores.csv", "--out", "out", "--methods", "baseline"]
AUDIT += ["--threshold", "0.5", "--max-fmr", "0.2"]


@pytest.fixture(scope="module")
def first_audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passed")
    *_, pairs = synthetic_people(people=45)
    pairs.assign(score=pairs.label + pairs.index / 1e5).to_csv(folder / "scores.csv", index=False)
    # Its reader has gone, as `head` does, and that must not turn the pass into a fail.
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "faceparity", *AUDIT]
    subprocess.run(command, cwd=folder, env=environment(), stdout=writing, check=True)
    os.close(writing)
    assert "checks.csv" in visible(folder)
    return folder


@pytest.fixture
def passed(first_audit, tmp_path):
    return shutil.copytree(first_audit, tmp_path / "copy")


def visible(folder):
    return {path.name: path.read_bytes() for path in (folder / "out").glob("[!.]*")}


@pytest.mark.parametrize("mistake", [["--max-fnmr", "much"], ["--images", "absent.csv"]])
def test_a_refused_audit_leaves_only_the_users_files(passed, mistake):
    own = {"notes.txt": b"mine", "sweep.csv": b"my,own\n"}
    for name, content in own.items():
        (passed / "out" / name).write_bytes(content)
    command_here(passed, *AUDIT, *mistake, status=2)
    assert visible(passed) == own


def test_an_input_or_a_users_file_with_a_results_name_is_kept(passed):
    scores = (passed / "scores.csv").read_bytes()
    (passed / "out/groups.csv").write_bytes(scores)
    assert "replace the input" in command_here(
        passed, "audit", "out/groups.csv", "--out=out", status=2
    )
    assert visible(passed) == {"groups.csv": scores}
    with claimed(passed / "out", []) as out, out.writing(["groups.csv"]) as scratch:
        (scratch / "groups.csv").write_bytes(b"new")
    assert visible(passed) == {"groups.csv": b"new", "groups.kept-1.csv": scores}


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("typer", "raise ValueError"),
        ("pyarrow", "raise EOFError"),
        ("pyarrow", "raise SystemExit(0)"),
        (
            "pyarrow",
            "import threading as t; x = t.Thread(target=lambda: 1 / 0); x.start(); x.join()",
        ),
    ],
)
def test_a_crash_exits_with_4_and_leaves_no_results(passed, module, code):
    (passed / f"{module}.py").write_text(code)  # `python -m` finds it before the real one
    said = faceparity(passed, *AUDIT, status=4, warm=False)
    assert "Traceback" in said
    assert ("ZeroDivisionError" in said) == ("Thread" in code)
    assert visible(passed) == {}


def test_a_folder_in_use_is_refused_and_untouched(passed):
    before = visible(passed)
    with claimed(passed / "out", []):
        for name, content in before.items():
            (passed / "out" / name).write_bytes(content)
        assert "Another audit" in command_here(passed, *AUDIT, status=2)
        assert visible(passed) == before
