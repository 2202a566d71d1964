"""Decide from a result's record whether it must be made again, and say why if that is costly.

Snakemake's own triggers miss a changed setting once `.snakemake/` is deleted or under
`--rerun-triggers mtime`, and never see the library's code. So each rule also takes a clock file,
which is newer than every result, and is ancient for a job whose record matches.
"""

import json
import os
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from faceparity.files import RESULTS_MARKER
from faceparity.jobs.code import stage_digest
from faceparity.jobs.project import Project
from faceparity.jobs.records import Record, read_record, recorded_results, records_behind

CLOCK = ".clock"
COSTLY = ("detect", "pack", "train", "embed", "learn", "decode")


class Reruns:
    def __init__(self, project: Project, say: Callable[[str], None]) -> None:
        self.project, self.say = project, say
        self.clock = project.cache / CLOCK

    def set_clock(self) -> None:
        # With new content each time: Snakemake ignores a newer file that has its old checksum.
        self.clock.parent.mkdir(parents=True, exist_ok=True)
        self.clock.write_text(str(time.time_ns()))
        (self.project.results / RESULTS_MARKER).touch()

    @cached_property
    def _kept(self) -> set[Path]:
        """The results of the stages in `keep`, and those that they were made from."""
        keep = self.project.config.keep
        results = recorded_results(self.project.cache) if keep else ()
        kept = [path for path in results if read_record(path).stage in keep]
        return set(records_behind(kept, through_trainings=False))

    def _has_old_code(self, result: Path, record: Record) -> bool:
        if record.code == stage_digest(record.stage, record.settings):
            return False
        if record.stage == "train":
            self.say("Keeping weights that earlier code trained. `-R train` trains them again.")
        elif result in self._kept:
            self.say("Keeping results that earlier code made, as `keep` asks.")
        return record.stage != "train" and result not in self._kept

    def is_current(self, stage: str, settings: Mapping[str, Any], result: Path, label: str) -> bool:
        record, settings = read_record(result), json.loads(json.dumps(settings))
        matches = (record.stage, record.settings) == (stage, settings)
        is_current = matches and not self._has_old_code(result, record)
        if stage in COSTLY and record.stage and (why := self._why(result, record, settings)):
            self.say(f"{stage} is out of date ({label}): {why}.")
        if not is_current and result.exists():
            self._put_before_clock(result)
        return is_current

    def _put_before_clock(self, result: Path) -> None:
        """A result can be as new as the clock, or come from a machine whose time is ahead."""
        now = self.clock.stat().st_mtime
        for path in (result, result / ".snakemake_timestamp"):
            if path.exists() and path.stat().st_mtime >= now:
                os.utime(path, (now - 1, now - 1))

    def _why(self, result: Path, record: Record, settings: Mapping[str, Any]) -> str:
        if record.settings != settings:
            before, now = (s.get("fingerprints", {}) for s in (record.settings, settings))
            changed = [name for name in now if before.get(name) != now[name]]
            return f"its {' and '.join(changed) or 'settings'} changed"
        behind = records_behind([result], through_trainings=False)
        if any(self._has_old_code(*found) for found in behind.items()):
            return (
                f"its code or code upstream changed; `keep: [{record.stage}]` reuses the last "
                "result"
            )
        return ""
