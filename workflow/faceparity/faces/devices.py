"""The CPU or GPUs that a job runs on."""

import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, distributed

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.runtime import NOTICE

Precision = Literal["float32", "bfloat16"]
SECONDS_BETWEEN_TRIES = 0.5
VISIBLE = "CUDA_VISIBLE_DEVICES"

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)


def usable_gpus(wanted: str = "auto") -> list[int]:
    """The numbers of the GPUs that a `device` of auto, cpu or cuda may use.

    It warns of each that it passes over. For cuda, to have none is an error.
    """
    usable, reasons = [], []
    is_possible = wanted != "cpu" and torch.cuda.is_available()
    for number in range(torch.cuda.device_count() if is_possible else 0):
        major, minor = torch.cuda.get_device_capability(number)
        if _has_kernels(10 * major + minor):
            usable.append(number)
        else:
            reasons.append(
                f"GPU {number} ({torch.cuda.get_device_name(number)}) is not used: torch "
                f"{torch.__version__} has no kernels for its compute capability, {major}.{minor}, "
                f"only for {', '.join(torch.cuda.get_arch_list())}. Another build may have them."
            )
    if wanted == "cuda" and not usable:
        problem = "`device` is cuda, but torch finds no GPU to use. Set it to auto or cpu."
        raise FaceparityError(" ".join([problem, *reasons]))
    for reason in reasons:
        _warn_once(reason)
    return usable


def _has_kernels(capability: int) -> bool:
    """Machine code (sm) runs on later GPUs of its generation, and PTX (compute) on all later."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # a build for AMD's GPUs names them otherwise
        int(code) <= capability and (kind == "compute" or int(code) // 10 == capability // 10)
        for kind, code in built
    )


def choose_device(wanted: str) -> torch.device:
    """The device for a config's `device`."""
    usable = usable_gpus(wanted)
    if not usable:
        return torch.device("cpu")
    # TF32 keeps 10 bits of each number, which would make results depend on the GPU.
    torch.backends.cudnn.allow_tf32 = False
    # A job has taken its own GPU already; under torchrun, each process takes one of the job's.
    gpu = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    gpu = gpu if gpu in usable else usable[0]
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, so that a copy to a GPU is queued without waiting for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass
class Inference:
    """Where a network runs, and in what precision."""

    device: torch.device
    precision: Precision = "float32"
    largest_batch: int | None = None
    """Learnt by running out of memory, or 1 for a network whose output depends on its batch."""

    def __str__(self) -> str:
        return describe(self.device) + (" in bfloat16" if self.precision == "bfloat16" else "")

    @torch.inference_mode()
    def run(self, network: Callable[[Tensor], Tensor], inputs: Tensor, size: int) -> Floats:
        """The outputs, from batches that are halved for good whenever the GPU's memory ends."""
        device = self.device
        is_reduced = self.precision == "bfloat16"
        while True:
            batches = inputs.split(min(size, self.largest_batch or size))
            try:
                with torch.autocast(device.type, torch.bfloat16, enabled=is_reduced):
                    outputs = [network(send(batch, device)) for batch in batches]
                return torch.cat(outputs).float().cpu().numpy()
            except torch.OutOfMemoryError:
                if len(batches[0]) == 1:
                    raise
                self.largest_batch = len(batches[0]) // 2
                log.warning("Out of GPU memory: trying batches of %d", self.largest_batch)


@contextmanager
def joined(wanted: str) -> Iterator[tuple[torch.device, bool]]:
    """This process's device, and whether it is the one that writes the results."""
    device = choose_device(wanted)
    if not {"LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys():
        yield device, True
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield device, distributed.get_rank() == 0
    # Not after an error: NCCL would wait here for the others, which wait for this one's gradients.
    # The process ends instead, and then torchrun stops them.
    distributed.destroy_process_group()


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
    """Hold so many GPUs, against every other job of any run on this machine.

    One becomes torch's current one. Several become the only ones that child processes can see.
    """
    usable = usable_gpus()
    if not usable:
        yield
        return
    if count > len(usable):
        raise FaceparityError(f"`processes` is {count}, but there are only {len(usable)} GPUs.")
    # Numbers will not do: a cluster shows each job its own GPU as number 0.
    gpus = [str(torch.cuda.get_device_properties(number).uuid) for number in usable]
    with take_gpus(gpus, count, Path(tempfile.gettempdir())) as places:
        taken = [usable[place] for place in places]
        if count == 1:
            torch.cuda.set_device(taken[0])
        else:
            names = os.environ.get(VISIBLE, ",".join(map(str, range(max(taken) + 1)))).split(",")
            os.environ[VISIBLE] = ",".join(names[number] for number in taken)
        try:
            yield
        finally:
            torch.cuda.empty_cache()
