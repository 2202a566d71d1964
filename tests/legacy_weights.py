"""Write torch's legacy format without torch's writer, which a later release may drop."""

import pickle
import struct
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import torch

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage"}


@dataclass
class View:
    storage: np.ndarray
    offset: int
    size: tuple
    stride: tuple

    def __reduce__(self):
        layout = self.storage, self.offset, self.size, self.stride
        return torch._utils._rebuild_tensor_v2, (*layout, False, OrderedDict())


def write_legacy(path, content, device="cpu"):
    storages = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            storages[key := str(id(value))] = value
            kind = getattr(torch, STORAGES[value.dtype.name])
            return "storage", kind, key, device, len(value), None

    with path.open("wb") as file:
        for start in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}):
            pickle.dump(start, file, 2)
        Pickler(file, 2).dump(content)
        pickle.dump(sorted(storages), file, 2)
        for key in sorted(storages):
            file.write(struct.pack("<q", len(storages[key])) + storages[key].tobytes())
    return path


def as_views(state):
    return OrderedDict(
        (name, View(value.numpy().ravel(), 0, tuple(value.shape), value.contiguous().stride()))
        for name, value in state.items()
    )
