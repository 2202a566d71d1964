"""What a run shows of Snakemake's log: its plan, its progress and its errors."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from tqdm import tqdm

from faceparity.runtime import is_on_terminal

JOB_JSON = re.compile(r"<<< '\{.*\}'")
EVENTS = (
    *("workflow_started", "resources_info", "shellcmd"),
    *("job_info", "job_started", "job_finished", "group_info", "progress"),
)
CHATTER = re.compile(
    "Assuming unrestricted|Building DAG|Using shell|Conda environments: ignored|Select jobs"
    r"|Touching output|Complete log|Elapsed time|Job \d+ has been submitted|Cleaning up SLURM"
)
LINE_AT_LEAST_EVERY = 60
"""Seconds, if a job starts then. A long job reports its own progress."""


class Milestones(logging.Handler):
    """Snakemake calls no `onstart` in a module or a dry run, and no hook with nothing to do."""

    def __init__(self, planned: Callable[[], None], up_to_date: Callable[[], None]) -> None:
        super().__init__()
        self.planned, self.up_to_date, self.is_planned = planned, up_to_date, False

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stats") and not self.is_planned:  # a dry run shows them twice
            self.is_planned = True
            self.planned()
        elif record.msg == NOTHING_TO_BE_DONE_MSG:
            self.up_to_date()


class JobProgress:
    """One bar on a terminal, which names the running stages. In a log, a line now and then."""

    def __init__(self, total: int) -> None:
        self.total, self.started, self.last_line = total, 0, -float("inf")
        self.running: dict[int, str] = {}
        self.bar: tqdm[Any] | None = None

    def start(self, number: int, rule: str, label: str) -> str:
        """Returns the line to show, or ""."""
        self.running[number] = rule
        self.started += 1
        if is_on_terminal():
            self._draw()
            return ""
        is_next_tenth = 10 * self.started // self.total > 10 * (self.started - 1) // self.total
        if not is_next_tenth and time.monotonic() - self.last_line < LINE_AT_LEAST_EVERY:
            return ""
        self.last_line = time.monotonic()
        return f"Job {self.started} of {self.total}: {rule} {label}".strip()

    def finish(self, number: int) -> None:
        if self.running.pop(number, None) and self.bar is not None:
            self.bar.update()
            self._draw()
            if self.bar.n == self.total:
                self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _draw(self) -> None:
        if self.bar is None:
            shape = "{n} of {total} jobs |{bar:20}| {elapsed} {desc}"
            self.bar = tqdm(total=self.total, bar_format=shape, leave=False, file=sys.__stderr__)
            threading.Thread(target=self._tick, args=[self.bar], daemon=True).start()
        self.bar.set_description_str(", ".join(dict.fromkeys(self.running.values())))

    @staticmethod
    def _tick(bar: "tqdm[Any]") -> None:
        """Keeps its clock going, and draws it again after a job's own line."""
        while not bar.disable:
            bar.refresh()
            time.sleep(1)


class ShortLog(logging.Filter):
    """Snakemake's own `--quiet` would also hide the errors."""

    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__()
        self.no_work, self.progress = ["total", *targets], JobProgress(0)

    def filter(self, record: logging.LogRecord) -> bool:
        is_shown = self._shorten(record)
        if record.levelno >= logging.ERROR or str(record.msg).startswith("Terminating"):
            self.progress.close()
        elif is_shown and self.progress.bar is not None:
            self.progress.bar.clear()
        return is_shown

    def _shorten(self, record: logging.LogRecord) -> bool:
        event, fields = getattr(record, "event", None), record.__dict__
        if record.levelno > logging.INFO:
            # A command holds all of its job as JSON, which would bury the message.
            record.msg = JOB_JSON.sub("<<< …", str(record.msg))
            if fields.get("shellcmd"):
                fields["shellcmd"] = JOB_JSON.sub("<<< …", fields["shellcmd"])
            return True
        if "stats" in fields:
            jobs = {rule: n for rule, n in fields["stats"].items() if rule not in self.no_work}
            self.progress = JobProgress(sum(jobs.values()))
            listed = ", ".join(f"{rule} {n}" for rule, n in jobs.items())
            record.msg = f"Jobs to run: {listed}." if listed else "Nothing to be done."
            return True
        if event == "job_info" and fields["rule_name"] not in self.no_work:
            label = "/".join(dict(fields["wildcards"]).values())
            if line := self.progress.start(fields["jobid"], fields["rule_name"], label):
                print(line, file=sys.stderr, flush=True)
        elif event == "job_finished":
            self.progress.finish(fields["job_id"])
        return event not in EVENTS and not CHATTER.match(str(record.msg))


def shorten_log(targets: Sequence[str]) -> None:
    """Snakemake's log file stays whole. The `targets` are the rules that only print."""
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(ShortLog(targets))
