"""Run planned jobs without Snakemake, in workers that import each library only once."""

import gc
import logging
import multiprocessing
import os
import threading
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache

from faceparity.cli.stage import run_job
from faceparity.config.planning.graph import File, Step, upstream_of
from faceparity.errors import FaceparityError
from faceparity.progress import NOTICE
from faceparity.store.job import Job


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _show_only_progress() -> None:
    """Warnings are kept in the results, and are listed from there."""
    logging.basicConfig(level=NOTICE, format="%(message)s")
    logging.root.addFilter(lambda record: record.levelno == NOTICE)


def _start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    _show_only_progress()


def _run(stage: str, job: Job) -> None:
    import pyarrow  # only after the process has been given its number of threads

    run_job(stage, job)
    # The next job in this process should not start on top of this one's memory.
    gc.collect()
    pyarrow.default_memory_pool().release_unused()


def build(files: Iterable[File], workers: int, device: str = "auto") -> None:
    """Run every job behind these files that is not done. One worker is this process itself."""
    steps = upstream_of(files, only_missing=True)
    needs = {step: {f.step for given in step.inputs.values() for f in given} for step in steps}

    @cache
    def chain_after(step: Step) -> int:
        return max((1 + chain_after(later) for later in steps if step in needs[later]), default=0)

    def job_of(step: Step) -> Job:
        threads = workers if step.stage == "cluster" else 1  # most of the others wait for it
        return Job.from_json(step.as_json(), device=device, threads=threads)

    waiting = sorted(steps, key=lambda step: (-chain_after(step), step.stage, step.name))
    gc.freeze()  # so that the search after each job skips the libraries that are loaded by now
    if workers == 1:
        _show_only_progress()
        for step in waiting:
            _run(step.stage, job_of(step))
        return
    running: dict[Future[None], Step] = {}
    with ProcessPoolExecutor(workers, initializer=_start_worker) as pool:
        while waiting or running:
            unfinished = {*waiting, *running.values()}
            for step in [s for s in waiting if not needs[s] & unfinished][: workers - len(running)]:
                waiting.remove(step)
                running[pool.submit(_run, step.stage, job_of(step))] = step
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                if isinstance(finished.exception(), BrokenProcessPool):
                    raise FaceparityError("A job was killed, probably for lack of memory.")
                finished.result()
                del running[finished]
