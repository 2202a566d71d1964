"""Progress as whole log lines, which stay readable when jobs run side by side."""

import logging
import time

from tqdm import tqdm

NOTICE = 25
"""The log level from which a line also reaches the terminal."""
FIRST_WAIT, LONGEST_WAIT = 30, 900
"""Seconds between lines. The wait grows, so that a long job does not fill the screen."""
log = logging.getLogger(__name__)


class Progress:
    _first_started = _last_line = 0.0
    """Of the whole process, whose folds each have a `Progress` of their own."""

    def __init__(self, total: int, unit: str, done: int = 0) -> None:
        self.total, self.unit, self.done, self.initial = total, unit, done, done
        self.started = time.monotonic()
        if not Progress._first_started:
            Progress._first_started = Progress._last_line = self.started

    @property
    def rate(self) -> float:
        return (self.done - self.initial) / (time.monotonic() - self.started)

    def advance(self, count: int = 1, detail: str = "") -> None:
        self.done += count
        now = time.monotonic()
        wait = min(max(FIRST_WAIT, self._last_line - self._first_started), LONGEST_WAIT)
        due = now - self._last_line >= wait
        if due:
            Progress._last_line = now
        if due or self.done == self.total:
            line = tqdm.format_meter(
                self.done,
                self.total,
                now - self.started,
                ncols=0,
                unit=f" {self.unit}",
                rate=self.rate,
            )
            log.log(NOTICE if due else logging.INFO, "%s %s", line.strip(), detail)
