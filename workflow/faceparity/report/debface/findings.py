"""What a DebFace study found, as its tables and page read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from faceparity.metrics.benchmarks import biasness
from faceparity.metrics.roc import NAN
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_settings, read_table

ASSETS = ["../published/debface.yaml"]
TITLES = {
    "baseface": "BaseFace",
    "debface": "DebFace",
    "demoid": "DemoID",
    "debface_race": "DebFace-Race",
}
COMPARED = ("baseface", "debface")
EMPTY = {
    "aucs": ["model", "scope", "auc"],
    "false_accepts": ["model", "attribute", "group1", "group2", "share"],
    "estimation": ["model", "target", "accuracy"],
    "probes": ["model", "attribute", "probe", "accuracy", "balanced", "majority", "chance"],
    "benchmarks": ["benchmark", "model", "metric", "group", "value", "sd", "images", "lost_images"],
}


@cache
def published(table: str) -> dict[str, dict[str, Any]]:
    """By row and column."""
    rows = yaml.safe_load((Path(__file__).parents[1] / "published" / "debface.yaml").read_bytes())[
        table
    ]
    columns = rows.pop("columns")
    return {row: dict(zip(columns, values, strict=True)) for row, values in rows.items()}


@dataclass
class Findings:
    job: Job

    def __post_init__(self) -> None:
        self.attributes: list[str] = self.job.settings["attributes"]
        self.tables = {
            name: pd.concat(map(read_table, paths), ignore_index=True)
            if (paths := self.job.inputs.get(name))
            else pd.DataFrame(columns=columns)
            for name, columns in EMPTY.items()
        }

    def select(self, table: str, **equal: str) -> pd.DataFrame:
        rows = self.tables[table]
        return rows[(rows[list(equal)] == list(equal.values())).all(axis=1)]

    def one(self, table: str, column: str, **equal: str) -> float:
        return next(iter(self.select(table, **equal)[column]), NAN)

    def notes(self, name: str) -> dict[str, Any]:
        return read_notes(self.job.input(name)) if name in self.job.inputs else {}

    def named(self, prefix: str) -> dict[str, Path]:
        inputs = self.job.inputs.items()
        return {
            key.partition(":")[2]: paths[0] for key, paths in inputs if key.startswith(prefix + ":")
        }

    def auc(self, model: str) -> float:
        return self.one("aucs", "auc", model=model, scope="everybody")

    def rank(self, model: str) -> float:
        return self.notes("aucs").get("ranks", {}).get(model, NAN)

    def biasness(self, model: str, scope: str) -> float:
        return biasness(self.select("aucs", model=model, scope=scope).auc)

    def lacks(self, *parts: str) -> list[str]:
        lacking = self.job.settings["lacks"]
        found = list(dict.fromkeys(message for part in parts for message in lacking.get(part, ())))
        return ["Lacking: " + " ".join(found)] if found else []

    def caveats(self) -> Iterator[str]:
        """Where labels came from, and what is not the paper's."""
        tested = [a for a, count in self.notes("test").get("model_labelled", {}).items() if count]
        if tested:
            yield f"Model-labelled in the test set, wholly or in part: {', '.join(tested)}."
        trainings = self.named("training")
        trained = {
            a: None for path in trainings.values() for a in read_notes(path)["model_labelled"]
        }
        if trained:
            yield f"Model-labelled in training: {', '.join(trained)}."
        if extended := [
            name for name, path in trainings.items() if read_settings(path)["mean_matching"]
        ]:
            yield (
                "Trained with mean matching, this project's extension to DebFace: "
                f"{', '.join(extended)}."
            )
