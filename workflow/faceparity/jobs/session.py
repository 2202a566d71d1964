"""The start of a run, and its end after an error."""

import shutil
from pathlib import Path

from faceparity.errors import DISK_FULL, FaceparityError
from faceparity.files import ERROR_FILE

FULL_BELOW = 2**20
"""With fewer bytes free, a job may have had no room for its message."""

_held_locks: list[object] = []


def begin(results: Path) -> None:
    """Take the results folder for this process.

    The system drops this lock when its holder dies, so unlike Snakemake's it is never stale.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(results / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FaceparityError(f"Another run is using {results}. Wait for it, or stop it.") from None
    _held_locks.append(lock)
    (results / ERROR_FILE).unlink(missing_ok=True)


def repeat_error(results: Path) -> None:
    """Raise a failed job's message again, so that it is the last thing on the screen."""
    message = results / ERROR_FILE
    if message.exists() and (text := message.read_text(encoding="utf-8")):
        raise FaceparityError(text)
    if shutil.disk_usage(results).free < FULL_BELOW:
        raise FaceparityError(DISK_FULL)
