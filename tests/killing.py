"""Kill a run once in each of its stages, at a seeded moment."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd

from helpers import environment


def _finished_outputs(said):
    jobs = re.findall(r"output: (.*)\n(?:    .*\n)*?    jobid: (\d+)", said)
    finished = re.findall(r"Finished jobid: (\d+)", said)
    return [path for paths, job in jobs if job in finished for path in paths.split(", ")]


def _await_moment(running, results, reference, spared, chance):
    """Wait for a job of a stage not yet killed, and then for a random time or for its first write.
    None if the run ends first."""
    while running.poll() is None:
        for log in results.glob("logs/*/*"):
            if (stage := log.parent.name) in spared:
                continue
            records = list((reference / "benchmarks" / stage).glob("*.tsv"))
            usual = pd.read_csv(records[0], sep="\t").s[0] if records else 0.01
            in_a_write = chance.random() < 0.5
            deadline = time.monotonic() + usual * (2 if in_a_write else chance.random())
            while time.monotonic() < deadline:
                if in_a_write and any((results / "cache" / stage).glob(".partial-*")):
                    break
                time.sleep(0.001)
            return stage
        time.sleep(0.02)
    return None


def kill_in_every_stage(folder, reference, seed):
    """Restart until a run succeeds, and return the stages that were killed. `reference` holds the
    same study's results, which tell how long its jobs take."""
    chance, killed, finished = random.Random(seed), set(), {}
    while True:
        shutil.rmtree(folder / "results/logs", ignore_errors=True)
        with (folder / "output.txt").open("w") as output:
            running = subprocess.Popen(
                [sys.executable, "-m", "faceparity", "run"],
                cwd=folder,
                env=environment(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        stage = _await_moment(running, folder / "results", reference, killed, chance)
        if running.poll() is None:
            os.killpg(running.pid, signal.SIGKILL)
        status, said = running.wait(), (folder / "output.txt").read_text()
        assert status in (0, -signal.SIGKILL), said[-3000:]
        assert finished == {path: (folder / path).stat().st_mtime_ns for path in finished}
        finished |= {path: (folder / path).stat().st_mtime_ns for path in _finished_outputs(said)}
        if status == 0:
            assert finished
            return killed
        killed.add(stage)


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
