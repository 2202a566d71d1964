"""The device that a job runs on."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError

Precision = Literal["float32", "bfloat16"]

log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise FaceparityError("`device` is cuda, but torch finds no GPU. Set it to auto or cpu.")
    # TF32 keeps 10 bits of each number, which would make results depend on the GPU.
    torch.backends.cudnn.allow_tf32 = False
    # A job has taken its own GPU already; under torchrun, each process takes one of the job's.
    gpu = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@dataclass
class Inference:
    """Where a network runs, and in what precision."""

    device: torch.device
    precision: Precision = "float32"
    largest_batch: int | None = None
    """Learnt by running out of memory."""

    def __str__(self) -> str:
        return describe(self.device) + " in bfloat16" * (self.precision == "bfloat16")

    @torch.inference_mode()
    def run(self, network: Callable[[Tensor], Tensor], inputs: Tensor, size: int) -> Floats:
        """In batches, which are halved for good whenever the GPU runs out of memory."""
        device, reduced = self.device, self.precision == "bfloat16"
        if device.type == "cuda":
            inputs = inputs.pin_memory()  # so that copies are queued without waiting for them
        while True:
            batches = inputs.split(min(size, self.largest_batch or size))
            try:
                with torch.autocast(device.type, torch.bfloat16, enabled=reduced):
                    outputs = [network(batch.to(device, non_blocking=True)) for batch in batches]
                return torch.cat(outputs).float().cpu().numpy()
            except torch.OutOfMemoryError:
                if len(batches[0]) == 1:
                    raise
                self.largest_batch = len(batches[0]) // 2
                log.warning("Out of GPU memory: trying batches of %d", self.largest_batch)
