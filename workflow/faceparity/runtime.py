"""The running process: its threads, its progress lines and its plug-ins."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from faceparity.errors import FaceparityError, printable

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def prepare_process() -> None:
    """Settings of the whole process, to be made before any numerical library is imported."""
    # `in_order` says why. Only training asks for more, by its own settings.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    collect_garbage_seldom()
    logging.setLogRecordFactory(_PrintableRecord)
    # glibc hands each large array back to the kernel when it is freed, and then pays for its pages
    # again, which slows detection by half.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**28)
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_ARENA_MAX, 1)  # or each thread would keep that much for itself


class _PrintableRecord(logging.LogRecord):
    def getMessage(self) -> str:
        return printable(super().getMessage())


def collect_garbage_seldom() -> None:
    """Importing torch or Snakemake makes a great many lasting objects. Searching them for garbage,
    on the way and at exit, can take longer than a job."""
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    # Triton, which torchvision imports, prints a list of the objects that were not collected.
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def quick_exit() -> Iterator[None]:
    """If the block succeeds, the process ends after its exit handlers, and does not take its
    modules apart. After a training that would take over a second."""
    succeeded = False

    @atexit.register
    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            os._exit(0)

    yield
    succeeded = True


def has_gpu_driver() -> bool:
    """Whether a GPU is possible here. Asking torch would add two seconds to a job."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


Piece = TypeVar("Piece")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], threads: int
) -> Iterator[Result]:
    """Like `map`, on threads that each take a whole piece. It holds no more pieces than threads.

    A library that splits one sum between its threads rounds it differently for each number of them.
    So libraries keep to one thread here, and results do not depend on the cores.
    """
    if threads == 1:
        yield from map(work, pieces)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) == threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


NOTICE = 25
"""The log level from which a line also reaches the terminal."""
FIRST_WAIT, LONGEST_WAIT = 30, 900
"""Seconds between lines. The wait grows, so that a long job does not fill the screen."""
log = logging.getLogger(__name__)


def is_on_terminal() -> bool:
    return os.isatty(2) and os.environ.get("TERM") != "dumb"


def wipe_bar() -> None:
    """Make way for a job's line where its run draws a bar."""
    if is_on_terminal():
        os.write(2, b"\r\x1b[K")


class Progress:
    """Progress as whole log lines, which stay readable when jobs run side by side."""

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
            from tqdm import tqdm

            shape: dict[str, Any] = {"ncols": 0, "unit": f" {self.unit}", "rate": self.rate}
            line = tqdm.format_meter(self.done, self.total, now - self.started, **shape)
            log.log(NOTICE if due else logging.INFO, "%s %s", line.strip(), detail)


def no_module(name: str) -> FaceparityError:
    return FaceparityError(f"There is no module {name}. Install it, or put it in this folder.")


def load_plugin(name: str) -> Any:
    """A reader, embedder or method that is named as `module:attribute`."""
    module, _, attribute = name.partition(":")
    if "" not in sys.path:
        sys.path.append("")  # a user's own code may lie in the working folder
    try:
        plugin = getattr(import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # it is there, and lacks an import
            raise
        raise no_module(module) from error
    if plugin is None:
        raise FaceparityError(f"The module {module} has no {attribute}. Correct the name.")
    return plugin


def likely_gpus() -> int:
    """A guess that needs no torch. The jobs themselves find and lock the real ones."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(gpu not in ("", "-1") for gpu in visible.split(",")))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
