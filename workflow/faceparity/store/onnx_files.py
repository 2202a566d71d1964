"""The files in which an ONNX model keeps its weights, if not in itself."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LOCATION_KEY = b"\x0a\x08location"
"""How protobuf writes the key that every tensor with external data has."""


def files_of(model: Path) -> list[Path]:
    """The external data files, whether or not they exist. None for a file that is not ONNX."""
    if not _may_have_external_data(model):
        return []
    # Imported late: this runs whenever the Snakefile is parsed, and onnx brings NumPy.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        parsed = onnx.load(model, format="protobuf", load_external_data=False)
    except DecodeError:
        return []
    files = set()
    for tensor in _tensors(parsed):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            for entry in tensor.external_data:
                if entry.key == "location":
                    files.add(model.parent / entry.value)
    return sorted(files)


def _may_have_external_data(model: Path) -> bool:
    if not model.is_file() or not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(LOCATION_KEY) >= 0


def _tensors(message: Any) -> Iterator[Any]:
    """At any depth: initializers, sparse ones, and those of attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            is_single = hasattr(value, "ListFields")
            for child in [value] if is_single else value:
                yield from _tensors(child)
