"""What is known of each file in the results: its record, its spare, and whether a run wrote it.

Snakemake deletes a job's outputs before it runs the job. So whatever took long to compute has a
second name, by a hard link, from which the job can bring it back.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from faceparity.errors import FaceparityError
from faceparity.files import PARTIAL, atomic, move_aside, remove_partial, sha256
from faceparity.report.out_folder import VERDICTS

CACHE = "cache"
FORCED = ".forced"
"""In the results folder: the stages and files that this run was told to make again."""
ERROR = ".error"
"""In the results folder: a failed job's message, for the run to end on."""
VERSIONS = "versions"
TIMESTAMP = ".snakemake_timestamp"
"""Snakemake takes a folder's time from this file in it."""
UNVERIFIED = ("draw", "unpack", "pack")
"""The stages that write images, which are too many to read again for each job."""

LEDGER = ".written"
"""In the results folder: a line for each file, with its name below that folder and its checksum."""


@dataclass(frozen=True)
class Record:
    """What made a result. Without a stage, it marks a job that has started and not finished.

    Files are named by their path below the results folder.
    """

    stage: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    """The digest of each source file, and the version of each library."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The `content` of each result that it was made from."""
    outputs: list[str] = field(default_factory=list)
    """All that the job wrote."""
    content: str = ""
    seconds: float | None = None


def record_path(result: Path) -> Path:
    return result.with_name(f".{result.name}.json")


def spare_path(result: Path) -> Path:
    return result.with_name(f".{result.name}.spare")


def unfinished_path(result: Path) -> Path:
    """The folder in which a job keeps the finished parts of a result, until it has them all."""
    return result.with_name(f".{result.name}.unfinished")


def read_record(result: Path) -> Record:
    try:
        return Record(**json.loads(record_path(result).read_bytes()))
    except (OSError, ValueError, TypeError):
        return Record()


def write_json(path: Path, value: Any) -> None:
    remove_partial(path)
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value), encoding="utf-8")


def write_record(result: Path, record: Record) -> None:
    write_json(record_path(result), asdict(record))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def checksum(result: Path) -> str:
    """A digest of the content of a file, or of all the files in a folder."""
    if not result.is_dir():
        return sha256(result)[:16]
    files = sorted(path for path in result.rglob("*") if path.is_file() and path.name != TIMESTAMP)
    return digest({path.relative_to(result).as_posix(): sha256(path) for path in files})


def contents(files: Iterable[Path], results: Path) -> dict[str, str]:
    """What their own records say is in those of these files that the workflow makes."""
    named = {}
    for file in files:
        if file.is_relative_to(results / CACHE) and not file.parent.name.startswith("."):
            named[file.relative_to(results).as_posix()] = read_record(file).content
    return named


def verify(result: Path) -> None:
    """Refuse a result that has changed since its job. Parquet checks itself as it is read."""
    record = read_record(result)
    if not record.stage or record.stage in UNVERIFIED or result.suffix == ".parquet":
        return
    if checksum(result) != record.content:
        raise FaceparityError(f"The cached result {result} is damaged. Delete it and run again.")


def recorded_results(folder: Path) -> Iterator[Path]:
    """Every result below a folder that has a record. Results that are folders are not entered."""
    for parent, folders, files in os.walk(folder):
        whole = [name for name in files if not name.startswith(PARTIAL)]
        names = {name[1:-5] for name in whole if name.startswith(".") and name.endswith(".json")}
        folders[:] = [name for name in folders if name not in names]
        yield from (Path(parent, name) for name in sorted(names))


def records_behind(names: Iterable[str], results: Path) -> dict[str, Record]:
    """The records of these results, and of those they were made from as far back as a training."""
    records, pending = {}, list(names)
    while pending:
        name = pending.pop()
        if name in records:
            continue
        records[name] = read_record(results / name)
        if records[name].stage != "train":
            pending += records[name].inputs
    return {name: record for name, record in records.items() if record.stage}


class TrainingVersion:
    """A training's files for one set of settings and data. Its outputs are links to these."""

    def __init__(self, training_folder: Path, version: str) -> None:
        self.folder = training_folder / VERSIONS / version
        self.weights = self.folder / "weights.safetensors"
        self.history = self.folder / "history.parquet"
        self.checkpoint = self.folder / "checkpoint.resume"
        self.scratch = self.folder / "samples.npy"
        self.finished = self.folder / "finished"
        """Holds the `code` of the job that finished the training."""

    def finish(self, code: dict[str, str]) -> None:
        write_json(self.finished, code)
        for file in (self.weights, self.history, self.checkpoint, self.scratch):
            remove_partial(file)
        self.checkpoint.unlink(missing_ok=True)
        self.scratch.unlink(missing_ok=True)

    @property
    def code(self) -> dict[str, str]:
        return json.loads(self.finished.read_bytes())


class PublicFiles:
    def __init__(self, results: Path) -> None:
        self.results, self.ledger = results, results / LEDGER
        self.lines = set(self.ledger.read_text().splitlines()) if self.ledger.exists() else set()

    def _line(self, file: Path, content: Path) -> str:
        return f"{file.relative_to(self.results).as_posix()} {checksum(content)}"

    def note(self, contents: Mapping[Path, Path]) -> None:
        """Takes each file with one that has its content, so that it is noted before it appears."""
        lines = {self._line(file, content) for file, content in contents.items()}
        self.results.mkdir(parents=True, exist_ok=True)
        with self.ledger.open("a") as ledger:
            ledger.write("".join(f"{line}\n" for line in sorted(lines - self.lines)))

    def is_ours(self, file: Path) -> bool:
        return file.is_file() and self._line(file, file) in self.lines

    def remove(self, files: Iterable[Path]) -> None:
        for file in filter(self.is_ours, files):
            file.unlink()

    def withdraw_verdicts(self, studies: Iterable[str]) -> None:
        self.remove(self.results / study / name for study in studies for name in VERDICTS)

    def judged_studies(self) -> list[str]:
        """Those that have been checked against a limit."""
        return sorted({line.partition("/")[0] for line in self.lines if "/checks.csv " in line})

    def make_room(self, outputs: Iterable[Path]) -> None:
        """Snakemake deletes a job's outputs, so any other file of such a name gets a new one."""
        for file in outputs:
            is_public = not file.is_relative_to(self.results / CACHE)
            if is_public and file.exists() and not self.is_ours(file):
                move_aside(file)


def refuse_to_replace(inputs: Collection[Path], outputs: Iterable[Path]) -> None:
    """The `inputs` are resolved paths."""
    for output in outputs:
        if holds_any(output, inputs):
            raise FaceparityError(
                f"The run would replace {output}, which the config takes as input. Move the input "
                "out of the results folder, and correct its path."
            )


def holds_any(path: Path, inputs: Collection[Path]) -> bool:
    return any(file.is_relative_to(path.resolve()) for file in inputs)
