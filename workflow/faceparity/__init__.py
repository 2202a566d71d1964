"""Measure and reduce the differences in face verification errors between groups.

The names here are the whole Python interface. They load on first use, so that planning a workflow
imports no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faceparity.api import audit
    from faceparity.auditing.audit import Audit
    from faceparity.calibration.calibrator import Calibrator
    from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
    from faceparity.config.load import SNAKEFILE
    from faceparity.errors import FaceparityError
    from faceparity.metrics.predictions import Prediction

__all__ = [
    "SNAKEFILE",
    "Audit",
    "Calibrator",
    "FaceparityError",
    "Method",
    "NotApplicable",
    "Options",
    "Pairs",
    "Prediction",
    "audit",
]
_HOMES = {
    "SNAKEFILE": "config.load",
    "Audit": "auditing.audit",
    "audit": "api",
    "Calibrator": "calibration.calibrator",
    "FaceparityError": "errors",
    "Prediction": "metrics.predictions",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'faceparity' has no attribute {name!r}")
    return getattr(import_module(f"faceparity.{_HOMES.get(name, 'calibration.method')}"), name)
