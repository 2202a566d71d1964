"""Read a state dict from any of torch's weight files, without running code from the file."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from faceparity.store.legacy_format import read_legacy

ZIP_START = b"PK\x03\x04"


def read_state_dict(path: Path) -> Mapping[str, Tensor]:
    """The tensors, on the CPU. A file of another kind can raise almost any error."""
    if path.suffix == ".safetensors":
        return load_file(path)
    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_START)) == ZIP_START
    state = torch.load(path, "cpu", weights_only=True) if is_zip else read_legacy(path)
    if not isinstance(state, Mapping):
        raise ValueError(f"it holds a {type(state).__name__}")
    return state
