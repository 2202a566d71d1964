"""Kill a run once in each of its stages, at a seeded moment."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import NamedTuple

from helpers import environment, warm_python
from warm_python import LINGER

LONGEST_WAIT = 0.3
"""Seconds. It is about what a job takes on tiny data."""


class LoggedJob(NamedTuple):
    stage: str
    log: Path
    outputs: list[Path]
    finished: bool


def _jobs(folder):
    """The jobs that Snakemake says it has started."""
    return _jobs_in((folder / "output.txt").read_text(), folder)


@lru_cache(1)
def _jobs_in(said, folder):
    finished = re.findall(r"Finished jobid: (\d+)", said)
    started = re.findall(r"output: (.*)\n    log: (.*)\n    jobid: (\d+)\n", said)
    return [
        LoggedJob(
            Path(log).parts[2],
            folder / log,
            [folder / path for path in outputs.split(", ")],
            number in finished,
        )
        for outputs, log, number in started
    ]


def _deadline(stage, seed):
    """A random time or, for half of the stages, never."""
    chance = random.Random(f"{seed} {stage}")
    return inf if chance.random() < 0.5 else time.monotonic() + LONGEST_WAIT * chance.random()


def _await_moment(running, folder, spared, seed):
    """Wait until a job of a stage not yet killed is due, and return it. None if the run ends first.

    All running jobs are watched, and one is due at its first write at the latest, so that no
    stage slips by during the wait."""
    deadlines = {}
    while running.poll() is None:
        for job in _jobs(folder):
            if job.stage in spared or job.finished or not job.log.exists():
                continue
            if job.stage not in deadlines:
                deadlines[job.stage] = _deadline(job.stage, seed)
            is_writing = any(job.outputs[0].parent.glob(".partial-*"))
            has_written = any(path.exists() for path in job.outputs)
            if is_writing or has_written or time.monotonic() >= deadlines[job.stage]:
                return job
        time.sleep(0.005)
    return None


def kill_in_every_stage(folder, seed):
    """Restart until a run succeeds, and return the stages in which an unfinished job was killed."""
    killed, finished = set(), {}
    while True:
        shutil.rmtree(folder / "results/logs", ignore_errors=True)
        with (folder / "output.txt").open("w") as output:
            running = subprocess.Popen(
                [warm_python(), "-m", "faceparity", "run"],
                cwd=folder,
                env=environment() | {LINGER: "0.1"},
                stdout=output,
                stderr=output,
                process_group=0,
            )
        target = _await_moment(running, folder, killed, seed)
        if running.poll() is None:
            os.killpg(running.pid, signal.SIGKILL)
        status, jobs = running.wait(), _jobs(folder)
        assert status in (0, -signal.SIGKILL), (folder / "output.txt").read_text()[-3000:]
        assert finished == {path: path.stat().st_mtime_ns for path in finished}
        outputs = [path for job in jobs if job.finished for path in job.outputs]
        finished |= {path: path.stat().st_mtime_ns for path in outputs}
        if status == 0:
            assert finished
            return killed
        if target in jobs:  # so it is still unfinished
            killed.add(target.stage)


def differing_tables(folder, other):
    """FairCal's Table 1 holds times, and so is left out."""
    names = [
        path.relative_to(other) for path in other.rglob("*") if path.suffix in (".csv", ".parquet")
    ]
    assert names
    timed = "faircal/tables/table_1.csv"
    return [
        name
        for name in names
        if (folder / name).read_bytes() != (other / name).read_bytes()
        and not str(other / name).endswith(timed)
    ]
