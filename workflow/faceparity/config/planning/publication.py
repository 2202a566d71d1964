"""Files under their public names, as copies of files in the cache."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faceparity.config.home import CAPTIONS
from faceparity.config.planning.data import DataPlanner
from faceparity.config.planning.graph import File, digest, upstream_of
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.schema import Study

TABLE_ENDINGS = (".csv", ".md", ".tex")
FIGURE_ENDINGS = (".pdf", ".png")
Copies = dict[str, tuple[File, Path]]
"""For each public name, the job's output and the file in or at it."""


def from_folder(folder: File, names: Iterable[str], into: str = "") -> Copies:
    return {into + name: (folder, folder.path / name) for name in names}


def tables_from(folder: File, names: Iterable[str]) -> Copies:
    return from_folder(folder, (n + e for n in names for e in TABLE_ENDINGS), "tables/")


def figures_from(folders: Mapping[str, File]) -> Copies:
    return {
        name: source
        for figure, folder in folders.items()
        for name, source in from_folder(
            folder, (figure + e for e in FIGURE_ENDINGS), "figures/"
        ).items()
    }


@dataclass(frozen=True)
class Publication:
    name: str
    """The name of its rule."""
    folder: Path
    stamps: Path
    copies: Copies
    companions: list["Publication"] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """What it leaves out, and why."""
    captions: str = ""
    """The folder of captions for its tables and figures."""

    @property
    def sources(self) -> list[File]:
        return list(dict.fromkeys(file for file, _ in self.copies.values()))

    @property
    def inputs(self) -> list[str]:
        others = [path for companion in self.companions for path in companion.outputs]
        return [str(file.path) for file in self.sources] + others

    @property
    def stamp(self) -> Path:
        keys = [file.step.key for file in self.sources]
        return self.stamps / self.name / f"{digest(keys)}{digest([keys, list(self.copies)])}.stamp"

    @property
    def outputs(self) -> list[str]:
        return [*(str(self.folder / name) for name in self.copies), str(self.stamp)]

    def caption(self, output: str) -> Path | None:
        """For `snakemake --report`, which shows each table as CSV and each figure as PNG."""
        path = Path(output)
        if path.suffix not in (".csv", ".png", ".html"):
            return None
        options = (CAPTIONS / folder / f"{path.stem}.rst" for folder in (self.captions, "outputs"))
        return next((option for option in options if self.captions and option.exists()), None)

    def as_json(self) -> str:
        copies = {name: str(path) for name, (_, path) in self.copies.items()}
        settings = {"folder": str(self.folder), "copies": copies}
        inputs = {"sources": [str(file.path) for file in self.sources]}
        job = {"name": f"{self.name}-", "settings": settings, "inputs": inputs}
        return json.dumps(job | {"outputs": {"stamp": str(self.stamp)}})


def publish_pairs(data: DataPlanner, dataset: str) -> Publication:
    tables = data.tables(dataset)
    step = data.graph.add(
        "write_pairs", dataset, {}, images=tables["images"], pairs=tables["pairs"]
    )
    return Publication(
        f"pairs.{dataset}",
        Path(data.config.results, "pairs"),
        data.graph.cache / "publish",
        {f"{dataset}.csv": (step["file"], step["file"].path)},
    )


def provenance(models: ModelPlanner, study: str, products: Iterable[File]) -> dict[str, Any]:
    """The config that a study used, the listings of its images, and the results it kept."""
    config, steps = models.data.config, upstream_of(products)
    used = {(step.stage, step.label) for step in steps}
    entry = config.studies[study]
    runs = entry.runs if isinstance(entry, Study) else {"": list(entry.models.values())}
    shown = {
        "datasets": {n for n in config.datasets if n in runs or ("read_dataset", n) in used},
        "models": {name for names in runs.values() for name in names},
        "trainings": {name for name in config.trainings if ("train", name) in used},
        "studies": {study},
    }
    sections = {
        section: {
            name: entry.model_dump(mode="json", exclude_defaults=True)
            for name, entry in getattr(config, section).items()
            if name in names
        }
        for section, names in shown.items()
    }
    return {
        "config": {"seed": config.seed, "max_lost_share": config.max_lost_share} | sections,
        "listings": {s.label: s.settings["pictures"] for s in steps if "pictures" in s.settings},
        "kept": sorted({step.stage for step in steps if step.kept}),
    }


def publish_model(models: ModelPlanner, name: str) -> Publication:
    """A training's weights, as safetensors and as ONNX, and the history of its losses."""
    trained, config = models.training(name), models.data.config
    files = {
        "safetensors": trained["weights"],
        "onnx": models.exported(name),
        "history.parquet": trained["history"],
    }
    copies = {f"{name}.{ending}": (file, file.path) for ending, file in files.items()}
    return Publication(
        f"model.{name}", Path(config.results, "models"), models.data.graph.cache / "publish", copies
    )
