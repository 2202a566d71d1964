"""A folder with one study, which is built afresh for each measurement."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from benchmarks.direct import STUDY, outputs_of
from benchmarks.processes import Cost, python


@dataclass(frozen=True)
class Study:
    folder: Path

    @classmethod
    def write(
        cls,
        folder: Path,
        dataset: Mapping[str, Any],
        models: Mapping[str, Any],
        **settings: Any,
    ) -> Self:
        study = {"runs": {"data": list(models)}, "protocol": "reproduction"} | settings
        config = {"datasets": {"data": dataset}, "models": models, "studies": {STUDY: study}}
        place = {"results": str(folder / "results"), "device": "cpu"}
        (folder / "config.yaml").write_text(yaml.safe_dump(config | place))
        return cls(folder)

    def outputs(self, stage: str) -> dict[str, Path]:
        return {f.step.label: f.path for f in outputs_of(stage, self.folder / "config.yaml")}

    def direct(self, stage: str) -> Cost:
        self._clear()
        return python(self.folder, "benchmarks.direct", stage)

    def through_snakemake(self, stage: str) -> Cost:
        self._clear()
        return python(self.folder, "faceparity", "run", *self.outputs(stage).values())

    def _clear(self) -> None:
        shutil.rmtree(self.folder / "results", ignore_errors=True)
