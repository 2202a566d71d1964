"""Settings of the whole process, to be made before any numerical library is imported."""

import atexit
import ctypes
import gc
import os
import platform
import sys

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def prepare_process() -> None:
    # faceparity.parallel says why. Only training asks for more, by its own settings.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    collect_garbage_seldom()
    # glibc hands each large array back to the kernel when it is freed, and then pays for its pages
    # again, which slows detection by half.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**28)
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_ARENA_MAX, 1)  # or each thread would keep that much for itself


def collect_garbage_seldom() -> None:
    """Importing torch or Snakemake makes a great many lasting objects. Searching them for garbage,
    on the way and at exit, can take longer than a job."""
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    # Triton, which torchvision imports, prints a list of the objects that were not collected.
    if "triton" not in sys.modules:
        gc.freeze()
