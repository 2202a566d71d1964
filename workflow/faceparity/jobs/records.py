"""The record of what made a result: a hidden JSON file beside it."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from faceparity.errors import FaceparityError
from faceparity.files import atomic, sha256

OLD_KEY = re.compile(r"-[0-9a-f]{24}(?=\.|$)")
"""What ends the name of a result of version 1."""


@dataclass(frozen=True)
class Record:
    """Without a stage, it marks a job that has started and not finished."""

    stage: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    code: str = ""
    inputs: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    """For a result whose format has none of its own."""
    old_root: str | None = None
    """For a table adopted from version 1, which stored whole paths: a pattern of their start."""


def record_path(result: Path) -> Path:
    return result.with_name(f".{result.name}.json")


def read_record(result: Path) -> Record:
    try:
        return Record(**json.loads(record_path(result).read_bytes()))
    except (OSError, ValueError, TypeError):
        return Record()


def write_record(result: Path, record: Record) -> None:
    with atomic(record_path(result)) as scratch:
        scratch.write_text(json.dumps(asdict(record)), encoding="utf-8")


def records_behind(results: Iterable[Path], *, through_trainings: bool) -> dict[Path, Record]:
    """The records of these results, and of those that they were made from."""
    found, pending = {}, list(results)
    while pending:
        result = pending.pop()
        if result not in found and (record := read_record(result)).stage:
            found[result] = record
            if through_trainings or record.stage != "train":
                pending += map(Path, record.inputs)
    return found


def recorded_results(cache: Path) -> Iterator[Path]:
    """Every result with a record. Folders of images are not entered."""
    for parent, folders, files in os.walk(cache):
        names = {name[1:-5] for name in files if name.startswith(".") and name.endswith(".json")}
        is_old = Path(parent) in (cache / "draw", cache / "unpack")
        folders[:] = [f for f in folders if f not in names and not (is_old and OLD_KEY.search(f))]
        yield from (Path(parent, name) for name in sorted(names))


def checksums_of(result: Path) -> dict[str, str]:
    """The sha256 of a file, or of each file in a folder."""
    files = [path for path in result.rglob("*") if path.is_file()] if result.is_dir() else [result]
    return {path.relative_to(result).as_posix(): sha256(path) for path in files}


def verify(result: Path) -> None:
    for name, expected in read_record(result).checksums.items():
        file = result / name
        if not file.is_file() or sha256(file) != expected:
            raise FaceparityError(
                f"The cached result {result} is damaged ({file.name} has changed). Delete it and "
                "run again."
            )
