"""Decide from the records whether a job must run again, and say why if it is costly.

Snakemake's own triggers miss a changed setting once `.snakemake/` is deleted, never see the
library's code, and trust the order of file times. So each rule also takes a clock file, which is
newer than every result, and is ancient for a job whose record matches.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from faceparity.files import RESULTS_MARKER
from faceparity.jobs import records
from faceparity.jobs.records import CACHE, TIMESTAMP, Record, contents, records_behind
from faceparity.jobs.runner import Job
from faceparity.jobs.stages import code_of, known_digests, stage_entry

CLOCK, DIGESTS = ".clock", ".digests"
RECORDED = (CACHE, "pairs", "models")
"""The folders that hold records."""
NAMED_AT_MOST = 3
COARSEST_TICK = 2 * 10**9
"""In nanoseconds: some file systems cannot tell times apart that are closer."""


class Reruns:
    """The records in a results folder, as they were when a run started."""

    def __init__(self, results: Path, keep: Collection[str], say: Callable[[str], None]) -> None:
        self.results, self.say = results, say
        with suppress(OSError, ValueError):
            known_digests.update(json.loads((results / CACHE / DIGESTS).read_bytes()))
        paths = [path for name in RECORDED for path in records.recorded_results(results / name)]
        self.records = {self._name(path): records.read_record(path) for path in paths}
        kept = [name for name, record in self.records.items() if record.stage in keep]
        self.kept = set(records_behind(kept, results))
        """The results of the stages in `keep`, and those that they were made from."""
        self._causes: dict[str, tuple[str, bool]] = {}
        """By result: what has changed, and whether that is code."""
        self._unexplained: dict[str, Collection[str]] = {}
        """Each costly result that is wanted, with itself and all that it was made from."""

    def _name(self, result: Path) -> str:
        return result.relative_to(self.results).as_posix()

    def is_kept(self, job: Job) -> bool:
        return bool(job.outputs) and self._name(job.result) in self.kept

    def set_times(self) -> None:
        """Put the files' times in the order that their records give, and the clock after them all.

        A copied folder has its times in any order, or from a machine whose clock is ahead.
        """
        now, latest = time.time_ns(), dict[str, int]()

        def settle(name: str) -> int:
            if name not in latest:
                latest[name] = 0
                record = self.records.get(name, Record())
                earliest = max(map(settle, record.inputs), default=0)
                if self._changed_inputs(record.inputs, record) and record.stage != "train":
                    earliest = 0
                files = [self.results / output for output in record.outputs]
                latest[name] = _set_between(files, earliest, now)
            return latest[name]

        for name in self.records:
            settle(name)
        clock = self.results / CACHE / CLOCK
        clock.parent.mkdir(parents=True, exist_ok=True)
        # With new content each time: Snakemake ignores a newer file that has its old checksum.
        clock.write_text(str(now))
        os.utime(clock, ns=(now + 10**6, now + 10**6))
        (self.results / RESULTS_MARKER).touch()

    def is_current(self, job: Job) -> bool:
        """Whether its result was made from today's settings, inputs and code."""
        name = self._name(job.result)
        record = self.records.get(name, Record())
        if record.stage != job.stage:
            return False
        if stage_entry(job.stage).costly and name not in self._unexplained:
            self._unexplained[name] = records_behind([name], self.results).keys()
        if cause := self._cause(job, record):
            self._causes[name] = cause
        self._explain()
        return cause is None

    def _cause(self, job: Job, record: Record) -> tuple[str, bool] | None:
        label = job.label.rstrip("0123456789").rstrip("/") if "shard" in job.settings else job.label
        if settings := list(_differences(record.settings, job.settings)):
            named = _listing(name for name in settings if name != "version")
            return f"{named} changed for {job.stage} {label}", False
        old_code = list(_differences(record.code, job.code))
        if job.stage == "train":  # its settings hold its data's digest
            if old_code:
                self.say("Keeping weights that earlier code trained. `-R train` trains them again.")
            return None
        if old_code and not self.is_kept(job):
            is_all_new = not record.code.keys() & job.code.keys()
            return f"{'the code' if is_all_new else _listing(old_code)} changed", True
        if inputs := self._changed_inputs(contents(job.input_files, self.results), record):
            return f"{_listing(inputs)} changed", False
        if old_code:
            self.say("Keeping results that earlier code made, as `keep` asks.")
        return None

    def _changed_inputs(self, names: Iterable[str], record: Record) -> list[str]:
        today = {name: self.records.get(name, Record()).content for name in names}
        return list(_differences(record.inputs, today))

    def _explain(self) -> None:
        """Snakemake asks about jobs in its own order, so a cause may come up before or after."""
        for name, behind in self._unexplained.items():
            causes = [self._causes[source] for source in behind if source in self._causes]
            if causes:
                stage, (cause, is_code) = self.records[name].stage, causes[0]
                remedy = f" `keep: [{stage}]` reuses the last result." if is_code else ""
                self.say(f"{stage} is out of date: {cause}.{remedy}")
                self._unexplained[name] = ()


def kept_stages(job: Job, keep: Collection[str]) -> list[str]:
    """The stages behind a job's inputs whose results earlier code made."""
    stages = set()
    for record in records_behind(contents(job.input_files, job.results), job.results).values():
        if keep or record.stage == "train":  # any other is today's, and digests take time
            today = code_of(record.stage, (record.settings.get("kind", ""),))
            if not today.items() <= record.code.items():
                stages.add(record.stage)
    return sorted(stages)


def _set_between(files: Iterable[Path], earliest: int, now: int) -> int:
    """Move any of the files' times that is outside the span into it, and return the last."""
    last = 0
    for file in files:
        timed = file / TIMESTAMP if (file / TIMESTAMP).exists() else file
        if timed.exists():
            modified = timed.stat().st_mtime_ns
            wanted = max(modified if modified <= now else now - COARSEST_TICK, earliest)
            if wanted != modified:
                os.utime(timed, ns=(wanted, wanted))
            last = max(last, wanted)
    return last


def _differences(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """The names, at any depth, whose values differ."""
    for name in after | before:
        old, new = before.get(name), after.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif old != new:
            yield name


def _listing(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - NAMED_AT_MOST
    shown = ", ".join(f"`{name}`" for name in distinct[:NAMED_AT_MOST])
    return f"{shown} and {more} more" if more > 0 else shown
