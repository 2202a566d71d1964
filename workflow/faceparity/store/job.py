"""What a stage is told: its settings and files."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from faceparity.errors import FaceparityError


@dataclass(frozen=True)
class Job:
    """One run of a stage. `device` and `threads` say where it runs and are not in its key."""

    name: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, list[Path]]
    outputs: Mapping[str, Path]
    device: str = "auto"
    threads: int = 1

    @classmethod
    def from_json(cls, text: str, *, device: str, threads: int) -> Self:
        fields = json.loads(text)
        inputs = {name: [Path(path) for path in paths] for name, paths in fields["inputs"].items()}
        outputs = {name: Path(path) for name, path in fields["outputs"].items()}
        return cls(fields["name"], fields["settings"], inputs, outputs, device, threads)

    def to_json(self) -> str:
        fields = {key: getattr(self, key) for key in ("name", "settings", "inputs", "outputs")}
        return json.dumps(fields, default=str)

    def input(self, name: str) -> Path:
        (path,) = self.inputs[name]
        return path

    def plugin(self) -> Any:
        """The reader, embedder or method that this job names as `module:attribute`."""
        return load_plugin(self.settings["plugin"])


def load_plugin(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if "" not in sys.path:
        sys.path.append("")  # a user's own code may lie in the working folder
    found = getattr(import_module(module), attribute, None)
    if found is None:
        raise FaceparityError(f"The module {module} has no {attribute}. Correct the name.")
    return found
