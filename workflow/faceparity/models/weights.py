"""Trained networks as safetensors files, which describe their own architecture."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from faceparity.errors import FaceparityError
from faceparity.networks.face_model import Architecture, FaceModel
from faceparity.store.atomic import atomic

FORMAT_VERSION = 1


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **about: Any) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    about |= {"version": FORMAT_VERSION, "crc32": _checksum(plain)}
    with atomic(path) as scratch:
        # Not `save_file`, whose errors hide a full disk.
        scratch.write_bytes(save(plain, {"faceparity": json.dumps(about)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["faceparity"])
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if "crc32" in about and about["crc32"] != _checksum(tensors):
            raise ValueError("its checksum differs")
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FaceparityError(
            f"{path} is damaged, or is not a safetensors file that faceparity wrote ({error}). "
            "Replace it, or delete it if it is in the cache."
        ) from error
    if about["version"] > FORMAT_VERSION:
        raise FaceparityError(f"{path} was written by a newer faceparity. Upgrade to it.")
    return tensors, about


def save_model(path: Path, model: FaceModel, **notes: Any) -> None:
    save_tensors(path, model.state_dict(), architecture=asdict(model.architecture), **notes)


def load_model(path: Path) -> FaceModel:
    tensors, about = load_tensors(path)
    if "architecture" not in about:
        raise FaceparityError(
            f"{path} holds no face model. Use the weights of a finished training."
        )
    model = FaceModel(Architecture(**about["architecture"]))
    model.load_state_dict(tensors)
    return model.eval()
