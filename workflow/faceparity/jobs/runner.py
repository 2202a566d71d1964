"""Running: one job, which needs no Snakemake, and the jobs that end a run."""

import inspect
import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from pydantic import TypeAdapter, ValidationError, validate_call
from pydantic_core import to_json

from faceparity.errors import EXIT_STATUS, FaceparityError, printable, refusals_explained
from faceparity.files import as_private_as, copy, link, remove_partial
from faceparity.jobs import records
from faceparity.jobs.records import (
    ERROR,
    FORCED,
    PublicFiles,
    Record,
    contents,
    record_path,
    spare_path,
)
from faceparity.jobs.stages import stage_entry
from faceparity.runtime import NOTICE, has_gpu_driver, wipe_bar

Files = dict[str, Path | list[Path]]
VERDICT = "verdict.json"
"""Where the `report` job leaves its `Ending`."""


@dataclass(frozen=True)
class Job:
    """A rule's named files and params, for one set of wildcards.

    Its function takes those that it names, and `threads`, or the whole as `job`.
    """

    stage: str
    inputs: Files = field(default_factory=dict)
    outputs: Files = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The params that decide its numbers."""
    untracked: dict[str, Any] = field(default_factory=dict)
    """The other params, such as the device."""
    threads: int = 1
    label: str = ""
    code: dict[str, str] = field(default_factory=dict)
    kept: bool = False
    """Whether a result that earlier code made will do."""
    results: Path = Path("results")
    log: Path | None = None
    is_worker: bool = False
    """Whether it is one of the processes of another job, which keeps the records."""

    def input(self, name: str) -> Any:
        """The file or the list of files of that name, or None if it has none."""
        return self.inputs.get(name) or None

    @property
    def input_files(self) -> list[Path]:
        return _flattened(self.inputs)

    @property
    def output_files(self) -> list[Path]:
        return _flattened(self.outputs)

    @property
    def result(self) -> Path:
        """The output whose record stands for the job."""
        return self.output_files[0]

    @property
    def benchmark(self) -> Path:
        """Where Snakemake notes its time and memory, if its rule asks for that."""
        name = self.log.relative_to(self.results / "logs") if self.log else Path(self.stage)
        return self.results / "benchmarks" / name.with_suffix(".tsv")

    def record_results(self, code: dict[str, str], seconds: float | None) -> None:
        """Write the record of each finished output, that of the `result` last."""
        inputs = contents(self.input_files, self.results)
        written = [f for f in (*self.output_files, self.benchmark) if self.results in f.parents]
        outputs = [file.relative_to(self.results).as_posix() for file in written]
        for file in reversed(_recorded_outputs(self)):
            if _keeps_spares(self):
                remove_partial(spare_path(file))
                link(file, spare_path(file))
            content = records.checksum(file)
            record = Record(self.stage, self.settings, code, inputs, outputs, content, seconds)
            records.write_record(file, record)

    def is_forced(self) -> bool:
        forced = self.results / FORCED
        names = json.loads(forced.read_bytes()) if forced.exists() else []
        return any(str(name) in names for name in (self.stage, *self.output_files))

    def start_workers(self, processes: int) -> None:
        """Run the job's function in several processes, under torchrun."""
        worker = replace(self, threads=max(1, self.threads // processes), is_worker=True)
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            file.write(to_json(worker))
            file.flush()
            torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            command = [f"--nproc-per-node={processes}", "-m", "faceparity", "job", file.name]
            if subprocess.run([sys.executable, *torchrun, *command], check=False).returncode:
                is_refused = (self.results / ERROR).exists()
                error = FaceparityError if is_refused else RuntimeError
                raise error("A training process failed, for the reason printed above.")


def _flattened(files: Files) -> list[Path]:
    return [path for one in files.values() for path in (one if isinstance(one, list) else [one])]


def read_job(description: str | bytes) -> Job:
    try:
        return TypeAdapter(Job).validate_json(description)
    except ValidationError as error:
        raise FaceparityError(f"That does not describe a job: {error}") from error


def run_job(job: Job) -> None:
    where = f"{job.stage} {job.label}".strip()
    try:
        with refusals_explained(), _as_private_as_its_inputs(job):
            _start_logging(job, where)
            if job.is_worker or not job.outputs:
                _call(job)
            elif not _bring_back(job):
                _call_and_record(job)
    except Exception as error:
        wipe_bar()
        logging.info("Failed", exc_info=True)
        if not isinstance(error, FaceparityError):
            raise
        lines = [printable(str(line)) for line in (f"{where}: {error.args[0]}", *error.args[1:])]
        with suppress(OSError):  # the disk may be what failed
            (job.results / ERROR).write_text("\n".join(lines), "utf-8", "backslashreplace")
        raise FaceparityError(*lines) from error


def _as_private_as_its_inputs(job: Job) -> AbstractContextManager[None]:
    """Each result hands its readers on to the next, so only the first jobs look at photographs."""
    if job.is_worker or not job.outputs:
        return nullcontext()
    sources = [record_path(file) if file.is_dir() else file for file in job.input_files]
    if job.stage in ("unpack", "list_pictures"):
        sources += map(Path, [job.untracked["root"], *job.untracked.get("tables", {}).values()])
    made = [*job.output_files, *map(record_path, job.output_files), *filter(None, [job.log])]
    return as_private_as(sources, made)


def _keeps_spares(job: Job) -> bool:
    """A training keeps more: a version for each setting that was tried."""
    return stage_entry(job.stage).costly and job.stage != "train"


def _bring_back(job: Job) -> bool:
    """Restore the outputs from their spares, if the job has done this very work before."""
    if not _keeps_spares(job) or job.is_forced():
        return False
    record = records.read_record(job.result)
    is_same = record.settings == job.settings and (job.kept or record.code == job.code)
    if not is_same or record.inputs != contents(job.input_files, job.results):
        return False
    for file in job.output_files:
        spare = spare_path(file)
        if not spare.exists() or records.checksum(spare) != records.read_record(file).content:
            return False
    for file in job.output_files:
        link(spare_path(file), file)
    logging.info("Nothing that it depends on has changed, so its last result stands.")
    return True


def _recorded_outputs(job: Job) -> list[Path]:
    cache = job.results / records.CACHE
    return [file for file in job.output_files if file == job.result or file.is_relative_to(cache)]


def _call_and_record(job: Job) -> None:
    for name in contents(job.input_files, job.results):
        records.verify(job.results / name)
    for file in job.output_files:
        remove_partial(file)
    for file in _recorded_outputs(job):
        records.write_record(file, Record())
    started = time.monotonic()
    code = _call(job) or job.code
    job.record_results(code, time.monotonic() - started)


def _call(job: Job) -> dict[str, str] | None:
    """A function whose result is earlier work returns the `code` that did it."""
    module = import_module(f"faceparity.jobs.{stage_entry(job.stage).module}")
    function = getattr(module, job.stage)
    files = {name: paths for name, paths in (job.inputs | job.outputs).items() if paths}
    offered = job.settings | job.untracked | files | {"threads": job.threads, "job": job}
    taken = inspect.signature(function).parameters
    with _gpus(job):
        return validate_call(function)(**{name: offered[name] for name in taken if name in offered})


def _gpus(job: Job) -> AbstractContextManager[object]:
    if job.is_worker or job.untracked.get("device", "cpu") == "cpu" or not has_gpu_driver():
        return nullcontext()
    from faceparity.faces.devices import own_gpus

    return own_gpus(job.untracked.get("gpus", 1))


class _Terminal(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        wipe_bar()
        super().emit(record)


def _start_logging(job: Job, where: str) -> None:
    terminal = _Terminal()
    terminal.setFormatter(logging.Formatter(f"{where.replace('%', '%%')}: %(message)s"))
    handlers: list[logging.Handler] = [terminal]
    if job.log:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        terminal.setLevel(NOTICE)
        handlers.append(logging.FileHandler(job.log, "a" if job.is_worker else "w", "utf-8"))
    logging.raiseExceptions = False  # a log on a full disk must not bury the message about it
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)


# The jobs of the targets, which need none of the library


@dataclass(frozen=True)
class Ending:
    """What a run says last of a study."""

    summary: list[str]
    verdict: list[str] = field(default_factory=list)
    fails_run: bool = False
    outcome: str = "fail"
    """Of a study that fails the run."""


def read_endings(verdicts: Sequence[Path]) -> list[Ending]:
    for verdict in verdicts:
        records.verify(verdict)
    return [Ending(**json.loads(path.read_bytes())) for path in verdicts]


def publish(
    *, sources: list[Path], files: list[Path], outdated: Sequence[Path] = (), job: Job
) -> None:
    """The sources are one file for each of the files, or a folder with files of their names."""
    public = PublicFiles(job.results)
    public.remove(outdated)
    if sources[0].is_dir():
        offered = {file.name: file for file in sources[0].rglob("*")}
        sources = [offered[file.name] for file in files]
    public.note(dict(zip(files, sources, strict=True)))
    for source, file in zip(sources, files, strict=True):
        copy(source, file)


def conclude(
    *,
    verdicts: Sequence[Path] = (),
    pages: Sequence[Path] = (),
    is_demo: bool = False,
    enforces: bool = False,
) -> None:
    """The verdicts come last. The workflow's hook calls `enforce`, unless this job `enforces`."""
    endings = read_endings(verdicts)
    lines = [line for ending in endings for line in ending.summary]
    lines += [f"Open {page}" for page in pages]
    if is_demo:
        lines.append("Those faces are drawn. For a result on real ones, run: faceparity run lfw")
    lines += [line for ending in endings if not ending.fails_run for line in ending.verdict]
    print(*map(printable, lines), sep="\n", flush=True)
    if enforces:
        enforce(verdicts)


def enforce(verdicts: Sequence[Path]) -> None:
    """Exit as an audit does if a study with `enforce` has no pass. A fail outranks undecided."""
    if refused := [ending for ending in read_endings(verdicts) if ending.fails_run]:
        lines = [printable(line) for ending in refused for line in ending.verdict]
        print("`enforce` is set, and the outcome is no pass.", *lines, sep="\n", file=sys.stderr)
        sys.exit(min(EXIT_STATUS[ending.outcome] for ending in refused))
