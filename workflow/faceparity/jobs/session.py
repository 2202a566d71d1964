"""One run of the workflow: its lock on the results, its short log, and its end after an error."""

import json
import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from faceparity.errors import DISK_FULL, FaceparityError
from faceparity.jobs.records import ERROR, FORCED

FULL_BELOW = 2**20
"""With fewer bytes free, a job may have had no room for its message."""
JOB_JSON = re.compile(r"<<< '\{.*\}'")
EVENTS = ("job_info", "job_started", "job_finished", "resources_info", "shellcmd", "group_info")
CHATTER = (
    "Building DAG",
    "Using shell",
    "Select jobs",
    "Conda environments: ignored",
    "Complete log",
    "Elapsed time",
    "Touching output",
)

_held_locks: list[object] = []


def lock(results: Path) -> None:
    """Take the results folder for this process.

    The system drops this lock when its holder dies, so unlike Snakemake's it is never stale.
    """
    from filelock import FileLock, Timeout

    folder_lock = FileLock(results / ".lock")
    try:
        folder_lock.acquire(timeout=0)
    except Timeout:
        raise FaceparityError(f"Another run is using {results}. Wait for it, or stop it.") from None
    _held_locks.append(folder_lock)
    (results / ERROR).unlink(missing_ok=True)


def note_forced(results: Path, names: Sequence[str]) -> None:
    """Tell the jobs, on any machine, which stages and files must not reuse their earlier work."""
    (results / FORCED).write_text(json.dumps(names), encoding="utf-8")


def repeat_error(results: Path) -> None:
    """Raise a failed job's message again, so that it is the last thing on the screen."""
    message = results / ERROR
    if message.exists() and (text := message.read_text(encoding="utf-8")):
        raise FaceparityError(text)
    if shutil.disk_usage(results).free < FULL_BELOW:
        raise FaceparityError(DISK_FULL)


class ShortLog(logging.Filter):
    """Snakemake's own `--quiet` would also hide the errors."""

    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__()
        self._no_work, self._tenths = ["total", *targets], 0

    def filter(self, record: logging.LogRecord) -> bool:
        event, fields = getattr(record, "event", None), record.__dict__
        if record.levelno > logging.INFO:
            # A command holds all of its job as JSON, which would bury the message.
            record.msg = JOB_JSON.sub("<<< …", str(record.msg))
            if fields.get("shellcmd"):
                fields["shellcmd"] = JOB_JSON.sub("<<< …", fields["shellcmd"])
            return True
        if event == "progress":
            before, self._tenths = self._tenths, 10 * fields["done"] // fields["total"]
            return before < self._tenths < 10 and fields["total"] >= 10
        if event == "run_info" and "stats" in fields:
            jobs = fields["stats"].items()
            listed = ", ".join(f"{rule} {n}" for rule, n in jobs if rule not in self._no_work)
            record.msg = f"Jobs to run: {listed}." if listed else "Nothing to be done."
            return True
        return event not in EVENTS and not str(record.msg).startswith(CHATTER)


def shorten_log(logger: logging.Logger, targets: Sequence[str]) -> None:
    """Snakemake's log file stays whole. The `targets` are the rules that only print."""
    for handler in logger.handlers:
        if isinstance(handler, logging.StreamHandler) and not isinstance(
            handler, logging.FileHandler
        ):
            handler.addFilter(ShortLog(targets))
