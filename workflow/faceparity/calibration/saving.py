"""Fitted calibrators as safetensors files: arrays, and JSON that says how they fit together.

Nothing in a file can name code. Only the classes listed here can be rebuilt, and their names and
fields are part of the format.
"""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from faceparity.errors import FaceparityError
from faceparity.runtime import load_plugin
from faceparity.storage import ArrayFormat

FORMAT = ArrayFormat(
    version=2,
    complaint="{path} is missing or damaged, or is not a calibrator ({error}).",
    checked_key="calibrator",
)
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
    FORMAT.write(path, arrays, calibrator=layout)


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

    arrays, header = FORMAT.read(path)
    with FORMAT.reading(path):
        return decode(header["calibrator"])
