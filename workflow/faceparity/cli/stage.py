"""`faceparity stage NAME < JOB`: run one job, as a rule does. It needs no Snakemake."""

import argparse
import logging
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from itertools import chain
from pathlib import Path

from faceparity.cli.process import prepare_process
from faceparity.config.stages import STAGES, Stage
from faceparity.errors import FaceparityError, refusals_explained
from faceparity.progress import NOTICE
from faceparity.store.files import MISTAKE_FILE, RESULTS_MARKER
from faceparity.store.job import Job
from faceparity.store.seals import check_seal, seal, seal_of


def _cards(stage: Stage, job: Job) -> AbstractContextManager[object]:
    if job.device == "cpu" or not stage.gpu:
        return nullcontext()
    from faceparity.cli.gpu_locks import own_gpus

    return own_gpus(job.settings.get("processes", 1))


def run_job(name: str, job: Job) -> None:
    module, stage = import_module(f"faceparity.stages.{name}"), STAGES.get(name, Stage())
    for path in chain.from_iterable(job.inputs.values()):
        check_seal(path)
    sealed = list(job.outputs.values()) if stage.sealed else []
    for path in sealed:
        seal_of(path).unlink(missing_ok=True)
    with _cards(stage, job):
        module.run(job)
    for path in sealed:
        seal(path)


def run_stage(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="faceparity stage", description=__doc__)
    parser.add_argument("stage")
    parser.add_argument(
        "--results", type=Path, help="the results folder, for the workflow's own marks"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--job", type=Path, help="read the job from this file instead")
    given = parser.parse_args(arguments)
    prepare_process()
    job = Job.from_json(
        given.job.read_text("utf-8") if given.job else sys.stdin.read(),
        device=given.device,
        threads=given.threads,
    )
    where = f"{given.stage} {job.name.rpartition('-')[0]}"
    try:
        with refusals_explained():
            for path in job.outputs.values():
                path.parent.mkdir(parents=True, exist_ok=True)
            if given.results:
                (given.results / RESULTS_MARKER).touch()
            _start_logging(where, given.log)
            run_job(given.stage, job)
    except FaceparityError as error:
        logging.info("Failed", exc_info=True)
        if given.results:
            with suppress(OSError):  # the disk may be what failed
                (given.results / MISTAKE_FILE).write_text(f"{where}: {error}", encoding="utf-8")
        raise FaceparityError(f"{where}: {error}") from error
    except Exception:
        logging.info("Failed", exc_info=True)
        raise


def _start_logging(where: str, file: Path | None) -> None:
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter(f"{where}: %(message)s"))
    handlers: list[logging.Handler] = [terminal]
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        terminal.setLevel(NOTICE)
        handlers.append(logging.FileHandler(file, "w", encoding="utf-8"))
    logging.raiseExceptions = False  # a log on a full disk must not bury the message about it
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)
