"""PASS (Dhar et al., 2021): AGENDA with an ensemble of deeper discriminators."""

from typing import Any, ClassVar

from faceparity.calibration.methods.agenda import Agenda


class Pass(Agenda):
    recipe: ClassVar[dict[str, Any]] = {
        "discriminators": 2,
        "hidden": (128, 64),
        "identity_rate": 1e-2,
        "debiasing_rate": 1e-4,
        "accuracy_limit": 0.95,
    }
