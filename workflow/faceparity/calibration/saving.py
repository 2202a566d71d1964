"""The file that holds a calibrator."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from faceparity.calibration import cohort, erasure, learned, maps, methods
from faceparity.calibration.clustering import Component
from faceparity.calibration.inputs import EmbeddingProfile, Roster, ScoreProfile
from faceparity.errors import FaceparityError
from faceparity.storage import ArrayFormat

FORMAT = ArrayFormat(
    version=3,
    complaint="{path} is missing or damaged, or is not a calibrator ({error}).",
    checked_key="calibrator",
)
SAVED_CLASSES: dict[str, Any] = {
    saved.__name__: saved
    for saved in (
        *(maps.BetaMap, maps.IsotonicMap, maps.HistogramMap, Component),
        *(methods.Baseline, methods.FairCal, methods.Fsn, methods.Gst, methods.Oracle),
        *(erasure.Erase, erasure.Erasure, erasure.Matching),
        *(cohort.Cohort, cohort.AsNorm, cohort.Whitening, cohort.WhitenedCohortCal),
        *(cohort.CohortCal, cohort.Features),
        *(learned.Agenda, learned.Pass, learned.Projection, learned.Ftc, learned.Comparator),
        *(EmbeddingProfile, ScoreProfile, Roster),
    )
}
"""A file can name no other code. These names and their fields are part of the format."""


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Write a safetensors file of the arrays, with JSON that says how they fit together."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = value
            return {"array": name}
        if SAVED_CLASSES.get(kind) is type(value):
            return {"class": kind} | encode({f.name: getattr(value, f.name) for f in fields(value)})
        if isinstance(value, dict):
            return {"fields": {name: encode(item) for name, item in value.items()}}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        raise FaceparityError(f"A {kind} cannot be saved: only the built-in methods can.")

    layout = encode(state)
    FORMAT.write(path, arrays, calibrator=layout)


def load_state(path: Path) -> dict[str, Any]:
    arrays, header = FORMAT.read(path)

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        items = {name: decode(item) for name, item in value["fields"].items()}
        return SAVED_CLASSES[value["class"]](**items) if "class" in value else items

    with FORMAT.reading(path):
        return decode(header["calibrator"])
