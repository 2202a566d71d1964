"""A folder with one study, which is built afresh for each measurement."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from benchmarks.processes import Cost, python

STUDY = "bench"


@dataclass(frozen=True)
class Study:
    folder: Path

    @classmethod
    def write(
        cls,
        folder: Path,
        dataset: Mapping[str, Any],
        models: Mapping[str, Any],
        device: str = "cpu",
        **settings: Any,
    ) -> Self:
        study = {"runs": {"data": list(models)}, "protocol": "reproduction"} | settings
        config = {"datasets": {"data": dataset}, "models": models, "studies": {STUDY: study}}
        place = {"results": str(folder / "results"), "device": device}
        (folder / "config.yaml").write_text(yaml.safe_dump(config | place))
        return cls(folder)

    def run(self, last_stage: str) -> Cost:
        """As a user would, through Snakemake."""
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        return python(self.folder, "faceparity", "run", STUDY, "--until", last_stage)

    def cached(self, pattern: str) -> list[Path]:
        return sorted((self.folder / "results/cache").glob(pattern))
