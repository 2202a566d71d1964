"""Readers, embedders and methods that are named as `module:attribute`."""

import sys
from importlib import import_module
from typing import Any

from faceparity.errors import FaceparityError


def load_plugin(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if "" not in sys.path:
        sys.path.append("")  # a user's own code may lie in the working folder
    found = getattr(import_module(module), attribute, None)
    if found is None:
        raise FaceparityError(f"The module {module} has no {attribute}. Correct the name.")
    return found
