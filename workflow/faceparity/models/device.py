"""The device that a job runs on."""

import logging
import os
from collections.abc import Callable

import torch

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError

log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise FaceparityError("`device` is cuda, but torch finds no GPU. Set it to auto or cpu.")
    # TF32 keeps 10 bits of each number, which would make results depend on the card.
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_device(card := int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda", card)


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@torch.inference_mode()
def in_batches(
    network: Callable[[torch.Tensor], torch.Tensor],
    inputs: torch.Tensor,
    device: torch.device,
    size: int,
) -> Floats:
    """Run a network over its inputs, halving the batch whenever the GPU runs out of memory."""
    if device.type == "cuda":
        inputs = inputs.pin_memory()
    while True:
        try:
            outputs = [network(batch.to(device, non_blocking=True)) for batch in inputs.split(size)]
            return torch.cat(outputs).float().cpu().numpy()
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
            log.warning("Out of GPU memory: trying batches of %d", size)
