"""A run keeps users' files, leaves no old verdict, and shows faces to no new reader."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import termios
import time
from contextlib import suppress
from functools import partial

import pandas as pd
import pytest

from faceparity.data.drawn import Crowd, write_lfw
from faceparity.errors import printable
from faceparity.files import as_private_as
from faceparity.jobs.photographs import embed_photographs
from helpers import (
    REPOSITORY,
    build,
    change_config,
    command_here,
    dry_run,
    environment,
    run_here,
    synthetic_people,
    warm_python,
    write_config,
    write_synthetic,
)

VERDICTS = {"audit.json", "checks.csv", "report.html"}
PAGE = "results/mine/report.html"
METHOD = """
import pathlib, time
from faceparity.calibration.methods import Baseline

class Odd(Baseline):
    def fit(self, *arguments):
        pathlib.Path("started").touch()
        {}
"""


@pytest.fixture(scope="module")
def first_pass(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passed")
    images, _, pairs = synthetic_people(people=90)
    images.to_csv(folder / "images.csv", index=False)
    pairs.assign(score=pairs.label + pairs.index / 1e5).to_csv(folder / "scores.csv", index=False)
    study = {"runs": {"mine": ["vendor"]}, "methods": ["baseline"]}
    config = {
        "datasets": {"mine": {"format": "scores", "pairs": "scores.csv", "images": "images.csv"}},
        "models": {"vendor": {"kind": "scores"}},
        "studies": {"mine": study | {"threshold": 0.5, "max_fmr": 0.5, "enforce": True}},
    }
    write_config(folder, config)
    build(folder)
    assert outcome(folder) == "pass"
    return folder


@pytest.fixture
def passed(first_pass, tmp_path):
    return shutil.copytree(first_pass, tmp_path / "copy")


def outcome(folder):
    return json.loads((folder / "results/mine/audit.json").read_bytes())["outcome"]


def public(folder):
    files = (folder / "results/mine").iterdir()
    return {file.name: (file.stat().st_ino, file.read_bytes()) for file in files}


def start(folder, *command, python=sys.executable, **options):
    return subprocess.Popen([python, "-m", *command], cwd=folder, env=environment(), **options)


def add_method(folder, body):
    (folder / "odd.py").write_text(METHOD.format(body))
    change_config(folder, studies={"mine": {"methods": ["baseline", "odd:Odd"]}})


def test_inputs_and_users_files_in_the_results_survive_a_run(passed):
    scores = (passed / "scores.csv").read_bytes()
    (passed / "scores.csv").replace(passed / "results/pairs/mine.csv")
    for name in ("groups.csv", "seeds.csv"):  # one that the run writes, and one that it outdates
        (passed / "results/mine" / name).write_text(f"my own {name}")
    changes = {"mine": {"max_fmr": None, "enforce": None}}
    change_config(passed, datasets={"mine": {"pairs": "results/pairs/mine.csv"}}, studies=changes)
    run_here(passed)
    files = public(passed)
    assert (passed / "results/pairs/mine.csv").read_bytes() == scores
    assert files["seeds.csv"][1] == b"my own seeds.csv"
    assert [files[name][1] for name in files if "kept" in name] == [b"my own groups.csv"]
    assert files["groups.csv"][1].startswith(b"dataset,")
    assert "checks.csv" not in files
    assert "takes as input" in dry_run(passed, "pairs.mine", "-F", status=2)


def test_a_run_that_would_replace_an_input_is_refused(passed):
    table = (passed / "images.csv").replace(passed / "results/mine/groups.csv")
    before = table.read_bytes()
    change_config(passed, datasets={"mine": {"images": "results/mine/groups.csv"}})
    assert "results/mine/groups.csv" in run_here(passed, status=2).splitlines()[-1]
    assert table.read_bytes() == before
    assert not VERDICTS & public(passed).keys()


@pytest.mark.parametrize(
    ("spoil", "arguments", "status"),
    [
        (lambda f: (f / "config.yaml").write_text("studies: {"), [], 2),
        (lambda f: (f / "other.yaml").write_text("a: {"), ["--configfile", "other.yaml"], 2),
        (lambda f: change_config(f, studies={"mine": {"max_fmr": "low"}}), ["mine"], 2),
        (lambda f: (f / "scores.csv").unlink(), [PAGE], 2),
        (lambda f: (f / "scores.csv").write_text("label,score\n1,x\n"), [], 2),
        (lambda f: add_method(f, "1 / 0"), [], 4),
    ],
)
def test_a_study_that_stops_leaves_no_verdict(passed, spoil, arguments, status):
    spoil(passed)
    run_here(passed, *arguments, status=status)
    assert not VERDICTS & public(passed).keys()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 4)])
def test_a_killed_study_leaves_no_verdict(passed, sent, status):
    add_method(passed, "time.sleep(600)")
    # A shell starts a background command with SIGINT ignored, which children inherit.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start(passed, "faceparity", "run", start_new_session=True, preexec_fn=heed) as running:
        while not (passed / "started").exists():
            assert running.poll() is None
            time.sleep(0.05)
        os.killpg(running.pid, sent)
    assert running.returncode == status
    assert not VERDICTS & public(passed).keys()


def test_a_dry_run_an_up_to_date_run_and_another_studys_error_change_nothing(passed):
    before = public(passed)
    run_here(passed, PAGE)
    run_here(passed, "faircal", status=2)
    run_here(passed, "no-such-study", status=2)
    for limit, status in ((0.4, 0), ("low", 2)):
        change_config(passed, studies={"mine": {"max_fmr": limit}})
        dry_run(passed, status=status)
    assert public(passed) == before


def test_an_enforced_fail_holds_for_any_target_and_on_every_run(passed):
    change_config(passed, studies={"mine": {"threshold": -1}})
    run_here(passed, PAGE, status=1)
    assert outcome(passed) == "fail"
    before = public(passed)
    for target in (PAGE, "mine"):
        assert "FAIL" in run_here(passed, target, status=1)
    plain = "snakemake", "--snakefile", REPOSITORY / "Snakefile", "--cores", "1"
    for arguments in ([PAGE], ["--no-hooks"]):
        assert start(passed, *plain, *arguments, python=warm_python()).wait() == 1
    assert public(passed) == before


HOSTILE = "a\x1b[2Jb\rc\nd\u202ee\x9bf"
SPELT = r"a\x1b[2Jb\rc\nd\u202ee\x9bf"


def test_control_characters_are_spelt_out_and_other_text_is_not(tmp_path):
    assert printable(f"Zoë 李 می‌خواهم {HOSTILE}") == f"Zoë 李 می‌خواهم {SPELT}"
    for command in (["export", HOSTILE, "--out", "x"], ["doctor", "--configfile", HOSTILE]):
        assert SPELT in command_here(tmp_path, *command, status=2)
    assert not re.search("[\x1b\r\u202e\x9b]", command_here(tmp_path, f"--{HOSTILE}", status=2))


def test_a_terminal_shows_a_named_bar_and_no_control_character_of_a_name(passed):
    images = pd.read_csv(passed / "images.csv")
    images.assign(site=images.site + "\x1b[2J\u202e").to_csv(passed / "images.csv", index=False)
    change_config(passed, studies={"mine": {"threshold": -1}})
    reading, writing = pty.openpty()
    shown = b""
    termios.tcsetwinsize(writing, (24, 80))
    command, env = [warm_python(), "-m", "faceparity", "run"], environment() | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=passed, env=env, stdout=writing, stderr=writing) as running:
        os.close(writing)
        with suppress(OSError):  # which is how a terminal ends
            while piece := os.read(reading, 4096):
                shown += piece
    os.close(reading)
    assert running.returncode == 1
    assert re.search(r"\r\d of \d jobs \|.*\| \S+ calibrate", shown.decode())
    assert rb"\x1b[2J\u202e" in shown
    logs = b"".join(log.read_bytes() for log in passed.glob("results/logs/**/*.log"))
    assert not re.search(r"\x1b\[2J|\u202e", (shown + logs).decode())


@pytest.mark.parametrize(
    ("folder", "photograph", "expected"),
    [(0o755, 0o644, 0o644), (0o750, 0o644, 0o640), (0o755, 0o640, 0o640), (0o700, 0o644, 0o600)],
)
def test_a_result_is_as_private_as_any_source(tmp_path, folder, photograph, expected):
    (photos := tmp_path / "private/photos").mkdir(parents=True)
    (photos / "open.jpg").touch()
    (photos / "other.jpg").touch()
    for path, mode in ((photos, 0o755), (photos / "open.jpg", 0o644), (photos.parent, folder)):
        path.chmod(mode)
    (photos / "other.jpg").chmod(photograph)
    umask = os.umask(0o022)
    with as_private_as([photos], [tmp_path / "result"]):
        (tmp_path / "result").touch()
        (tmp_path / "scratch").touch()
    assert os.umask(umask) == 0o022
    for name in ("result", "scratch"):
        assert (tmp_path / name).stat().st_mode & 0o777 == expected


def test_a_result_goes_to_the_group_that_can_read_its_source(tmp_path):
    others = {*os.getgroups(), *([4242] if os.geteuid() == 0 else [])} - {os.getegid()}
    if not others:
        pytest.skip("this user is in one group only")
    (source := tmp_path / "vectors.npy").touch(0o640)
    os.chown(source, -1, group := others.pop())
    with as_private_as([source], [result := tmp_path / "result"]):
        result.touch()
        assert result.stat().st_mode & 0o077 == 0
    assert (result.stat().st_gid, result.stat().st_mode & 0o047) == (group, 0o040)


def test_a_calibrator_is_as_private_as_its_embeddings(tmp_path):
    write_synthetic(tmp_path, people=60)
    (tmp_path / "vectors.parquet").chmod(0o600)
    options = "--embeddings", "vectors.parquet", "--method", "baseline", "--out", "fix.safetensors"
    command_here(tmp_path, "fit", "pairs.csv", *options)
    assert (tmp_path / "fix.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def photographs(tmp_path):
    with tarfile.open(REPOSITORY / "tests/data/version-2.tar.xz") as stored:
        stored.extract("pool.onnx", tmp_path, filter="data")
    write_lfw(Crowd(20, 2, [1] * 4, [0]), tmp_path / "photos")
    return tmp_path / "photos"


def test_all_that_a_study_makes_of_private_photographs_is_private(photographs, tmp_path):
    next(photographs.rglob("*.jpg")).chmod(0o600)
    config = {
        "shards": 1,
        "datasets": {"mine": {"format": "lfw", "root": "photos"}},
        "models": {"net": {"kind": "onnx", "weights": "pool.onnx"}},
        "studies": {"mine": {"runs": {"mine": ["net"]}, "methods": ["faircal"], "clusters": 2}},
    }
    write_config(tmp_path, config)
    build(tmp_path)
    patterns = "cache/mine/faces/*", "cache/mine/embeddings/**/*", "cache/studies/**/*", "mine/*"
    for pattern in patterns:
        files = [path for path in (tmp_path / "results").glob(pattern) if path.is_file()]
        assert {path.stat().st_mode & 0o077 for path in files} == {0}, pattern


def test_prune_keeps_an_audits_embeddings_until_asked_or_its_folder_is_gone(
    photographs, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("learning_rate: 0.1")  # another program's
    monkeypatch.setattr("sys.executable", warm_python())
    name = next(photographs.rglob("*.jpg")).relative_to(photographs).as_posix()
    (embedded,) = embed_photographs(photographs, [name], ["pool.onnx"], {}, "strict").values()
    (shard,) = embedded.embeddings
    assert pd.read_parquet(shard).problem.tolist() == [""]
    (tmp_path / "config.yaml").unlink()
    monkeypatch.setattr("faceparity.cli.prune._summary", lambda *_: [])  # no study has results
    command_here(tmp_path, "prune")
    assert shard.exists()
    assert embedded.faces[0].exists()
    assert str(shard) in command_here(tmp_path, "prune", "--photographs", "--dry-run")
    shutil.rmtree(photographs)
    command_here(tmp_path, "prune")
    assert not list(tmp_path.glob("results/cache/photos-*"))
