"""What a DebFace study found, as its tables and page read it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from faceparity.debface.measures import biasness
from faceparity.metrics.roc import NAN
from faceparity.report.tables import distinct

ASSETS = ["../published/debface.yaml"]
TITLES = {
    "baseface": "BaseFace",
    "debface": "DebFace",
    "demoid": "DemoID",
    "debface_race": "DebFace-Race",
    "erased": "BaseFace with erasure",
}
COMPARED = ("baseface", "debface")
ERASED = "erased"
COLLAPSED_RANK_SHARE = 0.5
EMPTY = {
    "cohorts": ["model", "scope", "auc"],
    "false_accepts": ["model", "attribute", "group1", "group2", "share"],
    "estimation": ["model", "target", "accuracy"],
    "probes": [
        *("model", "attribute", "probe"),
        *("accuracy", "balanced", "majority", "chance", "balanced_se"),
    ],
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


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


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

    @property
    def erasure(self) -> dict[str, Any]:
        """What it was fitted on; empty if the study has none."""
        notes = self.cohorts.get("erasure", {})
        return {} if notes.get("problem") else notes

    @property
    def extension(self) -> tuple[str, ...]:
        return (ERASED,) if self.erasure else ()

    def probe(self, model: str, attribute: str, probe: str, column: str = "balanced") -> float:
        return self.one("probes", column, model=model, attribute=attribute, probe=probe)

    def crossing(self, model: str, attribute: str) -> float:
        """The percentage of false accepts that are between two different groups."""
        cells = self.select("false_accepts", model=model, attribute=attribute)
        return 100 - cells.share[cells.group1 == cells.group2].sum(min_count=1)

    def has_collapsed(self) -> bool:
        return self.rank("debface") < COLLAPSED_RANK_SHARE * self.rank("baseface")

    def biasness(self, model: str, scope: str) -> float:
        return biasness(self.select("cohorts", model=model, scope=scope).auc)

    def lacks(self, *parts: str) -> list[str]:
        found = distinct(message for part in parts for message in self.lacking.get(part, ()))
        return ["Lacking: " + " ".join(found)] if found else []

    def alarms(self) -> list[str]:
        alarms = self.cohorts.get("alarms", {}).items()
        found = [f"Warning: for {TITLES[model]}, {alarm}" for model, alarm in alarms if alarm]
        if self.has_collapsed():
            found.append(
                "Warning: DebFace's features may have collapsed. Their effective rank is "
                f"{self.rank('debface'):.1f} against BaseFace's {self.rank('baseface'):.1f}, so "
                "weak probes are no sign of success."
            )
        return found

    def about_erasure(self) -> str:
        if not (erasure := self.erasure):
            problem = self.cohorts.get("erasure", {}).get("problem")
            return f"BaseFace with erasure is left out: {problem}." if problem else ""
        return (
            "BaseFace with erasure is this project's extension, and is not in the paper. It "
            "removes from BaseFace's features the differences between the groups' means, for "
            f"{listed(erasure['attributes'])}. It was fitted on {erasure['images']:,} images of "
            f"{erasure['people']:,} people of {listed(erasure['datasets'])}, leaving out everybody "
            "known to be tested."
        )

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
