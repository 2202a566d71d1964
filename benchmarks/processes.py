"""The time and memory of a whole process and its children."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from faceparity.runtime import in_order, usable_cores

Result = TypeVar("Result")
REPOSITORY = Path(__file__).parents[1]
SECONDS_BETWEEN_SAMPLES = 0.25


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    """The peak of the processes' summed memory, where pages that they share count once."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result and the seconds of work in this process."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def least_seconds(work: Callable[[], object], tries: int) -> float:
    return min(timed(work)[1] for _ in range(tries))


def seconds_on_all_cores(calls: Sequence[Callable[[], object]], tries: int) -> float:
    """What the calls take if the cores share them evenly. Each core makes them all."""
    cores = usable_cores()

    def make_calls(_core: int) -> None:
        for call in calls:
            call()

    return least_seconds(lambda: list(in_order(make_calls, range(cores), cores)), tries) / cores


def _memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                usage = member.memory_full_info()
                total += getattr(usage, "pss", usage.rss)
    return total


def python(folder: Path, module: str, *arguments: object) -> Cost:
    """Run `python -m MODULE` in a folder."""
    return interpreter(folder, "-m", module, *arguments)


def interpreter(folder: Path, *arguments: object) -> Cost:
    peak, seconds = timed(lambda: max(map(_memory, watched(folder, *arguments)), default=0))
    return Cost(seconds, peak / 1e9)


def watched(folder: Path, *arguments: object) -> Iterator[psutil.Process]:
    """Run Python in a folder, and yield its process at intervals until it ends."""
    command = [sys.executable, *map(str, arguments)]
    paths = f"{REPOSITORY}:{REPOSITORY / 'workflow'}:{os.getenv('PYTHONPATH', REPOSITORY)}"
    with (folder / "output.txt").open("w+") as output:
        process = psutil.Popen(
            command,
            cwd=folder,
            # Without bytecode, every job would compile the library again.
            env=os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""},
            stdout=output,
            stderr=output,
        )
        while True:
            try:
                status = process.wait(SECONDS_BETWEEN_SAMPLES)
                break
            except psutil.TimeoutExpired:
                yield process
        if status:
            output.seek(0)
            print(output.read()[-3000:], file=sys.stderr)
            raise subprocess.CalledProcessError(status, command)
