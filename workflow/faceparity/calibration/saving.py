"""Fitted calibrators as safetensors files: arrays, and JSON that says how they fit together.

Nothing in a file can name code. Only the classes listed here can be rebuilt, and their names and
fields are part of the format.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from faceparity.errors import FaceparityError
from faceparity.files import atomic
from faceparity.runtime import load_plugin

FORMAT_VERSION = 2
MODULES = {
    "maps": ("BetaMap", "IsotonicMap", "HistogramMap"),
    "clustering": ("Component",),
    "cohort": ("Cohort", "Whitening", "AsNorm", "WhitenedCohortCal", "CohortCal", "Features"),
    "erasure": ("Erasure", "Matching", "Erase"),
    "inputs": ("EmbeddingProfile", "ScoreProfile"),
    "methods": ("Baseline", "FairCal", "Fsn", "Gst", "Oracle"),
    "learned": ("Agenda", "Projection", "Pass", "Ftc", "Comparator"),
}
CLASSES = {
    name: f"faceparity.calibration.{module}:{name}"
    for module, names in MODULES.items()
    for name in names
}


def _checksum(layout: Any, arrays: Mapping[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps(layout).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return total


def save_state(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": name}
        if (
            is_dataclass(value)
            and CLASSES.get(kind.__name__) == f"{kind.__module__}:{kind.__name__}"
        ):
            return {
                "class": kind.__name__,
                "fields": {f.name: encode(getattr(value, f.name)) for f in fields(value)},
            }
        if isinstance(value, dict):
            return {"fields": {name: encode(item) for name, item in value.items()}}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        raise FaceparityError(f"A {kind.__name__} cannot be saved: only the built-in methods can.")

    layout = encode(state)
    about = {"version": FORMAT_VERSION, "calibrator": layout, "crc32": _checksum(layout, arrays)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(arrays, {"faceparity": json.dumps(about)}))


def load_state(path: Path) -> dict[str, Any]:
    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        given = {name: decode(item) for name, item in value["fields"].items()}
        return load_plugin(CLASSES[value["class"]])(**given) if "class" in value else given

    try:
        with safe_open(path, "np") as file:
            about, names = json.loads(file.metadata()["faceparity"]), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if about["version"] > FORMAT_VERSION:
            raise FaceparityError(f"{path} was written by a newer faceparity. Upgrade to it.")
        if "crc32" in about and about["crc32"] != _checksum(about["calibrator"], arrays):
            raise ValueError("its checksum differs")
        return decode(about["calibrator"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise FaceparityError(
            f"{path} is missing or damaged, or is not a calibrator ({error})."
        ) from error
