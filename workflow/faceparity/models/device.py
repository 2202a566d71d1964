"""The device that a job runs on."""

import logging

import torch

from faceparity.errors import FaceparityError

log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise FaceparityError("`device` is cuda, but torch finds no GPU. Set it to auto or cpu.")
    # TF32 keeps 10 bits of each number, which would make results depend on the card.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"
