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
from faceparity.report.table import distinct

ASSETS = ["../published/debface.yaml"]
TITLES = {
    "baseface": "BaseFace",
    "debface": "DebFace",
    "demoid": "DemoID",
    "debface_race": "DebFace-Race",
}
COMPARED = ("baseface", "debface")
EMPTY = {
    "cohorts": ["model", "scope", "auc"],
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


@dataclass(frozen=True)
class Trained:
    history: pd.DataFrame
    notes: dict[str, Any]
    mean_matching: bool


@dataclass(frozen=True)
class Findings:
    name: str
    attributes: list[str]
    synthetic: bool
    lacking: dict[str, list[str]]
    """For each part of the study, what it goes without."""
    tables: dict[str, pd.DataFrame]
    """Those of `EMPTY`."""
    test: dict[str, Any]
    """The notes on the test set."""
    cohorts: dict[str, Any]
    """The notes on the comparison of its cohorts."""
    datasets: dict[str, pd.DataFrame]
    trainings: dict[str, Trained]
    labellers: dict[str, list[dict[str, Any]]]
    """By attribute, the labeller's counts for each class."""

    def select(self, table: str, **equal: str) -> pd.DataFrame:
        rows = self.tables[table]
        return rows[(rows[list(equal)] == list(equal.values())).all(axis=1)]

    def one(self, table: str, column: str, **equal: str) -> float:
        return next(iter(self.select(table, **equal)[column]), NAN)

    def auc(self, model: str) -> float:
        return self.one("cohorts", "auc", model=model, scope="everybody")

    def rank(self, model: str) -> float:
        return self.cohorts.get("ranks", {}).get(model, NAN)

    def biasness(self, model: str, scope: str) -> float:
        return biasness(self.select("cohorts", model=model, scope=scope).auc)

    def lacks(self, *parts: str) -> list[str]:
        found = distinct(message for part in parts for message in self.lacking.get(part, ()))
        return ["Lacking: " + " ".join(found)] if found else []

    def alarms(self) -> list[str]:
        alarms = self.cohorts.get("alarms", {}).items()
        return [f"Warning: for {TITLES[model]}, {alarm}" for model, alarm in alarms if alarm]

    def caveats(self) -> Iterator[str]:
        """Where labels came from, and what is not the paper's."""
        if tested := [a for a, count in self.test.get("model_labelled", {}).items() if count]:
            yield f"Model-labelled in the test set, wholly or in part: {', '.join(tested)}."
        trainings = self.trainings
        if trained := distinct(a for t in trainings.values() for a in t.notes["model_labelled"]):
            yield f"Model-labelled in training: {', '.join(trained)}."
        if extended := [name for name, training in trainings.items() if training.mean_matching]:
            yield (
                "Trained with mean matching, this project's extension to DebFace: "
                f"{', '.join(extended)}."
            )
