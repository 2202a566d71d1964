"""Read torch's weight files without running code from them."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors.torch import load_file
from torch import Tensor

ZIP_START = b"PK\x03\x04"
MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
VERSION = 1001
STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


def facenet_folder() -> Path:
    """Where facenet-pytorch lies. Importing it brings torchvision, which doubles a job's start."""
    return Path(str(distribution("facenet-pytorch").locate_file("facenet_pytorch")))


def read_state_dict(path: Path) -> Mapping[str, Tensor]:
    """The tensors, on the CPU. A file of another kind can raise almost any error."""
    if path.suffix == ".safetensors":
        return load_file(path)
    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_START)) == ZIP_START
    state = torch.load(path, "cpu", weights_only=True) if is_zip else _read_legacy(path)
    if not isinstance(state, Mapping):
        raise ValueError(f"it holds a {type(state).__name__}")
    return state


def _tensor(
    storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object
) -> Tensor:
    # as_strided refuses to reach outside the storage.
    return storage.as_strided(size, stride, int(storage.storage_offset()) + offset)


def _parameter(tensor: Tensor, *_: object) -> Tensor:
    return tensor


ALLOWED = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): _parameter,
}


class _TensorsOnly(pickle.Unpickler):
    """Makes the storages empty, as their content comes later in the file."""

    def __init__(self, file: BinaryIO, bytes_left: int = 0) -> None:
        super().__init__(file, encoding="utf-8")
        self.bytes_left = bytes_left
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return ALLOWED[module, name]

    def persistent_load(self, saved: Any) -> Tensor:
        _kind, dtype, key, _device, length, view = saved
        if key not in self.storages:
            self.bytes_left -= length * dtype.itemsize
            if self.bytes_left < 0:
                raise ValueError("it is cut short")
            self.storages[key] = torch.empty(length, dtype=dtype)
        storage = self.storages[key]
        if view is None:
            return storage
        _view_key, start, view_length = view
        return storage[start : start + view_length]


def _read_legacy(path: Path) -> object:
    """The format that torch wrote before 1.6, and which torch 2.16 reads only by running its code.

    Five pickles follow each other: a magic number, a version, facts about the system, the object,
    and the keys of its storages. Then comes each storage: its length and little-endian elements.
    """
    with path.open("rb") as file:
        if _TensorsOnly(file).load() != MAGIC_NUMBER or _TensorsOnly(file).load() != VERSION:
            raise ValueError("torch did not write it")
        _TensorsOnly(file).load()
        reader = _TensorsOnly(file, path.stat().st_size)
        content = reader.load()
        keys = _TensorsOnly(file).load()
        if sorted(keys) != sorted(reader.storages):
            raise ValueError("its list of storages is damaged")
        for key in keys:
            storage = reader.storages[key]
            length = int.from_bytes(file.read(8), "little")
            filled = file.readinto(storage.view(torch.uint8).numpy().data)
            if length != len(storage) or filled != storage.nbytes:
                raise ValueError("it is cut short or damaged")
    return content
