"""One job at a time on each GPU, across all the runs on a machine."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

from faceparity.errors import FaceparityError
from faceparity.progress import NOTICE
from faceparity.training.processes import is_worker

SECONDS_BETWEEN_TRIES = 0.5
VISIBLE = "CUDA_VISIBLE_DEVICES"

log = logging.getLogger(__name__)


def _open_shared(path: Path) -> int:
    """Open a lock file that any user may have made. It is never changed or removed.

    filelock will not do: it refuses a file that another user owns. Nor may O_CREAT be used, which
    Linux can refuse for another user's file in a sticky folder.
    """
    try:
        if not path.exists():
            # Linked into place, so that nobody meets it with the mode that the umask gave it.
            with tempfile.NamedTemporaryFile(dir=path.parent) as new, suppress(FileExistsError):
                os.fchmod(new.fileno(), 0o666)
                os.link(new.name, path)
        # Reading is enough for a lock, except on NFS.
        access = os.O_RDWR if os.access(path, os.W_OK, effective_ids=True) else os.O_RDONLY
        return os.open(path, access | os.O_NOFOLLOW)
    except OSError as error:
        raise FaceparityError(
            f"The GPU lock {path} cannot be opened: {error.strerror}. Have its owner remove it, "
            "or set TMPDIR to another folder."
        ) from error


@contextmanager
def take_gpus(gpus: Sequence[str], count: int, folder: Path) -> Iterator[list[int]]:
    """Wait until `count` of these GPUs are free, and yield their places.

    It takes all or none, so two jobs cannot block each other. A lock ends with its process.
    """
    import fcntl  # Windows lacks it, and runs on the CPU must import this module

    files = [folder / f"faceparity-gpu-{gpu}.lock" for gpu in gpus]
    has_waited = False
    while True:
        with ExitStack() as held:
            taken: list[int] = []
            for place, file in enumerate(files):
                descriptor = _open_shared(file)
                held.callback(os.close, descriptor)
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    taken.append(place)
                if len(taken) == count:
                    yield taken
                    return
        if not has_waited:
            log.log(NOTICE, "Waiting for a free GPU")
        has_waited = True
        time.sleep(SECONDS_BETWEEN_TRIES)


@contextmanager
def own_gpus(count: int) -> Iterator[None]:
    """Make one free GPU torch's current one, or several the only ones that the processes which
    this one starts can see. Those take none themselves."""
    if not torch.cuda.is_available() or (count > 1 and is_worker()):
        yield
        return
    # Numbers will not do: a cluster shows each job its own GPU as number 0.
    gpus = [str(torch.cuda.get_device_properties(n).uuid) for n in range(torch.cuda.device_count())]
    if count > len(gpus):
        raise FaceparityError(f"`processes` is {count}, but there are {len(gpus)} GPUs. Lower it.")
    with take_gpus(gpus, count, Path(tempfile.gettempdir())) as places:
        if count == 1:
            torch.cuda.set_device(places[0])
        else:
            visible = os.environ.get(VISIBLE, ",".join(map(str, range(len(gpus))))).split(",")
            os.environ[VISIBLE] = ",".join(visible[place] for place in places)
        try:
            yield
        finally:
            torch.cuda.empty_cache()
