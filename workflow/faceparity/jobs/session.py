"""A whole run, in Snakemake's own process: what keeps others out, and how it ends."""

import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from faceparity.errors import CRASHED, DISK_FULL, FaceparityError
from faceparity.files import RESULTS_MARKER
from faceparity.jobs.records import ERROR, PublicFiles

FULL_BELOW = 2**20
"""With fewer bytes free, a job may have had no room for its message."""
EVERY_REPORT = {"all", "tables", "figures"}
"""The targets that stand for the default studies."""
ON_SLURM = ".on-slurm"
"""In the results folder, once a run has sent jobs from it to Slurm."""

_locks: dict[Path, FileLock] = {}


def lock(results: Path) -> None:
    """Take the results folder for this process.

    The system drops this lock when its holder dies, so unlike Snakemake's it is never stale.
    """
    try:
        _locks.setdefault(results.resolve(), FileLock(results / ".lock")).acquire(timeout=0)
    except Timeout:
        raise FaceparityError(f"Another run is using {results}. Wait for it, or stop it.") from None
    if (results / ON_SLURM).exists() and shutil.which("squeue"):
        _refuse_while_queued(results)
    (results / ERROR).unlink(missing_ok=True)


def _refuse_while_queued(results: Path) -> None:
    """Slurm's jobs outlive a run that lost its terminal, and a second run would send them again."""
    command = ["squeue", "--noheader", "--format=%i\t%k\t%Z"]
    queue = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if queue.returncode:
        raise FaceparityError(
            f"Slurm cannot say whether jobs are still writing to {results}: {queue.stderr.strip()}."
            f" Run again later or, if there are none, delete {results / ON_SLURM}."
        )
    numbers = []
    for line in queue.stdout.splitlines():
        job = re.fullmatch(r"(\S+)\t(?:rule|group)_.*\t(.*)", line)  # the executor's comment
        if job and Path(job[2]).resolve() == Path.cwd():
            numbers.append(job[1])
    if numbers:
        raise FaceparityError(
            "Slurm still has jobs of an earlier run in this folder. Run again when they have "
            f"ended, and their work is kept. Or stop them: scancel {' '.join(numbers)}"
        )
    (results / ON_SLURM).unlink()


def end_on_failure(results: Path) -> None:
    """Raise a failed job's message again, so that it comes last. A job without one has crashed."""
    message = results / ERROR
    if message.exists() and (text := message.read_text(encoding="utf-8")):
        raise FaceparityError(*text.splitlines())
    if shutil.disk_usage(results).free < FULL_BELOW:
        raise FaceparityError(DISK_FULL)
    print("Error: A job crashed or was stopped. Running again resumes the work.", file=sys.stderr)
    sys.exit(CRASHED)


def results_folders(config: Mapping[str, Any] | None) -> list[Path]:
    """Where the results of a config may be, when it is wrong or could not even be read."""
    results = None if config is None else config.get("results") or "results"
    if isinstance(results, str):
        return [Path(results)]
    return [marker.parent for marker in Path().glob(f"*/{RESULTS_MARKER}")]


def withdraw_verdicts(folders: Iterable[Path], targets: Collection[str]) -> None:
    """A run that cannot start must not leave an earlier pass of the studies that it was to build.

    The cache still has the reports, so the next run that finds them current brings them back.
    """
    for results in folders:
        with suppress(FaceparityError, OSError):  # they are another run's, or another user's
            public = PublicFiles(results)
            judged = [s for s in public.judged_studies() if _asks_for(targets, results / s)]
            if judged:
                lock(results)
                public.withdraw_verdicts(judged)


def _asks_for(targets: Collection[str], study: Path) -> bool:
    names = {*EVERY_REPORT, study.name, f"tables.{study.name}"}
    has_file = any(study.resolve() in Path(target).resolve().parents for target in targets)
    return has_file or not targets or not names.isdisjoint(targets)
